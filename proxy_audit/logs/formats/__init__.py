"""Which reader takes a file or a folder. None of them unpickles anything."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from proxy_audit.errors import AuditError
from proxy_audit.logs.episode_order import natural_order
from proxy_audit.logs.formats.delimited import DelimitedLog
from proxy_audit.logs.formats.evaluations import read_evaluations
from proxy_audit.logs.formats.json_logs import read_json
from proxy_audit.logs.formats.tensorboard import is_event_file, read_events
from proxy_audit.logs.formats.verl import read_rollouts, rollout_files
from proxy_audit.logs.monitors import is_monitor
from proxy_audit.logs.sheet import Log, require_size
from proxy_audit.records.names import words

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
PARQUET_SUFFIXES = (".parquet", ".pq")
TRAINER_STATE = "trainer_state.json"
ONE_TO_A_FOLDER = "evaluations.npz", "progress.csv", "progress.json", "progress.txt", TRAINER_STATE
_OF_EVALUATION = {"eval", "evaluation", "test", "val", "validation"}
_NOT_LOGS = {
    (".zip",): "an archive. Unpack it, or if it is a checkpoint, use `proxy-audit replay`",
    (".gz", ".bz2", ".xz", ".zst", ".tar"): "an archive. Unpack it first",
    (".pkl", ".pickle", ".pt", ".pth", ".npy"): (
        "not a log that is read: such files may be pickles, which could run code. Save its "
        "numbers as a table"
    ),
    (".xlsx", ".xls", ".ods"): "a spreadsheet. Save it as 'CSV UTF-8'",
    (".wandb",): "Weights & Biases' own file. Export the run's chart or history as CSV",
    (".db", ".sqlite"): "a database. For an MLflow run, give runs:/RUN_ID and --tracking-uri",
}


@dataclass(frozen=True)
class Record:
    """Files that together hold a training's returns. A run may have one record for each logger."""

    files: Sequence[Path]
    open: Callable[[], Sequence[Log]]
    """Several logs are the monitor files of its envs."""


def open_table(path: Path) -> Log:
    if path.suffix.lower() in PARQUET_SUFFIXES:
        from proxy_audit.logs.formats.parquet import ParquetLog  # pyarrow is slow to import

        return ParquetLog(path)
    return DelimitedLog(path)


def open_file(path: Path) -> Log:
    require_size(path)
    suffix = path.suffix.lower()
    if is_event_file(path):
        return read_events([path])
    if suffix == ".npz":
        return read_evaluations(path)
    if suffix in JSON_SUFFIXES or (suffix in (".log", ".txt", "") and _begins_with_object(path)):
        return read_json(path)
    for suffixes, what in _NOT_LOGS.items():
        if suffix in suffixes:
            raise AuditError(f"{path} is {what}.")
    return open_table(path)


def _begins_with_object(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b'{"'


def file_record(*files: Path) -> Record:
    return Record(files, partial(_each, open_file, files))


def folder_records(folder: Path, files: Sequence[Path]) -> list[Record]:
    """What trainers write into a run's own folder, the most telling first."""
    named = {path.name.lower(): path for path in files}
    named.setdefault(TRAINER_STATE, _latest_trainer_state(folder))
    monitors = sorted(filter(is_monitor, files), key=lambda path: natural_order(path.name))
    # An eval env's monitor is no env of the training. It is left to be a run by itself.
    monitors = [x for x in monitors if not words(x.name) & _OF_EVALUATION] or monitors
    rollouts = rollout_files(files)
    events = list(filter(is_event_file, files))
    records = [
        file_record(*monitors),
        Record(rollouts, partial(_each, read_rollouts, [rollouts])),
        *(file_record(named[x]) for x in ONE_TO_A_FOLDER if x in named and named[x].is_file()),
        Record(events, partial(_each, read_events, [events])),
    ]
    return [record for record in records if record.files]


def is_trainer_checkpoint(folder: Path) -> bool:
    return bool(re.fullmatch(r"checkpoint-\d+", folder.name))


def _latest_trainer_state(folder: Path) -> Path:
    """Each of a Hugging Face trainer's checkpoints has the whole history up to its step."""
    states = [x for x in folder.glob(f"*-*/{TRAINER_STATE}") if is_trainer_checkpoint(x.parent)]
    return max(states, key=lambda x: natural_order(x.parent.name), default=folder / TRAINER_STATE)


def _each(read: Callable[..., Log], sources: Sequence[object]) -> list[Log]:
    return list(map(read, sources))
