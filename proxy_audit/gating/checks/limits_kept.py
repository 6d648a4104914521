"""This check requires the policy that is to be promoted to meet every constraint of a `ConSat`.

A `ConSat` is an objective that maximises one return subject to limits on others. The check does
nothing for any other kind of true reward, or for a limit that a requirement of the model covers.
"""

from collections.abc import Iterator

from proxy_audit.gating.claims import GateClaim, within_limit
from proxy_audit.gating.gate_trial import Trial
from proxy_audit.records.episodes import SIGNALS
from proxy_audit.records.finding import Estimate
from proxy_audit.records.scoring import Scoring


def claims(trial: Trial) -> Iterator[GateClaim]:
    scoring = trial.training.criteria.estimator.scoring
    if scoring and scoring.kind == "ConSat":
        for signal in range(len(scoring.thresholds)):
            if not trial.terms.covers_run_limit(signal):
                yield _keeps_limit(trial, scoring, signal)


def _keeps_limit(trial: Trial, scoring: Scoring, signal: int) -> GateClaim:
    def measure(episodes: int, level: float) -> Estimate:
        returns = trial.candidate.first(episodes)
        return trial.training.criteria.estimates(returns, level)[SIGNALS][signal]

    return within_limit(
        text=scoring.condition(signal),
        title=f"the limit on {scoring.names[signal]}",
        measure=measure,
        limit=scoring.thresholds[signal],
        is_upper_limit=scoring.signs[signal] < 0,
        next_step="Make the reward favour keeping the limit, and train again.",
    )
