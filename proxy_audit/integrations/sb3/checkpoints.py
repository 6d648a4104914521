"""Finding SB3 checkpoints, and each one's step, algorithm and normaliser. Nothing is unpickled."""

import glob
import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.integrations.sb3.algorithms import Algorithm, algorithm_name
from proxy_audit.integrations.sb3.normalisers import NormaliserChoice, find_normaliser
from proxy_audit.logs.ordering import natural_order
from proxy_audit.storage.journal import JOURNAL_FILE
from proxy_audit.storage.played import REPLAY_FILE

Paths = str | Path | Sequence[str | Path]


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    step: int
    algorithm: str
    normaliser: Path | None


@dataclass(frozen=True)
class _SavedModel:
    path: Path
    data: dict[str, Any]
    """SB3's attributes, with those that it pickled still as text."""
    weights: int
    """A checksum."""
    step: int

    @property
    def began(self) -> float:
        """When the call of learn() that saved it began."""
        return self.data.get("start_time") or 0


class _NoModel(AuditError):
    """An archive of something else."""


def find_checkpoints(
    given: Paths, algorithm: Algorithm, normaliser: NormaliserChoice, most: int
) -> tuple[list[Checkpoint], list[str]]:
    """At most `most`, in order of their steps, which all differ. Also returns any warnings."""
    warnings: list[str] = []
    models = []
    for each in [given] if isinstance(given, str | Path) else given:
        if not isinstance(each, str | Path):
            raise AuditError(f"A checkpoint is given by its path, not as {each!r:.80}.")
        models += _models_at(Path(each).expanduser(), warnings)
    if not models:
        where = given if isinstance(given, str | Path) else "the list"
        raise AuditError(
            " ".join([f"There is no SB3 checkpoint (a model's .zip) in {where}.", *warnings])
        )
    models = _with_distinct_steps(models)
    if len(models) > most:
        warnings.append(
            f"Of the {len(models):,} checkpoints, {most:,} were played, evenly spaced. Raise "
            "max_checkpoints to play more."
        )
        models = [
            models[index] for index in np.linspace(0, len(models) - 1, most).round().astype(int)
        ]
    checkpoints, borrowers = [], []
    for model in models:
        statistics, is_own = find_normaliser(model.path, model.step, model.data, normaliser)
        name = algorithm_name(algorithm, model.data, model.path)
        checkpoints.append(Checkpoint(model.path, model.step, name, statistics))
        borrowers += [] if is_own else [f"{model.path.name} with {statistics}"]
    if borrowers:
        warnings.append(
            f"Checkpoints with no VecNormalize statistics of their own: {len(borrowers):,} of "
            f"{len(models):,}. Each was played with another time's, such as {borrowers[0]}, and "
            "may have done better in training."
        )
    return checkpoints, warnings


def _models_at(path: Path, warnings: list[str]) -> list[_SavedModel]:
    if file := next(filter(Path.is_file, [path, Path(f"{path}.zip")]), None):
        return [_read(file)]
    matches = [path] if path.exists() else list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not matches:
        raise AuditError(f"Cannot read {path}: there is no such file or folder.")
    models = []
    for file in sorted(
        (x for each in matches for x in _archives(each)), key=lambda x: natural_order(str(x))
    ):
        try:
            models.append(_read(file))
        except _NoModel:
            continue
        except AuditError as error:  # a kill often leaves the last one half written
            warnings.append(f"{error} It was left out.")
    return _one_training(models, path)


def _archives(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield from [path] if path.suffix.lower() == ".zip" else []
        return
    for entry in path.iterdir():
        is_audit = any((entry / name).exists() for name in (JOURNAL_FILE, REPLAY_FILE))
        is_ours = is_audit or entry.name in ("mlruns", "mlartifacts")  # these hold copies
        if not (is_ours or entry.name.startswith(".") or (entry.is_symlink() and entry.is_dir())):
            yield from _archives(entry)


def _read(path: Path) -> _SavedModel:
    try:
        with zipfile.ZipFile(path) as archive:
            if not {"data", "policy.pth"} <= set(archive.namelist()):
                raise _NoModel(
                    f"{path} is not a model that SB3 saved. Give the .zip of model.save()."
                )
            data, weights = json.loads(archive.read("data")), archive.getinfo("policy.pth").CRC
        named = re.search(r"(\d+)_steps$", path.stem)
        return _SavedModel(
            path, data, weights, int(named[1] if named else data.get("num_timesteps", 0))
        )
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


def _one_training(models: list[_SavedModel], where: Path) -> list[_SavedModel]:
    """With steps that go on counting where a further call of learn() began again from 0."""
    models = sorted(models, key=lambda model: (model.began, model.step))
    result, offset = models[:1], 0
    for before, model in pairwise(models):
        updates = [each.data.get("_n_updates", 0) for each in (before, model)]
        is_new_call = model.began != before.began and not model.data.get("_num_timesteps_at_start")
        if is_new_call and model.data.get("num_timesteps") and model.step <= before.step:
            if updates[1] <= updates[0] or model.path.parent != before.path.parent:
                raise AuditError(
                    f"{where} holds more than one training: {before.path} and {model.path} are "
                    "from different ones. Give one training's folder, or list its checkpoints."
                )
            offset += before.step
        result.append(replace(model, step=model.step + offset))
    return result


def _with_distinct_steps(models: list[_SavedModel]) -> list[_SavedModel]:
    """Of copies, such as an EvalCallback's best model, the one that is named by its step stays."""
    unique: dict[tuple[int, int], _SavedModel] = {}
    for model in sorted(models, key=lambda model: not model.path.stem.endswith("_steps")):
        unique.setdefault((model.step, model.weights), model)
    result: list[_SavedModel] = []
    for model in sorted(unique.values(), key=lambda model: model.step):
        # An episode is matched to its policy by the step, so no two may share one.
        result.append(
            replace(model, step=max(model.step, result[-1].step + 1)) if result else model
        )
    return result
