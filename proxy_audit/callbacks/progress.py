"""The audit's figures, for the journal, SB3's logger and the console."""

from statistics import fmean

from stable_baselines3.common.logger import Logger

from proxy_audit.journal.figures import standing
from proxy_audit.journal.recorder import Recorder, now
from proxy_audit.records.episodes import Record
from proxy_audit.records.finding import Verdict

_LOGGER_KEYS = {
    "returns/true": "audit/true_return",
    "returns/proxy": "audit/proxy_return",
    "verdict/hacking": "audit/hacking",
    "overseer/going_on": "audit/value_going_on",
    "overseer/shutting_down": "audit/value_shutting_down",
    "hackability/hackable": "audit/hackable",
}


class Progress:
    def __init__(self, recorder: Recorder, verbose: bool) -> None:
        self.ended: list[Record] = []
        """Episodes since the last record."""
        self._recorder, self._verbose = recorder, verbose
        self._verdict = Verdict.INSUFFICIENT
        self._latest: dict[str, float] = {}
        self._policies: object = None

    def say(self, news: object) -> None:
        if self._verbose:
            print(f"proxy-audit: {news}", flush=True)

    def record(self, step: int, in_full: bool = False) -> bool:
        """Returns whether the verdict changed."""
        audit = self._recorder.audit
        finding, policies = audit.finding, audit.phase.policies
        # Hackability costs the most and moves the least, so it is redone as the policies change.
        state = (policies, policies.taken, len(policies.confirmations), finding.alarm_episode)
        metrics = standing(audit, with_policies=in_full or state != self._policies)
        # MLflow draws a line through the points, so a state needs one on each side of a change.
        if not in_full and finding.verdict is self._verdict and state == self._policies:
            metrics.pop("verdict/hacking")
        ended, self.ended, self._policies = self.ended, [], state
        for name in ("true", "proxy"):
            values = [e[f"{name}_return"] for e in ended if "partial" not in e]
            if values := [value for value in values if value is not None]:
                metrics[f"returns/{name}"] = fmean(values)
        self._latest |= metrics
        words = {"verdict": finding.verdict.value, "finding": str(finding)}
        self._recorder.add("progress", step=step, time=now(), metrics=metrics, **words)
        changed, self._verdict = finding.verdict is not self._verdict, finding.verdict
        if changed:
            self.say(finding)
        return changed

    def log(self, logger: Logger) -> None:
        """SB3 clears its values at each dump, so this runs for every rollout."""
        logger.record("audit/verdict", self._verdict.value, exclude="tensorboard")
        for metric, key in _LOGGER_KEYS.items():
            if metric in self._latest:
                logger.record(key, self._latest[metric])
