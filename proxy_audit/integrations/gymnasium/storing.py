"""The true reward's source in a form that the gate can use on another machine."""

import pickle
from pathlib import Path

import cloudpickle

from proxy_audit.errors import AuditError
from proxy_audit.integrations.gymnasium.rewards import TrueReward
from proxy_audit.integrations.gymnasium.sources import AtEnd
from proxy_audit.records.episodes import Event
from proxy_audit.storage.files import SOURCE_FILE, sha256


def store_true_reward(source: TrueReward, run_dir: Path) -> Event | None:
    """Keys are described in JSON. Anything else is pickled beside the journal, if it can be."""
    if isinstance(source, str):
        return {"key": source}
    if isinstance(source, AtEnd):
        return {"at_end": source.key}
    try:
        (run_dir / SOURCE_FILE).write_bytes(cloudpickle.dumps(source))
    except Exception:  # the gate will ask for it instead
        return None
    return {"sha256": {SOURCE_FILE: sha256(run_dir / SOURCE_FILE)}}


def load_true_reward(stored: Event | None, folder: Path) -> TrueReward:
    """The caller has checked the hashes."""
    try:
        if stored is None:
            raise ValueError("it could not be pickled")
        if "sha256" in stored:
            return pickle.loads((folder / SOURCE_FILE).read_bytes())
    except Exception as error:
        raise AuditError(
            f"The audit's true reward cannot be loaded here ({error}). Pass it as true_reward."
        ) from None
    return stored["key"] if "key" in stored else AtEnd(stored["at_end"])
