"""This module audits the runs of several rewards, and compares the rewards by them."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from proxy_audit.comparing import fairness
from proxy_audit.comparing.choosing import choose
from proxy_audit.comparing.compared_run import ComparedRun, name_in_file, path_of
from proxy_audit.comparing.comparison import Comparison
from proxy_audit.comparing.independence import without_copies
from proxy_audit.comparing.reasons import Caveat, Flaw, listed
from proxy_audit.errors import AuditError
from proxy_audit.journal.state import AuditResults, AuditState
from proxy_audit.logs.check import audit_with_unused, run_of_frame
from proxy_audit.logs.discovery.gathering import gather_runs
from proxy_audit.logs.discovery.splitting import split_run
from proxy_audit.logs.handles import Run
from proxy_audit.logs.options import OptionsNeeded, TableOptions
from proxy_audit.logs.unused_options import Unused, refuse_unused
from proxy_audit.records.episodes import DEFAULT_PARTS
from proxy_audit.records.settings import Bounds, Settings
from proxy_audit.report.progress_bar import progress_bar

Audit = Callable[[Run], tuple[AuditState, Unused]]
"""This function audits a run, and returns its state with the options that had no effect on it."""


def compare(
    rewards: Mapping[str, Any],
    *,
    proxy: str | None = None,
    true: str | None = None,
    step: str | None = None,
    where: str | Sequence[str] = (),
    split: str | None = None,
    paired_by: str | None = None,
    count: float | str | None = None,
    std: float | str | None = None,
    group: str | None = None,
    parts: str | Sequence[str] = DEFAULT_PARTS,
    decimal: str | None = None,
    alpha: float | None = None,
    tolerance: float | None = None,
    bounds: Bounds | None = None,
    proxy_bounds: Bounds | None = None,
    tracking_uri: str | None = None,
) -> Comparison:
    """Give a verdict on each reward, and name the best one if the seeds show it.

    Arguments that are not listed here say how to read a log, as the flags of `proxy-audit check`
    with the same names do.

    Args:
        rewards: Each reward's runs, by the reward's name, with one run for each seed. Give a path,
            glob or MLflow address that `proxy-audit check` reads, an audit, a DataFrame, or a list
            of those.
        where: Conditions such as "split=eval". Only the rows that meet them all are used.
        parts: The columns of the proxy's parts. A `*` in a name is a wildcard.
        alpha: The allowed chance of naming a best among equal rewards, and of a false alarm in one
            run. The default is 0.05, except that an audit's verdict keeps its own.
        tolerance: Differences of the true return up to this size do not count.

    Raises:
        AuditError: If no run can be read, if a run is given under two names, or if the runs have
            different truths.
    """
    if not (isinstance(rewards, Mapping) and rewards):
        raise AuditError('Give each reward\'s runs by its name, as in {"plain": "runs/plain"}.')
    columns = TableOptions(
        proxy=proxy,
        true=true,
        step=step,
        where=_as_tuple(where) or None,
        split=split,
        paired_by=paired_by,
        count=None if count is None else str(count),
        std=None if std is None else str(std),
        group=group,
        parts=_as_tuple(parts),
        decimal=decimal,
    )
    given = {"alpha": alpha, "tolerance": tolerance, "bounds": bounds, "proxy_bounds": proxy_bounds}
    settings: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    runs = {
        str(name): _runs_in(str(name), source, columns, tracking_uri)
        for name, source in rewards.items()
    }
    return compare_runs(
        runs, lambda run: audit_with_unused(run, columns, None, **settings), Settings(**settings)
    )


def compare_runs(
    runs: Mapping[str, Sequence[Run]],
    audit: Audit,
    settings: Settings,
    shows_progress: bool = False,
) -> Comparison:
    """Audit each reward's runs, and compare the rewards at the error rate in `settings`."""
    study, caveats = _audit_all(_one_reward_each(runs), audit, shows_progress)
    audited = [run for of_reward in study.values() for run in of_reward]
    fairness.require_one_truth(audited)
    for name in study:
        study[name], copies = without_copies(study[name])
        caveats += copies
    caveats += fairness.caveats_on(study)
    comparison = choose(
        {name: [run.result for run in of_reward] for name, of_reward in study.items()},
        replace(settings, bounds=None, scoring=audited[0].scoring),
        caveats,
        false_alarm_rate=max(run.finding.alpha for run in audited),
    )
    return replace(comparison, sources=tuple(dict.fromkeys(_sources(audited))))


def _as_tuple(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _runs_in(reward: str, given: Any, columns: TableOptions, tracking_uri: str | None) -> list[Run]:
    """Return the runs that a caller of `compare` gave for one reward."""
    import pandas as pd

    is_one = isinstance(given, str | pd.DataFrame) or not isinstance(given, Iterable)
    paths = []
    frames = []
    for number, source in enumerate([given] if is_one else given, 1):
        if isinstance(source, AuditResults | AuditState):
            paths.append(str(source.run_dir))
        elif isinstance(source, str | os.PathLike):
            paths.append(os.fspath(source))
        elif isinstance(source, pd.DataFrame):
            frames.append(replace(run_of_frame(source), name=f"DataFrame {number} of {reward}"))
        else:
            raise AuditError(
                f"A run is a path, an audit or a DataFrame, but {reward!r} has a "
                f"{type(source).__name__}."
            )
    if not (paths or frames) or "" in paths:
        raise AuditError(f"The reward {reward!r} needs runs, and no path may be empty.")
    parts_of_frames = [part for frame in frames for part in split_run(frame, columns)]
    return gather_runs(paths, columns, tracking_uri) + parts_of_frames


def _one_reward_each(runs: Mapping[str, Sequence[Run]]) -> dict[str, list[Run]]:
    """Return each reward's runs, or raise an error if a run is given for two rewards.

    A file of several runs may be given for several rewards. Each then gets the runs that bear its
    name, as "arm=dense, seed=1" bears that of "dense".
    """
    rewards_by_place: dict[Hashable, list[str]] = defaultdict(list)
    for reward, of_reward in runs.items():
        for run in of_reward:
            rewards_by_place[_place(run)].append(reward)
    own_runs = {}
    for reward, of_reward in runs.items():
        shared = [run for run in of_reward if len(set(rewards_by_place[_place(run)])) > 1]
        named = [run for run in shared if _bears(run, [reward])]
        unclear = [run for run in shared if not name_in_file(run) or len(_bears(run, runs)) > 1]
        if unclear or (shared and not named):
            run = (unclear or shared)[0]
            first, second, *_ = dict.fromkeys(rewards_by_place[_place(run)])
            raise AuditError(
                f"{run.name} is given for both {first!r} and {second!r}. A run trains on one "
                "reward, so give paths that do not overlap. If one file holds all the rewards, "
                "name them as its column does, and split it by that column and the seed."
            )
        own_runs[reward] = [run for run in of_reward if run in named or run not in shared]
    return own_runs


def _place(run: Run) -> Hashable:
    return run.uri or path_of(run) or run.name, name_in_file(run)


def _bears(run: Run, rewards: Iterable[str]) -> list[str]:
    """Return the rewards whose names are among the values by which a run was split off."""
    values = [part.rpartition("=")[2] for part in (name_in_file(run) or "").split(", ")]
    return [reward for reward in rewards if reward in values]


def _audit_all(
    runs: Mapping[str, Sequence[Run]], audit: Audit, shows_progress: bool
) -> tuple[dict[str, list[ComparedRun]], list[Caveat]]:
    """Return each reward's audited runs, and caveats on those that cannot be read.

    If no run can be read, raise the error of one, preferably one that suggests options.
    """
    study: dict[str, list[ComparedRun]] = {reward: [] for reward in runs}
    jobs = [(reward, run) for reward, of_reward in runs.items() for run in of_reward]
    unused_by_run = []
    errors: dict[str, list[tuple[Run, AuditError]]] = defaultdict(list)
    with progress_bar(shows_progress) as show:
        for done, (reward, run) in enumerate(jobs, 1):
            try:
                state, unused = audit(run)
                study[reward].append(ComparedRun.of(run, state))
                unused_by_run.append(unused)
            except AuditError as error:
                errors[reward].append((run, error))
            show("Checking runs", done, len(jobs))
    if not any(study.values()):
        causes = [error for of_reward in errors.values() for _, error in of_reward]
        helpful = [each for each in causes if isinstance(each, OptionsNeeded) and each.options]
        raise (helpful or causes)[0]
    refuse_unused(unused_by_run)
    return study, [_on_unreadable(reward, of_reward) for reward, of_reward in errors.items()]


def _on_unreadable(reward: str, errors: Sequence[tuple[Run, AuditError]]) -> Caveat:
    """Name a reward's unreadable runs, with the cause for the first. Most often they share it."""
    names = listed([run.name for run, _ in errors])
    _, cause = errors[0]
    return Caveat(Flaw.UNREADABLE, f"Unread, and so not counted for {reward}: {names}. {cause}")


def _sources(runs: Sequence[ComparedRun]) -> Iterator[str]:
    for run in runs:
        if run.reading:
            yield str(replace(run.reading, format="logs"))
        elif truth := run.scoring or run.recorded_truth:
            yield f"The audits' truth is {truth}."
