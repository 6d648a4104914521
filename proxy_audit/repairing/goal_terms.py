"""This module works out which reward parts a goal env's `compute_reward` is made of.

A part is one named term of the reward, which the env reports in `info`. A signal is a number that
the env can compute for any goal, such as the result of `compute_reward`. If a signal is the sum of
some parts on every real step, and the weights of those parts all change by one factor, then the
signal times that factor is their new reward for any goal.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.records.weights import Weights

Columns = dict[str, Any]
"""This dict maps the name of a part or a signal to an array with one value for each step."""

RELATIVE_ERROR = 1e-4
"""Two rewards count as equal if they differ by at most this share of the step's largest values."""
ABSOLUTE_ERROR = 1e-6
STEPS_PER_MISS = 1000
"""One step in this many may disagree, as rounding can move a stored goal across a threshold."""
MOST_PARTS = 16
"""Every subset of the varying parts is tried, so there may be at most this many of them."""
_STEPS_TO_SEEM_CONSTANT = 10
"""With fewer steps, even a part that follows the distance to the goal may not have varied."""
_STEPS_AT_ONCE = 32


class NotExact(AuditError):
    """This error says why relabelled rewards cannot be computed exactly at the new weights."""


@dataclass(frozen=True)
class Term:
    """A `Term` says how one signal follows from the parts, and what it is worth when reweighted."""

    shares: Weights
    """The signal is the sum of these parts, each times its share, plus `level`."""
    level: float
    factor: float | None
    """A change in the signal changes the new reward this many times as much.

    It is None if the weights of the parts that may belong to the signal change by several factors.
    """
    suspects: tuple[str, ...] = ()
    """These parts have not varied yet, but could turn out to belong to the signal."""

    def excess(self, signal: Any, parts: Columns) -> Any:
        """Return by how much `signal` exceeds what the parts predict, on each real step."""
        return signal - self.level - sum(share * parts[key] for key, share in self.shares.items())


class RealSteps:
    """This class holds the parts of some real steps, and finds the `Term` of a signal from them.

    `paid` has the weights of the parts in the env's own reward, and `weights` has the new ones.
    """

    def __init__(self, parts: Columns, paid: Weights, weights: Weights) -> None:
        self._paid = {key: share for key, share in paid.items() if share}
        self._factors = {key: weights.get(key, 0) / share for key, share in self._paid.items()}
        self._amounts = {key: share * parts[key] for key, share in self._paid.items()}
        self._error = allowed_error(self._amounts.values())
        self.constants = {key: float(x[0]) for key, x in parts.items() if is_same(x, x[0]).all()}
        """This maps each part that has had one value on every step to that value."""
        self._quiet = [key for key in self._paid if key in self.constants]

    def whole_term(self, signal: Any) -> Term:
        """Return the term of all of `compute_reward`, to which any constant part may belong."""
        return self._with_suspects(self._term(signal), self._quiet)

    def goal_term(self, signal: Any) -> Term:
        """Return the term of the signal that says how much a step loses by missing its goal.

        HER asks what a step earns at its goal, where no real step may have been yet. A part that
        has been constant may change there. It is suspected of that if it has been 0, like a prize
        for success, or if the loss is large enough to hold it, like a cost of failure.
        """
        term = self._term(signal)
        if term.shares and term.factor is None:
            raise NotExact(
                f"It returns one number for {listed(term.shares)}, and the steps show no single "
                "factor by which the weight of the goal changes."
            )
        error = float(np.max(self._error))
        least_loss = float(signal[np.argmin(np.abs(signal))])
        if term.shares and min(abs(term.level), abs(least_loss)) <= error:
            return term
        low, high = sorted([0, least_loss])
        suspects = [k for k in self._quiet if low - error <= self._amounts[k][0] <= high + error]
        one_part_is_the_loss = any(is_same(self._amounts[key][0], least_loss) for key in suspects)
        is_too_early = len(signal) < _STEPS_TO_SEEM_CONSTANT and not one_part_is_the_loss
        if not term.shares and (is_too_early or not suspects):
            suspects = self._quiet
        term = self._with_suspects(term, suspects)
        if term.shares and term.factor is None:
            raise undecided(term)
        return term

    def goal_free_term(self, signal: Any, goal_term: Term) -> Term:
        """Return the term of the signal that says what a step earns whatever its goal."""
        term = self._term(signal)
        if term.shares:
            return term
        return self._with_suspects(term, [k for k in self._quiet if k not in goal_term.suspects])

    def _term(self, signal: Any) -> Term:
        """Find the varying parts that add up to `signal`, but for a constant."""
        keys = [key for key in self._paid if key not in self.constants]
        if len(keys) > MOST_PARTS:
            raise NotExact(f"More than {MOST_PARTS} parts vary, which is too many to tell apart.")
        amounts = np.array([self._amounts[key] for key in keys]).reshape(len(keys), len(signal))
        error = self._error + RELATIVE_ERROR * np.abs(signal)
        subsets = _subsets_that_add_up(amounts, signal, error)
        if not len(subsets):
            raise NotExact(
                "On real steps, what it returns is not a sum of the parts in info. If the env does "
                "not pay every part at 1, give its weights as paid=."
            )
        possible = [key for key, used in zip(keys, subsets.any(axis=0), strict=True) if used]
        shares = {key: self._paid[key] for key, used in zip(keys, subsets[0], strict=True) if used}
        level = float(np.median(signal - subsets[0] @ amounts))
        return Term(shares, level, self._common_factor(possible))

    def _with_suspects(self, term: Term, suspects: list[str]) -> Term:
        """Return `term` with a factor that also holds if the `suspects` belong to its signal."""
        if term.shares and term.factor is None:
            return term
        factor = self._common_factor([*term.shares, *suspects])
        return replace(term, factor=factor, suspects=tuple(suspects))

    def _common_factor(self, keys: list[str]) -> float | None:
        """Return the factor by which the weights of all these parts change, if there is one."""
        factors = [self._factors[key] for key in keys]
        if factors and np.allclose(factors, factors[0], rtol=RELATIVE_ERROR, atol=0):
            return factors[0]
        return None


def _subsets_that_add_up(amounts: Any, signal: Any, error: Any) -> Any:
    """Return the subsets of the rows of `amounts` whose sum changes just as `signal` does.

    Each subset is a row of zeros and ones. Only those that miss on the fewest steps are returned.
    """
    count = len(amounts)
    subsets = (np.arange(2**count)[:, None] >> np.arange(count)) & 1
    misses = np.zeros(len(subsets), int)
    for start in range(0, len(signal), _STEPS_AT_ONCE):
        steps = slice(start, start + _STEPS_AT_ONCE)
        predicted = subsets @ (amounts[:, steps] - amounts[:, :1])
        agrees = np.abs(predicted - (signal[steps] - signal[0])) <= error[steps] + error[0]
        misses += (~agrees).sum(axis=1)
        survives = misses <= len(signal) // STEPS_PER_MISS
        subsets = subsets[survives]
        misses = misses[survives]
    return subsets[misses == misses.min()] if len(misses) else subsets


def undecided(term: Term) -> NotExact:
    """Return the error which says that the real steps do not show which part a signal follows."""
    if not term.suspects:
        return NotExact("It pays something that none of the parts in info accounts for.")
    return NotExact(
        f"So far {listed(term.suspects)} never varied, so the steps do not show what it pays for "
        "each. A higher learning_starts gives them more time to vary."
    )


def allowed_error(columns: Iterable[Any]) -> Any:
    """Return how far rounding may move a sum of these arrays, on each step."""
    return ABSOLUTE_ERROR + RELATIVE_ERROR * sum(np.abs(column) for column in columns)


def is_same(first: Any, second: Any) -> Any:
    """Return whether two numbers or arrays are equal but for rounding."""
    return abs(first - second) <= ABSOLUTE_ERROR + RELATIVE_ERROR * abs(second)


def listed(keys: Iterable[str]) -> str:
    return " and ".join(map(repr, keys))
