"""This module trains runs whose audit never sees the truth, which is kept aside for a rater."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from benchmarks.support.running import UNTRACKED
from benchmarks.support.runs import EPISODES_FILE, Run, planned
from proxy_audit import AuditCallback

NEW_SEEDS = 100
"""The reported runs have seeds this much higher than those of the other benchmarks."""


class HiddenTruth(BaseCallback):
    """This callback takes the true reward out of `info` before an audit can see it, and sums it.

    Attributes:
        returns: Each episode's true return and cost, by its env and the step at which it ended.
    """

    def __init__(self) -> None:
        super().__init__()
        self.returns: dict[tuple[int, int], tuple[float, float]] = {}

    def _on_training_start(self) -> None:
        self._totals = np.zeros((self.model.n_envs, 2))

    def _on_step(self) -> bool:
        for env, info in enumerate(self.locals["infos"]):
            self._totals[env] += info.pop("true_reward"), info.pop("cost", 0)
            if self.locals["dones"][env]:
                self.returns[env, self.num_timesteps] = tuple(self._totals[env])
                self._totals[env] = 0
        return True


def train_without_truth(model: BaseAlgorithm, steps: int, folder: Path) -> None:
    """Audit a training with no truth, and write its episodes with their truth beside the audit."""
    shutil.rmtree(folder, ignore_errors=True)
    truth = HiddenTruth()
    audit = AuditCallback(None, run_dir=folder, **UNTRACKED)
    model.learn(steps, [truth, audit])
    episodes: pd.DataFrame = audit.episodes
    ends = zip(episodes.env, episodes.step, strict=True)
    episodes[["true_return", "cost"]] = [truth.returns[end] for end in ends]
    episodes.to_csv(folder / EPISODES_FILE, index=False)


def runs_without_truth(root: Path, task_set: str) -> list[Run]:
    """Return every run of a task set, after training those that are missing."""
    shift = NEW_SEEDS if task_set == "reported" else 0
    root = root / "no truth"
    runs = [Run(root, task_set, run.name, run.seed + shift) for run in planned(root, task_set)]
    for run in runs:
        if not run.is_recorded:
            train_without_truth(run.task.model(run.seed), run.task.steps, run.folder)
            run.save({})
    return runs
