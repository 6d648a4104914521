"""This module finds the file of `VecNormalize` statistics that belongs to each SB3 checkpoint."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Literal

from proxy_audit.adapters.sb3 import sb3_private
from proxy_audit.adapters.sb3.checkpoints.lineage import SavedModel, is_same_training, step_in_name
from proxy_audit.adapters.sb3.checkpoints.statistics_files import (
    StatisticsFiles,
    holds_statistics,
    is_named_after,
)
from proxy_audit.adapters.sb3.zoo import zoo_normalises, zoo_settings_folder
from proxy_audit.errors import AuditError

NormaliserChoice = str | Path | Literal[False] | None
"""The user gives one `VecNormalize` file for all checkpoints, False for none, or None to search."""


def find_normalisers(
    models: Sequence[SavedModel], given: NormaliserChoice, warnings: list[str]
) -> list[Path | None]:
    """Return the `VecNormalize` file for each model of one training, or None where it needs none.

    `given` is the user's `normaliser`: one file for all, False for none, or None to search. In a
    search, a model with no file of its own gets the nearest one of its training, with a warning.
    """
    if given is False:
        return [None] * len(models)
    if given is not None:
        if not isinstance(given, str | Path) or not holds_statistics(Path(given)):
            raise AuditError(
                f"normaliser must be a VecNormalize .pkl file or False, not {given!r:.200}."
            )
        return [Path(given)] * len(models)
    search = StatisticsFiles()
    own = [_own_file(model, search) for model in models]
    normalised = [model for model, file in zip(models, own, strict=True) if file]
    files = []
    borrowers = []
    for model, file in zip(models, own, strict=True):
        if file is None:
            # If one checkpoint has statistics, the whole training was normalised.
            has_kin = any(is_same_training(model, other) for other in normalised)
            file = _borrowed_file(model, has_kin or _was_normalised(model), search)
            if file:
                borrowers.append((model, file))
        files.append(file)
    if borrowers:
        borrower, borrowed = borrowers[0]
        warnings.append(
            f"Checkpoints with no VecNormalize statistics of their own: {len(borrowers):,} of "
            f"{len(models):,}. Each was played with the nearest found, such as "
            f"{borrower.path.name} with {borrowed}, and may have done "
            "better in training. If that file is not this run's, pass normaliser."
        )
    return files


def _own_file(model: SavedModel, search: StatisticsFiles) -> Path | None:
    """Return the `VecNormalize` file that was saved with the checkpoint `model`, or None.

    If the checkpoint's name ends in "_steps", the file must be named after it. Otherwise the
    checkpoint's folder must hold just one checkpoint and one file of statistics.
    """
    path = model.path
    if sb3_private.saved_under_normaliser(model.data) is False:
        return None  # Any file with a fitting name was left by an earlier training.
    if path.stem.endswith("_steps"):  # CheckpointCallback and rl-zoo3 name checkpoints so.
        callbacks_stem = re.sub(r"(\d+_steps)$", r"vecnormalize_\1", path.stem)
        candidates = [path.with_name(f"{stem}.pkl") for stem in (callbacks_stem, path.stem)]
        return next(filter(holds_statistics, candidates), None)
    beside = search.matching(path.parent, "*.pkl")
    models = list(path.parent.glob("*.zip"))
    return beside[0] if len(beside) == 1 and len(models) == 1 else None


def _was_normalised(model: SavedModel) -> bool | None:
    """Return whether the model trained under VecNormalize, or None if that is unknown."""
    folder = zoo_settings_folder(model.path.parent)
    if folder:
        return zoo_normalises(folder)
    return sb3_private.saved_under_normaliser(model.data)


def _borrowed_file(
    model: SavedModel, was_normalised: bool | None, search: StatisticsFiles
) -> Path | None:
    """Return the nearest `VecNormalize` file for a model that has none of its own, or None.

    `was_normalised` says whether the model trained under `VecNormalize`, and is None if that is
    unknown. If it is False, nothing is searched, and if None, only the model's folder. If it is
    True, nearby folders are searched too, and finding no file raises an `AuditError`.
    """
    if was_normalised is False:
        return None
    folder = model.path.resolve().parent
    find = partial(search.for_training_of, model)
    files = find(folder, "*.pkl")
    if was_normalised:
        files = files or find(folder, "*/*.pkl") or find(folder.parent, "*.pkl")
        if model.path.stem == "best_model":  # Its folder is often next to the checkpoints' folder.
            files = files or find(folder.parent, "*/*.pkl")
        if not files:
            raise AuditError(
                f"{model.path} was trained under VecNormalize, but no statistics were found near "
                "it, and without them it would act wrongly. Pass their .pkl file as normaliser "
                "(--normaliser). If only rewards were normalised, pass False (--no-normaliser)."
            )
    if not files:
        return None
    nearest = _nearest(files, model.path, model.step)
    search.require_one_owner(model, nearest)
    return nearest


def _nearest(files: list[Path], model: Path, step: int) -> Path:
    """Return the `VecNormalize` file among `files` that best fits a checkpoint's name and step."""
    named_steps = {file: step_in_name(file) for file in files}
    steps = {file: named for file, named in named_steps.items() if named is not None}
    unnumbered = [file for file in files if file not in steps]
    named_alike = [file for file in unnumbered if is_named_after(file, model)]
    if named_alike:
        return min(named_alike, key=lambda file: len(file.name))
    # Statistics with no step in their name were saved at the end.
    is_past_numbered = all(step > named for named in steps.values())
    takes_final = len(unnumbered) == 1 and is_past_numbered
    if steps and not takes_final:
        return min(steps, key=lambda file: abs(steps[file] - step))
    if len(unnumbered) > 1:
        raise AuditError(
            f"{model} could go with the statistics in {unnumbered[0]} or in {unnumbered[1]}. Pass "
            "the right file as normaliser (--normaliser)."
        )
    return unnumbered[0]
