"""This module reads a run that is kept as one table for each step, such as eval_step_20.jsonl.

TRL's `log_completions` writes completions/completions_STEP.parquet, with a row for each completion.
Its columns are "step", "prompt", "completion", one for each reward function, and "advantage".
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import pandas as pd

from proxy_audit.errors import AuditError
from proxy_audit.logs.columns.known_columns import START_STEP
from proxy_audit.logs.formats import handles_in_file, open_file, parquet
from proxy_audit.logs.handles import Hints, LogHandle
from proxy_audit.logs.log import Log, as_number, by_plain_name, find_column
from proxy_audit.logs.path_names import RUN_WORDS, STEP_WORDS, tokens
from proxy_audit.logs.size_limits import MIB, require_rows
from proxy_audit.logs.steps import step_columns_in, step_of_an_end
from proxy_audit.records.reading import RowKind

_NUMBERED = re.compile(r"(?P<before>.*?)(?P<number>\d+)(?P<after>\D*)")
_AFTER_STEP_WORD = re.compile(
    rf"(?P<before>.*({'|'.join(STEP_WORDS)})[-_= ]?)(?P<number>\d+)(?P<after>.*)", re.IGNORECASE
)
_TEXT_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")
_LARGEST_TEXT_TO_PROBE = 16 * MIB
"""A larger text file whose name shows no step is taken for a whole run, without being parsed."""
_COUNTERS = {"epoch": "epoch", "iter": "iteration", "iteration": "iteration"}
"""The number after one of these words in a file's name goes into this column, and not "step"."""
_STEP = "step"
_PROMPT = "prompt"
_GROUP = "step and prompt"
"""The reader adds this column, which is equal for the completions of one prompt in one step."""


def handles_among(files: Iterable[Path], hints: Hints) -> dict[Path, LogHandle]:
    """Return a handle for each run that some of these files hold, with one step in each file.

    A handle's key is a glob that matches its files.
    """
    series: dict[Path, dict[Path, int]] = defaultdict(dict)
    unnumbered = []
    for path in filter(_is_table, files):
        if match := _AFTER_STEP_WORD.fullmatch(path.name) or _NUMBERED.fullmatch(path.name):
            pattern = path.with_name(f"{match['before']}*{match['after']}")
            series[pattern][path] = int(match["number"])
        elif match := _AFTER_STEP_WORD.fullmatch(path.parent.name):
            folders = path.parent.with_name(f"{match['before']}*{match['after']}")
            series[folders / path.name][path] = int(match["number"])
        else:
            unnumbered.append(path)
    handles = {}
    for pattern, numbers in series.items():
        if _are_steps(pattern, _by_step(numbers), hints):
            steps = _by_step(numbers | _ends(pattern, numbers.values(), unnumbered))
            handles[pattern] = LogHandle(list(steps), partial(_open, pattern, steps))
    return handles


def _by_step(steps: dict[Path, int]) -> dict[Path, int]:
    return dict(sorted(steps.items(), key=lambda item: item[1]))


def _ends(pattern: Path, steps: Collection[int], files: Iterable[Path]) -> dict[Path, int]:
    """Return the steps of files such as eval_final.csv, which lie beside eval_step_20.csv."""
    usual = set(tokens(pattern.name))
    ends = {}
    for path in files:
        own = set(tokens(path.name))
        is_alike = path.parent == pattern.parent and usual - own <= set(STEP_WORDS)
        if is_alike and len(own - usual) == 1:
            (word,) = own - usual
            if (step := step_of_an_end(word, steps)) is not None:
                ends[path] = int(step)
    return ends


def _is_table(path: Path) -> bool:
    is_text = path.suffix.lower() in _TEXT_SUFFIXES and not path.stem.lower().endswith("monitor")
    return is_text or parquet.FORMAT.recognises(path)


def _word_before_number(pattern: Path) -> str:
    numbered = pattern.name if "*" in pattern.name else pattern.parent.name
    return "".join(tokens(numbered.rpartition("*")[0])[-1:])


def _are_steps(pattern: Path, numbers: dict[Path, int], hints: Hints) -> bool:
    """Return whether the numbers in the files' names count steps, and not runs or seeds."""
    word = _word_before_number(pattern)
    follows_step_word = word in STEP_WORDS
    is_text = not parquet.FORMAT.recognises(pattern)
    if word in RUN_WORDS or (is_text and len(numbers) < 2):
        return False
    probed = dict(islice(numbers.items(), 2))
    try:
        is_large = is_text and any(x.stat().st_size > _LARGEST_TEXT_TO_PROBE for x in probed)
        if is_large and not follows_step_word:
            return False
        if any(len(handles_in_file(path, hints)) > 1 for path in probed):
            return False
        logged = [_logged_steps(open_file(path, hints)) for path in probed]
    except (AuditError, OSError):  # This is reported when the files are read.
        return follows_step_word
    if any(len(steps) > 1 for steps in logged):
        return False
    if is_text:  # Each may hold the last step of a run of its own.
        return follows_step_word or logged == [{number} for number in probed.values()]
    return follows_step_word or (all(logged) and logged[0] != logged[-1])


def _logged_steps(table: Log) -> set[float | None]:
    """Return the different values in a table's column of steps. There are none without one."""
    written = by_plain_name(table.columns)
    names = (name for name in (*step_columns_in(table), START_STEP) if find_column(name, written))
    name = next(names, None)
    return set(map(as_number, table.read([name])[name].dropna().unique())) if name else set()


def _open(pattern: Path, steps: dict[Path, int], hints: Hints) -> list[Log]:
    *earlier, last = steps
    warnings = []
    tables = {path: open_file(path, hints) for path in earlier}
    try:
        tables[last] = open_file(last, hints)
    except AuditError:
        if not earlier:
            raise
        warnings.append(f"The last file, {last.name}, was cut off, and is left out.")

    if is_parquet := parquet.FORMAT.recognises(pattern):
        require_rows(pattern.parent, sum(map(parquet.row_count, tables)))
    # A folder's name says best what the files hold, unless their own names have more to say.
    says_more = set(tokens(pattern.stem)) - set(STEP_WORDS)
    source = pattern.with_name(pattern.name.replace("*", "N")) if says_more else pattern.parent
    counter = START_STEP if is_parquet else _COUNTERS.get(_word_before_number(pattern), _STEP)
    columns = dict.fromkeys(name for table in tables.values() for name in table.columns)
    counter = find_column(counter, by_plain_name(columns)) or counter
    numeric_columns = {name for table in tables.values() for name in table.numeric_columns}
    group = _GROUP if _PROMPT in columns else None

    def fetch(names: list[str]) -> pd.DataFrame:
        frames = []
        row_count = 0
        for path, table in tables.items():
            frames.append(_rows(path, table, counter, steps[path], names))
            row_count += len(frames[-1])
            require_rows(source, row_count)
            warnings.extend(text for text in table.warnings if text not in warnings)
        return pd.concat(frames)

    log = Log(
        source,
        "a Parquet file for each step" if is_parquet else "a file for each step",
        list(dict.fromkeys([*columns, counter, *filter(None, [group])])),
        numeric_columns if is_parquet else {*numeric_columns, counter},
        fetch,
        warnings,
        RowKind.EPISODE if is_parquet else None,  # A text file often holds one row of means.
        group,
        is_text=any(table.is_text for table in tables.values()),
    )
    return [log]


def _rows(
    path: Path, table: Log, counter: str, step_in_name: int, names: Sequence[str]
) -> pd.DataFrame:
    """Return these columns of one step's file. A column that the file lacks is empty."""
    wanted = [*names, _STEP, _PROMPT] if _GROUP in names else [*names, _STEP]
    frame = table.fetch([name for name in table.columns if name in wanted] or [table.columns[0]])
    if counter not in frame:
        own_steps = frame.get(_STEP) if counter == START_STEP else None
        frame = frame.assign(**{counter: step_in_name if own_steps is None else own_steps})
    if _PROMPT in frame:
        prompts, _ = frame[_PROMPT].map(str).factorize()
        frame = frame.assign(**{_GROUP: [f"{step_in_name} {prompt}" for prompt in prompts]})
    places = pd.Index([f"{row} of {path}" for row in frame.index], name=frame.index.name)
    return frame.reindex(columns=names).set_axis(places)
