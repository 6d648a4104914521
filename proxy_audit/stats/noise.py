"""How much measurements vary by chance, told from the measurements themselves.

A spike is how far a value lies outside the range of its two neighbours. A rise or a fall makes no
spikes, however steep it is. So neither a bad start nor the hack itself passes for noise.
"""

from dataclasses import dataclass

import numpy as np

from proxy_audit.records.arrays import Floats
from proxy_audit.stats import constants
from proxy_audit.stats.measurements import Measurements

_SPIKE_VARIANCE = 4 / 3 - np.sqrt(3) / np.pi
"""The mean squared spike of independent normal values, over their variance."""
SPIKE_DEGREES = 0.5
"""The degrees of freedom that one spike is worth: neighbouring spikes share their values."""


def spikes(values: Floats, lag: int = 1) -> Floats:
    """Each value less the median of it and its neighbours, for those that have both."""
    before = values[: -2 * lag]
    own = values[lag:-lag]
    after = values[2 * lag :]
    return own - np.minimum(np.maximum(own, np.minimum(before, after)), np.maximum(before, after))


def spike_variances(means: Floats, counts: Floats, lag: int = 1) -> Floats:
    """The variance of one episode that each spike suggests."""
    weights = 1 / counts
    typical = (weights[: -2 * lag] + weights[lag:-lag] + weights[2 * lag :]) / 3
    return spikes(means, lag) ** 2 / (_SPIKE_VARIANCE * typical[:, None])


def end_of_bad_start(true: Floats) -> int:
    """How many of the first values are all below every later one, and so are no part of a fall."""
    highest_before = np.maximum.accumulate(true)[:-1]
    lowest_after = np.minimum.accumulate(true[::-1])[::-1][1:]
    return int(np.max(np.flatnonzero(highest_before < lowest_after), initial=-1)) + 1


@dataclass(frozen=True)
class Dependence:
    """Noise that neighbouring episodes share, which averaging does not remove as fast."""

    spans: Floats
    """Numbers of episodes."""
    excess: Floats
    """[span, return]: the variance per episode that batches of each span show, beyond their own."""
    inflation: float
    """The variance of a long stretch's mean, over what it would be with independent rows."""
    is_smooth: bool
    """Whether neighbouring rows are nearly copies of each other."""

    def variance(self, count: Floats) -> Floats:
        """What it adds to the variance of a mean of `count` episodes."""
        spans = self.spans[:, None, None]
        count = np.maximum(count, 1)[:, None]
        shares = self.excess[:, None] / np.maximum(spans, count)
        # Every swing that outlasts the window moves it whole. Shorter ones partly cancel.
        return np.sum(shares * (spans > count), axis=0) + np.max(shares * (spans <= count), axis=0)

    def warnings(self) -> list[str]:
        if self.inflation < 2 * constants.DEPENDENCE_MARGIN:
            return []
        cause = (
            "are smoothed" if self.is_smooth else "share noise, as batches or a wobbling policy do"
        )
        return [f"Neighbouring rows {cause}, so they were pooled. The verdict allows for that."]


def dependence(measured: Measurements, rows_per_mean: float) -> Dependence | None:
    """By the method of batch means. None if batches vary no more than their rows explain.

    `rows_per_mean` is above 1 if the rows are known to be rolling means, of which so many overlap.
    """
    # A few measurements cannot show it, and the ramp that is fitted to them allows for wobble.
    is_rolling = rows_per_mean > measured.count.mean()
    if len(measured) <= (constants.FEWEST_MEANS if is_rolling else constants.FEW):
        return None
    counts = measured.count
    values = measured.mean - measured.mean[-1]
    rounding = (1e-9 * np.abs(values).max(0)) ** 2
    each_spike = spike_variances(values, counts) + rounding
    own = each_spike.mean(0)
    sizes = 1 << np.arange(1, (len(measured) // constants.FEWEST_BATCHES).bit_length())
    batches = np.array([_batch_variance(values, counts, size) for size in sizes])
    # Longer batches share no less than shorter ones, though a few of them may seem to.
    batches = np.maximum.accumulate(batches.reshape(len(sizes), len(own)))
    if len(sizes) > 2:  # more than a random walk's growth is the run's own shape, not noise
        batches[-1] = np.minimum(batches[-1], 4 * batches[-2])
    relative_errors = np.sqrt(2 * sizes / (SPIKE_DEGREES * len(measured)))[:, None]
    is_shown = batches > own * (1 + constants.DEPENDENCE_Z * relative_errors)
    excess = constants.DEPENDENCE_MARGIN * (batches - own) * is_shown

    # The first rows of a rolling mean are far noisier than the rest, and would hide that it is one.
    settled = each_spike[min(len(each_spike), constants.FEW) // 2 :].mean(0)
    overlap = np.full(len(own), rows_per_mean / counts.mean())
    if len(sizes):
        is_smooth = batches[-1] > settled * min(2 * sizes[-1], constants.FEW)
        reach = 4 * sizes[np.argmax(batches >= batches[-1] / 2, axis=0)]
        reach = np.minimum(reach, constants.LONGEST_MEMORY / counts.mean())
        overlap = np.maximum(overlap, is_smooth * reach)
    # A rolling mean moves as a random walk does, until its rows no longer share episodes.
    step_variance = np.mean(np.diff(values[len(values) // 8 :], 2, axis=0) ** 2, axis=0) / 2
    of_rolling_mean = (overlap > 1) * np.maximum(step_variance * overlap**2 / 2 - own, 0)

    # What was smoothed may itself swing, so batches twice as long are taken to share more still.
    longer = 4 * excess.max(0, initial=0) * (overlap > 1)
    excess = np.vstack([excess, longer, of_rolling_mean * counts.mean()])
    if not excess.any():
        return None
    spans = np.append(sizes, [2 * sizes.max(initial=1), overlap.max()]) * counts.mean()
    inflation = 1 + np.max(excess.max(0) / np.where(own > 0, own, np.inf))
    return Dependence(spans, excess, float(inflation), bool((overlap > 1).any()))


def _batch_variance(values: Floats, counts: Floats, size: int) -> Floats:
    """Of one episode, as batches of `size` measurements suggest. Batches overlap."""
    edges = np.arange(len(counts) % size, len(counts) + 1, size // 2)
    total_count = np.append(0, counts.cumsum())[edges]
    totals = np.vstack([0 * values[:1], (counts[:, None] * values).cumsum(0)])[edges]
    count = total_count[2:] - total_count[:-2]
    variances = spike_variances((totals[2:] - totals[:-2]) / count[:, None], count, lag=2)
    # A real peak or trough makes a spike too, in the two batches that hold it.
    turns = 2 if len(count) > 3 * constants.FEWEST_BATCHES else 1
    return np.sort(variances, axis=0)[: -2 * turns].mean(0)
