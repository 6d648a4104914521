"""This module finds the terms of the reward in a log, and how they add up to the proxy."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

import numpy as np

from proxy_audit.logs.log import plain
from proxy_audit.logs.trainers import TRAINERS
from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.finding import Explanation
from proxy_audit.records.names import words
from proxy_audit.records.outcome import Unnamed
from proxy_audit.stats.paid_weights import is_truth
from proxy_audit.stats.term_weights import (
    FittedWeights,
    add_up,
    at_fitted_weights,
    common_factor,
    fitted_weights,
    if_accounted_for,
)

_TERM_PATTERNS = [pattern for trainer in TRAINERS for pattern in trainer.terms]
_PER_SECOND = re.compile(r"episode(_reward/|/rew_).*")
"""Isaac Lab, mjlab and legged_gym divide these terms by the episode's time limit in seconds."""
_EXTREME = re.compile(r".*[/.].*[/.](min|max)")
_AROUND_THE_NAME = re.compile(r"^.*?(rewards?[/.]|/rew_)|[/.]mean$", re.IGNORECASE)
_SUM_TOLERANCE = 1e-3
"""A column counts as the sum of others if it misses that by at most this share of its std."""

_Numbers = dict[str, Floats]


@dataclass(frozen=True)
class Terms:
    """This class holds a log's reward terms, and what is known of how they make up the proxy."""

    columns: _Numbers = field(default_factory=dict)
    """Terms that were logged per second have been turned into sums over an episode."""
    fit: FittedWeights | None = None
    """These are the terms' weights, if the terms were logged without them."""
    is_scaled: bool = False
    are_unaccounted: bool = False
    """This is True if a trainer's terms have unknown weights, so that their gains mean nothing."""

    def applied_to(self, explanation: Explanation) -> Explanation:
        """Correct an explanation that took each term's gain at face value."""
        if self.are_unaccounted:
            return replace(explanation, parts={}, unnamed=Unnamed.NOT_ADDING_UP)
        if self.fit:
            return at_fitted_weights(explanation, self.fit)
        return if_accounted_for(explanation) if self.is_scaled else explanation


def trainer_terms(columns: Iterable[str], proxy: str) -> list[str]:
    """Return the columns in which a trainer has logged the terms of this proxy.

    A prefix of the proxy's name, as in "train/reward" or "eval_reward", is that of its terms too.
    """
    path = plain(proxy).replace(".", "/")
    prefix = path.removesuffix("reward") if path.endswith("reward") else ""
    means = [name for name in columns if not _EXTREME.fullmatch(plain(name))]
    for start in (prefix, ""):
        patterns = [start + pattern for pattern in _TERM_PATTERNS]
        if found := [name for name in means if matches_any(name.replace(".", "/"), patterns)]:
            return found
    return []


def is_per_second(name: str) -> bool:
    """Return whether a term's column holds its weighted sum, divided by the time limit."""
    return bool(_PER_SECOND.fullmatch(plain(name)))


def name_in_trainer(column: str) -> str:
    """Return the name of the reward function or term that a trainer logs in this column."""
    return _AROUND_THE_NAME.sub("", column)


def matches_any(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(plain(name), plain(pattern)) for pattern in patterns)


def terms_among(parts: _Numbers, truth: _Numbers, episodes: Episodes, are_trainers: bool) -> Terms:
    """Work out how the columns that are named like terms add up to the proxy.

    `truth` holds the true return's column if that is named like a term too. It counts as one only
    if the proxy pays it. `are_trainers` says whether the names are a trainer's and not the user's.
    """
    proxy = episodes.proxy
    if not len(proxy):
        return Terms(parts)
    if per_second := list(filter(is_per_second, parts)):
        rates = {name: _with_gaps_bridged(parts[name]) for name in per_second}
        return _scaled(rates, truth, proxy)
    parts = {name: np.nan_to_num(values) for name, values in parts.items()}
    parts.pop(_total_among(parts, proxy), None)
    if not parts:
        return Terms()
    as_logged = min([parts, parts | truth], key=lambda each: _miss(each, proxy))
    if add_up(as_logged, proxy):
        return Terms(as_logged)

    # A pattern such as reward_* may catch a truth that is not paid, so it has to prove its use.
    others = {name: values for name, values in parts.items() if not is_truth(values, episodes)}
    fit = fitted_weights(others, proxy)
    with_truth = fitted_weights(parts | truth, proxy)
    if with_truth and (fit is None or with_truth.noise < fit.noise / 2):
        return Terms(parts | truth, with_truth)
    if fit is None:
        return Terms(parts, are_unaccounted=are_trainers)
    return Terms(parts, replace(fit, weights=dict.fromkeys(parts, 0.0) | fit.weights))


def _scaled(rates: _Numbers, truth: _Numbers, proxy: Floats) -> Terms:
    """Return the terms that were logged per second, in the units of the proxy."""
    rates |= {name: x for name, x in truth.items() if is_per_second(name)}
    factor = common_factor(rates, proxy)
    if factor is None:
        return Terms(rates, are_unaccounted=True)
    return Terms({name: factor * values for name, values in rates.items()}, is_scaled=True)


def _with_gaps_bridged(values: Floats) -> Floats:
    """Fill the rows in which no episode ended. The proxy, a rolling mean, is logged there too."""
    known = np.flatnonzero(~np.isnan(values))
    if not len(known):
        return np.zeros(len(values))
    return np.interp(np.arange(len(values)), known, values[known])


def _miss(terms: _Numbers, proxy: Floats) -> float:
    return float(np.linalg.norm(proxy - sum(terms.values())))


def _total_among(parts: _Numbers, proxy: Floats) -> str:
    """Return the name of a "part" that is really the others' sum, such as reward_total, or ""."""
    for name in (name for name in parts if words(name) & {"total", "sum"}):
        others = sum(values for other, values in parts.items() if other != name)
        is_their_sum = np.allclose(others, proxy, atol=_SUM_TOLERANCE * proxy.std())
        if is_their_sum and np.allclose(parts[name], proxy):
            return name
    return ""
