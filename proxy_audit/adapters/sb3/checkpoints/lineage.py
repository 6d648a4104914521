"""This module puts SB3 checkpoints in the order of their training, across calls of `learn()`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from proxy_audit.adapters.sb3 import sb3_private
from proxy_audit.errors import AuditError

_FIXED_SETTINGS = ("seed", "n_envs", "gamma", "n_steps", "n_epochs", "learning_starts")
"""Two calls of `learn()` that differ in one of these settings count as separate trainings."""


@dataclass(frozen=True)
class SavedModel:
    """A `SavedModel` holds what can be read from an SB3 model file without unpickling it."""

    path: Path
    data: dict[str, Any]
    """These are the model's attributes from its JSON. Those that SB3 pickled are still text."""
    weights: int
    """This is a checksum of the policy's weights, by which copies of one model are recognised."""
    step: int

    @property
    def began(self) -> float:
        """Return the time at which the call of `learn()` that saved this model began.

        The result is 0 if that time is unknown. It is also 0 if the file's name gives another step
        than the model's own `num_timesteps`, because the user has then ordered the files by hand.
        """
        is_own_count = self.step == self.data.get("num_timesteps")
        if not is_own_count:
            return 0
        return self.data.get("start_time") or 0

    @property
    def updates(self) -> int:
        """Return the model's count of gradient updates, which `learn()` never resets."""
        return sb3_private.saved_updates(self.data)


class SeveralTrainings(AuditError):
    """This error says that some checkpoints seem to come from separate training runs."""


def step_in_name(path: Path) -> int | None:
    """Return the step in a file name such as "rl_model_500_steps.zip", or None if it has none."""
    named = re.search(r"(\d+)_steps$", path.stem)
    return int(named[1]) if named else None


def one_training(models: Sequence[SavedModel]) -> tuple[list[SavedModel], list[SavedModel]]:
    """Put saved models in the order of one training run, which may span several `learn()` calls.

    `SeveralTrainings` is raised if the models seem to come from separate runs.

    Returns:
        Two lists. The first has the run's models, with steps counted from the run's very start. The
            second has the models that were abandoned when the run resumed from an earlier
            checkpoint.
    """
    dated = [model for model in models if model.began]
    undated = [model for model in models if not model.began]
    dated.sort(key=lambda model: (model.began, model.step, model.updates))
    kept = list[SavedModel]()
    abandoned = list[SavedModel]()
    offset = 0
    for _, (first, *others) in groupby(dated, key=lambda model: model.began):
        resumed_at = sb3_private.saved_step_at_start(first.data)
        if resumed_at:
            abandoned += [model for model in kept if model.step > offset + resumed_at]
            kept = [model for model in kept if model.step <= offset + resumed_at]
        elif kept and _has_learned_before(first, kept[-1]):
            offset = kept[-1].step
        elif kept:
            raise SeveralTrainings(
                f"{kept[-1].path} and {first.path} seem to be from different trainings."
            )
        kept += [replace(model, step=offset + model.step) for model in (first, *others)]
    return kept + undated, abandoned


def is_same_training(one: SavedModel, other: SavedModel) -> bool:
    """Return whether two models come from one call of `learn()`, or one continues the other."""
    first, second = sorted([one, other], key=lambda model: model.data.get("start_time") or 0)
    if first.data.get("start_time") == second.data.get("start_time"):
        return True
    if any(first.data.get(name) != second.data.get(name) for name in _FIXED_SETTINGS):
        return False
    if sb3_private.saved_step_at_start(second.data):
        return True
    # The steps began at 0 again. A new training could not have had more updates in no more steps.
    has_no_more_steps = second.data.get("num_timesteps", 0) <= first.data.get("num_timesteps", 0)
    # A callback saves a model just before the round of updates that is due at its step.
    one_round = max(first.data.get(name) or 1 for name in ("n_epochs", "gradient_steps"))
    return has_no_more_steps and second.updates > first.updates + one_round


def _has_learned_before(model: SavedModel, earlier: SavedModel) -> bool:
    """Return whether `model` seems to continue from `earlier`, though its steps restarted at 0.

    That is so if both have the same seed, and `model` has had clearly more gradient updates than a
    new run would have had after as many steps.
    """
    updates_if_new = model.step * earlier.updates / max(earlier.step, 1)
    is_same_seed = model.data.get("seed") == earlier.data.get("seed")
    return is_same_seed and model.updates > updates_if_new + earlier.updates / 2


def with_distinct_steps(models: Sequence[SavedModel]) -> list[SavedModel]:
    """Return the models in order of their steps, without duplicates.

    If one model was saved twice, for example also as an `EvalCallback`'s best, the file with the
    step in its name is kept. If different models share a step, the later one's step is raised to
    tell them apart.
    """
    unique: dict[tuple[int, int], SavedModel] = {}
    for model in sorted(models, key=lambda model: not model.path.stem.endswith("_steps")):
        unique.setdefault((model.step, model.weights), model)
    result: list[SavedModel] = []
    for model in sorted(unique.values(), key=lambda model: (model.step, model.updates)):
        # An episode is matched to its policy by the step, so no two may share one.
        step = max(model.step, result[-1].step + 1) if result else model.step
        result.append(replace(model, step=step))
    return result
