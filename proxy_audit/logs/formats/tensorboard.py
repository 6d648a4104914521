"""The scalars of TensorBoard's event files."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from proxy_audit.errors import AuditError
from proxy_audit.logs.formats.loaded import LoadedLog, Point
from proxy_audit.logs.sheet import cut_off, require_size


def is_event_file(path: Path) -> bool:
    return "tfevents" in path.name


def read_events(files: Sequence[Path]) -> LoadedLog:
    """A resumed run has several files, whose names begin with the time."""
    source = files[0] if len(files) == 1 else files[0].parent
    require_size(source, sum(path.stat().st_size for path in files))
    log = LoadedLog(source, "TensorBoard's events", unit="step")
    try:
        for path in sorted(files):
            log.add_points(_scalars(path, log.warnings))
    except ModuleNotFoundError as error:
        raise AuditError(
            f"Reading {source} needs TensorBoard ({error}). Run: pip install tensorboard"
        ) from None
    if not log:
        raise AuditError(f"{source} holds no TensorBoard scalars. It is empty, or was cut off.")
    return log


def _scalars(path: Path, warnings: list[str]) -> Iterator[Point]:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.util.tensor_util import make_ndarray

    for event in map(Event.FromString, _records(path, warnings)):
        for value in event.summary.value:
            if value.HasField("simple_value"):
                yield value.tag, event.step, value.simple_value
            elif value.HasField("tensor") and not value.tensor.tensor_shape.dim:
                number = make_ndarray(value.tensor)
                if number.dtype.kind in "fiub":
                    yield value.tag, event.step, float(number)


def _records(path: Path, warnings: list[str]) -> Iterator[bytes]:
    # TensorBoard's loaders stop silently at damage. The reader beneath them says what it met.
    from tensorboard.compat.tensorflow_stub import errors, pywrap_tensorflow

    reader = pywrap_tensorflow.PyRecordReader_New(str(path.resolve()))
    try:
        while True:
            reader.GetNext()
            yield reader.record()
    except errors.OutOfRangeError:
        return
    except errors.DataLossError as error:
        if "has truncated record" not in error.message:
            raise AuditError(
                f"{path} is damaged, or is not a TensorBoard event file: a checksum is wrong. "
                "Copy it again."
            ) from None
        warnings.append(cut_off(path, "event"))
