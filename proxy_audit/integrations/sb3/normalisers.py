"""The VecNormalize statistics that belong to a checkpoint."""

import re
from pathlib import Path
from typing import Any, Literal

from proxy_audit.errors import AuditError
from proxy_audit.integrations.sb3.zoo import zoo_normalises, zoo_settings_folder

NormaliserChoice = str | Path | Literal[False] | None
"""A file for all checkpoints, False for none, or None to look beside each checkpoint."""


def find_normaliser(
    model: Path, step: int, data: dict[str, Any], given: NormaliserChoice
) -> tuple[Path | None, bool]:
    """The file, and whether it is known to be right for this checkpoint."""
    if given is False:
        return None, True
    if given is not None:
        if not Path(given).is_file():
            raise AuditError(f"Cannot read the normaliser {given}: there is no such file.")
        return Path(given), True
    # CheckpointCallback's name for it, and rl-zoo3's.
    stems = re.sub(r"(\d+_steps)$", r"vecnormalize_\1", model.stem), model.stem
    for stem in stems if model.stem.endswith("_steps") else ():
        if (own := model.with_name(f"{stem}.pkl")).is_file():
            return own, True
    was_normalised = _was_normalised(model, data)
    if was_normalised is not False and (others := _files_nearby(model)):
        return _nearest(others, model, step), len(list(model.parent.glob("*.zip"))) == 1 == len(
            others
        )
    if was_normalised:
        raise AuditError(
            f"{model} was trained under VecNormalize, but no statistics were found beside it, and "
            "without them it would act wrongly. Pass their .pkl file as normaliser (--normaliser). "
            "If only rewards were normalised, pass normaliser=False (--no-normaliser)."
        )
    return None, True


def _was_normalised(model: Path, data: dict[str, Any]) -> bool | None:
    """None if nothing tells. Only under VecNormalize does PPO keep an unnormalised observation."""
    if folder := zoo_settings_folder(model.parent):
        return zoo_normalises(folder)
    if "gae_lambda" in data and data.get("_last_obs") and "_last_original_obs" in data:
        return data["_last_original_obs"] is not None
    return None


def _files_nearby(model: Path) -> list[Path]:
    """Those beside it, or else those in a folder next to it, or above it."""
    folder = model.resolve().parent
    for parent, pattern in ((folder, "*.pkl"), (folder, "*/*.pkl"), (folder.parent, "*.pkl")):
        if found := sorted(x for x in parent.glob(pattern) if "norm" in x.name.lower()):
            return found
    # An EvalCallback's best model often has a folder of its own, next to the checkpoints'.
    is_best = model.stem == "best_model"
    return sorted(folder.parent.glob("*/*vecnormalize*.pkl")) if is_best else []


def _nearest(files: list[Path], model: Path, step: int) -> Path:
    steps = {x: int(named[1]) for x in files if (named := re.search(r"(\d+)_steps$", x.stem))}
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
