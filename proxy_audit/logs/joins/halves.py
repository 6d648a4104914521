"""This module decides from their columns whether some logs are halves of one run.

They are if one has the proxy and another the truth, and none has both. An evaluation may have
both, because its rewards are not the ones that were trained on.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations, product
from pathlib import Path

from proxy_audit.errors import AuditError
from proxy_audit.logs.columns.choice import ReturnColumns, choose_columns
from proxy_audit.logs.columns.column_names import ProxyRank, proxy_rank
from proxy_audit.logs.columns.known_columns import TRUE_COLUMN
from proxy_audit.logs.handles import Hints, LogHandle
from proxy_audit.logs.joins.join_steps import as_one_log
from proxy_audit.logs.joins.joined_log import Side, joined_log, series_of, sides_of
from proxy_audit.logs.log import Log, by_plain_name, find_column, plain
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.path_names import is_named_as_evaluation, name_tokens
from proxy_audit.logs.rows.tables import hints_for
from proxy_audit.logs.trainers import TRAINERS
from proxy_audit.records.names import words

_Opened = tuple[LogHandle, Log]


def halves_among(
    runs: Iterable[Sequence[LogHandle]], options: TableOptions
) -> list[LogHandle] | None:
    """Return one log of each of these runs, if together they are one run, and otherwise None."""
    opened = []
    whole = []
    for handles in runs:
        logs = _those_that_open(handles, options)
        whole += [log for _, log in logs if _returns(log, options)][:1]
        if not logs or len(whole) > 1:
            return None
        opened.append(logs)
    # Where the user has named no truth, another log may offer a better one than the trainer's.
    all_logs = [log for logs in opened for _, log in logs]
    if options.true and whole and not any(_evaluates(whole[0], log) for log in all_logs):
        return None
    choices = list(product(*opened))
    for is_one_run in (_are_halves, _may_be_halves):
        for choice in choices:
            if is_one_run([log for _, log in choice], options):
                return [handle for handle, _ in choice]
    return None


def open_joined(handles: Sequence[LogHandle], options: TableOptions, hints: Hints) -> list[Log]:
    """Open the logs that `halves_among` has chosen, as one log."""
    return [_joined([as_one_log(handle.open(hints)) for handle in handles], options)]


def open_any_halves(handles: Sequence[LogHandle], options: TableOptions, hints: Hints) -> list[Log]:
    """Join the first two of one run's logs that are halves. Without any, open its first log."""
    logs = [log for _, log in _those_that_open(handles, options)]
    for pair in combinations(logs, 2):
        if _are_halves(pair, options):
            return [_joined(pair, options)]
    return list(handles[0].open(hints))


def is_side_table(handles: Sequence[LogHandle], options: TableOptions) -> bool:
    """Return whether a file can be read and holds neither return, so that it is no run."""
    logs = [log for _, log in _those_that_open(handles, options)]
    true = options.true or TRUE_COLUMN
    return bool(logs) and not any(_rewards(log, options) or _has(log, true) for log in logs)


def _those_that_open(handles: Sequence[LogHandle], options: TableOptions) -> list[_Opened]:
    opened = []
    for handle in handles:
        try:
            opened.append((handle, as_one_log(handle.open(hints_for(options)))))
        except (AuditError, OSError):  # This is reported when the log is read as a run.
            continue
    return opened


def _sides(logs: Sequence[Log], options: TableOptions) -> list[Side]:
    """Return the sides of a join. An evaluation's reward is named after it, as in "eval/reward".

    Under its plain name, it would be taken for the reward that was trained on.
    """
    typed = {plain(name).removeprefix("-") for name in (options.proxy, options.true) if name}

    def renamed(side: Side) -> Side:
        if not any(_evaluates(side.log, log) and _rewards(log, options) for log in logs):
            return side
        columns = {}
        for name, written in side.columns.items():
            is_reward = proxy_rank(name) is ProxyRank.REWARD and plain(name) not in typed
            is_plain = name == written
            columns[f"{Path(side.log.source).stem}/{name}" if is_reward and is_plain else name] = (
                written
            )
        return replace(side, columns=columns)

    return list(map(renamed, sides_of(logs, options)))


def _joined(logs: Sequence[Log], options: TableOptions) -> Log:
    sides = _sides(logs, options)
    unchecked = joined_log(sides, options, None)
    returns = _returns(unchecked, options)
    return joined_log(sides, options, returns) if returns else unchecked


def _returns(log: Log, options: TableOptions) -> ReturnColumns | None:
    """Return the columns that a verdict on this log would rest on, or None if they are unclear."""
    if not all(_has(log, name) for name in (options.proxy, options.true) if name):
        return None
    try:
        return choose_columns(log, options.proxy, options.true)
    except AuditError:
        return None


def _are_halves(logs: Sequence[Log], options: TableOptions) -> bool:
    """Return whether the proxy and the truth are clear, and lie in different logs."""
    sides = _sides(logs, options)
    returns = _returns(joined_log(sides, options, None), options)
    if not returns:
        return False
    proxy_sides = [side for side in sides if side.has(returns.proxy)]
    true_sides = [side for side in sides if side.has(returns.true)]
    if len(proxy_sides) != 1 or len(true_sides) != 1 or proxy_sides == true_sides:
        return False
    # A name such as "eval/reward" for a file's column "reward" counts only if the user typed it.
    is_proxy_its_own = options.proxy or _has(proxy_sides[0].log, returns.proxy)
    is_truth_its_own = options.true or _has(true_sides[0].log, returns.true)
    proxy_log, true_log = proxy_sides[0].log, true_sides[0].log
    is_half = _evaluates(true_log, proxy_log) or not _returns(true_log, options)
    return bool(is_proxy_its_own and is_truth_its_own) and is_half


def _evaluates(log: Log, training: Log) -> bool:
    """Return whether the names show one training and its evaluations, as train.csv and eval.csv."""
    names = [_name_of(each) for each in (log, training)]
    is_evaluation, is_other_too = map(is_named_as_evaluation, names)
    return is_evaluation and not is_other_too and name_tokens(names[0]) == name_tokens(names[1])


def _name_of(log: Log) -> str:
    path = Path(log.source)
    return path.name if path.is_dir() else path.stem


def _may_be_halves(logs: Sequence[Log], options: TableOptions) -> bool:
    """Return whether the columns are unclear, but the logs seem to complete each other.

    Such logs are joined so that the user can choose among all their columns. No verdict rests on
    that, because the choice is then put to `_are_halves`.
    """
    sides = _sides(logs, options)
    if sum(side.step is not None for side in sides) < 2:
        return False
    if _returns(joined_log(sides, options, None), options):
        return False
    rewards = [_rewards(log, options) for log in logs]
    if not any(rewards):
        return False
    for (one, its_rewards), (other, others) in combinations(zip(logs, rewards, strict=True), 2):
        if its_rewards & others and not (_evaluates(one, other) or _evaluates(other, one)):
            return False
    may_be_whole = [
        log
        for log, names in zip(logs, rewards, strict=True)
        if names and len(series_of(log, options)) > 1 and not is_named_as_evaluation(log.source)
    ]
    return len(may_be_whole) <= 1


def _has(log: Log, name: str) -> bool:
    return find_column(name, by_plain_name(log.columns)) is not None


def _rewards(log: Log, options: TableOptions) -> set[str]:
    """Return the normalised names of the log's columns that may be a proxy."""
    known = [options.proxy, *(name for trainer in TRAINERS for name in trainer.rewards)]
    plain_known = {plain(name).removeprefix("-") for name in known if name}
    return {
        plain(name)
        for name in series_of(log, options)
        if plain(name) in plain_known or words(name) & {"reward", "rew", "return", "proxy", "score"}
    }
