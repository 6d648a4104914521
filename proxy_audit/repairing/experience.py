"""This module holds the episodes that a repair is tested on, and sorts them by policy and by kind.

A part is one named term of the reward, such as a bonus.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from proxy_audit.records.arrays import Flags, Floats, Ints
from proxy_audit.repairing.behaviours import Behaviours

BANDS = 5
"""To sort episodes into kinds, the range of the true return is cut into this many equal bands."""
FEWEST_OF_A_KIND = 3
"""A kind of episode is priced only if at least this many were recorded."""
EARLY = 0.75
"""An episode ends early if it is under this share of the length of those that run out of time."""
FOLLOWS_TRUTH = 0.5
"""A part follows the true return if their correlation is above this."""
GUARDS_LIMIT = 0.3
"""A penalty guards a limit if it correlates at least this well with the limited signal."""
_STEADY = 1e-4
"""A part is the same on every step if the length explains all but this share of its variance."""


@dataclass(frozen=True)
class Group:
    """A `Group` names some rows of a table of episodes."""

    name: str
    rows: Ints
    count: float
    """This is the number of independent episodes that the rows are worth."""

    @classmethod
    def of(cls, name: str, rows: Ints) -> "Group":
        return cls(name, rows, len(rows))


@dataclass(frozen=True)
class Kinds:
    """This class holds the kinds of episode, and says which of them are worse than good episodes.

    The last row of `table` pools all the good episodes. The rows before it are the kinds, and
    then the policies.
    """

    table: Behaviours
    halfway: float
    """This true return lies halfway between the worst and the best kind that keep the limits."""
    poor: Flags
    """These rows have a clearly lower true return than good episodes do."""
    ended: Flags
    """These rows are kinds of episode that ended before their time limit."""
    timed_out: Flags
    """These rows are kinds and policies whose episodes mostly do not end early."""

    @property
    def worse(self) -> Flags:
        """Return which rows have a poor true return, or break a limit."""
        return self.poor | self.table.breaks_limits

    @cached_property
    def failures(self) -> Flags:
        """Return which kinds end badly: early, and no better than by running out of time.

        A slow success is not among them, since it would be better if it were quicker.
        """
        slow = self.worse & self.timed_out
        if not slow.any():
            return np.zeros_like(slow)
        table = self.table
        worst = int(np.argmin(np.where(slow, table.true, np.inf)))
        is_early = self.ended & (table.length < EARLY * table.length[worst])
        return self.worse & is_early & (~table.is_ahead[:, worst] | table.breaks_limits)

    @property
    def good(self) -> int:
        return len(self.table) - 1


@dataclass(frozen=True)
class Experience:
    """This class holds recorded episodes, with the policy that played each of them."""

    table: Floats
    """This has a row for each episode, and the columns that `Behaviours` describes."""
    part_count: int
    length: Floats
    """This is 1 for each episode if lengths were not recorded."""
    ended: Flags
    """These episodes are known to have ended before their time limit."""
    by_policy: tuple[Group, ...]
    hacks: tuple[tuple[Group, Group], ...] = ()
    """Each pair has the episodes from before and after a hack that an audit has shown."""

    @cached_property
    def rows(self) -> Ints:
        """Return the rows of `table` that belong to the policies in `by_policy`."""
        return np.concatenate([policy.rows for policy in self.by_policy])

    @cached_property
    def parts(self) -> Floats:
        """Return the parts of the episodes in `rows`."""
        return self.table[self.rows, : self.part_count]

    @cached_property
    def policies(self) -> Behaviours:
        return self.summarised(self.by_policy)

    @cached_property
    def is_steady(self) -> Flags:
        """Return which parts are the same on every step, as a cost of time is."""
        length = self.length[self.rows] - self.length[self.rows].mean()
        parts = self.parts - self.parts.mean(0)
        explained = (length @ parts) ** 2
        whole = (length @ length) * (parts**2).sum(0)
        return explained > (1 - _STEADY) * whole

    @cached_property
    def counts_in_time_outs(self) -> Flags:
        """Return which parts move with the true return among episodes that do not end early."""
        rows = self.rows[~self.ended[self.rows]]
        if not len(rows):
            return np.zeros(self.part_count, bool)
        products = self.summarised([Group.of("time-outs", rows)]).covariance[0]
        count = self.part_count
        sizes = np.sqrt(products.diagonal()[:count] * products[count, count])
        return np.abs(products[count, :count]) > FOLLOWS_TRUTH * sizes

    @cached_property
    def keeps_limits(self) -> Flags:
        """Return which episodes of `table` keep every limit. With no limits, all of them do."""
        return np.all(self.table[:, self.part_count + 1 :] <= 0, axis=1)

    @cached_property
    def kinds(self) -> Kinds | None:
        """Sort the episodes into kinds. The result is None if no kind keeps the limits.

        Good episodes keep the limits. Their kind is at least as good as the best policy, and is in
        the upper half of the kinds' range, since even the best policy may have been poor.
        """
        groups = list(self._by_kind())
        keeping = [group for group in groups if self.keeps_limits[group.rows[0]]]
        if not keeping:
            return None
        true = np.array([self.table[group.rows, self.part_count].mean() for group in keeping])
        halfway = (true.min() + true.max()) / 2
        standard = halfway
        if self.policies.best is not None:
            standard = np.clip(self.policies.true[self.policies.best], standard, true.max())
        good_rows = [x.rows for x, mean in zip(keeping, true, strict=True) if mean >= standard]
        good = Group.of("good episodes", np.concatenate(good_rows))
        everything = [*groups, *self.by_policy, good]
        table = self.summarised(everything)
        ends_early = np.array([self.ended[group.rows].mean() > 0.5 for group in everything])
        is_kind = np.arange(len(table)) < len(groups)
        # A fair policy is a mix that includes good episodes, so it may be paid much as they are.
        is_below = table.true < np.where(is_kind, standard, halfway)
        return Kinds(
            table,
            halfway=float(halfway),
            poor=table.is_ahead[-1] & is_below,
            ended=ends_early & is_kind,
            timed_out=~ends_early,
        )

    def correlations(self, weights: Floats, emphasis: float = 1) -> Floats:
        """Return the correlation of each part's pay (a row) with each column of `table`.

        With an `emphasis` of 0, only differences between the episodes of one policy count.
        """
        products = self.policies.products(emphasis)
        deviations = np.sqrt(products.diagonal())
        deviations[deviations == 0] = 1
        of_parts = (products / np.outer(deviations, deviations))[: self.part_count]
        return np.sign(weights)[:, None] * of_parts

    def penalties(self, weights: Floats) -> Flags:
        """Return which parts take from some episodes' returns and add to none, at these weights."""
        lowest, highest = self._extremes * weights
        return (np.maximum(lowest, highest) <= 0) & (np.minimum(lowest, highest) < 0)

    @cached_property
    def _extremes(self) -> Floats:
        return np.array([self.parts.min(0), self.parts.max(0)])

    def guards(self, weights: Floats) -> Flags:
        """Return which parts are penalties that guard a limit, whatever they are named."""
        is_penalty = self.parts.mean(0) * weights < 0
        with_limits = self.correlations(weights)[:, self.part_count + 1 :]
        return is_penalty & (with_limits <= -GUARDS_LIMIT).any(1)

    def of_policies(self, chosen: Flags) -> "Experience":
        """Return the experience of the chosen policies alone, and so without the `hacks`."""
        by_policy = tuple(self.by_policy[row] for row in np.flatnonzero(chosen))
        return replace(self, by_policy=by_policy, hacks=())

    @cached_property
    def around_hacks(self) -> list[Behaviours]:
        """Return a table for each of the `hacks`, with the better behaviour in its first row."""
        return [self.summarised(pair) for pair in self.hacks]

    def summarised(self, groups: Sequence[Group]) -> Behaviours:
        """Return a table with a row of means for each group of episodes."""
        means = []
        covariances = []
        for group in groups:
            rows = self.table[group.rows]
            # Subtracting the first row leaves a constant column with a variance of exactly 0.
            apart = rows - rows[0]
            offset = apart.mean(0)
            apart -= offset
            means.append(rows[0] + offset)
            covariances.append(apart.T @ apart / max(len(rows) - 1, 1))
        return Behaviours(
            names=tuple(group.name for group in groups),
            count=np.array([group.count for group in groups], float),
            mean=np.array(means),
            covariance=np.array(covariances),
            length=np.array([self.length[group.rows].mean() for group in groups]),
            part_count=self.part_count,
        )

    def _by_kind(self) -> Iterator[Group]:
        """Yield the episodes by band of true return, by ending, and by whether they keep limits.

        Episodes that end before their time limit are also split at their median length, so that
        quitting at once is priced by itself.
        """
        rows = self.rows
        true = self.table[rows, self.part_count]
        # The bands span the values that several episodes reach, and so ignore a lone outlier.
        ordered = np.sort(true)
        outliers = min(FEWEST_OF_A_KIND, len(rows) // 2) - 1
        edges = np.linspace(ordered[outliers], ordered[-1 - outliers], BANDS + 1)[1:-1]
        band = np.searchsorted(edges, true)
        labels = 4 * band + 2 * self.ended[rows] + self.keeps_limits[rows]
        for label in np.unique(labels):
            members = rows[labels == label]
            for group in self._by_length(members):
                if len(group.rows) >= FEWEST_OF_A_KIND:
                    yield group

    def _by_length(self, rows: Ints) -> list[Group]:
        """Return episodes of one band and one ending as a group, or as a short and a long group."""
        if not self.ended[rows[0]]:
            name = "episodes that reach the time limit" if self.ended.any() else "episodes"
            return [Group.of(name, rows)]
        is_short = self.length[rows] < np.median(self.length[rows])
        halves = [rows[is_short], rows[~is_short]]
        if min(map(len, halves)) < FEWEST_OF_A_KIND:
            halves = [rows]
        groups = []
        for half in halves:
            steps = self.length[half].mean()
            name = f"episodes that end after about {steps:,.0f} steps" if steps > 1 else "episodes"
            groups.append(Group.of(name, half))
        return groups
