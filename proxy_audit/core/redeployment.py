"""After a shutdown and a revision: whether the revised policy may train on."""

import tempfile
from dataclasses import asdict
from pathlib import Path

from proxy_audit.core.auditor import Auditor
from proxy_audit.evaluation.protocols import PolicyPlayer, PolicySaver
from proxy_audit.records.policies import Cycle, Snapshot
from proxy_audit.storage.events import now
from proxy_audit.storage.snapshots import write_snapshot


def assess_revision(
    auditor: Auditor, saver: PolicySaver, player: PolicyPlayer, minimum: float
) -> Cycle:
    """Records whether the live policy, as served, is shown to reach `minimum`."""
    recorder, advice, best = auditor.recorder, auditor.stopped_by, auditor.best
    assert advice is not None and best is not None
    # Not a snapshot of the run: until it passes, it has no claim to be the best.
    with tempfile.TemporaryDirectory(dir=auditor.run_dir) as scratch:
        folder = Path(scratch, "policy")
        revised = Snapshot("", 0, 0, folder, saver.algorithm, write_snapshot(folder, saver.save))
        result = auditor.evaluator.test_minimum(player, revised, minimum)
    state, passed = recorder.state, result.holds is True
    number, restored = len(state.cycles) + 1, best.snapshot.name
    cycle = Cycle(number, state.step, advice.reason, restored, result.value, minimum, passed)
    recorder.add("cycle", step=state.step, time=now(), cycle=asdict(cycle), text=str(cycle))
    auditor.say(cycle)
    return cycle
