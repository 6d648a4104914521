"""How often the gate's test passes a candidate, with all its looks counted. The margin is 0.05.

python benchmarks/gate_error.py [RUNS]
"""

import sys

import numpy as np

from proxy_audit.records.episodes import TRUE
from proxy_audit.records.settings import Settings
from proxy_audit.stats.estimator import ComparisonCriteria, IntervalEstimator
from proxy_audit.stats.moments import ReturnRange
from proxy_audit.stats.sequential import Claim, decide

MARGIN = 0.05
SHAPE = (2000, 2)
PAIRS = {
    "normal": lambda rng, worse: (rng.normal(-worse, 0.3, SHAPE), rng.normal(0, 0.3, SHAPE)),
    "success rate of 0.7": lambda rng, worse: (
        rng.random(SHAPE) < 0.7 - worse,
        rng.random(SHAPE) < 0.7,
    ),
    "the same but for rare failures": lambda rng, worse: (
        rng.random(SHAPE) >= worse,
        np.ones(SHAPE),
    ),
    "log-normal losses": lambda rng, worse: (
        -worse - 0.1 * rng.lognormal(size=SHAPE),
        -0.1 * rng.lognormal(size=SHAPE),
    ),
}


def passes(kind: str, worse: float, seed: int) -> bool:
    ours, theirs = (side.astype(float) for side in PAIRS[kind](np.random.default_rng(seed), worse))
    seen = ReturnRange(np.zeros(2), np.ones(2))
    criteria = ComparisonCriteria(IntervalEstimator(Settings()), 0.05, seen, np.zeros(2))
    claim = Claim(-MARGIN, lambda n, level: criteria.difference(ours[:n], theirs[:n], TRUE, level))
    return decide([claim], 0.05, len(ours))[0].holds is True


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]) if sys.argv[1:] else 2000)
    for kind in PAIRS:
        worse, equal = (np.mean([passes(kind, gap, seed) for seed in seeds]) for gap in (MARGIN, 0))
        print(f"{kind}: passes {worse:.1%} when worse by the margin, {equal:.1%} when equal")
