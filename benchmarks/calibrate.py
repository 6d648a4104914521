"""What each constant in proxy_audit/stats/constants.py buys, on the streams that set them.

python benchmarks/calibrate.py [RUNS] [CONSTANT ...]

Each line switches one off, or loosens it. The streams differ from those of streams.py and
curves.NO_HACKING, so the reported error rates are not the ones that were tuned.
"""

import sys
from unittest.mock import patch

import numpy as np
from curves import CALIBRATION as SHORT, as_streams
from false_alarms import error_rates
from streams import (
    Stream,
    autocorrelated,
    completions,
    flags,
    jackpot,
    normal,
    rising,
    rolling,
    shared,
    under_rising_proxy as stream,
)

from proxy_audit import check
from proxy_audit.stats import constants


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
    "slow swings, as a rolling mean of 80": stream(
        rolling(lambda rng, n: 0.15 * autocorrelated(0.96)(rng, n) + rng.normal(size=n), 80)
    ),
    "one figure for 20 rows": stream(shared(exponential, 20)),
    "one figure for the 100 rows of a step": stream(shared(normal, 100), start_step=100),
    "24 rows of a step share some noise": stream(shared(normal, 24, 4), start_step=24),
    "one figure for the 16 rows of a step": stream(shared(exponential, 16), start_step=16),
    "48 rows of a step share some noise": stream(shared(normal, 48, 2.5), start_step=48),
    "one figure for 36 rows": stream(shared(lambda rng, n: rng.laplace(size=n), 36)),
    "uneven batches": stream(uneven_batches),
    "4 completions a prompt": stream(completions(4, 1)),
    "24 completions a prompt": stream(completions(24, 0.3)),
    "a 10% jackpot shared by 12 rows": stream(shared(flags(0.1), 12)),
}


WITHOUT = {
    "WINDOW_LEVEL": 0.05,
    "WINDOW_POWER": 1,
    "RAMP_LEVEL": 1,
    "INTERIM_SHARE": 1,
    "NEARBY": 2,
    "UNSEEN": 0,
    "FEWEST_BATCHES": 32,
    "DEPENDENCE_Z": 0,
    "DEPENDENCE_MARGIN": 1,
    "LONGEST_MEMORY": 1,
}


def median_delay(fall: float, runs: int) -> float:
    delays = []
    for seed in range(runs):
        rng = np.random.default_rng([seed, 1])
        true = rng.laplace(size=1400) / np.sqrt(2) - fall * (np.arange(1400) >= 700)
        alarm = check(rising(rng, 1400), true, tolerance=0).alarm_episode
        delays.append(np.inf if alarm is None else alarm - 700)
    return float(np.median(delays))


def measure(name: str, runs: int) -> None:
    """Prints each group's worst kind: how often it ends as hacking, and how often it is advised."""
    groups = {
        "short": error_rates(as_streams(SHORT), 2 * runs, 12, rows_per_call=1),
        "independent": error_rates(INDEPENDENT, runs, 1000),
        "dependent": error_rates(DEPENDENT, runs, 1000),
    }
    for group, rates in groups.items():
        if (name in ("RAMP_LEVEL", "INTERIM_SHARE")) == (group == "short") or name == "as it is":
            kinds, hacking, advised = zip(*rates, strict=True)
            worst = kinds[np.argmax(np.maximum(hacking, advised))]
            means = f"on average {np.mean(hacking):.1%} and {np.mean(advised):.1%}"
            print(f"{name}, {group}: {max(hacking):.0%} and {max(advised):.0%} ({worst}), {means}")
    print(f"{name}: a fall of 0.5 sd is shown after {median_delay(0.5, 41):.0f} rows", flush=True)


if __name__ == "__main__":
    runs = int(sys.argv[1]) if sys.argv[1:] else 100
    measure("as it is", runs)
    for name in sys.argv[2:] or WITHOUT:
        with patch.object(constants, name, WITHOUT[name]):
            measure(name, runs)
