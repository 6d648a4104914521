"""This module reads the scalars in TensorBoard's event files."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from proxy_audit.errors import AuditError
from proxy_audit.logs.formats import Format
from proxy_audit.logs.formats.loaded import Point, log_of_points
from proxy_audit.logs.handles import Hints, LogHandle
from proxy_audit.logs.log import Log, cut_off_warning
from proxy_audit.logs.size_limits import require_size
from proxy_audit.private_names import require_names


class TensorBoard(Format):
    def recognises(self, path: Path) -> bool:
        return "tfevents" in path.name

    def read(self, path: Path, hints: Hints) -> Log:
        return _open([path], hints)[0]

    def handles_in_folder(self, folder: Path, files: Sequence[Path]) -> list[LogHandle]:
        """Take all event files as one log, because a run starts a new file when it resumes."""
        event_files = list(filter(self.recognises, files))
        return [LogHandle(event_files, partial(_open, event_files))] if event_files else []


FORMAT = TensorBoard()


def _open(files: Sequence[Path], hints: Hints) -> list[Log]:
    source = files[0] if len(files) == 1 else files[0].parent
    require_size(source, sum(path.stat().st_size for path in files))
    warnings: list[str] = []
    # The files' names begin with the time, so sorting puts them in the order of writing.
    points = (point for path in sorted(files) for point in _scalars(path, warnings))
    try:
        log = log_of_points(source, "TensorBoard's events", points)
    except ImportError as error:
        raise AuditError(
            f"Reading {source} needs TensorBoard ({error}). "
            'Install the extra: pip install ".[tensorboard]"'
        ) from None
    if not log.columns:
        raise AuditError(f"{source} holds no TensorBoard scalars. It is empty, or was cut off.")
    return [replace(log, warnings=warnings)]


def _scalars(path: Path, warnings: list[str]) -> Iterator[Point]:
    """Yield a file's scalars, whether they were written as simple values or as tensors."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.util.tensor_util import make_ndarray

    for event in map(Event.FromString, _serialised_events(path, warnings)):
        for value in event.summary.value:
            tag = sys.intern(value.tag)  # Millions of rows then share one copy of each tag.
            if value.HasField("simple_value"):
                yield tag, event.step, value.simple_value
            elif value.HasField("tensor") and not value.tensor.tensor_shape.dim:
                number = make_ndarray(value.tensor)
                if number.dtype.kind in "fiub":
                    yield tag, event.step, float(number)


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
