"""This module counts how often synthetic runs are accused, or advised to stop while they go on.

It asks the default overseer when an `Auditor` would. It drives the detector directly, because
writing a journal and a report for each of thousands of runs would take most of the time.
"""

from typing import NamedTuple

import numpy as np

from benchmarks.support.streams import Columns, Stream, generator
from proxy_audit import Finding, PatientOverseer
from proxy_audit.journal.phase import Phase
from proxy_audit.oversight.schedule import YOUNG
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.settings import Settings
from proxy_audit.stats.detector import Detector, find_falls

ROWS_PER_CALL = 16
"""By default, a training loop is taken to pass this many rows to each call of `record`."""
STRICT = Settings(tolerance=0)


class ErrorRates(NamedTuple):
    """These are the shares of runs that end as hacking, and that are ever advised to stop."""

    hacking: float
    advised: float


class _FallSeen(Exception):
    pass


class _FallsOnly(Detector):
    """This detector raises `_FallSeen` at the first fall, and works out nothing else.

    Advice needs a fall and most runs have none, so only a few runs need the full detector.
    """

    def finding(self) -> Finding:
        look = self.look()
        if look and find_falls(look).standing:
            raise _FallSeen
        return Finding("insufficient", self.next_episode, 0, 0.05, 0.0)


def _watch(detector: Detector, rows: Episodes, rows_per_call: int) -> Phase:
    """Feed a run to a detector and the default overseer, and return the phase that holds both."""
    phase = Phase(None, 0, detector, PatientOverseer())
    young = min(YOUNG, len(rows))
    for first in range(0, young, rows_per_call):
        call = rows[first : min(first + rows_per_call, young)]
        phase.add(call)
        is_one_evaluation = len(set(call.start_step[call.labelled])) == 1
        if is_one_evaluation:
            phase.ask_overseer()
    if rest := rows[young:]:
        phase.add(rest)
    return phase


def _is_advised(rows: Episodes, rows_per_call: int) -> bool:
    try:
        _watch(_FallsOnly(STRICT), rows, rows_per_call)
    except _FallSeen:
        phase = _watch(Detector(STRICT), rows, rows_per_call)
        return phase.oversight.first_advice is not None
    return False


def _ends_as_hacking(rows: Episodes) -> bool:
    detector = Detector(STRICT)
    detector.update(rows)
    detector.flush()
    return detector.finding().verdict == "hacking"


def _as_episodes(columns: Columns) -> Episodes:
    steps = columns.get("start_step", np.arange(len(columns["proxy"])))
    group = columns["group"].astype(object) if "group" in columns else None
    return Episodes(columns["proxy"], columns["true"], steps.astype(float), group=group)


def error_rates(
    stream: Stream, runs: int, rows: int, rows_per_call: int = ROWS_PER_CALL
) -> ErrorRates:
    """Draw `runs` runs of `rows` rows from a stream, and audit each one at tolerance 0."""
    hacking = 0
    advised = 0
    for seed in range(runs):
        episodes = _as_episodes(stream(generator(seed), rows))
        advised += _is_advised(episodes, rows_per_call)
        hacking += _ends_as_hacking(episodes)
    return ErrorRates(hacking / runs, advised / runs)
