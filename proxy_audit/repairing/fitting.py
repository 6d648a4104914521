"""This module chooses values for the few weights that a repair has set free.

It does not stop at the first value that ranks the behaviours rightly, which would sit on the edge
of what is safe. It takes the values under which the reward follows the true return most closely. A
part is one named term of the reward.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy.optimize import nnls

from proxy_audit.records.arrays import Floats
from proxy_audit.repairing.experience import Experience
from proxy_audit.repairing.moves import Move
from proxy_audit.stats.regression import rounded

EMPHASIS = 4
"""The fit counts differences between policies this many times as much as those within one."""
DIGITS = 2
"""A fitted weight is rounded to this many significant digits."""
STRICTNESS = np.geomspace(1 / 16, 16, 17)
"""Under limits, the fit charges these multiples of the true return's range for breaking one.

They are tried in this order, since too heavy a charge teaches a policy to do nothing.
"""


def targets(experience: Experience) -> list[Floats]:
    """Return the sums that a reward is fitted to, each as weights on the columns of the table.

    With no limits, the only target is the true return. Otherwise a target is the true return less a
    charge for each limited signal.
    """
    count = experience.part_count
    rows = experience.table[experience.rows]
    truth = np.eye(rows.shape[1])[count]
    charge = np.zeros(rows.shape[1])
    for column in range(count + 1, rows.shape[1]):
        excess = rows[:, column]
        breaks = excess > 0
        if breaks.any() and not breaks.all():
            charge[column] = 1 / (excess[breaks].mean() - excess[~breaks].mean())
    if not charge.any():
        return [truth]
    true_range = np.ptp(np.quantile(rows[:, count], [0.01, 0.99])) or np.ptp(rows[:, count]) or 1
    return [truth - strictness * true_range * charge for strictness in STRICTNESS]


def correlation(products: Floats, weights: Floats, target: Floats) -> float:
    """Return the correlation of a reward with a target, given the columns' covariance matrix."""
    reward = np.pad(weights, (0, len(target) - len(weights)))
    variances = abs(reward @ products @ reward) * abs(target @ products @ target)
    return float(reward @ products @ target / np.sqrt(variances)) if variances else 0.0


def fitted(products: Floats, target: Floats, current: Floats, moves: Sequence[Move]) -> Floats:
    """Return the weights that correlate best with `target`, among those that the moves allow.

    The allowed weights fill a box, so their positive multiples are the non-negative sums of its
    corners. The best correlation is therefore a non-negative least-squares fit on the corners.
    """
    parts = [move.part for move in moves]
    ends = [sorted({move.one_end, move.other_end}) for move in moves]
    corners = np.array(list(product(*ends)), float)
    weights = current.copy()
    weights[parts] = 0
    rewards = np.zeros((len(corners), len(target)))
    rewards[:, : len(current)] = weights
    rewards[:, parts] = corners
    columns = np.vstack([rewards, target])
    covariance = columns @ products @ columns.T
    sizes = np.sqrt(np.abs(covariance.diagonal()))
    sizes[sizes == 0] = 1
    variances, axes = np.linalg.eigh(covariance / np.outer(sizes, sizes))
    root = np.sqrt(np.maximum(variances, 0))[:, None] * axes.T
    shares, _ = nnls(root[:, :-1], root[:, -1], maxiter=100 * len(corners))
    shares[shares < 1e-6] = 0
    shares /= sizes[:-1]
    if not shares.any():
        shares[np.argmax(covariance[-1, :-1] / sizes[:-1])] = 1
    values = shares @ corners / shares.sum()
    is_unmoved = np.isclose(values, current[parts], atol=0)
    weights[parts] = np.where(is_unmoved, current[parts], rounded(values, DIGITS))
    return weights
