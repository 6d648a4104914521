"""Acting on advice, whether the overseer's or a person's."""

from collections.abc import Callable
from dataclasses import asdict

from stable_baselines3.common.base_class import BaseAlgorithm

from proxy_audit.core.recorder import Recorder, now
from proxy_audit.integrations.sb3 import snapshots
from proxy_audit.records.advice import Advice
from proxy_audit.records.policies import Snapshot
from proxy_audit.storage.files import SHUTDOWN_FILE


class Responder:
    def __init__(self, recorder: Recorder, on_advice: str, say: Callable[[object], None]) -> None:
        self.on_advice = on_advice
        self.request: str | None = None
        self.stopping: Advice | None = None
        """What ends the current call of `learn`."""
        self._recorder, self._say = recorder, say

    def begin(self) -> bool:
        """Returns whether training on overrules advice to stop."""
        audit, self.stopping = self._recorder.audit, None
        (audit.run_dir / SHUTDOWN_FILE).unlink(missing_ok=True)
        return audit.advice is not None and self.on_advice != "warn"

    def poll_request(self, step: int) -> None:
        audit = self._recorder.audit
        path = audit.run_dir / SHUTDOWN_FILE
        if path.exists():
            self.request = path.read_text("utf-8", errors="replace")[:1000].strip()
            path.unlink()
        if self.request is not None:
            reason = f"a person asked: {self.request}" if self.request else "a person asked for it."
            self.request, self.stopping = None, Advice(reason, audit.episode_count - 1, step)
            self._announce(self.stopping)

    def poll_overseer(self) -> bool:
        """Returns whether there is new advice."""
        watch = self._recorder.audit.last_reviewed.watch
        if watch.fault:
            self._recorder.note(
                "overseer", f"The overseer failed, so gave no advice: {watch.fault}"
            )
            watch.fault = None
        if (advice := watch.unheard) is None:
            return False
        if self.on_advice != "warn":
            self.stopping = self.stopping or advice
        self._announce(advice)
        return True

    def _announce(self, advice: Advice) -> None:
        self._recorder.add("advice", time=now(), advice=asdict(advice), text=str(advice))
        self._say(advice)

    def roll_back(self, model: BaseAlgorithm) -> Snapshot | None:
        best = self._recorder.audit.best
        if best is None:
            self._recorder.note(
                "rollback",
                "No snapshot has enough episodes to be called best: nothing is restored.",
            )
            return None
        snapshots.restore(model, best.snapshot)
        self._recorder.add("rollback", time=now(), name=best.snapshot.name)
        self._say(f"Rolled back to {best}, measured on {best.basis}.")
        if best.basis == "training episodes" and self._recorder.audit.header["deterministic"]:
            self._say(
                "Those episodes explore, and acting deterministically this policy may do worse. "
                "With an eval_env the best is chosen as it would be served."
            )
        return best.snapshot
