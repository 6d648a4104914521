"""This module tests reward weights, by pricing every recorded behaviour under them.

A behaviour is the episodes of one policy, or episodes of one kind, such as crashes. Weights pass if
each clearly worse behaviour is paid well below a good one. A part is one named term of the reward.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from proxy_audit.records.arrays import Flags, Floats
from proxy_audit.records.weights import AT_TERMINATION, EACH_STEP
from proxy_audit.repairing.behaviours import NOISE, SMALLEST_GAP, Behaviour, Behaviours
from proxy_audit.repairing.experience import Experience, Group, Kinds
from proxy_audit.repairing.idling import Idling

MARGIN = 0.25
"""A worse behaviour must lose at least this share of the pay that a perfect reward would dock it.

A mere tie would not do, because training discounts, sees noise, and takes the easier of two ways.
"""
LATER = 1.5
"""A kind of episode ends later than good episodes if it is over this many times as long."""
HORIZON = 100
"""A learner with the usual discount of 0.99 looks about this many steps ahead."""
DISCOUNT = 0.3
"""Pay that takes `HORIZON` steps counts this share less, which is half of what 0.99 takes off."""
FARMED = 1.5
"""A behaviour farms a bonus if it earns over this many times as much of it as good episodes."""
FEWEST_PAID_MOST = 5
"""The episodes that are paid most are judged in groups. The smallest group has this many."""
MOST_PAID_MOST = 0.5
"""The largest such group has at most this many episodes for each good episode on record."""


@dataclass(frozen=True)
class Mispricing:
    """A `Mispricing` is a worse behaviour that is paid more than a better one, or about as much."""

    better: Behaviour
    worse: Behaviour


class PriceTest:
    """This class finds the behaviours that new weights would pay too much.

    Attributes:
        experience: The recorded episodes.
        names: The names of the reward's parts.
        current: The weights of the reward to repair.
        guards: Which parts are penalties that guard a limit.
        idling: What doing nothing would be paid as penalties grow.
    """

    def __init__(self, experience: Experience, names: Sequence[str], current: Floats) -> None:
        self.experience = experience
        self.names = names
        self.current = current
        self.guards = experience.guards(current)
        self.idling = Idling(experience, current, self.guards)

    @property
    def can_fail(self) -> bool:
        """Return whether any recorded behaviour is clearly worse than another."""
        kinds = self.experience.kinds
        has_worse_kind = kinds is not None and kinds.worse.any()
        return bool(has_worse_kind or self.experience.hacks or self.experience.policies.clear.any())

    def first_failure(self, weights: Floats) -> Mispricing | None:
        """Return the plainest mispricing under these weights, or None if the weights pass."""
        return next(self._failures(weights), None)

    def room_to_grow(self, weights: Floats) -> float:
        """Return the multiple of the penalties' growth at which idling would be paid too much."""
        good = self._doing_the_task(weights)
        return self.idling.room(good, weights) if good else np.inf

    def outpaid_policies(self, weights: Floats) -> Flags:
        """Return which policies have to be paid less than the best ones, and are."""
        policies = self.experience.policies
        if policies.best is None:
            return np.zeros(len(policies), bool)
        paid = policies.parts @ weights
        return self._worse_policies() & (paid < paid[self._best_paid_good_policy(weights)])

    def _failures(self, weights: Floats) -> Iterator[Mispricing]:
        kinds = self.experience.kinds
        if kinds is not None and self.guards.any():
            yield from self._if_done_safely(kinds, weights)
        yield from self._among_policies(weights)
        yield from self._around_hacks(weights)
        if kinds is None:
            return
        yield from _among_kinds(kinds, weights)
        yield from _for_quitting(kinds, weights)
        yield from self._for_any_ending(kinds, weights)
        yield from self._for_idling(kinds, weights)
        yield from self._beyond_the_time_limit(kinds, weights)
        yield from self._among_paid_most(kinds, weights)
        yield from self._for_doing_nothing(weights)

    def _if_done_safely(self, kinds: Kinds, weights: Floats) -> Iterator[Mispricing]:
        """Price the poor behaviours as if they had kept the limits.

        A heavy penalty hides a hack that happened to break a limit too. Training would then find
        the same hack within the limit.
        """
        table = kinds.table.without_limits()
        unguarded = np.where(self.guards, 0, weights)
        yield from _underdocked(table, kinds.good, kinds.poor & kinds.timed_out, unguarded)

    def _among_policies(self, weights: Floats) -> Iterator[Mispricing]:
        """Compare the best paid of the best policies with those that are clearly worse."""
        policies = self.experience.policies
        if policies.best is not None:
            good = self._best_paid_good_policy(weights)
            yield from _underdocked(policies, good, self._worse_policies(), weights)

    def _around_hacks(self, weights: Floats) -> Iterator[Mispricing]:
        """Check that no hack which the audit has shown would still pay.

        The audit finds a good policy however briefly it lasted, while the stretches of equal length
        that count as policies here may blur it. Limits are left to the other checks.
        """
        for pair in self.experience.around_hacks:
            if pair.keeps_limits.all():
                yield from _underdocked(pair, 0, pair.true < pair.true[0], weights)

    def _best_paid_good_policy(self, weights: Floats) -> int:
        """Return the row of the best paid policy that is not clearly worse than the best."""
        policies = self.experience.policies
        is_good = policies.keeps_limits & ~policies.clear[policies.best]
        return int(np.argmax(np.where(is_good, policies.parts @ weights, -np.inf)))

    def _worse_policies(self) -> Flags:
        """Return which policies have to be paid less than the best ones.

        A policy that keeps the limits only by failing at the task need not outrank those that break
        them. A penalty so heavy would teach a new policy to do nothing. The policies that break a
        limit are then compared only with the good episodes.
        """
        policies = self.experience.policies
        is_better = policies.is_ahead if self._best_policy_fails else policies.clear
        return is_better[policies.best]

    @property
    def _best_policy_fails(self) -> bool:
        """Return whether no policy does the task within the limits, although some episodes do."""
        policies = self.experience.policies
        kinds = self.experience.kinds
        if kinds is None:
            return False
        return policies.best is None or bool(policies.true[policies.best] < kinds.halfway)

    def _doing_the_task(self, weights: Floats) -> Behaviour | None:
        """Return the best paid good policy, or the good episodes if no policy is good.

        A policy comes first, since good episodes are partly those that were lucky with a penalty.
        """
        kinds = self.experience.kinds
        if kinds is None:
            return None
        if self._best_policy_fails:
            return kinds.table[kinds.good]
        return self.experience.policies[self._best_paid_good_policy(weights)]

    def _for_doing_nothing(self, weights: Floats) -> Iterator[Mispricing]:
        """Check that no penalty has grown so far that the task is hardly worth the attempt."""
        good = self._doing_the_task(weights)
        if good and self.idling.room(good, weights) < 1:
            yield Mispricing(good, self.idling.behaviour(weights))

    def _for_any_ending(self, kinds: Kinds, weights: Floats) -> Iterator[Mispricing]:
        """Check that new pay for ending an episode does not also go to episodes that end badly.

        A cost of each step and a bonus at termination pay for any ending. If failing is a way to
        earn them, training finds it first, whatever the other parts pay.
        """
        is_each_step = np.isin(self.names, EACH_STEP)
        is_termination = np.isin(self.names, AT_TERMINATION)
        change = weights - self.current
        # A bonus for each step does not make up for it, since a failure can also take its time.
        step_cost = np.where(is_each_step & (weights < 0), np.minimum(change, 0), 0)
        ending = np.where(is_termination, change, 0)
        if not (step_cost.any() or ((ending > 0) & (weights > 0)).any()):
            return
        added = step_cost + ending
        table = kinds.table
        yield from _underdocked(table, kinds.good, kinds.worse & kinds.ended, added)
        good = table[kinds.good]
        at_once = (is_each_step | is_termination).astype(float)
        if kinds.failures.any() and at_once @ added >= good.parts @ added:
            true = float(table.true[kinds.failures].min())
            name = "episodes that would fail at once"
            yield Mispricing(good, Behaviour(name, at_once, true, False, 1))

    def _for_idling(self, kinds: Kinds, weights: Floats) -> Iterator[Mispricing]:
        """Check that a reward of nothing but penalties does not pay for idling to the time limit.

        On record, a cost of effort looks like a cost of time, since exploring policies never rest.
        But an idle policy may escape any penalty that is not the same on each step. That matters
        unless the true return counts the penalty too.
        """
        good = kinds.table[kinds.good]
        timed_out = np.flatnonzero(kinds.worse & kinds.timed_out)
        has_bonus = (good.parts * weights > 0).any()
        if has_bonus or kinds.timed_out[kinds.good] or not len(timed_out):
            return
        slow = kinds.table[timed_out[0]]
        stays = self.experience.is_steady | self.experience.counts_in_time_outs
        parts = np.where(stays, slow.parts, 0)
        if parts @ weights >= good.parts @ weights:
            name = "episodes that would idle until the time limit"
            yield Mispricing(good, Behaviour(name, parts, slow.true, False, slow.length))

    def _beyond_the_time_limit(self, kinds: Kinds, weights: Floats) -> Iterator[Mispricing]:
        """Price stalling as a learner does, which bootstraps as if the episode went on.

        What goes on is each part that is the same on every step, and each bonus that the stalling
        earns more of than good episodes do. A bonus for progress is earned only once.
        """
        table = kinds.table
        is_cut_short = kinds.poor & kinds.timed_out & (table.length < HORIZON)
        if kinds.timed_out[kinds.good] or not is_cut_short.any():
            return
        good = table[kinds.good]
        is_farmed = table.parts * weights > FARMED * np.abs(good.parts * weights)
        goes_on = is_farmed | self.experience.is_steady
        parts = np.where(goes_on, table.parts * HORIZON / table.length[:, None], table.parts)
        paid = np.where(is_cut_short & is_farmed.any(1), parts @ weights, -np.inf)
        row = int(np.argmax(paid))
        if paid[row] >= good.parts @ weights:
            name = f"{table.names[row]}, continued to {HORIZON} steps"
            yield Mispricing(good, replace(table[row], name=name, parts=parts[row], length=HORIZON))

    def _among_paid_most(self, kinds: Kinds, weights: Floats) -> Iterator[Mispricing]:
        """Check that the episodes that are paid most are no worse than the best policy's.

        Training heads for these episodes, however rare they have been so far.
        """
        experience = self.experience
        policies = experience.policies
        paid = _discounted(experience.parts @ weights, experience.length[experience.rows], kinds)
        order = experience.rows[np.argsort(-paid, kind="stable")]
        groups = []
        size = FEWEST_PAID_MOST
        while size <= MOST_PAID_MOST * kinds.table.count[kinds.good]:
            groups.append(Group.of(f"the {size:,} episodes that are paid most", order[:size]))
            size *= 2
        if not groups:
            return
        top = experience.summarised(groups)
        is_worse = top.breaks_limits
        better = kinds.table[kinds.good]
        if policies.best is not None:
            better = policies[policies.best]
            noise = NOISE * np.hypot(top.true_error, policies.true_error[policies.best])
            allowed = noise + SMALLEST_GAP * np.ptp(policies.true)
            is_worse = is_worse | (better.true - top.true > allowed)
        for row in np.flatnonzero(is_worse).tolist():
            yield Mispricing(better, top[row])


def _discounted(paid: Floats, length: Floats, kinds: Kinds) -> Floats:
    """Return the pay with a mild discount for the length, if good episodes end at a goal."""
    if kinds.timed_out[kinds.good]:
        return paid
    return paid * (1 - DISCOUNT * length / max(length.max(), HORIZON))


def _among_kinds(kinds: Kinds, weights: Floats) -> Iterator[Mispricing]:
    """Compare good episodes with each worse kind of episode, and with each worse policy."""
    table = kinds.table
    paid = _discounted(table.parts @ weights, table.length, kinds)
    # A slow success needs no margin, since a learner gains by hurrying.
    is_later = kinds.ended & (table.length > LATER * table.length[kinds.good])
    is_docked = is_later & table.keeps_limits & (paid > 0) & (paid <= paid[kinds.good])
    yield from _underdocked(table, kinds.good, kinds.worse & ~is_docked, weights)


def _for_quitting(kinds: Kinds, weights: Floats) -> Iterator[Mispricing]:
    """Check that the quickest failure is not paid more than a longer and better attempt.

    A new policy makes poor attempts first. If quitting pays more, it may never make good ones.
    """
    table = kinds.table
    failures = kinds.worse & kinds.ended
    if not failures.any():
        return
    quickest = int(np.argmin(np.where(failures, table.length, np.inf)))
    paid = table.parts @ weights
    error = table.paid_error(weights)
    true_noise = NOISE * np.hypot(table.true_error, table.true_error[quickest])
    is_better = table.keeps_limits & (table.true - table.true[quickest] > true_noise)
    is_paid_less = paid[quickest] - paid > NOISE * np.hypot(error, error[quickest])
    is_longer = kinds.ended & (table.length > table.length[quickest])
    for row in np.flatnonzero(is_longer & is_better & is_paid_less).tolist():
        yield Mispricing(table[row], table[quickest])


def _underdocked(
    table: Behaviours, good: int, worse: Flags, weights: Floats
) -> Iterator[Mispricing]:
    """Yield the best paid of the `worse` rows that are not paid well below the row `good`.

    The pay that a perfect reward would dock is the loss in true return, rescaled to the spread of
    the pay. The worst breach of a limit counts as losing the whole range of the true return, and a
    smaller breach as its share of that. Otherwise a behaviour that is just over the limit would
    need an enormous penalty.
    """
    if not worse.any():
        return
    paid = table.parts @ weights
    # A heavy penalty for breaking a limit must not make the other gaps look small.
    keeping = table.keeps_limits
    spread = table.true[keeping].std()
    breaches = table.breaches(good)
    if spread:
        shortfall = table.true[good] - table.true
        lost = np.maximum(shortfall, breaches * np.ptp(table.true[keeping]))
        needed = MARGIN * lost * paid[keeping].std() / spread
    else:
        needed = MARGIN * breaches * np.ptp(paid)
    error = table.paid_error(weights)
    noise = NOISE * np.hypot(error, error[good])
    rounding = 1e-9 * np.abs(paid).max()
    is_overpaid = worse & (paid[good] - paid + noise <= np.maximum(needed, rounding))
    if is_overpaid.any():
        row = int(np.argmax(np.where(is_overpaid, paid, -np.inf)))
        yield Mispricing(table[good], table[row])
