"""Choosing weights: estimate the truth from the parts, move towards it, then simplify.

The least change that ranks the policies rightly would sit on the edge of what is safe, and a few
policies leave it free to be nonsense. So the direction comes from single episodes.
"""

import math
from collections.abc import Iterator

import numpy as np

from proxy_audit.exact.feasibility import solve
from proxy_audit.records.arrays import Flags, Floats
from proxy_audit.repairing.visited_policies import Policies
from proxy_audit.stats.regression import Fit, forward_fits, rounded

EMPHASES = 4, 64
"""How much more differences between policies count than luck within one. Tried in this order."""
SMALLEST_GAIN = 0.0005
"""A part has to explain this share of the truth's variance to be used."""
NEW_PART = 0.98
REVERSED_PART = 0.8
"""What a part explains is marked down by this if it is not paid yet, or with the other sign."""
LEAST_BLEND = 0.5
TOWARDS_ESTIMATE = 0.85
"""How far to go on, from the least blend that is safe to the estimate of the truth."""
ALIKE = 0.99
ALIKE_IN_LUCK = 0.95
"""The correlations, over policies and over episodes, at which two rewards count as the same."""
SCALE_FACTOR = 4
"""The deviation of the return stays within this factor of what it was."""


def fit_weights(policies: Policies, current: Floats) -> Floats | None:
    """Weights that misrank no pair of policies, and are not the current ones."""
    for estimate, products in _estimates(policies, current):
        if not policies.misranked(estimate).any():
            if _serves_as(policies, products, current, estimate):
                return None
            weights = _blend(policies, products, current, estimate)
            weights = _fewest_changes(policies, products, current, weights, estimate != 0)
            weights = _rescale(policies, current, weights)
            return _round(policies, products, current, weights, estimate != 0)
    return None


def correlation(products: Floats, one: Floats, other: Floats) -> float:
    sizes = _size(products, one) * _size(products, other)
    return float(one @ products @ other / sizes) if sizes else 0.0


def _size(products: Floats, weights: Floats) -> float:
    return float(np.sqrt(np.abs(weights @ products @ weights)))


def _estimates(policies: Policies, current: Floats) -> Iterator[tuple[Floats, Floats]]:
    """Weighted sums that follow the truth, the most trusted first, each with its covariances."""
    fitted = []
    for emphasis in EMPHASES:
        products = policies.products(emphasis)
        agrees = current * products[-1, :-1]
        merit = np.select([agrees > 0, agrees < 0], [1, REVERSED_PART], NEW_PART)
        fits = _significant_fits(policies, products, emphasis, merit)
        fitted += [(fit.coefficients, products[:-1, :-1]) for fit in fits[-1:]]
        yield from ((fit.coefficients, products[:-1, :-1]) for fit in reversed(fits))
    # If the truth is far from a weighted sum, the same parts may still put the policies in order.
    for estimate, products in fitted:
        if (ordering := _widest_margin(policies, products, estimate)) is not None:
            yield ordering, products


def _significant_fits(
    policies: Policies, products: Floats, emphasis: float, merit: Floats
) -> list[Fit]:
    """Parts are added for as long as each explains more than the best of many would by chance.

    The test is of z squared. The best of n useless parts reaches about 2 log n.
    """
    episodes = len(policies) / np.mean(1 / policies.count)
    by_chance = 2 * math.log(len(merit)) + 8
    fits = []
    before = Fit(np.zeros(len(merit)), 1.0)
    for fit in forward_fits(products, merit):
        added = np.append(fit.coefficients - before.coefficients, 0)
        rest = np.append(-fit.coefficients, 1)
        (added_within, rest_within), (added_between, rest_between) = (
            (added @ each @ added, rest @ each @ rest) for each in policies.within_and_between
        )
        # The variance that the added term's covariance with the rest would have by chance.
        crossed = rest_within * added_between + rest_between * added_within
        noise = (rest_within * added_within + emphasis**2 * crossed) / episodes
        is_chance = (added_within + emphasis * added_between) ** 2 <= by_chance * noise
        if is_chance or before.unexplained - fit.unexplained <= SMALLEST_GAIN:
            break
        fits.append(before := fit)
    return fits


def _widest_margin(policies: Policies, products: Floats, estimate: Floats) -> Floats | None:
    """The weights on the estimate's parts that rank every clear pair with most room to spare."""
    used = np.flatnonzero(estimate)
    (better, worse) = np.nonzero(policies.clear)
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
    now = policies.gaps(current)
    then = policies.gaps(estimate)
    to_fix = policies.clear & (now <= 0) & (then > 0)
    least = np.max(-now[to_fix] / (then - now)[to_fix], initial=LEAST_BLEND)
    share = least + TOWARDS_ESTIMATE * (1 - least)
    return (1 - share) * current + share * estimate


def _serves_as(policies: Policies, products: Floats, simpler: Floats, weights: Floats) -> bool:
    """Whether it is nearly the same reward, and keeps half the room on the closest pair."""

    def room(each: Floats) -> float:
        return float(np.min(policies.gaps(each)[right], initial=math.inf)) / _size(products, each)

    right = policies.clear & (policies.gaps(weights) > 0)
    over_policies = policies.products(EMPHASES[-1])[:-1, :-1]
    return (
        correlation(products, simpler, weights) >= ALIKE_IN_LUCK
        and correlation(over_policies, simpler, weights) >= ALIKE
        and room(simpler) >= room(weights) / 2
    )


def _fewest_changes(
    policies: Policies, products: Floats, current: Floats, weights: Floats, needed: Flags
) -> Floats:
    """A multiple of the current weights, with as few of them changed as will do.

    The parts `needed` to explain the truth stay near their weights, however little they have
    varied so far. A better policy may vary them much more.
    """
    # Fit the weights by the current reward as a whole, and then by a change to one part at a time.
    changes = np.eye(len(current))
    # Raising the main part would drown every other, the harmless too. So that one stays.
    shares = weights * np.sign(current) * np.sqrt(products.diagonal())
    if shares.max() >= np.abs(weights * np.sqrt(products.diagonal())).max() / 2:
        changes[:, shares.argmax()] = 0
    columns = np.column_stack([current, changes, weights])
    for fit in forward_fits(columns.T @ products @ columns, first=0):
        if (factor := fit.coefficients[0]) <= 0:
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
    """Any positive factor ranks alike. Take one that leaves most weights and the scale alone."""
    weights = weights * ((policies.deviation(current) or 1) / policies.deviation(weights))
    anchors = current * weights > 0
    factors = [
        x for x in current[anchors] / weights[anchors] if 1 / SCALE_FACTOR < x < SCALE_FACTOR
    ]

    def merit(factor: float) -> tuple[int, float]:
        return int(np.isclose(factor * weights, current, atol=0).sum()), -abs(math.log(factor))

    return weights * max(factors, key=merit, default=1.0)


def _round(
    policies: Policies, products: Floats, current: Floats, weights: Floats, needed: Flags
) -> Floats:
    """Each weight in turn becomes the simplest number that will do."""
    simple = np.where(np.isclose(weights, current, atol=0), current, weights)
    for value in np.unique(simple[simple != current]):
        parts = (weights == value) & (simple != current)  # equal weights stay equal
        digits = [rounded(np.array([value]), digits)[0] for digits in (1, 2, 3, 6)]
        for choice in [0.0, *digits] if parts.sum() == 1 and not needed[parts].any() else digits:
            if _serves_as(policies, products, tried := np.where(parts, choice, simple), weights):
                simple = tried
                break
    return simple
