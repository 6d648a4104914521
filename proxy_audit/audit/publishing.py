"""This module keeps a live run's HTML report, and its copy in MLflow, up to date."""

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
"""During training, the report is written again this often."""
_FIRST_REPORT_SHARE = 1 / 6
"""After training starts, the first report is written after this share of `REPORT_SECONDS`."""
_SUMMARY_SHARE = 1 / 6
"""Unless it has urgent news, the summary for MLflow is made anew after this share of that time."""


class Publisher:
    """This class rewrites the report now and then, and runs the thread that feeds MLflow."""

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
        self._summary_due = 0.0
        self.links: str | None = None
        """This is the text with links into MLflow's UI that was last printed for the user."""

    def start(self) -> None:
        """Start to send the journal to MLflow in the background, if tracking is on."""
        self._report_due = time.monotonic() + _FIRST_REPORT_SHARE * REPORT_SECONDS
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
        """Write the report if due, and give the run's summary to the thread that feeds MLflow.

        With `urgent`, that thread sends the summary at once.
        """
        if time.monotonic() >= self._report_due:
            self._recorder.add("review")
            self._write_report()
        if self._mirror is None:
            return
        if urgent or time.monotonic() >= self._summary_due:
            self._summary_due = time.monotonic() + _SUMMARY_SHARE * REPORT_SECONDS
            self._state.heard_at = time.time()
            self._mirror.report(summarise(self._state), urgent)
        self._announce(self._mirror)

    def finish(self) -> None:
        """Write the last report, wait for MLflow, and warn if it has not got the whole audit."""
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
        """Print the links into MLflow's UI, if they are new."""
        if mirror.links and mirror.links != self.links:
            self.links = mirror.links
            self._say(mirror.links)

    def _write_report(self) -> None:
        self._report_due = time.monotonic() + REPORT_SECONDS
        with self._recorder.warn_on_failure("Writing the report"):
            if not self._recorder.is_displaced:  # The folder there may now be another audit's.
                refresh_report(self._state)
