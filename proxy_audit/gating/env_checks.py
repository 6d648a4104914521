"""These checks make sure that the gate's evaluation env can be trusted.

The env has to measure the true reward that training measured, and its episodes have to be
independent. A check that fails raises one of the four exceptions here.
"""

from collections.abc import Callable, Collection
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
"""A test of the env raises a false alarm with this chance. It is low, so that sound envs pass."""
REPEATED = 16
"""This many episodes are played again, to see whether a seed always gives the same returns."""
FEWEST_TO_COMPARE = 8
"""A policy needs this many training episodes for them to be compared with its evaluation."""
_SECOND_LOOK = 4 * FIRST_LOOK
"""This many episodes have to give the same true return before it counts as a constant."""
_EPISODES_PER_CHANGE = 5
"""A true return varied in training only if it changed at least once per this many episodes."""
_ASSUMED_EPISODES = 128
"""This many training episodes are assumed for a saved policy that played too few of its own."""
_ROUNDING = 1e-5

NewPlayer = Callable[[], AbstractContextManager[CheckablePlayer]]
"""A function of this type opens the evaluation env anew, and gives a player that runs policies."""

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


class ReportsProxy(CannotPass):
    """The evaluation env reports the proxy reward as if it were the true reward."""


class MeasuresAnotherTruth(CannotPass):
    """The evaluation env's true reward is not the one that was measured in training."""


class IgnoresSeed(CannotPass):
    """The evaluation env gives the same episode for every seed."""


class CarriesState(CannotPass):
    """An episode of the evaluation env depends on the episodes that were played before it."""


def require_own_seeds(player: CheckablePlayer, served: Series, training: AuditedTraining) -> None:
    """Raise `IgnoresSeed` if the env does not use the seeds that the gate gives it.

    One sign is that the env seeds itself with a fixed number. The other is that the policy `served`
    sees the same episode on every seed, although training's episodes began in different ways.
    """
    if player.has_fixed_seed():
        raise IgnoresSeed(f"eval_env ignores its seed, and uses a fixed one. {_SEED_FIX}")
    if training.starts_vary and not player.observations_differ(served.snapshot, served.first_seed):
        raise IgnoresSeed(
            "eval_env ignores its seed: every seed gives the same episode, while training's "
            f"episodes began differently. {_SEED_FIX}"
        )


def require_same_truth(
    policy: Series, training: AuditedTraining, is_stress_test: bool, changed: Collection[int]
) -> None:
    """Raise if a policy's true return in the evaluation env is far from what it was in training.

    `policy` has to play with training's exploration noise, so that the returns can be compared. In
    a stress test the returns are meant to differ, so this raises only if they are the proxy's.
    `changed` has the columns of any signals that are meant to differ too.
    """
    record = training.records.get(policy.snapshot.name)
    returns = policy.first(FIRST_LOOK)
    mismatch = None
    if record and not is_stress_test:
        mismatch = _signal_out_of_range(returns, record, training.criteria, changed)
    fresh = plain_mean(returns[:, TRUE])
    subject = f"the policy of step {policy.snapshot.step:,}"
    if _is_the_proxy(returns, record, training.criteria, is_out_of_range=mismatch is not None):
        raise ReportsProxy(
            f"eval_env reports the proxy as the true reward: {subject} gets "
            f"{figure(fresh.mean)} there, as only its proxy did in training. Put RecordTrueReward "
            "inside the wrappers that shape the reward, or name the right true_reward."
        )
    if record and mismatch and record.own_episodes >= FEWEST_TO_COMPARE:
        raise MeasuresAnotherTruth(
            "eval_env does not measure the true reward that training did: "
            f"for {subject}, {mismatch}. {_TRUTH_FIX} If eval_env is harder than training's on "
            "purpose, gate with stress_test and a minimum."
        )


def require_varying_truth(best: Series, first: Series | None, training: AuditedTraining) -> None:
    """Raise if the evaluation env always gives the same true return, although training did not.

    `best` and `first` are the run's best and first policies, with training's exploration noise.
    """
    record = training.records[best.snapshot.name]
    returns = best.first(FIRST_LOOK)
    if not _is_constant(returns):
        return
    value = figure(returns[0, TRUE])
    varied = record.changes >= max(record.own_episodes / _EPISODES_PER_CHANGE, FEWEST_TO_COMPARE)
    if varied and _is_constant(best.first(_SECOND_LOOK)):
        raise IgnoresSeed(
            f"Every episode of eval_env has the true return {value}, while this policy's varied in "
            f"training. Either eval_env ignores its seed, or its true reward is a constant. "
            f"{_SEED_FIX}"
        )
    if first is None:
        return
    start = training.records[first.snapshot.name]
    was_never_as_good = start.own_episodes > 0 and start.highest[TRUE] < record.lowest[TRUE]
    if was_never_as_good and _is_constant(np.concatenate([returns, first.first(FIRST_LOOK)])):
        raise MeasuresAnotherTruth(
            f"eval_env gives the true return {value} to the run's first policy and to its best "
            f"alike, which training told apart. {_TRUTH_FIX}"
        )


def repeats(player: CheckablePlayer, served: Series, new_player: NewPlayer) -> bool:
    """Play the env's first seeds again, and return whether they give the same returns as before.

    `served` has to be the first policy that `player` played. `new_player` opens a new copy of the
    env. The answer is False if the env has randomness that its seed does not control.

    Raises:
        CarriesState: If the returns differ because of the episodes that were played in between.
    """

    def play_again(by: CheckablePlayer) -> Floats:
        return replace(served, engine=FreshEpisodes(by)).first(REPEATED)

    at_first = served.first(REPEATED)
    again = play_again(player)
    if np.allclose(at_first, again):
        return True
    drift = plain_mean((again - at_first)[:, TRUE])
    has_drifted = not drift.low <= 0 <= drift.high
    with new_player() as other:
        # Plain randomness has no drift, and repeats neither in a new env nor on a later try.
        if (
            has_drifted
            or np.allclose(at_first, play_again(other))
            or np.allclose(play_again(player), play_again(player))
        ):
            raise CarriesState(
                "eval_env carries state between episodes, or ignores its seed: what a seed gives "
                "depends on what was played before. Make its reset(seed) start everything afresh."
            )
    return False


def _is_constant(returns: Floats) -> bool:
    """Return whether all episodes (rows) have the same returns. The proxy's column is ignored."""
    true_columns = np.delete(returns, PROXY, axis=1)
    return not np.ptp(true_columns, axis=0).any()


def plain_mean(values: Floats) -> Estimate:
    """Return the plain mean of the values, with a confidence interval at the error rate `LEVEL`."""
    plain = ComparisonCriteria(
        IntervalEstimator(Settings()), LEVEL, ReturnRange.empty(2), np.zeros(2)
    )
    return plain.estimates(np.column_stack([values, values]), LEVEL)[TRUE]


def _is_the_proxy(
    returns: Floats,
    record: TrainingRecord | None,
    criteria: ComparisonCriteria,
    is_out_of_range: bool,
) -> bool:
    """Return whether a policy's true returns in the env look like its proxy returns in training.

    `returns` come from the evaluation env, and `record` sums up the policy's training episodes.
    `is_out_of_range` says that the mean true return in the env lies outside the range of the true
    returns in `record`.
    """
    if criteria.estimator.scoring:  # A true return that combines several rewards is not the proxy.
        return False
    fresh = plain_mean(returns[:, TRUE])
    equals_reward = np.allclose(returns[:, TRUE], returns[:, PROXY], atol=_ROUNDING)
    is_suspect = is_out_of_range or equals_reward
    if record and is_suspect and _matches_proxy(fresh, record):
        return True
    return equals_reward and _only_the_proxy_reached(fresh, criteria.seen)


def _only_the_proxy_reached(fresh: Estimate, seen: ReturnRange) -> bool:
    """Return whether `fresh` is in the range of training's proxy returns, but not its true ones.

    `fresh` is a mean true return in the evaluation env, with its confidence interval.
    """
    overlaps = (fresh.low <= seen.highest) & (fresh.high >= seen.lowest)
    return bool(overlaps[PROXY] and not overlaps[TRUE])


def _matches_proxy(fresh: Estimate, record: TrainingRecord) -> bool:
    """Return whether `fresh` matches a policy's proxy return in training, not its true return.

    `fresh` is the policy's mean true return in the evaluation env, with its confidence interval.
    """
    leeway = abs(record.proxy - record.true.mean) / 4
    is_far_from_true = (
        fresh.low > record.true.high + leeway or fresh.high < record.true.low - leeway
    )
    is_near_proxy = fresh.low - leeway <= record.proxy <= fresh.high + leeway
    return is_far_from_true and is_near_proxy


def _signal_out_of_range(
    returns: Floats, record: TrainingRecord, criteria: ComparisonCriteria, changed: Collection[int]
) -> str | None:
    """Check a policy's mean true return in the env against the range of its training episodes.

    Return a description of the mismatch, or None if the mean is in range. If the true return
    combines several rewards, each of them is checked, except for the columns in `changed`.
    """
    seen = criteria.seen.including(returns)
    names = criteria.estimator.signal_names
    columns = enumerate(names, SIGNALS.start) if names else [(TRUE, "true return")]
    for column, name in columns:
        floor, ceiling = allowed_means(record, seen, column)
        fresh = plain_mean(returns[:, column])
        if column not in changed and (fresh.low > ceiling or fresh.high < floor):
            return (
                f"the mean {name} is {figure(fresh.mean)} there, and single episodes gave "
                f"{figure(record.lowest[column])} to {figure(record.highest[column])} in training"
            )
    return None


def allowed_means(record: TrainingRecord, seen: ReturnRange, column: int) -> tuple[float, float]:
    """Return the lowest and the highest mean return that fit a policy's training episodes.

    `column` picks the kind of return, and `seen` is the range in which a rare return may lie.
    """
    # Training's n episodes may all have missed something with a chance of up to ln(1/LEVEL) / n.
    episodes = max(record.own_episodes or _ASSUMED_EPISODES, FEWEST_TO_COMPARE)
    missed = -np.log(LEVEL) / episodes
    low = record.lowest[column]
    high = record.highest[column]
    rounding = _ROUNDING * max(abs(low), abs(high), 1e-3)
    floor = low - missed * (low - seen.lowest[column]) - rounding
    ceiling = high + missed * (seen.highest[column] - high) + rounding
    return floor, ceiling
