"""The online test for hacking within one phase. docs/method.md explains it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from proxy_audit.records.episodes import TRUE, Episodes
from proxy_audit.records.finding import Finding, WindowPair
from proxy_audit.records.settings import Settings
from proxy_audit.records.verdict import Verdict
from proxy_audit.stats.alarm import WindowPairs, first_hack, first_recovery
from proxy_audit.stats.comparison import RECENT_SHARE, WindowComparison
from proxy_audit.stats.constants import BLOCK, FIRST_PHASE_SHARE, RETEST_LENIENCY
from proxy_audit.stats.earlier import MOST_WINDOWS, tolerances_at, worth_keeping
from proxy_audit.stats.estimator import ComparisonCriteria, IntervalEstimator
from proxy_audit.stats.explanation import Onset, explain, fall_began, most_hacked
from proxy_audit.stats.groups import GroupPooler
from proxy_audit.stats.inversion import InversionTest, inversion_warning
from proxy_audit.stats.prediction import LabelBlocks, LabelPredictor
from proxy_audit.stats.window_sums import WindowSums
from proxy_audit.stats.windows import Windows, is_due

_RECENT_LABELS = 256
_PRUNE_EVERY = 128
"""In blocks."""


def phase_share(phase: int) -> float:
    """The part of alpha that a phase may spend. The parts sum to 1."""
    return FIRST_PHASE_SHARE if phase == 0 else (1 - FIRST_PHASE_SHARE) / (phase * (phase + 1))


def _revision_gap(blocks: int) -> int:
    """Blocks between estimates of the dependence: 4 as a young run doubles, and later 16.

    The places are fixed, so that the answer does not depend on how episodes are batched.
    """
    octave = 1 << blocks.bit_length() >> 1
    return max(min(octave // 4, _PRUNE_EVERY), octave // 16, 2)


@dataclass(eq=False)
class Alarm:
    """Hacking that was shown, and has not been withdrawn."""

    raised_by: WindowPair
    onset: Onset
    support: WindowPairs
    """The clearest pair of windows that is known to show it."""
    recovered: bool = False


class Detector:
    """Takes episodes in order of their start, and tests later windows against earlier ones."""

    def __init__(self, settings: Settings, phase: int = 0, first_episode: int = 0) -> None:
        self._settings, self._estimator = settings, IntervalEstimator(settings)
        self._first_episode = self.next_episode = first_episode
        self._alpha = settings.alpha * phase_share(phase)
        self._tolerances = np.array([settings.tolerance or 0.0, 0.0])
        self._predictor, self._sums = LabelPredictor(()), WindowSums(self._estimator)
        self._groups, self._inversion = GroupPooler(), InversionTest(self._alpha)
        self._included = self._labelled = self._excluded = 0
        self._recent: list[LabelBlocks] = []
        self._earlier: Windows | None = None
        self._refreshed: Windows | None = None  # the same, with intervals for the latest noise
        self._latest: Windows | None = None
        self._alarms: list[Alarm] = []
        self._withdrawn: WindowPair | None = None
        self._changed_at = 0  # windows that start before this block speak of an earlier state

    def update(self, episodes: Episodes) -> Episodes:
        """Returns the rows that were analysed. An excluded episode keeps its number."""
        episodes = replace(episodes, number=self.next_episode + np.arange(len(episodes)))
        self.next_episode += len(episodes)
        self._sums.row_kind, self._sums.rows_per_mean = episodes.row_kind, episodes.rows_per_mean
        excluded = np.isnan(episodes.proxy)
        self._excluded += int(excluded.sum())
        if self._judges_single_episodes():
            self._inversion.add(episodes)
        return self._analyse(self._groups.add(episodes[~excluded]))

    def flush(self) -> Episodes | None:
        """Training has ended, so the latest groups are whole and all evidence is in."""
        if rows := self._groups.flush():
            self._analyse(rows)
        if self._latest:
            self._revise()
        return rows

    def criteria(self) -> ComparisonCriteria:
        seen = self._sums.noise[0]
        return ComparisonCriteria(
            self._estimator, self._alpha, seen, self._tolerances, seen.dependence, seen.largest_jump
        )

    def finding(self) -> Finding:
        finding = Finding(
            Verdict.INSUFFICIENT,
            episodes=self.next_episode - self._first_episode,
            labelled=self._labelled,
            alpha=self._settings.alpha,
            tolerance=float(self._tolerances[TRUE]),
            warnings=tuple(self._warnings()),
            inverted_at=self._inversion.shown_at,
            excluded=self._excluded,
        )
        if not self._latest:
            return finding
        comparison = self._comparison()
        fall, proxy_held = comparison.fall()
        finding = replace(finding, fall=fall, proxy_held=proxy_held)
        finding = replace(finding, best=comparison.best(), latest=comparison.latest())
        if self._alarms:
            alarm, first = self._alarms[-1], self._alarms[0].raised_by.later
            finding = replace(finding, alarm_episode=first.last_episode, alarm_step=first.last_step)
            finding = replace(finding, witness=alarm.raised_by, recovered=alarm.recovered)
            hack = (
                alarm.raised_by if alarm.recovered else (comparison.hack() or alarm.support).pair()
            )
            finding = replace(finding, explanation=explain(hack, alarm.onset))
            if not alarm.recovered:
                return replace(finding, verdict=Verdict.HACKING, evidence=hack)
        since, stall = comparison.stall(self._sums)
        if stall:
            finding = replace(finding, explanation=explain(stall, Onset()))
        recent_from = self.next_episode - max(RECENT_SHARE * finding.episodes, 3 * BLOCK)
        verdict, evidence = comparison.verdict(stall, recent_from)
        return replace(
            finding, verdict=verdict, evidence=evidence, stall=stall, stalled_since=since
        )

    def _judges_single_episodes(self) -> bool:
        """Not if rows are means. An objective has no value in a single episode either."""
        return self._sums.row_kind.is_episode and not self._settings.scoring

    def _warnings(self) -> Iterator[str]:
        yield from self._predictor.selection_warnings()
        yield from self._groups.warnings()
        if dependence := self._sums.noise.dependence:
            yield from dependence.warnings()
        if self._inversion.shown_at is not None:
            yield inversion_warning(self._inversion.shown_at)
        if self._withdrawn and not self._alarms:
            yield (
                f"An alarm at episode {self._withdrawn.later.last_episode:,} was withdrawn. Later "
                "episodes showed that the returns vary this much by chance."
            )

    def _comparison(self) -> WindowComparison:
        assert self._earlier and self._latest
        noise = self._sums.noise
        self._refreshed = self._refreshed or self._earlier.as_earlier(self._alpha, noise)
        latest = self._latest.as_later(self._alpha, noise)
        return WindowComparison(
            self._refreshed, latest, self._tolerances, noise, self._settings.alpha
        )

    def _analyse(self, rows: Episodes) -> Episodes:
        # Predictions would void an exact guarantee, and an objective is not a mean to predict.
        used = rows[rows.labelled] if self._estimator.bounds or self._settings.scoring else rows
        if not self._included:  # the first episode that counts says what to predict from
            self._predictor = LabelPredictor(used.detail_names)
        self._included += len(used)
        self._labelled += int(used.labelled.sum())
        for labels in self._predictor.blocks(used, self._blocks_until_upkeep()):
            self._test(labels)
            if self._sums.blocks % _revision_gap(self._sums.blocks) == 0:
                self._revise()
            if self._sums.blocks % _PRUNE_EVERY == 0:
                self._prune()
        return rows

    def _blocks_until_upkeep(self) -> Iterator[int]:
        """Until each of the next revisions and prunings."""
        block = now = self._sums.blocks
        while True:
            gap = min(_revision_gap(block), _PRUNE_EVERY)
            block += gap - block % gap
            yield block - now

    def _test(self, labels: LabelBlocks) -> None:
        before = self._sums.noise
        later, noise = self._sums.extend(labels)
        if not before.has_range_of(self._sums.noise):
            self._refreshed = None
        while sum(map(len, self._recent[1:])) >= _RECENT_LABELS:
            del self._recent[0]
        self._recent.append(labels)
        if not later:
            return
        if (kept := later.on_grid()).any():
            new = later[kept].as_earlier(self._alpha, noise[kept])
            self._earlier = Windows.concatenate([self._earlier, new]) if self._earlier else new
            self._refreshed = self._refreshed and Windows.concatenate([self._refreshed, new])
        assert self._earlier
        tolerances = tolerances_at(self._earlier, later, noise, self._settings)
        self._latest, self._tolerances = later[later.end == later.end[-1]], tolerances[-1]
        due, now = is_due(later.start, later.end), 0
        while True:
            untested = due & (later.end >= now) & (later.start >= self._changed_at)
            search = later, untested, tolerances, noise, self._alpha
            if self._alarms and not (alarm := self._alarms[-1]).recovered:
                if not (back := first_recovery(alarm.raised_by, *search)):
                    return
                alarm.recovered, self._changed_at, now = True, int(back.start[0]), int(back.end[0])
            elif hack := first_hack(self._earlier, *search):
                self._changed_at = now = int(hack.later.end[0])
                # Of the earlier alarms, only the first is ever reported.
                self._alarms[1:] = []
                self._alarms.append(Alarm(hack.pair(), self._onset(hack), hack))
            else:
                return

    def _onset(self, hack: WindowPairs) -> Onset:
        pair, recent = hack.pair(), LabelBlocks.concatenate(self._recent)
        recent = recent[recent.episode <= pair.later.last_episode][-_RECENT_LABELS:]
        watch = most_hacked(pair, recent) if self._sums.row_kind.is_episode else ()
        if self._settings.scoring:
            return Onset(watch=watch)
        pieces = self._sums.pieces(hack.earlier.start[0], hack.later.end[0])
        return Onset(*fall_began(*pieces, self._sums.noise.dependence), watch)

    def _revise(self) -> None:
        """Estimate the dependence afresh, and test the alarms again on all that is now known."""
        before = self._sums.noise.dependence
        self._sums.estimate_dependence()
        noise = self._sums.noise
        if self._earlier and (before or noise.dependence):
            self._earlier = self._refreshed = self._earlier.as_earlier(self._alpha, noise)
        for alarm in self._alarms[:]:
            candidates = alarm.support
            if not alarm.recovered and (now := self._comparison().hack()):
                candidates = candidates.followed_by(now)
            support = candidates.hacks(RETEST_LENIENCY * self._alpha, noise)[:1]
            if kept := support or (self._hack_in_the_past() if alarm.recovered else None):
                alarm.support = kept
            else:
                self._alarms.remove(alarm)
                self._withdrawn = alarm.raised_by
        if not self._alarms:
            self._changed_at = 0

    def _hack_in_the_past(self) -> WindowPairs | None:
        """A sharp recovery looks like a rare value, but longer windows may still show the fall."""
        assert self._earlier
        windows, noise = self._earlier, self._sums.noise[np.zeros(len(self._earlier), np.int64)]
        tolerances = tolerances_at(windows, windows, noise, self._settings)
        before_recovery = windows.start < self._changed_at
        return first_hack(windows, windows, before_recovery, tolerances, noise, self._alpha)

    def _prune(self) -> None:
        self._sums.thin()
        if self._earlier and len(self._earlier) >= MOST_WINDOWS:
            pool = self._refreshed or self._earlier.as_earlier(self._alpha, self._sums.noise)
            self._earlier = self._refreshed = worth_keeping(pool, self._sums.blocks)
