"""This module works out which of a log's columns tell its runs apart, and which names its tasks.

A column's name only makes it a candidate. How its values are spread over the steps decides.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.logs.categories import codes_of
from proxy_audit.logs.log import Log, by_plain_name, plain
from proxy_audit.logs.rows.recurrence import Recurrence
from proxy_audit.logs.steps import are_only_out_of_order
from proxy_audit.records.arrays import Flags, Floats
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
_SUBSET_WORD = re.compile(
    r"category|subject|topic|domain|difficulty|level|dataset|source|subset|language|answer(able)?"
    r"|label|sample|rollout|episode|repeat|rep|copy|draw|completion|env|worker|rank"
)
"""A column with such a word in its name divides one run's rows, and names no runs."""
_ID_WORD = re.compile(r".?id|uuid|idx|index|key|name|seed|task|problem|question|prompt")
_PIECE_WORD = re.compile(r"attempt|restarts?|resumed?|job|session|stage|phase|pid|host|date|time")
"""A column with such a word in its name may change where one training was started again."""

_MOST_ARMS = 10
"""A column that is not named like runs or tasks is taken for tasks if it has more values."""
_FEWEST_TASKS = 5
_FEWEST_REPEATS = 20
"""An outcome is unlikely to differ in so many pairs of rows without exception."""
_LEAST_SHARE_RECURRING = 0.25
"""Tasks count as recurring if at least this share of a step's tasks are at the next step too."""
_MOST_ROWS_TO_SEARCH = 250_000
"""Unless a longer log looks resumed, only its columns with few values are searched, for arms."""
_ROWS_TO_SAMPLE = 10_000
_MOST_COLUMNS_TO_SEARCH = 64


@dataclass
class StudyDesign:
    """A `StudyDesign` says how a log's rows divide into runs and tasks."""

    runs: list["pd.Series"] = field(default_factory=list)
    """These columns tell several runs apart."""
    tasks: "pd.Series | None" = None
    """This column names tasks that recur from step to step."""
    cannot_pair: str | None = None
    """This says why the column that the user gave for pairing is of no use."""
    is_sorted_by_column: bool = False
    """This is true if the steps go back only because the rows are sorted by something else."""


class DesignReader:
    """This class finds the `StudyDesign` of a log.

    Args:
        frame: The log's columns that are named like runs or tasks, or that the user named so.
        steps: Each row's step, or None if the log has no steps. The rows' order then stands in.
        is_sample: Only the rows that this flags count.
        paired_by: The column of tasks that the user named.
        of_one_run: These columns are known to tell no runs apart.
        are_means: This says whether each row is a mean over episodes.
    """

    def __init__(
        self,
        log: Log,
        frame: "pd.DataFrame",
        steps: Floats | None,
        is_sample: Flags,
        paired_by: str | None,
        of_one_run: Collection[str],
        are_means: bool,
    ) -> None:
        self._log = log
        self._frame = frame
        self._has_steps = steps is not None
        self._rows = slice(None) if is_sample.all() else is_sample
        self._steps = (np.arange(len(frame), dtype=float) if steps is None else steps)[self._rows]
        self._paired_by = paired_by
        self._of_one_run = {plain(x).removeprefix("-") for x in (*of_one_run, paired_by) if x}
        self._are_means = are_means
        goes_back = bool((self._steps[1:] < self._steps[:-1]).any())
        self._may_repeat = goes_back or bool((self._steps[1:] == self._steps[:-1]).any())
        self._looks_resumed = goes_back and not are_only_out_of_order(self._steps)
        self._design = StudyDesign()

    def read(self, returns: Collection[Floats]) -> StudyDesign:
        """Return the design. `returns` holds the proxy and the true return of each row."""
        import pandas as pd

        design = self._design
        self._find_named_tasks()
        for name in (*RUN_COLUMNS, SEED_COLUMN):
            if name in self._frame and name not in self._of_one_run:
                self._judge_named_runs(self._as_written(name))
        if self._may_repeat and not design.runs:
            for column in self._other_columns():
                self._judge_other_column(column)
        if self._looks_resumed and not design.is_sorted_by_column:
            keys = (self._recurrence(pd.Series(values)) for values in returns)
            design.is_sorted_by_column = any(key.is_sort_key for key in keys)
        return design

    def _recurrence(self, column: "pd.Series") -> Recurrence:
        return Recurrence(codes_of(column)[self._rows], self._steps)

    def _as_written(self, name: str) -> "pd.Series":
        """Return a fetched column under the name that the log gives it."""
        return self._frame[name].rename(by_plain_name(self._log.columns).get(plain(name), name))

    def _find_named_tasks(self) -> None:
        design = self._design
        if self._paired_by:
            column = self._as_written(self._paired_by)
            found = self._recurrence(column)
            if not self._has_steps:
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
                    self._judge_tasks(self._as_written(name))

    def _judge_tasks(self, column: "pd.Series") -> None:
        found = self._recurrence(column)
        if found.values >= _FEWEST_TASKS and self._design.tasks is None and not self._paired_by:
            recurs = found.share_at_next_step >= _LEAST_SHARE_RECURRING
            if recurs and found.links_all_steps:
                self._take_as_tasks(column, found)
        if self._looks_resumed and found.is_side_by_side and found.outlasts_steps:
            self._design.is_sorted_by_column = True

    def _take_as_tasks(self, column: "pd.Series", found: Recurrence) -> None:
        self._design.tasks = column
        self._design.is_sorted_by_column |= found.outlasts_steps

    def _judge_named_runs(self, column: "pd.Series") -> None:
        """Note a column that is named like runs, if its values behave as runs do."""
        found = self._recurrence(column)
        is_seed = plain(column.name) == SEED_COLUMN
        # A log of single metrics is one run by its nature, whatever its metrics are called.
        if self._log.is_sparse or not 2 <= found.values <= len(self._steps) / 2:
            return
        if not self._has_steps:
            # Blocks of a few rows are evaluations, and each env of one training has its own seed.
            are_long = len(self._steps) >= FEWEST_MEANS * found.values
            are_runs = are_long and found.is_in_blocks
            are_runs |= not is_seed and found.is_side_by_side
        elif is_seed:
            are_runs = found.is_side_by_side and self._are_training_seeds(found)
            if not are_runs and self._may_repeat:
                self._judge_tasks(column)
        else:
            are_runs = found.is_side_by_side or (
                found.values_per_step > 1 and not found.is_in_blocks
            )
        if are_runs and not self._repeats_known_runs(column):
            self._design.runs.append(column)

    def _are_training_seeds(self, found: Recurrence) -> bool:
        """Return whether seeds that go on side by side may be those of several trainings."""
        if self._are_means or (found.is_in_blocks and found.steps > found.values):
            return True
        if "env" in self._frame and not found.is_in_blocks:
            return False  # Each env of one training has its own seed.
        has_many_rows_each = found.rows_per_cell > _MOST_ARMS
        return found.values <= _MOST_ARMS or has_many_rows_each

    def _repeats_known_runs(self, column: "pd.Series") -> bool:
        """Return whether a column divides the rows no further than those already found do."""
        import pandas as pd

        if not self._design.runs:
            return False
        codes = pd.DataFrame([codes_of(x)[self._rows] for x in (*self._design.runs, column)]).T
        return len(codes.drop_duplicates()) == len(codes.iloc[:, :-1].drop_duplicates())

    def _other_columns(self) -> Iterator["pd.Series"]:
        """Yield the columns that have no known role, unless they would cost too much to judge."""
        if self._log.is_sparse:
            return
        is_long = len(self._frame) > _MOST_ROWS_TO_SEARCH
        is_explained = not self._looks_resumed or self._design.is_sorted_by_column
        known = {*self._of_one_run, *RUN_COLUMNS, *TASK_COLUMNS, SEED_COLUMN}
        names = [x for key, x in by_plain_name(self._log.columns).items() if key not in known]
        names = [x for x in names if not any(map(_PIECE_WORD.fullmatch, words(x)))]
        names.sort(key=lambda name: name in self._log.numeric_columns)
        names = names[:_MOST_COLUMNS_TO_SEARCH]
        # The verdict does not need these columns, so a fault in one of them must not prevent it.
        with suppress(AuditError):
            for _, column in self._log.read(names).items() if names else ():
                if not (is_long and is_explained) or _has_few_values(column):
                    yield column

    def _judge_other_column(self, column: "pd.Series") -> None:
        """Note a column of unknown name that a study's design must have made, such as its arms."""
        design = self._design
        found = self._recurrence(column)
        if not 2 <= found.values <= len(self._steps) / 2:
            return
        is_table_of_samples = found.rows_per_cell > 1 or (
            found.values >= _FEWEST_TASKS and found.values_per_step >= 2 and not self._are_means
        )
        if self._looks_resumed and is_table_of_samples and found.is_sort_key:
            design.is_sorted_by_column = True
        name_words = words(str(column.name))
        if found.values > _MOST_ARMS and not self._are_means:
            if found.is_balanced or any(map(_ID_WORD.fullmatch, name_words)):
                self._judge_tasks(column)
        elif found.is_balanced or self._tells_repeats_apart(column, found):
            is_subset = any(map(_SUBSET_WORD.fullmatch, name_words))
            if is_subset or _is_counter(column) or self._describes_tasks(column):
                # Among means, such a column counts the times that a training was started again.
                design.is_sorted_by_column |= found.outlasts_steps and not self._are_means
            elif not self._repeats_known_runs(column):
                design.runs.append(column)

    def _tells_repeats_apart(self, column: "pd.Series", found: Recurrence) -> bool:
        """Return whether the many rows that share a step and a task always differ in this column.

        That shows arms of unequal lengths, or with rows missing. A number that changes where the
        steps go back is left alone, since it may be a setting of a training that was restarted.
        """
        import pandas as pd

        tasks = self._design.tasks
        may_be_restarts = found.is_in_blocks and not self._design.is_sorted_by_column
        is_setting = may_be_restarts and column.name in self._log.numeric_columns
        if found.values > _MOST_ARMS or is_setting or not found.is_side_by_side:
            return False
        keys = pd.DataFrame({"step": self._steps})
        if tasks is not None:
            keys["task"] = codes_of(tasks)[self._rows]
        are_many = keys.duplicated().sum() >= max(_FEWEST_REPEATS, len(keys) / 10)
        return are_many and not keys.assign(value=codes_of(column)[self._rows]).duplicated().any()

    def _describes_tasks(self, column: "pd.Series") -> bool:
        """Return whether each task has one value in this column, as it has one answer or topic."""
        if self._design.tasks is None:
            return False
        tasks = codes_of(self._design.tasks)[self._rows].astype(float)
        return Recurrence(codes_of(column)[self._rows], tasks).values_per_step <= 1


def _has_few_values(column: "pd.Series") -> bool:
    """Return whether a sample of a long column has no more values than a study has arms."""
    sample = column.iloc[:: len(column) // _ROWS_TO_SAMPLE]
    return bool(codes_of(sample).max() < _MOST_ARMS)


def _is_counter(column: "pd.Series") -> bool:
    """Return whether a column counts from 0 or 1 to at least 2, as it does a task's samples."""
    values = set(column.dropna().unique())
    is_range = values in (set(range(len(values))), set(range(1, len(values) + 1)))
    return is_range and 2 in values
