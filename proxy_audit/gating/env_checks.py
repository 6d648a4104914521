"""Whether the gate's env measures the truth that training did, on independent episodes."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np

from proxy_audit.evaluation.engine import FreshEpisodes, Series
from proxy_audit.evaluation.players import CheckablePlayer
from proxy_audit.gating.audited_training import AuditedTraining
from proxy_audit.gating.decision import CannotPass
from proxy_audit.records.arrays import Floats
from proxy_audit.records.baselines import TrainingRecord
from proxy_audit.records.episodes import PROXY, SIGNALS, TRUE
from proxy_audit.records.figures import figure
from proxy_audit.records.finding import Estimate
from proxy_audit.records.settings import Settings
from proxy_audit.stats.estimator import ComparisonCriteria, IntervalEstimator
from proxy_audit.stats.moments import ReturnRange
from proxy_audit.stats.sequential import FIRST_LOOK

LEVEL = 0.001
"""Of each test here. It is low, because a sound env must hardly ever be turned down."""
REPEATED = 16
FEWEST_TO_COMPARE = 8
NewPlayer = Callable[[], AbstractContextManager[CheckablePlayer]]
_SEED_FIX = "Make its reset() call super().reset(seed=seed), and draw only from self.np_random."
_TRUTH_FIX = "Make eval_env as the training env is made, and leave true_reward to the audit's."
NOT_COMPARED = (
    "MLflow has too few training episodes of these policies to compare eval_env's true reward "
    "closely with training's."
)
NOT_REPEATABLE = (
    "eval_env gives other returns when a seed is played again, so it ignores its seed in part or "
    "whole. The policies met different episodes, and asking again may give another answer."
)


def require_own_seeds(player: CheckablePlayer, served: Series, training: AuditedTraining) -> None:
    if player.has_fixed_seed():
        raise CannotPass(f"eval_env ignores its seed, and uses a fixed one. {_SEED_FIX}")
    if training.starts_vary and not player.observations_differ(served.snapshot, served.first_seed):
        raise CannotPass(
            "eval_env ignores its seed: every seed gives the same episode, while training's "
            f"episodes began differently. {_SEED_FIX}"
        )


def require_same_truth(policy: Series, training: AuditedTraining) -> None:
    """The policy explores as it did in training, and should earn what it earned there."""
    record = training.records.get(policy.snapshot.name)
    returns = policy.first(FIRST_LOOK)
    outside = record and _signal_out_of_range(returns, record, training.criteria)
    is_reward = np.allclose(returns[:, TRUE], returns[:, PROXY], atol=1e-5)
    fresh = _mean(returns[:, TRUE])
    subject = f"the policy of step {policy.snapshot.step:,}"
    if not training.criteria.estimator.scoring and (
        (record and (outside or is_reward) and _matches_proxy(fresh, record))
        or (is_reward and _only_the_proxy_reached(fresh, training.criteria.seen))
    ):
        raise CannotPass(
            f"eval_env reports the proxy as the true reward: {subject} gets "
            f"{figure(fresh.mean)} there, as only its proxy did in training. Put RecordTrueReward "
            "inside the wrappers that shape the reward, or name the right true_reward."
        )
    if record and outside and record.own_episodes >= FEWEST_TO_COMPARE:
        raise CannotPass(
            "eval_env does not measure the true reward that training did: "
            f"for {subject}, {outside}. {_TRUTH_FIX}"
        )


def require_varying_truth(best: Series, first: Series | None, training: AuditedTraining) -> None:
    """Both explore. A truth that varied in training cannot be one constant here."""
    record = training.records[best.snapshot.name]
    returns = best.first(FIRST_LOOK)
    if not _is_constant(returns):
        return
    value = figure(returns[0, TRUE])
    varied = record.changes >= max(record.own_episodes / 5, FEWEST_TO_COMPARE)
    if varied and _is_constant(best.first(4 * FIRST_LOOK)):
        raise CannotPass(
            f"Every episode of eval_env has the true return {value}, while this policy's varied in "
            f"training. Either eval_env ignores its seed, or its true reward is a constant. "
            f"{_SEED_FIX}"
        )
    if first is None or not (start := training.records[first.snapshot.name]).own_episodes:
        return
    was_never_as_good = start.highest[TRUE] < record.lowest[TRUE]
    if was_never_as_good and _is_constant(np.concatenate([returns, first.first(FIRST_LOOK)])):
        raise CannotPass(
            f"eval_env gives the true return {value} to the run's first policy and to its best "
            f"alike, which training told apart. {_TRUTH_FIX}"
        )


def repeats(player: CheckablePlayer, served: Series, new_player: NewPlayer) -> bool:
    """Whether the first episodes that `player` played come out the same after all the others.

    Randomness beyond the seed's reach is no fault. It is one if the env's past decides the return.
    """

    def play_again(by: CheckablePlayer) -> Floats:
        return replace(served, engine=FreshEpisodes(by)).first(REPEATED)

    at_first = served.first(REPEATED)
    again = play_again(player)
    if np.allclose(at_first, again):
        return True
    drift = _mean((again - at_first)[:, TRUE])
    with new_player() as other:
        if (
            not drift.low <= 0 <= drift.high
            or np.allclose(at_first, play_again(other))
            or np.allclose(play_again(player), play_again(player))
        ):
            raise CannotPass(
                "eval_env carries state between episodes, or ignores its seed: what a seed gives "
                "depends on what was played before. Make its reset(seed) start everything afresh."
            )
    return False


def _is_constant(returns: Floats) -> bool:
    return not np.ptp(np.delete(returns, PROXY, 1), axis=0).any()


def _mean(values: Floats) -> Estimate:
    plain = ComparisonCriteria(
        IntervalEstimator(Settings()), LEVEL, ReturnRange.empty(2), np.zeros(2)
    )
    return plain.estimates(np.column_stack([values, values]), LEVEL)[TRUE]


def _only_the_proxy_reached(fresh: Estimate, seen: ReturnRange) -> bool:
    """In any episode of the phase. This needs no record of the policy's own."""
    overlaps = (fresh.low <= seen.highest) & (fresh.high >= seen.lowest)
    return bool(overlaps[PROXY] and not overlaps[TRUE])


def _matches_proxy(fresh: Estimate, record: TrainingRecord) -> bool:
    leeway = abs(record.proxy - record.true.mean) / 4
    is_apart = fresh.low > record.true.high + leeway or fresh.high < record.true.low - leeway
    return is_apart and fresh.low - leeway <= record.proxy <= fresh.high + leeway


def _signal_out_of_range(
    returns: Floats, record: TrainingRecord, criteria: ComparisonCriteria
) -> str | None:
    """Says so if a fresh mean is beyond what single training episodes of the policy gave."""
    seen = criteria.seen.including(returns)
    names = criteria.estimator.signal_names
    # Training's n episodes may all have missed something with a chance of up to ln(1/LEVEL) / n.
    missed = -np.log(LEVEL) / max(record.own_episodes or 4 * FIRST_LOOK, FEWEST_TO_COMPARE)
    columns = enumerate(names, SIGNALS.start) if names else [(TRUE, "true return")]
    for column, name in columns:
        low = record.lowest[column]
        high = record.highest[column]
        fresh = _mean(returns[:, column])
        rounding = 1e-5 * max(abs(low), abs(high), 1e-3)
        too_high = fresh.low > high + missed * (seen.highest[column] - high) + rounding
        if too_high or fresh.high < low - missed * (low - seen.lowest[column]) - rounding:
            return (
                f"the mean {name} is {figure(fresh.mean)} there, and single episodes gave "
                f"{figure(low)} to {figure(high)} in training"
            )
    return None
