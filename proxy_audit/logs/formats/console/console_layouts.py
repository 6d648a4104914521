"""This module has a small parser for each way in which trainers print their metrics.

A parser looks for its layout anywhere in a line, because launchers put times, ranks and process
names in front of what a trainer prints. Its patterns must take linear time on any line.
"""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from proxy_audit.logs.formats.console.console_lines import Lines, printed_number
from proxy_audit.records.reading import RowKind

STEP = "step"
EPOCH = "epoch"
STEP_NAMES = (
    STEP,
    "global_step",
    "time/total_timesteps",
    "time/total timesteps",
    "total_timesteps",
    "TotalEnvSteps",
    "TotalEnvInteracts",
)
COUNTERS = (*STEP_NAMES, EPOCH)
"""These are the printed names that say how far training has come, with the most exact first."""
_LONGEST_LABEL = 200
_MOST_CELLS = 10_000
"""A table's later cells are ignored, so that one that never ends cannot fill the memory."""


class Row(NamedTuple):
    """A `Row` holds the numbers that a trainer printed together, under their printed names."""

    line_number: int
    values: dict[str, float]
    """This is empty if the row was begun, but broke off."""
    labels: tuple[tuple[str, str], ...] = ()
    """These are the names and values of the short texts beside the numbers, such as an arm's."""

    @property
    def progress(self) -> float | None:
        """Return the row's step, or else its epoch, or None if it has neither."""
        return next((self.values[name] for name in COUNTERS if name in self.values), None)


@dataclass(frozen=True)
class Layout:
    """A `Layout` is one trainer's way of printing its metrics."""

    description: str
    marks: tuple[str, ...]
    """Output in this layout holds one of these texts, which are far quicker to find than a row."""
    rows: Callable[[Lines], Iterator[Row]]
    row_kind: RowKind | None = None
    logged_names: Callable[[str], Sequence[str]] | None = None
    """This gives the names that a printed name has in the trainer's other logs, if they differ."""
    is_table: bool = False
    has_means: bool = True
    """This is false if rows may be single episodes, of which one step can have many."""


def _numbers(pairs: Iterable[Sequence[str]]) -> dict[str, float]:
    """Return the pairs of a name and a text whose text is a number."""
    numbers = ((name, printed_number(text)) for name, text in pairs)
    # Names are interned so that all rows share one copy of each.
    return {sys.intern(name): number for name, number in numbers if number is not None}


# One line for each row

_LABEL_OF_A_SAMPLE = re.compile(r"│|\b(prompt|completion|response|answer|sample)[\]:]", re.I)
_DICT_START = re.compile(r"""\{['"]""")
_DICT_ITEM = re.compile(r"""['"]([^'"]{1,200}+)['"]: *+('[^']*+'|"[^"]*+"|[^,}]*+)""")
_PAIRS_START = re.compile(r"(?<![\w/])(?=(global_)?step=\d)")
_PAIR_BREAK = re.compile(r"[\s,;|]++")
_TRAIN_OR_EVAL = re.compile(r"\b(train|eval|val|test)[a-z]*+\b(?!\.py)", re.I)
_OPENRLHF_START = re.compile(
    r"(?:Global step|(Eval) at step|global_step) (\d+)(, eval_metrics)?: (?=\{)"
)
_VERL_START = re.compile(r"(?<![\w/])(?=step:\d+ - )")
_VERL_FIELD = re.compile(r"([^:]{1,200}+):(\S++)")
_CLEANRL_START = re.compile(r"\b(?=global_step=\d+, )")
_CLEANRL_FIELD = re.compile(r"(?<![^ ])([^ =]{1,200}+)=([^,]*+)")


def _starts(lines: Lines, mark: str, start: re.Pattern[str]) -> Iterator[tuple[int, re.Match[str]]]:
    """Yield the first match of `start` in each line that has `mark`, unless a model wrote it."""
    for line_number, text in lines:
        match = start.search(text) if mark in text else None
        if match and not _LABEL_OF_A_SAMPLE.search(text, 0, match.start()):
            yield line_number, match


def _rest(match: re.Match[str]) -> str:
    return match.string[match.start() :]


def _dict_items(text: str) -> dict[str, float]:
    """Return the numbers in the dict that `text` begins with, or none if it is not closed."""
    inside, brace, _ = text.partition("}")
    return _numbers(_DICT_ITEM.findall(inside)) if brace else {}


def _dicts(lines: Lines) -> Iterator[Row]:
    for line_number, match in _starts(lines, "{", _DICT_START):
        text = _rest(match)
        if text.count("{") == 1:  # A nested dict is a configuration.
            values = _dict_items(text)
            if values or text.startswith("{'loss'"):
                yield Row(line_number, values, _dict_labels(text, values))


def _dict_labels(text: str, numbers: dict[str, float]) -> tuple[tuple[str, str], ...]:
    """Return the short quoted texts in the dict that `text` begins with."""
    return tuple(
        (sys.intern(name), sys.intern(quoted[1:-1]))
        for name, quoted in _DICT_ITEM.findall(text.partition("}")[0])
        if name not in numbers and quoted.startswith(("'", '"')) and len(quoted) <= _LONGEST_LABEL
    )


def _hugging_face(lines: Lines) -> Iterator[Row]:
    """Parse `{'loss': '0.01', 'reward': '0.7', 'epoch': '0.2'}`."""
    return (row for row in _dicts(lines) if EPOCH in row.values or not row.values)


def _own_dicts(lines: Lines) -> Iterator[Row]:
    """Parse the dicts that a training script prints itself, such as `{'step': 5, 'gold': 1}`."""
    return (row for row in _dicts(lines) if row.progress is not None or "reward" in row.values)


def _own_pairs(lines: Lines) -> Iterator[Row]:
    """Parse `step=5 reward=0.7`. A word such as "eval" before the step says whose row it is."""
    for line_number, match in _starts(lines, "step=", _PAIRS_START):
        pairs = [field.split("=") for field in _PAIR_BREAK.split(_rest(match)) if field]
        # In "val reward=1 train reward=2", a name's other half could be mistaken for the whole.
        if all(len(pair) == 2 for pair in pairs):
            values = _numbers(pairs)
            labels = [(name, text) for name, text in pairs if name not in values]
            if word := _TRAIN_OR_EVAL.search(match.string, 0, match.start()):
                labels.append(("mode", word[0]))
            yield Row(line_number, values, tuple(labels))


def _openrlhf(lines: Lines) -> Iterator[Row]:
    """Parse `Global step 5: {'reward': 0.7}`, and the like for evaluations."""
    for line_number, match in _starts(lines, "step", _OPENRLHF_START):
        is_async_evaluation, step, is_evaluation = match.groups()
        values = _dict_items(match.string[match.end() :])
        if is_async_evaluation or is_evaluation:
            values = {f"eval/{name}": value for name, value in values.items()}
        yield Row(line_number, values and values | {STEP: float(step)})


def _openrlhf_names(printed: str) -> Sequence[str]:
    if printed.startswith("eval/"):
        return (printed, printed.removeprefix("eval/"))
    return () if printed == STEP else (f"train/{printed}",)


def _verl(lines: Lines) -> Iterator[Row]:
    """Parse `step:5 - critic/score/mean:0.7 - actor/lr:np.float64(1e-06)`."""
    for line_number, match in _starts(lines, "step:", _VERL_START):
        fields = filter(None, map(_VERL_FIELD.match, _rest(match).split(" - ")))
        yield Row(line_number, _numbers(field.groups() for field in fields))


def _cleanrl(lines: Lines) -> Iterator[Row]:
    """Parse `global_step=500, episodic_return=[21.]`, and any pairs that were added to it."""
    for line_number, match in _starts(lines, "global_step=", _CLEANRL_START):
        yield Row(line_number, _numbers(_CLEANRL_FIELD.findall(_rest(match))))


def _cleanrl_names(printed: str) -> Sequence[str]:
    return () if printed in COUNTERS or "/" in printed else (f"charts/{printed}",)


# A table for each row

_RULE = "-" * 10
_RSL_RL_TITLE = re.compile(r"Learning iteration (\d+)/\d")
_RSL_RL_NAME = re.compile(r"(?<!\S)(?:Mean [\w ./-]+|(?:Episode )?[\w.-]++/\S+|[A-Z][a-z ]+ loss)$")
_LONGEST_NAME = 200
_RSL_RL_NAMES = {
    # rsl_rl 6 renamed the group "Train", and prints the same.
    "Mean reward": ("Train/mean_reward", "Training/mean_reward"),
    "Mean total reward": ("Train/mean_reward",),
    "Mean episode length": ("Train/mean_episode_length", "Training/mean_episode_length"),
    "Mean action noise std": ("Policy/mean_noise_std",),
    "Mean action std": ("Policy/mean_std",),
    "Mean policy std": ("Model/mean_policy_std",),
}
_TINKER_TITLE = re.compile(r"(?<!\S)Step (\d+)$")


class _Table:
    """A `_Table` collects the cells of the table that is being printed."""

    def __init__(self) -> None:
        self._first_line = 0
        self._cells: dict[str, str] = {}

    def __bool__(self) -> bool:
        return bool(self._cells)

    def add(self, line_number: int, name: str, text: str) -> None:
        if not self._cells:
            self._first_line = line_number
        if len(self._cells) < _MOST_CELLS:
            self._cells[name] = text

    def close(self) -> Iterator[Row]:
        """Yield the cells as a row if they have a step, as metrics do, and begin a new table."""
        row = Row(self._first_line, _numbers(self._cells.items()))
        self._cells = {}
        if row.progress is not None:
            yield row

    def break_off(self) -> Iterator[Row]:
        """Yield an empty row if metrics were begun, and begin a new table."""
        if len(_numbers(self._cells.items())) > 1:
            yield Row(self._first_line, {})
        self._cells = {}


def _sb3(lines: Lines) -> Iterator[Row]:
    """Parse boxes of `| name | value |`, in which `| rollout/ | |` heads the indented names."""
    table = _Table()
    group = ""
    for line_number, text in lines:
        if text.endswith(_RULE):
            yield from table.close()
            group = ""
        elif text.endswith("|") and text.count("|") >= 3:
            _, name, value, _ = text.rsplit("|", 3)
            if not value.strip():
                group = name.strip().removesuffix("/") + "/"
            else:
                is_in_group = name.startswith("  ")
                table.add(line_number, (group if is_in_group else "") + name.strip(), value)
    yield from table.break_off()


def _rsl_rl(lines: Lines) -> Iterator[Row]:
    """Parse the lines of `name: value` between "Learning iteration 5/100" and the next rule."""
    table = _Table()
    for line_number, text in lines:
        if title := _RSL_RL_TITLE.search(text):
            yield from table.break_off()
            table.add(line_number, STEP, title[1])
        elif text.endswith(_RULE):
            yield from table.close()
        elif table:
            label, _, value = text.rpartition(": ")
            if name := _RSL_RL_NAME.search(label[-_LONGEST_NAME:]):
                table.add(line_number, name[0], value)
    yield from table.break_off()


def _rsl_rl_names(printed: str) -> Sequence[str]:
    if printed in _RSL_RL_NAMES:
        return _RSL_RL_NAMES[printed]
    if printed.startswith("Mean episode "):
        return (f"Episode/{printed.removeprefix('Mean episode ')}",)
    if printed.endswith(" loss"):
        loss = printed.removeprefix("Mean ").removesuffix(" loss")
        return (f"Loss/{loss.lower().replace(' ', '_')}",)
    return ()


def _rich_tables(lines: Lines) -> Iterator[Row]:
    """Parse boxes of `│ name │ value │`. Tinker gives the step in a title above the box."""
    table = _Table()
    for line_number, text in lines:
        if text.endswith("┘"):
            yield from table.close()
        elif text.count("│") == 3:
            _, name, value, _ = text.split("│")
            table.add(line_number, name.strip(), value)
        elif title := _TINKER_TITLE.search(text):
            yield from table.break_off()
            table.add(line_number, STEP, title[1])
    yield from table.break_off()


def _omnisafe_names(printed: str) -> Sequence[str]:
    # OmniSafe adds "/Mean" to some names when it prints them, and the longest loses a letter.
    return (re.sub(r"/Mean?$", "", printed),)


OWN_LAYOUTS = (
    Layout("dicts in console output", ("{'", '{"'), _own_dicts, has_means=False),
    Layout("name=value pairs in console output", ("step=",), _own_pairs, has_means=False),
)
"""These are for people's own scripts. They fit so much that any trainer's layout comes first."""
LAYOUTS = (
    Layout("OpenRLHF's console output", ("Global step",), _openrlhf, RowKind.MEAN, _openrlhf_names),
    Layout("Hugging Face's console output", ("'epoch'",), _hugging_face, RowKind.MEAN),
    Layout("verl's console output", ("step:",), _verl, RowKind.MEAN),
    Layout(
        "CleanRL's console output",
        ("global_step=",),
        _cleanrl,
        None,
        _cleanrl_names,
        has_means=False,
    ),
    Layout("SB3's console output", (_RULE,), _sb3, is_table=True),
    Layout(
        "rsl_rl's console output",
        ("Learning iteration",),
        _rsl_rl,
        None,
        _rsl_rl_names,
        is_table=True,
    ),
    Layout(
        "OmniSafe's or Tinker's console output",
        ("┃ Metric",),
        _rich_tables,
        RowKind.MEAN,
        _omnisafe_names,
        is_table=True,
    ),
    *OWN_LAYOUTS,
)
