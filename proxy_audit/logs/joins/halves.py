"""This module decides from their columns whether some logs are halves of one run.

They are if one has the proxy and another the truth, and none has both.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations, product

from proxy_audit.errors import AuditError
from proxy_audit.logs.columns.choice import ReturnColumns, choose_columns
from proxy_audit.logs.columns.known_columns import TRUE_COLUMN
from proxy_audit.logs.handles import Hints, LogHandle
from proxy_audit.logs.joins.join_steps import as_one_log
from proxy_audit.logs.joins.joined_log import joined_log, series_of, sides_of
from proxy_audit.logs.log import Log, by_plain_name, find_column, plain
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.path_names import is_named_as_evaluation
from proxy_audit.logs.rows.tables import hints_for
from proxy_audit.logs.trainers import TRAINERS
from proxy_audit.records.names import words

_Opened = tuple[LogHandle, Log]


def halves_among(
    runs: Iterable[Sequence[LogHandle]], options: TableOptions
) -> list[LogHandle] | None:
    """Return one log of each of these runs, if together they are one run, and otherwise None."""
    opened = []
    whole_runs = 0
    for handles in runs:
        logs = _those_that_open(handles, options)
        whole_runs += any(_returns(log, options) for _, log in logs)
        # Where the user has named no truth, another log may offer a better one than the trainer's.
        if not logs or whole_runs > (0 if options.true else 1):
            return None
        opened.append(logs)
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


def _joined(logs: Sequence[Log], options: TableOptions) -> Log:
    sides = sides_of(logs, options)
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
    sides = sides_of(logs, options)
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
    return bool(is_proxy_its_own and is_truth_its_own) and not _returns(true_sides[0].log, options)


def _may_be_halves(logs: Sequence[Log], options: TableOptions) -> bool:
    """Return whether the columns are unclear, but the logs seem to complete each other.

    Such logs are joined so that the user can choose among all their columns. No verdict rests on
    that, because the choice is then put to `_are_halves`.
    """
    sides = sides_of(logs, options)
    if sum(side.step is not None for side in sides) < 2:
        return False
    if _returns(joined_log(sides, options, None), options):
        return False
    rewards = [_rewards(log, options) for log in logs]
    if not any(rewards) or any(one & other for one, other in combinations(rewards, 2)):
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
