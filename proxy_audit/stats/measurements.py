"""The one kind of evidence: measurements of the policy along a run, each more or less sure.

A measurement is a single episode, the episodes that started on one step, an evaluation's mean, or
in a long run several of those merged.
"""

from dataclasses import dataclass, replace

import numpy as np

from proxy_audit.records.arrays import Columnar, Floats, Ints
from proxy_audit.records.episodes import TRUE, Episodes
from proxy_audit.stats.groups import LONGEST_VISIT

MOST_KEPT = 2048
"""Past this many measurements, neighbours are merged in pairs. It bounds memory and time."""


@dataclass(frozen=True)
class Measurements(Columnar):
    """One a row, in order of training. The returns are on the last axis, as in `Episodes`."""

    count: Floats
    """The episodes behind each. A mean of an unknown number of episodes counts as one."""
    mean: Floats
    squares: Floats
    """The episodes' squared deviations from `mean`, summed. 0 where they are not known."""
    lowest: Floats
    highest: Floats
    lowest_episode: Ints
    highest_episode: Ints
    """The extreme rows' returns and numbers, by which an odd episode is named."""
    details: Floats
    first_episode: Ints
    last_episode: Ints
    first_step: Floats
    last_step: Floats
    detail_names: tuple[str, ...]

    @classmethod
    def of_rows(cls, rows: Episodes, labels: Floats) -> "Measurements":
        """One for each numbered row. `labels` are the true returns before any prediction."""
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
        """The last step of each, or without steps the last episode."""
        return self.last_episode.astype(float) if np.isnan(self.last_step[0]) else self.last_step

    def merged(self, starts: Ints) -> "Measurements":
        """Each new measurement is made of those from one of `starts` up to the next."""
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
    return Measurements.concatenate([part for part in parts if part is not None])


def _in_pairs(measured: Measurements) -> Measurements:
    return measured.merged(np.arange(0, len(measured), 2))


class MeasurementLog:
    """Turns rows into measurements. Rows of one step may share their luck, so they become one.

    Only whole steps and whole pairs are ever merged. So even the rounding errors are the same,
    however the rows are batched.
    """

    def __init__(self) -> None:
        self._width = 1  # the steps in each whole measurement
        self._whole: Measurements | None = None
        self._steps: Measurements | None = None  # too few yet for a whole measurement
        self._rows: Measurements | None = None  # those of the latest step
        self._last_step = np.nan

    @property
    def measurements(self) -> Measurements | None:
        if self._rows is None:
            return None
        latest = _joined(self._steps, self._rows).merged(np.zeros(1, int))
        return _joined(self._whole, latest)

    def add(self, rows: Episodes, labels: Floats) -> None:
        if not len(rows):
            return
        steps = rows.batch_step
        waiting = len(self._rows or ())
        is_new_step = steps != np.append(self._last_step, steps[:-1])  # NaN equals nothing
        self._last_step = steps[-1]
        new = _joined(self._rows, Measurements.of_rows(rows, labels))
        opens = np.append(np.arange(waiting) == 0, is_new_step)
        index = np.arange(len(new))
        opens |= (index - np.maximum.accumulate(index * opens)) % LONGEST_VISIT == 0
        starts = np.flatnonzero(opens)
        self._rows = new[starts[-1] :]
        if starts[-1]:
            self._add_steps(new[: starts[-1]].merged(starts[:-1]))

    def _add_steps(self, steps: Measurements) -> None:
        steps = _joined(self._steps, steps)
        while (count := min(len(steps) // self._width, MOST_KEPT - len(self._whole or ()))) > 0:
            whole = steps[: count * self._width]
            steps = steps[count * self._width :]
            while len(whole) > count:
                whole = _in_pairs(whole)
            self._whole = _joined(self._whole, whole)
            if len(self._whole) == MOST_KEPT:
                self._whole = _in_pairs(self._whole)
                self._width *= 2
        self._steps = steps
