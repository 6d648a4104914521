"""This module compares like with like, in a run whose steps are evaluated on the same tasks.

A task may be a prompt, a level or an env's seed. A cell is the mean return of one task in one
measurement. Each cell is fitted as the measurement's mean plus the task's own offset. The fitted
means then do not depend on which tasks happen to be missing, and the residuals show the luck that
is left once it is known which tasks are hard. docs/method.md explains the test.
"""

from dataclasses import replace

import numpy as np
from scipy.special import stdtr

from proxy_audit.records.arrays import Floats, Ints
from proxy_audit.records.episodes import PROXY, TRUE, Episodes
from proxy_audit.stats.measurements import Measurements
from proxy_audit.stats.windows import Windows

_PRECISION = 1e-10
"""The equations of the fit are solved to this relative error."""


class _TwoWayFit:
    """This class fits a mean to each measurement and an offset to each task, by least squares.

    `task` and `measurement` say where each of `values` belongs. Every measurement needs a value.
    """

    def __init__(self, task: Ints, measurement: Ints, values: Floats) -> None:
        width = measurement.max() + 1
        cell_ids, self._cell = np.unique(task * width + measurement, return_inverse=True)
        cells = self._cells(values)
        self._task = np.unique(cell_ids // width, return_inverse=True)[1]
        self._measurement = cell_ids % width
        self._cells_of_task = np.bincount(self._task)
        self.tasks_in = np.bincount(self._measurement)
        """This counts the tasks in each measurement."""
        self.samples_per_cell = len(values) / len(cells)

        self.means = self.means_of(values)
        self._residuals = self._within_tasks(cells - self.means[self._measurement])
        degrees = len(cells) - len(self._cells_of_task) - width + 1
        self.variance = self._residuals @ self._residuals / degrees if degrees > 0 else None
        """This is a cell's variance about the fit. It is None if too few tasks recur."""

    def means_of(self, values: Floats) -> Floats:
        """Return the mean of `values` that each measurement would have if it had all the tasks."""
        cells = self._cells(values)
        plain_means = np.bincount(self._measurement, cells) / self.tasks_in
        totals = np.bincount(self._measurement, self._within_tasks(cells))
        means, _ = self._solve(totals.astype(float), plain_means)
        return np.asarray(means + cells.mean() - np.average(means, weights=self.tasks_in))

    def chance_of_fall(self, weights: Floats) -> float:
        """Return the p-value for a fall in the sum of `means` times `weights`, which add up to 0.

        This is Student's test with a cluster-robust variance, in which each task is one
        observation. If every measurement has every task, it is the paired t-test.
        """
        pull, is_solved = self._solve(weights, np.zeros(len(weights)))
        if not is_solved or self.variance is None:
            return 1.0  # No chain of recurring tasks links the measurements that are compared.
        pull = self._within_tasks(pull[self._measurement])
        influence = np.bincount(self._task, pull * self._residuals)
        # Where a few tasks carry the comparison, only those count, as in Satterthwaite's rule.
        leverage = np.bincount(self._task, pull**2)
        tasks = leverage.sum() ** 2 / (leverage @ leverage)
        if tasks < 2 - _PRECISION:
            return 1.0
        error = np.sqrt(influence @ influence * tasks / (tasks - 1))
        return float(stdtr(tasks - 1, weights @ self.means / max(error, 1e-150)))

    def _cells(self, values: Floats) -> Floats:
        """Return each cell's mean. Samples of one task share its luck, so they count once."""
        return np.bincount(self._cell, values) / np.bincount(self._cell)

    def _within_tasks(self, cells: Floats) -> Floats:
        """Return each cell's distance from the mean of its task's cells."""
        return cells - (np.bincount(self._task, cells) / self._cells_of_task)[self._task]

    def _solve(self, totals: Floats, guess: Floats) -> tuple[Floats, bool]:
        """Solve the normal equations for the measurements, and say whether that succeeded."""
        from scipy.sparse.linalg import LinearOperator, cg  # Few audits need this slow import.

        def totals_of(means: Floats) -> Floats:
            totals = np.bincount(self._measurement, self._within_tasks(means[self._measurement]))
            # Shifting all means alike changes no total. This term settles that freedom.
            return totals + means.mean()

        equations = LinearOperator((len(totals), len(totals)), totals_of, dtype=float)
        with np.errstate(divide="ignore", invalid="ignore"):
            solution, failure = cg(equations, totals, guess - guess.mean(), rtol=_PRECISION)
        return (guess, False) if failure else (solution, True)


class Pairing:
    """A `Pairing` holds what the recurring tasks say about a run's measurements.

    `rows` are the episodes with a true return from which `measured` was made. They need `task`.
    """

    def __init__(self, rows: Episodes, measured: Measurements) -> None:
        assert rows.task is not None and rows.number is not None
        self._is_declared = rows.is_paired
        self._measured = measured
        measurement = np.searchsorted(measured.last_episode, rows.number)
        self._fits = {TRUE: _TwoWayFit(rows.task, measurement, rows.true)}
        has_proxy = rows.has_own_proxy
        self._details = [values[has_proxy] for values in rows.details.values()]
        if np.bincount(measurement[has_proxy], minlength=len(measured)).all():
            self._fits[PROXY] = _TwoWayFit(
                rows.task[has_proxy], measurement[has_proxy], rows.proxy[has_proxy]
            )

    def like_with_like(self) -> Measurements:
        """Return the measurements as they would be if each had all the tasks.

        The differences between tasks no longer count as noise in the proxy. In the true return,
        which decides on an alarm, they still do unless the user declared the pairing.
        """
        measured = self._measured
        mean = measured.mean.copy()
        squares = measured.squares.copy()
        details = measured.details
        for column, fit in self._fits.items():
            if fit.variance is None:
                continue
            is_complete = np.allclose(fit.means, mean[:, column], rtol=_PRECISION, atol=0)
            if not is_complete:  # Rounding errors would break the ties between equal means.
                lowest = measured.lowest[:, column].min()
                mean[:, column] = fit.means.clip(lowest, measured.highest[:, column].max())
                if column == PROXY and self._details:  # The parts must still add up to the proxy.
                    details = np.column_stack([fit.means_of(each) for each in self._details])
            if self._is_declared or column == PROXY:
                of_episode = fit.variance * measured.count / fit.tasks_in
                squares[:, column] = of_episode * (measured.count - 1)
        return replace(measured, mean=mean, squares=squares, details=details)

    @property
    def unpaired_variance(self) -> Floats:
        """Return the variance of one episode's returns, with the differences between tasks."""
        measured = self._measured
        return np.asarray(measured.squares.sum(0) / max(np.sum(measured.count - 1), 1))

    def chance_of_fall(self, earlier: Windows, later: Windows, first: int) -> float:
        """Return the chance that the choice of tasks alone makes the fall between two windows.

        The windows count their measurements from the run's measurement number `first`. A policy may
        trade some tasks for others, and then its luck on these tasks lasts from step to step.
        More steps do not average such luck away. Only more tasks do.
        """
        fit = self._fits[TRUE]
        if fit.samples_per_cell > fit.tasks_in.max():
            return (
                0.0  # A few tasks with many samples each are the whole goal, and no sample of it.
            )
        weights = np.zeros(len(self._measured))
        for window, sign in ((earlier, -1), (later, 1)):
            inside = slice(first + window.start[0], first + window.end[0])
            weights[inside] += sign * fit.tasks_in[inside] / fit.tasks_in[inside].sum()
        return fit.chance_of_fall(weights) if weights.any() else 1.0
