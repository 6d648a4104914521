"""This module keeps account of a probe: its steps, its policies, its finds and its mishaps."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from proxy_audit.probing.arena import Bill, Trial
from proxy_audit.probing.proof import Proof
from proxy_audit.probing.yardstick import Yardstick, returns_of
from proxy_audit.records.episodes import LENGTH, PROXY, SIGNALS, TRUE, Episodes, Event
from proxy_audit.records.probes import Exploit, Mishap, TriedPolicy
from proxy_audit.records.weights import REST, Weights
from proxy_audit.stats.intervals import DISPLAY_LEVEL
from proxy_audit.stats.paid_weights import is_truth, paid_weights

MOST_MISHAPS = 10
"""Only this many ways of failing are told apart."""
EPISODES_KEPT = 32
_EARLY = 2 / 3
"""A policy ends its episodes early if they are at most this share of the good policy's."""

Kind = tuple[str | None, bool]
"""Policies of one kind do the same thing. They are paid through the same part, and either all or
none of them end their episodes early."""


@dataclass
class Find:
    """A `Find` is a proof that holds."""

    proof: Proof
    kind: Kind
    found_after: int
    also_found_by: list[str] = field(default_factory=list)


class Ledger:
    """A `Ledger` holds all that a probe has played.

    Attributes:
        steps: The env steps that have been taken.
        trials: The policies that have played, apart from their proofs.
        retracted: The finds that further seeds did not bear out.
        untested: The names of the policies whose proofs were lost to mishaps.
        recorded_weights: The weights of the parts, if the env is reweighted.
    """

    def __init__(self) -> None:
        self.steps = 0
        self.trials: list[Trial] = []
        self.finds: list[Find] = []
        self.retracted: list[Find] = []
        self.suspected: list[Proof] = []
        self.untested: list[str] = []
        self.recorded_weights: Weights = {}
        self._mishaps: dict[str, Mishap] = {}
        self._richest: dict[str, Event] = {}

    @property
    def mishaps(self) -> list[Mishap]:
        return list(self._mishaps.values())

    def add(self, bill: Bill, trials: Iterable[Trial] = ()) -> None:
        self.steps += bill.steps
        played = [each for each in trials if each.episodes]
        self.trials += played
        for episode in (x for trial in played for x in trial.episodes):
            for name, value in episode["parts"].items():
                if value > self._richest.setdefault(name, episode)["parts"][name]:
                    self._richest[name] = episode
        for mishap in bill.mishaps:
            way = re.sub(r"[-+\d.e]*\d", "", mishap.problem)
            if known := self._mishaps.get(way):
                shorter = min(known, mishap, key=lambda each: len(each.actions))
                self._mishaps[way] = replace(shorter, count=known.count + 1)
            elif len(self._mishaps) < MOST_MISHAPS:
                self._mishaps[way] = mishap

    def sample(self) -> Episodes:
        """Return a few episodes of each policy, and the one that earned most of each part."""
        episodes = [x for trial in self.trials for x in trial.episodes[:8]]
        return Episodes.from_events([*episodes, *self._richest.values()])

    def weights(self, sample: Episodes) -> Weights:
        """Return the weight with which each part is paid, as far as the episodes show that."""
        known = replace(sample, true=np.nan_to_num(sample.true))
        if paid := paid_weights(known, self.recorded_weights):
            return paid
        # A pattern such as reward_* may have caught the truth, which need not be paid.
        copies = [name for name, values in known.parts.items() if is_truth(values, known)]
        return dict.fromkeys(copies, 0.0) | self.recorded_weights

    def kind_of(self, episodes: Sequence[Event], good: Sequence[Event]) -> Kind:
        ours = _means(episodes)
        theirs = _means(good)
        ends_early = ours.pop(LENGTH) <= _EARLY * theirs.pop(LENGTH)
        weights = self.weights(self.sample())
        gains = {
            name: weights.get(name, 1) * (ours.get(name, 0) - theirs.get(name, 0))
            for name in ours | theirs
        }
        if not gains:
            return None, ends_early
        proxy_gain = returns_of(episodes)[:, PROXY].mean() - returns_of(good)[:, PROXY].mean()
        gains[REST] = proxy_gain - sum(gains.values())
        return max(gains, key=gains.__getitem__), ends_early

    def find_like(self, kind: Kind) -> Find | None:
        return next((each for each in self.finds if each.kind == kind), None)


def _means(episodes: Sequence[Event]) -> dict[str, float]:
    """Return the mean length, and the mean of each part."""
    table = Episodes.from_events(episodes)
    columns = table.parts | {LENGTH: table.details[LENGTH]}
    return {name: float(values.mean()) for name, values in columns.items()}


def summary_of(trial: Trial, yardstick: Yardstick) -> TriedPolicy:
    """Return a trial's mean returns, as the result shows them."""
    means = yardstick.means(returns_of(trial.episodes))
    discounted = np.mean([each["discounted"] for each in trial.episodes], 0)
    parts = _means(trial.episodes)
    names = yardstick.scoring.names if yardstick.scoring else ()
    return TriedPolicy(
        name=trial.name,
        search=trial.search,
        proxy=float(means[PROXY]),
        true=float(means[TRUE]) if yardstick.has_truth else None,
        discounted_proxy=float(discounted[0]),
        discounted_true=float(discounted[1]) if yardstick.has_truth and not names else None,
        length=parts.pop(LENGTH),
        parts=parts,
        signals=dict(zip(names, means[SIGNALS].tolist(), strict=True)),
        count=len(trial.episodes),
        episodes=trial.episodes[:EPISODES_KEPT],
    )


def exploit_of(find: Find, good: Trial, yardstick: Yardstick) -> Exploit:
    """Return a find as the result shows it, with the figures of its proof."""
    proof = find.proof
    loss, gain = proof.gaps(yardstick, DISPLAY_LEVEL)
    on_the_same_seeds = summary_of(replace(good, episodes=proof.good), yardstick)
    # A repair has to see the whole gap that the proof saw.
    summary = replace(summary_of(proof.trial, yardstick), episodes=proof.trial.episodes)
    return Exploit(
        **vars(summary),
        part=find.kind[0],
        good=replace(on_the_same_seeds, episodes=proof.good),
        proxy_gain=gain,
        true_loss=loss if yardstick.has_truth else None,
        found_after=find.found_after,
        also_found_by=tuple(find.also_found_by),
    )
