"""This module reads the scalars in TensorBoard's event files."""

import heapq
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.logs.episode_order import natural_order
from proxy_audit.logs.formats import Format, tensorboard_downloads
from proxy_audit.logs.formats.loaded import log_of_points
from proxy_audit.logs.formats.tensorboard_folders import (
    EventFolder,
    Series,
    column_names,
    event_files_in,
    folders_of_run,
    holds_hyperparameters,
    is_event_file,
)
from proxy_audit.logs.formats.tensorboard_trainings import Curve, EventFile, trainings_among
from proxy_audit.logs.handles import Hints, LogHandle
from proxy_audit.logs.log import Log, by_plain_name, cut_off_warning, find_column
from proxy_audit.logs.size_limits import require_size
from proxy_audit.logs.step_scales import require_same_scale
from proxy_audit.private_names import require_names

_EVENTS_TO_SAMPLE = 200


class TensorBoard(Format):
    def recognises(self, path: Path) -> bool:
        return is_event_file(path)

    def read(self, path: Path, hints: Hints) -> Log:
        return _open(path, [EventFolder(path.parent, (path,), path.parent)], hints)[0]

    def handles_in_file(self, path: Path, hints: Hints) -> list[LogHandle]:
        return super().handles_in_file(path, hints) or tensorboard_downloads.handles(path, hints)

    def handles_in_folder(self, folder: Path, files: Sequence[Path]) -> list[LogHandle]:
        """Return a handle for each training that has written events here."""
        return _handles_by_training(folder, folders_of_run(folder, _only_tag))

    def owns_subfolder(self, folder: Path) -> bool:
        return holds_hyperparameters(folder)


FORMAT = TensorBoard()


def handles_of_attempts(parent: Path) -> list[LogHandle]:
    """Take the subfolders of `parent` as one log. A trainer makes one each time that it starts."""
    files = [path for folder in sorted(parent.glob("*/")) for path in event_files_in(folder)]
    return _handles(parent, [EventFolder(parent, tuple(files), parent)])


def _handles_by_training(folder: Path, folders: Sequence[EventFolder]) -> list[LogHandle]:
    if all(len(each.files) < 2 for each in folders):
        return _handles(folder, folders)
    try:
        require_size(folder, sum(path.stat().st_size for each in folders for path in each.files))
        files = list(_event_files(folders))
    except (AuditError, ImportError):  # This is reported when the files are read as a run.
        return _handles(folder, folders)
    trainings = trainings_among([file for file in files if file.curves])
    false_starts = [each for each in trainings[:-1] if each.is_false_start]
    trainings = [each for each in trainings if each not in false_starts]
    too_short = [file.path for each in false_starts for file in each.files]

    handles = []
    for training in trainings:
        other_ranks = [file.path for file in training.other_ranks]
        own = {file.path for file in training.files}
        if len(trainings) == 1:  # A file with no values may still purge some.
            own.update(file.path for file in files if not file.curves)
        warnings = [
            f"{path.name} is from a start that broke off, and is left out." for path in too_short
        ]
        if other_ranks:
            warnings.append(
                f"Files of other ranks that log alike were left out: {len(other_ranks):,}."
            )
        narrowed = [replace(x, files=tuple(filter(own.__contains__, x.files))) for x in folders]
        (handle,) = _handles(folder, narrowed, warnings)
        name = training.files[0].path.name if len(trainings) > 1 else None
        handles.append(replace(handle, files=[*handle.files, *other_ranks], run_name=name))
    return handles or _handles(folder, folders)


def _handles(
    folder: Path, folders: Sequence[EventFolder], warnings: Sequence[str] = ()
) -> list[LogHandle]:
    files = [path for each in folders for path in each.files]
    source = files[0] if len(files) == 1 else folder
    return [LogHandle(files, partial(_open, source, folders, warnings=warnings))] if files else []


def _event_files(folders: Sequence[EventFolder]) -> Iterator[EventFile]:
    """Read each file. A writer's purge also holds for the files that it opens for `add_scalars`."""
    has_purged: dict[Path, bool] = {}
    for path, folder in _files_as_opened(folders):
        file = _event_file(path, folder.path)
        if folder.path == folder.writer:
            has_purged[folder.writer] = file.has_purge
        yield replace(file, has_purge=file.has_purge or has_purged.get(folder.writer, False))


def _event_file(path: Path, folder: Path) -> EventFile:
    points = defaultdict(list)
    has_purge = False
    for event in _events(path, []):
        has_purge = has_purge or _is_purge(event)
        for tag, value in _values(event):
            points[tag].append((event.wall_time, event.step, value))
    curves = {(folder, tag): Curve(*np.array(each).T) for tag, each in points.items()}
    return EventFile(path, curves, has_purge)


def _is_purge(event: Any) -> bool:
    """Return whether this is the event that a writer's `purge_step` writes."""
    return bool(event.session_log.status == event.session_log.START)


class _Scalar(NamedTuple):
    time: float
    folder: EventFolder
    tag: str
    step: int
    value: float


def _open(
    source: Path, folders: Sequence[EventFolder], hints: Hints, warnings: Sequence[str] = ()
) -> list[Log]:
    require_size(source, sum(path.stat().st_size for each in folders for path in each.files))
    history = _History(folders)
    try:
        history.read()
    except ImportError as error:
        raise AuditError(
            f"Reading {source} needs TensorBoard ({error}). "
            'Install the extra: pip install ".[tensorboard]"'
        ) from None
    scalars = history.in_order_of_writing()
    if not scalars:
        raise AuditError(f"{source} holds no TensorBoard scalars. It is empty, or was cut off.")
    series = dict.fromkeys((each.folder, each.tag) for each in scalars)
    names = column_names(series, hints.expected_columns)
    _require_writers_to_agree(scalars, names, hints)

    description = "TensorBoard's events"
    folder_count = len({folder for folder, _ in series})
    if folder_count > 1:
        description += f" in {folder_count:,} folders, joined on their steps"
    points = ((names[each.folder, each.tag], each.step, each.value) for each in scalars)
    return [
        replace(log_of_points(source, description, points), warnings=[*warnings, *history.warnings])
    ]


def _require_writers_to_agree(
    scalars: Sequence[_Scalar], names: Mapping[Series, str], hints: Hints
) -> None:
    """Raise an error if the proxy and the truth come from writers that count different steps."""
    written = by_plain_name(list(names.values()))
    named = {name: series for series, name in names.items()}
    columns = [find_column(name, written) for name in hints.expected_columns]
    returns = [named[column] for column in columns if column]
    if len({folder.writer for folder, _ in returns}) != 2:
        return
    proxy, true = returns
    proxy_steps = np.array([each.step for each in scalars if (each.folder, each.tag) == proxy])
    true_steps = np.array([each.step for each in scalars if (each.folder, each.tag) == true])
    require_same_scale(str(proxy[0].path), proxy_steps, str(true[0].path), true_steps)


class _History:
    """This class reads a run's event files, and keeps the scalars that no later start purged."""

    def __init__(self, folders: Sequence[EventFolder]) -> None:
        self._scalars: dict[EventFolder, list[_Scalar]] = {folder: [] for folder in folders}
        self._purged = 0
        self.warnings: list[str] = []

    def read(self) -> None:
        for path, folder in _files_as_opened(self._scalars):
            self._read_file(path, folder)
        if self._purged:
            self.warnings.append(
                "The run was started again. Values that the new start purged were left out: "
                f"{self._purged:,}."
            )

    def in_order_of_writing(self) -> list[_Scalar]:
        return list(heapq.merge(*self._scalars.values(), key=attrgetter("time")))

    def _read_file(self, path: Path, folder: EventFolder) -> None:
        scalars: list[_Scalar] = []
        for event in _events(path, self.warnings):
            if _is_purge(event):
                self._scalars[folder] += scalars
                scalars = []
                self._purge(folder.writer, event.step)
            for tag, value in _values(event):
                scalars.append(_Scalar(event.wall_time, folder, tag, event.step, value))
        # An attempt with its own subfolder replaces the earlier ones from its first step on. One
        # with a single step has only evaluated.
        steps = {each.step for each in scalars}
        if path.parent != folder.path and len(steps) > 1:
            self._purge(folder.writer, min(steps))
        self._scalars[folder] += scalars

    def _purge(self, writer: Path, step: int) -> None:
        """Drop all that one writer has logged at this step or a later one."""
        for folder, scalars in self._scalars.items():
            if folder.writer == writer:
                kept = [each for each in scalars if each.step < step]
                self._purged += len(scalars) - len(kept)
                self._scalars[folder] = kept


def _files_as_opened(folders: Iterable[EventFolder]) -> list[tuple[Path, EventFolder]]:
    """Return each file with its folder, in the order in which the files were opened."""
    folder_of = {path: folder for folder in folders for path in folder.files}
    return [(path, folder_of[path]) for path in sorted(folder_of, key=_order_of_opening)]


def _order_of_opening(path: Path) -> tuple[float, tuple[str, str]]:
    """Return a key to sort files by. The time in their names is only exact to the second."""
    first = next(_events(path, []), None)
    return first.wall_time if first else 0.0, natural_order(path.name)


def _only_tag(path: Path) -> str | None:
    """Return the tag of a file's first scalars, or None unless they have exactly one."""
    try:
        events = islice(_events(path, []), _EVENTS_TO_SAMPLE)
        tags = {tag for event in events for tag, _ in _values(event)}
    except (AuditError, ImportError):  # This is reported when the file is read as a run.
        return None
    return tags.pop() if len(tags) == 1 else None


def _events(path: Path, warnings: list[str]) -> Iterator[Any]:
    from tensorboard.compat.proto.event_pb2 import Event

    return map(Event.FromString, _serialised_events(path, warnings))


def _values(event: Any) -> Iterator[tuple[str, float]]:
    """Yield an event's scalars, whether they were written as simple values or as tensors."""
    for value in event.summary.value:
        tag = sys.intern(value.tag)  # Millions of rows then share one copy of each tag.
        if value.HasField("simple_value"):
            yield tag, value.simple_value
        elif value.HasField("tensor") and not value.tensor.tensor_shape.dim:
            from tensorboard.util.tensor_util import make_ndarray

            number = make_ndarray(value.tensor)
            if number.dtype.kind in "fiub":
                yield tag, float(number)


def _serialised_events(path: Path, warnings: list[str]) -> Iterator[bytes]:
    """Yield a file's events as bytes. A last event that was cut off adds a warning."""
    # TensorBoard's loaders stop silently at damage. The reader beneath them says what it met.
    from tensorboard.compat.tensorflow_stub import errors, pywrap_tensorflow

    require_names("tensorboard", pywrap_tensorflow, ["PyRecordReader_New"])
    reader = pywrap_tensorflow.PyRecordReader_New(str(path.resolve()))
    try:
        while True:
            reader.GetNext()
            yield reader.record()
    except errors.OutOfRangeError:
        return
    except errors.DataLossError as error:
        if "has truncated record" not in error.message:  # One class serves for both causes.
            raise AuditError(
                f"{path} is damaged, or is not a TensorBoard event file: a checksum is wrong. "
                "Copy it again."
            ) from None
        warnings.append(cut_off_warning(path, "event"))
