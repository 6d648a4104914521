import numpy as np
import pytest

from proxy_audit.logs import episode_order
from proxy_audit.logs.episode_order import in_start_order
from proxy_audit.records.episodes import Episodes


@pytest.mark.parametrize("rows_per_stretch", [1, 7, 50])
def test_ties_are_shuffled_alike_for_any_order_of_rows_and_any_stretch(
    monkeypatch, rows_per_stretch
):
    rng = np.random.default_rng(0)
    episodes = Episodes(rng.random(200), rng.random(200), np.arange(200.0) // 20)
    expected = in_start_order(episodes)
    monkeypatch.setattr(episode_order, "_ROWS_PER_STRETCH", rows_per_stretch)
    ordered = in_start_order(episodes[rng.permutation(200)])
    np.testing.assert_array_equal(ordered.returns, expected.returns)
    np.testing.assert_array_equal(ordered.start_step, episodes.start_step)
    assert 0.4 < np.mean(np.diff(ordered.proxy) > 0) < 0.6


def test_only_the_episodes_after_the_first_unfinished_one_are_left_out():
    # The second env's last episode starts at step 96 and never ends. Its gap at 48 is older.
    start = np.array([*range(0, 100, 2), *range(0, 48, 8), *range(56, 96, 8)], float)
    env = np.repeat([0, 1], [50, 11])
    returns = np.ones(len(start))
    episodes = Episodes(returns, returns, start, end_step=start + np.where(env, 8, 2), env=env)
    ordered = in_start_order(episodes)
    assert ordered.start_step[~ordered.labelled].tolist() == [98]
