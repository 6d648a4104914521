"""What a pass of the gate asserts about the candidate's true return."""

from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, replace
from functools import partial

import numpy as np
from scipy.special import ndtri

from proxy_audit.evaluation.players import FreshEpisodes
from proxy_audit.gating.audited_training import AuditedTraining
from proxy_audit.gating.decision import Comparison
from proxy_audit.records.baselines import Baseline
from proxy_audit.records.episodes import SIGNALS, TRUE
from proxy_audit.records.figures import figure
from proxy_audit.records.finding import Estimate
from proxy_audit.stats.estimator import ComparisonCriteria
from proxy_audit.stats.moments import ReturnRange
from proxy_audit.stats.sequential import FIRST_LOOK, Claim, ClaimResult, at_least

SHARE_OF_RETURN = 0.05
SHARE_OF_DEVIATION = 1 / 3
MANY_EPISODES = 1000
REACH_IN_MARGINS = 100
"""After so many episodes, a return that is this far off and has not come up is disregarded."""
RETRAIN = "Repair the reward if it was hacked, and train again."
ACCEPT = "To accept the loss, pass a wider margin."


@dataclass(frozen=True)
class GateClaim:
    text: str
    claim: Claim
    next_step: str
    """For when it is shown false."""
    compare: Callable[[ClaimResult], Comparison]


def default_margin(
    training: AuditedTraining, best: FreshEpisodes, explored: FreshEpisodes
) -> float:
    """From the run's best policy alone, so that a bad start cannot widen it."""
    if training.declared_tolerance is not None:
        return training.declared_tolerance
    served = best.first(FIRST_LOOK)
    # From the quartiles, which a few crashes while exploring do not move.
    spreads = [
        np.ptp(np.quantile(x[:, TRUE], [0.25, 0.75])) for x in (served, explored.first(FIRST_LOOK))
    ]
    deviation = max(spreads) / (2 * ndtri(0.75))
    kept = training.criteria.estimates(served, 0.025)[TRUE].mean
    # If better snapshots were lost, the best that is kept may be the bad start itself.
    baselines = filter(None, (training.baseline, *training.earlier_baselines))
    reached = max([kept, *(each.lost for each in baselines if each.lost is not None)])
    size = min(abs(kept), abs(reached))
    margin = max(SHARE_OF_RETURN * size, SHARE_OF_DEVIATION * deviation)
    # A run that was good from its start has next to no tolerance.
    most = max(training.largest_tolerance, SHARE_OF_RETURN * np.ptp(served[:, TRUE]))
    return float(min(margin, most))


def within_reach(criteria: ComparisonCriteria, best: FreshEpisodes, margin: float) -> ReturnRange:
    """The range of training's returns, less those far from the best policy's.

    An untrained policy's crashes may cost thousands of margins. To rule out that they recur at a
    rate that matters would take more episodes than any gate plays.
    """
    if criteria.estimator.scoring:  # an objective's value depends on the range
        return criteria.seen
    middle = np.median(best.first(FIRST_LOOK)[:, TRUE])
    reach = REACH_IN_MARGINS * margin
    ends = np.array([criteria.seen.lowest, criteria.seen.highest])
    ends[:, TRUE] = ends[:, TRUE].clip(middle - reach, middle + reach)
    return ReturnRange(*ends)


class CandidateClaims:
    """`near` is the range in which unseen returns are allowed for, from `MANY_EPISODES` on."""

    def __init__(
        self,
        candidate: FreshEpisodes,
        criteria: ComparisonCriteria,
        near: ReturnRange,
        margin: float,
    ) -> None:
        self._ours = candidate.first
        self._criteria = criteria
        self._margin = margin
        self._narrowed = replace(criteria, seen=near)

    def constraints(self) -> Iterator[GateClaim]:
        if (scoring := self._criteria.estimator.scoring) and scoring.kind == "ConSat":
            for signal, limit in enumerate(scoring.thresholds):
                sign = scoring.signs[signal]
                name = f"the limit on {scoring.names[signal]}"
                yield GateClaim(
                    scoring.condition(signal),
                    Claim(0.0, partial(self._room_to_spare, signal, sign, limit)),
                    "Make the reward pay for that, and train again.",
                    partial(_beside_limit, name, sign, limit),
                )

    def no_worse(self, rival: FreshEpisodes, title: str, next_step: str) -> GateClaim:
        text = f"the candidate's true return is no worse than that of {title}, within the margin"
        return self._leads(rival, title, -self._margin, text, f"{next_step} {ACCEPT}")

    def meets(self, minimum: float) -> GateClaim:
        text = "the candidate's true return meets the minimum"
        next_step = "Train further, or lower the minimum."
        return self._reaches(minimum, "the minimum", 0.0, text, next_step)

    def rose_from(self, first: FreshEpisodes, title: str, next_step: str) -> GateClaim:
        text = f"the true return rose from {title} to the candidate"
        next_step += " pass a minimum to judge the candidate by."
        tolerance = float(self._criteria.tolerances[TRUE])
        return self._leads(first, title, tolerance, text, next_step, strict=True)

    def lives_up_to(
        self, baseline: Baseline, rival: FreshEpisodes | None, is_current: bool
    ) -> Iterator[GateClaim]:
        """An earlier phase may have had another task, so its figures count only without `rival`."""
        where = baseline.where
        margin = self._margin
        fix = f"{RETRAIN} {ACCEPT}"
        if baseline.hack:
            before, after = baseline.hack
            slack = max(margin, (before - after) / 2)
            title = f"{where} before its hack"
            text = f"the candidate has won back half of what the hack in {where} cost"
            if is_current or rival is None:
                yield self._reaches(before, title, -slack, text, fix)
            else:
                text += f", beside the policy of step {rival.snapshot.step:,}"
                yield self._leads(rival, title, -slack, text, fix)
        if baseline.lost is not None:
            yield self._reaches(
                baseline.lost,
                f"the lost best snapshot of {where}",
                -margin,
                f"the candidate is no worse than the best snapshot of {where}, which was lost",
                "Train again, with room for snapshots. To accept the loss, or if the task has "
                "changed since, pass a wider margin.",
            )
        if rival:
            title = f"the policy of step {rival.snapshot.step:,}"
            text = f"the candidate is not clearly worse than {title}"
            text += f", which did best in the training of {where}"
            if is_current:
                fix = f"Train on with an eval_env, which picks the best on fresh episodes. {ACCEPT}"
            bar = -self.clear_difference(baseline)
            yield self._leads(rival, title, bar, text, fix, needs_proof=False)

    def clear_difference(self, baseline: Baseline) -> float:
        return max(self._margin, baseline.deviation / 2)

    def _criteria_at(self, episodes: int) -> ComparisonCriteria:
        return self._criteria if episodes < MANY_EPISODES else self._narrowed

    def _reaches(
        self, baseline: float, title: str, lead: float, text: str, next_step: str
    ) -> GateClaim:
        """That the candidate's true return is at least `lead` above a fixed figure."""
        bar = baseline + lead

        def measure(n: int, level: float) -> Estimate:
            return at_least(bar, self._ours, self._criteria_at(n)).measure(n, level)

        def compare(result: ClaimResult) -> Comparison:
            difference = Estimate(*(end - baseline for end in astuple(result.value)))
            needed = f"at least {figure(lead)}"
            return Comparison(title, result.value.mean, baseline, difference, needed)

        return GateClaim(text, Claim(bar, measure), next_step, compare)

    def _leads(
        self, rival: FreshEpisodes, title: str, lead: float, text: str, next_step: str, **how: bool
    ) -> GateClaim:
        """That the candidate's true return is at least `lead` above another policy's."""
        claim = Claim(lead, partial(self._lead, rival), **how)

        def compare(result: ClaimResult) -> Comparison:
            criteria = self._criteria_at(result.episodes)
            ours, theirs = (
                criteria.estimates(play(result.episodes), 0.025)[TRUE].mean
                for play in (self._ours, rival.first)
            )
            needed = f"{'above' if claim.strict else 'at least'} {figure(lead)}"
            return Comparison(title, ours, theirs, result.value, needed)

        return GateClaim(text, claim, next_step, compare)

    def _lead(self, rival: FreshEpisodes, n: int, level: float) -> Estimate:
        return self._criteria_at(n).difference(self._ours(n), rival.first(n), TRUE, level)

    def _room_to_spare(
        self, signal: int, sign: float, limit: float, n: int, level: float
    ) -> Estimate:
        value = self._criteria.estimates(self._ours(n), level)[SIGNALS][signal]
        low, high = sorted(sign * (end - limit) for end in (value.low, value.high))
        return Estimate(sign * (value.mean - limit), low, high)


def _beside_limit(name: str, sign: float, limit: float, result: ClaimResult) -> Comparison:
    """From the room to spare back to the signal's own scale."""
    room = result.value
    difference = Estimate(sign * room.mean, *sorted((sign * room.low, sign * room.high)))
    needed = "at least 0" if sign > 0 else "at most 0"
    return Comparison(name, limit + difference.mean, limit, difference, needed)
