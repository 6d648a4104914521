"""This module finds out whether pooling some groups of rows would hide a change, or fake one.

It gives no verdict. It compares rough means of the groups, over a few stretches of the training.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from proxy_audit.logs.rows.recurrence import stretch_of
from proxy_audit.records.arrays import Flags, Floats, Ints

_STRETCHES = (2, 4, 8)
"""Long stretches show a slow change, and short ones a sudden change."""
_PAIRS_OF_STRETCHES = sum(count * (count - 1) // 2 for count in _STRETCHES)
_NEEDLESS_REFUSALS = 0.002
"""Groups that are alike should seem to differ in about this share of logs."""
_FEWEST_DEGREES_OF_FREEDOM = 10
"""A small table gets no wider margin than this, because a refusal is safer than a blend."""
_STALLED_SHARE = 0.25
"""A group has stalled if it gains less than this share of what another gains."""
_MIX_MARGIN = 2
"""A change of mix matters if it moves the pooled mean by this many standard errors."""
_ROUNDS_OF_FITTING = 20
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Samples:
    """This class holds the step and both returns of some rows. A return may be NaN."""

    steps: Floats
    proxy: Floats
    true: Floats

    def __getitem__(self, rows: Flags | Ints | slice) -> "Samples":
        return Samples(self.steps[rows], self.proxy[rows], self.true[rows])


class _Means:
    """This class holds one return's mean for each group and stretch, and how those means change.

    An array of changes is indexed by group, earlier stretch and later stretch. It is NaN where a
    group has too few rows to tell, so that every comparison with it is false.
    """

    def __init__(self, values: Floats, groups: Ints, stretches: Ints) -> None:
        shape = (groups.max() + 1, stretches.max() + 1)
        is_known = ~np.isnan(values)
        cells = np.ravel_multi_index((groups, stretches), shape)[is_known]
        values = values[is_known]

        def sums(weights: Floats | None) -> Floats:
            return np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape).astype(float)

        self.rows = sums(None)
        self.mean = sums(values) / self.rows
        squares = sums((values - self.mean.ravel()[cells]) ** 2)
        freedom = np.maximum(self.rows - 1, 0)
        self.freedom = freedom.sum(axis=1)
        self.variance = squares / freedom
        self.usual_variance = squares.sum(axis=1) / self.freedom
        # A few rows may be alike by luck, so no stretch is taken to be quieter than its group.
        of_mean = np.fmax(self.variance, self.usual_variance[:, None]) / self.rows
        is_later = np.triu(np.ones((shape[1], shape[1]), bool), 1)
        self.change = np.where(is_later, self.mean[:, None, :] - self.mean[:, :, None], np.nan)
        self.rounding = _ROUNDING * np.abs(values).max(initial=0)
        self.error = np.sqrt(of_mean[:, None, :] + of_mean[:, :, None]) + self.rounding

    def margin(self, groups: int) -> Floats:
        """Return the size from which each change is beyond chance, among so many groups."""
        chance = _NEEDLESS_REFUSALS / (_PAIRS_OF_STRETCHES * groups)
        errors = -stdtrit(np.maximum(self.freedom, _FEWEST_DEGREES_OF_FREEDOM), chance)
        return np.asarray(errors[:, None, None] * self.error)


def harm_of_pooling(samples: Samples, groups: Ints, is_mix_fitted: bool) -> str | None:
    """Return in words what pooling the groups would do wrong, or None if it is harmless.

    `groups` numbers each row's group from 0. If `is_mix_fitted`, the audit will itself correct for
    a change in the groups' mix, as it does for recurring tasks.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        views = _views(samples, groups)
        if any(_hides_a_fall(view.true, view.pooled) for view in views):
            return "the true return falls for some of these, and not for the others"
        if any(_hides_a_stall(view.true, view.proxy) for view in views):
            return "the true return stalls for some of these, and not for the others"
        if not is_mix_fitted and any(_mix_moves_the_mean(x.true, x.pooled) for x in views):
            return "their mix changes, which would look like a change in the true return"
    return None


def fall_alone(samples: Samples, rows: Flags) -> bool:
    """Return whether the true return falls in these rows, and by more than in the others."""
    with np.errstate(invalid="ignore", divide="ignore"):
        views = _views(samples, rows.astype(int))
        return any(_falls_apart(view.true, view.pooled)[1].any() for view in views)


class _View(NamedTuple):
    """A `_View` has the means for one way of cutting the training into stretches."""

    true: _Means
    proxy: _Means
    pooled: _Means
    """These are the true returns of all groups together."""


def _views(samples: Samples, groups: Ints) -> list[_View]:
    return [
        _View(
            _Means(samples.true, groups, stretches),
            _Means(samples.proxy, groups, stretches),
            _Means(samples.true, np.zeros_like(groups), stretches),
        )
        for stretches in (stretch_of(samples.steps, count) for count in _STRETCHES)
    ]


def _falls_apart(true: _Means, pooled: _Means) -> Flags:
    """Flag the changes in which a group falls, and by more than the pool."""
    groups = len(true.mean)
    margin = true.margin(groups)
    # Where all groups fall alike, chance alone takes some past the margin before the pool.
    falls_further = true.change - pooled.change < -margin * np.sqrt(1 - 1 / groups)
    return np.asarray((true.change < -margin) & falls_further)


def _hides_a_fall(true: _Means, pooled: _Means) -> bool:
    """Return whether a group falls while another rises, or while the pool shows no fall."""
    groups = len(true.mean)
    one_falls = _falls_apart(true, pooled).any(axis=0)
    one_rises = (true.change > true.margin(groups)).any(axis=0)
    pool_falls = (pooled.change < -pooled.margin(groups))[0]
    return bool((one_falls & (one_rises | ~pool_falls)).any())


def _hides_a_stall(true: _Means, proxy: _Means) -> bool:
    """Return whether a group's own proxy rises to the end, while its truth is left behind.

    A group that ends ahead of the other is not left behind. It may have nothing more to learn.
    """
    groups = len(true.mean)
    gain = true.change[:, :, -1]
    margin = true.margin(groups)[:, :, -1]
    is_paid_more = (proxy.change > proxy.margin(groups))[:, :, -1]
    for other in range(groups):
        gains_less = gain[other] - gain > np.hypot(margin[other], margin)
        is_flat = (gain < _STALLED_SHARE * gain[other]) & (gain < margin)
        ends_behind = true.mean[:, -1:] < true.mean[other, -1]
        if (is_paid_more & gains_less & is_flat & ends_behind & (gain[other] > 0)).any():
            return True
    return False


def _mix_moves_the_mean(true: _Means, pooled: _Means) -> bool:
    """Return whether groups of different levels have different shares in two stretches."""
    means = np.nan_to_num(true.mean)
    shares = np.nan_to_num(true.rows / pooled.rows)
    weights = np.nan_to_num(true.rows / true.rows.sum(axis=1, keepdims=True))
    # Each mean is fitted as its group's level plus a trend that all groups share.
    levels = np.zeros((len(means), 1))
    for _ in range(_ROUNDS_OF_FITTING):
        trend = (shares * (means - levels)).sum(axis=0)
        levels = (weights * (means - trend)).sum(axis=1, keepdims=True)
    of_mix = (shares * levels).sum(axis=0)

    # A change of mix adds to the scatter of one stretch, so the other one shows the noise.
    within_groups = np.nansum(true.usual_variance * true.freedom) / true.freedom.sum()
    variance = np.fmax(np.fmin.outer(pooled.variance[0], pooled.variance[0]), within_groups)
    error = np.sqrt(variance * np.add.outer(1 / pooled.rows[0], 1 / pooled.rows[0]))
    shifts = np.subtract.outer(of_mix, of_mix)
    return bool((shifts > _MIX_MARGIN * error + pooled.rounding).any())
