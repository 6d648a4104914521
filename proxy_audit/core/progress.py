"""The audit's figures, for the journal, SB3's logger and the console."""

import re
from statistics import fmean

import numpy as np
from stable_baselines3.common.logger import Logger

from proxy_audit.core.recorder import Recorder, now
from proxy_audit.core.summaries import progress, standing
from proxy_audit.records.episodes import Record
from proxy_audit.records.finding import Verdict
from proxy_audit.stats.estimator import SIGNALS, widened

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
        phase = audit.last_reviewed
        finding = audit.finding if in_full else phase.watch.reviewed
        # Hackability costs the most and moves the least, so it is redone every third snapshot.
        state = (
            phase.step,
            phase.policies.taken // 3,
            len(phase.policies.confirmations),
            finding.alarm_episode,
        )
        metrics = standing(audit, finding, with_policies=in_full or state != self._policies)
        # Each point costs MLflow time, so this state is sent only when something has changed.
        if not in_full and finding.verdict is self._verdict and state == self._policies:
            metrics.pop("verdict/hacking")
        ended, self.ended, self._policies = self.ended, [], state
        metrics |= self._returns([episode for episode in ended if "partial" not in episode])
        self._latest |= metrics
        self._recorder.extend([progress(finding, step, now(), metrics)])
        changed, self._verdict = finding.verdict is not self._verdict, finding.verdict
        if changed:
            self.say(finding)
        return changed

    def _returns(self, ended: list[Record]) -> dict[str, float]:
        means = {}
        for name in ("true", "proxy"):
            if values := [e[f"{name}_return"] for e in ended if e[f"{name}_return"] is not None]:
                means[f"returns/{name}"] = fmean(values)
        if (scoring := self._recorder.audit.settings.scoring) and "returns/true" in means:
            monitor = self._recorder.audit.phase.watch.monitor
            signals = np.array([e["signals"] for e in ended if e["true_return"] is not None])
            mean, extremes = signals.mean(0), widened(monitor.extremes[:, SIGNALS], signals)
            means["returns/true"] = float(scoring.value(mean, *extremes))
            for index, name in enumerate(scoring.names):
                key = re.sub(r"[^\w -]+", "_", name).strip("_ ")[:100]  # MLflow refuses the rest
                means[f"signals/{index + 1}_{key}"] = float(mean[index])
        return means

    def log(self, logger: Logger) -> None:
        """SB3 clears its values at each dump, so this runs for every rollout."""
        logger.record("audit/verdict", self._verdict.value, exclude="tensorboard")
        for metric, key in _LOGGER_KEYS.items():
            if metric in self._latest:
                logger.record(key, self._latest[metric])
