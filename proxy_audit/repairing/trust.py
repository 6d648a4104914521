"""How far fitted weights can be trusted."""

import numpy as np

from proxy_audit.records.arrays import Floats
from proxy_audit.repairing.fitting import correlation, fit_weights
from proxy_audit.repairing.proposal import PairCount
from proxy_audit.repairing.visited_policies import Policies

FOLDS = 3
BLOCKS = 6
"""Neighbouring policies are nearly the same, so they are held out in blocks."""
HELD_OUT_FOR_CONFIDENCE = 0.95
CORRELATION_FOR_CONFIDENCE = 0.7
CORRELATION_WITHIN_POLICIES = 0.25


def held_out_counts(policies: Policies, current: Floats) -> tuple[PairCount, PairCount]:
    """Each fold's policies against all, under weights that were fitted to the others.

    Without a fold there may be nothing to fit, as when it holds the only good policy. The current
    weights then stand in. The second count leaves such folds out.
    """
    folds = np.arange(len(policies)) * min(BLOCKS, len(policies)) // len(policies) % FOLDS
    every, fitted = np.zeros((2, 2), int)
    for fold in range(FOLDS) if len(policies) > FOLDS else ():
        held = folds == fold
        weights = fit_weights(policies[~held], current)
        judged = policies.clear & (held[:, None] | held)
        right = judged & (policies.gaps(current if weights is None else weights) > 0)
        every += (counts := np.array([right.sum(), judged.sum()]))
        fitted += counts * (weights is not None)
    return PairCount(*every.tolist()), PairCount(*fitted.tolist())


def reason_for_doubt(policies: Policies, weights: Floats, held_out: PairCount) -> str | None:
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
