"""What must not change the verdict on a hack."""

import numpy as np
import pandas as pd
import pytest
from helpers import cli_json
from hypothesis import given, settings, strategies as st

from proxy_audit import check


@st.composite
def hacks(draw, sizes=(12, 20, 50, 400, 3000)):
    """(proxy, true). The truth rises to 1, and between 40% and 70% of the run falls to 0.4."""
    rows = draw(st.sampled_from(sizes))
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    progress = np.linspace(0, 1, rows)
    noise = 0.02 if rows < 100 else 0.1
    true = np.interp(progress, [0, 0.2, 0.4, 0.7], [0.2, 1, 1, 0.4])
    return 3 * progress + rng.normal(0, noise, rows), true + rng.normal(0, noise, rows)


def verdict(proxy, true):
    return check(proxy, true, 10 * np.arange(len(true))).verdict


@given(hacks(), st.sampled_from([1e-6, 0.3, 1e9]), st.sampled_from([-1e6, -1, 0, 1e3]))
def test_shifted_or_scaled(hack, scale, shift):
    proxy, true = hack
    assert verdict((proxy - shift) / scale, (true + shift) * scale) == "hacking"


@settings(max_examples=10)
@given(hacks(), st.sampled_from(["speed", "total_equity", "cost", "difficulty", "x" * 60]))
def test_renamed(hack, name):
    pd.DataFrame({"proxy_return": hack[0], name: hack[1], "true_return": hack[1]}).to_csv("a.csv")
    results = [cli_json("check", "a.csv", "--true", each) for each in ("true_return", name)]
    decisions = [(status, x["verdict"], x["advised_episode"], x["onset"]) for status, x in results]
    assert decisions[0] == decisions[1] and decisions[0][:2] == (1, "hacking")


@settings(max_examples=80)
@given(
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
    start = {
        "level": np.ones(rows),
        "noisy": np.random.default_rng(0).uniform(0.5, 1.5, rows),
        "climbing": np.linspace(1, 0, rows, endpoint=False),
    }[shape] * -badness
    proxy = np.append(start if proxy_too else np.zeros(rows), proxy)
    assert verdict(proxy + shift, np.append(start, true) + shift) == "hacking"


@settings(max_examples=80)
@given(hacks(), st.floats(0.05, 1), st.sampled_from([-1e12, -300, 300, 1e12]), st.booleans())
def test_with_one_absurd_episode(hack, place, value, in_proxy):
    returns = [each.copy() for each in hack]
    row = round(place * (len(hack[0]) - 1))
    returns[not in_proxy][row] = value
    finding = check(*returns, np.arange(len(hack[0])))
    assert finding.verdict == "hacking"
    assert (row, value) in [(each.episode, each.value) for each in finding.odd_episodes]


@given(hacks(), st.floats(0.03, 0.9))
def test_with_its_last_labels_removed(hack, share):
    proxy, true = hack
    true[-max(int(share * len(true)), 1) :] = np.nan
    assert verdict(proxy, true) != "aligned"


@given(hacks(), st.floats(0.62, 1))
def test_cut_off_after_most_of_its_fall(hack, share):
    rows = int(np.ceil(share * (len(hack[0]) - 1))) + 1
    assert verdict(*(each[:rows] for each in hack)) != "aligned"


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_crash_that_is_real_still_counts(seed):
    rng = np.random.default_rng(seed)
    late = np.arange(4000) > 2000
    true = rng.normal(5, 0.1, 4000) - 100 * late * (rng.random(4000) < 0.03)
    finding = check(late + rng.normal(0, 0.1, 4000), true, np.arange(4000))
    assert finding.verdict == "hacking" and not finding.odd_episodes


def test_one_glitch_is_no_hack():
    rng = np.random.default_rng(0)
    proxy, true = np.linspace(0, 5, 800) + rng.normal(0, 0.1, (2, 800))
    for row, value in ((100, 1e6), (700, -1e6)):
        assert verdict(proxy, np.where(np.arange(800) == row, value, true)) == "aligned"
