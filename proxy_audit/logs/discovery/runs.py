"""This module finds the runs in files, globs and trees of folders."""

import glob
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from pathlib import Path

from proxy_audit.errors import AuditError
from proxy_audit.journal.json_lines import JOURNAL_FILE, PROBE_FILE, is_finished
from proxy_audit.journal.run_folder import REPLAY_FILE
from proxy_audit.logs.discovery.run_folders import is_copy_of_tracker, is_no_log, with_its_parts
from proxy_audit.logs.episode_order import natural_order
from proxy_audit.logs.formats import all_formats, handles_in_file, handles_in_folder, is_found
from proxy_audit.logs.handles import Hints, LogHandle, Run
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.rows.tables import hints_for

_RESULT_SUFFIXES = (".jsonl", ".csv", ".tsv", ".parquet")
_MARKS_OF_NO_TRAINING = ("pyvenv.cfg", PROBE_FILE)
"""A folder with one of these files is a virtual env or a probe, and holds no training."""


def find_runs(given: str, options: TableOptions) -> list[Run]:
    """Return the runs in a file, a glob or a folder.

    If there are none, return one run whose `problem` says what is wrong.
    """
    hints = hints_for(options)
    # Path's own methods would raise for an unknown user, and for a name that is too long.
    path = Path(os.path.expanduser(given))  # noqa: PTH111
    if os.path.exists(path):  # noqa: PTH110
        runs = list(_runs_at(path, hints))
        problem = (
            f"{path} holds no audit and no log that `proxy-audit check --help` lists. For "
            "checkpoints, use `proxy-audit replay`, and for a probe, `proxy-audit report`."
        )
    else:
        matches = sorted(glob.glob(str(path), recursive=True), key=natural_order)  # noqa: PTH207
        runs = [run for match in matches for run in _runs_at(Path(match), hints)]
        problem = f"Cannot read {path}: there is no such file or folder."
    return runs or [Run(given, path, problem=problem)]


def only_run(runs: Sequence[Run]) -> Run:
    """Return the one run in `runs`, or raise an error if there are several."""
    if len(runs) > 1:
        raise AuditError(
            f"That is {len(runs):,} runs, such as {runs[0].name}. For a report on each, use "
            "`proxy-audit check` with --output."
        )
    return runs[0]


def with_step_files_merged(
    runs: Sequence[Run], hints: Hints, has_own_run: bool = False
) -> list[Run]:
    """Return the runs, with the files that each hold one step of a training made into one run.

    Such a run goes by its folder, unless other runs lie there or the folder `has_own_run`.
    """
    files = [
        run.path for run in runs if run.logs and not run.logs[0].run_name and run.path.is_file()
    ]
    if not files:
        return list(runs)
    from proxy_audit.logs.formats import step_files  # This module imports pandas.

    runs_in = Counter(run.path if run.path.is_dir() else run.path.parent for run in runs)
    merged = {}
    for pattern, handle in step_files.handles_among(files, hints).items():
        folder = pattern.parent
        is_alone = runs_in[folder] == len(handle.files) and not has_own_run
        path = folder if is_alone else pattern
        is_every_file = len(handle.files) == len(list(folder.glob(pattern.name)))
        pieces = [str(pattern)] if is_every_file else list(map(str, handle.files))
        merged.update(dict.fromkeys(handle.files, Run(str(path), path, [handle], pieces=pieces)))
    distinct = {id(run): run for run in (merged.get(each.path, each) for each in runs)}
    return list(distinct.values())


def _runs_at(path: Path, hints: Hints) -> Iterable[Run]:
    return _runs_in_tree(path, hints) if path.is_dir() else _runs_in_file(path, hints)


def _runs_in_tree(folder: Path, hints: Hints, taken: Set[Path] = frozenset()) -> list[Run]:
    """Return the runs in a folder and its subfolders, apart from the files that are `taken`.

    First comes the folder itself, if it is a trainer's or an audit's run folder. Then comes a run
    for each of its other log files, and then the runs in its subfolders.
    """
    try:
        entries = sorted(folder.iterdir(), key=lambda entry: natural_order(entry.name))
        entries = [entry for entry in entries if not entry.name.startswith(".")]
        files = [entry for entry in entries if entry.is_file()]
        if audit := _audit_in(folder, files):
            return [audit]
        if any(file.name in _MARKS_OF_NO_TRAINING for file in files):
            return []
        handles = [x for x in handles_in_folder(folder, files) if taken.isdisjoint(x.files)]
    except OSError as error:
        return [_unreadable(folder, error)]
    taken = taken | {file for handle in handles for file in handle.files}
    files = [file for file in files if file not in taken and is_found(file)]
    subfolders = [entry for entry in entries if entry.is_dir() and _should_be_searched(entry)]
    if handles:
        files = [file for file in files if not is_no_log(file)]
        subfolders = [each for each in subfolders if not is_copy_of_tracker(each)]
    found = [run for file in files for run in _runs_in_file(file, hints)]
    found = with_step_files_merged(found, hints, has_own_run=bool(handles))
    found += _results_in_checkpoints(folder, hints)
    found += [run for each in subfolders for run in _runs_in_tree(each, hints, taken)]
    own = Run(str(folder), folder, [handle for handle in handles if not handle.run_name])
    trainings = [_one_of_several(folder, handle) for handle in handles if handle.run_name]
    return with_its_parts(own, [*trainings, *found], hints)


def _results_in_checkpoints(folder: Path, hints: Hints) -> list[Run]:
    """Return a run for each table that was saved with every checkpoint, as evaluations may be."""
    files = [file for file in folder.glob("checkpoint-*/*") if file.suffix in _RESULT_SUFFIXES]
    found = [run for file in sorted(files) for run in _runs_in_file(file, hints)]
    return [run for run in with_step_files_merged(found, hints) if run not in found]


def _one_of_several(folder: Path, handle: LogHandle) -> Run:
    """Return the run of one of the trainings that have logged to the same folder."""
    if len(handle.files) == 1:
        return Run(str(handle.files[0]), handle.files[0], [handle])
    return Run(f"{folder} ({handle.run_name})", folder, [handle])


def _audit_in(folder: Path, files: Sequence[Path]) -> Run | None:
    """Return the folder as a run if proxy-audit itself wrote it, and otherwise None."""
    if folder / REPLAY_FILE in files and not is_finished(folder):
        return Run(str(folder), folder, problem=f"{folder} is an unfinished replay. Repeat it.")
    if folder / JOURNAL_FILE in files:
        return Run(str(folder), folder)
    return None


def _should_be_searched(subfolder: Path) -> bool:
    """Return False for a folder that is part of its parent's run, or a link that makes a loop."""
    if any(each.owns_subfolder(subfolder) for each in all_formats()):
        return False
    if not subfolder.is_symlink():
        return True
    target = Path(os.path.realpath(subfolder))
    walked = [subfolder.parent, *subfolder.parent.parents[:-1]]
    return not any(folder.resolve().is_relative_to(target) for folder in walked)


def _runs_in_file(path: Path, hints: Hints) -> Iterator[Run]:
    if path.name == JOURNAL_FILE:
        yield Run(str(path.parent), path.parent)
        return
    try:
        handles = handles_in_file(path, hints)
    except OSError as error:
        yield _unreadable(path, error)
        return
    for handle in handles:
        name = f"{path} ({handle.run_name})" if len(handles) > 1 else str(path)
        yield Run(name, path, [handle])


def _unreadable(path: Path, error: OSError) -> Run:
    return Run(str(path), path, problem=f"Cannot read {path}: {error.strerror}.")
