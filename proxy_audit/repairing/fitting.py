"""Choosing weights: estimate the truth from the parts, move towards it, then simplify.

The least change that ranks the policies rightly would sit on the edge of what is safe, and a few
policies leave it free to be nonsense. So the direction comes from single episodes.
"""

import math
from collections.abc import Iterator

import numpy as np

from proxy_audit.exact.feasibility import solve
from proxy_audit.records.columns import Floats
from proxy_audit.repairing.policies import Policies
from proxy_audit.stats.regression import Fit, forward_fits, rounded

EMPHASES = 4, 64
"""How much more differences between policies count than luck within one. Tried in this order."""
SMALLEST_GAIN = 0.002
"""A part has to explain this share of the truth's variance to be used."""
LEAST_BLEND = 0.5
TOWARDS_ESTIMATE = 0.5
"""How far to go on, from the least blend that is safe to the estimate of the truth."""
ALIKE = 0.99
"""Two rewards whose correlation is this high are taken to be the same."""
SCALE_FACTOR = 3
"""The deviation of the return stays within this factor of what it was."""


def fit_weights(policies: Policies, current: Floats) -> Floats | None:
    """Weights that misrank no pair of policies, and are not the current ones."""
    for estimate, products in _estimates(policies):
        if not policies.misranked(estimate).any():
            if correlation(products, estimate, current) >= ALIKE and _ranks(policies, current):
                return None
            weights = _blend(policies, products, current, estimate)
            weights = _fewest_changes(policies, products, current, weights)
            return _round(policies, products, current, _rescale(policies, current, weights))
    return None


def correlation(products: Floats, one: Floats, other: Floats) -> float:
    sizes = _size(products, one) * _size(products, other)
    return float(one @ products @ other / sizes) if sizes else 0.0


def _size(products: Floats, weights: Floats) -> float:
    return float(np.sqrt(np.abs(weights @ products @ weights)))


def _ranks(policies: Policies, weights: Floats) -> bool:
    return not policies.misranked(weights).any()


def _estimates(policies: Policies) -> Iterator[tuple[Floats, Floats]]:
    """Weighted sums that follow the truth, the most trusted first, each with its covariances."""
    fitted = []
    for emphasis in EMPHASES:
        products = policies.products(emphasis)
        fits = _significant_fits(policies, products, emphasis)
        fitted += [(fit.coefficients, products[:-1, :-1]) for fit in fits[-1:]]
        yield from ((fit.coefficients, products[:-1, :-1]) for fit in reversed(fits))
    # If the truth is far from a weighted sum, the same parts may still put the policies in order.
    for estimate, products in fitted:
        if (ordering := _widest_margin(policies, products, estimate)) is not None:
            yield ordering, products


def _significant_fits(policies: Policies, products: Floats, emphasis: float) -> list[Fit]:
    """Parts are added for as long as each explains more than the best of many would by chance."""
    episodes, means = len(policies) / np.mean(1 / policies.count), len(policies)
    observations = (episodes + emphasis * means) ** 2 / (episodes + emphasis**2 * means)
    by_chance = (2 * math.log(len(products)) + 6) / min(observations, episodes)
    fits, left = [], 1.0
    for fit in forward_fits(products):
        if left - fit.unexplained <= max(by_chance * fit.unexplained, SMALLEST_GAIN):
            break
        fits.append(fit)
        left = fit.unexplained
    return fits


def _widest_margin(policies: Policies, products: Floats, estimate: Floats) -> Floats | None:
    """The weights on the estimate's parts that rank every clear pair with most room to spare."""
    used, (better, worse) = np.flatnonzero(estimate), np.nonzero(policies.clear)
    sizes = np.sqrt(products.diagonal()[used])
    lower = np.linalg.cholesky(products[np.ix_(used, used)] / np.outer(sizes, sizes))
    whitening = np.linalg.inv(lower).T / sizes[:, None]
    with_estimate = products @ estimate / _size(products, estimate)
    rises = np.vstack([policies.parts[better] - policies.parts[worse], with_estimate])
    if (found := solve(rises[:, used] @ whitening, np.empty((0, len(used))))) is None:
        return None
    weights = np.zeros(len(estimate))
    weights[used] = whitening @ found
    return weights


def _blend(policies: Policies, products: Floats, current: Floats, estimate: Floats) -> Floats:
    """Some of the current reward is kept, because it may be what leads a new policy to the goal."""
    current, estimate = (x / (_size(products, x) or math.inf) for x in (current, estimate))
    now, then = policies.gaps(current), policies.gaps(estimate)
    to_fix = policies.clear & (now <= 0) & (then > 0)
    least = np.max(-now[to_fix] / (then - now)[to_fix], initial=LEAST_BLEND)
    share = least + TOWARDS_ESTIMATE * (1 - least)
    return (1 - share) * current + share * estimate


def _serves_as(policies: Policies, products: Floats, simpler: Floats, weights: Floats) -> bool:
    """Whether it is nearly the same reward, and keeps half the room on the closest pair."""

    def room(each: Floats) -> float:
        return float(np.min(policies.gaps(each)[right], initial=math.inf)) / _size(products, each)

    right = policies.clear & (policies.gaps(weights) > 0)
    is_alike = correlation(products, simpler, weights) >= ALIKE
    return is_alike and room(simpler) >= room(weights) / 2


def _fewest_changes(
    policies: Policies, products: Floats, current: Floats, weights: Floats
) -> Floats:
    """A multiple of the current weights, with as few of them changed as will do."""
    columns = np.column_stack([np.eye(len(current)), current, weights])
    for fit in forward_fits(columns.T @ products @ columns, first=len(current)):
        simpler = columns[:, :-1] @ fit.coefficients
        if fit.coefficients[-1] > 0 and _serves_as(policies, products, simpler, weights):
            return simpler
    return weights


def _rescale(policies: Policies, current: Floats, weights: Floats) -> Floats:
    """Any positive factor ranks alike. Take one that leaves most weights and the scale alone."""
    weights = weights * ((policies.deviation(current) or 1) / policies.deviation(weights))
    anchors = current * weights > 0
    factors = [
        x for x in current[anchors] / weights[anchors] if 1 / SCALE_FACTOR < x < SCALE_FACTOR
    ]

    def merit(factor: float) -> tuple[int, float]:
        return int(np.isclose(factor * weights, current, atol=0).sum()), -abs(math.log(factor))

    return weights * max(factors, key=merit, default=1.0)


def _round(policies: Policies, products: Floats, current: Floats, weights: Floats) -> Floats:
    """Each weight in turn becomes the simplest number that will do."""
    simple = np.where(np.isclose(weights, current, atol=0), current, weights)
    for value in np.unique(simple[simple != current]):
        parts = (weights == value) & (simple != current)  # equal weights stay equal
        digits = [rounded(np.array([value]), digits)[0] for digits in (1, 2, 3, 6)]
        for choice in [0.0, *digits] if parts.sum() == 1 else digits:
            if _serves_as(policies, products, tried := np.where(parts, choice, simple), weights):
                simple = tried
                break
    return simple
