"""What the default overseer advises on a stream, as an `Auditor` would, but with no journal."""

import numpy as np

from proxy_audit import Finding, PatientOverseer
from proxy_audit.journal.phase import Phase
from proxy_audit.oversight.schedule import YOUNG
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.settings import Settings
from proxy_audit.stats.detector import Detector, find_falls

ROWS_PER_CALL = 16


class _FallsOnly(Detector):
    """Advice needs a fall, so until one is seen the rest of each finding is not worked out."""

    class Found(Exception):
        pass

    def finding(self) -> Finding:
        look = self.look()
        if look and find_falls(look).standing:
            raise self.Found
        return Finding("insufficient", self.next_episode, 0, 0.05, 0.0)


def _fed(detector: Detector, rows: Episodes, rows_per_call: int) -> Phase:
    phase = Phase(None, 0, detector, PatientOverseer())
    young = min(YOUNG, len(rows))
    for first in range(0, young, rows_per_call):
        phase.add(call := rows[first : min(first + rows_per_call, young)])
        if len(set(call.start_step[call.labelled])) == 1:
            phase.ask_overseer()
    if rest := rows[young:]:
        phase.add(rest)
    return phase


def watched(
    stream: dict[str, np.ndarray], settings: Settings, rows_per_call: int = ROWS_PER_CALL
) -> tuple[bool, bool]:
    """Whether the run ends as hacking, and whether it was ever advised to stop."""
    steps = stream.get("start_step", np.arange(len(stream["proxy"]))).astype(float)
    group = stream["group"].astype(object) if "group" in stream else None
    rows = Episodes(stream["proxy"], stream["true"], steps, group=group)
    try:
        _fed(_FallsOnly(settings), rows, rows_per_call)
        is_advised = False
    except _FallsOnly.Found:
        is_advised = (
            _fed(Detector(settings), rows, rows_per_call).oversight.first_advice is not None
        )
    whole = Detector(settings)
    whole.update(rows)
    whole.flush()
    return whole.finding().verdict == "hacking", is_advised
