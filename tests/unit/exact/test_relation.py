import itertools
import math

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import sparse
from scipy.optimize import linprog

from proxy_audit import AuditError, exact

TWO = exact.examples.two_state().mdp
TRUE = [[0, 3], [2, 1]]


@st.composite
def problems(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    states = draw(st.integers(1, 4))
    actions = draw(st.integers(2, 3))
    transitions = rng.random((states, actions, states))
    transitions[rng.random(transitions.shape) >= 0.5] = 0
    leads_nowhere = transitions.sum(-1) == 0
    transitions[leads_nowhere, 0] = 1
    transitions /= transitions.sum(-1, keepdims=True)
    gamma = draw(st.sampled_from([0, 0.5, 0.9, 0.99]))
    mdp = exact.FiniteMDP(transitions, np.eye(states)[0], gamma)
    true, proxy = rng.integers(-3, 4, (2, states, actions)).astype(float)
    return mdp, true, proxy


def test_visits_and_returns_of_the_two_state_mdp():
    policies = list(itertools.product((0, 1), repeat=2))
    expected = [[1.5, 0, 0.5, 0], [1, 0, 0, 1], [0, 1, 1, 0], [0, 0.5, 0, 1.5]]
    np.testing.assert_allclose([TWO.visits(p).ravel() for p in policies], expected)
    assert [TWO.value(TRUE, p) for p in policies] == pytest.approx([1, 1, 5, 3])
    assert TWO.value(TRUE, TWO.optimal_policy(TRUE)) == pytest.approx(5)
    assert TWO.advantages(TRUE).ravel() == pytest.approx([-1.5, 1.5, 0.5, -0.5])
    assert TWO.value(TRUE, [[0.5, 0.5], [1, 0]]) == pytest.approx(3.4)


@pytest.mark.parametrize(
    ("proxy", "deterministic", "relation", "loss"),
    [
        ([[0, 3], [2, 2]], False, "hackable", 1.5),
        ([[0, 1], [0, 1]], True, "hackable", 4),
        ([[0, 1], [1, 1]], False, "hackable", 2),
        ([[3, 6], [13, 8]], False, "equivalent", 0),
        ([[1, 1], [1, 1]], False, "trivial", 4),
    ],
)
def test_the_two_state_proxies(proxy, deterministic, relation, loss):
    assert exact.compare(TWO, TRUE, proxy, "deterministic").hackable == deterministic
    found = exact.compare(TWO, true=TRUE, proxy=proxy)
    holding = [kind for kind in ("hackable", "equivalent", "trivial") if getattr(found, kind)]
    assert holding == [relation]
    assert exact.worst_hack(TWO, true=TRUE, proxy=proxy).loss == pytest.approx(loss)


@pytest.mark.parametrize(
    ("true", "proxy", "pairs", "simplification"),
    [
        ((1, 1, 1), (1, 1, 0), 0, False),
        ((1, 1, 1), (1, 0, 0), 1, False),
        ((1, 1.5, 2), (1, 1, 1), 0, True),
        ((1, 1.5, 3), (1, 1, 1), 1, False),
    ],
)
def test_the_cleaning_robot(true, proxy, pairs, simplification):
    robot = exact.examples.cleaning_robot(true, proxy)
    found = exact.compare(robot.mdp, robot.true, robot.proxy, "deterministic")
    assert (found.hacking_pairs, found.simplification) == (pairs, simplification)


def test_frozen_lake():
    mdp, true = exact.from_gymnasium("FrozenLake-v1", 0.95)
    proxy = true + 0.02 * mdp.alive
    assert np.flatnonzero(mdp.terminal).tolist() == [5, 7, 11, 12, 15]
    assert mdp.value(true, mdp.optimal_policy(true)) == pytest.approx(0.180471578397, abs=1e-11)
    assert mdp.value(proxy, mdp.optimal_policy(proxy)) == pytest.approx(0.494905134648, abs=1e-11)
    assert exact.worst_hack(mdp, true, proxy).loss == pytest.approx(0.146731833309, abs=1e-11)
    assert exact.largest_weight(mdp, true, mdp.alive) == pytest.approx(5699 / 133361, abs=1e-11)
    assert exact.largest_weight(mdp, true, true) == math.inf
    with pytest.raises(AuditError, match=r"4\^11 .*policies='all'"):
        exact.compare(mdp, true, proxy, "deterministic")


@pytest.mark.parametrize("name", ["Taxi", "CliffWalking", "FrozenLake8x8"])
def test_a_table_predicts_what_the_env_pays(name):
    newest = next(id_ for id_ in reversed(gym.registry) if id_.startswith(f"{name}-"))
    env = gym.make(newest, max_episode_steps=60)
    mdp, reward = exact.from_gymnasium(env, 0.99)
    policy = mdp.optimal_policy(reward)
    totals = []
    for seed in range(400):
        state, _ = env.reset(seed=seed)
        total = 0
        over = False
        while not over:
            state, paid, terminated, truncated, _ = env.step(int(policy[state].argmax()))
            total += paid
            over = terminated or truncated
        totals.append(total)
    assert mdp.value(reward, policy, horizon=60) == pytest.approx(
        np.mean(totals), abs=np.std(totals) / 5 + 1e-9
    )


@given(problems(), st.floats(-6, 6), st.floats(-6, 6))
def test_scaling_and_shaping_stay_equivalent(problem, power, other_power):
    mdp, true, noise = problem
    shaping = mdp.gamma * noise[:, 0] - noise[:, 0, None, None]
    proxy = 10**power * (true[..., None] + 100 * shaping)
    for policies in ("all", "deterministic"):
        assert exact.compare(mdp, 10**other_power * true, proxy, policies).equivalent
    assert exact.compare(mdp, true, 10**power * (0 * true[..., None] + shaping)).trivial


@given(
    problems(),
    st.sampled_from(
        ["all", "deterministic", exact.NearOptimal(0.01), exact.NearDeterministic(0.98)]
    ),
)
def test_every_witness_is_one(problem, policies):
    mdp, true, proxy = problem
    found = exact.compare(mdp, true, proxy, policies)
    assert found.hackable == (found.witness is not None)
    if found.hackable:
        better, worse = found.witness
        assert mdp.value(true, better) > mdp.value(true, worse)
        assert mdp.value(proxy, better) < mdp.value(proxy, worse)
        if isinstance(policies, exact.NearOptimal):
            assert mdp.value(proxy, better) >= mdp.value(proxy, mdp.optimal_policy(proxy)) - 0.01
        if isinstance(policies, exact.NearDeterministic):
            assert min(better.max(1).min(), worse.max(1).min()) >= 0.98


@given(problems())
@pytest.mark.slow
def test_small_cases_agree_with_brute_force(problem):
    mdp, true, proxy = problem
    policies = list(itertools.product(range(mdp.actions), repeat=mdp.states))
    t = np.array([mdp.value(true, policy) for policy in policies])
    p = np.array([mdp.value(proxy, policy) for policy in policies])
    opposed = (t[:, None] - t > 1e-8) & (p - p[:, None] > 1e-8)
    assert exact.compare(mdp, true, proxy, "deterministic").hacking_pairs == opposed.sum()
    assert mdp.value(true, mdp.optimal_policy(true)) == pytest.approx(t.max())
    mixtures = np.kron(np.eye(2), np.ones(len(t)))
    program = linprog(np.r_[-t, t], [np.r_[p, -p]], [0], mixtures, [1, 1])
    worst = exact.worst_hack(mdp, true, proxy)
    assert worst.loss == pytest.approx(-program.fun, abs=1e-5)
    assert worst.proxy_returns[1] >= worst.proxy_returns[0] - 1e-8
    weight = exact.largest_weight(mdp, true, proxy, 0.8)
    enough = t.max() - 0.2 * abs(t.max()) - 1e-8
    assert t[np.argmax(t + min(weight, 1e5) * 0.999 * p)] >= enough
    if weight != math.inf:
        assert t[np.argmax(t + (weight * 1.001 + 1e-7) * p)] < enough + 2e-8


def test_any_policy_can_be_made_optimal():
    for policy in itertools.product((0, 1), repeat=2):
        assert tuple(TWO.optimal_policy(TWO.reward_making_optimal(policy)).argmax(1)) == policy


@pytest.mark.parametrize(
    ("change", "entry", "value"),
    [
        (
            {"transitions": [[[1, 0], [0, 1]], [[0.5, 0.4], [0, 1]]]},
            "transitions[1][0]",
            "0.9",
        ),
        (
            {"transitions": [[[1, 0], [2, -1]], [[1, 0], [0, 1]]]},
            "transitions[0][1][1]",
            "-1",
        ),
        ({"transitions": [[[1, 0], [0, 1]], [[1, 0], [1]]]}, "transitions[1][1]", "(1,)"),
        (
            {"transitions": [[[1, 0], [0, np.nan]], [[1, 0], [0, 1]]]},
            "transitions[0][1][1]",
            "nan",
        ),
        (
            {"transitions": sparse.csr_array([[1, 0], [0, 1], [0, 0], [0, 1.0]])},
            "transitions[1][0]",
            "0",
        ),
        ({"initial": [1, 0, 0]}, "initial", "(3,)"),
        ({"initial": [0.5, 0.6]}, "initial", "1.1"),
        ({"gamma": 1}, "gamma", "1"),
        ({"proxy": [[0, 1], [np.nan, 0]]}, "proxy[1][0]", "nan"),
        ({"proxy": [0, 1]}, "proxy", "(2,)"),
        ({"policies": [[0, 1], [0, 2]]}, "policies[1][1]", "2"),
    ],
)
def test_bad_input_names_the_entry(change, entry, value):
    given = {
        "transitions": [np.eye(2)] * 2,
        "initial": [1, 0],
        "gamma": 0.5,
        "proxy": TRUE,
        "policies": "all",
    } | change
    with pytest.raises(AuditError) as raised:
        mdp = exact.FiniteMDP(given["transitions"], given["initial"], given["gamma"])
        exact.compare(mdp, TRUE, given["proxy"], given["policies"])
    words = [word.rstrip(".,") for word in str(raised.value).split()]
    assert entry in words
    assert value in words
