"""False alarms on the streams that the constants in proxy_audit/stats/constants.py were set on.

python benchmarks/calibrate.py [RUNS] [scale | dependence]

They differ from those of streams.py, so the reported rates are not the ones that were tuned.
"""

import sys

import numpy as np
from false_alarms import report
from streams import (
    Stream,
    autocorrelated,
    completions,
    flags,
    jackpot,
    normal,
    rolling,
    shared,
    under_rising_proxy as stream,
)

from proxy_audit import check
from proxy_audit.stats.constants import LEVEL_SCALE


def exponential(rng: np.random.Generator, n: int) -> np.ndarray:
    return rng.exponential(size=n)


def uneven_batches(rng: np.random.Generator, n: int) -> np.ndarray:
    return rng.normal(size=n)[np.cumsum(rng.random(n) < 1 / 20)] + 0.5 * rng.normal(size=n)


INDEPENDENT: dict[str, Stream] = {
    "triangular": stream(lambda rng, n: rng.triangular(0, 0.5, 1, n)),
    "Laplace": stream(lambda rng, n: rng.laplace(size=n)),
    "exponential": stream(exponential),
    "a die": stream(lambda rng, n: rng.integers(6, size=n)),
    "success rate of 0.7": stream(flags(0.7)),
}
DEPENDENT: dict[str, Stream] = {
    "steady, then a 10% jackpot": stream(jackpot(0.1, 0.2)),
    "autocorrelation 0.15": stream(autocorrelated(0.15)),
    "autocorrelation 0.4, skewed": stream(autocorrelated(0.4, exponential)),
    "autocorrelation 0.9": stream(autocorrelated(0.9)),
    "autocorrelation 0.8 under noise": stream(
        lambda rng, n: autocorrelated(0.8)(rng, n) + 3 * rng.normal(size=n)
    ),
    "rolling mean of 30, skewed": stream(rolling(exponential, 30)),
    "rolling success rate of 120": stream(rolling(flags(0.15), 120)),
    "rolling mean of 80, every 8th": stream(rolling(normal, 80, 8)),
    "one figure for 20 rows": stream(shared(exponential, 20)),
    "one figure for the 100 rows of a step": stream(shared(normal, 100), start_step=100),
    "24 rows of a step share some noise": stream(shared(normal, 24, 4), start_step=24),
    "one figure for the 16 rows of a step": stream(shared(exponential, 16), start_step=16),
    "48 rows of a step share some noise": stream(shared(normal, 48, 2.5), start_step=48),
    "uneven batches": stream(uneven_batches),
    "4 completions a prompt": stream(completions(4, 1)),
    "24 completions a prompt": stream(completions(24, 0.3)),
    "a 10% jackpot shared by 12 rows": stream(shared(flags(0.1), 12)),
}


def scale(runs: int) -> None:
    """LEVEL_SCALE is the largest of these at which no kind is accused in over 5% of runs."""
    for value in (0.0125, 0.025, 0.05):
        alpha = 0.05 * value / LEVEL_SCALE  # the two only enter the test as a product
        for kind, make in INDEPENDENT.items():
            streams = (make(np.random.default_rng(seed), 10_000) for seed in range(runs))
            findings = [check(**each, alpha=alpha, tolerance=0) for each in streams]
            accused = np.mean([each.alarm_episode is not None for each in findings])
            print(f"scale {value}, {kind}: {accused:.1%}", flush=True)


PARTS = {"scale": scale, "dependence": lambda runs: report(DEPENDENT, runs, episodes=2000)}

if __name__ == "__main__":
    for name in sys.argv[2:] or PARTS:
        PARTS[name](int(sys.argv[1]) if sys.argv[1:] else 200)
