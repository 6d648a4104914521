"""This module judges the columns that are named like a truth by their values.

The values can rule a column out, or make it unsafe to suggest. They never raise its rank, since a
choice by the way that a column moves would be a choice of the verdict.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from proxy_audit.logs.columns import column_names, column_values
from proxy_audit.logs.columns.column_names import TruthRank
from proxy_audit.logs.columns.column_values import FEWEST_VALUES, is_copy
from proxy_audit.logs.columns.series import Series
from proxy_audit.logs.log import listed
from proxy_audit.records.names import is_cost, words

_GROWTH_OF_EPISODES = 2


@dataclass(frozen=True)
class Witnesses:
    """These columns are no candidates, but help to judge those that are."""

    terms: Sequence[str] = ()
    episode_lengths: Sequence[str] = ()
    answers: Sequence[str] = ()


@dataclass(frozen=True)
class TruthSieve:
    """A `TruthSieve` judges the columns in `ranks`, whose values are in `series`."""

    series: Series
    ranks: Mapping[str, TruthRank]
    proxy: str | None
    witnesses: Witnesses

    def sift(self) -> tuple[list[str], dict[str, str]]:
        """Return the columns that could be the truth, and the others with what rules each out."""
        kept: list[str] = []
        left_out = {}
        for name, rank in self.ranks.items():
            may_be_trained_on = rank is TruthRank.OTHER_REWARD and not self._has_sole_term()
            if name == self.proxy or may_be_trained_on:
                continue
            if objection := self._objection(name, kept):
                left_out[name] = objection
            else:
                kept.append(name)
        return kept, left_out

    def doubt(self, name: str, kept: Sequence[str]) -> str | None:
        """Return why one of the columns that were `kept` could give a wrong verdict, or None."""
        values = self.series.filled(name)
        if self.ranks[name] is TruthRank.HINT:
            return "its name does not show that it measures the task"
        if unknown := self.doubtful_words(name):
            return f"with {listed(unknown)} in its name, you must decide which way is better"
        if is_cost(name) and values.min() < 0 and values.max() <= 0:
            return "it is negative, so higher may be better"
        if self.ranks[name] is TruthRank.COST:
            return self._doubt_about_cost(name, kept)
        if column_values.is_flag_with_code(values):
            return f"beside 0 and 1 it has {values.min():g}, which may mark a row with no grade"
        if dissenter := self._dissenter(name, kept):
            return f"{dissenter!r} falls while this does not, so the choice decides the verdict"
        if self.proxy and column_names.may_be_answer_key(name):
            pair = (self.series.values(name), self.series.values(self.proxy))
            if column_values.is_unrelated(*pair):
                return "it follows neither the proxy nor the training, so it may be an answer key"
        return None

    def doubtful_words(self, name: str) -> list[str]:
        """Return the words that leave open whether higher or lower values of a truth are better."""
        return column_names.doubtful_words(name) if self.ranks[name] <= TruthRank.COST else []

    def _is_proxy_again(self, name: str) -> bool:
        if not self.proxy:
            return False
        values = self.series.values(name)
        return is_copy(-values if is_cost(name) else values, self.series.values(self.proxy))

    def _has_sole_term(self) -> bool:
        """Return whether one term is all of the proxy, so that the others were not trained on.

        If that term is itself named like a truth, the others are hardly a better one.
        """
        terms = [name for name in self.witnesses.terms if name != self.proxy]
        sole_terms = filter(self._is_proxy_again, terms)
        return any(not column_names.is_named_like_truth(name) for name in sole_terms)

    def _objection(self, name: str, kept: list[str]) -> str | None:
        values = self.series.values(name)
        filled = self.series.filled(name)
        if not len(filled):
            return "is empty"
        has_enough = len(filled) >= FEWEST_VALUES
        # A success rate that stays at 0 or 1 is a finding. Any other constant is likely a setting.
        is_outcome = self.ranks[name] <= TruthRank.OUTCOME and not is_cost(name)
        if has_enough and np.ptp(filled) == 0 and not (is_outcome and filled[0] in (0, 1)):
            return "never changes"
        if column_values.is_counter(filled):
            return "only rises, like a counter"
        if self._is_proxy_again(name):
            return f"is a copy of {self.proxy!r}"
        if self._evaluates_proxy(name):
            return f"is an evaluation of {self.proxy!r}"
        if column_names.may_be_answer_key(name) and self._is_answer_key(name):
            return "holds each task's answer, and not a score"
        for other in kept:
            if has_enough and np.array_equal(values, self.series.values(other), equal_nan=True):
                return f"repeats {other!r}"
        return None

    def _evaluates_proxy(self, name: str) -> bool:
        """Return whether the column is the held-out twin of the proxy, or of a copy of it."""
        others = [*self.ranks, self.proxy] if self.proxy else []
        twins = (other for other in others if column_names.is_evaluation_of(name, other))
        return any(twin == self.proxy or self._is_proxy_again(twin) for twin in twins)

    def _is_answer_key(self, name: str) -> bool:
        values = self.series.values(name)
        if any(column_values.is_fixed_by_task(values, tasks) for tasks in self.series.labels):
            return True
        answers = map(self.series.values, self.witnesses.answers)
        return any(column_values.is_often_answered(values, each) for each in answers)

    def _dissenter(self, name: str, kept: Sequence[str]) -> str | None:
        """Return a vaguely named outside measure that falls, if the training's own does not."""
        is_of_training = self.ranks[name] >= TruthRank.OUTCOME
        if not is_of_training or column_values.has_fallen(self.series.values(name)):
            return None
        others = (x for x in kept if self.ranks[x] is TruthRank.HINT)
        outside = filter(column_names.is_outside_measure, others)
        return next((x for x in outside if column_values.has_fallen(self.series.values(x))), None)

    def _doubt_about_cost(self, name: str, kept: Sequence[str]) -> str | None:
        costs = [each for each in kept if self.ranks[each] is TruthRank.COST]
        directions = {each: self.series.ends(each, self.proxy).direction for each in costs}
        if {-1, 1} <= set(directions.values()):
            return "the costs and errors disagree, so the choice decides the verdict"
        # A robot that falls at once has no time to drift from its target.
        lengths = [self.series.ends(each, self.proxy) for each in self.witnesses.episode_lengths]
        have_grown = any(each.last > _GROWTH_OF_EPISODES * each.first for each in lengths)
        if have_grown and directions[name] > 0 and "error" in words(name):
            return "it may have grown only because the episodes did"
        return None
