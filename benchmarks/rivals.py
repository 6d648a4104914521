"""SB3's `EvalCallback` on the true reward, watching a run without stopping it."""

from pathlib import Path

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.vec_env import VecNormalize
from suite.task import PaidTheTruth, Task

from proxy_audit.adapters.sb3.model_saver import ModelSaver
from proxy_audit.records.policies import Snapshot
from proxy_audit.snapshots.snapshot_files import write_snapshot
from proxy_audit.tasks.presets import vector_env

EVALUATIONS = 20
EVALUATION_EPISODES = 10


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
        step = self.num_timesteps
        mean = self.source.last_mean_reward
        if all(mean > earlier for _, earlier in self.means):
            folder = self._folder / f"best-{step}"
            saver = ModelSaver(self.model, True)
            hashes = write_snapshot(folder, saver.save)
            self.records.append(Snapshot(folder.name, step, 0, folder, saver.algorithm, hashes))
        self.means.append((step, mean))
        return True
