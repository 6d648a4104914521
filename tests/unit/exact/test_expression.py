import numpy as np
import pytest
from hypothesis import example, given, strategies as st

from proxy_audit import AtLeast, AtMost, AuditError, ConSat, LexMax, MaxMin, MaxSat, Utility, exact

TWO = exact.examples.two_state().mdp
BANDIT = exact.FiniteMDP([[[1], [1], [1]]], [1], 0.5)
A = [[2, 0], [0, 0]]
B = [[0, 0], [0, 2]]
UP = [[0, 0.5, 1]]
DOWN = [[1, 0.5, 0]]


@pytest.mark.parametrize(
    ("mdp", "objective", "ranks", "scalar", "weighted"),
    [
        (TWO, LexMax(A, B), (3, 2, 0, 1), True, True),
        (TWO, MaxMin(A, B), (0, 1, 0, 0), False, False),
        (TWO, MaxSat(AtLeast(A, 2), AtLeast(B, 2)), (1, 2, 0, 1), True, True),
        (TWO, MaxSat(AtLeast(A, 3), AtLeast(B, 3)), (1, 0, 0, 1), False, False),
        (TWO, ConSat(B, AtLeast(A, 0)), (0, 1, 0, 2), True, True),
        (TWO, ConSat(B, AtLeast(A, 1)), (1, 2, 0, 0), False, False),
        (BANDIT, LexMax(UP, DOWN), (0, 1, 2), True, True),
        (BANDIT, MaxMin(UP, DOWN), (0, 1, 0), True, False),
        (BANDIT, MaxSat(AtLeast(UP, 1), AtMost(UP, 1)), (0, 1, 0), True, False),
        (BANDIT, ConSat(DOWN, AtLeast(UP, 1)), (0, 2, 1), True, False),
    ],
)
def test_on_deterministic_policies(mdp, objective, ranks, scalar, weighted):
    found = exact.express(mdp, objective, "deterministic")
    assert (found.ranks, found.expressible, found.weights is not None) == (ranks, scalar, weighted)
    if scalar:
        values = [mdp.value(found.reward, p) for p in np.ndindex((mdp.actions,) * mdp.states)]
        assert tuple(np.unique(np.round(values, 8), return_inverse=True)[1]) == ranks
    else:
        assert not exact.express(mdp, objective, list(found.counterexample)).expressible


@pytest.mark.parametrize(
    ("objective", "like"),
    [
        (MaxMin([[0, 1, 1]], [[-0.5, 1.5, 1.5]]), [[0, 1, 1]]),
        (ConSat([[1, 0, 0.5]], AtLeast(UP, -1)), [[1, 0, 0.5]]),
        (ConSat([[1, 0, 0.5]], AtMost(UP, -1)), DOWN),
        (LexMax(UP, DOWN), UP),
        (exact.WeightedSum([UP, DOWN], [1, 2]), DOWN),
        (MaxMin(UP, DOWN), None),
        (ConSat([[0, 0, 1]], AtLeast([[0, 1, 1]], 2)), None),
    ],
)
def test_the_cases_that_the_printed_theorems_miss(objective, like):
    found = exact.express(BANDIT, objective)
    assert found.expressible == (like is not None)
    if like is not None:
        assert exact.compare(BANDIT, like, found.reward).equivalent


@given(st.integers(0, 10**6), st.integers(-2, 6))
@example(0, 1)  # In this case the second reward is all zeros.
@pytest.mark.parametrize("kind", ["LexMax", "MaxMin", "MaxSat", "ConSat"])
@pytest.mark.slow
def test_over_all_policies_the_reward_or_the_counterexample_holds(kind, seed, threshold):
    rng = np.random.default_rng(seed)
    mdp = BANDIT if seed % 2 else TWO
    a, b, c = rng.integers(0, 3, (3, *mdp.shape))
    objective = {
        "LexMax": LexMax(a, b),
        "MaxMin": MaxMin(a, b + threshold / 4, c),
        "MaxSat": MaxSat(AtLeast(a, threshold), AtMost(b, 4)),
        "ConSat": ConSat(b, AtLeast(a, threshold)),
    }[kind]
    found = exact.express(mdp, objective)
    if found.expressible:
        sample = [
            *rng.dirichlet(np.ones(mdp.actions), (12, mdp.states)),
            *np.ndindex((mdp.actions,) * mdp.states),
        ]
        values = np.round([mdp.value(found.reward, policy) for policy in sample], 9)
        _, ranks = np.unique(values, return_inverse=True)
        assert tuple(ranks) == exact.express(mdp, objective, sample).ranks
    elif kind == "LexMax":
        one, two = found.counterexample
        assert mdp.value(a, one) == pytest.approx(mdp.value(a, two))
        assert mdp.value(b, one) < mdp.value(b, two)
    else:
        assert not exact.express(mdp, objective, list(found.counterexample)).expressible


@pytest.mark.parametrize(
    ("utility", "best"),
    [
        (("exponential", 0.25), -0.174377674459),
        (("isoelastic", 0.5), 5.290001699017),
        (("logarithmic", 1), 1.944775074788),
        (("quadratic", 1 / 32), 5.465277777778),
    ],
)
def test_utilities(utility, best):
    reward = Utility([[1, 4], [3, 2]], *utility)
    assert exact.expected_utility(TWO, reward)[2] == pytest.approx(best, abs=1e-11)
    assert exact.express(TWO, reward, "deterministic").expressible
    funnel = exact.FiniteMDP(np.eye(3)[[[2, 2], [1, 1], [1, 1]]], [0.5, 0.5, 0], 0.5)
    found = exact.express(funnel, Utility([[6, 1], [4, 3], [8, 3]], *utility), "deterministic")
    assert found.ranks == (7, 6, 5, 3, 4, 1, 2, 0)
    assert len(found.counterexample) >= 4
    coin = exact.FiniteMDP([[[1], [1]]], [1], 0.5)
    assert not exact.express(coin, Utility([[1, 2]], *utility)).expressible


def test_a_pure_shaping_reward_has_a_reward_for_its_utility():
    found = exact.express(TWO, Utility([[0.5, 0], [1.5, 1]], "logarithmic"))
    assert TWO.expected(found.reward).ravel() == pytest.approx(
        [0, -0.34657359028, 0.69314718056, 0.34657359028]
    )


def test_expected_utility_of_a_stochastic_policy():
    coin = exact.FiniteMDP([[[1], [1]]], [1], 0.5)  # The return will be uniform on [2, 4].
    (value,) = exact.expected_utility(coin, Utility([[1, 2]], "logarithmic"), [[[0.5, 0.5]]])
    assert value == pytest.approx(3 * np.log(2) - 1, abs=1e-12)
    with pytest.raises(AuditError, match=r"logarithmic.* -\d"):
        exact.expected_utility(coin, Utility([[-1, 2]], "logarithmic"))


@pytest.mark.parametrize("policies", ["all", "deterministic"])
def test_a_modal_reward(policies):
    one = exact.FiniteMDP(np.eye(3)[[[1, 2], [1, 0], [2, 2]]], [1, 0, 0], 0.5)
    two = exact.FiniteMDP(np.eye(3)[[[1, 2], [1, 1], [2, 0]]], [1, 0, 0], 0.5)

    def can_return(mdp):
        return np.broadcast_to(mdp.can_reach(0), (3, 2, 3))

    both = exact.express_modal([one, two], can_return, policies)
    assert [own.tolist() for own in both.per_environment] == [
        [[1, 0], [1, 1], [0, 0]],
        [[0, 1], [0, 0], [1, 1]],
    ]
    assert not both.expressible
    assert both.conflicting == (0, 1)
    alone = exact.express_modal([one], can_return, policies)
    assert exact.compare(one, can_return(one), alone.reward, policies).equivalent
