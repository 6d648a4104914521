"""This module describes a set of weights: how it ranks the policies, and what it changes.

It also finds each weight's safe range, within which the policies stay in the order of their true
returns. A part is one named term of the reward.
"""

import math
from collections import Counter

import numpy as np

from proxy_audit.records.arrays import Floats
from proxy_audit.records.figures import figure
from proxy_audit.records.weights import ADDED_PARTS, Weights
from proxy_audit.repairing.evidence import Evidence
from proxy_audit.repairing.fitting import SCALE_FACTOR
from proxy_audit.repairing.proposal import Outcome, PairCount, PartWeight, Proposal, SeenPolicy
from proxy_audit.repairing.visited_policies import Policies

_MOST_NAMED = 4
"""The advice names at most this many parts to reweight. If there are more, it counts them."""


def describe(evidence: Evidence, weights: Floats, outcome: Outcome, reason: str) -> Proposal:
    """Return a proposal of these weights, with their safe ranges and how they rank the policies."""
    policies = evidence.policies
    current = evidence.current
    parts = [
        PartWeight(name, float(now), float(new), *_safe_range(policies, weights, index))
        for index, (name, now, new) in enumerate(zip(evidence.names, current, weights, strict=True))
        if name not in ADDED_PARTS or now or new
    ]
    return Proposal(
        outcome,
        reason,
        named(evidence, weights),
        parts=tuple(parts),
        policies=seen_policies(evidence, weights),
        before=count_pairs(policies, current),
        after=count_pairs(policies, weights),
    )


def changes_in_words(evidence: Evidence, weights: Floats) -> str:
    """Return a sentence or two that tell the user which weights to change.

    If most weights are multiplied by the same factor, those parts are not listed as changed. The
    text then says to multiply the rest by that factor.
    """
    factor = _common_factor(evidence.current, weights)
    is_changed = ~np.isclose(weights, factor * evidence.current, atol=0)
    changed = [name for name, flag in zip(evidence.names, is_changed, strict=True) if flag]
    names = ", ".join(changed) if len(changed) <= _MOST_NAMED else f"{len(changed)} parts"
    words = f"Change the weight of {names}"
    if len(changed) == 1:
        words += f" to {figure(weights[is_changed][0])}"
    if factor != 1:
        words += f", and multiply the rest by {factor:g} to keep the reward's scale"
    words += "."
    blamed = evidence.rounds[-1].phase.finding.part
    if blamed in evidence.names and blamed not in changed:
        words += (
            f" The gain came through {blamed}, but that part also pays for good episodes. So it "
            "keeps its weight, and the others are set to charge for the hack."
        )
    return words


def _common_factor(current: Floats, weights: Floats) -> float:
    """Return the most common ratio of a part's new weight to its current weight.

    If only one part has that ratio, and it is within a factor of `SCALE_FACTOR` of 1, the result is
    1. Such a ratio is a change to that part, and not a rescaling of the whole reward.
    """
    keeps_sign = current * weights > 0
    counts = Counter((weights[keeps_sign] / current[keeps_sign]).round(6).tolist())
    factor = max(counts, key=lambda each: (counts[each], each == 1, each), default=1.0)
    if 1 / SCALE_FACTOR <= factor <= SCALE_FACTOR and counts[factor] == 1:
        return 1.0
    return factor


def named(evidence: Evidence, weights: Floats) -> Weights:
    """Return the weights as a dict by part name.

    The reweighting wrapper can add a reward for each step and one at termination. These two parts
    are left out if their weight is 0.
    """
    pairs = zip(evidence.names, weights.tolist(), strict=True)
    return {name: weight for name, weight in pairs if weight or name not in ADDED_PARTS}


def count_pairs(policies: Policies, weights: Floats) -> PairCount:
    """Count the pairs of policies that clearly differ, and those that the weights rank rightly."""
    right = policies.clear & (policies.gaps(weights) > 0)
    return PairCount(int(right.sum()), int(policies.clear.sum()))


def _safe_range(
    policies: Policies, weights: Floats, part: int
) -> tuple[float, float] | tuple[None, None]:
    """Return the lowest and the highest weight of one part that keep the policies in order.

    `part` is the part's index, and the other weights stay fixed. Only pairs of policies whose true
    returns clearly differ count. A pair is ignored if `weights` reverses it by no more than noise.
    Both ends are None if no weight will do.
    """
    gaps = policies.gaps(weights)
    pairs = policies.clear & ((gaps > 0) | policies.misranked(weights))
    gaps = gaps[pairs]
    # Each gap is linear in this part's weight, so one weight makes each pair tie.
    slopes = policies.gaps(np.eye(len(weights))[part])[pairs]
    moves = np.abs(slopes) > 1e-9 * np.abs(policies.parts[:, part]).max()
    ties = weights[part] - gaps[moves] / slopes[moves]
    is_rounding = np.abs(ties) <= 1e-9 * abs(weights[part])
    ties[is_rounding] *= 0
    low = float(np.max(ties[slopes[moves] > 0], initial=-math.inf))
    high = float(np.min(ties[slopes[moves] < 0], initial=math.inf))
    others_are_right = (gaps[~moves] > 0).all()
    if low < high and others_are_right:
        return low, high
    return None, None


def seen_policies(evidence: Evidence, weights: Floats | None = None) -> tuple[SeenPolicy, ...]:
    """Return each policy's true return, and its return under the current and the new weights."""
    policies = evidence.policies
    return tuple(
        SeenPolicy(
            name,
            true=float(true),
            now=float(parts @ evidence.current),
            proposed=None if weights is None else float(parts @ weights),
            parts=dict(zip(evidence.names, parts.tolist(), strict=True)),
        )
        for name, true, parts in zip(policies.names, policies.true, policies.parts, strict=True)
    )
