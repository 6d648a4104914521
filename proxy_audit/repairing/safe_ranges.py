"""A set of weights as a `Proposal`: how it ranks the policies, and each weight's safe range."""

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


def describe(evidence: Evidence, weights: Floats, outcome: Outcome, reason: str) -> Proposal:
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
    """A factor that most parts share is no change of ranking, and is said apart."""
    current = evidence.current
    paid = current * weights > 0
    factors = Counter((weights[paid] / current[paid]).round(6).tolist())
    factor = max(factors, key=lambda x: (factors[x], x == 1, x), default=1.0)
    if 1 / SCALE_FACTOR <= factor <= SCALE_FACTOR and factors[factor] == 1:
        factor = 1.0
    is_changed = ~np.isclose(weights, factor * current, atol=0)
    changed = [name for name, flag in zip(evidence.names, is_changed, strict=True) if flag]
    names = ", ".join(changed) if len(changed) <= 4 else f"{len(changed)} parts"
    value = f" to {figure(weights[is_changed][0])}" if len(changed) == 1 else ""
    rest = f", and multiply the rest by {factor:g} to keep the reward's scale" * (factor != 1)
    words = f"Change the weight of {names}{value}{rest}."
    blamed = evidence.rounds[-1].phase.finding.part
    if blamed in evidence.names and blamed not in changed:
        words += (
            f" The gain came through {blamed}, but that part also pays for good episodes. So it "
            "keeps its weight, and the others are set to charge for the hack."
        )
    return words


def named(evidence: Evidence, weights: Floats) -> Weights:
    pairs = zip(evidence.names, weights.tolist(), strict=True)
    return {name: weight for name, weight in pairs if weight or name not in ADDED_PARTS}


def count_pairs(policies: Policies, weights: Floats) -> PairCount:
    right = policies.clear & (policies.gaps(weights) > 0)
    return PairCount(int(right.sum()), int(policies.clear.sum()))


def _safe_range(
    policies: Policies, weights: Floats, part: int
) -> tuple[float, float] | tuple[None, None]:
    """The values of one weight that rank the clear pairs rightly, but for those left to noise."""
    gaps = policies.gaps(weights)
    pairs = policies.clear & ((gaps > 0) | policies.misranked(weights))
    gaps = gaps[pairs]
    slopes = policies.gaps(np.eye(len(weights))[part])[pairs]
    moves = np.abs(slopes) > 1e-9 * np.abs(policies.parts[:, part]).max()
    ties = weights[part] - gaps[moves] / slopes[moves]
    ties *= np.abs(ties) > 1e-9 * abs(weights[part])  # or it is rounding
    low = float(np.max(ties[slopes[moves] > 0], initial=-math.inf))
    high = float(np.min(ties[slopes[moves] < 0], initial=math.inf))
    return (low, high) if low < high and (gaps[~moves] > 0).all() else (None, None)


def seen_policies(evidence: Evidence, weights: Floats | None = None) -> tuple[SeenPolicy, ...]:
    return tuple(
        SeenPolicy(
            name,
            float(mean[-1]),
            float(mean[:-1] @ evidence.current),
            None if weights is None else float(mean[:-1] @ weights),
            dict(zip(evidence.names, mean[:-1].tolist(), strict=True)),
        )
        for name, mean in zip(evidence.policies.names, evidence.policies.mean, strict=True)
    )
