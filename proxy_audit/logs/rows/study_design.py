"""This module works out which of a log's columns divide its rows, and which names its tasks.

A column divides the rows if its values go on side by side, and the study chose them, not the
policy. Its groups are not pooled if they are named as runs, or as training and evaluation. Any
other groups are pooled, unless that would hide a change in the true return or fake one. Kinds of
task are always pooled, because the true return is the mean over all of a policy's tasks.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.logs.categories import Categories, codes_of
from proxy_audit.logs.columns.known_columns import ENV_COLUMN
from proxy_audit.logs.log import Log, by_plain_name, plain
from proxy_audit.logs.rows.missing import share_their_rows
from proxy_audit.logs.rows.pooling import Samples, harm_of_pooling
from proxy_audit.logs.rows.recurrence import Recurrence
from proxy_audit.logs.rows.split_labels import held_out_values
from proxy_audit.logs.steps import LEAST_SHARE_KEPT_BY_A_RESUME, are_only_out_of_order, goes_back
from proxy_audit.records.arrays import Floats, Ints
from proxy_audit.records.names import words
from proxy_audit.stats.constants import FEWEST_MEANS

if TYPE_CHECKING:
    import pandas as pd


def _spellings(*stems: str) -> tuple[str, ...]:
    return tuple(stem + ending for stem in stems for ending in ("_id", "_name", "_idx", ""))


SEED_COLUMN = "seed"
"""This column may hold the seeds of several trainings, or those of one training's evaluations."""
RUN_COLUMNS = _spellings(
    *("arm", "run", "experiment", "exp", "variant", "condition", "treatment", "config"),
    *("method", "algo", "algorithm", "model", "policy", "train_seed", "training_seed"),
)
TASK_COLUMNS = _spellings(
    *("task", "problem", "question", "prompt", "example", "item", "instance", "scenario"),
    *("eval_seed", "env_seed", "episode_seed", "input", "qid"),
)
_ID_WORD = re.compile(r".?id|uuid|idx|index|key|name|seed|task|problem|question|prompt")
_PIECE_WORD = re.compile(r"attempt|restarts?|resumed?|job|session|stage|phase|pid|host|date|time")
"""A column with such a word in its name may change where one training was started again."""

FEWEST_TASKS = 5
_MOST_ARMS = 10
"""A column that is not named like runs or tasks may be taken for tasks if it has more values."""
_MOST_GROUPS = 32
_LEAST_SHARE_RECURRING = 0.25
"""Tasks count as recurring if at least this share of a step's tasks are at the next step too."""
_MOST_ROWS_TO_SEARCH = 250_000
"""The groups of a longer log are compared on a sample of this size."""
_MOST_COLUMNS_TO_SEARCH = 64


@dataclass(frozen=True)
class Division:
    """A `Division` is a column whose groups of rows are unlike each other."""

    column: "pd.Series"
    harm: str
    """These words say what pooling would do wrong."""


@dataclass
class StudyDesign:
    """A `StudyDesign` says how a log's rows divide into runs and tasks."""

    divisions: list[Division] = field(default_factory=list)
    """These groups of rows must not be pooled."""
    unlike_tasks: list[Division] = field(default_factory=list)
    """These kinds of task fare differently. They are pooled, since one policy does them all."""
    tasks: "pd.Series | None" = None
    """This column names tasks that recur from step to step."""
    cannot_pair: str | None = None
    """This says why the column that the user gave for pairing is of no use."""
    is_sorted_by_column: bool = False
    """This is true if the steps go back only because the rows are sorted by something else."""


@dataclass(frozen=True)
class Roles:
    """This class holds what is already known about a log's columns."""

    true: str
    paired_by: str | None
    taken: Collection[str]
    """These columns have other uses, so they divide nothing."""
    has_steps: bool
    may_resume: bool
    """This is false if steps that go back are no sign of a resume, as among several envs."""
    are_means: bool


class DesignReader:
    """This class finds the `StudyDesign` of a log.

    Args:
        frame: The log's columns that are named like runs or tasks, or that the user named so.
        rows: All rows of the log. If it has no steps, the rows' numbers stand in for them.
    """

    def __init__(self, log: Log, frame: "pd.DataFrame", rows: Samples, roles: Roles) -> None:
        self._log = log
        self._frame = frame
        self._roles = roles
        self._taken = {plain(x).removeprefix("-") for x in (*roles.taken, roles.paired_by) if x}
        self._has_proxy = ~np.isnan(rows.proxy)
        is_sample = ~np.isnan(rows.true)
        # A proxy that is logged in rows of its own may come from other tasks than the truth.
        self._share_rows = share_their_rows(self._has_proxy, is_sample)
        if self._share_rows and not log.is_sparse:
            is_sample |= self._has_proxy
        self._rows = slice(None) if is_sample.all() else is_sample
        self._samples = rows[self._rows]
        self._steps = steps = self._samples.steps
        self._may_repeat = goes_back(steps) or bool((steps[1:] == steps[:-1]).any())
        self._looks_resumed = (
            roles.may_resume
            and goes_back(steps)
            and goes_back(rows.steps[self._has_proxy])
            and not are_only_out_of_order(steps)
        )
        self._searched: Ints | slice = slice(None)
        if len(steps) > _MOST_ROWS_TO_SEARCH:
            self._searched = np.random.default_rng(0).integers(0, len(steps), _MOST_ROWS_TO_SEARCH)
        self._design = StudyDesign()

    def read(self) -> StudyDesign:
        design = self._design
        self._find_named_tasks()
        for name in (*RUN_COLUMNS, SEED_COLUMN):
            if name in self._frame and name not in self._taken:
                self._judge_named_runs(self._as_written(name))
        if not design.divisions:
            columns = list(self._other_columns())
            for column in columns:
                self._judge_order_and_tasks(column)
            for column in columns:
                self._judge_groups(column)
        if self._looks_resumed and not design.is_sorted_by_column:
            design.is_sorted_by_column = any(
                map(self._is_sorted_by, (self._samples.proxy, self._samples.true))
            )
        return design

    def _codes(self, column: "pd.Series") -> Ints:
        """Number the values of a column, which has either all rows or only the samples."""
        codes = codes_of(column)
        return codes if len(codes) == len(self._steps) else codes[self._rows]

    def _recurrence(self, column: "pd.Series") -> Recurrence:
        return Recurrence(self._codes(column), self._steps)

    def _as_written(self, name: str) -> "pd.Series":
        """Return a fetched column under the name that the log gives it."""
        return self._frame[name].rename(by_plain_name(self._log.columns).get(plain(name), name))

    def _other_columns(self) -> Iterator["pd.Series"]:
        """Yield the samples' cells of the columns that may divide them, or name their tasks."""
        log = self._log
        for name in (ENV_COLUMN, SEED_COLUMN, *TASK_COLUMNS):
            if name in self._frame and name not in self._taken:
                yield self._as_written(name)[self._rows]
        # Among so many rows, several runs would share some step. Reading again would be slow.
        has_own_steps = self._roles.has_steps and not self._may_repeat
        if has_own_steps and len(self._steps) > _MOST_ROWS_TO_SEARCH:
            return
        known = {*self._taken, *RUN_COLUMNS, *TASK_COLUMNS, SEED_COLUMN, ENV_COLUMN}
        names = [x for key, x in by_plain_name(log.columns).items() if key not in known]
        # Where each row has a later step than the last, numbers are taken to be measurements.
        names = [x for x in names if self._may_repeat or x not in log.numeric_columns]
        names.sort(key=lambda name: name in log.numeric_columns)
        names = names[:_MOST_COLUMNS_TO_SEARCH]
        if not names:
            return
        # The verdict does not need these columns, so a fault in one of them must not prevent it.
        with suppress(AuditError):
            if log.is_sparse:  # Which rows such a log returns depends on the columns asked for.
                frame = log.read([*names, self._roles.true])
                frame = frame.loc[~np.isnan(log.numbers(frame[self._roles.true])), names]
            else:
                frame = log.read(names)[self._rows]
            if len(frame) == len(self._steps):
                yield from (column for _, column in frame.items())

    # Tasks, and the order of the rows

    def _find_named_tasks(self) -> None:
        design = self._design
        if self._roles.paired_by:
            column = self._as_written(self._roles.paired_by)
            found = self._recurrence(column)
            if not self._roles.has_steps:
                design.cannot_pair = "the log has no steps, which --step can name"
            elif not found.links_all_steps:
                design.cannot_pair = (
                    f"each step needs several values of {column.name!r}, some of which recur at "
                    "other steps so that all steps are linked"
                )
            else:
                self._take_as_tasks(column, found)
        if self._may_repeat:
            for name in TASK_COLUMNS:
                if name in self._frame and (design.tasks is None or self._looks_resumed):
                    column = self._as_written(name)
                    self._judge_tasks(column, self._recurrence(column))

    def _judge_tasks(self, column: "pd.Series", found: Recurrence) -> None:
        is_open = self._design.tasks is None and not self._roles.paired_by
        if is_open and found.values >= FEWEST_TASKS:
            recurs = found.share_at_next_step >= _LEAST_SHARE_RECURRING
            if recurs and found.links_all_steps:
                self._take_as_tasks(column, found)
        if self._looks_resumed and found.is_side_by_side and found.outlasts_steps:
            self._design.is_sorted_by_column = True

    def _take_as_tasks(self, column: "pd.Series", found: Recurrence) -> None:
        import pandas as pd

        if len(column) < len(self._frame):
            places = np.arange(len(self._frame))
            column = pd.Series(column.set_axis(places[self._rows]), places)
        self._design.tasks = column
        self._design.is_sorted_by_column |= found.outlasts_steps

    def _judge_order_and_tasks(self, column: "pd.Series") -> None:
        """Note a column of unknown name by which the rows are sorted, or which names tasks."""
        design = self._design
        is_long = len(column) > _MOST_ROWS_TO_SEARCH
        is_unexplained = self._looks_resumed and not design.is_sorted_by_column
        is_named = plain(column.name) in (ENV_COLUMN, SEED_COLUMN, *TASK_COLUMNS)
        if is_named or not self._may_repeat or (is_long and not is_unexplained):
            return
        found = self._recurrence(column)
        if not 2 <= found.values <= len(self._steps) / 2:
            return
        if is_unexplained and found.is_sort_key and not self._marks_a_resume(column, found):
            design.is_sorted_by_column = True
        is_id = any(map(_ID_WORD.fullmatch, words(str(column.name))))
        if found.values > _MOST_ARMS and not self._roles.are_means and (is_id or found.is_balanced):
            self._judge_tasks(column, found)

    def _is_sorted_by(self, returns: Floats) -> bool:
        import pandas as pd

        known = pd.Series(returns).dropna()
        is_in_order = known.is_monotonic_increasing or known.is_monotonic_decreasing
        return is_in_order and self._recurrence(pd.Series(returns)).is_sort_key

    def _marks_a_resume(self, column: "pd.Series", found: Recurrence) -> bool:
        """Return whether a column only changes where one training went on from a checkpoint.

        A number may be a setting that was changed there. A name is more likely to be another
        run's, or another benchmark's, if it begins early or ends with the others.
        """
        if not (self._looks_resumed and found.is_in_blocks):
            return False
        if any(map(_PIECE_WORD.fullmatch, words(str(column.name)))):
            return True
        if column.name in self._log.numeric_columns and plain(column.name) != SEED_COLUMN:
            return found.head_start >= LEAST_SHARE_KEPT_BY_A_RESUME
        return found.head_start >= 0.5 and not found.ends_together

    # Divisions

    def _judge_named_runs(self, column: "pd.Series") -> None:
        """Note a column that is named like runs, if its values behave as runs do."""
        found = self._recurrence(column)
        is_seed = plain(column.name) == SEED_COLUMN
        # A sparse log may well have a metric with such a name, which has one value at each step.
        is_metric = self._log.is_sparse and not self._may_repeat
        if is_metric or not 2 <= found.values <= len(self._steps) / 2:
            return
        if not self._roles.has_steps:
            # Blocks of a few rows are evaluations, and each env of one training has its own seed.
            are_long = len(self._steps) >= FEWEST_MEANS * found.values
            are_runs = are_long and found.is_in_blocks
            are_runs |= not is_seed and found.is_side_by_side
        elif is_seed:
            are_runs = found.is_side_by_side and self._are_training_seeds(column, found)
            if not are_runs and self._may_repeat:
                self._judge_tasks(column, found)
        else:
            are_runs = found.is_side_by_side or (
                found.values_per_step > 1 and not found.is_in_blocks
            )
        if are_runs and not self._marks_a_resume(column, found):
            self._divide(column, "these are named like runs, which one verdict would blur")

    def _are_training_seeds(self, column: "pd.Series", found: Recurrence) -> bool:
        """Return whether seeds that go on side by side may be those of several trainings."""
        if not self._share_rows and column[self._has_proxy].nunique() < 2:
            return False  # The proxy is that of one training.
        if self._roles.are_means or (found.is_in_blocks and found.steps > found.values):
            return True
        if ENV_COLUMN in self._frame and not found.is_in_blocks:
            return False  # Each env of one training has its own seed.
        has_many_rows_each = found.rows_per_cell > _MOST_ARMS
        return found.values <= _MOST_ARMS or has_many_rows_each

    def _judge_groups(self, column: "pd.Series") -> None:
        """Note a column with few values whose groups must not be pooled."""
        tasks = self._design.tasks
        if tasks is not None and tasks.name == column.name:
            return
        samples = self._samples[self._searched]
        cells = column.iloc[self._searched]
        groups = codes_of(cells)
        is_known = (groups >= 0) & ~np.isnan(samples.steps) & ~np.isnan(samples.true)
        if not 2 <= groups.max(initial=0) + 1 <= _MOST_GROUPS or not is_known.any():
            return
        if not Recurrence(groups[is_known], samples.steps[is_known]).is_side_by_side:
            return
        if held_out_values(Categories.of(cells[is_known]).names):
            self._divide(column, "the training's own rows would drown the held-out ones")
            return
        is_of_tasks = self._describes_tasks(groups)
        harm = harm_of_pooling(samples[is_known], groups[is_known], is_mix_fitted=is_of_tasks)
        if harm and is_of_tasks:
            self._design.unlike_tasks.append(Division(column, harm))
        elif harm:
            found = self._recurrence(column)
            if found.is_laid_out and not self._marks_a_resume(column, found):
                self._divide(column, harm)

    def _describes_tasks(self, groups: Ints) -> bool:
        """Return whether each task is in one of the groups, as it has one answer or topic."""
        if self._design.tasks is None:
            return False
        tasks = self._codes(self._design.tasks)[self._searched].astype(float)
        return Recurrence(groups, tasks).values_per_step <= 1

    def _divide(self, column: "pd.Series", harm: str) -> None:
        """Add a division, unless it divides the rows no further than those already found do."""
        import pandas as pd

        divisions = self._design.divisions
        if divisions:
            columns = [*(each.column for each in divisions), column]
            codes = pd.DataFrame(dict(enumerate(map(self._codes, columns))))
            if len(codes.drop_duplicates()) == len(codes.iloc[:, :-1].drop_duplicates()):
                return
        divisions.append(Division(column, harm))
