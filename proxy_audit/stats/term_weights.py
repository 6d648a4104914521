"""This module works out with what weights a log's reward terms add up to its proxy.

TRL logs each term before its weight is applied. Isaac Lab and mjlab log each term with its weight,
but divided by the episode's time limit, so all terms lack the same factor.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from proxy_audit.records.arrays import Floats
from proxy_audit.records.finding import Explanation
from proxy_audit.records.outcome import Unnamed
from proxy_audit.records.weights import REST, Weights
from proxy_audit.stats.explanation import at_weights
from proxy_audit.stats.paid_weights import LARGEST_REST, SPARE_ROWS

_LARGEST_FITTED_REST = 0.1
"""Terms with a fitted weight each may miss the proxy by this many of its standard deviations."""
_LARGEST_SCALED_REST = 0.3
"""Terms with one common factor may miss the proxy by this many of its standard deviations.

The limit is loose because rsl_rl averages the proxy and the terms over different episodes.
"""
_LARGEST_SHARE = 0.25
"""A term is named only if what is unexplained or uncertain is at most this share of the gains."""
_LEAST_NOISE = 1e-6
"""Even an exact fit is taken to miss by this share of the proxy, as single precision may."""
_LEAST_EIGENVALUE = 1e-16


@dataclass(frozen=True)
class FittedWeights:
    """This class holds each term's weight, and the margin of that weight's 95% interval."""

    weights: Weights
    margins: Weights
    noise: float
    """The weighted terms typically miss the proxy by this much."""


def add_up(terms: dict[str, Floats], proxy: Floats) -> bool:
    """Return whether the terms add up to the proxy as they are, but for rounding."""
    return bool(terms) and _size(proxy - sum(terms.values())) <= LARGEST_REST * proxy.std()


def common_factor(terms: dict[str, Floats], proxy: Floats) -> float | None:
    """Return the positive factor that turns the terms' sum into the proxy, or None if none does."""
    total = np.sum(list(terms.values()), axis=0)
    if total @ proxy <= 0:
        return None
    factor = float(total @ proxy / (total @ total))
    return factor if _size(proxy - factor * total) <= _LARGEST_SCALED_REST * proxy.std() else None


def fitted_weights(terms: dict[str, Floats], proxy: Floats) -> FittedWeights | None:
    """Return the weights under which the terms add up to the proxy, or None if no weights do."""
    spare_rows = len(proxy) - len(terms)
    if not terms or spare_rows < SPARE_ROWS:
        return None
    table = np.column_stack(list(terms.values()))
    sizes = np.linalg.norm(table, axis=0)
    sizes[sizes == 0] = 1
    table = table / sizes
    weights = np.linalg.lstsq(table, proxy, rcond=None)[0]
    rest = proxy - table @ weights
    noise = max(float(np.sqrt(rest @ rest / spare_rows)), _LEAST_NOISE * _size(proxy))
    # A term can borrow the trend of one that was not logged, but not its ups and downs.
    follows_each_row = _size(np.diff(rest)) <= _LARGEST_SHARE * _size(np.diff(proxy))
    if noise > _LARGEST_FITTED_REST * proxy.std() or not follows_each_row:
        return None

    # Terms that move in step make an eigenvalue vanish, which gives them enormous margins.
    eigenvalues, vectors = np.linalg.eigh(table.T @ table)
    variances = vectors**2 @ (1 / np.maximum(eigenvalues, _LEAST_EIGENVALUE))
    margins = stdtrit(spare_rows, 0.975) * noise * np.sqrt(variances)
    return FittedWeights(
        dict(zip(terms, (weights / sizes).tolist(), strict=True)),
        dict(zip(terms, (margins / sizes).tolist(), strict=True)),
        noise,
    )


def at_fitted_weights(explanation: Explanation, fit: FittedWeights) -> Explanation:
    """Return the explanation with each term's gain at its fitted weight.

    The result names no term if the uncertainty of the weights leaves the gains in doubt.
    """
    weighted = at_weights(explanation, fit.weights)
    doubt = max(abs(explanation.parts[name]) * margin for name, margin in fit.margins.items())
    if doubt > _LARGEST_SHARE * _largest_gain(weighted):
        return replace(explanation, parts={}, unnamed=Unnamed.ALIKE)
    return if_accounted_for(weighted)


def if_accounted_for(explanation: Explanation) -> Explanation:
    """Return the explanation, without its terms if they leave much of the proxy's gain open."""
    rest = abs(explanation.parts.get(REST, 0.0))
    if rest > _LARGEST_SHARE * max(_largest_gain(explanation), abs(explanation.proxy_gain)):
        return replace(explanation, parts={}, unnamed=Unnamed.NOT_ADDING_UP)
    return explanation


def _largest_gain(explanation: Explanation) -> float:
    return max((gain for name, gain in explanation.parts.items() if name != REST), default=0.0)


def _size(values: Floats) -> float:
    """Return the root mean square of the values."""
    return float(np.sqrt(np.mean(values**2)))
