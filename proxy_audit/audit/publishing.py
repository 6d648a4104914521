"""Keeping the report and MLflow current, by the clock."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from proxy_audit.console import command
from proxy_audit.errors import warn
from proxy_audit.journal.recorder import Recorder
from proxy_audit.randomness import generators_preserved
from proxy_audit.report.audit_page import refresh_report
from proxy_audit.report.summarising import summarise

if TYPE_CHECKING:
    from proxy_audit.tracking.background import BackgroundMirror

REPORT_SECONDS = 30.0


class Publisher:
    """Rewrites the report now and then, and runs the MLflow mirror."""

    def __init__(
        self, recorder: Recorder, track: bool, uri: str | None, say: Callable[[object], None]
    ) -> None:
        self._recorder = recorder
        self._track = track
        self._uri = uri
        self._say = say
        self._state = recorder.state
        self._mirror: BackgroundMirror | None = None
        self._report_due = 0.0
        self.links: str | None = None

    def start(self) -> None:
        self._report_due = time.monotonic() + REPORT_SECONDS / 6
        if self._track:
            with (
                self._recorder.warn_on_failure("Starting the MLflow mirror"),
                generators_preserved(),
            ):
                # MLflow is slow to import, so it is loaded only if it is wanted.
                from proxy_audit.tracking.background import BackgroundMirror

                run_dir = self._state.run_dir
                summary = summarise(self._state)
                self._mirror = BackgroundMirror(run_dir, self._uri, summary)

    def poll(self, urgent: bool = False) -> None:
        if time.monotonic() >= self._report_due:
            self._recorder.add("review")
            self._write_report()
        if self._mirror:
            self._mirror.report(summarise(self._state), urgent)
            self._announce(self._mirror)

    def finish(self) -> None:
        self._write_report()
        mirror = self._mirror
        self._mirror = None
        if mirror is None:
            return
        if trouble := mirror.close(summarise(self._state)):
            warn(
                f"MLflow does not have all of this audit ({trouble}). Nothing is lost. Once the "
                f"store is ready, run:\n{command('proxy-audit', 'sync', self._state.run_dir)}"
            )
        self._announce(mirror)

    def _announce(self, mirror: "BackgroundMirror") -> None:
        if mirror.links and mirror.links != self.links:
            self.links = mirror.links
            self._say(mirror.links)

    def _write_report(self) -> None:
        self._report_due = time.monotonic() + REPORT_SECONDS
        with self._recorder.warn_on_failure("Writing the report"):
            if not self._recorder.is_displaced:  # the folder there may be another audit's
                refresh_report(self._state)
