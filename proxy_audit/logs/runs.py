"""Finding the runs in files, globs and trees of folders."""

import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from proxy_audit.console import command
from proxy_audit.errors import AuditError
from proxy_audit.evaluation.replay_folder import is_finished
from proxy_audit.journal.json_lines import JOURNAL_FILE
from proxy_audit.journal.run_folder import REPLAY_FILE
from proxy_audit.logs.episode_order import natural_order
from proxy_audit.logs.formats import (
    ONE_TO_A_FOLDER,
    PARQUET_SUFFIXES,
    Record,
    file_record,
    folder_records,
    is_trainer_checkpoint,
)
from proxy_audit.logs.formats.delimited import DelimitedLog
from proxy_audit.logs.formats.wandb import WandbRun, runs_in_export
from proxy_audit.logs.monitors import is_monitor
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.sheet import Log, heading, plain
from proxy_audit.records.figures import counted

_ENDINGS_OF_LOGS = ".csv", ".tsv", ".jsonl", ".ndjson", *PARQUET_SUFFIXES, *ONE_TO_A_FOLDER


@dataclass(frozen=True)
class Run:
    """One training. Nothing of it has been read yet."""

    name: str
    path: Path
    records: Sequence[Record] = ()
    """Empty for an audit's own folder, or if there is a `problem`."""
    problem: str | None = None
    warnings: Sequence[str] = ()

    @property
    def argument(self) -> str:
        """What to give a command. The runs of one W&B export have names, but only one path."""
        return str(self.path) if self.name.startswith(str(self.path)) else self.name


def find_runs(given: str, options: TableOptions) -> list[Run]:
    """At least one, which says what is wrong if `given` holds no log."""
    path = Path(os.path.expanduser(given))  # noqa: PTH111  # Path's raises for an unknown user
    if os.path.exists(path):  # noqa: PTH110  # Path's raises for a name that is too long
        runs = list(_runs_at(path, options))
        problem = (
            f"{path} holds no audit and no log that `proxy-audit check --help` lists. For "
            "checkpoints, use `proxy-audit replay`."
        )
    else:
        matches = sorted(glob.glob(str(path), recursive=True), key=natural_order)  # noqa: PTH207
        runs = [run for match in matches for run in _runs_at(Path(match), options)]
        problem = f"Cannot read {path}: there is no such file or folder."
    return runs or [Run(given, path, problem=problem)]


def only_run(runs: Sequence[Run]) -> Run:
    if len(runs) > 1:
        raise AuditError(
            f"That is {len(runs):,} runs, such as {runs[0].name}. For a report on each, use "
            "`proxy-audit check` with --output."
        )
    return runs[0]


def _runs_at(path: Path, options: TableOptions) -> Iterator[Run]:
    if not path.is_dir():
        yield from _runs_in_file(path, options)
        return
    runs = list(_runs_in_tree(path, options))
    own = runs[0] if runs and runs[0].path == path and runs[0].records else None
    if own and len(runs) > 1 and is_monitor(own.records[0].files[0]):
        # Scripts rely on one answer for a folder of monitor files, whatever else lies in it.
        others = f"{counted(len(runs) - 1, 'other log')}, such as {runs[1].name}"
        check_all = command("proxy-audit", "check", path / "*")
        warning = f"Only this folder's own run was checked. For {others}, run:\n{check_all}"
        runs = [Run(own.name, path, own.records, warnings=[warning])]
    yield from runs


def _runs_in_tree(folder: Path, options: TableOptions) -> Iterator[Run]:
    try:
        entries = sorted(folder.iterdir(), key=lambda entry: natural_order(entry.name))
        entries = [entry for entry in entries if not entry.name.startswith(".")]
        files = [entry for entry in entries if entry.is_file()]
        records = folder_records(folder, files)
    except OSError as error:
        yield Run(str(folder), folder, problem=f"Cannot read {folder}: {error.strerror}.")
        return
    if folder / REPLAY_FILE in files and not is_finished(folder):
        yield Run(str(folder), folder, problem=f"{folder} is an unfinished replay. Repeat it.")
        return
    if folder / JOURNAL_FILE in files:
        yield Run(str(folder), folder)
        return
    if folder / "pyvenv.cfg" in files:
        return
    if records:
        yield Run(str(folder), folder, records)
    taken = {file for record in records for file in record.files}
    for file in files:
        if file not in taken and file.name.lower().endswith(_ENDINGS_OF_LOGS):
            yield from _runs_in_file(file, options)
    for entry in entries:
        leads_back = entry.is_symlink() and _is_above(entry, folder)
        if entry.is_dir() and not leads_back and not is_trainer_checkpoint(entry):
            yield from _runs_in_tree(entry, options)


def _is_above(link: Path, folder: Path) -> bool:
    target = Path(os.path.realpath(link))
    return any(each.resolve().is_relative_to(target) for each in (folder, *folder.parents[:-1]))


def _runs_in_file(path: Path, options: TableOptions) -> Iterator[Run]:
    if path.name == JOURNAL_FILE:
        yield Run(str(path.parent), path.parent)
    elif names := _wandb_runs(path, options):
        for name in names:
            label = f"{path} ({name})" if len(names) > 1 else str(path)
            yield Run(label, path, [Record([path], partial(_open_wandb_run, path, name))])
    else:
        yield Run(str(path), path, [file_record(path)])


def _wandb_runs(path: Path, options: TableOptions) -> list[str]:
    """No runs if the user named columns in full, which makes the export a plain table."""
    if path.suffix.lower() == ".csv" and not is_monitor(path):
        with suppress(AuditError, OSError):  # reading the run will say what is wrong
            header = DelimitedLog(path).names(())
            if not (options.true and heading(options.true, set(map(plain, header)))):
                return runs_in_export(header)
    return []


def _open_wandb_run(path: Path, name: str) -> list[Log]:
    return [WandbRun(path, name)]
