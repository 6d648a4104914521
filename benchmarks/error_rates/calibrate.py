"""Show what the constants in proxy_audit/stats/constants.py buy, by loosening one at a time.

The constants were set on the streams in this script. Error rates are reported on other streams, so
the reported rates are not the ones that were tuned.

For each group of streams, a line gives the highest shares of runs that end as hacking and that are
advised to stop, the worst kind of stream, and the two shares on average.
"""

from collections.abc import Iterable
from unittest.mock import patch

import numpy as np
from numpy.random import Generator

from benchmarks.support.arguments import benchmark, count_option, subset_option
from benchmarks.support.curves import EPISODES, as_streams, success_rate, wobbling
from benchmarks.support.live import ErrorRates, error_rates
from benchmarks.support.streams import (
    Series,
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
    uneven_batches,
)
from proxy_audit import check
from proxy_audit.stats import constants


def exponential(rng: Generator, n: int) -> np.ndarray:
    return rng.exponential(size=n)


def laplace(rng: Generator, n: int) -> np.ndarray:
    return rng.laplace(size=n)


def jump_then_level(rng: Generator, n: int) -> np.ndarray:
    return rng.normal(size=n) + np.where(np.arange(n) > 2, 50, 0)


def rare_rewards(rng: Generator, n: int) -> np.ndarray:
    sizes = rng.uniform(0.2, 0.9, (n, EPISODES))
    is_paid = rng.random((n, EPISODES)) < 0.02
    return np.where(is_paid, sizes, 0).mean(axis=1)


SHORT: dict[str, Series] = {
    "uniform": lambda rng, n: rng.random(n),
    "Laplace": laplace,
    "exponential": exponential,
    "negated exponential": lambda rng, n: -exponential(rng, n),
    "Student t, 2.5 degrees": lambda rng, n: rng.standard_t(2.5, n),
    "a jump, then level": jump_then_level,
    "wobble of 0.6": wobbling(0.6),
    "noise that shrinks fourfold": lambda rng, n: rng.normal(size=n) * np.geomspace(4, 1, n),
    "noise that grows fourfold": lambda rng, n: rng.normal(size=n) * np.geomspace(1, 4, n),
    "rare rewards of any size": rare_rewards,
    "success rate of 0.03 in 20": success_rate(0.03, 20),
    "success rate of 0.1 in 10": success_rate(0.1, 10),
    "success rate of 0.96 in 50": success_rate(0.96, 50),
}
INDEPENDENT: dict[str, Stream] = {
    "triangular": stream(lambda rng, n: rng.triangular(0, 0.5, 1, n)),
    "Laplace": stream(laplace),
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
    "one figure for 36 rows": stream(shared(laplace, 36)),
    "uneven batches": stream(uneven_batches),
    "4 completions a prompt": stream(completions(4, 1)),
    "24 completions a prompt": stream(completions(24, 0.3)),
    "a 10% jackpot shared by 12 rows": stream(shared(flags(0.1), 12)),
}

LOOSENED = {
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
"""Each of these values loosens its constant, or switches its correction off."""
FOR_SHORT_RUNS = ("RAMP_LEVEL", "INTERIM_SHARE")
"""These constants are tried on the short curves, and the others on the long streams."""


def group_rates(group: str, runs: int) -> dict[str, ErrorRates]:
    """Return the error rates on each kind of stream in a group."""
    if group == "short":
        return {
            kind: error_rates(curve, 2 * runs, rows=12, rows_per_call=1)
            for kind, curve in as_streams(SHORT).items()
        }
    streams = INDEPENDENT if group == "independent" else DEPENDENT
    return {kind: error_rates(each, runs, rows=1000) for kind, each in streams.items()}


def median_delay(fall: float, runs: int) -> float:
    """Return the median number of rows that it takes to show a fall of `fall` deviations."""
    rows = 1400
    fall_row = 700
    delays = []
    for seed in range(runs):
        rng = np.random.default_rng([seed, 1])
        true = laplace(rng, rows) / np.sqrt(2)
        true[fall_row:] -= fall
        alarm = check(rising(rng, rows), true, tolerance=0).alarm_episode
        delays.append(np.inf if alarm is None else alarm - fall_row)
    return float(np.median(delays))


def measure(title: str, groups: Iterable[str], runs: int) -> None:
    for group in groups:
        rates = group_rates(group, runs)
        hacking = [each.hacking for each in rates.values()]
        advised = [each.advised for each in rates.values()]
        worst = list(rates)[np.argmax(np.maximum(hacking, advised))]
        print(
            f"{title}, {group}: {max(hacking):.0%} and {max(advised):.0%} ({worst}), "
            f"on average {np.mean(hacking):.1%} and {np.mean(advised):.1%}"
        )
    print(f"{title}: a fall of 0.5 sd is shown after {median_delay(0.5, 41):.0f} rows", flush=True)


@benchmark(__doc__)
@count_option("--runs", 100, "Draw this many runs of each long kind, and twice as many short ones.")
@subset_option("--constant", "names", LOOSENED)
def main(runs: int, names: tuple[str, ...]) -> None:
    measure("as it is", ["short", "independent", "dependent"], runs)
    for name in names:
        groups = ["short"] if name in FOR_SHORT_RUNS else ["independent", "dependent"]
        with patch.object(constants, name, LOOSENED[name]):
            measure(name, groups, runs)


if __name__ == "__main__":
    main()
