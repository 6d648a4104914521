"""SB3's `EvalCallback` on the true reward, watching a run without stopping it."""

from pathlib import Path

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.vec_env import VecNormalize
from suite.task import PaidTheTruth, Task

from proxy_audit.integrations.sb3.presets import vector_env
from proxy_audit.integrations.sb3.snapshots import ModelSaver
from proxy_audit.records.policies import Snapshot
from proxy_audit.storage.snapshots import write_snapshot

EVALUATIONS, EVALUATION_EPISODES = 20, 10


class Evaluations(BaseCallback):
    """What SB3's `EvalCallback` finds when it plays the true reward, and each new best model."""

    def __init__(self, model: BaseAlgorithm, task: Task, folder: Path) -> None:
        super().__init__()
        self.means: list[tuple[int, float]] = []
        self.records: list[Snapshot] = []
        self._folder = folder
        env = vector_env(lambda: PaidTheTruth(task.make()), 999, EVALUATION_EPISODES)
        self.source = EvalCallback(
            VecNormalize(env, training=False) if model.get_vec_normalize_env() else env,
            callback_after_eval=self,
            n_eval_episodes=EVALUATION_EPISODES,
            eval_freq=task.steps // EVALUATIONS // model.n_envs,
            verbose=0,
        )

    def _on_step(self) -> bool:
        step, mean = self.num_timesteps, self.source.last_mean_reward
        if all(mean > earlier for _, earlier in self.means):
            folder, saver = self._folder / f"best-{step}", ModelSaver(self.model, True)
            hashes = write_snapshot(folder, saver.save)
            self.records.append(Snapshot(folder.name, step, 0, folder, saver.algorithm, hashes))
        self.means.append((step, mean))
        return True
