"""The online test for hacking within one phase. docs/method.md explains it."""

from dataclasses import replace

import numpy as np

from proxy_audit.records.episodes import Episodes
from proxy_audit.records.finding import Change, Explanation, Finding, Verdict
from proxy_audit.records.settings import Settings
from proxy_audit.stats.comparison import Standing
from proxy_audit.stats.estimator import PROXY, TRUE, Gauge
from proxy_audit.stats.explanation import explain
from proxy_audit.stats.intervals import Floats
from proxy_audit.stats.prediction import Labels, Predictor
from proxy_audit.stats.window_sums import Ledger
from proxy_audit.stats.windows import EARLIER, HIGHEST, LATER, LOWEST, Layout, Windows, is_due

TOLERANCE_SHARE = 0.05
_RECENT = 256
_CHUNK = 128
"""Blocks between prunings. Fixed, so that the answer does not depend on how episodes are fed."""


def phase_share(phase: int) -> float:
    """The part of alpha that a phase may spend. The parts sum to 1."""
    return 0.8 if phase == 0 else 0.2 / (phase * (phase + 1))


class Monitor:
    """Takes episodes in order of their start and says what has been shown."""

    def __init__(self, settings: Settings, phase: int = 0, first_episode: int = 0) -> None:
        alpha, tolerance = settings.alpha, settings.tolerance
        self.next_episode = first_episode
        self.labelled = 0
        self._first_episode = first_episode
        self._alpha = alpha
        self.level = alpha * phase_share(phase)
        self._fixed_tolerance = tolerance
        self.tolerances = np.array([tolerance or 0.0, 0.0])
        self.gauge = Gauge(settings)
        # Predictions would void an exact guarantee, and would not count a group as one.
        self._predicts = not (self.gauge.bounds or settings.scoring or settings.group)
        self._lay_out(())
        self._laid_out = False
        self._recent = np.empty((0, 3))
        self._explanation: Explanation | None = None
        self._first_alarm: Change | None = None
        self._witness: Change | None = None
        self._hacking = False
        self._settled = 0.0  # windows that start before this block speak of an earlier state

    def _lay_out(self, details: tuple[str, ...]) -> None:
        layout = Layout(self.gauge, details)
        self._predictor = Predictor(self.gauge.width, details, self._predicts)
        self._ledger = Ledger(layout)
        self._pool = self._latest = Windows(np.empty((0, layout.columns)), layout)

    def update(self, episodes: Episodes) -> None:
        """Add episodes. One with NaN in either return keeps its number but is not weighed."""
        if not self._laid_out:  # the first episode that counts says which details there are
            self._lay_out(tuple(episodes.details))
            self._laid_out = not np.isnan(episodes.proxy).all()
        self._predictor.add(episodes, self.next_episode + np.arange(len(episodes)))
        self.next_episode += len(episodes)
        self.labelled += int(episodes.labelled.sum())
        while labels := self._predictor.take(_CHUNK - self._ledger.blocks % _CHUNK):
            self._look(labels)
            if self._ledger.blocks % _CHUNK == 0:
                self._prune()

    @property
    def extremes(self) -> Floats:
        """The lowest and the highest returns weighed so far."""
        return self._ledger.extremes[: HIGHEST + 1]

    def finding(self) -> Finding:
        alarm = self._first_alarm.later if self._first_alarm else None
        finding = Finding(
            Verdict.INSUFFICIENT,
            episodes=self.next_episode - self._first_episode,
            labelled=self.labelled,
            alpha=self._alpha,
            tolerance=float(self.tolerances[TRUE]),
            alarm_episode=alarm.last_episode if alarm else None,
            alarm_step=alarm.last_step if alarm else None,
            recovered=alarm is not None and not self._hacking,
            witness=self._witness,
            explanation=self._explanation,
            warnings=tuple(filter(None, [self._predictor.selection()])),
        )
        if not len(self._latest):
            return finding
        extremes = self._ledger.extremes
        standing = Standing(
            self._as_earlier(self._pool, extremes),
            self._latest,
            self.tolerances,
            extremes,
            self._alpha,
        )
        verdict, evidence = standing.verdict()
        if self._hacking:
            verdict, evidence = Verdict.HACKING, standing.hack() or self._witness
        fall, proxy_held = standing.fall()
        return replace(
            finding,
            verdict=verdict,
            evidence=evidence,
            fall=fall,
            proxy_held=proxy_held,
            best=standing.best(),
            latest=standing.latest(),
        )

    def _as_earlier(self, windows: Windows, extremes: Floats) -> Windows:
        return windows.at_share_of(self.level, EARLIER, extremes)

    def _look(self, labels: Labels) -> None:
        first_end = self._ledger.blocks + 1
        later, extremes = self._ledger.extend(labels)
        rows = np.column_stack([labels.place[:, 0], labels.raw[:, :2]])
        self._recent = np.concatenate([self._recent[-_RECENT:], rows])
        if not len(later):
            return
        extremes = extremes[later.end.astype(int) - first_end]
        kept = later.worth_keeping()
        self._pool += self._as_earlier(later[kept], extremes[kept])
        later = later.at_share_of(self.level, LATER, extremes)
        tolerances = self._tolerances_at(later.end, extremes)
        self._latest, self.tolerances = later[later.end == later.end[-1]], tolerances[-1]
        due = is_due(later.start.astype(np.int64), later.end.astype(np.int64))
        now: float | None = 0.0
        while now is not None:
            rows_left = np.flatnonzero(due & (later.end >= now) & (later.start >= self._settled))
            if self._hacking:
                now = self._find_recovery(later[rows_left], tolerances[rows_left])
            else:
                now = self._find_alarm(later[rows_left], tolerances[rows_left], extremes[rows_left])

    def _tolerances_at(self, ends: Floats, extremes: Floats) -> Floats:
        """5% of the spread between the best and the worst window known at each of `ends`."""
        pool = self._pool
        known = np.searchsorted(pool.end, ends, side="right") - 1
        scores = np.concatenate([pool.low[:, :2], -pool.high[:, :2]], 1)
        is_record = scores == np.maximum.accumulate(scores)
        holders = np.maximum.accumulate(is_record * np.arange(len(pool))[:, None])[known]
        means = pool.mean[holders, [TRUE, PROXY, TRUE, PROXY]]
        lowest, highest = extremes[:, LOWEST, :2], extremes[:, HIGHEST, :2]
        if self.gauge.scoring and self.gauge.scoring.is_ranked:  # the last signal's spread alone
            means[:, TRUE::2] = np.maximum(means[:, TRUE::2], lowest[:, TRUE, None])
        tolerances = TOLERANCE_SHARE * np.maximum(means[:, :2] - means[:, 2:], 0)
        if self._fixed_tolerance is not None:
            tolerances[:, TRUE] = self._fixed_tolerance
        rounding = 1e-12 * np.maximum(-lowest, highest) * (lowest < highest)
        return np.asarray(np.maximum(tolerances, rounding))

    def _find_alarm(self, later: Windows, tolerances: Floats, extremes: Floats) -> float | None:
        # Screen with the intervals that windows got at birth; a wider range only widens them.
        pool, half = self._pool, np.sqrt(0.5)
        peak = pool.mean[:, TRUE] - half * pool.down[:, TRUE]
        base = pool.mean[:, PROXY] + half * pool.up[:, PROXY]
        fallen = later.mean[:, TRUE] + half * later.up[:, TRUE] + tolerances[:, TRUE]
        risen = later.mean[:, PROXY] - half * later.down[:, PROXY] - tolerances[:, PROXY]
        suspects = np.flatnonzero((fallen < peak.max()) & (risen > base.min()))
        if not len(suspects):
            return None
        rows, before = np.nonzero(
            (fallen[suspects, None] < peak)
            & (risen[suspects, None] > base)
            & (later.start[suspects, None] >= pool.end)
        )
        rows = suspects[rows]
        a, b = self._as_earlier(pool[before], extremes[rows]), later[rows]
        combine = self.gauge.combine
        fell = (a.mean - b.mean - combine(a.down, b.up))[:, TRUE] - tolerances[rows, TRUE]
        rose = (b.mean - a.mean - combine(a.up, b.down))[:, PROXY] - tolerances[rows, PROXY]
        shown = (fell > 0) & (rose > 0)
        if not shown.any():
            return None
        now = float(b.end[shown].min())
        pair = int(np.argmax(np.where(shown & (b.end == now), fell, -np.inf)))
        self._witness = Change(a.stretch(pair), b.stretch(pair))
        self._first_alarm = self._first_alarm or self._witness
        profile = None if self.gauge.scoring else self._ledger.profile(a.start[pair], now)
        recent = self._recent[self._recent[:, 0] <= self._witness.later.last_episode][-_RECENT:]
        self._explanation = explain(self._witness, profile, recent)
        self._hacking, self._settled = True, now
        return now

    def _find_recovery(self, later: Windows, tolerances: Floats) -> float | None:
        assert self._witness is not None
        peak, trough = self._witness.earlier.true, self._witness.later.true
        # The peak was partly luck, so a return to its lower bound counts, within reason.
        level = max(peak.low, peak.mean - (peak.mean - trough.mean) / 3)
        back = np.flatnonzero(later.low[:, TRUE] > level - tolerances[:, TRUE])
        if not len(back):
            return None
        self._hacking, self._settled = False, float(later.start[back[0]])
        return float(later.end[back[0]])

    def _prune(self) -> None:
        """Keep the windows that are young, open the run, hold a record or are beaten by none."""
        self._ledger.thin()
        if len(self._pool) < 512:
            return
        pool = self._as_earlier(self._pool, self._ledger.extremes)
        keep = (pool.start == 0) | (self._ledger.blocks - pool.end <= 2 * (pool.end - pool.start))
        keep[np.argmax(pool.low, 0)] = keep[np.argmin(pool.high, 0)] = True
        by_truth = np.argsort(-pool.low[:, TRUE], kind="stable")
        keep[by_truth[:48]] = True
        proxy = pool.high[by_truth, PROXY]
        frontier = by_truth[proxy == np.minimum.accumulate(proxy)]
        keep[frontier[:: len(frontier) // 96 + 1]] = True
        self._pool = pool[keep]
