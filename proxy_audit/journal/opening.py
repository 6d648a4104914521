"""This module loads an audit from its run folder, by rebuilding its state from the journal."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

from proxy_audit.errors import AuditError
from proxy_audit.journal.answer_file import peoples_answers
from proxy_audit.journal.json_lines import JOURNAL_FILE, JournalReader, damaged, journal_path
from proxy_audit.journal.label_file import imported_labels
from proxy_audit.journal.locks import is_live
from proxy_audit.journal.state import AuditState
from proxy_audit.oversight.overseer import Overseer
from proxy_audit.records.episodes import Event


def load(run_dir: str | Path) -> AuditState:
    """Read a finished, running or killed audit from its run folder.

    Returns:
        An object with the attributes of `AuditResults`. It also has `status`, `phases` and `final`,
        which is the snapshot that training ended with.
    """
    return load_with(Path(run_dir), None)


def load_with(run_dir: Path, overseer: Overseer | None, **settings: Any) -> AuditState:
    """Load an audit as it would stand with another stopping rule, or with some settings changed."""
    path = journal_path(run_dir)
    from_people = [*imported_labels(run_dir), *peoples_answers(run_dir)]

    def history(episodes: bool) -> Iterable[Event]:
        return chain(JournalReader(path, 0, episodes), from_people)

    state = AuditState(run_dir, history, overseer, settings)
    # A live run writes to its journal at least twice a minute.
    state.heard_at = path.stat().st_mtime
    size = path.stat().st_size
    rebuild_from_disk(state)
    # A journal that has grown meanwhile is a run's that was live, and may have finished since.
    if state.status == "running" and not is_live(run_dir) and path.stat().st_size == size:
        state.apply([{"kind": "end", "status": "interrupted"}])
    return state


def rebuild_from_disk(state: AuditState) -> None:
    """Rebuild a state from its journal, and raise an `AuditError` if the events are inconsistent.

    Each line of a damaged journal may be valid while the lines contradict each other.
    """
    try:
        state.rebuild()
        if state.event_count and not state.header:
            raise LookupError("the header is missing")
    except AuditError:
        raise
    except (LookupError, TypeError, ValueError, ArithmeticError, AttributeError) as error:
        raise damaged(state.run_dir / JOURNAL_FILE, state.event_count, repr(error)) from None
