"""This module reads the evaluations.npz of SB3's `EvalCallback`.

Each array in that file, except `timesteps`, has a row for each evaluation, and a column for each of
its episodes.
"""

import math
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from proxy_audit.errors import AuditError
from proxy_audit.logs.formats import Format
from proxy_audit.logs.formats.loaded import log_of_frame
from proxy_audit.logs.handles import Hints, LogHandle
from proxy_audit.logs.log import Log
from proxy_audit.logs.size_limits import require_rows, require_size
from proxy_audit.records.episodes import LENGTH
from proxy_audit.records.reading import RowKind

_FILE_NAME = "evaluations.npz"


class Evaluations(Format):
    endings = (_FILE_NAME,)

    def recognises(self, path: Path) -> bool:
        return path.suffix.lower() == ".npz"

    def read(self, path: Path, hints: Hints) -> Log:
        frame = _episodes(path, _arrays(path))
        log = log_of_frame(path, "an EvalCallback's evaluations", frame)
        return replace(log, row_kind=RowKind.EVALUATION)

    def handles_in_folder(self, folder: Path, files: Sequence[Path]) -> list[LogHandle]:
        return [self.handle([path]) for path in files if path.name.lower() == _FILE_NAME]


FORMAT = Evaluations()


def _episodes(path: Path, arrays: dict[str, Any]) -> pd.DataFrame:
    """Return a row for each episode. Its `start_step` is the step of its evaluation."""
    steps = arrays.pop("timesteps", None)
    results = arrays.get("results")
    if steps is None or results is None or results.ndim < 2 or steps.shape != results.shape[:1]:
        raise AuditError(
            f"{path} is not an EvalCallback's evaluations.npz, which has 'timesteps' and a row of "
            "'results' for each. Save other arrays as a table."
        )
    require_rows(path, results.size)
    episodes_each = math.prod(results.shape[1:])
    columns = {"start_step": steps.repeat(episodes_each)}
    for name, values in arrays.items():
        if values.size != results.size:
            raise AuditError(
                f"{path} is damaged: {name!r} does not have a value for each episode. Delete that "
                "array, or fill it in."
            )
        columns[name] = values.ravel()
    if "ep_lengths" in columns:
        columns[LENGTH] = columns["ep_lengths"]
    evaluation_numbers = pd.RangeIndex(1, len(steps) + 1, name="evaluation")
    return pd.DataFrame(columns, index=evaluation_numbers.repeat(episodes_each))


def _arrays(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            require_size(path, sum(entry.file_size for entry in archive.infolist()))
        with np.load(path, allow_pickle=False) as file:
            return {name: np.asarray(file[name]) for name in file}
    except AuditError:  # It is a ValueError, and must not pass for damage.
        raise
    except (ValueError, zipfile.BadZipFile, zlib.error, EOFError, MemoryError) as error:
        if "allow_pickle" in str(error):  # NumPy has no error class for this case.
            raise AuditError(
                f"{path} holds pickled arrays, which could run code and are never loaded. Save "
                "them again as arrays of numbers, or as a table."
            ) from None
        raise AuditError(
            f"{path} is damaged, or is not a NumPy archive ({error}). Copy it again."
        ) from None
