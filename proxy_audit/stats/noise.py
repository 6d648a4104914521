"""This module estimates from a run's own measurements how much they vary by chance.

It measures noise by spikes. A spike is how far a value lies outside the range of its two
neighbours. A rise or a fall makes no spikes, however steep it is. So neither fast early learning
nor reward hacking itself passes for noise.
"""

from dataclasses import dataclass

import numpy as np

from proxy_audit.records.arrays import Floats, Ints
from proxy_audit.stats import constants
from proxy_audit.stats.measurements import Measurements

_SPIKE_VARIANCE = 4 / 3 - np.sqrt(3) / np.pi
"""Independent normal values of variance 1 have this mean squared spike."""
SPIKE_DEGREES = 0.5
"""One spike is worth this many degrees of freedom, since neighbouring spikes share values."""


def running_sums(values: Floats) -> Floats:
    """Return cumulative sums from 0, so that `sums[end] - sums[start]` is the sum of a stretch."""
    sums = np.zeros((len(values) + 1, *values.shape[1:]))
    values.cumsum(0, out=sums[1:])
    return sums


def spikes(values: Floats, lag: int = 1) -> Floats:
    """Return how far each value lies above or below the range of its two neighbours.

    The result is 0 for a value between its neighbours. The neighbours are `lag` rows away, so the
    first and the last `lag` values are left out.
    """
    before = values[: -2 * lag]
    own = values[lag:-lag]
    after = values[2 * lag :]
    lower = np.minimum(before, after)
    upper = np.maximum(before, after)
    return own - np.minimum(np.maximum(own, lower), upper)


def spike_variances(means: Floats, counts: Floats, lag: int = 1) -> Floats:
    """Estimate the variance of an episode's return once per mean, from that mean's spike.

    A spike is how far a mean lies outside the range of the two means that are `lag` rows away.
    `counts` has the number of episodes in each mean. One estimate is very noisy, so callers average
    many.
    """
    weights = 1 / counts
    typical = (weights[: -2 * lag] + weights[lag:-lag] + weights[2 * lag :]) / 3
    return spikes(means, lag) ** 2 / (_SPIKE_VARIANCE * typical[:, None])


def end_of_bad_start(true: Floats) -> int:
    """Return the length of the longest opening stretch that lies below every later true return.

    Such a stretch is called a bad start. No fall can begin in it, because all later values are
    higher. In a long run it leaves several values, since the last few may be records by luck alone.
    """
    highest_before = np.maximum.accumulate(true)[:-1]
    lowest_after = np.minimum.accumulate(true[::-1])[::-1][1:]
    possible_ends = np.flatnonzero(highest_before < lowest_after)
    if len(true) > constants.FEW:
        possible_ends = possible_ends[possible_ends < len(true) - constants.FEWEST_MEANS]
    return int(possible_ends.max(initial=-1)) + 1


@dataclass(frozen=True)
class Dependence:
    """This class describes noise that neighbouring episodes share, as in a batch or a rolling mean.

    Averaging removes shared noise more slowly than independent noise, so confidence intervals have
    to be wider.
    """

    spans: Floats
    """These are the lengths, in episodes, of the stretches over which noise is shared."""
    excess: Floats
    """This is the variance per episode that shared noise adds.

    It has a row for each length in `spans`, and a column for each kind of return.
    """
    inflation: float
    """Shared noise multiplies the variance of a long stretch's mean by this factor."""
    is_smooth: bool
    """This says whether neighbouring measurements are nearly equal, as rolling means are."""

    def variance(self, count: Floats) -> Floats:
        """Return the variance that the shared noise adds to a mean of `count` episodes."""
        spans = self.spans[:, None, None]
        count = np.maximum(count, 1)[:, None]
        shares = self.excess[:, None] / np.maximum(spans, count)
        # Every swing that outlasts the episodes moves them all. Shorter swings partly cancel.
        outlasts = spans > count
        of_long_swings = np.where(outlasts, shares, 0).sum(0)
        of_short_swings = np.where(outlasts, 0, shares).max(0)
        return of_long_swings + of_short_swings

    def warnings(self) -> list[str]:
        """Return a warning for the user if the shared noise is large, and otherwise no warning."""
        if self.inflation < 2 * constants.DEPENDENCE_MARGIN:
            return []
        cause = (
            "are smoothed" if self.is_smooth else "share noise, as batches or a wobbling policy do"
        )
        return [f"Neighbouring rows {cause}, so they were pooled. The verdict allows for that."]


def dependence(measured: Measurements, rows_per_mean: float) -> Dependence | None:
    """Estimate the noise that neighbouring measurements share, or return None if none is shown.

    This is the method of batch means. If measurements are independent, the means of batches of them
    vary only as much as the noise of single measurements explains. Any more variance is shared
    noise.

    If the data are known to be logged rolling means, `rows_per_mean` says how many of those means
    include any one episode. Otherwise `rows_per_mean` is 0.
    """
    # A few measurements cannot show shared noise, and the test for so few already allows for it.
    is_rolling = rows_per_mean > measured.count.mean()
    too_few = constants.FEWEST_MEANS if is_rolling else constants.FEW
    if len(measured) <= too_few:
        return None
    counts = measured.count
    values = measured.mean - measured.mean[-1]
    rounding = (1e-9 * np.abs(values).max(0)) ** 2
    each_spike = spike_variances(values, counts) + rounding
    own_variance = each_spike.mean(0)

    sizes = 1 << np.arange(1, (len(measured) // constants.FEWEST_BATCHES).bit_length())
    batches = _batch_variances(values, counts, sizes)
    relative_errors = np.sqrt(2 * sizes / (SPIKE_DEGREES * len(measured)))[:, None]
    leeway = 1 + constants.DEPENDENCE_Z * relative_errors
    is_shown = batches > own_variance * leeway
    # A run has few long batches, so what they share may be far more than it seems.
    margin = constants.DEPENDENCE_MARGIN * leeway
    of_batches = np.where(is_shown, margin * (batches - own_variance), 0)

    known_overlap = np.full(len(own_variance), rows_per_mean / counts.mean())
    overlap = np.maximum(known_overlap, _smoothing_reach(each_spike, batches, sizes, counts))
    is_smooth = overlap > 1
    # A rolling mean moves as a random walk does, until its rows no longer share episodes.
    second_differences = np.diff(values[len(values) // 8 :], 2, axis=0)
    step_variance = np.mean(second_differences**2, axis=0) / 2
    of_random_walk = np.maximum(step_variance * overlap**2 / 2 - own_variance, 0)
    of_rolling_mean = np.where(is_smooth, of_random_walk * counts.mean(), 0)
    # What was smoothed may itself swing, so batches twice as long are taken to share more still.
    of_longer_batches = np.where(is_smooth, 4 * of_batches.max(0, initial=0), 0)

    excess = np.vstack([of_batches, of_longer_batches, of_rolling_mean])
    if not excess.any():
        return None
    spans = np.append(sizes, [2 * sizes.max(initial=1), overlap.max()]) * counts.mean()
    inflation = 1 + np.max(excess.max(0) / np.where(own_variance > 0, own_variance, np.inf))
    return Dependence(spans, excess, float(inflation), bool(is_smooth.any()))


def _smoothing_reach(each_spike: Floats, batches: Floats, sizes: Ints, counts: Floats) -> Floats:
    """Estimate the length, in measurements, of any rolling mean that was applied to each return.

    The result is 0 for a return that was not smoothed. Smoothing shows when two estimates of an
    episode's variance disagree. `each_spike` has the estimates from single measurements, and
    `batches` has those from batches of each of the `sizes`. A return counts as smoothed if the
    longest batches give many times the variance that single measurements do.
    """
    if not len(sizes):
        return np.zeros(each_spike.shape[1])
    # The first rows of a rolling mean are far noisier than the rest, and would hide that it is one.
    # Only a small share is left out, or a true return that collapses early would look smooth too.
    first_rows = min(len(each_spike) // 8, constants.FEW // 2)
    settled = each_spike[first_rows:].mean(0)
    is_smooth = batches[-1] > settled * min(2 * sizes[-1], constants.FEW)
    size_at_half = sizes[np.argmax(batches >= batches[-1] / 2, axis=0)]
    reach = np.minimum(4 * size_at_half, constants.LONGEST_MEMORY / counts.mean())
    return np.where(is_smooth, reach, 0)


def _batch_variances(values: Floats, counts: Floats, sizes: Ints) -> Floats:
    """Estimate the variance of one episode's returns from the means of batches of measurements.

    The result has a row for each batch size in `sizes`.
    """
    total_count = running_sums(counts)
    totals = running_sums(counts[:, None] * values)
    batches = np.array([_batch_variance(totals, total_count, size) for size in sizes])
    # Longer batches share no less than shorter ones, though a few of them may seem to.
    batches = np.maximum.accumulate(batches.reshape(len(sizes), values.shape[1]))
    if len(sizes) > 2:
        # Any growth beyond that of a random walk is the run's own shape, and not noise.
        batches[-1] = np.minimum(batches[-1], 4 * batches[-2])
    return batches


def _batch_variance(totals: Floats, total_count: Floats, size: int) -> Floats:
    """Estimate the variance of one episode from the means of batches of `size` measurements.

    `totals` and `total_count` are the running sums of the returns and of the episodes. Neighbouring
    batches overlap by half.
    """
    edges = slice((len(totals) - 1) % size, None, size // 2)
    total_count = total_count[edges]
    totals = totals[edges]
    count = total_count[2:] - total_count[:-2]
    means = (totals[2:] - totals[:-2]) / count[:, None]
    variances = spike_variances(means, count, lag=2)
    # A real peak or trough makes a spike too, in the two batches that hold it.
    turns = 2 if len(count) > 3 * constants.FEWEST_BATCHES else 1
    return np.sort(variances, axis=0)[: -2 * turns].mean(0)
