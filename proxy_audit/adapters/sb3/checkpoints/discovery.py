"""This module finds SB3 checkpoints, and works out the step, algorithm and normaliser of each.

It unpickles no checkpoint.
"""

import glob
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from proxy_audit.adapters.sb3.checkpoints.algorithms import Algorithm, algorithm_name
from proxy_audit.adapters.sb3.checkpoints.lineage import (
    SavedModel,
    SeveralTrainings,
    one_training,
    with_distinct_steps,
)
from proxy_audit.adapters.sb3.checkpoints.model_files import NoModel, read_model
from proxy_audit.adapters.sb3.checkpoints.normalisers import NormaliserChoice, find_normalisers
from proxy_audit.errors import AuditError
from proxy_audit.journal.json_lines import JOURNAL_FILE
from proxy_audit.journal.run_folder import REPLAY_FILE

Paths = str | Path | Sequence[str | Path]
"""The user names checkpoints by a file, a folder or a glob, or by a list of those."""


@dataclass(frozen=True)
class Checkpoint:
    """A `Checkpoint` is an SB3 model file, with its step and what is needed to load it.

    `algorithm` is "module:Class", and `normaliser` is the file of its `VecNormalize`, if it has
    one.
    """

    path: Path
    step: int
    algorithm: str
    normaliser: Path | None


def find_checkpoints(
    given: Paths, algorithm: Algorithm, normaliser: NormaliserChoice, most: int
) -> tuple[list[Checkpoint], list[str]]:
    """Return the checkpoints at the `given` paths in order of their steps, and any warnings.

    No two checkpoints get the same step. If there are more than `most`, an evenly spaced choice of
    them is returned.
    """
    paths = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    odd = [each for each in paths if not isinstance(each, str | Path)]
    if odd:
        raise AuditError(
            f"A checkpoint is given by its path, not as {odd[0]!r:.80}. Save it first."
        )
    warnings: list[str] = []
    models = _models([Path(each).expanduser() for each in paths], warnings)
    if len(models) > most:
        warnings.append(
            f"Of the {len(models):,} checkpoints, {most:,} were played, evenly spaced. Raise "
            "max_checkpoints to play more."
        )
        chosen = np.linspace(0, len(models) - 1, most).round().astype(int)
        models = [models[index] for index in chosen]
    normalisers = find_normalisers(models, normaliser, warnings)
    checkpoints = [
        Checkpoint(model.path, model.step, algorithm_name(algorithm, model.data, model.path), file)
        for model, file in zip(models, normalisers, strict=True)
    ]
    return checkpoints, warnings


def _models(paths: list[Path], warnings: list[str]) -> list[SavedModel]:
    """Read the saved models at `paths`, and return them in the order in which they were trained.

    Models from different training runs raise an error, unless each of `paths` is a file. Any
    warnings are appended to `warnings`.
    """
    files = [_file_named(path) for path in paths]
    models = []
    for path, file in zip(paths, files, strict=True):
        if file:
            models.append(read_model(file))
        else:
            models += _models_in(path, warnings)
    if not models:
        where = ", ".join(map(str, paths)) or "an empty list"
        problem = f"There is no SB3 checkpoint (a model's .zip) in {where}."
        raise AuditError(" ".join([problem, *warnings]))
    try:
        models, abandoned = one_training(models)
    except SeveralTrainings as error:
        if not all(files):
            raise AuditError(
                f"{error} Replay one training at a time, or name each file to compare them."
            ) from None
        warnings.append(f"{error} The verdict compares them as if one had led to the other.")
    else:
        if abandoned:
            warnings.append(
                f"Training was resumed from an earlier checkpoint. Those that it abandoned, such "
                f"as {abandoned[-1].path}, were left out: {len(abandoned):,}."
            )
    return with_distinct_steps(models)


def _file_named(path: Path) -> Path | None:
    """Return the file at `path`, or at `path` with ".zip" added, or None if there is neither."""
    return next(filter(Path.is_file, [path, Path(f"{path}.zip")]), None)


def _models_in(path: Path, warnings: list[str]) -> list[SavedModel]:
    """Read the saved models in a folder or a glob. Skip a damaged file, with a warning."""
    if path.exists():
        matches = [path]
    else:
        matches = [Path(each) for each in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if not matches:
        raise AuditError(f"Cannot read {path}: there is no such file or folder.")
    models = []
    for file in sorted(archive for each in matches for archive in _archives(each)):
        try:
            models.append(read_model(file))
        except NoModel:
            continue
        except AuditError as error:  # A killed run often leaves its last file half written.
            warnings.append(f"{error} It was left out.")
    return models


def _archives(path: Path) -> Iterator[Path]:
    """Yield the .zip files at or beneath `path`.

    Hidden entries and linked folders are skipped. So are the folders of audits and of MLflow, which
    hold copies of checkpoints.
    """
    if not path.is_dir():
        if path.suffix.lower() == ".zip":
            yield path
        return
    for entry in path.iterdir():
        is_audit = any((entry / name).exists() for name in (JOURNAL_FILE, REPLAY_FILE))
        holds_copies = is_audit or entry.name in ("mlruns", "mlartifacts")
        is_hidden = entry.name.startswith(".")
        is_linked_folder = entry.is_symlink() and entry.is_dir()
        if not (holds_copies or is_hidden or is_linked_folder):
            yield from _archives(entry)
