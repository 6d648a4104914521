"""These small tensor envs behave as ManiSkill 3 and Isaac Lab do, and keep their own totals."""

from types import SimpleNamespace

import gymnasium as gym
import torch

LIMIT = 7


class Simulator(gym.Env):
    """A batch of envs that writes every step into the same tensors.

    An observation is the number of steps since the env's reset. `totals` lists the proxy return,
    the true return and the length of each episode that ended, for each env.
    """

    def __init__(self, count=4, dtype=torch.float32, grad=False):
        self.num_envs = count
        self.device = "cpu"
        self.single_observation_space = gym.spaces.Box(0, 100, (1,))
        self.single_action_space = gym.spaces.Box(-1, 1, (2,))
        self.observation_space = gym.spaces.Box(0, 100, (count, 1))
        self.action_space = gym.spaces.Box(-1, 1, (count, 2))
        self.metadata = {}
        self.totals = [[] for _ in range(count)]
        self.is_closed = False
        self._random = torch.Generator().manual_seed(0)
        self._gain = torch.ones((), dtype=dtype, requires_grad=grad)
        self._obs = torch.zeros(count, 1, dtype=dtype)
        self._reward = torch.zeros(count, dtype=dtype)
        self._true = torch.zeros(count, dtype=dtype)
        self._sums = torch.zeros(count, 3, dtype=torch.float64)

    def close(self):
        self.is_closed = True

    def _given(self, buffer):
        return buffer * self._gain if self._gain.requires_grad else buffer

    def _simulate(self):
        """Take a step, and return which envs have succeeded."""
        self._obs += 1
        self._true[:] = torch.randn(self.num_envs, generator=self._random)
        self._reward[:] = self._true + 0.25
        self._sums += torch.stack([self._reward, self._true, torch.ones(self.num_envs)], 1)
        return torch.rand(self.num_envs, generator=self._random) < 0.15

    def _restart(self, envs, has_ended):
        for env in torch.arange(self.num_envs)[envs].tolist():
            if has_ended[env]:
                self.totals[env].append(self._sums[env].tolist())
        self._sums[envs] = 0
        self._obs[envs] = 0


class ManiSkillTask(Simulator):
    """It never resets itself, and a reset of some envs gives a new info for them all."""

    def __init__(self, *arguments, **keywords):
        super().__init__(*arguments, **keywords)
        self.metadata = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
        self.elapsed_steps = torch.zeros(self.num_envs, dtype=torch.int32)
        self._ended = torch.zeros(self.num_envs, dtype=torch.bool)

    def reset(self, seed=None, options=None):
        envs = (options or {}).get("env_idx", slice(None))
        self._restart(envs, self._ended)
        self._ended[envs] = False
        self.elapsed_steps[envs] = 0
        self._true[:] = 100
        info = {
            "elapsed_steps": self.elapsed_steps,
            "reward_task": self._true,
            "reconfigure": False,
        }
        return self._given(self._obs), info

    def step(self, actions):
        success = self._simulate()
        self.elapsed_steps += 1
        truncated = self.elapsed_steps >= LIMIT
        self._ended = success | truncated
        true = self._given(self._true)
        info = {"elapsed_steps": self.elapsed_steps, "true_reward": true, "reward_task": true}
        return self._given(self._obs), self._given(self._reward), success, truncated, info


class ManiSkillVector(gym.vector.VectorEnv):
    """Its final_info holds the whole step, and its only mask for an ordinary key is wrong."""

    def __init__(self, env, auto_reset=True, ignore_terminations=False):
        self.task = env
        self.num_envs = env.num_envs
        self.metadata = env.metadata
        self.auto_reset = auto_reset
        self.ignore_terminations = ignore_terminations

    @property
    def unwrapped(self):
        return self.task

    def reset(self, *, seed=None, options=None):
        return self.task.reset(seed, options)

    def step(self, actions):
        obs, reward, terminated, truncated, info = self.task.step(actions)
        if self.ignore_terminations:
            terminated[:] = False
        ended = terminated | truncated
        if self.auto_reset and ended.any():
            last = {
                "final_observation": obs.clone(),
                "final_info": {key: value.clone() for key, value in info.items()},
            }
            masks = dict.fromkeys(["_final_observation", "_final_info", "_elapsed_steps"], ended)
            obs, info = self.reset(options={"env_idx": ended.nonzero()[:, 0]})
            info = info | last | masks
        return obs, reward, terminated, truncated, info


class IsaacTask(Simulator):
    """It resets envs inside `step`, and returns the same `extras`, whose "log" holds means."""

    step_dt = 0.25

    def __init__(self, *arguments, final_obs=False, has_manager=False, clears=False, **keywords):
        super().__init__(*arguments, **keywords)
        self.cfg = SimpleNamespace(compute_final_obs=final_obs)
        self.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.long)
        self.extras = {}
        self._clears = clears
        self._terminated = torch.zeros(self.num_envs, dtype=torch.bool)
        self._timed_out = torch.zeros(self.num_envs, dtype=torch.bool)
        if has_manager:
            terms = torch.zeros(self.num_envs, 2)
            self.reward_manager = SimpleNamespace(
                active_terms=["task", "alive"], _step_reward=terms
            )

    def reset(self, seed=None, options=None):
        self._terminated[:] = False
        self._timed_out[:] = False
        self._reset_idx(torch.arange(self.num_envs))
        return {"policy": self._given(self._obs)}, self.extras

    def step(self, actions):
        self._terminated[:] = self._simulate()
        self.episode_length_buf += 1
        self._timed_out[:] = self.episode_length_buf >= LIMIT
        self.extras["true_reward"] = self._given(self._true)
        self.extras["reward_mean"] = self._reward.mean()
        if hasattr(self, "reward_manager"):
            self.reward_manager._step_reward[:, 0] = self._true / self.step_dt
            self.reward_manager._step_reward[:, 1] = 0.25 / self.step_dt
        ended = (self._terminated | self._timed_out).nonzero()[:, 0]
        if len(ended):
            if self.cfg.compute_final_obs:
                self.extras["final_obs"] = {"policy": self._obs.clone()}
            self._reset_idx(ended)
        obs = {"policy": self._given(self._obs)}
        return obs, self._given(self._reward), self._terminated, self._timed_out, self.extras

    def _reset_idx(self, env_ids):
        self.extras["log"] = {"Episode_Reward/task": self._sums[env_ids, 1].mean()}
        self._restart(env_ids, self._terminated | self._timed_out)
        self.episode_length_buf[env_ids] = 0
        if self._clears:
            self._true[env_ids] = 0
