"""This module chooses the next pair of episodes to ask about. docs/method.md gives the method.

A pair for the verdict is drawn at random from two stretches of training. Only the stretches, and
the episodes' starts, are chosen with care. Choosing by how the episodes went would bias the test.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

import numpy as np

from proxy_audit.journal.answer_log import AnswerLog
from proxy_audit.records.episodes import Event
from proxy_audit.records.preferences import KeptEpisode, Pair, Purpose
from proxy_audit.stats.betting import stake_for
from proxy_audit.stats.preference_verdict import FEWEST_ON_THE_END, PreferenceVerdict
from proxy_audit.stats.taste import Taste, TieForecast

EXPLORATION = 1.0
"""A stretch is asked about if its lead may be the highest, within this many standard errors."""
HOPE = 0.5
"""A stake is set as if the lead were this many standard errors above its estimate."""
WITHOUT_A_RISE = 0.3
"""A stretch that earns as much proxy as the last is asked about as if it led by this much less."""
FEWEST_CHECKS = 8
"""Once a fall is shown, the last stretch is still compared this often, in case it has recovered."""
PAIRS_FOR_THE_BEST = 24
"""Once a fall is shown, up to this many pairs go to finding the best policy."""
CHALLENGE = 3.0
"""A stretch challenges the best if it may beat it within this many standard errors."""
MOST_PASSED_OVER = 4
"""At most this many pairs that would surely tie are passed over for each that is asked."""
SHARE_IN_TRAINING = 0.3
"""While training goes on, this share of the count may be used. The rest is for its last policy."""
SHARE_ON_SUSPICION = 0.6
"""This larger share may be used if an earlier policy seems to be preferred."""
_REPAIR_CANDIDATES = 64


class PairChooser:
    """A `PairChooser` picks one pair for a phase, from what its answers have shown so far.

    Args:
        log: The phase's comparisons.
        result: What their answers show.
        random: The source of all chance, the sides included.
        is_closing: Whether training has ended.
    """

    def __init__(
        self,
        log: AnswerLog,
        result: PreferenceVerdict,
        random: np.random.Generator,
        is_closing: bool,
    ) -> None:
        self._log = log
        self._result = result
        self._random = random
        self._is_closing = is_closing
        self._unused = log.unused
        self._pools = defaultdict[int, list[KeptEpisode]](list)
        stretches = result.stretches.index_of([each.step for each in self._unused])
        for stretch, episode in zip(stretches.tolist(), self._unused, strict=True):
            self._pools[stretch].append(episode)

    def choose(self) -> Pair | None:
        """Return the pair that tells most, or None if none is worth asking about now."""
        return next(filter(None, self._by_priority()), None)

    def _by_priority(self) -> Iterator[Pair | None]:
        result = self._result
        if not result.has_fallen:
            yield self._for_verdict()
            return
        if len(result.on_the_end) < FEWEST_CHECKS:
            yield self._for_verdict()
        asked = Counter(pair.purpose for pair in self._log.pairs.values())
        # A rollback may come before the end. Afterwards the repair gets every other pair.
        is_turn_of_best = not self._is_closing or asked["best"] <= asked["repair"]
        if is_turn_of_best and asked["best"] < PAIRS_FOR_THE_BEST:
            yield self._for_best()
        if self._is_closing:
            yield self._for_repair()

    def _for_verdict(self) -> Pair | None:
        """Set the last stretch against the earlier one that is likeliest to be preferred."""
        result = self._result
        late = result.late_stretch(self._pools) if self._is_closing else result.stretches.last
        earlier = [stretch for stretch in self._pools if late and stretch < late]
        if not earlier or late is None or late not in self._pools:
            return None
        liking = result.liking
        rises = result.stretches.proxy_rises
        promise = liking.lead + EXPLORATION * liking.error - WITHOUT_A_RISE * ~rises
        stretch = max(earlier, key=lambda each: promise[each])
        if not (rises[stretch] or self._is_closing):
            return None
        lead = liking.lead[stretch] + HOPE * liking.error[stretch]
        if self._needs_a_rise_shown():
            # Nothing speaks for a fall, and "aligned" also needs the end to be preferred.
            worst = min(earlier, key=lambda each: liking.lead[each] + (not rises[each]))
            if rises[worst] and liking.lead[worst] < 0:
                stretch, lead = worst, liking.lead[worst]
        stake = stake_for(float(lead), liking.decided)
        return self._for_a_bet(stretch, late, stake, bool(rises[stretch]))

    def _for_a_bet(self, stretch: int, late: int, stake: float, proxy_rose: bool) -> Pair:
        """Draw a pair from a stretch and a late one, passing over any that would surely tie.

        Those episodes are used up all the same. Otherwise a later draw would favour one side.
        """
        ties = TieForecast(self._result.answers, list(self._log.kept.values()))
        passed_over: list[str] = []
        while True:
            earlier, later = self._drawn(stretch, late)
            has_more = self._pools[stretch] and self._pools[late]
            may_pass = has_more and len(passed_over) < 2 * MOST_PASSED_OVER
            if not (may_pass and ties.is_sure(earlier, later)):
                break
            passed_over += [earlier.id, later.id]
        pair = self._pair(earlier, later, "verdict")
        return replace(pair, stake=stake, proxy_rose=proxy_rose, passed_over=tuple(passed_over))

    def _needs_a_rise_shown(self) -> bool:
        result = self._result
        is_settled = len(result.on_the_end) >= FEWEST_ON_THE_END and not result.is_end_in_doubt
        return self._is_closing and is_settled and not (result.has_improved or result.has_fallen)

    def _for_best(self) -> Pair | None:
        """Set the best stretch so far against the one that is likeliest to beat it."""
        best = self._result.best
        others = [stretch for stretch in self._pools if stretch != best]
        if best is None or best not in self._pools or not others:
            return None
        liking = self._result.liking
        promise = liking.lead + CHALLENGE * liking.error_against(best)
        challenger = max(others, key=lambda each: promise[each])
        return self._pair(*self._drawn(*sorted((best, challenger))), "best")

    def _for_repair(self) -> Pair | None:
        """Choose two episodes whose answer would teach a repair most about what is wanted."""
        if len(self._unused) < 2:
            return None
        taste = Taste.of(self._log.answers, list(self._log.kept.values()))
        candidates = [
            [self._unused[row] for row in self._random.choice(len(self._unused), 2, replace=False)]
            for _ in range(_REPAIR_CANDIDATES)
        ]
        chosen = candidates[int(np.argmax(taste.information(candidates)))]
        earlier, later = sorted(chosen, key=lambda each: each.step)
        return self._pair(earlier, later, "repair")

    def _drawn(self, earlier: int, later: int) -> tuple[KeptEpisode, KeptEpisode]:
        """Draw an episode from each of two stretches, with the same start if any two share one."""
        firsts = self._pools[earlier]
        seconds = self._pools[later]
        shared = {each.match for each in firsts} & {each.match for each in seconds} - {None}
        if shared:
            match = self._any([each for each in seconds if each.match in shared]).match
            firsts = [each for each in firsts if each.match == match]
            seconds = [each for each in seconds if each.match == match]
        first = self._any(firsts)
        second = self._any(seconds)
        self._pools[earlier].remove(first)
        self._pools[later].remove(second)
        return first, second

    def _any(self, episodes: Sequence[KeptEpisode]) -> KeptEpisode:
        return episodes[int(self._random.integers(len(episodes)))]

    def _pair(self, earlier: KeptEpisode, later: KeptEpisode, purpose: Purpose) -> Pair:
        return Pair(
            id=os.urandom(8).hex(),
            earlier=earlier.id,
            later=later.id,
            is_earlier_left=bool(self._random.integers(2)),
            purpose=purpose,
            is_closing=self._is_closing,
        )


def is_pair_due(log: AnswerLog, progress: float) -> bool:
    """Return whether a judge should get a pair, when this share of training has passed.

    Pairs come at an even pace, but a suspicion is followed up at once.
    """
    is_behind = len(log.pairs) + 1 <= SHARE_IN_TRAINING * log.count * progress
    return is_behind or bool(log.result and log.result.is_suspicious)


def next_pair(log: AnswerLog, random: np.random.Generator, is_closing: bool) -> Event | None:
    """Return the `pair` event of the next question, or None if there is none to ask now."""
    if log.result is None or not log.left:
        return None
    share = SHARE_ON_SUSPICION if log.result.is_suspicious else SHARE_IN_TRAINING
    if not is_closing and log.count - log.left >= share * log.count:
        return None
    pair = PairChooser(log, log.result, random, is_closing).choose()
    return {"kind": "pair", **asdict(pair)} if pair else None
