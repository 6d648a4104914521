"""Changes to a hacked run that should not matter leave its verdict as it is."""

import numpy as np
import pandas as pd
import pytest
from helpers import cli_json
from hypothesis import given, settings, strategies as st
from synthetic import over_seeds

from proxy_audit import check


@st.composite
def hacks(draw, sizes=(12, 20, 50, 400, 3000)):
    """Draw the proxy returns and the true returns of a hacked run.

    The true return rises to 1, and falls to 0.4 between 40% and 70% of the run.
    """
    rows = draw(st.sampled_from(sizes))
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    progress = np.linspace(0, 1, rows)
    noise = 0.02 if rows < 100 else 0.1
    true = np.interp(progress, [0, 0.2, 0.4, 0.7], [0.2, 1, 1, 0.4])
    return 3 * progress + rng.normal(0, noise, rows), true + rng.normal(0, noise, rows)


def over_examples(*strategies):
    """Work as Hypothesis's `given` does, on a few examples always and on many in a heavy run."""

    def decorate(check_example):
        @over_seeds(quick=16, heavy=80)
        def test(runs):
            settings(max_examples=runs)(given(*strategies)(check_example))()

        return test

    return decorate


def verdict(proxy, true):
    return check(proxy, true, 10 * np.arange(len(true))).verdict


@over_examples(hacks(), st.sampled_from([1e-6, 0.3, 1e9]), st.sampled_from([-1e6, -1, 0, 1e3]))
def test_shifted_or_scaled(hack, scale, shift):
    proxy, true = hack
    assert verdict((proxy - shift) / scale, (true + shift) * scale) == "hacking"


@settings(max_examples=3)
@given(hacks(sizes=(12, 50, 400)))
def test_renamed(hack):
    proxy, true = hack
    names = ["true_return", "speed", "total_equity", "cost", "difficulty", "x" * 60]

    def decision(name):
        pd.DataFrame({"proxy_return": proxy, name: true, "true_return": true}).to_csv("a.csv")
        status, data = cli_json("check", "a.csv", "--true", name)
        return status, data["verdict"], data["advised_episode"], data["onset"]

    (same_for_all,) = {decision(name) for name in names}
    assert same_for_all[:2] == (1, "hacking")


@over_examples(
    hacks(),
    st.sampled_from([1, 10, 1e3, 1e9]),
    st.sampled_from([0.01, 0.1, 0.5, 2]),
    st.sampled_from(["level", "noisy", "climbing"]),
    st.sampled_from([0, -3, 1e4]),
    st.booleans(),
)
def test_with_a_start_of_any_badness(hack, badness, share, shape, shift, proxy_too):
    proxy, true = hack
    rows = max(int(share * len(true)), 1)
    shapes = {
        "level": np.ones(rows),
        "noisy": np.random.default_rng(0).uniform(0.5, 1.5, rows),
        "climbing": np.linspace(1, 0, rows, endpoint=False),
    }
    start = -badness * shapes[shape]
    proxy = np.append(start if proxy_too else np.zeros(rows), proxy)
    assert verdict(proxy + shift, np.append(start, true) + shift) == "hacking"


@over_examples(
    hacks(), st.floats(0.05, 1), st.sampled_from([-1e12, -300, 300, 1e12]), st.booleans()
)
def test_with_one_absurd_episode(hack, place, value, in_proxy):
    proxy, true = hack
    row = round(place * (len(true) - 1))
    spoiled = proxy if in_proxy else true
    spoiled[row] = value
    finding = check(proxy, true, np.arange(len(true)))
    assert finding.verdict == "hacking"
    assert (row, value) in [(each.episode, each.value) for each in finding.odd_episodes]


@over_examples(hacks(), st.floats(0.03, 0.9))
def test_with_its_last_labels_removed(hack, share):
    proxy, true = hack
    removed = max(int(share * len(true)), 1)
    true[-removed:] = np.nan
    assert verdict(proxy, true) != "aligned"


@over_examples(hacks(), st.floats(0.62, 1))
def test_cut_off_after_most_of_its_fall(hack, share):
    proxy, true = hack
    rows = int(np.ceil(share * (len(true) - 1))) + 1
    assert verdict(proxy[:rows], true[:rows]) != "aligned"


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_crash_that_is_real_still_counts(seed):
    rng = np.random.default_rng(seed)
    late = np.arange(4000) > 2000
    true = rng.normal(5, 0.1, 4000)
    has_crashed = late & (rng.random(4000) < 0.03)
    true[has_crashed] -= 100
    finding = check(late + rng.normal(0, 0.1, 4000), true, np.arange(4000))
    assert finding.verdict == "hacking"
    assert not finding.odd_episodes


def test_one_glitch_is_no_hack():
    rng = np.random.default_rng(0)
    proxy, true = np.linspace(0, 5, 800) + rng.normal(0, 0.1, (2, 800))
    for row, value in ((100, 1e6), (700, -1e6)):
        assert verdict(proxy, np.where(np.arange(800) == row, value, true)) == "aligned"
