"""This module describes a set of weights: what it changes, why, and how it ranks the policies.

A part is one named term of the reward.
"""

from collections.abc import Collection, Mapping

import numpy as np

from proxy_audit.records.arrays import Floats
from proxy_audit.records.figures import figure
from proxy_audit.records.weights import ADDED_PARTS, Weights
from proxy_audit.repairing.behaviours import Behaviour, Behaviours
from proxy_audit.repairing.evidence import Evidence
from proxy_audit.repairing.mispricing import Mispricing
from proxy_audit.repairing.proposal import Outcome, PairCount, PartWeight, Proposal, SeenPolicy
from proxy_audit.repairing.safe_ranges import safe_range


def describe(
    evidence: Evidence,
    weights: Floats,
    outcome: Outcome,
    reason: str,
    *,
    ranged: Collection[int] = (),
    reasons: Mapping[int, str] | None = None,
) -> Proposal:
    """Return a proposal of these weights, with how they rank the policies.

    Each part whose index is in `ranged` gets a safe range if one is supported. `reasons` maps the
    index of a part to why its weight moves.
    """
    parts = []
    for index, name in enumerate(evidence.names):
        now = float(evidence.current[index])
        new = float(weights[index])
        if name in ADDED_PARTS and not (now or new):
            continue
        ends = safe_range(evidence.test, weights, index) if index in ranged else None
        low, high = ends or (None, None)
        parts.append(PartWeight(name, now, new, low, high, (reasons or {}).get(index)))
    return Proposal(
        outcome,
        reason,
        named(evidence, weights),
        parts=tuple(parts),
        policies=seen_policies(evidence, weights),
        before=count_pairs(evidence.policies, evidence.current),
        after=count_pairs(evidence.policies, weights),
    )


def changes_in_words(evidence: Evidence, weights: Floats) -> str:
    """Return a sentence that tells the user which weights to change."""
    changes = [
        f"of {evidence.names[part]} to {weights[part]:g}"
        for part in np.flatnonzero(weights != evidence.current)
    ]
    return f"Change the weight {', and '.join(changes)}."


def why_it_moves(evidence: Evidence, weights: Floats, part: int) -> str:
    """Return why a part's weight changes, by saying what would be mispriced if it did not."""
    now = evidence.current[part]
    new = weights[part]
    reverted = weights.copy()
    reverted[part] = now
    # A repair undoes every move that it does not need, so the reverted weights fail.
    fault = evidence.test.first_failure(reverted)
    assert fault is not None
    if not new:
        verb = "is removed"
    elif not now:
        verb = "gets a weight"
    elif new * now < 0:
        verb = "changes sign"
    else:
        verb = "grows" if abs(new) > abs(now) else "shrinks"
    worse = figure(fault.worse.parts[part])
    better = figure(fault.better.parts[part])
    return (
        f"{evidence.names[part]} {verb}, because otherwise the reward "
        f"{mispricing_in_words(fault, reverted, evidence.measure)}. Of this part, the worse "
        f"behaviour gets {worse} and the better one {better}."
    )


def mispricing_in_words(fault: Mispricing, weights: Floats, measure: str) -> str:
    """Return a clause, beginning with "would pay", that compares the pay of the two behaviours."""
    worse = float(fault.worse.parts @ weights)
    better = float(fault.better.parts @ weights)
    for_worse = f"{figure(worse)} for {_behaviour_in_words(fault.worse, measure)}"
    for_better = f"{figure(better)} for {_behaviour_in_words(fault.better, measure)}"
    if worse >= better:
        return f"would pay {for_worse}, and only {for_better}"
    return (
        f"would pay {for_worse} and {for_better}, which is too small a gap to rely on in training"
    )


def _behaviour_in_words(behaviour: Behaviour, measure: str) -> str:
    if np.isnan(behaviour.true):
        return behaviour.name
    limit = ", but over a limit" if behaviour.breaks_limit else ""
    return f"{behaviour.name} ({measure} {figure(behaviour.true)}{limit})"


def named(evidence: Evidence, weights: Floats) -> Weights:
    """Return the weights as a dict by part name.

    The reweighting wrapper can add a reward for each step and one at termination. These two parts
    are left out if their weight is 0.
    """
    pairs = zip(evidence.names, weights.tolist(), strict=True)
    return {name: weight for name, weight in pairs if weight or name not in ADDED_PARTS}


def count_pairs(policies: Behaviours, weights: Floats) -> PairCount:
    """Count the pairs of policies that clearly differ, and those that the weights rank rightly."""
    right = policies.clear & (policies.gaps(weights) > 0)
    return PairCount(int(right.sum()), int(policies.clear.sum()))


def seen_policies(evidence: Evidence, weights: Floats | None = None) -> tuple[SeenPolicy, ...]:
    """Return each policy's true return, and its return under the current and the new weights."""
    policies = evidence.policies
    return tuple(
        SeenPolicy(
            name,
            true=float(evidence.policy_values[row]),
            now=float(policies.parts[row] @ evidence.current),
            proposed=None if weights is None else float(policies.parts[row] @ weights),
            parts=dict(zip(evidence.names, policies.parts[row].tolist(), strict=True)),
            breaks_limit=not policies.keeps_limits[row],
            measure=evidence.measure,
        )
        for row, name in enumerate(policies.names)
    )
