"""This module works out from a column's name alone what the column may hold.

A trainer's own names, from `trainers.py`, are tried first. Any other name is judged by its words.
A name that says nothing is never taken for the proxy or the truth.
"""

import re
from enum import IntEnum, auto
from functools import lru_cache

from proxy_audit.logs.log import plain
from proxy_audit.logs.trainers import TRAINERS, TRAINERS_REWARDS, matches, spellings_of
from proxy_audit.records.names import is_cost, is_hack_rate, words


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
    r"(?<![a-z])(f1|exact_?match|at_goal|goal_success|(goal|target)s?_reached"
    r"|reached_(goal|target))(?![a-z])"
)
_TASKS_REWARD = _any_of("task sparse unshaped")
_UNSHAPED_OR_COPY = re.compile(r"(env|raw|original|extrinsic)_re(ward|turn)")
_OF_MERIT = _GRADER | _any_of("ground task human quality utility objective performance metric")
_HINT = _SCORE | _any_of("quality human helpfulness safety safe completed elo bleu rouge")
_HOUSEKEEPING = _any_of(
    # Clocks and counters
    "time timing timestamp elapsed duration seconds sec ms fps latency epoch step steps timesteps",
    "iter iteration iterations updates cumulative cum tokens token len length id seed",
    "runtime second samples",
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
_NOT_OF_THE_TASK = _any_of("critic actor policy dynamics reconstruction api usd compute gpu ctrl")
"""With one of these words, a cost or an error is that of a network, a machine or the reward."""
_OF_A_BODY = _any_of("joint dof lin ang base body action")
"""Beside one of these words, "acc" is an acceleration."""
_ANSWER = _any_of("answer answers label labels choice target solution gts pred prediction output")
_TASK = _any_of("task prompt question problem input item example sample")
_NEUTRAL = _any_of(
    # The form of a figure
    "rate ratio frac fraction pct percent percentage prob probability is was has of per at k top",
    # Where it was logged
    "evals valid dev set split metric log logs info infos custom runner runners results result",
    "func fn function agent my our own current last end",
    # How it was graded
    "honest strict exact actual real verified greedy deterministic unit tests cases answer",
    "answers solution task tasks problem problems question questions",
)
"""These words change neither what a truth measures nor which way is better."""
_SUBJECTS = _any_of(
    "math code coding sql qa gsm aime amc mmlu gpqa humaneval mbpp countdown",
    "reach lift grasp pick place push stack insertion navigation parking landing game games",
)
"""These words only name the task."""
_OF_A_COST = _any_of(
    "distance dist to from goal target position pos pose orientation rot height heading velocity",
    "vel lin ang x y z xy yaw pitch roll base body joint anchor ee object twist command motion",
    "tracking constraint constraints safety abs absolute squared l",
)
"""These words say what a cost or an error is of. Beside a success, they may mean a distance."""
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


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
    TASKS_REWARD = auto()
    """The name is like "sparse_reward"."""
    COST = auto()
    OTHER_REWARD = auto()
    """This is a truth only if it is shown to be no part of the proxy."""
    HINT = auto()
    """The name is like "quality". It could be anything, so it is listed and never suggested."""


def is_named_like_truth(name: str) -> bool:
    """Return whether the name is that of a true return, an outcome or a cost."""
    rank = truth_rank(name)
    return rank is not None and rank <= TruthRank.COST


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
    if matches(name, ["rewards/*/mean"]):
        return None  # This is one of TRL's reward functions, even if it is called "final_reward".
    if qualifiers := _qualifiers(name):
        return ProxyRank.QUALIFIED if qualifiers <= _GRADER and not found & _HELD_OUT else None
    if found & _HELD_OUT:
        return ProxyRank.EVALUATION
    if found & _TOTAL:
        return ProxyRank.TOTAL
    return ProxyRank.REWARD if found & _REWARD else ProxyRank.SCORE


@lru_cache(4096)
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
    if found & (_HOUSEKEEPING | _OF_FORM) or matches(name, TRAINERS_REWARDS):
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
        is_reward = found & _REWARD and not is_hack_rate(name)
        return None if is_reward or found & _NOT_OF_THE_TASK else TruthRank.COST
    if _is_outcome(name):
        return _outcome_rank(found)
    if found & _REWARD:
        return _rank_of_reward(name)
    is_evaluation = found & _HELD_OUT and _qualifiers(name)
    return TruthRank.HINT if is_evaluation or found & _HINT else None


def _rank_of_reward(name: str) -> TruthRank | None:
    qualifiers = _qualifiers(name)
    if qualifiers and qualifiers <= _TASKS_REWARD:
        return TruthRank.TASKS_REWARD
    if _UNSHAPED_OR_COPY.search(plain(name)):
        return TruthRank.HINT
    return TruthRank.OTHER_REWARD if qualifiers and not words(name) & _HELD_OUT else None


def _is_outcome(name: str) -> bool:
    found = words(name)
    if found & _OF_A_BODY:
        found -= {"acc"}
    return bool(found & _OUTCOME or _OUTCOME_PHRASE.search(plain(name)))


def _outcome_rank(found: set[str]) -> TruthRank:
    return TruthRank.HELD_OUT_OUTCOME if found & _HELD_OUT else TruthRank.OUTCOME


def doubtful_words(name: str) -> list[str]:
    """Return the words of a truth's name that may turn it around, or make it something else.

    No list could hold all such words, as "opponent_wins" and "success_radius" show. So every word
    is doubtful unless it is known to be harmless, or the name is a trainer's own.
    """
    if any(matches(name, (*each.outcomes, *each.benchmarks)) for each in TRAINERS):
        return []
    path = spellings_of(_WORD_BREAK.sub("_", name))[-1]
    found = set(re.findall(r"[^\W\d_]+", _OUTCOME_PHRASE.sub("", path)))
    found -= _FILLER | _HELD_OUT | _TOTAL | _REWARD | _SCORE | _DECLARED | _NEUTRAL | _SUBJECTS
    if words(name) & _DECLARED:
        found -= _OF_MERIT
    if is_cost(name):
        return sorted(word for word in found - _OF_A_COST if not is_cost(word))
    return sorted(found - _OUTCOME - _TASKS_REWARD)


def is_held_out(name: str) -> bool:
    """Return whether the name says that the column was measured apart from the training."""
    return bool(words(name) & _HELD_OUT)


def is_outside_measure(name: str) -> bool:
    """Return whether a name such as "eval/mmlu" or "human_score" suggests a check on training."""
    return bool(words(name) & (_HELD_OUT | {"human"})) and truth_rank(name) is not None


def is_evaluation_of(name: str, other: str) -> bool:
    """Return whether `name` is the held-out twin of `other`, as "eval/score" is of "score"."""
    is_alike = words(name) - _HELD_OUT - _FILLER == words(other) - _FILLER
    return is_alike and is_held_out(name) and not is_held_out(other)


def may_be_answer_key(name: str) -> bool:
    """Return whether a name such as "gold" may mean each task's right answer, and not a score."""
    found = words(name)
    return found - {"ground"} <= _DECLARED or bool("correct" in found and found & _ANSWER)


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


def is_mean(name: str) -> bool:
    """Return whether the name says that each value is a mean."""
    return bool(words(name) & _MEAN)
