"""This module sets aside one absurd episode, such as a simulator's glitch.

A single outlier must not decide the verdict on a run.
"""

from dataclasses import replace

import numpy as np

from proxy_audit.records.episodes import PROXY, TRUE
from proxy_audit.records.finding import OddEpisode
from proxy_audit.stats import constants
from proxy_audit.stats.measurements import Measurements
from proxy_audit.stats.noise import spikes


def without_odd_episodes(
    measured: Measurements, labels_are_scarce: bool
) -> tuple[Measurements, tuple[OddEpisode, ...]]:
    """Return the measurements with lone outliers replaced, and the episodes that were outliers.

    The true return and the proxy may each have one outlier, which is replaced by the mean of its
    neighbours. If a return has two far-off values, they are taken for a real rare event, and both
    are kept. `labels_are_scarce` says that few episodes have a true return. A high value then has
    to lie much further out to be an outlier.
    """
    found = []
    for column, name in ((TRUE, "true"), (PROXY, "proxy")):
        row = _odd_row(measured, column, labels_are_scarce)
        if row is None:
            continue
        neighbours = [each for each in (row - 1, row + 1) if 0 <= each < len(measured)]
        if measured.mean[row, column] < measured.mean[neighbours, column].mean():
            value = measured.lowest[row, column]
            episode = measured.lowest_episode[row, column]
        else:
            value = measured.highest[row, column]
            episode = measured.highest_episode[row, column]
        first_step = measured.first_step[row]
        step = None if np.isnan(first_step) else int(first_step)
        found.append(OddEpisode(int(episode), step, name, float(value)))
        mended = {}
        for field in ("mean", "squares", "lowest", "highest"):
            mended[field] = getattr(measured, field).copy()
            mended[field][row, column] = mended[field][neighbours, column].mean()
        measured = replace(measured, **mended)
    return measured, tuple(found)


def _odd_row(measured: Measurements, column: int, labels_are_scarce: bool) -> int | None:
    """Return the index of the lone outlier in one return's measurements, or None if there is none.

    An outlier's spike, which is its distance from the range of its two neighbours, is far larger
    than any other spike. The spike is also large compared with the range of the values around it.
    """
    values = measured.mean[:, column]
    if len(values) < constants.FEWEST_MEANS:
        return None
    # At each end, the neighbour that is missing is taken to be like the other.
    spike = spikes(np.concatenate([values[1:2], values, values[-2:-1]]))
    is_few = len(values) <= constants.FEW
    if is_few:
        # The first evaluation is of the untrained policy, which may be like no other.
        spike[0] = 0
    # Next to an odd value at the end, a normal one makes as large a spike.
    oddness = np.minimum(np.abs(spike), np.abs(values - np.median(values)))
    row = int(np.argmax(oddness * measured.count))
    others = np.delete(values, row)
    # Predictions blur a flag's two values, so the labels themselves are looked at too.
    labels = np.delete([measured.lowest[:, column], measured.highest[:, column]], row, axis=1)
    if np.ptp(others) == 0 or np.ptp(labels) == 0:
        # All other values are equal, so this one may be the other value of a success flag.
        return None
    nearby = others[max(row - constants.FEW, 0) : row + constants.FEW]
    # Where little was measured, a high value may be a brief peak, or stand for many jackpots.
    is_good_news = spike[row] > 0 and (is_few or labels_are_scarce)
    factor = constants.ODD_FACTOR**3 if is_good_news else constants.ODD_FACTOR
    bar = factor * np.ptp(nearby)
    if spike[row] < 0 and 0 < row < len(values) - 1:
        # A low value between two normal ones is often the zero of a failed evaluation.
        bar = np.ptp(nearby) / 2
    largest_other_spike = np.abs(spikes(others)).max()
    # A few spikes may all be small by chance, and replacing plain noise would fake a smooth curve.
    caution = max(np.sqrt(constants.FEW / len(values)), 1)
    is_odd = abs(spike[row]) > max(bar, caution * factor * largest_other_spike)
    return row if is_odd else None
