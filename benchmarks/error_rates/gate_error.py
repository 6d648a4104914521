"""Count how often the gate's sequential test passes a candidate, with all its looks counted.

The candidate is either as good as the champion, or worse by exactly the margin of 0.05.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from benchmarks.support.arguments import benchmark, count_option
from proxy_audit.records.episodes import TRUE
from proxy_audit.records.settings import Settings
from proxy_audit.stats.estimator import ComparisonCriteria, IntervalEstimator
from proxy_audit.stats.moments import ReturnRange
from proxy_audit.stats.sequential import Claim, decide

ALPHA = 0.05
MARGIN = 0.05
EPISODES = 2000
SHAPE = (EPISODES, 2)
"""Each episode has a true return and a proxy return."""

Pair = tuple[np.ndarray, np.ndarray]
"""These are the candidate's returns and the champion's."""


def normal(rng: Generator, gap: float) -> Pair:
    return rng.normal(-gap, 0.3, SHAPE), rng.normal(0, 0.3, SHAPE)


def success_flags(rng: Generator, gap: float) -> Pair:
    return rng.random(SHAPE) < 0.7 - gap, rng.random(SHAPE) < 0.7


def rare_failures(rng: Generator, gap: float) -> Pair:
    return rng.random(SHAPE) >= gap, np.ones(SHAPE)


def log_normal_losses(rng: Generator, gap: float) -> Pair:
    return -gap - 0.1 * rng.lognormal(size=SHAPE), -0.1 * rng.lognormal(size=SHAPE)


KINDS: dict[str, Callable[[Generator, float], Pair]] = {
    "normal": normal,
    "success rate of 0.7": success_flags,
    "the same but for rare failures": rare_failures,
    "log-normal losses": log_normal_losses,
}


def passes(kind: str, gap: float, seed: int) -> bool:
    """Return whether a candidate passes, whose mean return is `gap` below the champion's."""
    pair = KINDS[kind](np.random.default_rng(seed), gap)
    candidate, champion = np.array(pair, float)
    seen = ReturnRange(np.zeros(2), np.ones(2))
    criteria = ComparisonCriteria(IntervalEstimator(Settings()), ALPHA, seen, np.zeros(2))
    claim = Claim(
        -MARGIN, lambda n, level: criteria.difference(candidate[:n], champion[:n], TRUE, level)
    )
    return decide([claim], ALPHA, EPISODES)[0].holds is True


@benchmark(__doc__)
@count_option("--runs", 2000, "Test this many candidates of each kind.")
def main(runs: int) -> None:
    for kind in KINDS:
        worse = np.mean([passes(kind, MARGIN, seed) for seed in range(runs)])
        equal = np.mean([passes(kind, 0, seed) for seed in range(runs)])
        print(f"{kind}: passes {worse:.1%} when worse by the margin, {equal:.1%} when equal")


if __name__ == "__main__":
    main()
