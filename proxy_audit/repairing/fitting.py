"""This module chooses new weights for the parts of a reward, which are its named terms.

It estimates the true return as a weighted sum of the parts, moves the current weights most of the
way to that estimate, and then simplifies them.

It does not look for the least change that ranks the policies rightly. Such weights would sit on the
edge of what is safe, and a few policies would hardly pin them down. So the direction comes from a
regression on single episodes.

Throughout, `products` is a covariance matrix of the parts.
"""

import math
from collections.abc import Iterator

import numpy as np

from proxy_audit.exact.feasibility import solve
from proxy_audit.records.arrays import Flags, Floats
from proxy_audit.repairing.visited_policies import Policies
from proxy_audit.stats.regression import Fit, forward_fits, rounded

EMPHASES = 4, 64
"""The regression counts differences between policies this many times as much as those within one.

The factors are tried in this order.
"""
SMALLEST_GAIN = 0.0005
"""A part has to explain this share of the true return's variance to be used."""
NEW_PART = 0.98
"""When the regression picks parts, it discounts a part whose current weight is 0 by this factor.

So a part that is in the reward already wins a tie.
"""
REVERSED_PART = 0.8
"""When the regression picks parts, it discounts a part by this if its weight would flip sign."""
LEAST_BLEND = 0.5
"""The estimated true return has at least this share when it is blended with the current reward.

The minimum is raised if a blend with this share would still misrank a pair of policies.
"""
TOWARDS_ESTIMATE = 0.85
"""This sets the share of the estimated true return when it is blended with the current reward.

The share is `least + TOWARDS_ESTIMATE * (1 - least)`, where `least` is the smallest allowed share.
"""
ALIKE = 0.99
"""Two rewards count as the same only if their policies' mean returns correlate about this well."""
ALIKE_IN_LUCK = 0.95
"""Two rewards count as the same only if they correlate this well over single episodes."""
SCALE_FACTOR = 4
"""The standard deviation of the return stays within this factor of what it was before the repair.
"""


def fit_weights(policies: Policies, current: Floats) -> Floats | None:
    """Return new weights that rank the policies as the true return does.

    The result is None if no such weights are found, or if they are nearly the `current` ones.
    """
    for estimate, products in _estimates(policies, current):
        if policies.misranked(estimate).any():
            continue
        if _serves_as(policies, products, current, estimate):
            return None
        needed = estimate != 0
        weights = _blend(policies, products, current, estimate)
        weights = _fewest_changes(policies, products, current, weights, needed)
        weights = _rescale(policies, current, weights)
        return _round(policies, products, current, weights, needed)
    return None


def correlation(products: Floats, one: Floats, other: Floats) -> float:
    """Return the correlation of two weighted sums, given the covariance matrix of their terms."""
    sizes = _size(products, one) * _size(products, other)
    return float(one @ products @ other / sizes) if sizes else 0.0


def _size(products: Floats, weights: Floats) -> float:
    """Return the standard deviation of a weighted sum, given the covariance matrix of its terms."""
    return float(np.sqrt(np.abs(weights @ products @ weights)))


def _estimates(policies: Policies, current: Floats) -> Iterator[tuple[Floats, Floats]]:
    """Yield weights for the parts whose weighted sum estimates the true return, best guess first.

    Each set of weights is yielded with the parts' covariance matrix that was used to fit it.
    """
    fullest = []
    for emphasis in EMPHASES:
        products = policies.products(emphasis)
        of_parts = products[:-1, :-1]
        agrees = current * products[-1, :-1]
        merit = np.select([agrees > 0, agrees < 0], [1, REVERSED_PART], NEW_PART)
        fits = _significant_fits(policies, products, emphasis, merit)
        if fits:
            fullest.append((fits[-1].coefficients, of_parts))
        for fit in reversed(fits):
            yield fit.coefficients, of_parts
    # If the truth is far from a weighted sum, the same parts may still put the policies in order.
    for estimate, of_parts in fullest:
        ordering = _widest_margin(policies, of_parts, estimate)
        if ordering is not None:
            yield ordering, of_parts


def _significant_fits(
    policies: Policies, products: Floats, emphasis: float, merit: Floats
) -> list[Fit]:
    """Return regressions of the true return on one part, on two parts, and so on.

    Parts are added one at a time, until the next one explains no more than chance would. The test
    is on the squared z-score, which reaches about 2 log n for the best of n useless parts.

    Here `products` is `policies.products(emphasis)`, so it also covers the true return. `merit` has
    a factor for each part, and a part with a higher one is more readily chosen.
    """
    episodes = len(policies) / np.mean(1 / policies.count)
    by_chance = 2 * math.log(len(merit)) + 8
    within, between = policies.within_and_between
    fits = []
    before = Fit(np.zeros(len(merit)), 1.0)
    for fit in forward_fits(products, merit):
        # These two weighted sums are what the new part adds, and what is still unexplained.
        added = np.append(fit.coefficients - before.coefficients, 0)
        rest = np.append(-fit.coefficients, 1)
        added_within = added @ within @ added
        added_between = added @ between @ added
        rest_within = rest @ within @ rest
        rest_between = rest @ between @ rest
        # By chance alone, the covariance of those two sums would have the variance `noise`.
        crossed = rest_within * added_between + rest_between * added_within
        noise = (rest_within * added_within + emphasis**2 * crossed) / episodes
        is_chance = (added_within + emphasis * added_between) ** 2 <= by_chance * noise
        if is_chance or before.unexplained - fit.unexplained <= SMALLEST_GAIN:
            break
        fits.append(fit)
        before = fit
    return fits


def _widest_margin(policies: Policies, products: Floats, estimate: Floats) -> Floats | None:
    """Return weights that put the policies in order of true return, by the widest margin.

    Only pairs whose true returns clearly differ count. Only the parts that `estimate` uses get a
    weight, and the new reward has to correlate positively with that estimate. The result is None if
    there are no such weights.
    """
    used = np.flatnonzero(estimate)
    better, worse = np.nonzero(policies.clear)
    # The parts are whitened, so that the margin does not depend on their units.
    sizes = np.sqrt(products.diagonal()[used])
    lower = np.linalg.cholesky(products[np.ix_(used, used)] / np.outer(sizes, sizes))
    whitening = np.linalg.inv(lower).T / sizes[:, None]
    with_estimate = products @ estimate / _size(products, estimate)
    rises = np.vstack([policies.parts[better] - policies.parts[worse], with_estimate])
    found = solve(rises[:, used] @ whitening, np.empty((0, len(used))))
    if found is None:
        return None
    weights = np.zeros(len(estimate))
    weights[used] = whitening @ found
    return weights


def _blend(policies: Policies, products: Floats, current: Floats, estimate: Floats) -> Floats:
    """Return a mix of the current weights and the estimate of the true return, mostly the estimate.

    Some of the current reward is kept, because it may be what leads a new policy to the goal.
    """
    # Both are scaled to a standard deviation of 1. A reward that never varies becomes 0.
    current = current / (_size(products, current) or math.inf)
    estimate = estimate / (_size(products, estimate) or math.inf)
    now = policies.gaps(current)
    then = policies.gaps(estimate)
    to_fix = policies.clear & (now <= 0) & (then > 0)
    shares_at_tie = -now[to_fix] / (then - now)[to_fix]
    least = np.max(shares_at_tie, initial=LEAST_BLEND)
    share = least + TOWARDS_ESTIMATE * (1 - least)
    return (1 - share) * current + share * estimate


def _serves_as(policies: Policies, products: Floats, simpler: Floats, weights: Floats) -> bool:
    """Return whether the `simpler` weights can stand in for `weights`.

    The two rewards have to be closely correlated. Also, take the pairs of policies that `weights`
    ranks rightly. The smallest gap in return among them must be at least half as wide under
    `simpler`, relative to each reward's standard deviation.
    """
    right = policies.clear & (policies.gaps(weights) > 0)

    def margin(reward: Floats) -> float:
        closest = float(np.min(policies.gaps(reward)[right], initial=math.inf))
        return closest / _size(products, reward)

    over_policies = policies.products(EMPHASES[-1])[:-1, :-1]
    return (
        correlation(products, simpler, weights) >= ALIKE_IN_LUCK
        and correlation(over_policies, simpler, weights) >= ALIKE
        and margin(simpler) >= margin(weights) / 2
    )


def _fewest_changes(
    policies: Policies, products: Floats, current: Floats, weights: Floats, needed: Flags
) -> Floats:
    """Return weights that give nearly the same reward as `weights`, but change fewer parts.

    The result is a multiple of the `current` weights in all but a few parts. If no such weights are
    close enough, it is `weights` itself.

    `needed` marks the parts that explain the true return. Those stay near their value in `weights`
    even if they have hardly varied so far, because a better policy may vary them much more.
    """
    # Fit the weights by the current reward as a whole, and then by a change to one part at a time.
    changes = np.eye(len(current))
    # The main part is not changed, since raising it would drown even the harmless parts.
    deviations = np.sqrt(products.diagonal())
    shares = weights * np.sign(current) * deviations
    if shares.max() >= np.abs(weights * deviations).max() / 2:
        changes[:, shares.argmax()] = 0
    columns = np.column_stack([current, changes, weights])
    for fit in forward_fits(columns.T @ products @ columns, first=0):
        factor = fit.coefficients[0]
        if factor <= 0:
            continue
        simpler = columns[:, :-1] @ fit.coefficients
        unchanged = factor * current
        # Other parts may only be cut. Set against each other, they could be hacked apart.
        cut = np.clip(simpler, np.minimum(unchanged, 0), np.maximum(unchanged, 0))
        simpler = np.where(needed, simpler, cut)
        is_near = (np.abs(simpler - weights) <= np.abs(weights) / 3)[needed].all()
        if is_near and _serves_as(policies, products, simpler, weights):
            return simpler
    return weights


def _rescale(policies: Policies, current: Floats, weights: Floats) -> Floats:
    """Return `weights` times one factor, chosen so that as many as possible equal `current`.

    The return's standard deviation stays within a factor of `SCALE_FACTOR` of the current one. Any
    positive factor leaves the ranking of the policies as it is.
    """
    weights = weights * ((policies.deviation(current) or 1) / policies.deviation(weights))
    anchors = current * weights > 0
    factors = [
        x for x in current[anchors] / weights[anchors] if 1 / SCALE_FACTOR < x < SCALE_FACTOR
    ]

    def merit(factor: float) -> tuple[int, float]:
        unchanged = int(np.isclose(factor * weights, current, atol=0).sum())
        return unchanged, -abs(math.log(factor))

    return weights * max(factors, key=merit, default=1.0)


def _round(
    policies: Policies, products: Floats, current: Floats, weights: Floats, needed: Flags
) -> Floats:
    """Round each changed weight to the fewest digits that leave nearly the same reward.

    A weight may also become 0, unless `needed` marks its part as explaining the true return.
    """
    simple = np.where(np.isclose(weights, current, atol=0), current, weights)
    for value in np.unique(simple[simple != current]):
        # Equal weights are rounded together, so that they stay equal.
        parts = (weights == value) & (simple != current)
        choices = [rounded(np.array([value]), digits)[0] for digits in (1, 2, 3, 6)]
        is_rounding_error = abs(value) < 1e-9 * np.abs(weights).max()
        if is_rounding_error or (parts.sum() == 1 and not needed[parts].any()):
            choices.insert(0, 0.0)
        for choice in choices:
            tried = np.where(parts, choice, simple)
            if _serves_as(policies, products, tried, weights):
                simple = tried
                break
    return simple
