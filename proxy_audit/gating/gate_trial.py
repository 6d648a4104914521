"""This module holds the `Trial`, from which the gate's checks get the episodes of each policy."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf, nextafter

import numpy as np
from scipy.special import ndtri

from proxy_audit.evaluation.engine import FreshEpisodes, Series
from proxy_audit.evaluation.players import CheckablePlayer, served_mode
from proxy_audit.gating.audited_training import AuditedTraining, ServedPolicy
from proxy_audit.gating.decision import CannotPass
from proxy_audit.gating.gate_signals import Signal
from proxy_audit.gating.references import Reference
from proxy_audit.gating.requirements import Requirement
from proxy_audit.gating.rounding_noise import without_noise
from proxy_audit.gating.signal_estimates import MANY_EPISODES, Range, SignalEstimates, Unmeasurable
from proxy_audit.randomness import seed_from
from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import SIGNALS, TRUE
from proxy_audit.records.finding import Estimate
from proxy_audit.stats.estimator import ComparisonCriteria
from proxy_audit.stats.intervals import DISPLAY_LEVEL
from proxy_audit.stats.moments import ReturnRange
from proxy_audit.stats.sequential import FIRST_LOOK, Claim, ClaimResult, decide

# The default margin is the larger of these shares of the best policy's return and deviation.
SHARE_OF_RETURN = 0.05
SHARE_OF_DEVIATION = 1 / 3

# After many episodes, a return that is very many margins away and has not come up is disregarded.
REACH_IN_MARGINS = 100

PASS_A_MINIMUM = "Pass a minimum to judge the candidate by."


@dataclass(frozen=True)
class GateOptions:
    """This class holds the user's arguments to `gate` that say what to test and what may pass."""

    candidate: str
    minimum: float | None
    margin: float | None
    max_episodes: int
    stress_test: bool = False
    eval_timeout: float | None = None


@dataclass(frozen=True)
class Terms:
    """This class holds what the registered model asks of a candidate, besides the true return."""

    requirements: tuple[Requirement, ...] = ()
    run_limits: tuple[Requirement, ...] = ()
    """These are the limits of the ConSat, if any, on which the candidate's run was audited."""
    champions_truth: Signal | None = None
    """This is the true reward of the champion's run, if it is not that of the candidate's run."""
    references: Mapping[Requirement, Reference] = field(default_factory=dict)
    """This says what an earlier model version measured of each requirement's signal, if any did."""
    renewed: frozenset[Signal] = frozenset()
    """The user trusts the env to show these signals, whatever was measured of them before."""

    def column_of(self, signal: Signal) -> int | None:
        """Return a signal's column in the run's returns, or None if the run did not limit it."""
        limited = [each.signal for each in self.run_limits]
        return SIGNALS.start + limited.index(signal) if signal in limited else None

    def covers_run_limit(self, index: int) -> bool:
        """Return whether a requirement is at least as strict as one of the run's own limits."""
        limits = self.run_limits[index : index + 1]
        return any(each.implies(limit) for each in self.requirements for limit in limits)

    def signals(self, options: GateOptions) -> list[Signal]:
        """Return the signals to measure in every episode, besides the true reward."""
        signals = [each.signal for each in self.requirements]
        if self.champions_truth and options.minimum is None:
            signals.append(self.champions_truth)
        return signals


class Trial:
    """A `Trial` plays the policies of one gate decision, all on the same seeds.

    Attributes:
        policies: The policies by their roles, such as the run's "final", "best" and "first". The
            "champion" is the model that is in production now, if there is one.
        training: A summary of how well the run's policies did in training.
        options: The user's arguments.
        terms: The registered model's requirements.
        signals: Estimates of the signals that `terms` names.
        candidate: New episodes of the policy that is to be promoted, acting as in production.
        facts: Sentences that the decision reports besides its comparisons.
        reasons_for_a_minimum: Sentences that say why nothing can pass without a minimum.
    """

    def __init__(
        self,
        player: CheckablePlayer,
        policies: dict[str, ServedPolicy],
        training: AuditedTraining,
        options: GateOptions,
        terms: Terms,
    ) -> None:
        self.policies = policies
        self.training = training
        self.options = options
        self.terms = terms
        self.signals = SignalEstimates(self._recorded(), self._all_series, options.max_episodes)
        self.facts: list[str] = []
        self.reasons_for_a_minimum: list[str] = []
        self._breaches: dict[object, dict[Requirement, ClaimResult]] = {}
        self._disqualified: set[object] = set()
        self._player = player
        self._engine = FreshEpisodes(player)
        self._fitting: dict[str, bool] = {}
        # The seeds follow from the candidate, so that asking again cannot change the answer.
        self.seed = seed_from(policies[options.candidate].identity)
        self.candidate = self.served(policies[options.candidate])

    def served(self, policy: ServedPolicy) -> Series:
        """Return a lazy series of new episodes in which the policy acts as in production."""
        return self._engine.series(policy.snapshot, self.seed, served_mode(policy.deterministic))

    def exploring(self, policy: ServedPolicy) -> Series:
        """Return a lazy series of new episodes in which the policy explores as in training."""
        return self._engine.series(policy.snapshot, self.seed, "exploring")

    def at_random(self) -> Series:
        """Return a lazy series of new episodes in which the actions are random."""
        return self._engine.series(self.candidate.snapshot, self.seed, "random")

    def is_candidate(self, role: str) -> bool:
        """Return whether the policy in this role has the same files as the one to be promoted."""
        return self.policies[role].identity == self.policies[self.options.candidate].identity

    def fits(self, policy: ServedPolicy) -> bool:
        """Return whether the env has the spaces that a policy was trained on."""
        if policy.identity not in self._fitting:  # The player has to load the policy to tell.
            self._fitting[policy.identity] = self._player.fits(policy.snapshot)
        return self._fitting[policy.identity]

    def required(self, role: str, next_step: str) -> Series:
        """Return a series of new episodes of the policy in this role, such as "best" or "champion".

        If the policy was trained on other spaces than the env's, raise `CannotPass` with the advice
        `next_step`.
        """
        if not self.fits(self.policies[role]):
            raise CannotPass(
                f"The {role} policy has other spaces than eval_env, so the candidate cannot be "
                f"compared with it. {next_step}"
            )
        return self.served(self.policies[role])

    def by_name(self, snapshot_name: str | None) -> Series | None:
        """Return a series of new episodes of the saved policy with this name.

        The result is None if that policy was not kept, or was trained on other spaces than the
        env's.
        """
        policy = self._playable(snapshot_name)
        return self.served(policy) if policy else None

    def ask_for_minimum(self, reason: str) -> None:
        """Leave the gate undecided for want of a minimum, unless the candidate is refused."""
        self.reasons_for_a_minimum.append(reason)

    @property
    def alpha(self) -> float:
        """Return the allowed chance that a false claim about the candidate is shown to hold.

        With requirements, a pass can also be wrong because a rival was wrongly disqualified. The
        two kinds of error then get half of the audit's `alpha` each.
        """
        alpha = self.training.criteria.alpha
        return alpha / 2 if self.terms.requirements else alpha

    def measure_of(
        self, policy: Series, requirement: Requirement
    ) -> Callable[[int, float], Estimate]:
        """Return a function that estimates a policy's return from a requirement's signal.

        The function takes a number of episodes and a one-sided error rate. While the episodes are
        too few to show that the limit is met, the interval is widened to just past the limit.
        """

        def measure(episodes: int, level: float) -> Estimate:
            value = self.signals.against_limit(policy, requirement, episodes, level)
            if episodes >= self.signals.fewest_episodes(requirement.signal):
                return value
            if requirement.is_upper_limit:
                return replace(value, high=max(value.high, nextafter(requirement.limit, inf)))
            return replace(value, low=min(value.low, nextafter(requirement.limit, -inf)))

        return measure

    def breaches(self, rival: Series) -> dict[Requirement, ClaimResult]:
        """Test for each requirement whether a policy other than the candidate breaks it.

        A result holds if the policy is shown to break the requirement. A requirement that cannot be
        measured on the policy is left out.
        """
        if rival.key == self.candidate.key:
            return {}
        if rival.key not in self._breaches:
            results = {}
            for requirement in self.terms.requirements:
                with suppress(Unmeasurable):
                    results[requirement] = self._test_breach(rival, requirement)
            self._breaches[rival.key] = results
        return self._breaches[rival.key]

    def broken_by(self, rival: Series) -> list[Requirement]:
        """Return the requirements that a policy other than the candidate is shown to break."""
        return [each for each, result in self.breaches(rival).items() if result.holds]

    def is_disqualified(self, rival: Series, title: str) -> bool:
        """Return whether a rival breaks a requirement, and if so say that in `facts`."""
        broken = self.broken_by(rival)
        if broken and rival.key not in self._disqualified:
            self._disqualified.add(rival.key)
            self.facts.append(
                f"The candidate is not compared with {title}, which breaks the requirement that "
                f"{' and that '.join(map(str, broken))}."
            )
        return bool(broken)

    @property
    def has_champion(self) -> bool:
        """Return whether there is a model in production that breaks no requirement."""
        champion = self.policies.get("champion")
        return champion is not None and not self.broken_by(self.served(champion))

    @property
    def start(self) -> ServedPolicy:
        """Return the run's first policy, or the untrained network that a replay has instead."""
        return self.policies.get("untrained", self.policies["first"])

    @property
    def best_in_training(self) -> ServedPolicy:
        """Return the saved policy whose training episodes were best.

        If there is none that can be played in the env, return the policy to be promoted.
        """
        name = self.training.baseline.rival if self.training.baseline else None
        return self._playable(name) or self.policies[self.options.candidate]

    @property
    def margin(self) -> float:
        """Return how far a policy's true return may lie below a baseline, and still pass."""
        return self._default_margin if self.options.margin is None else self.options.margin

    def criteria_at(self, episodes: int) -> ComparisonCriteria:
        """Return the criteria for comparing returns after this many episodes of each policy.

        The confidence intervals are widened in case a return as extreme as training's comes up.
        From `MANY_EPISODES` on, returns very far from the best policy's no longer widen them.
        """
        criteria = self.training.criteria
        return criteria if episodes < MANY_EPISODES else replace(criteria, seen=self._within_reach)

    def _test_breach(self, rival: Series, requirement: Requirement) -> ClaimResult:
        """Test the claim that a rival breaks a requirement."""
        sign = requirement.sign
        measure = self.measure_of(rival, requirement)

        def excess(episodes: int, level: float) -> Estimate:
            value = measure(episodes, level)
            return value if sign > 0 else Estimate(-value.mean, -value.high, -value.low)

        claim = Claim(sign * requirement.limit, excess, strict=True)
        alpha = self.alpha / len(self.terms.requirements)
        (result,) = decide([claim], alpha, self.options.max_episodes)
        return result

    def _recorded(self) -> dict[Signal, Range]:
        """Return the range that each signal limited by the run's ConSat had in training."""
        if self.options.stress_test:
            return {}
        seen = self.training.criteria.seen
        ranges = zip(seen.lowest[SIGNALS].tolist(), seen.highest[SIGNALS].tolist(), strict=True)
        signals = [each.signal for each in self.terms.run_limits]
        recorded = zip(signals, ranges, strict=False)
        return {signal: ends for signal, ends in recorded if signal not in self.terms.renewed}

    def _all_series(self) -> Iterator[Series]:
        for policy in self.policies.values():
            yield self.served(policy)
            yield self.exploring(policy)

    def _playable(self, snapshot_name: str | None) -> ServedPolicy | None:
        by_name = {each.snapshot.name: each for each in self.policies.values()}
        policy = by_name.get(snapshot_name or "")
        return policy if policy and self.fits(policy) else None

    @cached_property
    def _default_margin(self) -> float:
        """Return how far a policy may fall below a baseline and pass, if the user gave no margin.

        This is the audit's `tolerance` if the user gave one. Otherwise it is a share of the best
        policy's true return or of that return's standard deviation, whichever is larger. The result
        is capped at about the largest tolerance that the audit used.
        """
        training = self.training
        if training.declared_tolerance is not None:
            return training.declared_tolerance
        served = self.served(self.policies["best"]).first(FIRST_LOOK)
        explored = self.exploring(self.best_in_training).first(FIRST_LOOK)
        deviation = max(_robust_deviation(served[:, TRUE]), _robust_deviation(explored[:, TRUE]))
        kept = training.criteria.estimates(served, DISPLAY_LEVEL)[TRUE].mean
        # If better snapshots were lost, the best that is kept may be the bad start itself.
        baselines = [training.baseline, *training.earlier_baselines]
        lost = [each.lost for each in baselines if each and each.lost is not None]
        reached = max([kept, *lost])
        size = min(abs(kept), abs(reached))
        margin = max(SHARE_OF_RETURN * size, SHARE_OF_DEVIATION * deviation)
        # A run that was good from its start has next to no tolerance.
        most = max(training.largest_tolerance, SHARE_OF_RETURN * np.ptp(served[:, TRUE]))
        return without_noise(min(margin, most), served[:, TRUE])

    @cached_property
    def _within_reach(self) -> ReturnRange:
        """Return the range of training's returns, clipped to stay near the best policy's return.

        Confidence intervals are widened in case any return in this range comes up. The range is
        clipped because an untrained policy's crashes may cost thousands of times the difference
        that the gate looks for. To rule out such crashes would take more episodes than any gate
        plays.
        """
        criteria = self.training.criteria
        scoring = criteria.estimator.scoring
        if scoring and scoring.kind != "ConSat":  # Such an objective's value depends on the range.
            return criteria.seen
        columns = [TRUE, -1] if scoring else [TRUE]  # A ConSat maximises its last signal.
        served = self.served(self.policies["best"]).first(FIRST_LOOK)
        middle = np.median(served[:, TRUE])
        reach = REACH_IN_MARGINS * max(self._default_margin, self.margin)
        ends = np.array([criteria.seen.lowest, criteria.seen.highest])
        ends[:, columns] = ends[:, columns].clip(middle - reach, middle + reach)
        return ReturnRange(*ends)


def _robust_deviation(values: Floats) -> float:
    """Estimate the standard deviation from the quartiles, which a few outliers do not move."""
    lower, upper = np.quantile(values, [0.25, 0.75])
    return (upper - lower) / (2 * ndtri(0.75))
