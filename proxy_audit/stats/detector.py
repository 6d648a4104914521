"""The online test for hacking within one phase. docs/method.md explains it."""

from dataclasses import replace

import numpy as np

from proxy_audit.records.columns import Flags, Floats
from proxy_audit.records.episodes import BOTH, PROXY, TRUE, Episodes
from proxy_audit.records.finding import Explanation, Finding, Verdict, WindowPair
from proxy_audit.records.settings import Settings
from proxy_audit.stats.comparison import WindowComparison
from proxy_audit.stats.estimator import ComparisonCriteria, IntervalEstimator
from proxy_audit.stats.explanation import explain
from proxy_audit.stats.prediction import LabelBlocks, LabelPredictor
from proxy_audit.stats.window_sums import WindowSums
from proxy_audit.stats.windows import EARLIER_POWER, LATER_POWER, Extremes, Windows, is_due

TOLERANCE_SHARE = 0.05
_RECENT_LABELS = 256
_PRUNE_EVERY = 128
"""In blocks. It is fixed, so that the answer does not depend on how episodes are batched."""


def phase_share(phase: int) -> float:
    """The part of alpha that a phase may spend. The parts sum to 1."""
    return 0.8 if phase == 0 else 0.2 / (phase * (phase + 1))


class Detector:
    """Takes episodes in order of their start, and tests later windows against earlier ones."""

    def __init__(self, settings: Settings, phase: int = 0, first_episode: int = 0) -> None:
        self._settings, self._estimator = settings, IntervalEstimator(settings)
        self._first_episode = self.next_episode = first_episode
        self._alpha = settings.alpha * phase_share(phase)
        self._tolerances = np.array([settings.tolerance or 0.0, 0.0])
        self._predictor, self._sums = LabelPredictor(()), WindowSums(self._estimator, ())
        self._included = self._labelled = 0
        self._recent: list[LabelBlocks] = []
        self._earlier: Windows | None = None
        self._refreshed: Windows | None = None  # the same, with intervals for the latest extremes
        self._latest: Windows | None = None
        self._explanation: Explanation | None = None
        self._first_alarm: WindowPair | None = None
        self._last_alarm: WindowPair | None = None
        self._hacking = False
        self._changed_at = 0  # windows that start before this block speak of an earlier state

    def update(self, episodes: Episodes) -> None:
        """An excluded episode keeps its number, but is not analysed."""
        episodes = replace(episodes, number=self.next_episode + np.arange(len(episodes)))
        self.next_episode += len(episodes)
        # Predictions would void an exact guarantee, and would not count a group as one.
        labels_only = self._estimator.bounds or self._settings.scoring or self._settings.group
        episodes = episodes[episodes.labelled if labels_only else ~np.isnan(episodes.proxy)]
        if not self._included:  # the first episode that counts says which details there are
            self._predictor = LabelPredictor(episodes.detail_names)
            self._sums = WindowSums(self._estimator, episodes.detail_names)
        self._included += len(episodes)
        self._labelled += int(episodes.labelled.sum())
        until_pruning = _PRUNE_EVERY - self._sums.blocks % _PRUNE_EVERY
        for labels in self._predictor.blocks(episodes, until_pruning, _PRUNE_EVERY):
            self._test(labels)
            if self._sums.blocks % _PRUNE_EVERY == 0:
                self._prune()

    def criteria(self) -> ComparisonCriteria:
        seen = self._sums.extremes[0]
        return ComparisonCriteria(self._estimator, self._alpha, seen, self._tolerances)

    def finding(self) -> Finding:
        alarm = self._first_alarm.later if self._first_alarm else None
        finding = Finding(
            Verdict.INSUFFICIENT,
            episodes=self.next_episode - self._first_episode,
            labelled=self._labelled,
            alpha=self._settings.alpha,
            tolerance=float(self._tolerances[TRUE]),
            alarm_episode=alarm.last_episode if alarm else None,
            alarm_step=alarm.last_step if alarm else None,
            recovered=alarm is not None and not self._hacking,
            witness=self._last_alarm,
            explanation=self._explanation,
            warnings=self._predictor.selection_warnings(),
        )
        if not self._earlier or not self._latest:
            return finding
        extremes = self._sums.extremes
        self._refreshed = self._refreshed or self._as_earlier(self._earlier, extremes)
        latest = self._latest.at_share_of(self._alpha, LATER_POWER, extremes)
        tolerances, alpha = self._tolerances, self._settings.alpha
        comparison = WindowComparison(self._refreshed, latest, tolerances, extremes, alpha)
        if self._hacking:
            verdict, evidence = Verdict.HACKING, comparison.hack() or self._last_alarm
        else:
            verdict, evidence = comparison.verdict()
        fall, proxy_held = comparison.fall()
        finding = replace(finding, verdict=verdict, evidence=evidence, best=comparison.best())
        return replace(finding, fall=fall, proxy_held=proxy_held, latest=comparison.latest())

    def _as_earlier(self, windows: Windows, extremes: Extremes) -> Windows:
        return windows.at_share_of(self._alpha, EARLIER_POWER, extremes)

    def _test(self, labels: LabelBlocks) -> None:
        before = np.array([*vars(self._sums.extremes).values()])
        later, extremes = self._sums.extend(labels)
        if (before != [*vars(self._sums.extremes).values()]).any():
            self._refreshed = None
        while sum(map(len, self._recent[1:])) >= _RECENT_LABELS:
            del self._recent[0]
        self._recent.append(labels)
        if not later:
            return
        if (kept := later.on_grid()).any():
            new = self._as_earlier(later[kept], extremes[kept])
            self._earlier = Windows.concatenate([self._earlier, new]) if self._earlier else new
            self._refreshed = self._refreshed and Windows.concatenate([self._refreshed, new])
        tolerances = self._tolerances_at(later, extremes)
        self._latest, self._tolerances = later[later.end == later.end[-1]], tolerances[-1]
        due = is_due(later.start, later.end)
        now: int | None = 0
        while now is not None:
            untested = due & (later.end >= now) & (later.start >= self._changed_at)
            find_change = self._find_recovery if self._hacking else self._find_alarm
            now = find_change(later, untested, tolerances, extremes)

    def _tolerances_at(self, later: Windows, extremes: Extremes) -> Floats:
        """5% of the spread between the best and the worst window known as each of `later` ends."""
        earlier, scoring = self._earlier, self._settings.scoring
        assert earlier is not None
        known = np.searchsorted(earlier.end, later.end, side="right") - 1

        def mean_of_leader(scores: Floats) -> Floats:
            leads = (scores == np.maximum.accumulate(scores)) * np.arange(len(scores))[:, None]
            return earlier.mean[np.maximum.accumulate(leads).take(known, 0), [TRUE, PROXY]]

        best, worst = mean_of_leader(earlier.low[:, BOTH]), mean_of_leader(-earlier.high[:, BOTH])
        lowest, highest = extremes.lowest[:, BOTH], extremes.highest[:, BOTH]
        if scoring and scoring.is_ranked:  # the last signal's spread alone
            for means in (best, worst):
                means[:, TRUE] = np.maximum(means[:, TRUE], lowest[:, TRUE])
        tolerances = TOLERANCE_SHARE * np.maximum(best - worst, 0)
        if self._settings.tolerance is not None:
            tolerances[:, TRUE] = self._settings.tolerance
        return np.maximum(tolerances, 1e-12 * np.maximum(-lowest, highest) * (lowest < highest))

    def _find_alarm(
        self, later: Windows, untested: Flags, tolerances: Floats, extremes: Extremes
    ) -> int | None:
        """Returns the block at which hacking is first shown."""
        # Intervals are costly, so screen with the means, and then with the intervals that the
        # earlier windows were made with. A wider range of returns can only have widened those.
        earlier, half = self._earlier, np.sqrt(0.5)
        assert earlier is not None
        peak = earlier.mean[:, TRUE] - half * earlier.down[:, TRUE]
        base = earlier.mean[:, PROXY] + half * earlier.up[:, PROXY]
        fallen = later.mean[:, TRUE] + tolerances[:, TRUE]
        risen = later.mean[:, PROXY] - tolerances[:, PROXY]
        rows = np.flatnonzero(untested & (fallen < peak.max()) & (risen > base.min()))
        if not len(rows):
            return None
        later = later[rows].at_share_of(self._alpha, LATER_POWER, extremes[rows])
        fallen = fallen[rows] + half * later.up[:, TRUE]
        risen = risen[rows] - half * later.down[:, PROXY]
        suspects = np.flatnonzero((fallen < peak.max()) & (risen > base.min()))
        after, before = np.nonzero(
            (fallen[suspects, None] < peak)
            & (risen[suspects, None] > base)
            & (later.start[suspects, None] >= earlier.end)
        )
        if not len(after):
            return None
        rows, add_errors = rows[suspects[after]], self._estimator.add_errors
        a, b = self._as_earlier(earlier[before], extremes[rows]), later[suspects[after]]
        fell = (a.mean - b.mean - add_errors(a.down, b.up))[:, TRUE] - tolerances[rows, TRUE]
        rose = (b.mean - a.mean - add_errors(a.up, b.down))[:, PROXY] - tolerances[rows, PROXY]
        if not (shown := (fell > 0) & (rose > 0)).any():
            return None
        now = int(b.end[shown].min())
        pair = int(np.argmax(np.where(shown & (b.end == now), fell, -np.inf)))
        self._last_alarm = alarm = WindowPair(a.window(pair), b.window(pair))
        self._first_alarm = self._first_alarm or alarm
        pieces = None if self._settings.scoring else self._sums.pieces(a.start[pair], now)
        recent = LabelBlocks.concatenate(self._recent)
        recent = recent[recent.episode <= alarm.later.last_episode][-_RECENT_LABELS:]
        self._explanation = explain(alarm, pieces, recent)
        self._hacking, self._changed_at = True, now
        return now

    def _find_recovery(
        self, later: Windows, untested: Flags, tolerances: Floats, extremes: Extremes
    ) -> int | None:
        """Returns the block at which the true return is first shown to be back."""
        assert self._last_alarm is not None
        peak, trough = self._last_alarm.earlier.true, self._last_alarm.later.true
        # The peak was partly luck, so a return to its lower bound counts, within reason.
        bar = max(peak.low, peak.mean - (peak.mean - trough.mean) / 3) - tolerances[:, TRUE]
        if not (rows := untested & (later.mean[:, TRUE] > bar)).any():
            return None
        later = later[rows].at_share_of(self._alpha, LATER_POWER, extremes[rows])
        if not (back := later[later.low[:, TRUE] > bar[rows]]):
            return None
        self._hacking, self._changed_at = False, int(back.start[0])
        return int(back.end[0])

    def _prune(self) -> None:
        """Keep the windows that are young, open the run, hold a record or are beaten by none."""
        self._sums.thin()
        if not self._earlier or len(self._earlier) < 512:
            return
        pool = self._refreshed or self._as_earlier(self._earlier, self._sums.extremes)
        keep = (pool.start == 0) | (self._sums.blocks - pool.end <= 2 * (pool.end - pool.start))
        keep[np.argmax(pool.low, 0)] = keep[np.argmin(pool.high, 0)] = True
        by_truth = np.argsort(-pool.low[:, TRUE], kind="stable")
        keep[by_truth[:48]] = True
        proxy = pool.high[by_truth, PROXY]
        frontier = by_truth[proxy == np.minimum.accumulate(proxy)]
        keep[frontier[:: len(frontier) // 96 + 1]] = True
        self._earlier = self._refreshed = pool[keep]
