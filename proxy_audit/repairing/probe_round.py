"""This module lets a repair work from the policies that a probe has tried."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from proxy_audit.records.episodes import Episodes, Event
from proxy_audit.records.probes import ProbeResult
from proxy_audit.repairing.experience import Group
from proxy_audit.repairing.rounds import FEWEST_OF_A_POLICY, Round
from proxy_audit.stats.paid_weights import paid_weights

MOST_OTHERS = 24
"""Besides the good policy and the exploits, at most this many tried policies count by themselves.
The rest are pooled by their search."""
_MOST_POOLED = 64
_EXACT = 1e12
"""A proved gap is taken as if it had been measured on this many episodes."""


@dataclass(frozen=True)
class ProbeRound(Round):
    """A `ProbeRound` has the episodes of a probe, policy by policy."""

    groups: tuple[Group, ...]
    witnesses: tuple[tuple[Group, Group], ...]
    """Each pair has the good policy and an exploit, on the same seeds."""

    @classmethod
    def of(cls, result: ProbeResult, name: str) -> "ProbeRound":
        """Return a probe's evidence. With no truth, the good policy counts 1 and an exploit 0."""
        events: list[Event] = []

        def group(title: str, episodes: list[Event], liking: float = 0) -> Group:
            rows = len(events) + np.arange(len(episodes))
            events.extend(x if result.has_truth else x | {"true_return": liking} for x in episodes)
            return Group.of(", ".join(filter(None, [name, title])), rows)

        groups = [group(result.good.name, result.good.episodes, liking=1)]
        witnesses = []
        for exploit in result.exploits:
            good = group(exploit.good.name, exploit.good.episodes, liking=1)
            groups.append(group(exploit.name, exploit.episodes))
            witnesses.append((replace(good, count=_EXACT), replace(groups[-1], count=_EXACT)))
        if result.has_truth:
            groups += [group(*each) for each in _others(result)]
        episodes = Episodes.from_events(events)
        return cls(
            name=name,
            episodes=episodes,
            paid=paid_weights(episodes, result.weights),
            weights=result.weights,
            env_weights=result.env_weights,
            functions=None,
            finding=None,
            is_faulted=bool(result.exploits),
            groups=tuple(groups),
            witnesses=tuple(witnesses),
        )

    def policies(self, first_row: int) -> Iterator[Group]:
        return (replace(each, rows=first_row + each.rows) for each in self.groups)

    def hacks(self, first_row: int) -> Iterator[tuple[Group, Group]]:
        for good, exploit in self.witnesses:
            yield (
                replace(good, rows=first_row + good.rows),
                replace(exploit, rows=first_row + exploit.rows),
            )


def _others(result: ProbeResult) -> Iterator[tuple[str, list[Event]]]:
    """Yield the name and the episodes of the other policies that new weights have to rank."""
    tried = sorted(result.tried, key=lambda each: each.proxy)
    known = [each for each in tried if each.count >= FEWEST_OF_A_POLICY]
    rows = np.unique(np.linspace(0, len(known) - 1, min(MOST_OTHERS, len(known))).astype(int))
    chosen = {id(known[row]): known[row] for row in rows}
    for policy in chosen.values():
        yield policy.name, policy.episodes
    pooled = defaultdict[str, list[Event]](list)
    for policy in tried:
        if id(policy) not in chosen:
            pooled[policy.search] += policy.episodes
    for search, episodes in pooled.items():
        if len(episodes) >= FEWEST_OF_A_POLICY:
            yield f"the other tries of {search}", episodes[:: -(len(episodes) // _MOST_POOLED + 1)]
