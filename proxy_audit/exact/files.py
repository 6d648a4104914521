"""This module reads an MDP and its rewards from a JSON or NumPy file.

The file's keys are listed in docs/exact.md.
"""

import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.exact.mdp import FiniteMDP
from proxy_audit.records.arrays import Floats

FORMAT = 1
MIB = 2**20
LARGEST_FILE = 256 * MIB
LARGEST_UNPACKED = 1024 * MIB
_MDP_KEYS = "transitions", "initial", "gamma"
_REWARD_KEYS = "true", "proxy", "shaping"
_MOST_KEYS_SHOWN = 20


@dataclass(frozen=True, eq=False)
class Problem:
    """A `Problem` holds an MDP together with the rewards that are to be compared in it."""

    mdp: FiniteMDP
    true: Floats | None = None
    proxy: Floats | None = None
    shaping: Floats | None = None
    """This is a bonus that may be added to the true reward to make the proxy."""
    action_names: list[str] = field(default_factory=list)


def read_arrays(path: Path) -> dict[str, Any]:
    """Return the entries of a JSON or `.npz` file, with their keys in lower case.

    Entries that are nested under the key "mdp" are also copied to the top level.
    """
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise AuditError(f"{path} is over the limit of {LARGEST_FILE // MIB} MiB.")
        data = _read_npz(path) if path.suffix.lower() == ".npz" else json.loads(path.read_bytes())
    except AuditError:
        raise
    except (OSError, ValueError, TypeError, EOFError, RecursionError, zipfile.BadZipFile) as error:
        raise AuditError(f"Cannot read {path} as JSON or .npz: {error}") from None
    if not isinstance(data, dict):
        raise AuditError(f"{path} must hold one object with named arrays.")
    data = _with_plain_keys(data)
    if isinstance(data.get("mdp"), dict):
        data.update(_with_plain_keys(data["mdp"]))
    if not np.array_equal(data.get("format", FORMAT), FORMAT):
        raise AuditError(f"{path} has format {data['format']}, and this release reads {FORMAT}.")
    return data


def _read_npz(path: Path) -> dict[str, Any]:
    with np.load(path) as arrays, zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > LARGEST_UNPACKED:
            raise AuditError(f"{path} unpacks to over {LARGEST_UNPACKED // MIB} MiB, the limit.")
        return dict(arrays)


def _with_plain_keys(data: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in data.items()}


def with_rewards(mdp: FiniteMDP, data: dict[str, Any]) -> Problem:
    """Combine an MDP with the rewards and action names in `data`, checking each reward's shape."""
    rewards: dict[str, Any] = {}
    for name in _REWARD_KEYS:
        if data.get(name) is not None:
            mdp.edge_rewards(data[name], name)  # This raises an error if the reward does not fit.
            rewards[name] = np.array(data[name], float)
    names = [str(name) for name in np.ravel(data.get("actions", ()))]
    if len(names) != mdp.actions:
        names = []
    return Problem(mdp, **rewards, action_names=names)


def load(path: str | Path) -> Problem:
    """Read an MDP and its rewards from a JSON or `.npz` file.

    Returns:
        The result has the `mdp` and the rewards `true`, `proxy` and `shaping`. A reward that the
        file lacks is None.
    """
    data = read_arrays(Path(path))
    if missing := [key for key in _MDP_KEYS if key not in data]:
        lacks = " or ".join(map(repr, missing))
        needs = ", ".join(_MDP_KEYS)
        has = ", ".join(list(data)[:_MOST_KEYS_SHOWN]) or "nothing"
        raise AuditError(f"{path} has no {lacks}. It needs {needs}, and has {has}.")
    mdp = FiniteMDP(data["transitions"], data["initial"], data["gamma"])
    return with_rewards(mdp, data)
