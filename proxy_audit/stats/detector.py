"""The detector turns the episodes of a phase into a finding: a verdict with its evidence.

A phase is a stretch of a run with one reward and one task. The finding depends only on the episodes
so far, and not on any earlier finding. So a live run, its folder and a log of the same episodes all
agree. docs/method.md explains the test.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from proxy_audit.records.doubts import Doubt, Lack
from proxy_audit.records.episodes import TRUE, Episodes
from proxy_audit.records.finding import Finding
from proxy_audit.records.reading import RowKind
from proxy_audit.records.settings import Settings
from proxy_audit.records.verdict import Verdict
from proxy_audit.stats import constants
from proxy_audit.stats.assessment import assess
from proxy_audit.stats.estimator import ComparisonCriteria, IntervalEstimator
from proxy_audit.stats.groups import GroupPooler
from proxy_audit.stats.inversion import InversionTest, inversion_warning
from proxy_audit.stats.look import Look
from proxy_audit.stats.measurements import MeasurementLog, Measurements
from proxy_audit.stats.moments import ReturnRange
from proxy_audit.stats.noise import dependence, end_of_bad_start
from proxy_audit.stats.oddities import without_odd_episodes
from proxy_audit.stats.prediction import LabelPredictor
from proxy_audit.stats.pricing import at_latest_weights
from proxy_audit.stats.windows import Series

_REPRICED = (
    "The weights of the proxy's parts changed during the run, so all episodes were priced at the "
    "latest weights."
)


def phase_share(phase: int) -> float:
    """Return the share of the allowed error rate that a run's phase number `phase` may spend.

    Phases are counted from 0, and the shares of all phases add up to 1.
    """
    if phase == 0:
        return constants.FIRST_PHASE_SHARE
    return (1 - constants.FIRST_PHASE_SHARE) / (phase * (phase + 1))


class Detector:
    """This class takes training episodes in order of their start, and gives a verdict on them."""

    def __init__(self, settings: Settings, phase: int = 0, first_episode: int = 0) -> None:
        self.next_episode = first_episode
        self._first_episode = first_episode
        self._settings = settings
        self._estimator = IntervalEstimator(settings)
        self._alpha = settings.alpha * phase_share(phase)
        self._groups = GroupPooler()
        self._inversion = InversionTest(self._alpha)
        self._predictor = LabelPredictor()
        self._log = MeasurementLog()
        self._seen = ReturnRange.empty(self._estimator.columns)
        self._included = 0
        self._labelled = 0
        self._excluded = 0
        self._row_kind = RowKind.EPISODE
        self._rows_per_mean = 0.0
        self._span: tuple[float, float] | None = None
        self._has_ended = False
        self._result: tuple[Finding, ComparisonCriteria] | None = None

    def update(self, episodes: Episodes) -> Episodes:
        """Take the next episodes, and return the rows that entered the analysis.

        The episodes of one group become one row. An episode that is excluded from the analysis
        still uses up its number.
        """
        episodes = replace(episodes, number=self.next_episode + np.arange(len(episodes)))
        self.next_episode += len(episodes)
        self._row_kind = episodes.row_kind
        self._rows_per_mean = episodes.rows_per_mean
        self._has_ended = False
        self._result = None
        excluded = np.isnan(episodes.proxy)
        self._excluded += int(excluded.sum())
        # Neither a mean nor an objective says how one episode went.
        if episodes.row_kind.is_episode and not self._settings.scoring:
            self._inversion.add(episodes)
        return self._add(self._groups.add(episodes[~excluded]))

    def flush(self) -> Episodes | None:
        """Note that training has ended, and analyse the rows that were held back until now.

        Those rows are returned. The result is None if there were none.
        """
        self._has_ended = True
        self._result = None
        rows = self._groups.flush()
        if rows is None:
            return None
        return self._add(rows)

    def finding(self) -> Finding:
        """Return the verdict on the episodes so far, with its evidence."""
        self._result = self._result or self._assessed()
        return self._result[0]

    def criteria(self) -> ComparisonCriteria:
        """Return the error rate, scale and tolerances with which to compare this run's policies."""
        self._result = self._result or self._assessed()
        return self._result[1]

    def _add(self, rows: Episodes) -> Episodes:
        """Add rows to the run's measurements, and return the same rows."""
        if not len(rows):
            return rows
        assert rows.number is not None
        position = rows.number if np.isnan(rows.start_step[0]) else rows.start_step
        first = self._span[0] if self._span else float(position[0])
        self._span = (first, float(position[-1]))
        labelled = rows[rows.labelled]
        self._included += len(rows)
        self._labelled += len(labelled)
        if labelled:
            self._seen = self._seen.including(labelled.returns)
        # Predictions would void an exact guarantee, and an objective is not a mean to predict.
        is_plain = not (self._estimator.bounds or self._settings.scoring)
        measured = self._predictor.add(rows) if is_plain else labelled
        self._log.add(measured, labelled.true)
        return rows

    def _assessed(self) -> tuple[Finding, ComparisonCriteria]:
        """Work out the finding, and the terms for comparing policies, from the episodes so far."""
        finding = Finding(
            Verdict.INSUFFICIENT,
            episodes=self.next_episode - self._first_episode,
            labelled=self._labelled,
            alpha=self._settings.alpha,
            tolerance=self._settings.tolerance or 0.0,
            warnings=tuple(self._warnings()),
            inverted_at=self._inversion.shown_at,
            excluded=self._excluded,
        )
        tolerances = np.array([finding.tolerance, 0.0])
        criteria = ComparisonCriteria(self._estimator, self._alpha, self._seen, tolerances)
        look = self.look()
        if look is None:
            return replace(finding, doubt=Doubt(Lack.NO_TRUTH)), criteria
        warnings = [*finding.warnings, *map(str, look.odd_episodes)]
        if look.is_repriced:
            warnings.append(_REPRICED)
        if shared := look.series.dependence:
            warnings += shared.warnings()
        finding = replace(finding, warnings=tuple(warnings), odd_episodes=look.odd_episodes)
        criteria = replace(
            criteria,
            tolerances=np.array([each.size for each in look.tolerances]),
            dependence=look.series.dependence_of_episodes(),
            spread=look.spread,
            largest_jump=look.whole.largest_jump,
        )
        return assess(look, finding, names_episodes=self._row_kind.is_episode), criteria

    def look(self) -> Look | None:
        """Return the measurements so far, with outliers set aside and the noise estimated.

        The result is None until some episode has a true return.
        """
        measured = self._log.measurements
        if not (measured and self._span):
            return None
        labels_are_scarce = self._labels_are_scarce(measured)
        measured, odd_episodes = without_odd_episodes(measured, labels_are_scarce)
        repriced = at_latest_weights(measured)
        measured = repriced or measured
        true = self._estimator.values(measured.mean, self._seen)[:, TRUE]
        start = end_of_bad_start(true)
        shared = dependence(measured[start:], self._rows_per_mean)
        whole = Series(measured, self._estimator, self._seen, shared)
        series = whole
        if start:
            series = Series(measured[start:], self._estimator, self._seen, shared)
        return Look(
            whole=whole,
            series=series,
            alpha=self._alpha,
            declared_tolerance=self._settings.tolerance,
            span=self._span,
            is_last=self._has_ended,
            labels_are_scarce=labels_are_scarce,
            odd_episodes=odd_episodes,
            is_repriced=repriced is not None,
        )

    def _labels_are_scarce(self, measured: Measurements) -> bool:
        """Return whether at most half of the episodes have a true return, at irregular intervals.

        True returns that come at even intervals are taken for the means of periodic evaluations,
        which are far less noisy than single episodes.
        """
        if 2 * self._labelled > self._included or not self._row_kind.is_episode:
            return False
        gaps = np.diff(measured.position)
        usual = np.median(gaps) if len(gaps) else 0
        is_irregular = np.abs(gaps - usual) > usual / 4
        return bool(is_irregular.sum() > len(gaps) / 4)

    def _warnings(self) -> Iterator[str]:
        yield from self._predictor.selection_warnings()
        yield from self._groups.warnings()
        if self._inversion.shown_at is not None:
            yield inversion_warning(self._inversion.shown_at)
