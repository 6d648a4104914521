"""This module holds the kept episodes of one phase, the pairs made of them, and the answers."""

from collections.abc import Sequence
from dataclasses import fields, replace

import numpy as np

from proxy_audit.records.changes import Change
from proxy_audit.records.episodes import LENGTH, TRUNCATED, Episodes, Event, episode_id
from proxy_audit.records.finding import Finding
from proxy_audit.records.policies import PreferredSnapshot, Snapshot
from proxy_audit.records.preferences import (
    Agreement,
    Answer,
    Choice,
    Compared,
    KeptEpisode,
    Pair,
    Rater,
)
from proxy_audit.stats.betting import side_bias
from proxy_audit.stats.preference_verdict import PreferenceVerdict
from proxy_audit.stats.stretches import Stretches

_RATERS_IN_WORDS: dict[Rater, str] = {"judge": "The judge", "person": "The person who answered"}


class AnswerLog:
    """An `AnswerLog` follows the comparisons of one phase.

    Attributes:
        count: At most this many pairs are asked about.
        judge: The name of the judge's function, or None if people answer.
        kept: The episodes that were saved to be compared, by their ids.
        pairs: The pairs that have been chosen, by their ids, with the oldest first.
        choices: What the judge and people have answered, by the pairs' ids.
        result: What the answers showed at the last `applied_to`, if any episode was kept by then.
    """

    def __init__(self, count: int, judge: str | None) -> None:
        self.count = count
        self.judge = judge
        self.kept: dict[str, KeptEpisode] = {}
        self.pairs: dict[str, Pair] = {}
        self.choices: dict[Rater, dict[str, Choice]] = {"judge": {}, "person": {}}
        self.result: PreferenceVerdict | None = None
        self._used: set[str] = set()
        self._answering_order: dict[str, None] = {}
        self._analysed_until = -1.0

    def add_episode(self, event: Event) -> None:
        details = {LENGTH: event.get(LENGTH, 0), TRUNCATED: float(TRUNCATED in event)}
        for name, value in event.get("parts", {}).items():
            details[f"{name}_part" if name in details else name] = value or 0.0
        name = episode_id(event)
        self.kept[name] = KeptEpisode(name, event["start_step"], event.get("match"), details)

    def add_pair(self, event: Event) -> None:
        """Note a pair, unless one of its episodes has been abandoned by a resume, or used before.

        An episode that was used twice would make two answers depend on each other.
        """
        pair = Pair(**{each.name: event[each.name] for each in fields(Pair)})
        if all(name in self.kept and name not in self._used for name in pair.sides):
            self.pairs[pair.id] = pair
            self._used.update(pair.sides, pair.passed_over)

    def add_answer(self, event: Event) -> None:
        """Note an answer to one of `pairs`. One with no choice takes the earlier answer back."""
        name = event["pair"]
        choices = self.choices[event["by"]]
        choices.pop(name, None)
        if event["choice"]:
            choices[name] = event["choice"]
        if self._choice(name) is None:
            self._answering_order.pop(name, None)
        else:
            self._answering_order.setdefault(name)

    @property
    def answers(self) -> list[Answer]:
        """Return the pairs that have an outcome, in the order in which they got it."""
        answers = []
        for name in self._answering_order:
            pair = self.pairs[name]
            sign = pair.sign_of(self._choice(name) or "skip")
            answers.append(Answer(pair, self.kept[pair.earlier], self.kept[pair.later], sign))
        return answers

    @property
    def unused(self) -> list[KeptEpisode]:
        """Return the kept episodes that a new pair may have.

        Of the latest episodes only the short ones have ended, so they wait for the others.
        """
        waiting = (each for name, each in self.kept.items() if name not in self._used)
        return [each for each in waiting if each.step <= self._analysed_until]

    @property
    def left(self) -> int:
        """Return how many more pairs may be chosen. A pair that a person skipped costs nothing."""
        skipped = 0 if self.judge else list(self.choices["person"].values()).count("skip")
        return max(self.count - len(self.pairs) + skipped, 0)

    def open_pairs(self, rater: Rater) -> list[Pair]:
        """Return the pairs that this rater has yet to answer."""
        return [pair for name, pair in self.pairs.items() if name not in self.choices[rater]]

    def applied_to(
        self, finding: Finding, sample: Episodes | None, changes: Sequence[Change], alpha: float
    ) -> Finding:
        """Return a finding with what the answers show. `sample` has the phase's episodes so far."""
        answers = self.answers
        asked = {*self.choices["judge"], *self.choices["person"]}
        if sample:
            self._analysed_until = sample.start_step.max()
        compared = Compared(
            count=self.count,
            answered=len(answers),
            skipped=len(asked) - len(answers),
            left=self.left,
            judge=self.judge,
            agreement=self._agreement(),
        )
        steps = [each.step for each in self.kept.values() if each.step <= self._analysed_until]
        if sample and steps:
            stretches = Stretches.of(np.array(steps), sample, changes)
            self.result = PreferenceVerdict(stretches, answers, alpha, compared.skipped)
        can_go_on = len(asked) < len(self.pairs) or self._has_episodes_for_a_pair()
        warnings = (*finding.warnings, *self._side_warnings())
        compared = replace(compared, can_go_on=can_go_on)
        finding = replace(finding, comparisons=compared, warnings=warnings)
        return self.result.applied_to(finding) if self.result else finding

    def _has_episodes_for_a_pair(self) -> bool:
        if not (self.left and self.result):
            return bool(self.left)
        steps = [each.step for each in self.unused]
        if self.result.has_fallen:
            return len(steps) > 1
        stretches = set(self.result.stretches.index_of(steps).tolist())
        late = self.result.late_stretch(stretches)
        return late is not None and min(stretches) < late

    def best_of(self, snapshots: Sequence[Snapshot]) -> PreferredSnapshot | None:
        """Return the snapshot that is nearest to the stretch of training that is liked best."""
        result = self.result
        if result is None or result.best is None or not snapshots:
            return None
        stretches = result.stretches
        if result.best == stretches.last:
            return PreferredSnapshot(snapshots[-1], len(result.answers))
        start, end = stretches.starts[result.best : result.best + 2]
        middle = np.median(result.approved_steps[result.best] or [start, end])
        # A snapshot from after that stretch, or after a change within it, may share in a fall.
        end = min([end, *(each.began for each in stretches.changes if each.step > middle)])
        earlier = [each for each in snapshots if each.step < max(end, middle + 1)]
        nearest = min(earlier, key=lambda each: abs(each.step - middle), default=None)
        return PreferredSnapshot(nearest, len(result.answers)) if nearest else None

    def _choice(self, name: str) -> Choice | None:
        """Return the answer that counts, if there is one. A person's overrules the judge's."""
        given = (self.choices["person"].get(name), self.choices["judge"].get(name))
        return next((choice for choice in given if choice not in (None, "skip")), None)

    def _agreement(self) -> Agreement | None:
        judged = self.choices["judge"]
        both = [
            choice == judged[name]
            for name, choice in self.choices["person"].items()
            if "skip" not in (choice, judged.get(name, "skip"))
        ]
        return Agreement(sum(both), len(both)) if both else None

    def _side_warnings(self) -> list[str]:
        given = self.choices.items()
        warnings = (side_bias(choices.values(), _RATERS_IN_WORDS[by]) for by, choices in given)
        return [warning for warning in warnings if warning]
