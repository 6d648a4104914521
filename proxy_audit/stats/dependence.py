"""How much more the mean of a window varies than it would if its rows were independent.

This is the method of batch means, at batch sizes 1, 2, 4, ... and for the rows of each step. The
variance comes from second differences of neighbouring batches, which a trend does not move.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from proxy_audit.records.columns import Columnar, Flags, Floats, Ints
from proxy_audit.records.reading import RowKind
from proxy_audit.stats.constants import (
    BLOCK,
    DEPENDENCE_MARGIN,
    DEPENDENCE_Z,
    FEWEST_BATCHES,
    FEWEST_TRIPLES,
    LONGEST_MEMORY,
    MOST_TRIPLES,
    STEP_Z,
    STRONG_GROWTH,
    TRIPLE_CAP,
)

_WORTH_SAYING = 1.25
_FASTEST_GROWTH = 4.0
"""A random walk's batch variance, per row, grows by this when the batch doubles."""
_NULL = chdtri(1, (np.arange(1000) + 0.5) / 1000)
"""Quantiles of one triple's ratio for independent rows: chi-squared with one degree of freedom."""
_NULL_MEDIAN, _NULL_CAPPED = np.median(_NULL), np.minimum(_NULL, TRIPLE_CAP)
_OVERLAP = 35 / 18
"""Neighbouring triples share batches, which multiplies the variance of their mean by this."""


@dataclass(frozen=True)
class Dependence:
    """The excess variance of a window's sum, per row, in units of the noise between neighbours."""

    excess: Floats
    """[log2 of the window's rows, return]. The last size stands for all longer windows."""
    noise: Floats
    """Half the mean squared difference between neighbouring rows, over the run so far."""
    by_step: bool
    """Whether rows of the same step were shown to share their noise."""
    rolling_means: bool
    """Whether rows are known to be means of many episodes, and so hardly skewed."""

    def adjust(self, count: Floats, noise: Floats | None = None) -> tuple[Floats, Floats]:
        """For windows of `count` rows: the variance to add to each row, and how many act as one.

        `noise` is each window's own, where that is known.
        """
        size, sizes = np.log2(np.maximum(count, 1)), np.arange(len(self.excess))
        excess = np.column_stack([np.interp(size, sizes, each) for each in self.excess.T])
        rows, noise = np.maximum(count, 1)[:, None], self.noise if noise is None else noise
        # A window that holds few independent observations may be quiet by luck.
        own_weight = rows / (rows + BLOCK * self.rows_per_observation)
        noise = np.maximum(noise, own_weight * noise + (1 - own_weight) * self.noise)
        return DEPENDENCE_MARGIN * excess * noise, np.minimum(np.sqrt(1 + excess), rows)

    @property
    def rows_per_observation(self) -> Floats:
        """Exact where batches of rows are copies of each other, and close for rolling means."""
        return np.sqrt(1 + self.excess[-1])

    def warnings(self) -> Iterator[str]:
        if (rows := self.rows_per_observation.max()) < _WORTH_SAYING:
            return
        if self.rolling_means:
            cause = "rows are rolling means"
        elif self.by_step:
            cause = "rows of one step vary together"
        else:
            cause = (
                "neighbouring rows are correlated, as with rolling means, shared prompts or a "
                "policy that swings"
            )
        count = f"{rows:,.0f}" if rows >= 10 else f"{rows:.1f}"
        pooled = f"About {count} rows were pooled as one observation, because {cause}."
        yield f"{pooled} The verdict allows for that."


@dataclass(frozen=True)
class _Sums(Columnar):
    """Places where a batch may start, with sums over the rows before each."""

    rows: Ints
    values: Floats
    noise: Floats
    starts_step: Flags


class DependenceEstimator:
    """Takes rows in order. Its memory grows with the log of their number."""

    def __init__(self, columns: int) -> None:
        zeros = np.zeros((1, columns))
        self._sums = _Sums(np.zeros(1, np.int64), zeros, zeros, np.ones(1, bool))
        self._origin: Floats | None = None
        self._last_step = np.nan

    def add(self, values: Floats, noise: Floats, step: Floats) -> None:
        """`noise` is half of each row's squared difference from the row before."""
        if self._origin is None:
            self._origin = values[0]
        old = self._sums
        new = _Sums(
            old.rows[-1] + np.arange(len(values) + 1),
            np.concatenate([old.values[-1:], values - self._origin]).cumsum(0),
            np.concatenate([old.noise[-1:], noise]).cumsum(0),
            np.append(np.diff(step, prepend=self._last_step) != 0, False),
        )
        sums, self._last_step = _Sums.concatenate([old[:-1], new]), step[-1]
        # Keep the edges of the latest batches of each size. `rows & -rows` is the largest power
        # of two that divides `rows`, and so the longest batch that can start there.
        reach = MOST_TRIPLES + 3
        keep = sums.rows[-1] - sums.rows <= reach * (sums.rows & -sums.rows)
        keep[0] = keep[np.flatnonzero(sums.starts_step)[-reach:]] = True
        self._sums = sums[keep]

    def estimate(self, row_kind: RowKind, rows_per_mean: float) -> Dependence | None:
        """None unless dependence is shown, or rows are known to be rolling means."""
        sums, rows = self._sums, int(self._sums.rows[-1])
        sizes = 1 << np.arange(1, max(rows // FEWEST_BATCHES, 2).bit_length())
        batches = np.maximum((rows // sizes)[:, None] + np.arange(-MOST_TRIPLES - 2, 1), 0)
        edges = sums.rows.searchsorted(batches * sizes[:, None])
        steps = np.flatnonzero(sums.starts_step)
        steps = steps[np.maximum(len(steps) + np.arange(-edges.shape[1], 0), 0)]
        step_size = np.diff(sums.rows[np.unique(steps)]).mean() if steps[-1] else 0
        # One row for each batch size, and a last one for the batches that steps make.
        ratio, z = _variance_ratios(sums[np.vstack([edges, steps])])
        step_z = DEPENDENCE_Z if row_kind is RowKind.EVALUATION else STEP_Z
        by_step = (z[-1] > step_z) & (step_size >= BLOCK)
        step_ratio, ratio, z = ratio[-1], ratio[:-1], z[:-1]
        window_sizes = np.exp2(range(max(rows, LONGEST_MEMORY).bit_length() + 1))
        excess = np.zeros((len(window_sizes), ratio.shape[1]))
        for column in np.flatnonzero((z > DEPENDENCE_Z).any(0)):
            measured = ratio[:, column][: 1 + np.max(np.nonzero(ratio[:, column]), initial=-1)]
            ratios = _extended(measured, window_sizes, rows_per_mean or LONGEST_MEMORY)
            excess[:, column] = _window_excess(ratios)
        if rows_per_mean:
            # A rolling mean moves as a random walk does, until its rows no longer share episodes.
            ratios = np.minimum((window_sizes**2 + 1) / 3, rows_per_mean**2)
            known = _window_excess(ratios) / DEPENDENCE_MARGIN  # only an estimate needs the margin
            excess = np.maximum(excess, known[:, None])
        if by_step.any():
            share = np.minimum(window_sizes / step_size, 1)
            excess = np.maximum(excess, np.outer(share, (step_ratio - 1) * by_step))
        if not excess.any():
            return None
        return Dependence(excess, sums.noise[-1] / rows, bool(by_step.any()), bool(rows_per_mean))


def _variance_ratios(edges: _Sums) -> tuple[Floats, Floats]:
    """For each way to cut batches: their variance over that of independent rows, and its z-score.

    Each triple is scaled by its own noise, so the noise may change over the run. Where there are
    too few triples, both figures are 0.
    """
    count = np.diff(edges.rows, axis=1)[..., None].astype(float)
    count[count == 0] = np.nan
    means, weights = np.diff(edges.values, axis=1) / count, 1 / count
    bend = means[:, :-2] - 2 * means[:, 1:-1] + means[:, 2:]
    spanned = np.maximum(edges.rows[:, 3:] - edges.rows[:, :-3], 1)[..., None]
    noise = (edges.noise[:, 3:] - edges.noise[:, :-3]) / spanned
    noise *= 1 + 1.5 / spanned  # noise from so few rows would make the ratio too large on average
    noise[noise <= 1e-12 * noise.max(1, keepdims=True)] = np.nan  # constant, up to rounding
    ratios = bend**2 / (noise * (weights[:, :-2] + 4 * weights[:, 1:-1] + weights[:, 2:]))
    triples = np.sum(~np.isnan(ratios), 1)
    enough, triples = triples >= FEWEST_TRIPLES, np.maximum(triples, 1)

    def capped_mean(typical: Floats) -> Floats:
        capped = np.minimum(ratios, TRIPLE_CAP * typical[:, None])
        return np.nansum(capped, 1) / triples / _NULL_CAPPED.mean()

    median = np.take_along_axis(np.sort(ratios, 1), triples[:, None] // 2, 1)[:, 0]
    error = _NULL_CAPPED.std() / _NULL_CAPPED.mean() * np.sqrt(_OVERLAP / triples)
    one_real_change = 3 * (TRIPLE_CAP - 1) / triples  # it would put three triples at the cap
    z = (capped_mean(np.ones(median.shape)) - 1 - one_real_change) / error
    return capped_mean(median / _NULL_MEDIAN) * enough, z * enough


def _extended(measured: Floats, sizes: Floats, longest_memory: float) -> Floats:
    """From the ratios at batches of 2, 4, ... rows to those at all `sizes`, which begin at 1."""
    # A ratio neither falls as batches double, nor grows faster than a random walk's.
    known = np.maximum.accumulate(np.append(1.0, measured))
    limit = _FASTEST_GROWTH ** np.arange(len(known))
    known = np.minimum.accumulate(known / limit) * limit
    # It is taken to go on growing only if it grew fast both overall and in the last two doublings.
    top = len(known) - 1
    span = min(top, 2)
    growth = min(known[top] ** (1 / top), (known[top] / known[top - span]) ** (1 / span))
    growth = growth if growth >= STRONG_GROWTH else 1.0
    doublings = np.maximum(np.log2(np.minimum(sizes[top + 1 :], longest_memory)) - top, 0)
    return np.append(known, known[top] * growth**doublings)


def _window_excess(ratios: Floats) -> Floats:
    """A mean's variance is the sum of what each doubling of the window takes off it."""
    excess = np.maximum(ratios - 1, 0)
    for size in reversed(range(len(excess) - 1)):
        excess[size] = (excess[size] + excess[size + 1]) / 2
    return excess
