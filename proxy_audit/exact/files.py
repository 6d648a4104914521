"""An MDP with its rewards, from a JSON or NumPy file. docs/exact.md gives the keys."""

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
LARGEST_FILE = 1 << 28
_MDP_KEYS = "transitions", "initial", "gamma"
_REWARD_KEYS = "true", "proxy", "shaping"


@dataclass(frozen=True, eq=False)
class Problem:
    """An MDP with its rewards."""

    mdp: FiniteMDP
    true: Floats | None = None
    proxy: Floats | None = None
    shaping: Floats | None = None
    action_names: list[str] = field(default_factory=list)


def read_arrays(path: Path) -> dict[str, Any]:
    """The file's entries, under lower-case keys."""
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise AuditError(f"{path} is over the limit of {LARGEST_FILE >> 20} MiB.")
        if path.suffix.lower() == ".npz":
            with np.load(path) as archive:
                if sum(entry.file_size for entry in archive.zip.infolist()) > 4 * LARGEST_FILE:
                    raise AuditError(f"{path} unpacks to over {LARGEST_FILE >> 18} MiB, the limit.")
                data = dict(archive)
        else:
            data = json.loads(path.read_bytes())
    except AuditError:
        raise
    except (OSError, ValueError, TypeError, EOFError, RecursionError, zipfile.BadZipFile) as error:
        raise AuditError(f"Cannot read {path} as JSON or .npz: {error}") from None
    if not isinstance(data, dict):
        raise AuditError(f"{path} must hold one object with named arrays.")
    data = {key.strip().lower(): value for key, value in data.items()}
    if isinstance(data.get("mdp"), dict):
        data |= {key.strip().lower(): value for key, value in data["mdp"].items()}
    if not np.array_equal(data.get("format", FORMAT), FORMAT):
        raise AuditError(f"{path} has format {data['format']}, and this release reads {FORMAT}.")
    return data


def with_rewards(mdp: FiniteMDP, data: dict[str, Any]) -> Problem:
    rewards: dict[str, Any] = {key: data[key] for key in _REWARD_KEYS if data.get(key) is not None}
    for name, reward in rewards.items():
        mdp.edge_rewards(reward, name)
    names = [str(name) for name in np.ravel(data.get("actions", ()))]
    arrays = {name: np.array(reward, float) for name, reward in rewards.items()}
    return Problem(mdp, **arrays, action_names=names if len(names) == mdp.actions else [])


def load(path: str | Path) -> Problem:
    """Read an MDP from a JSON or `.npz` file.

    Returns:
        `mdp`, and whichever of `true`, `proxy` and `shaping` the file has.
    """
    data = read_arrays(Path(path))
    if missing := [key for key in _MDP_KEYS if key not in data]:
        raise AuditError(
            f"{path} has no {' or '.join(map(repr, missing))}. It needs {', '.join(_MDP_KEYS)}, "
            f"and has {', '.join(list(data)[:20]) or 'nothing'}."
        )
    return with_rewards(FiniteMDP(*(data[key] for key in _MDP_KEYS)), data)
