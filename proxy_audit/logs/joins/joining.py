"""This module makes one run of logs that each hold only some of its series.

Their paths say which logs may belong together, and `halves.py` decides from their columns whether
they do. That module loads pandas, so it is imported only when there is something to decide.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path

from proxy_audit.logs.handles import LogHandle, Run
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.path_names import run_numbers, run_tokens

_Merge = Callable[[Sequence[Run], TableOptions], list[Run]]
"""This function takes runs that may belong together, and returns the runs that they are."""


def joined_runs(
    runs: Sequence[Run], options: TableOptions, are_all_named: bool = False
) -> list[Run]:
    """Return the runs, with those that are halves of one run joined.

    The closest logs are tried first: those whose paths differ only in words such as "train" and
    "eval", and then those of one folder. If `are_all_named`, because the user listed the runs one
    by one, they may also lie apart.
    """
    runs = _regrouped(runs, options, partial(_tokens, options=options), _joined)
    runs = _regrouped(runs, options, _folder, _joined_in_folder)
    if are_all_named:
        runs = _regrouped(runs, options, lambda run: None, _joined_unless_numbered)
    else:
        runs = _named_after_folders(runs)
    return [_with_own_logs_joined(run, options) for run in runs]


def _regrouped(
    runs: Sequence[Run], options: TableOptions, key: Callable[[Run], Hashable], merge: _Merge
) -> list[Run]:
    """Pass each group of runs with an equal `key` through `merge`, and keep their order."""
    groups = defaultdict(list)
    for run in runs:
        if run.logs and not run.uri:
            groups[key(run), _name_in_file(run)].append(run)
    place = {_identity(run): number for number, run in enumerate(runs)}
    result = [run for run in runs if not run.logs or run.uri]
    for group in groups.values():
        result += merge(group, options) if len(group) > 1 else group
    return sorted(result, key=lambda run: place[_identity(run)])


def _identity(run: Run) -> tuple[Path, str | None, str | None]:
    """Return what tells a run from the others. A joined run has that of its first piece."""
    return run.path, run.uri, _name_in_file(run)


def _name_in_file(run: Run) -> str | None:
    return run.logs[0].run_name if run.logs else None


def _tokens(run: Run, options: TableOptions) -> tuple[str, ...]:
    path = run.path.absolute()
    if run.logs[0].is_filed_by_series:
        path = path.parent.parent / path.name
    return run_tokens(path, filter(None, (options.proxy, options.true)))


def _folder(run: Run) -> Path:
    return run.path if run.path.is_dir() else run.path.parent


def _joined(runs: Sequence[Run], options: TableOptions) -> list[Run]:
    """Return one joined run if these are its halves, and otherwise the runs as they are."""
    from proxy_audit.logs.joins.halves import halves_among, open_joined

    halves = halves_among((run.logs for run in runs), options)
    if not halves:
        return list(runs)
    first = runs[0]
    files = [path for handle in halves for path in handle.files]
    handle = LogHandle(files, partial(open_joined, halves, options), _name_in_file(first))
    name = " + ".join(run.name for run in runs)
    pieces = [argument for run in runs for argument in run.arguments]
    return [Run(name, first.path, [handle], pieces=pieces)]


def _joined_in_folder(runs: Sequence[Run], options: TableOptions) -> list[Run]:
    """Join a folder's logs, unless their names show different runs, as "ppo" and "sac" would.

    A table with neither return is no run if it lies in a trainer's folder, or beside one pair of
    logs. Among separate runs it may be a broken one, so it stays to be reported.
    """
    from proxy_audit.logs.joins.halves import is_side_table

    names = [set(_tokens(run, options)) for run in runs]
    if min(names, key=len) == set.intersection(*names):
        runs = _joined_unless_numbered(runs, options)
    hosts = [run for run in runs if run.path.is_dir() or run.pieces]
    if len(hosts) != 1:
        return list(runs)
    return [run for run in runs if run in hosts or not is_side_table(run.logs, options)]


def _joined_unless_numbered(runs: Sequence[Run], options: TableOptions) -> list[Run]:
    """Join the runs as `_joined` does, unless their paths give them different seeds."""
    numbers = {tuple(run_numbers(str(run.path)).items()) for run in runs}
    for one, other in combinations(map(dict, numbers), 2):
        if any(one[word] != other[word] for word in one.keys() & other.keys()):
            return list(runs)
    return _joined(runs, options)


def _named_after_folders(runs: Sequence[Run]) -> list[Run]:
    """Name each joined run after its folder, if it is the only run there."""
    by_folder = defaultdict(list)
    for run in runs:
        for folder in (_folder(run), *_folder(run).parents):
            by_folder[folder].append(run)

    def named(run: Run) -> Run:
        folder = _folder(run)
        is_within = all(Path(piece).is_relative_to(folder) for piece in run.pieces)
        if len(run.pieces) > 1 and is_within and len(by_folder[folder]) == 1:
            return replace(run, name=str(folder), path=folder)
        return run

    return list(map(named, runs))


def _with_own_logs_joined(run: Run, options: TableOptions) -> Run:
    """Add a last way to read a run: its proxy from one of its logs, and its truth from another."""
    if len(run.logs) < 2:
        return run
    from proxy_audit.logs.joins.halves import open_any_halves

    files = [path for handle in run.logs for path in handle.files]
    joined = LogHandle(files, partial(open_any_halves, run.logs, options))
    return replace(run, logs=[*run.logs, joined])
