"""The evaluations.npz of SB3's EvalCallback: arrays with a row for each evaluation."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.logs.formats.loaded import LoadedLog
from proxy_audit.logs.sheet import require_rows, require_size
from proxy_audit.records.episodes import LENGTH
from proxy_audit.records.reading import RowKind


def read_evaluations(path: Path) -> LoadedLog:
    arrays = _arrays(path)
    steps = arrays.pop("timesteps", None)
    results = arrays.get("results")
    if steps is None or results is None or results.ndim < 2 or steps.shape != results.shape[:1]:
        raise AuditError(
            f"{path} is not an EvalCallback's evaluations.npz, which has 'timesteps' and a row of "
            "'results' for each. Save other arrays as a table."
        )
    require_rows(path, results.size)
    log = LoadedLog(path, "an EvalCallback's evaluations", unit="evaluation")
    log.row = RowKind.EVALUATION
    columns = {
        name: x.reshape(results.shape) for name, x in arrays.items() if x.size == results.size
    }
    if odd := sorted(arrays.keys() - columns.keys()):
        raise AuditError(f"{path} is damaged: {odd[0]!r} does not have a value for each episode.")
    if "ep_lengths" in columns:
        columns[LENGTH] = columns["ep_lengths"]
    for number, step in enumerate(steps.tolist()):
        for values in zip(*(x[number].ravel().tolist() for x in columns.values()), strict=True):
            log.add_row(number + 1, {"start_step": step, **dict(zip(columns, values, strict=True))})
    return log


def _arrays(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            require_size(path, sum(entry.file_size for entry in archive.infolist()))
        with np.load(path, allow_pickle=False) as file:
            return {name: np.asarray(file[name]) for name in file}
    except AuditError:
        raise
    except (ValueError, zipfile.BadZipFile, zlib.error, EOFError, MemoryError) as error:
        if "allow_pickle" in str(error):
            raise AuditError(
                f"{path} holds pickled arrays, which could run code and are never loaded. Save "
                "them again as arrays of numbers, or as a table."
            ) from None
        raise AuditError(
            f"{path} is damaged, or is not a NumPy archive ({error}). Copy it again."
        ) from None
