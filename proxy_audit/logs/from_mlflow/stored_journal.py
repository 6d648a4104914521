"""This module reads the journal that an MLflow run holds as an artifact, and leaves no file."""

import gzip
import io
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from mlflow import MlflowClient

from proxy_audit.errors import AuditError
from proxy_audit.journal.json_lines import JOURNAL_FILE, LARGEST_JOURNAL, JournalReader
from proxy_audit.journal.resuming import History
from proxy_audit.records.episodes import Event
from proxy_audit.tracking.store import TrackingStore

_FOLDER = "audit"
JOURNAL_ARTIFACT = f"{_FOLDER}/{JOURNAL_FILE}.gz"
_CHUNK_BYTES = 1 << 20


def fetch_journal(store: TrackingStore, run_id: str, mirrored_bytes: int) -> History | None:
    """Download a run's journal into memory, or return None if the run has none.

    `mirrored_bytes` is how much of the journal the run's metrics were made from.
    """
    with store.clear_errors():
        client = store.client()
        if not _has_journal(client, run_id):
            return None
        with tempfile.TemporaryDirectory() as folder:
            packed = Path(client.download_artifacts(run_id, JOURNAL_ARTIFACT, folder)).read_bytes()
    return partial(_events, f"runs:/{run_id}/{JOURNAL_ARTIFACT}", packed, mirrored_bytes)


def _has_journal(client: MlflowClient, run_id: str) -> bool:
    # A reader may have no way into the store of artifacts, whose clients raise errors of any type.
    with suppress(Exception):
        return any(each.path == JOURNAL_ARTIFACT for each in client.list_artifacts(run_id, _FOLDER))
    return False


def _events(source: str, packed: bytes, mirrored_bytes: int, episodes: bool) -> Iterator[Event]:
    """Yield the events of a packed journal, which is on disk only while it is being read."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, JOURNAL_FILE)
        try:
            _unpack(packed, path)
            if path.stat().st_size < mirrored_bytes:
                raise AuditError(f"{path} lacks the run's end. Check the audit's folder instead.")
            yield from JournalReader(path, 0, episodes)
        except AuditError as error:
            raise AuditError(str(error).replace(str(path), source)) from None


def _unpack(packed: bytes, path: Path) -> None:
    """Unpack a journal. Stop once it is past the limit, at which its reader refuses it."""
    try:
        with gzip.open(io.BytesIO(packed)) as journal, path.open("wb") as file:
            while file.tell() <= LARGEST_JOURNAL and (chunk := journal.read(_CHUNK_BYTES)):
                file.write(chunk)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise AuditError(f"{path} is damaged: {error}. Check the audit's folder instead.") from None
