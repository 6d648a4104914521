"""Passing on advice to shut down, whether the overseer's or a person's."""

from collections.abc import Callable
from dataclasses import asdict

from proxy_audit.journal.events import now
from proxy_audit.journal.recorder import Recorder
from proxy_audit.journal.run_folder import SHUTDOWN_FILE
from proxy_audit.records.advice import Advice


class AdviceAnnouncer:
    """Writes each piece of advice to the journal and the console, once."""

    def __init__(self, recorder: Recorder, say: Callable[[object], None]) -> None:
        self.request: str | None = None
        """A person's reason for a shutdown. Any thread may set it."""
        self._recorder = recorder
        self._state = recorder.state
        self._say = say
        self._request_file = self._state.run_dir / SHUTDOWN_FILE

    @property
    def has_request(self) -> bool:
        return self.request is not None or self._request_file.exists()

    def forget_old_request(self) -> None:
        self._request_file.unlink(missing_ok=True)

    def announce_request(self, step: int) -> Advice | None:
        if self._request_file.exists():
            self.request = self._request_file.read_text("utf-8", errors="replace")[:1000].strip()
            self._request_file.unlink()
        if (request := self.request) is None:
            return None
        self.request = None
        reason = f"a person asked: {request}" if request else "a person asked for it."
        return self._announce(Advice(reason, self._state.episode_count - 1, step))

    def announce_overseer(self) -> Advice | None:
        oversight = self._state.oversight
        if error := oversight.error:
            self._recorder.warn("overseer", f"The overseer failed, so gave no advice: {error}")
        return oversight.new_advice and self._announce(oversight.new_advice)

    def _announce(self, advice: Advice) -> Advice:
        self._recorder.add("advice", time=now(), advice=asdict(advice), text=str(advice))
        self._say(advice)
        return advice
