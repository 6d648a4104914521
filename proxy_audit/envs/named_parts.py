"""This module computes and stores the parts that a user has named in a dict of `proxy_parts`."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from proxy_audit.envs.info_keys import ABSENT, look_up
from proxy_audit.envs.rewards import NamedParts, store_pickle
from proxy_audit.envs.sources import AtEnd, Step
from proxy_audit.errors import AuditError
from proxy_audit.journal.run_folder import sha256

PARTS_FILE = "proxy_parts.pkl"


def values_of(parts: NamedParts, step: Step) -> dict[str, Any]:
    """Return what each part pays on one step. A part that pays nothing may be None."""
    values = {}
    for name, source in parts.items():
        if callable(source):
            value = source(step)
        elif isinstance(source, AtEnd):
            value = look_up(step.info, source.key) if step.done else None
        else:
            value = look_up(step.info, source)
        values[name] = None if value is ABSENT else value
    return values


def store_parts(parts: NamedParts, run_dir: Path) -> str | None:
    """Pickle the parts into a run folder, and return the file's hash, or None if that fails."""
    return store_pickle(parts, run_dir / PARTS_FILE)


@dataclass(frozen=True)
class StoredParts:
    """This says where a run's named parts are. Loading runs their code, so it is put off."""

    run_dir: Path
    digest: str | None

    def load(self) -> NamedParts:
        path = self.run_dir / PARTS_FILE
        try:
            if sha256(path) != self.digest:
                raise ValueError("the file has changed")
            parts: NamedParts = pickle.loads(path.read_bytes())
        except Exception as error:
            raise AuditError(
                f"The audit's proxy_parts cannot be loaded here ({error}). Pass the same dict as "
                "parts."
            ) from None
        return parts
