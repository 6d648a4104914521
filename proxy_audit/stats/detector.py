"""The detector turns the episodes of a phase into a finding: a verdict with its evidence.

A phase is a stretch of a run with one reward and one task. The finding depends only on the episodes
so far, and not on any earlier finding. So the same episodes give the same finding, whether they
come live from training, from the run's folder or from a log.

`Detector` collects the episodes and estimates their noise. `assess` then searches for a fall of the
true return, and the functions after it complete the finding. docs/method.md explains the test.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from proxy_audit.records.doubts import Doubt, Lack
from proxy_audit.records.episodes import SIGNALS, TRUE, Episodes
from proxy_audit.records.finding import Estimate, Finding
from proxy_audit.records.reading import RowKind
from proxy_audit.records.settings import Settings
from proxy_audit.records.verdict import Verdict
from proxy_audit.stats import constants, trends
from proxy_audit.stats.estimator import ComparisonCriteria, IntervalEstimator
from proxy_audit.stats.explanation import Onset, explain, find_onset, most_hacked
from proxy_audit.stats.falls import Fall, Falls
from proxy_audit.stats.groups import GroupPooler
from proxy_audit.stats.intervals import STANDARD_ERROR_LEVEL
from proxy_audit.stats.inversion import InversionTest, inversion_warning
from proxy_audit.stats.ladder import Change, Move, verdict_of
from proxy_audit.stats.limits import broken_limits
from proxy_audit.stats.look import Look
from proxy_audit.stats.measurements import MeasurementLog, Measurements
from proxy_audit.stats.moments import ReturnRange
from proxy_audit.stats.noise import dependence, end_of_bad_start
from proxy_audit.stats.oddities import without_odd_episodes
from proxy_audit.stats.pairing import Pairing
from proxy_audit.stats.prediction import LabelPredictor
from proxy_audit.stats.pricing import at_latest_weights
from proxy_audit.stats.ramp_falls import falls_of_ramps, steepest_ramp
from proxy_audit.stats.window_falls import falls_of_windows
from proxy_audit.stats.windows import Series, Windows

_USUAL_GAP_FACTOR = 1.5
"""A true return is overdue once the gap since the last is this many times the longest gap so far.

While one is overdue, the latest policy's true return counts as unknown.
"""
_HARMLESS_GAP_SHARE = 0.01
"""A final stretch with no true return is harmless if it is at most this share of the run."""
_POWER = 0.9
"""The episodes suggested for settling an uncertain drop would detect it with this probability."""
_ROWS_AT_A_TIME = 16_384
"""A long log is taken in pieces that fit the processor's cache, which changes no result."""
_LONG_PAIRED_RUN = 50_000
_GROWTH_BETWEEN_FITS = 1.25
"""Past `_LONG_PAIRED_RUN` episodes, tasks are paired anew once the run has grown by this factor.

They are always paired anew at its end.
"""
_REPRICED = (
    "The weights of the proxy's parts changed during the run, so all episodes were priced at the "
    "latest weights."
)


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
        self._rows_with_tasks: list[Episodes] = []
        self._seen = ReturnRange.empty(self._estimator.columns)
        self._included = 0
        self._labelled = 0
        self._excluded = 0
        self._row_kind = RowKind.EPISODE
        self._rows_per_mean = 0.0
        self._span: tuple[float, float] | None = None
        self._trained_until = -np.inf
        self._has_ended = False
        self._result: tuple[Finding, ComparisonCriteria] | None = None

    def update(self, episodes: Episodes) -> Episodes:
        """Add the next episodes, and return those that entered the analysis now, as rows.

        Episodes that share their randomness, such as the completions of one prompt, become one row.
        That row is held back until no more such episodes can follow. An episode whose proxy is NaN
        is excluded, but still takes up an index in the run.
        """
        episodes = replace(episodes, number=self.next_episode + np.arange(len(episodes)))
        self.next_episode += len(episodes)
        self._row_kind = episodes.row_kind
        self._rows_per_mean = episodes.rows_per_mean
        if not self._may_keep_result():
            self._result = None
        self._has_ended = False
        excluded = np.isnan(episodes.proxy)
        self._excluded += int(excluded.sum())
        # Neither a mean nor an objective says how one episode went.
        if episodes.row_kind.is_episode and not self._settings.scoring:
            for piece in _in_pieces(episodes):
                self._inversion.add(piece)
        return self._add(self._groups.add(episodes[~excluded]))

    def note_training_until(self, step: float) -> None:
        """Note that training reached a step, though no episode may have been measured there."""
        self._trained_until = step
        self._result = None

    def flush(self) -> Episodes | None:
        """Note that training has ended, and analyse the rows that were held back until now.

        Episodes of one group, such as the completions of one prompt, are held back while more of
        the group may follow. The result has one row of means for each group that was held back, or
        None if there were none.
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

    def _may_keep_result(self) -> bool:
        """Return whether a long run with recurring tasks has grown too little to be judged anew.

        Pairing goes through all episodes each time, so its cost would grow as their square.
        """
        if not (self._result and self._rows_with_tasks) or self._has_ended:
            return False
        judged = self._result[0].episodes
        now = self.next_episode - self._first_episode
        return judged > _LONG_PAIRED_RUN and now < _GROWTH_BETWEEN_FITS * judged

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
            if labelled.task is not None:
                self._rows_with_tasks.append(labelled)
        # Predictions would void an exact guarantee, and an objective is not a mean to predict.
        is_plain = not (self._estimator.bounds or self._settings.scoring)
        for piece in _in_pieces(rows):
            with_labels = piece[piece.labelled]
            self._log.add(self._predictor.add(piece) if is_plain else with_labels, with_labels.true)
        return rows

    def _assessed(self) -> tuple[Finding, ComparisonCriteria]:
        """Compute the results of both `finding` and `criteria` from the episodes so far."""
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
        finding = replace(
            finding,
            warnings=tuple(warnings),
            odd_episodes=look.odd_episodes,
            repriced=look.is_repriced,
        )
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
        pairing = None
        if self._rows_with_tasks:
            pairing = Pairing(Episodes.concatenate(self._rows_with_tasks), measured)
            measured = pairing.like_with_like()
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
            span=(self._span[0], max(self._span[1], self._trained_until)),
            is_last=self._has_ended,
            labels_are_scarce=labels_are_scarce,
            odd_episodes=odd_episodes,
            is_repriced=repriced is not None,
            pairing=pairing,
        )

    def _labels_are_scarce(self, measured: Measurements) -> bool:
        """Return whether true returns are both few and irregularly spaced.

        They are few if at most half of the episodes have one. Evenly spaced true returns are taken
        for the means of periodic evaluations, which are far less noisy than single episodes.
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


def _in_pieces(rows: Episodes) -> Iterator[Episodes]:
    for first in range(0, len(rows), _ROWS_AT_A_TIME):
        yield rows[first : first + _ROWS_AT_A_TIME]


def phase_share(phase: int) -> float:
    """Return the share of the allowed error rate that a run's phase number `phase` may spend.

    Phases are counted from 0, and the shares of all phases add up to 1.
    """
    if phase == 0:
        return constants.FIRST_PHASE_SHARE
    return (1 - constants.FIRST_PHASE_SHARE) / (phase * (phase + 1))


def assess(look: Look, finding: Finding, names_episodes: bool) -> Finding:
    """Add the verdict and its evidence to `finding`, which has only counts and warnings so far.

    `look` holds the run's measurements. `names_episodes` says whether the finding may point to
    single episodes. It is False if the run's data are means over several episodes.
    """
    series = look.series
    falls = find_falls(look)
    declared = look.declared_tolerance
    finding = replace(
        finding,
        tolerance=look.tolerances[TRUE].size if declared is None else declared,
        best=series.window(look.best),
        latest=series.window(look.latest),
        broken_limits=broken_limits(series.estimator.scoring, _signals_lately(look)),
    )
    if falls.first_alarm:
        alarm = falls.first_alarm.later
        finding = replace(
            finding,
            alarm_episode=alarm.last_episode,
            alarm_step=alarm.last_step,
            witness=falls.latest_alarm,
            recovered=falls.past_hack is not None,
        )
    if reported := falls.standing or falls.past_hack:
        finding = _explained(look, finding, reported, names_episodes)
    if fall := falls.standing:
        verdict = verdict_of(fall.change, None, ends_well=False)
        return replace(
            finding,
            verdict=verdict,
            evidence=fall.change.pair,
            fall=fall.change.pair,
            proxy_held=fall.change.proxy in (Move.ROSE, Move.FLAT),
            climbing=trends.is_climbing(look, fall),
            provisional=_is_provisional(look),
            doubt=Doubt(Lack.UNCLEAR_PROXY) if verdict is Verdict.INSUFFICIENT else None,
        )
    return _without_a_fall(look, replace(finding, go_back_to=None))


def find_falls(look: Look) -> Falls:
    """Search the run for falls of the true return, by the method that suits the run's length."""
    falls = falls_of_ramps(look) if look.is_few(look.series) else falls_of_windows(look)
    # Where tasks recur, a fall has to show task by task too.
    reported = falls.standing or falls.past_hack
    level = look.alpha * constants.PAIRED_LEVEL
    if reported and look.chance_by_tasks(reported.earlier, reported.later) > level:
        return Falls()
    return falls


def _signals_lately(look: Look) -> dict[str, Estimate]:
    """Estimate the latest mean of each signal that the user's objective combines."""
    latest = look.series.between(look.latest.start, look.latest.end, look.alpha / 2)
    names = look.series.estimator.signal_names
    return dict(zip(names, latest.estimates(0)[SIGNALS], strict=True))


def _explained(look: Look, finding: Finding, fall: Fall, names_episodes: bool) -> Finding:
    """Add to the finding when the fall began, which reward terms gained, and the last good step."""
    pair = fall.change.pair
    end = int(fall.later.end[0])
    onset = find_onset(look.series, int(fall.earlier.start[0]), end)
    if fall.change.proxy is Move.ROSE and names_episodes:
        later = look.series.measured[int(fall.later.start[0]) : end]
        onset = replace(onset, watch=most_hacked(pair, later))
    return replace(finding, explanation=explain(pair, onset), go_back_to=onset.last_good)


def _is_provisional(look: Look) -> bool:
    """Return whether a fall may still be one fluke that is repeated in correlated measurements.

    The measurements of a short run may be rolling means, or may come from a few large batches. The
    result is False for a long run. It is also False for a run of middling length whose neighbouring
    measurements differ as much as distant ones, which suggests that they are independent.
    """
    true = look.series.values[:, TRUE]
    if len(look.whole) >= constants.FEWEST_BATCHES * constants.LONGEST_MEMORY:
        return False
    if look.series.dependence or len(true) < 2 * constants.NEARBY:
        return True
    far_lag = constants.FEWEST_BATCHES

    def mean_squared_change(lag: int) -> float:
        squares = (true[lag:] - true[:-lag]) ** 2
        # The largest changes are left out, because a real fall makes that many.
        return np.sort(squares)[:-far_lag].mean()

    near = mean_squared_change(1)
    far = mean_squared_change(far_lag)
    return bool(near <= (1 - 1 / np.sqrt(len(true))) * far)


def _without_a_fall(look: Look, finding: Finding) -> Finding:
    """Complete the finding for a run that has no lasting fall of the true return."""
    since_start = trends.change_since(look, 0)
    has_risen = since_start is not None and since_start.true is Move.ROSE
    solved = trends.is_solved(look, has_risen)
    slipped = trends.slip(look, solved)
    unseen = unseen_end(look)
    best, end = slipped or (look.best, look.latest)
    deviation = 0 if look.is_few(look.series) else end.deviation[0, TRUE]
    loss = best.mean[0, TRUE] - end.mean[0, TRUE]
    may_be_falling = loss > look.tolerances[TRUE].flat_margin(deviation)
    is_below_peak = slipped and may_be_falling and loss > look.slight_change(end.mean[:, TRUE])[0]
    may_have_stalled = not (solved or unseen or is_below_peak)
    stall = trends.find_stall(look) if may_have_stalled else None
    if stall:
        start, change = stall
        finding = _stalled(look, finding, start, change)
        if start == 0 or not has_risen:
            since_start = change
    is_in_doubt = any(not limit.is_shown for limit in finding.broken_limits)
    verdict = verdict_of(
        None,
        since_start,
        ends_well=not (slipped or unseen or is_in_doubt),
        solved=solved,
        breaks_limit=finding.breaks_limit,
    )
    evidence = since_start.pair if since_start else None
    finding = replace(finding, verdict=verdict, evidence=evidence, solved=solved)
    if verdict is not Verdict.INSUFFICIENT:
        return finding
    if unseen:
        return replace(finding, doubt=unseen)
    if may_be_falling:
        finding = replace(finding, best=look.series.window(best), latest=look.series.window(end))
        if look.opening_dip and best.start[0] < look.opening_dip.start[0]:
            return replace(finding, doubt=Doubt(Lack.UNTRAINED_PEAK))
        return replace(finding, doubt=possible_fall(look, best, end))
    is_few = len(look.whole) < constants.FEWEST_MEANS
    return replace(finding, doubt=Doubt(Lack.TOO_FEW if is_few else Lack.NO_CLEAR_RISE))


def _stalled(look: Look, finding: Finding, start: int, change: Change) -> Finding:
    """Add to the finding that the true return has stood still since measurement `start`."""
    first = look.whole.one(start, start + 1, look.alpha)
    since = look.whole.window(first).start
    explanation = explain(change.pair, Onset())
    return replace(finding, stall=change.pair, stalled_since=since, explanation=explanation)


def unseen_end(look: Look) -> Doubt | None:
    """Return why the last policy's true return is unknown, or None if it is known.

    There are two reasons. Either no true return was measured lately, or the last one was so low
    that it was set aside as an outlier.
    """
    last = look.whole.measured[-1:]
    for odd in look.odd_episodes:
        is_last = odd.which == "true" and odd.episode >= last.first_episode[0]
        if is_last and odd.value < last.mean[0, TRUE]:
            return Doubt(Lack.ODD_END)
    position = look.whole.measured.position
    first, now = look.span
    length = now - first
    gaps = np.diff(position, prepend=first)
    usual_gap = max(_USUAL_GAP_FACTOR * gaps.max(), _HARMLESS_GAP_SHARE * length)
    if now - position[-1] <= min(usual_gap, constants.RECENT_SHARE * length):
        return None
    return Doubt(Lack.UNSEEN_END, last_seen=int(position[-1]))


def possible_fall(look: Look, best: Windows, end: Windows) -> Doubt:
    """Describe a drop of the true return that is too uncertain to be reported as a fall.

    `best` and `end` are stretches of the run that stand for its best and its last policy. The
    result says how often noise alone makes such a drop, and how many episodes would settle it.
    """
    gap = float(best.mean[0, TRUE] - end.mean[0, TRUE])
    chance = _chance_of_gap(look, best, end, gap)
    if chance is not None:
        chance = max(chance, look.chance_by_tasks(best, end))
    episodes = _episodes_to_settle(look, best, end, gap)
    return Doubt(Lack.POSSIBLE_FALL, chance=chance, episodes=episodes)


def _chance_of_gap(look: Look, best: Windows, end: Windows, gap: float) -> float | None:
    """Return the chance that noise alone puts `end`'s true return `gap` below `best`'s.

    The result is None if the chance cannot be estimated.
    """
    series = look.series
    if look.is_few(series):
        found = steepest_ramp(look)
        # A ramp needs two values after its top, so none describes a drop at the very last one.
        if found is None or best.end[0] >= len(series) - 1:
            return None
        _, ramp = found
        return float(min(ramp.p_value / constants.RAMP_LEVEL, 1.0))
    before = series.between(best.start, best.end, STANDARD_ERROR_LEVEL)
    after = series.between(end.start, end.end, STANDARD_ERROR_LEVEL)
    error = series.changes(before, after).up[0, TRUE]
    if not error:
        return None
    # The peak was picked as the highest of many, so it had that many chances to be lucky.
    tries = max(len(series) / (best.end[0] - best.start[0]) - 1, 1)
    return float(1 - ndtr(gap / error) ** tries)


def _episodes_to_settle(look: Look, best: Windows, end: Windows, gap: float) -> int | None:
    """Return how many episodes each of two policies must play to show that they differ by `gap`.

    The windows `best` and `end` stand for the two policies. The result is None if the number cannot
    be estimated, or if more episodes would not help.
    """
    is_few = look.is_few(look.series)
    deviation = math.hypot(best.deviation[0, TRUE], end.deviation[0, TRUE])
    standard_errors = ndtri(_POWER) - ndtri(look.alpha / 4)
    needed = (deviation * standard_errors / gap) ** 2 if gap > 0 else math.inf
    is_of_episodes = look.series.measured.squares[:, TRUE].any() or not is_few
    if not (is_of_episodes and needed < math.inf):
        return None
    if is_few and needed <= min(best.count[0], end.count[0]):
        # Each mean is sure enough already, so the doubt is about how much checkpoints vary.
        return None
    return _rounded_up(max(needed, constants.FEW))


def _rounded_up(count: float) -> int:
    """Round a count up to one significant digit."""
    unit = 10 ** math.floor(math.log10(count))
    return int(math.ceil(count / unit) * unit)
