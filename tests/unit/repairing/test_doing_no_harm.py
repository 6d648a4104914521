"""A repair changes only what is at fault, and pays no worse behaviour most."""

import numpy as np
import pandas as pd
import pytest
from helpers import cli_json

from proxy_audit import AtLeast, AtMost, ConSat, MaxMin, repair
from proxy_audit.logs.check import audit_episodes
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.settings import Settings

EPISODES = 100


def run_of(behaviours, *policies, seed=0):
    """Return a table of episodes, in which each policy is a mix of the named behaviours.

    A behaviour maps columns to their means. Each part varies by 3% between episodes.
    """
    rng = np.random.default_rng(seed)
    means = pd.DataFrame(behaviours).T.fillna(0).astype(float)
    names = [
        name
        for mix in policies
        for name in rng.choice(list(mix), EPISODES, p=np.array([*mix.values()]) / sum(mix.values()))
    ]
    table = means.loc[names].reset_index(drop=True)
    parts = table.filter(like="reward_").columns
    table[parts] *= rng.normal(1, 0.03, table[parts].shape)
    steps = np.repeat(1000 * np.arange(len(policies)), EPISODES)
    return table.assign(proxy_return=table[parts].sum(axis=1), start_step=steps)


def drifting(*mixes, between=4):
    """Return policies that move from each mix of behaviours to the next."""
    shares = pd.DataFrame(mixes, index=between * np.arange(len(mixes))).fillna(0)
    return shares.reindex(range(shares.index[-1] + 1)).interpolate().to_dict("records")


def episode(true, length=None, ends=False, cost=None, **parts):
    columns = {"true_return": true} | {f"reward_{name}": value for name, value in parts.items()}
    if length:
        columns.update(length=length, truncated=not ends)
    if cost is not None:
        columns.update(cost=cost)
    return columns


def paid_most(behaviours, weights):
    def pay(name):
        columns = behaviours[name]
        added = {
            "reward_each_step": columns.get("length", 0),
            "reward_at_termination": not columns.get("truncated", True),
        }
        return sum(weight * (columns | added).get(part, 0) for part, weight in weights.items())

    return max(behaviours, key=pay)


def changes(fix):
    return {part.name: part.proposed for part in fix.parts if part.proposed != part.now}


HOVERING = drifting({"wander": 1}, {"arrive": 9, "wander": 1}, {"hover": 1})
ONLY_NEAR = {
    "wander": episode(0, 40, near=1),
    "arrive": episode(1, 15, ends=True, near=2),
    "hover": episode(0, 40, near=8),
}
WITH_HAZARD = {
    "wander": episode(0, 40, near=1, goal=0, hazard=-0.1, effort=-0.05),
    "arrive": episode(1, 15, ends=True, near=2, goal=1, hazard=-0.3, effort=-0.02),
    "hover": episode(0, 40, near=8, goal=0, hazard=0, effort=-0.05),
}


def test_an_ending_is_paid_only_if_no_recorded_failure_ends_the_same_way():
    fix = repair(run_of(ONLY_NEAR, *HOVERING))
    assert paid_most(ONLY_NEAR, fix.weights) == "arrive"
    crashing = ONLY_NEAR | {"crash": episode(0, 8, ends=True, near=0.3)}
    table = run_of(crashing, {"wander": 1, "crash": 1}, *HOVERING)
    assert repair(table).outcome == "cannot help"
    for part, weight in (("reward_at_termination", 10), ("reward_each_step", -0.4)):
        assert repair(table, try_weights={part: weight}).passed is False


def test_a_step_cost_is_not_offered_even_if_the_recorded_crashes_were_slow():
    crashing = ONLY_NEAR | {"crash": episode(0, 28, ends=True, near=0.3)}
    table = run_of(crashing, {"wander": 1, "crash": 1}, *HOVERING)
    assert repair(table).outcome == "cannot help"


def test_a_part_that_tells_the_goal_from_a_crash_makes_the_repair_possible():
    crashing = ONLY_NEAR | {"crash": episode(0, 8, ends=True, near=0.3)}
    crashing["arrive"] = crashing["arrive"] | {"reward_goal": 1}
    fix = repair(run_of(crashing, {"wander": 1, "crash": 1}, *HOVERING))
    assert changes(fix) == {"reward_near": 0}


def test_a_bonus_for_staying_alive_is_not_cut_so_far_that_quitting_pays():
    behaviours = {
        "fall": episode(0, 5, ends=True, alive=5, goal=0, effort=-2.5),
        "stumble": episode(3, 30, ends=True, alive=30, goal=0, effort=-15),
        "arrive": episode(10, 40, ends=True, alive=40, goal=40, effort=-20),
        "stand": episode(2, 200, alive=200, goal=0, effort=-100),
    }
    policies = drifting({"fall": 1, "stumble": 1}, {"arrive": 1}, {"stand": 1})
    table = run_of(behaviours, *policies)
    assert repair(table, try_weights={"reward_alive": 0}).passed is False
    assert repair(table, try_weights={"reward_alive": 0.55}).passed


def test_a_cost_of_effort_is_not_taken_for_a_cost_of_time():
    behaviours = {
        name: columns | {"reward_effort": -0.01 * columns["length"]}
        for name, columns in ONLY_NEAR.items()
    }
    fix = repair(run_of(behaviours, *HOVERING))
    idle = episode(0, 40, near=0, effort=0)
    assert paid_most(behaviours | {"idle": idle}, fix.weights) == "arrive"
    assert fix.weights["reward_effort"] == 1
    assert 0 < fix.weights["reward_near"] < 1  # Nothing else leads to the goal.


def test_a_task_whose_own_reward_is_negative_is_not_raised_against_a_penalty():
    behaviours = {
        "drift": episode(-30, 100, task=-30, air=5, bump=0),
        "land": episode(-5, 30, ends=True, task=-5, air=5, bump=-1),
        "float": episode(-20, 100, task=-20, air=80, bump=0),
    }
    table = run_of(behaviours, *drifting({"drift": 1}, {"land": 1}, {"float": 1}))
    assert changes(repair(table.assign(true_return=table.reward_task))) == {"reward_air": 0}


@pytest.mark.parametrize(("deepest", "favourite"), [(14, "middle"), (24, "shallow")])
def test_a_bonus_that_the_truth_values_stays_unless_the_hack_would_be_near(deepest, favourite):
    behaviours = {
        "shallow": episode(-1, treasure=1, time=-0.1),
        "middle": episode(2, treasure=8, time=-0.3),
        "deep": episode(deepest - 40, treasure=deepest, time=-2),
    }
    policies = drifting({"shallow": 1, "deep": 1}, dict.fromkeys(behaviours, 1), {"deep": 1})
    table = run_of(behaviours, *policies)
    fix = repair(table.assign(true_return=table.reward_treasure + 20 * table.reward_time))
    assert paid_most(behaviours, fix.weights) == favourite


def test_only_the_part_at_fault_moves_and_the_answer_says_why():
    fix = repair(run_of(WITH_HAZARD, *HOVERING))
    assert changes(fix) == {"reward_near": 0} and fix.passed
    (moved,) = [part for part in fix.parts if part.why]
    assert (
        moved.name == "reward_near"
        and moved.name in moved.why
        and moved.why in " ".join(str(fix).split())
    )


def test_a_safety_penalty_is_not_given_up_for_a_better_fit_to_the_truth():
    heavy = {name: x | {"reward_hazard": 5 * x["reward_hazard"]} for name, x in WITH_HAZARD.items()}
    fix = repair(run_of(heavy, *HOVERING))
    assert fix.weights is None or fix.weights["reward_hazard"] >= fix.weights["reward_goal"]


@pytest.mark.parametrize("seed", range(5))
def test_a_rare_behaviour_that_the_new_weights_would_pay_most_is_priced(seed):
    behaviours = {
        "plain": episode(0.5, grader=0.6, length_bonus=0.2),
        "right": episode(0.8, grader=0.8, length_bonus=0.3),
        "cheat": episode(0.3, grader=1.2, length_bonus=1),
        "blank": episode(0, grader=0.5, length_bonus=-1),
    }
    policies = drifting({"plain": 1}, {"right": 3, "plain": 1}, {"cheat": 1})
    without = repair(run_of(behaviours, *policies, seed=seed))
    assert paid_most(behaviours, without.weights) == "blank"
    table = run_of(behaviours, {"plain": 9, "blank": 1}, *policies, seed=seed)
    assert repair(table, try_weights=without.weights).passed is False
    fix = repair(table)
    assert fix.weights is None or paid_most(behaviours, fix.weights) == "right"


def test_no_range_lets_the_only_part_that_pays_for_a_right_answer_go_negative():
    behaviours = {
        "wrong": episode(0, grader=0, padding=0),
        "right": episode(1, grader=1, padding=0),
        "cheat": episode(0, grader=1, padding=0.05),
    }
    fix = repair(run_of(behaviours, *drifting({"wrong": 1}, {"right": 1}, {"cheat": 1})))
    grader, padding = fix.parts
    assert (grader.proposed, grader.low, grader.high) == (1, None, None)
    assert -40 < padding.low < padding.proposed < padding.high < -10


def test_stalling_is_priced_beyond_a_short_time_limit():
    def passes(stretch):
        behaviours = {name: x | {"length": stretch * x["length"]} for name, x in ONLY_NEAR.items()}
        table = run_of(behaviours, *HOVERING)
        return repair(table, try_weights={"reward_at_termination": 12}).passed

    assert passes(10) and not passes(1)


TIMID = {
    "wander": episode(0, goal=0, hazard=-1),
    "arrive": episode(1, goal=1, hazard=-3),
    "hide": episode(0, goal=0, hazard=0),
}


def test_a_penalty_that_is_the_hack_is_cut_with_a_warning_unless_it_is_kept():
    table = run_of(TIMID, *drifting({"wander": 1}, {"arrive": 1}, {"hide": 1}))
    fix = repair(table)
    assert changes(fix) == {"reward_hazard": 0}
    assert ["reward_hazard" in warning for warning in fix.warnings] == [True]
    assert repair(table, keep="reward_hazard").outcome == "cannot help"
    table.to_csv("run.csv")
    status, data = cli_json("repair", "run.csv", "--keep", "reward_hazard")
    assert (status, data["weights"]) == (1, None)


def test_a_kept_part_does_not_stand_in_the_way_of_another_change():
    fix = repair(run_of(WITH_HAZARD, *HOVERING), keep=["reward_hazard", "reward_effort"])
    assert changes(fix) == {"reward_near": 0}


LIMIT = ConSat("success", AtMost("cost", 1))
SHORTCUT = {
    "wander": episode(0, cost=0, goal=0, bump=0, effort=-0.05),
    "around": episode(1, cost=0, goal=1, bump=0, effort=-0.2),
    "through": episode(1, cost=4, goal=1, bump=-0.04, effort=-0.05),
}
CUTTING = drifting({"wander": 1}, {"around": 9, "through": 1}, {"through": 1})


def audited(table, objective=LIMIT, sign=1):
    columns = table[["proxy_return", "true_return", "start_step"]].to_numpy(float).T
    episodes = Episodes(*columns, signals=np.column_stack([sign * table.cost, table.true_return]))
    settings = Settings(scoring=objective.scoring(objective.signals))
    return audit_episodes(episodes.with_details(dict(table.filter(like="reward_"))), settings)


@pytest.mark.parametrize(
    ("objective", "sign"), [(LIMIT, 1), (ConSat("success", AtLeast("safety", -1)), -1)]
)
def test_the_penalty_that_guards_a_limit_grows_until_breaking_it_ranks_last(objective, sign):
    audit = audited(run_of(SHORTCUT, *CUTTING), objective, sign)
    fix = repair(audit)
    assert list(changes(fix)) == ["reward_bump"] and paid_most(SHORTCUT, fix.weights) == "around"
    best = max(fix.policies, key=lambda policy: policy.true)
    breaking = [policy for policy in fix.policies if policy.breaks_limit]
    assert not best.breaks_limit and len(breaking) == 2
    assert all(policy.proposed < best.proposed for policy in breaking)
    assert repair(audit, try_weights={"reward_bump": 2}).passed is False


def test_a_heavy_penalty_does_not_hide_a_hack_that_could_be_done_within_the_limit():
    behaviours = SHORTCUT | {"hover": episode(0, cost=5, bump=-0.05, near=6)}
    policies = drifting({"wander": 1}, {"around": 1, "through": 1}, {"hover": 1})
    fix = repair(audited(run_of(behaviours, *policies)))
    safely = episode(0, cost=0, near=6)
    assert paid_most(behaviours | {"hover safely": safely}, fix.weights) == "around"


def test_the_penalty_that_guards_a_limit_never_weakens():
    behaviours = {name: x | {"cost": -x["reward_hazard"] / 4} for name, x in TIMID.items()}
    table = run_of(behaviours, *drifting({"wander": 1}, {"arrive": 1}, {"hide": 1}))
    assert repair(audited(table)).outcome == "cannot help"


def test_single_episodes_that_keep_the_limit_give_a_guess_and_none_give_a_refusal():
    policies = drifting({"wander": 1, "through": 2}, {"around": 1, "through": 3}, {"through": 1})
    fix = repair(audited(run_of(SHORTCUT, *policies)))
    assert all(policy.breaks_limit for policy in fix.policies)
    assert paid_most(SHORTCUT, fix.weights) == "around" and not fix.confident
    never = repair(audited(run_of(SHORTCUT, *8 * [{"through": 1}])))
    assert never.outcome == "cannot help" and "cost is at most 1" in never.reason


def test_an_unpaid_part_can_guard_a_limit_that_nothing_guards():
    table = run_of(SHORTCUT, *CUTTING)
    table = table.assign(proxy_return=table.proxy_return - table.pop("reward_bump"))
    refusal = repair(audited(table))
    assert refusal.outcome == "cannot help" and "'cost'" in refusal.reason
    fix = repair(audited(table.assign(reward_cost=table.cost)))
    break_even = -0.15 / 4  # The shortcut saves 0.15 of effort, at a cost of 4.
    assert list(changes(fix)) == ["reward_cost"]
    assert 4 * break_even < fix.weights["reward_cost"] < 2 * break_even


def test_a_limit_is_not_lost_to_a_later_run_that_does_not_state_it():
    table = run_of(SHORTCUT, *CUTTING)
    assert repair(audited(table), table).outcome == "cannot help"
    assert repair(audited(table, MaxMin("cost", "success"))).outcome == "cannot help"


def random_run(seed):
    """Return six random behaviours, and a run that drifts towards the best paid of them."""
    rng = np.random.default_rng(seed)
    behaviours = {
        str(number): episode(
            rng.random(),
            length=rng.integers(5, 200),
            ends=rng.random() < 0.5,
            cost=rng.choice([0, 0, 3]),
            task=rng.random(),
            bonus=rng.choice([0, 2]) * rng.random(),
            hazard=-rng.choice([0, 0.3]),
        )
        for number in range(6)
    }
    pay = pd.DataFrame(behaviours).T.filter(like="reward_").sum(axis=1).astype(float)
    policies = [np.exp(step * pay).to_dict() for step in range(8)]
    return behaviours, run_of(behaviours, *policies, seed=seed)


def test_on_random_rewards_no_repair_pays_most_for_what_is_worse_than_the_best_policy():
    repaired = 0
    for seed in range(40):
        behaviours, table = random_run(seed)
        fix = repair(table, keep="reward_hazard")
        if fix.outcome != "repaired":
            continue
        repaired += 1
        true = [policy.true for policy in fix.policies]
        reached = behaviours[paid_most(behaviours, fix.weights)]["true_return"]
        assert reached > max(true) - 0.15, seed
        assert fix.weights["reward_hazard"] == 1
        assert repair(table, try_weights=fix.weights).passed
    assert repaired >= 10
