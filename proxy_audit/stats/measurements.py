"""This module turns episodes into measurements, on which the tests for a rise or a fall work.

A measurement is one data point on a policy. It is a single episode, the episodes that started on
one step, or an evaluation's mean. In a long run it is several of those merged.
"""

from dataclasses import dataclass, replace

import numpy as np

from proxy_audit.records.arrays import Columnar, Floats, Ints
from proxy_audit.records.episodes import TRUE, Episodes
from proxy_audit.stats.groups import split_long_stretches

MOST_KEPT = 2048
"""At this many measurements, neighbours are merged in pairs, which bounds memory and time."""


@dataclass(frozen=True)
class Measurements(Columnar):
    """This class is a table with one row for each measurement of a policy, in order of training.

    An array of returns has a column for the true return, one for the proxy, and one for each
    further signal.
    """

    count: Floats
    """This is the number of episodes in each measurement.

    A logged mean counts as one episode if the log does not say how many it covers.
    """
    mean: Floats
    squares: Floats
    """This is the sum of the episodes' squared deviations from `mean`, or 0 where it is unknown."""
    lowest: Floats
    """These are the lowest returns of any episode, or logged mean, within each measurement."""
    highest: Floats
    """These are the highest returns of any episode, or logged mean, within each measurement."""
    lowest_episode: Ints
    """These say which episode had each return in `lowest`, so that an outlier can be named."""
    highest_episode: Ints
    """These say which episode had each return in `highest`, so that an outlier can be named."""
    details: Floats
    """These are the means of the columns in `detail_names`, such as episode length or a bonus."""
    first_episode: Ints
    last_episode: Ints
    first_step: Floats
    last_step: Floats
    detail_names: tuple[str, ...]

    @classmethod
    def of_rows(cls, rows: Episodes, labels: Floats) -> "Measurements":
        """Make one measurement of each row of `rows`, which is an episode or a mean of episodes.

        `rows.number` must hold each row's index in the run. `rows.true` gives the mean true
        returns, and may have been corrected by a regression to reduce noise. `labels` has the true
        returns without that correction, and gives the lowest and the highest values.
        """
        assert rows.number is not None
        returns = rows.returns
        count = np.ones(len(rows)) if rows.count is None else np.nan_to_num(rows.count, nan=1)
        squares = np.zeros(returns.shape)
        if rows.std is not None:
            squares[:, TRUE] = np.nan_to_num(rows.std) ** 2 * (count - 1)
        extremes = np.column_stack([labels, returns[:, TRUE + 1 :]])
        numbers = np.repeat(rows.number[:, None], returns.shape[1], axis=1)
        return cls(
            count=count,
            mean=returns,
            squares=squares,
            lowest=extremes,
            highest=extremes,
            lowest_episode=numbers,
            highest_episode=numbers,
            details=np.empty((len(rows), 0)) if rows.detail_values is None else rows.detail_values,
            first_episode=rows.number,
            last_episode=rows.number,
            first_step=rows.start_step,
            last_step=rows.start_step,
            detail_names=rows.detail_names,
        )

    @property
    def position(self) -> Floats:
        """Return each measurement's last step, or its last episode's index if steps are unknown."""
        return self.last_episode.astype(float) if np.isnan(self.last_step[0]) else self.last_step

    def merged(self, starts: Ints) -> "Measurements":
        """Merge neighbouring measurements. Each index in `starts` begins a new measurement."""
        if len(starts) == len(self):
            return self
        sizes = np.diff(starts, append=len(self))
        ends = starts + sizes - 1
        count = np.add.reduceat(self.count, starts)
        weights = (self.count / count.repeat(sizes))[:, None]
        # Working from each first mean keeps equal values equal, whatever their size.
        offsets = self.mean - self.mean[starts].repeat(sizes, 0)
        shift = np.add.reduceat(weights * offsets, starts)
        between = self.count[:, None] * (offsets - shift.repeat(sizes, 0)) ** 2
        lowest = np.minimum.reduceat(self.lowest, starts)
        highest = np.maximum.reduceat(self.highest, starts)

        def episode_at(extreme: Floats, values: Floats, episodes: Ints) -> Ints:
            is_extreme = values == extreme.repeat(sizes, 0)
            return np.maximum.reduceat(np.where(is_extreme, episodes, -1), starts)

        return replace(
            self,
            count=count,
            mean=self.mean[starts] + shift,
            squares=np.add.reduceat(self.squares + between, starts),
            lowest=lowest,
            highest=highest,
            lowest_episode=episode_at(lowest, self.lowest, self.lowest_episode),
            highest_episode=episode_at(highest, self.highest, self.highest_episode),
            details=np.add.reduceat(weights * self.details, starts),
            first_episode=self.first_episode[starts],
            last_episode=self.last_episode[ends],
            first_step=self.first_step[starts],
            last_step=self.last_step[ends],
        )


def _joined(*parts: Measurements | None) -> Measurements:
    """Concatenate tables of measurements, and skip any that is None."""
    return Measurements.concatenate([part for part in parts if part is not None])


def _in_pairs(measured: Measurements) -> Measurements:
    return measured.merged(np.arange(0, len(measured), 2))


class MeasurementLog:
    """This class collects a run's episodes as a bounded number of measurements.

    Episodes that start on the same step may share their luck, so they become one measurement. When
    there are too many measurements, neighbours are merged in pairs. A measurement is merged
    permanently only once all its episodes are in. So the result is the same, down to its rounding
    errors, however the episodes are split between calls of `add`.
    """

    def __init__(self) -> None:
        self._width = 1  # A complete measurement holds this many steps.
        self._whole: Measurements | None = None  # These measurements are complete.
        self._steps: Measurements | None = None  # These steps are too few to fill a measurement.
        self._rows: Measurements | None = None  # These rows belong to the latest step.
        self._last_step = np.nan

    @property
    def measurements(self) -> Measurements | None:
        """Return all measurements so far, or None if there are none. The last may still grow."""
        if self._rows is None:
            return None
        latest = _joined(self._steps, self._rows).merged(np.zeros(1, int))
        return _joined(self._whole, latest)

    def add(self, rows: Episodes, labels: Floats) -> None:
        """Add episodes that have a true return. `rows.number` must hold their indices in the run.

        `rows.true` gives the mean true returns, and may have been corrected by a regression to
        reduce noise. `labels` has the true returns without that correction, and gives the lowest
        and the highest values.
        """
        if not len(rows):
            return
        steps = rows.batch_step
        # NaN equals nothing, so a row whose step is unknown is a step by itself.
        is_new_step = steps != np.append(self._last_step, steps[:-1])
        self._last_step = steps[-1]
        is_first_waiting = np.arange(len(self._rows or ())) == 0
        opens_step = split_long_stretches(np.append(is_first_waiting, is_new_step))
        starts = np.flatnonzero(opens_step)
        unmerged = _joined(self._rows, Measurements.of_rows(rows, labels))
        latest_start = starts[-1]
        self._rows = unmerged[latest_start:]
        if latest_start > 0:
            self._add_steps(unmerged[:latest_start].merged(starts[:-1]))

    def _add_steps(self, steps: Measurements) -> None:
        """Merge `steps`, which has a row for each finished training step, into measurements.

        Rows that are too few to fill a measurement are kept for the next call.
        """
        steps = _joined(self._steps, steps)
        while len(steps) >= self._width:
            room = MOST_KEPT - len(self._whole or ())
            count = min(len(steps) // self._width, room)
            whole = steps[: count * self._width].merged(self._width * np.arange(count))
            steps = steps[count * self._width :]
            self._whole = _joined(self._whole, whole)
            if len(self._whole) == MOST_KEPT:
                self._whole = _in_pairs(self._whole)
                self._width *= 2
        self._steps = steps
