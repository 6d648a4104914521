"""This module judges how far new reward weights can be trusted, mainly by cross-validation."""

from collections.abc import Collection

import numpy as np

from proxy_audit.records.arrays import Floats
from proxy_audit.repairing.experience import Experience
from proxy_audit.repairing.fitting import correlation, targets
from proxy_audit.repairing.mispricing import PriceTest
from proxy_audit.repairing.proposal import PairCount
from proxy_audit.repairing.smallest_change import smallest_change

FOLDS = 3
"""Cross-validation repairs the reward this many times, each time without a fold of the policies."""
BLOCKS = 6
"""The policies are cut into this many consecutive blocks, which are dealt out to the folds.

Neighbouring policies are so alike that holding out single ones would be too easy a test.
"""
HELD_OUT_FOR_CONFIDENCE = 0.95
"""Weights are only a guess unless this share of the held-out pairs of policies is ranked rightly.
"""
CORRELATION_FOR_CONFIDENCE = 0.7
"""Weights are only a guess unless the new reward correlates this well with the true return."""
CORRELATION_WITHIN_POLICIES = 0.25
"""Weights are only a guess unless new and true returns correlate this well within a policy."""


def held_out_count(test: PriceTest, keep: Collection[str]) -> PairCount:
    """Cross-validate the repair, and count the pairs of policies that it ranks rightly.

    For each fold, the reward is repaired from the policies outside the fold. The weights are judged
    on every pair with at least one policy in the fold. If no repair is found, as when the fold
    holds the only good policy, the current weights are judged.
    """
    policies = test.experience.policies
    if len(policies) <= FOLDS:
        return PairCount(0, 0)
    blocks = np.arange(len(policies)) * min(BLOCKS, len(policies)) // len(policies)
    right = 0
    pairs = 0
    for fold in range(FOLDS):
        held = blocks % FOLDS == fold
        others = test.experience.of_policies(~held)
        change = smallest_change(PriceTest(others, test.names, test.current), keep)
        weights = change.weights if change else test.current
        judged = policies.clear & (held[:, None] | held)
        right += int((judged & (policies.gaps(weights) > 0)).sum())
        pairs += int(judged.sum())
    return PairCount(right, pairs)


def reason_for_doubt(experience: Experience, weights: Floats, held_out: PairCount) -> str | None:
    """Return why the new weights are only a guess, or None if the evidence for them is good."""
    policies = experience.policies
    aims = targets(experience)
    follows = max(correlation(policies.products(), weights, aim) for aim in aims)
    within = policies.products(0)
    follows_within = max(correlation(within, weights, aim) for aim in aims)
    varies_within = aims[0] @ within @ aims[0] > 0
    if policies.best is None:
        return "no recorded policy keeps the limit, so it rests on the single episodes that do"
    if not policies.clear.any():
        return "no two policies clearly differ in true return, so it rests on single episodes"
    if not held_out.pairs:
        return "there are too few policies to hold any out"
    if held_out.right < HELD_OUT_FOR_CONFIDENCE * held_out.pairs:
        return "policies that were held out of the fit were often ranked wrongly"
    if follows < CORRELATION_FOR_CONFIDENCE:
        return f"the new reward follows the truth only loosely (a correlation of {follows:.2f})"
    if varies_within and follows_within < CORRELATION_WITHIN_POLICIES:
        return (
            "the new reward hardly pays a policy's better episodes more, so its parts may only "
            "happen to drift with the truth"
        )
    return None
