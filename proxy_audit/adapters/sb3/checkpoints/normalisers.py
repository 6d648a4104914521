"""The VecNormalize statistics that belong to a checkpoint."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from proxy_audit.adapters.sb3 import sb3_private
from proxy_audit.adapters.sb3.checkpoints.lineage import SavedModel, step_in_name
from proxy_audit.adapters.sb3.zoo import zoo_normalises, zoo_settings_folder
from proxy_audit.errors import AuditError

NormaliserChoice = str | Path | Literal[False] | None
"""A file for all checkpoints, False for none, or None to look beside each checkpoint."""


def find_normalisers(
    models: Sequence[SavedModel], given: NormaliserChoice, warnings: list[str]
) -> list[Path | None]:
    """A file, or none, for each model of one training."""
    if given is False:
        return [None] * len(models)
    if given is not None:
        if not isinstance(given, str | Path) or not Path(given).is_file():
            raise AuditError(
                f"normaliser must be a VecNormalize .pkl file or False, not {given!r:.200}."
            )
        return [Path(given)] * len(models)
    own = [_own_file(model.path) for model in models]
    files = [
        file or _borrowed_file(model, True if any(own) else _was_normalised(model))
        for model, file in zip(models, own, strict=True)
    ]
    if borrowers := [index for index, file in enumerate(files) if file != own[index]]:
        warnings.append(
            f"Checkpoints with no VecNormalize statistics of their own: {len(borrowers):,} of "
            f"{len(models):,}. Each was played with the nearest found, such as "
            f"{models[borrowers[0]].path.name} with {files[borrowers[0]]}, and may have done "
            "better in training. If that file is not this run's, pass normaliser."
        )
    return files


def _own_file(model: Path) -> Path | None:
    """One that is named for this checkpoint, or that is alone with it in a folder."""
    if model.stem.endswith("_steps"):  # CheckpointCallback's name for it, and rl-zoo3's
        stems = re.sub(r"(\d+_steps)$", r"vecnormalize_\1", model.stem), model.stem
        return next(filter(Path.is_file, (model.with_name(f"{x}.pkl") for x in stems)), None)
    beside = _statistics_in(model.parent)
    models = list(model.parent.glob("*.zip"))
    return beside[0] if len(beside) == 1 and len(models) == 1 else None


def _statistics_in(folder: Path, pattern: str = "*.pkl") -> list[Path]:
    return sorted(file for file in folder.glob(pattern) if "norm" in file.name.lower())


def _was_normalised(model: SavedModel) -> bool | None:
    """Return whether the model trained under VecNormalize, or None if nothing tells."""
    if folder := zoo_settings_folder(model.path.parent):
        return zoo_normalises(folder)
    return sb3_private.saved_under_normaliser(model.data)


def _borrowed_file(model: SavedModel, was_normalised: bool | None) -> Path | None:
    """Other folders are searched only for a model that is known to need statistics."""
    if was_normalised is False:
        return None
    folder = model.path.resolve().parent
    files = _statistics_in(folder)
    if was_normalised:
        files = files or _statistics_in(folder, "*/*.pkl") or _statistics_in(folder.parent)
        if model.path.stem == "best_model":  # its folder is often next to the checkpoints'
            files = files or _statistics_in(folder.parent, "*/*.pkl")
        if not files:
            raise AuditError(
                f"{model.path} was trained under VecNormalize, but no statistics were found near "
                "it, and without them it would act wrongly. Pass their .pkl file as normaliser "
                "(--normaliser). If only rewards were normalised, pass False (--no-normaliser)."
            )
    return _nearest(files, model.path, model.step) if files else None


def _nearest(files: list[Path], model: Path, step: int) -> Path:
    steps = {file: named for file in files if (named := step_in_name(file)) is not None}
    unnumbered = [file for file in files if file not in steps]
    if named_alike := [file for file in unnumbered if model.stem in file.stem]:
        return min(named_alike, key=lambda file: len(file.name))
    # Statistics with no step in their name were saved at the end.
    if steps and not (len(unnumbered) == 1 and step > max(steps.values())):
        return min(steps, key=lambda file: abs(steps[file] - step))
    if len(unnumbered) > 1:
        raise AuditError(
            f"{model} could go with the statistics in {unnumbered[0]} or in {unnumbered[1]}. Pass "
            "the right file as normaliser (--normaliser)."
        )
    return unnumbered[0]
