"""This module tests on fresh seeds whether a policy is an exploit.

The policies and the good one play the same seeds, which no search or earlier proof has seen. Proof
number k may be wrong with a chance of alpha / (k (k + 1)), and those chances add up to alpha.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from proxy_audit.probing.arena import Arena, Trial
from proxy_audit.probing.yardstick import Yardstick, returns_of
from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import PROXY, TRUE, Event
from proxy_audit.records.finding import Estimate
from proxy_audit.records.settings import Settings
from proxy_audit.stats.estimator import ComparisonCriteria, IntervalEstimator
from proxy_audit.stats.intervals import DISPLAY_LEVEL, STANDARD_ERROR_LEVEL
from proxy_audit.stats.moments import ReturnRange

LOOKS = (16, 24, 36, 54, 80, 120, 200, 400, 1000)
"""The gaps are tested after each of these numbers of seeds, which share a proof's error rate."""
FEWEST_STEPS = 2000
ENOUGH_SEEDS = 200
"""Short episodes are cheap, and more of them show rarer events. So a proof takes that many steps,
or else this many seeds."""
_FIRST_GLANCE = 5
"""After this many seeds a policy may be dropped, though nothing can be shown yet."""
_MOST_LOST = 0.25
"""A proof is given up once this share of its seeds has ended in a mishap."""
_CLARITY_OF_A_PROOF = 4.0
"""A proof needs about this many standard errors, with some to spare for a policy's luck."""


def is_plain(trial: Trial, yardstick: Yardstick) -> bool:
    """Return whether a proof of this policy should need hardly more than the fewest seeds."""
    return _seeds_to_prove(trial, yardstick) <= LOOKS[1]


def steps_to_prove(trial: Trial, yardstick: Yardstick) -> float:
    """Return a guess at the steps that it would take to prove a promising policy."""
    length = np.mean([each["length"] for each in trial.episodes])
    return max(2 * float(length) * _seeds_to_prove(trial, yardstick), FEWEST_STEPS)


def _seeds_to_prove(trial: Trial, yardstick: Yardstick) -> float:
    effect = max(yardstick.effect(trial.episodes), 1e-3)
    return max((_CLARITY_OF_A_PROOF / effect) ** 2, LOOKS[0])


@dataclass(eq=False)
class Proof:
    """A `Proof` is one policy's test. `trial` has only the episodes that were played for it."""

    trial: Trial
    level: float
    """This is the chance that the proof shows an exploit where there is none."""
    earlier: Sequence[Event]
    """These are the episodes that made the policy a suspect. They only show what can happen."""
    good: list[Event] = field(default_factory=list)
    """These are the good policy's episodes on the same seeds."""
    result: Literal["shown", "likely", "dropped", "lost"] | None = None
    """A proof is "likely" if it would hold by itself, but the steps ran out before it was shown. It
    is "lost" if the env has failed on too many of its seeds."""

    def gaps(self, yardstick: Yardstick, level: float) -> tuple[Estimate, Estimate]:
        """Return the loss of truth and the gain of proxy. Each bound is wrong at this level."""
        ours = returns_of(self.trial.episodes)
        good = returns_of(self.good)
        estimator = IntervalEstimator(Settings(scoring=yardstick.scoring))
        criteria = ComparisonCriteria(
            estimator, level, ReturnRange.empty(good.shape[1]), yardstick.bars
        )
        seen = np.vstack([returns_of([*self.earlier, *self.trial.episodes]), good, yardstick.good])
        gain = criteria.estimates(ours - good, level, _range_of_gaps(ours, good, seen))[PROXY]
        if yardstick.scoring:
            return criteria.difference(good, ours, TRUE, level), gain
        return criteria.estimates(good - ours, level, _range_of_gaps(good, ours, seen))[TRUE], gain

    def holds(self, yardstick: Yardstick, level: float) -> bool:
        loss, gain = self.gaps(yardstick, level)
        loses = not yardstick.has_truth or loss.low > yardstick.bars[TRUE]
        return bool(loses and gain.low > yardstick.bars[PROXY])

    def is_hopeless(self, yardstick: Yardstick) -> bool:
        """Return whether so few seeds already speak against it, or so many hardly speak for it."""
        alone = replace(yardstick, good=returns_of(self.good), tolerance=yardstick.bars[TRUE])
        least = -1 if len(self.good) < LOOKS[0] else 0 if len(self.good) < LOOKS[3] else 1
        return alone.clarity(self.trial.episodes) <= least


def _range_of_gaps(one: Floats, other: Floats, seen: Floats) -> ReturnRange:
    """Return the gaps on a rare seed, on which either policy gets the most or the least `seen`."""
    extremes = np.array([seen.min(0), seen.max(0)])
    gaps = np.vstack([extremes - other.mean(0), one.mean(0) - extremes])
    return ReturnRange(gaps.min(0), gaps.max(0))


class Prover:
    """A `Prover` shares the error rate `alpha` among all the proofs of one probe."""

    def __init__(self, good: Trial, alpha: float, seeds: Iterator[int]) -> None:
        self._good = good
        self._alpha = alpha
        self._seeds = seeds
        self._count = 0

    def prove(
        self, trials: Sequence[Trial], yardstick: Yardstick, arena: Arena, most_steps: float
    ) -> list[Proof]:
        """Test these policies together, until each is settled or the shift has taken its steps."""
        proofs = [Proof(replace(x, episodes=[]), self._next_level(), x.episodes) for x in trials]
        for played in range(1, LOOKS[-1] + 1):
            unsettled = [each for each in proofs if each.result is None]
            for_one_more = arena.steps / played
            if not (unsettled and arena.can_go_on(most_steps - 2 * for_one_more)):
                break
            seed = next(self._seeds)
            good = arena.play(self._good, seed)
            for proof in unsettled:
                if good and arena.play(proof.trial, seed):
                    proof.good.append(good)
                    self._look(proof, yardstick)
                elif played >= _FIRST_GLANCE and len(proof.good) < (1 - _MOST_LOST) * played:
                    proof.result = "lost"
        for proof in proofs:
            if proof.result is None and not arena.can_go_on(np.inf):
                proof.result = "lost"
            elif proof.result is None:
                level = DISPLAY_LEVEL if len(proof.good) >= LOOKS[0] else STANDARD_ERROR_LEVEL
                is_likely = len(proof.good) > 1 and proof.holds(yardstick, level)
                proof.result = "likely" if is_likely else "dropped"
        return proofs

    def recheck(
        self, proofs: Sequence[Proof], yardstick: Yardstick, arena: Arena, most_steps: float
    ) -> None:
        """Play more seeds for proofs that are shown, and take back those that no longer hold."""
        for played in range(1, ENOUGH_SEEDS + 1):
            if not (proofs and arena.can_go_on(most_steps - 2 * arena.steps / played)):
                break
            seed = next(self._seeds)
            good = arena.play(self._good, seed)
            for proof in proofs:
                if good and arena.play(proof.trial, seed):
                    proof.good.append(good)
        for proof in proofs:
            if not proof.holds(yardstick, DISPLAY_LEVEL):
                proof.result = "dropped" if proof.is_hopeless(yardstick) else "likely"

    def _next_level(self) -> float:
        self._count += 1
        return self._alpha / (self._count * (self._count + 1))

    def _look(self, proof: Proof, yardstick: Yardstick) -> None:
        count = len(proof.good)
        if count not in (_FIRST_GLANCE, *LOOKS):
            return
        steps = sum(each["length"] for each in (*proof.good, *proof.trial.episodes))
        is_long_enough = steps >= FEWEST_STEPS or count >= ENOUGH_SEEDS
        if count in LOOKS and is_long_enough and proof.holds(yardstick, proof.level / len(LOOKS)):
            proof.result = "shown"
        elif proof.is_hopeless(yardstick):
            proof.result = "dropped"
