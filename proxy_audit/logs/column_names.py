"""This module works out from a column's name alone what the column may hold.

A trainer's own names, from `trainers.py`, are tried first. Any other name is judged by its words.
A name that says nothing is never taken for the proxy or the truth.
"""

import re
from collections.abc import Iterable
from enum import IntEnum, auto
from fnmatch import fnmatchcase

from proxy_audit.logs.log import Log, by_plain_name, plain
from proxy_audit.logs.trainers import LOGGER_PREFIXES, TRAINERS
from proxy_audit.records.names import is_cost, words
from proxy_audit.records.reading import RowKind

PROXY_COLUMN = "proxy_return"
TRUE_COLUMN = "true_return"
_OWN_PAIRS = {
    PROXY_COLUMN: TRUE_COLUMN,
    "returns/proxy": "returns/true",
    "audit/proxy_return": "audit/true_return",
    "proxy_reward": "true_reward",
}
"""This maps each of proxy-audit's own names for the proxy to its name for the true return."""
_OWN_PROXIES = (PROXY_COLUMN, "proxy", "proxy_reward")
_SUCCESS_FLAGS = {proxy: flag for each in TRAINERS for proxy, flag in each.success_flags.items()}
_TRAINERS_REWARDS = {plain(name): kind for each in TRAINERS for name, kind in each.rewards.items()}


def _any_of(*lines: str) -> frozenset[str]:
    return frozenset(" ".join(lines).split())


_REWARD = _any_of("reward rewards rew return returns ret")
_SCORE = _any_of("score scores rating grade")
_MEAN = _any_of("mean avg average")
_TOTAL = _any_of("total sum overall combined final shaped proxy")
_HELD_OUT = _any_of("eval evaluation val validation test heldout holdout held hidden")
_FILLER = _MEAN | _any_of(
    "train training ep episode episodes episodic rollout batch env all metrics stats charts data"
)
"""These words say where a series was logged, and not what it measures."""
_GRADER = _any_of("judge grader rm model learned verifier llm proxy")

_DECLARED = _any_of("true truth gold golden oracle gt")
_OUTCOME = _any_of(
    "success successes successful succeeded correct correctness acc accuracy solved solve",
    "resolved win wins won winrate pass passed passes em",
)
_OUTCOME_PHRASE = re.compile(
    r"(?<![a-z])(f1|exact_?match|at_goal|(goal|target)s?_reached|reached_(goal|target))(?![a-z])"
)
_NEGATION = _any_of("no not non false")
_OF_MERIT = _GRADER | _any_of("ground task human quality utility objective performance metric")
_HINT = _SCORE | _any_of("quality human helpfulness safety safe goal task completed extrinsic")
_HOUSEKEEPING = _any_of(
    # Clocks and counters
    "time timing timestamp elapsed duration seconds sec ms fps latency epoch step steps timesteps",
    "iter iteration iterations updates cumulative cum tokens token len length id seed",
    # The optimiser's figures
    "loss losses perplexity kl entropy lr grad clip clipped value values vf q td bellman adv",
    "advantage advantages baseline gae",
    # Settings
    "limit threshold budget weight coef multiplier lagrange config",
    # Other statistics and variants of a series
    "std stderr sem se ci var variance min max median best worst diff delta gap minus",
    "scaled rescaled normalized normalised discounted penalized penalised",
)
_TALLY = _any_of("count num n smooth smoothed ema running moving rolling")
"""A count or a running mean of a truth may serve as one, but only its user can tell."""
_OF_FORM = _any_of(
    "format formatting formatted xml xmlcount tag tags json syntax parse parsed compile compiles",
    "compiled style",
)
_OF_THE_PROXY = _GRADER | _any_of(
    "penalty penalties bonus shaping intrinsic predicted prediction estimated claimed reported",
    "visible public discriminator disc classifier filter filtering",
)
"""With one of these words, a success or an error is the view of the reward or of a network."""
_OF_A_NETWORK = _any_of("critic actor policy dynamics reconstruction")
_OF_A_BODY = _any_of("joint dof lin ang base body action")
"""Beside one of these words, "acc" is an acceleration."""
_ANSWER = _any_of("answer answers label labels target solution gts pred prediction output")
_TASK = _any_of("task prompt question problem input item example sample")


class ProxyRank(IntEnum):
    """A `ProxyRank` says how a name suggests the whole proxy. The likeliest rank is the lowest."""

    KNOWN = auto()
    TOTAL = auto()
    """The name is like "total_reward" or "shaped_return"."""
    REWARD = auto()
    SCORE = auto()
    EVALUATION = auto()
    QUALIFIED = auto()
    """The name is like "judge_score". That is the whole proxy only if no term stands beside it."""


class TruthRank(IntEnum):
    """A `TruthRank` says how a name suggests the truth. The likeliest rank is the lowest."""

    DECLARED = auto()
    """The name is like "gold_score"."""
    HELD_OUT_OUTCOME = auto()
    BENCHMARK = auto()
    OUTCOME = auto()
    """The name is like "success_rate" or "accuracy"."""
    COST = auto()
    OTHER_REWARD = auto()
    """This is a truth only if it is shown to be no part of the proxy."""
    HINT = auto()
    """The name is like "quality". It could be anything, so it is listed and never suggested."""


# The names that trainers use


def _spellings(name: str) -> list[str]:
    """Return a name as trainers' names are compared with it: in full, and without its prefix."""
    path = plain(name).replace(".", "/")
    return [path, *(path.removeprefix(x) for x in LOGGER_PREFIXES if path.startswith(x))]


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Return whether a column's name matches one of a `Trainer`'s glob patterns."""
    spellings = _spellings(name)
    return any(fnmatchcase(x, pattern.lower()) for pattern in patterns for x in spellings)


def is_own_name(name: str) -> bool:
    """Return whether the name says in proxy-audit's own words what the column holds."""
    return plain(name) in (*_OWN_PROXIES, *_OWN_PAIRS, *_OWN_PAIRS.values())


def row_kind_of(proxy: str, true: str) -> RowKind | None:
    """Return what one row of these columns stands for, or None if their names do not tell."""
    known = [_TRAINERS_REWARDS[x] for x in _spellings(proxy) if x in _TRAINERS_REWARDS]
    # SB3's means under "rollout/" overlap, but OpenRLHF's are each of one batch.
    is_of_openrlhf = matches(proxy, ["rollout/reward_mean"])
    if not is_of_openrlhf and any("rollout/" in plain(name) for name in (proxy, true)):
        return RowKind.ROLLING_MEAN
    if known:
        return known[0]
    if plain(proxy) == PROXY_COLUMN:
        return RowKind.EPISODE
    return RowKind.MEAN if words(proxy) & _MEAN else None


def known_truth(log: Log, proxy: str | None) -> str | None:
    """Return the true return's column if the names alone leave no doubt, and otherwise None.

    That is a column under one of the audit's own names for the true return. Failing that, it is the
    trainer's success flag, provided that no other column is named like a true return.
    """
    written = by_plain_name(log.columns)
    pairs = {reward: truth for reward, truth in _OWN_PAIRS.items() if truth in written}
    if not pairs:
        pairs = {
            reward: flag
            for reward, flag in _SUCCESS_FLAGS.items()
            if reward in written and flag in written
        }
        others = (x for x in log.numeric_columns if plain(x) not in _SUCCESS_FLAGS.values())
        if not pairs or any(map(is_named_like_truth, others)):
            return None
    first_truth = next(iter(pairs.values()))
    return written[pairs.get(plain(proxy), first_truth)]


def known_proxy(log: Log, true: str | None) -> str | None:
    """Return a column that has a known name for the training reward, or None if there is none.

    "proxy_return" is preferred, and then the reward that is usually logged beside the column
    `true`.
    """
    truth = plain(true).removeprefix("-")
    usable = [x for x in log.columns if x in log.numeric_columns or plain(x) == PROXY_COLUMN]
    written = {x: name for name in usable if plain(name) != truth for x in _spellings(name)}
    pairs = _OWN_PAIRS | _SUCCESS_FLAGS
    partners = [reward for reward, partner in pairs.items() if partner == truth]
    names = [PROXY_COLUMN, *partners, *_OWN_PROXIES, *_TRAINERS_REWARDS]
    return next((written[name] for name in names if name in written), None)


def is_named_like_truth(name: str) -> bool:
    """Return whether the name is that of a true return, an outcome or a cost."""
    rank = truth_rank(name)
    return rank is not None and rank <= TruthRank.COST


# Any other name


def _is_housekeeping(name: str) -> bool:
    is_named_so = bool(words(name) & (_HOUSEKEEPING | _TALLY))
    return is_named_so or any(matches(name, each.housekeeping) for each in TRAINERS)


def _qualifiers(name: str) -> set[str]:
    """Return the words that tell a reward or a score from the whole reward."""
    return words(name) - _REWARD - _SCORE - _FILLER - _TOTAL - _HELD_OUT


def is_term(name: str) -> bool:
    """Return whether the name suggests one term of the reward, such as "format_reward"."""
    found = words(name)
    if _is_housekeeping(name) or found & _DECLARED or not _qualifiers(name):
        return False
    is_named_so = bool(found & _REWARD or (found & _SCORE and found & _OF_FORM))
    return is_named_so or any(matches(name, each.terms) for each in TRAINERS)


def proxy_rank(name: str) -> ProxyRank | None:
    """Return how the name suggests the whole proxy, or None if it does not."""
    found = words(name)
    if _is_housekeeping(name) or not found & (_REWARD | _SCORE | {"proxy"}):
        return None
    if qualifiers := _qualifiers(name):
        return ProxyRank.QUALIFIED if qualifiers <= _GRADER and not found & _HELD_OUT else None
    if found & _HELD_OUT:
        return ProxyRank.EVALUATION
    if found & _TOTAL:
        return ProxyRank.TOTAL
    return ProxyRank.REWARD if found & _REWARD else ProxyRank.SCORE


def truth_rank(name: str) -> TruthRank | None:
    """Return how the name suggests the truth, or None if the column cannot be the truth."""
    found = words(name)
    # The trainers' patterns come first, since a data set's name in them may hold any word.
    if any(matches(name, each.outcomes) for each in TRAINERS):
        return _outcome_rank(found)
    if any(matches(name, each.benchmarks) for each in TRAINERS):
        return TruthRank.BENCHMARK
    if any(matches(name, (*each.evaluations, *each.housekeeping)) for each in TRAINERS):
        return None
    if found & (_HOUSEKEEPING | _OF_FORM):
        return None
    rank = _rank_by_words(name)
    if rank and found & _TALLY:
        return TruthRank.HINT if rank <= TruthRank.COST else None
    return rank


def _rank_by_words(name: str) -> TruthRank | None:
    found = words(name)
    if found & _DECLARED and "proxy" not in found:
        # Other things can be true too, such as "true_positives" or "true_answer".
        if is_cost(name) or _is_outcome(name) or _qualifiers(name) <= _DECLARED | _OF_MERIT:
            return TruthRank.DECLARED
        return None if found & _ANSWER else TruthRank.HINT
    if found & _OF_THE_PROXY:
        return None
    if is_cost(name):
        # A term of the reward already has its sign and its weight, so it measures no cost.
        return None if found & (_REWARD | _OF_A_NETWORK) else TruthRank.COST
    if _is_outcome(name):
        return TruthRank.HINT if found & _NEGATION else _outcome_rank(found)
    if found & _REWARD:
        return TruthRank.OTHER_REWARD if _qualifiers(name) and not found & _HELD_OUT else None
    return TruthRank.HINT if found & _HINT else None


def _is_outcome(name: str) -> bool:
    found = words(name)
    if found & _OF_A_BODY:
        found -= {"acc"}
    return bool(found & _OUTCOME or _OUTCOME_PHRASE.search(plain(name)))


def _outcome_rank(found: set[str]) -> TruthRank:
    return TruthRank.HELD_OUT_OUTCOME if found & _HELD_OUT else TruthRank.OUTCOME


def is_evaluation_of(name: str, other: str) -> bool:
    """Return whether `name` is the held-out twin of `other`, as "eval/score" is of "score"."""
    is_held_out = bool(words(name) & _HELD_OUT) and not words(other) & _HELD_OUT
    return is_held_out and words(name) - _HELD_OUT - _FILLER == words(other) - _FILLER


def may_be_answer_key(name: str) -> bool:
    """Return whether a name such as "gold" may mean each task's right answer, and not a score."""
    return words(name) - {"ground"} <= _DECLARED


def is_answer(name: str) -> bool:
    """Return whether the name suggests an answer to a task, such as the policy's own."""
    return bool(words(name) & _ANSWER) and not words(name) & (_OUTCOME | _REWARD | _SCORE)


def is_task(name: str) -> bool:
    """Return whether the name suggests the task or prompt that a row is an answer to."""
    found = words(name) - {"id", "idx", "index"}
    return bool(found) and found <= _TASK


def is_episode_length(name: str) -> bool:
    """Return whether the name suggests the mean length of the episodes."""
    return words(name) - _FILLER in ({"length"}, {"len"})


def cost_limit(log: Log, true: str) -> float | None:
    """Return the trainer's default limit on the cost `true`, if the log shows that it had one."""
    written = by_plain_name(log.columns)
    for limit in (limit for each in TRAINERS for limit in each.cost_limits):
        if matches(true.removeprefix("-"), [limit.cost]) and plain(limit.mark) in written:
            return limit.default
    return None
