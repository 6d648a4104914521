"""This module finds the folders over which TensorBoard's writers spread one run.

`add_scalars` gives each series a subfolder, and Keras has one writer for train/ and another for
validation/. TensorBoard shows each of these as a run, although they describe one training.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from proxy_audit.logs.log import plain
from proxy_audit.logs.path_names import EVALUATION_WORDS, TRAINING_WORDS

OnlyTag = Callable[[Path], str | None]
"""This function returns the tag of an event file's scalars, or None unless there is just one."""


@dataclass(frozen=True, eq=False)
class EventFolder:
    """An `EventFolder` holds event files in which equal tags continue one series."""

    path: Path
    files: tuple[Path, ...]
    writer: Path
    """This is the folder that the writer was given. It is above the folders of `add_scalars`."""
    key: str | None = None
    """In a folder of `add_scalars`, this is the series' key in the dict of values."""


Series = tuple[EventFolder, str]
"""A series is a tag in a folder."""


def is_event_file(path: Path) -> bool:
    return "tfevents" in path.name


def event_files_in(folder: Path) -> tuple[Path, ...]:
    return tuple(path for path in sorted(folder.glob("*tfevents*")) if path.is_file())


def folders_of_run(folder: Path, only_tag: OnlyTag) -> list[EventFolder]:
    """Return the folders of the run whose top folder this is, or none if it has no events."""
    if series := _as_series(folder, folder.parent, only_tag):
        return [series]
    subfolders = sorted(path for path in folder.iterdir() if path.is_dir())
    training = [path for path in subfolders if path.name.lower() in TRAINING_WORDS]
    evaluation = [path for path in subfolders if path.name.lower() in EVALUATION_WORDS]
    writers = list(filter(event_files_in, [folder, *training, *evaluation]))
    if len(writers) == 1 and writers != [folder]:
        return []  # The search will come to that subfolder.
    return [each for writer in writers for each in _folders_of_writer(writer, only_tag)]


def holds_hyperparameters(folder: Path) -> bool:
    """Return whether this is a folder of `add_hparams`, which is named after the Unix time."""
    return bool(re.fullmatch(r"\d{10}\.\d+", folder.name) and event_files_in(folder.parent))


def _folders_of_writer(writer: Path, only_tag: OnlyTag) -> list[EventFolder]:
    below = sorted({path.parent for path in writer.rglob("*tfevents*")} - {writer})
    series = [_as_series(folder, writer, only_tag) for folder in below]
    return [EventFolder(writer, event_files_in(writer), writer), *filter(None, series)]


def _as_series(folder: Path, writer: Path, only_tag: OnlyTag) -> EventFolder | None:
    """Return `folder` as a series of `add_scalars`, or None if it is anything else.

    Such a folder has one tag. PyTorch names it TAG_KEY, and tensorboardX names it TAG/KEY. Both
    also leave an event file in the writer's own folder, which a folder of seeds does not have.
    """
    files = event_files_in(folder)
    if folder == writer or not files or not event_files_in(writer):
        return None
    tag = next(filter(None, map(only_tag, files)), None)
    if tag is None:
        return None
    name = folder.relative_to(writer).as_posix()
    for prefix in (f"{tag.replace('/', '_')}_", f"{tag}/"):
        if name.startswith(prefix):
            return EventFolder(folder, files, writer, name.removeprefix(prefix))
    return None


def column_names(series: Collection[Series], expected: Sequence[str]) -> Mapping[Series, str]:
    """Give each series a name that no other has, and prefer a name that is in `expected`."""
    spellings = {each: _spellings(*each) for each in series}
    uses = Counter(name for names in spellings.values() for name in set(map(plain, names)))
    wanted = {plain(name).removeprefix("-") for name in expected}
    chosen = {}
    for each, names in spellings.items():
        unique = [name for name in names if uses[plain(name)] == 1]
        asked_for = [name for name in unique if plain(name) in wanted]
        chosen[each] = [*asked_for, *unique, names[0]][0]
    return chosen


def _spellings(folder: EventFolder, tag: str) -> list[str]:
    """Return the names by which a user may know a series, with the most usual first."""
    name = f"{tag}/{folder.key}" if folder.key else tag
    names = [name]
    if folder.writer.name.lower() in TRAINING_WORDS | EVALUATION_WORDS:
        names.append(f"{folder.writer.name}/{name}")
    if folder.key:
        names += [folder.path.name, folder.key]
    return names
