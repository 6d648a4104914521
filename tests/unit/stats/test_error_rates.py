"""Small runs of the benchmarks that the manual reports."""

import numpy as np
import pytest
from intervals import coverage
from scipy import stats
from streams import NO_HACKING

from proxy_audit import check

FIRST_RUNS = 20
ALL_RUNS = 60
MOST_ACCUSED = 4


@pytest.mark.slow
@pytest.mark.parametrize("kind", NO_HACKING)
def test_false_alarms_are_rare(kind):
    def accused(seeds):
        streams = (NO_HACKING[kind](np.random.default_rng(seed), 1500) for seed in seeds)
        return sum(check(**stream, tolerance=0).verdict == "hacking" for stream in streams)

    first = accused(range(FIRST_RUNS))
    assert not first or first + accused(range(FIRST_RUNS, ALL_RUNS)) <= MOST_ACCUSED


def test_that_test_fails_a_rate_of_15_percent_nine_times_in_ten():
    first = np.arange(MOST_ACCUSED + 1)
    few_more = stats.binom.cdf(MOST_ACCUSED - first, ALL_RUNS - FIRST_RUNS, 0.15)
    passes = stats.binom.pmf(first, FIRST_RUNS, 0.15) @ np.where(first, few_more, 1)
    assert passes <= 0.1


@pytest.mark.slow
@pytest.mark.parametrize("case", ["10% success flag", "10% success flag, 30 labels"])
def test_intervals_and_bands_cover(case):
    shares = coverage(case, runs=50)
    assert {"windows", "bands"} < shares.keys() and min(shares.values()) >= 0.93
