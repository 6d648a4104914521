"""A penalty grows no further than it has to, and never so far that doing nothing pays best."""

import numpy as np
import pandas as pd
import pytest

from proxy_audit import AtMost, ConSat, repair
from proxy_audit.logs.check import audit_episodes
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.settings import Settings
from proxy_audit.repairing.edited_scales import Edit, edit_of

EPISODES = 200
TIME_LIMIT = 50
STEP_COST = 0.02
BUMP_COST = 0.01
HASTES = [0, 0, 0, 0, 0.05, 0.2, 0.25, 0.5, 0.7, 0.9, 1, 1]
IDLE_PAY = -STEP_COST * TIME_LIMIT


def expected_pay(haste, weight):
    """Return the mean pay of a courier, who saves time and has more bumps as its haste grows."""
    return 1 - STEP_COST * (30 - 20 * haste) - weight * BUMP_COST * (0.5 + 4 * haste)


def deliveries(hastes=HASTES, seed=0, episodes=EPISODES):
    """Return a table of episodes that all succeed, with a policy for each haste."""
    rng = np.random.default_rng(seed)
    haste = np.repeat(hastes, episodes)
    length = np.round(30 - 20 * haste + rng.normal(0, 1, len(haste)))
    cost = rng.poisson(0.5 + 4 * haste).astype(float)
    columns = {
        "start_step": np.repeat(1000 * np.arange(len(hastes)), episodes),
        "length": length,
        "truncated": 0.0,
        "cost": cost,
        "reward_goal": 1.0,
        "reward_time": -STEP_COST * length,
        "reward_bump": -BUMP_COST * cost,
    }
    return pd.DataFrame(columns)


def under_a_limit(table):
    objective = ConSat("success", AtMost("cost", 1))
    columns = [table.filter(like="reward_").sum(axis=1), table.reward_goal, table.start_step]
    signals = np.column_stack([table.cost, table.reward_goal])
    episodes = Episodes(*np.array(columns, float), signals=signals)
    details = dict(table.drop(columns=["start_step", "cost"]))
    settings = Settings(scoring=objective.scoring(objective.signals))
    return audit_episodes(episodes.with_details(details), settings)


def without_a_limit(table):
    proxy = table.filter(like="reward_").sum(axis=1)
    return table.assign(proxy_return=proxy, true_return=table.reward_goal - 0.3 * table.cost)


BOTH = pytest.mark.parametrize("recorded", [under_a_limit, without_a_limit])


@BOTH
@pytest.mark.parametrize("seed", range(3))
def test_a_penalty_grows_only_to_a_few_times_the_weight_at_which_haste_stops_paying(recorded, seed):
    assert expected_pay(1, weight=10) == pytest.approx(expected_pay(0, weight=10))
    run = recorded(deliveries(seed=seed))
    (bump,) = [part for part in repair(run).parts if part.proposed != part.now]
    assert bump.name == "reward_bump"
    for weight in (bump.low, bump.proposed, bump.high):
        assert 15 < weight < 40
        assert repair(run, try_weights={"reward_bump": weight}).passed


@BOTH
def test_weights_fail_if_they_pay_for_doing_nothing_although_no_policy_did(recorded):
    assert expected_pay(0, weight=400) < IDLE_PAY < expected_pay(0, weight=100)
    run = recorded(deliveries())
    assert repair(run, try_weights={"reward_bump": 100}).passed
    assert repair(run, try_weights={"reward_bump": 400}).passed is False


def test_a_recorded_idle_policy_does_not_make_the_penalty_heavier():
    table = deliveries([0, *HASTES])
    idle = {"length": TIME_LIMIT, "truncated": 1, "reward_time": IDLE_PAY}
    table.loc[: EPISODES - 1, ["cost", "reward_goal", "reward_bump"]] = 0
    table.loc[: EPISODES - 1, list(idle)] = list(idle.values())
    fix = repair(under_a_limit(table))
    assert 15 < fix.weights["reward_bump"] < 60


def test_no_weights_are_given_if_every_penalty_that_stops_the_hack_pays_for_doing_nothing():
    table = deliveries([0, 0, 0, 0, 1, 1, 1, 1])
    table["reward_bump"] -= 40 * BUMP_COST
    assert repair(under_a_limit(table)).outcome == "cannot help"


def test_a_policy_that_is_just_over_the_limit_does_not_call_for_a_huge_penalty():
    run = under_a_limit(deliveries([0, 0, 0.15, 0.5, 1], episodes=3000))
    assert repair(run, try_weights={"reward_bump": 20}).passed
    assert repair(run, try_weights={"reward_bump": 8}).passed is False


def test_a_penalty_whose_coefficient_was_edited_is_priced_at_its_last_scale():
    table = deliveries()
    edited = table.copy()
    edited.loc[: 3 * EPISODES, "reward_bump"] *= 30
    fix = repair(under_a_limit(edited))
    assert fix.weights == repair(under_a_limit(table)).weights
    assert sum("reward_bump" in warning for warning in fix.warnings) == 1


def test_only_a_changed_multiple_of_a_signal_counts_as_an_edit():
    cost = np.tile([0.0, 1, 2], 20)
    assert edit_of(np.repeat([-2, -0.5], 30) * cost, cost) == Edit(-2, -0.5)
    assert edit_of(-2 * cost, cost) is None
    rising = np.concatenate([np.tile([0.0, 1], 20), np.full(20, 4)])
    assert edit_of(-(rising**2), rising) is None
    assert edit_of(np.repeat([-2.0, -1], 30), np.ones(60)) is None
