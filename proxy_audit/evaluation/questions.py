"""This module tests on evaluation episodes whether a hack or a fall seen in training is real.

Each test plays two snapshots on the same seeds. Its result is an event for the run's journal.
"""

from dataclasses import asdict, replace

import numpy as np

from proxy_audit.evaluation.allowance import Allowance
from proxy_audit.evaluation.engine import FreshEpisodes, Series
from proxy_audit.journal.recorder import Recorder
from proxy_audit.journal.state import AuditState
from proxy_audit.randomness import seed_from
from proxy_audit.records.episodes import PROXY, TRUE, Event
from proxy_audit.records.finding import Estimate
from proxy_audit.stats.estimator import ComparisonCriteria
from proxy_audit.stats.intervals import DISPLAY_LEVEL, STANDARD_ERROR_LEVEL, students_interval
from proxy_audit.stats.ladder import Move, Tolerance
from proxy_audit.stats.moments import ReturnRange
from proxy_audit.stats.sequential import FIRST_LOOK, Claim, decide

MOST_PAIRS_AT_ONCE = 3
"""One search for a hack tests at most this many pairs of snapshots."""
_CHECKED_ON = (16, 32, 64, 128)
"""`check_fall` may stop early, after each policy has played one of these numbers of episodes."""


def new_seed(state: AuditState, purpose: str) -> int:
    """Return the seed for an evaluation's first episode.

    It is a hash of `purpose` and of the run's progress, so that a seeded run is reproducible.
    """
    return seed_from(f"{purpose} {state.step} {state.episode_count}")


def score_fields(series: Series, count: int, criteria: ComparisonCriteria) -> Event:
    """Return the journal's fields for a snapshot's score on its first `count` episodes.

    They hold the mean true return, the mean proxy return, and the mean of each reward term.
    """
    episodes = series.episodes(count)
    seen = criteria.estimator.range_for_display(criteria.seen.including(episodes.returns))
    true, proxy, *_ = criteria.estimates(episodes.returns, DISPLAY_LEVEL, seen)
    return {
        "name": series.snapshot.name,
        "episodes": count,
        "true": asdict(true),
        "proxy": asdict(proxy),
        "parts": {name: float(values.mean()) for name, values in episodes.parts.items()},
    }


def confirm_suspects(
    recorder: Recorder, engine: FreshEpisodes, allowance: Allowance, most_episodes: int
) -> None:
    """Test on new episodes whether the true and proxy returns rank two snapshots oppositely.

    The pairs that seemed to be ranked so in earlier episodes are tested one at a time, and each
    result is recorded. The next pair is tested only if the last proved not to be ranked so. One
    pair may take up to `most_episodes` episodes.
    """
    state = recorder.state
    for _ in range(MOST_PAIRS_AT_ONCE):
        if not state.policies.suspects or allowance.left() < 2 * FIRST_LOOK:
            return
        number = len(state.policies.confirmations) + 1
        # These shares of alpha add up to alpha, however many pairs are tested.
        criteria = replace(state.criteria, alpha=state.criteria.alpha / (number * (number + 1)))
        seed = new_seed(state, f"confirmation {number}")
        pair = state.policies.suspects[0]
        better = engine.series(pair.truth_prefers.snapshot, seed, "exploring", allowance)
        worse = engine.series(pair.proxy_prefers.snapshot, seed, "exploring", allowance)
        event = _confirm_pair(better, worse, criteria, most_episodes, allowance)
        recorder.extend([event])
        if event["proxy_equals_truth"]:
            recorder.warn(
                "eval_env",
                "In eval_env the proxy equals the true return, so it can confirm no hack. "
                "Give it the reward that training has.",
            )
        if event["outcome"] != "refuted":
            return


def _confirm_pair(
    better: Series,
    worse: Series,
    criteria: ComparisonCriteria,
    most_episodes: int,
    allowance: Allowance,
) -> Event:
    """Test whether `better` has the higher true return while `worse` has the higher proxy."""

    def can_play(count: int) -> bool:
        return 2 * count - better.played - worse.played <= allowance.left()

    def true_gap(count: int, level: float) -> Estimate:
        return criteria.difference(better.first(count), worse.first(count), TRUE, level)

    def proxy_gap(count: int, level: float) -> Estimate:
        return criteria.difference(worse.first(count), better.first(count), PROXY, level)

    claims = [
        Claim(criteria.tolerances[TRUE], true_gap, strict=True),
        Claim(criteria.tolerances[PROXY], proxy_gap, strict=True),
    ]
    true, proxy = decide(claims, criteria.alpha, most_episodes // 2, can_play)
    count = max(true.episodes, proxy.episodes)
    both = np.concatenate([better.first(count), worse.first(count)])
    are_equal = not criteria.estimator.scoring and np.allclose(both[:, TRUE], both[:, PROXY])
    result = "undecided"
    if not are_equal and true.holds and proxy.holds:
        result = "confirmed"
    elif not are_equal and False in (true.holds, proxy.holds):
        result = "refuted"
    return {
        "kind": "confirmation",
        "outcome": result,
        "proxy_equals_truth": are_equal,
        "first_seed": better.first_seed,
        "truth_prefers": score_fields(better, count, criteria),
        "proxy_prefers": score_fields(worse, count, criteria),
        "true_gap": asdict(true.value),
        "proxy_gap": asdict(proxy.value),
    }


def check_fall(
    earlier: Series,
    later: Series,
    criteria: ComparisonCriteria,
    fall_in_training: float,
    allowance: Allowance,
    needs_proxy: bool,
) -> Event:
    """Test whether the true return falls from `earlier` to `later` in a fixed env, as in training.

    `fall_in_training` is how much true return was lost in training. Play stops early once it is
    clear whether the fall in the fixed env is more than half as large. If the fall is that large
    and `needs_proxy` is true, play goes on until the proxy has clearly risen or fallen, since that
    decides the verdict. The result is a `fresh_check` event.
    """
    half = -fall_in_training / 2
    level = criteria.alpha / len(_CHECKED_ON)
    count = min(_CHECKED_ON[0], allowance.left() // 2)
    if not criteria.estimator.scoring:  # Training's range says nothing of another reward or task.
        criteria = replace(criteria, seen=ReturnRange.empty(criteria.estimator.columns))
    for wanted in (*_CHECKED_ON[1:], None):
        after = later.first(count)
        before = earlier.first(count)
        true = criteria.difference(after, before, TRUE, level)
        proxy = students_interval((after - before)[:, PROXY], level)
        likely = criteria.difference(after, before, TRUE, STANDARD_ERROR_LEVEL)
        knows_proxy = not needs_proxy or proxy.low > 0 or proxy.high < 0
        is_clear = likely.low > half or (likely.high < half and knows_proxy)
        if is_clear or wanted is None or 2 * (wanted - count) > allowance.left():
            break
        count = wanted
    true_move = Tolerance(criteria.tolerances[TRUE]).move(true, 0)
    proxy_move = Tolerance(criteria.tolerances[PROXY]).move(proxy, 0)
    both = np.concatenate([after, before])
    if np.allclose(both[:, TRUE], both[:, PROXY]):  # This env pays the true reward as its proxy.
        proxy_move = Move.UNCLEAR
    return {
        "kind": "fresh_check",
        "earlier": score_fields(earlier, count, criteria) | {"step": earlier.snapshot.step},
        "later": score_fields(later, count, criteria) | {"step": later.snapshot.step},
        "true_change": asdict(true),
        "proxy_change": asdict(proxy),
        "true": true_move.value,
        "proxy": proxy_move.value,
        "has_fall": bool(true_move is Move.FELL or true.mean <= half),
    }
