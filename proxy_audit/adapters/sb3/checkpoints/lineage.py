"""Putting saved models in the order of one training, across calls of learn()."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from proxy_audit.adapters.sb3 import sb3_private
from proxy_audit.errors import AuditError


@dataclass(frozen=True)
class SavedModel:
    path: Path
    data: dict[str, Any]
    """SB3's attributes, with those that it pickled still as text."""
    weights: int
    """A checksum."""
    step: int

    @property
    def began(self) -> float:
        """When the call of learn() that saved it began. 0 if its step was named by hand."""
        is_own_count = self.step == self.data.get("num_timesteps")
        return (is_own_count and self.data.get("start_time")) or 0

    @property
    def updates(self) -> int:
        """Unlike the steps, these are never counted anew."""
        return sb3_private.saved_updates(self.data)


def step_in_name(path: Path) -> int | None:
    """As CheckpointCallback writes it."""
    named = re.search(r"(\d+)_steps$", path.stem)
    return int(named[1]) if named else None


class SeveralTrainings(AuditError):
    pass


def one_training(models: Sequence[SavedModel]) -> tuple[list[SavedModel], list[SavedModel]]:
    """The models with their steps since the training began, and those that a resume abandoned."""
    counted = sorted((x for x in models if x.began), key=lambda x: (x.began, x.step, x.updates))
    kept = list[SavedModel]()
    abandoned = list[SavedModel]()
    offset = 0
    for _, (first, *others) in groupby(counted, key=lambda model: model.began):
        if resumed_at := sb3_private.saved_step_at_start(first.data):
            abandoned += [model for model in kept if model.step > offset + resumed_at]
            kept = [model for model in kept if model.step <= offset + resumed_at]
        elif kept and _has_learned_before(first, kept[-1]):
            offset = kept[-1].step
        elif kept:
            raise SeveralTrainings(
                f"{kept[-1].path} and {first.path} seem to be from different trainings."
            )
        kept += [replace(model, step=offset + model.step) for model in (first, *others)]
    return kept + [model for model in models if not model.began], abandoned


def _has_learned_before(model: SavedModel, earlier: SavedModel) -> bool:
    """Whether `model`, whose count began at 0, has too many updates to be a new training."""
    updates_if_new = model.step * earlier.updates / max(earlier.step, 1)
    is_same_seed = model.data.get("seed") == earlier.data.get("seed")
    return is_same_seed and model.updates > updates_if_new + earlier.updates / 2


def with_distinct_steps(models: Sequence[SavedModel]) -> list[SavedModel]:
    """Of copies, such as an EvalCallback's best model, the one that is named by its step stays."""
    unique: dict[tuple[int, int], SavedModel] = {}
    for model in sorted(models, key=lambda model: not model.path.stem.endswith("_steps")):
        unique.setdefault((model.step, model.weights), model)
    result: list[SavedModel] = []
    for model in sorted(unique.values(), key=lambda model: (model.step, model.updates)):
        # An episode is matched to its policy by the step, so no two may share one.
        step = max(model.step, result[-1].step + 1) if result else model.step
        result.append(replace(model, step=step))
    return result
