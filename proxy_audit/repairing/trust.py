"""This module judges how far fitted reward weights can be trusted, mainly by cross-validation."""

import numpy as np

from proxy_audit.records.arrays import Floats
from proxy_audit.repairing.fitting import correlation, fit_weights
from proxy_audit.repairing.proposal import PairCount
from proxy_audit.repairing.visited_policies import Policies

FOLDS = 3
"""Cross-validation fits the weights this many times, each time without one fold of the policies."""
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


def held_out_counts(policies: Policies, current: Floats) -> tuple[PairCount, PairCount]:
    """Cross-validate the fit, and return two counts of the pairs of policies that it ranks rightly.

    For each fold, weights are fitted to the policies outside the fold. They are judged on every
    pair with at least one policy in the fold. A fit may find no weights, as when the fold holds the
    only good policy. The first count judges such a fold by the `current` weights, and the second
    count leaves the fold out.
    """
    if len(policies) <= FOLDS:
        return PairCount(0, 0), PairCount(0, 0)
    blocks = np.arange(len(policies)) * min(BLOCKS, len(policies)) // len(policies)
    folds = blocks % FOLDS
    in_all_folds = np.zeros(2, int)
    in_fitted_folds = np.zeros(2, int)
    for fold in range(FOLDS):
        held = folds == fold
        weights = fit_weights(policies[~held], current)
        judged = policies.clear & (held[:, None] | held)
        right = judged & (policies.gaps(current if weights is None else weights) > 0)
        counts = np.array([right.sum(), judged.sum()])
        in_all_folds += counts
        if weights is not None:
            in_fitted_folds += counts
    return PairCount(*in_all_folds.tolist()), PairCount(*in_fitted_folds.tolist())


def reason_for_doubt(policies: Policies, weights: Floats, held_out: PairCount) -> str | None:
    """Return why the fitted weights are only a guess, or None if the evidence for them is good."""
    truth = np.append(np.zeros_like(weights), 1)
    reward = np.append(weights, 0)
    follows = correlation(policies.products(), reward, truth)
    within = policies.products(0)
    if not policies.clear.any():
        return "no two policies clearly differ in true return, so it was fitted to single episodes"
    if not held_out.pairs:
        return "there are too few policies to hold any out"
    if held_out.right < HELD_OUT_FOR_CONFIDENCE * held_out.pairs:
        return "policies that were held out of the fit were often ranked wrongly"
    if follows < CORRELATION_FOR_CONFIDENCE:
        return f"the new reward follows the truth only loosely (a correlation of {follows:.2f})"
    if within[-1, -1] and correlation(within, reward, truth) < CORRELATION_WITHIN_POLICIES:
        return (
            "the new reward hardly pays a policy's better episodes more, so its parts may only "
            "happen to drift with the truth"
        )
    return None
