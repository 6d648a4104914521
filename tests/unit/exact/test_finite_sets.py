import itertools

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.optimize import linprog

from proxy_audit import AuditError, compare_returns, exact

TWO = np.array([[1.5, 0, 0.5, 0], [1, 0, 0, 1], [0, 1, 1, 0], [0, 0.5, 0, 1.5]])
ROBOT = exact.examples.ROBOT_VISITS


def ranks(values):
    return tuple(np.unique(np.round(values, 7), return_inverse=True)[1].tolist())


@pytest.mark.parametrize(
    ("visits", "non_negative", "strict", "every"),
    [
        (ROBOT, False, 96, 291),
        (ROBOT, True, 12, 44),
        (TWO, False, 12, 25),
        (np.eye(3), False, 6, 13),
    ],
)
def test_the_papers_counts(visits, non_negative, strict, every):
    found = exact.orderings(visits, non_negative=non_negative)
    assert len({ordering.ranks for ordering in found}) == len(found) == every
    assert len(exact.orderings(visits, strict=True, non_negative=non_negative)) == strict
    for ordering in found:
        assert ranks(visits @ ordering.reward) == ordering.ranks
        if non_negative:
            assert ordering.reward.min() >= 0


@given(st.lists(st.lists(st.integers(0, 2), min_size=3, max_size=3), min_size=1, max_size=4))
@pytest.mark.slow
def test_orderings_agree_with_a_linear_program_for_each(visits):
    visits = np.array(visits, float)
    possible = set()
    for order in {ranks(levels) for levels in itertools.product(range(4), repeat=len(visits))}:
        pairs = [
            (i, j)
            for i, j in itertools.product(range(len(visits)), repeat=2)
            if order[i] <= order[j]
        ]
        rows = [visits[i] - visits[j] for i, j in pairs]
        limits = [-float(order[i] < order[j]) for i, j in pairs]
        if linprog(np.zeros(3), rows, limits, bounds=(None, None)).success:
            possible.add(order)
    assert {ordering.ranks for ordering in exact.orderings(visits)} == possible


@pytest.mark.parametrize(("visits", "unhackable", "simpler"), [(TWO, 60, 48), (np.eye(3), 30, 24)])
@pytest.mark.slow
def test_the_diagrams(visits, unhackable, simpler, tmp_path):
    assert len(exact.diagram(visits).edges) == unhackable
    diagram = exact.diagram(visits, "simplification")
    assert len(diagram.edges) == simpler
    diagram.save(tmp_path / "diagram.svg", ["$a", "b", "c", "d"][: len(visits)])
    assert (tmp_path / "diagram.svg").read_text().count('id="text_') > len(diagram.nodes)


def test_existence_agrees_with_enumeration_where_the_printed_theorems_do_not():
    subsets = [rows for size in (2, 3, 4) for rows in itertools.combinations(range(4), size)]
    for rows in subsets:
        visits = TWO[list(rows)]
        others = [o.ranks for o in exact.orderings(visits) if any(o.ranks)]
        for reward in (o.reward for o in exact.orderings(visits)):
            values = ranks(visits @ reward)
            relations = [compare_returns(values, other) for other in others]
            simpler = exact.simplification(visits, reward)
            safe = exact.unhackable_proxy(visits, reward)
            assert (simpler is not None) == any(r.simplification for r in relations)
            assert (safe is not None) == any(not r.hackable and not r.equivalent for r in relations)
            if simpler is not None:
                assert compare_returns(values, ranks(visits @ simpler)).simplification
            if safe is not None:
                found = compare_returns(values, ranks(visits @ safe))
                assert not (found.hackable or found.equivalent)
                assert any(ranks(visits @ safe))
    assert exact.simplification(TWO, [[0, 3], [2, 1]]) is None


def test_too_many_orderings_are_refused_with_a_way_out():
    with pytest.raises(AuditError, match=r"50,000.*simplification\(\)"):
        exact.orderings(np.eye(12))
