"""Finding SB3 checkpoints, and each one's step, algorithm and normaliser. Nothing is unpickled."""

import glob
import json
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from proxy_audit.adapters.sb3.checkpoints.algorithms import Algorithm, algorithm_name
from proxy_audit.adapters.sb3.checkpoints.lineage import (
    SavedModel,
    SeveralTrainings,
    one_training,
    step_in_name,
    with_distinct_steps,
)
from proxy_audit.adapters.sb3.checkpoints.normalisers import NormaliserChoice, find_normalisers
from proxy_audit.errors import AuditError
from proxy_audit.journal.json_lines import JOURNAL_FILE
from proxy_audit.journal.run_folder import REPLAY_FILE

Paths = str | Path | Sequence[str | Path]


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    step: int
    algorithm: str
    normaliser: Path | None


class _NoModel(AuditError):
    """An archive of something else."""


def find_checkpoints(
    given: Paths, algorithm: Algorithm, normaliser: NormaliserChoice, most: int
) -> tuple[list[Checkpoint], list[str]]:
    """At most `most`, in order of their steps, which all differ. Also returns any warnings."""
    paths = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if odd := [each for each in paths if not isinstance(each, str | Path)]:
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
        models = [
            models[index] for index in np.linspace(0, len(models) - 1, most).round().astype(int)
        ]
    normalisers = find_normalisers(models, normaliser, warnings)
    return [
        Checkpoint(model.path, model.step, algorithm_name(algorithm, model.data, model.path), file)
        for model, file in zip(models, normalisers, strict=True)
    ], warnings


def _models(paths: list[Path], warnings: list[str]) -> list[SavedModel]:
    files = [next(filter(Path.is_file, [path, Path(f"{path}.zip")]), None) for path in paths]
    models = []
    for path, file in zip(paths, files, strict=True):
        models += [_read(file)] if file else _models_in(path, warnings)
    if not models:
        where = ", ".join(map(str, paths)) or "an empty list"
        raise AuditError(
            " ".join([f"There is no SB3 checkpoint (a model's .zip) in {where}.", *warnings])
        )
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


def _models_in(path: Path, warnings: list[str]) -> list[SavedModel]:
    """For a folder or a glob."""
    matches = [path] if path.exists() else list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not matches:
        raise AuditError(f"Cannot read {path}: there is no such file or folder.")
    models = []
    for file in sorted(archive for each in matches for archive in _archives(each)):
        try:
            models.append(_read(file))
        except _NoModel:
            continue
        except AuditError as error:  # a kill often leaves the last one half written
            warnings.append(f"{error} It was left out.")
    return models


def _archives(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield from [path] if path.suffix.lower() == ".zip" else []
        return
    for entry in path.iterdir():
        is_audit = any((entry / name).exists() for name in (JOURNAL_FILE, REPLAY_FILE))
        is_ours = is_audit or entry.name in ("mlruns", "mlartifacts")  # these hold copies
        if not (is_ours or entry.name.startswith(".") or (entry.is_symlink() and entry.is_dir())):
            yield from _archives(entry)


def _read(path: Path) -> SavedModel:
    try:
        with zipfile.ZipFile(path) as archive:
            if not {"data", "policy.pth"} <= set(archive.namelist()):
                raise _NoModel(
                    f"{path} is not a model that SB3 saved. Give the .zip of model.save()."
                )
            data = json.loads(archive.read("data"))
            weights = archive.getinfo("policy.pth").CRC
        if (step := step_in_name(path)) is None:
            step = int(data.get("num_timesteps", 0))
        return SavedModel(path, data, weights, step)
    except _NoModel:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        OSError,
        ValueError,
        TypeError,
        AttributeError,
    ) as error:
        raise AuditError(f"{path} is damaged, or is not an SB3 checkpoint ({error}).") from None
