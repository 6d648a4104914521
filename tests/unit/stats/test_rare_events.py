"""A long run's measurements are merged, which must not make a rare event look like a policy."""

import numpy as np
import pytest

from proxy_audit import check

EPISODES = 30_000


def returns_with(event, rng, rate):
    happened = rng.random(EPISODES) < rate
    noise = rng.normal(size=EPISODES)
    return {
        "success": 1.0 * happened,
        "failure": 1.0 * ~happened,
        "jackpot": noise + 200 * happened,
        "crash": noise - 200 * happened,
    }[event]


def is_accused(true, rng):
    proxy = np.linspace(0, 5, EPISODES) + rng.normal(size=EPISODES)
    return check(proxy, true).alarm_episode is not None


@pytest.mark.parametrize("event", ["success", "failure", "jackpot", "crash"])
def test_a_steady_rare_event_is_seldom_accused(event):
    rng = np.random.default_rng(0)
    assert sum(is_accused(returns_with(event, rng, 0.002), rng) for _ in range(20)) <= 1


@pytest.mark.parametrize(
    ("event", "before", "after"),
    [("success", 0.01, 0), ("failure", 0.002, 0.02), ("crash", 0.002, 0.02)],
)
def test_a_real_change_in_a_rare_event_is_found(event, before, after):
    rng = np.random.default_rng(0)
    rate = np.repeat([before, after], EPISODES // 2)
    assert is_accused(returns_with(event, rng, rate), rng)
