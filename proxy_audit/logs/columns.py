"""This module works out from the names of a log's columns what each of them holds.

It picks the proxy and the true return where their names leave no doubt, and otherwise suggests
candidates to the user. `trainers.py` lists the names that each trainer uses.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache

from proxy_audit.logs.handles import Hints, LogHandle
from proxy_audit.logs.log import Log, by_plain_name, find_column, listed, plain
from proxy_audit.logs.options import OptionsNeeded, TableOptions
from proxy_audit.logs.steps import step_columns
from proxy_audit.logs.trainers import TRAINERS
from proxy_audit.records.names import is_cost, words
from proxy_audit.records.reading import RowKind

PROXY_COLUMN = "proxy_return"
TRUE_COLUMN = "true_return"
START_STEP = "start_step"
ENV_COLUMN = "env"
_OUR_PAIRS = {
    PROXY_COLUMN: TRUE_COLUMN,
    "returns/proxy": "returns/true",
    "audit/proxy_return": "audit/true_return",
}
"""This maps each name under which an audit logs the proxy to its name for the true return."""
_REWARD_WORDS = {"reward", "rewards", "rew", "return", "ret", "proxy", "score"}
_MEAN_WORDS = {"mean", "avg", "average"}
_TRUTH_WORD = re.compile(r"true|truth|gold|success(es)?|correct(ness)?|acc(uracy)?|solved|wins?")
_HOUSEKEEPING_WORD = re.compile(
    r"std|min|max|loss(es)?|time|fps|len(gths?)?|l|t|kl|entropy|norm|lr|learning|clip(ped)?|seed"
    r"|epoch|steps?|timesteps|iter(ations?)?|updates|env|variance|truncated|unnamed|tokens"
)
"""A column whose name has one of these words is not suggested as the proxy or the truth."""
_COUNT_COLUMNS = ("n_episodes", "eval_episodes", "n_eval_episodes", "num_eval_episodes")
_NAME_SEPARATORS = "_/."


# The names that trainers use


@cache
def _training_rewards() -> dict[str, RowKind | None]:
    """Map trainers' names for the proxy to what one value stands for, such as an episode.

    The names are normalised by `plain`, and the likeliest comes first.
    """
    rewards: dict[str, RowKind | None] = {PROXY_COLUMN: RowKind.EPISODE}
    for trainer in TRAINERS:
        for name, row_kind in trainer.rewards.items():
            rewards[plain(name)] = row_kind
    # Many trainers use these two names, some for episodes and some for means.
    return rewards | {"reward": None, "score": None}


@cache
def _success_flags() -> dict[str, str]:
    """Map each trainer's reward column to the success flag or rate that it logs beside it.

    The names are normalised by `plain`.
    """
    pairs = (pair for each in TRAINERS for pair in each.success_flags.items())
    return {plain(proxy): plain(flag) for proxy, flag in pairs}


# The proxy and the true return


class ColumnsNeeded(OptionsNeeded):
    """This error asks the user to name the columns of the proxy and the true return."""


@dataclass(frozen=True)
class ReturnColumns:
    """These are the names of the two columns that a verdict rests on."""

    proxy: str
    true: str

    def row_kind(self, log: Log) -> RowKind | None:
        """Return what one row stands for, or None if neither the format nor the names tell."""
        if log.row_kind:
            return log.row_kind
        if any("rollout/" in plain(name) for name in (self.proxy, self.true)):
            return RowKind.ROLLING_MEAN
        if plain(self.proxy) in _training_rewards():
            return _training_rewards()[plain(self.proxy)]
        return RowKind.MEAN if words(self.proxy) & _MEAN_WORDS else None


def first_with_columns(
    handles: Sequence[LogHandle], options: TableOptions, hints: Hints
) -> tuple[Sequence[Log], ReturnColumns]:
    """Open the logs in turn, and return the first whose proxy and true columns are clear."""
    errors = []
    for handle in handles:
        logs = handle.open(hints)
        try:
            return logs, choose_columns(logs[0], options.proxy, options.true)
        except ColumnsNeeded as error:
            errors.append(error)
    # An error that can suggest columns is more helpful than one that cannot.
    raise next((error for error in errors if error.options), errors[0])


def choose_columns(log: Log, proxy: str | None, true: str | None) -> ReturnColumns:
    """Return the columns of the proxy and the true return.

    `proxy` and `true` are the names that the user gave. Where one is None, a column is picked if
    the log's names leave no doubt. Raise `ColumnsNeeded` if they do leave doubt, or if a named
    column is missing.
    """
    written = by_plain_name(log.columns)
    numeric = [name for name in dict.fromkeys(log.columns) if name in log.numeric_columns]
    missing = [name for name in (proxy, true) if name and not find_column(name, written)]
    if proxy in missing:
        proxy = None
    if true in missing:
        true = None
    if not true and not missing:
        true = _obvious_truth(written, numeric, proxy)
    proxy = proxy or _obvious_proxy(written, true)
    if proxy and true and not missing:
        return ReturnColumns(proxy, true)
    raise _suggestions(log, numeric, missing, proxy, true)


def _obvious_truth(written: dict[str, str], numeric: list[str], proxy: str | None) -> str | None:
    """Return the true return's column if the names leave no doubt, and otherwise None.

    That is a column under one of the audit's own names for the true return. Failing that, it is the
    trainer's success flag, provided that no other column is named like a true return. `written`
    maps the log's normalised column names to the names as written.
    """
    pairs = {reward: truth for reward, truth in _OUR_PAIRS.items() if truth in written}
    candidates = {plain(name) for name in numeric if _is_likely_truth(name)}
    if not pairs and candidates <= set(_success_flags().values()):
        pairs = {
            reward: flag
            for reward, flag in _success_flags().items()
            if reward in written and flag in written
        }
    if not pairs:
        return None
    first_truth = next(iter(pairs.values()))
    return written[pairs.get(plain(proxy), first_truth)]


def _obvious_proxy(written: dict[str, str], true: str | None) -> str | None:
    """Return a column that has a known name for the training reward, or None if there is none.

    "proxy_return" is preferred, and then the reward that is usually logged beside the column
    `true`.
    """
    truth = plain(true).removeprefix("-")
    pairs = _OUR_PAIRS | _success_flags()
    partners = [reward for reward, partner in pairs.items() if partner == truth]
    for name in (PROXY_COLUMN, *partners, *_training_rewards()):
        if name in written and name != truth:
            return written[name]
    return None


def _is_housekeeping(name: str) -> bool:
    is_step = plain(name) in map(plain, step_columns())
    return is_step or any(map(_HOUSEKEEPING_WORD.fullmatch, words(name)))


def _is_likely_truth(name: str) -> bool:
    is_named_so = is_cost(name) or any(map(_TRUTH_WORD.fullmatch, words(name)))
    return is_named_so and not _is_housekeeping(name)


def _suggestions(
    log: Log, numeric: list[str], missing: list[str], proxy: str | None, true: str | None
) -> ColumnsNeeded:
    """Return an error that lists the columns that may hold the proxy or the true return.

    `proxy` and `true` are the columns that are already settled, if any. `missing` holds the names
    that the user gave but the log lacks.
    """
    if missing:
        problem = f"{log.source} has no column {' or '.join(map(repr, missing))}."
    else:
        problem = f"{log.source} does not say which column is the {'proxy' if true else 'truth'}."

    measures = [name for name in numeric if not _is_housekeeping(name)]
    truths = sorted(filter(_is_likely_truth, measures), key=is_cost)
    rewards = [name for name in measures if words(name) & _REWARD_WORDS and name not in truths]
    rewards.sort(key=lambda name: "eval" in words(name))
    proxies = list(dict.fromkeys([proxy, *rewards])) if proxy else rewards
    others = [name for name in numeric if name not in truths and name not in proxies]
    titled = {
        "Likely proxies": proxies,
        "Likely truths": truths,
        "Other columns of numbers": others,
    }
    lists = [f"{title}: {listed(names)}." for title, names in titled.items() if names]

    proxy = next((name for name in (*proxies, *measures) if name != true), None)
    if not true:
        true = next((name for name in (*truths, *measures) if name != proxy), None)
        if true and is_cost(true):
            true = f"-{true}"
    if proxy and true:
        lines = [problem, *lists, "Name the right ones with --proxy and --true."]
        return ColumnsNeeded("\n".join(lines), [f"--proxy={proxy}", f"--true={true}"])
    problem += " It does not seem to hold both a reward and a measure of what you really want."
    lines = [problem, *lists, "Log both, or audit the run's checkpoints with `proxy-audit replay`."]
    return ColumnsNeeded("\n".join(lines))


# The episodes behind a mean


def precision_sources(
    columns: Collection[str], true: str, options: TableOptions
) -> dict[str, str | float]:
    """Return where to find the count and standard deviation of the episodes behind each mean.

    `true` is the column of those means. The keys are "count" and "std", and a key is missing if no
    source is known. Each value is a column's name or one number. The user's `options` come first,
    and otherwise the column is recognised by its name.
    """
    written = by_plain_name(columns)
    name = plain(true).removeprefix("-")
    std_names = _companions(name, "std")
    if "mean" in name:
        std_names.append(name.replace("mean", "std"))
    std_names.append("std")
    count_names = [*_companions(name, "count"), *_COUNT_COLUMNS]
    # A plain "count" may count anything, unless a deviation stands beside it.
    if options.std or written.keys() & std_names:
        count_names.append("count")

    sources: dict[str, str | float] = {}
    searches = (("count", options.count, count_names), ("std", options.std, std_names))
    for key, given, names in searches:
        logged = [written[each] for each in names if each in written]
        if given:
            sources[key] = _number_or_column(given)
        elif logged:
            sources[key] = logged[0]
    return sources


def _companions(name: str, statistic: str) -> list[str]:
    """Return the names that a column's statistic may have, such as "gold/std" for "gold/mean"."""
    stems = [name, *(name.removesuffix(f"{mark}mean") for mark in _NAME_SEPARATORS)]
    return [f"{stem}{mark}{statistic}" for stem in stems for mark in _NAME_SEPARATORS]


def _number_or_column(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return text
