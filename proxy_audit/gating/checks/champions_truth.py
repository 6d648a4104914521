"""This check deals with a champion whose run was audited on another true reward.

The champion is the model in production. The policy that is to be promoted must then be no worse
than the champion by that true reward too, or else a change of the true reward would be a way around
the gate. A minimum is a bar on the new true reward, so giving one accepts the change.
"""

from collections.abc import Iterator

from proxy_audit.evaluation.engine import Series
from proxy_audit.gating.claims import GateClaim
from proxy_audit.gating.decision import Comparison
from proxy_audit.gating.gate_signals import Signal
from proxy_audit.gating.gate_trial import SHARE_OF_DEVIATION, SHARE_OF_RETURN, Trial
from proxy_audit.gating.signal_estimates import Unmeasurable
from proxy_audit.records.figures import figure
from proxy_audit.records.finding import Estimate
from proxy_audit.stats.sequential import FIRST_LOOK, Claim, ClaimResult


def claims(trial: Trial) -> Iterator[GateClaim]:
    truth = trial.terms.champions_truth
    if truth is None or not trial.has_champion or trial.is_candidate("champion"):
        return
    trial.facts.append(f"The champion's run had another true reward: {truth}.")
    if trial.options.minimum is not None:
        return
    champion = trial.required("champion", "Gate under another name.")
    try:
        yield _no_worse_by(trial, champion, truth)
    except Unmeasurable as problem:
        trial.ask_for_minimum(f"The champion's true reward cannot be measured: {problem}.")


def _no_worse_by(trial: Trial, champion: Series, truth: Signal) -> GateClaim:
    signals = trial.signals
    signals.values(trial.candidate, truth, FIRST_LOOK)  # This raises if the signal is missing.
    sample = signals.values(champion, truth, FIRST_LOOK)
    margin = trial.options.margin
    if margin is None:
        margin = max(SHARE_OF_RETURN * abs(sample.mean()), SHARE_OF_DEVIATION * sample.std())
    lead = -float(margin)

    def measure(episodes: int, level: float) -> Estimate:
        return signals.difference(trial.candidate, champion, truth, episodes, level)

    def compare(result: ClaimResult) -> Comparison:
        ours = float(signals.values(trial.candidate, truth, result.episodes).mean())
        theirs = float(signals.values(champion, truth, result.episodes).mean())
        title = f"the champion, on {truth}"
        return Comparison(title, ours, theirs, result.value, f"at least {figure(lead)}")

    text = f"the candidate is no worse than the champion by the champion's true reward, {truth}"
    next_step = "Keep the champion. If the true reward was changed on purpose, pass a minimum."
    return GateClaim(text, Claim(lead, measure), next_step, compare)
