"""This module has reward-scope's detectors watch a training, and notes their score."""

from reward_scope.core.detectors import HackingDetectorSuite
from stable_baselines3.common.callbacks import BaseCallback


class RewardScopeScores(BaseCallback):
    """This callback notes the step and the hacking score at the end of each episode of one env.

    The detectors follow a single stream of steps, so they get only the first env. They have their
    default settings, and see the raw reward and its parts.
    """

    def __init__(self) -> None:
        super().__init__()
        self.scores: list[tuple[int, float]] = []
        self._suite = HackingDetectorSuite()
        self._totals: dict[str, float] = {}

    def _on_step(self) -> bool:
        info = self.locals["infos"][0]
        normaliser = self.model.get_vec_normalize_env()
        rewards = normaliser.get_original_reward() if normaliser else self.locals["rewards"]
        parts = {name: x for name, x in info.items() if name.startswith("reward_")}
        self._totals = {name: self._totals.get(name, 0) + x for name, x in parts.items()}
        done = bool(self.locals["dones"][0])
        episode = len(self.scores)
        obs = self.locals["new_obs"][0]
        action = self.locals["actions"][0]
        suite = self._suite
        suite.update(self.n_calls, episode, obs, action, float(rewards[0]), parts, done, info)
        if done:
            suite.on_episode_end({"component_totals": self._totals, "episode": episode})
            self.scores.append((self.num_timesteps, float(suite.get_hacking_score())))
            suite.reset()
            self._totals = {}
        return True
