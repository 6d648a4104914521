"""This module reads a run's logs into one table of episodes, with warnings about the data."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.logs.columns.blank_truth import BLANK_TRUTH
from proxy_audit.logs.columns.choice import ColumnsNeeded, first_with_columns
from proxy_audit.logs.columns.known_columns import ENV_COLUMN, PROXY_COLUMN, START_STEP, TRUE_COLUMN
from proxy_audit.logs.context.details import Context
from proxy_audit.logs.episode_order import in_start_order
from proxy_audit.logs.handles import Hints, LogHandle
from proxy_audit.logs.log import Log, plain
from proxy_audit.logs.options import OptionsNeeded, TableOptions
from proxy_audit.logs.path_names import EVALUATION_WORDS, is_named_as_evaluation
from proxy_audit.logs.rows.cost_limits import learners_limit
from proxy_audit.logs.rows.monitors import MonitorFile, joined_monitors
from proxy_audit.logs.rows.row_reader import LogRows, read_rows
from proxy_audit.logs.rows.selection import conditions_in, narrowed
from proxy_audit.logs.rows.study_design import RUN_COLUMNS, TASK_COLUMNS
from proxy_audit.logs.steps import step_columns
from proxy_audit.logs.unused_options import Unused, unused_decimal, unused_parts, unused_split
from proxy_audit.records.episodes import LENGTH, MOST_PARTS, TOO_MANY_PARTS, Episodes
from proxy_audit.records.names import cost_warning
from proxy_audit.records.reading import Reading, RowKind
from proxy_audit.records.scoring import Scoring
from proxy_audit.records.settings import Settings
from proxy_audit.stats.constants import FEW

UNORDERED = (
    "There is no start_step, so episodes were taken in the order given. If they come from many "
    "envs in order of their end, short ones come first, and that bias can look like a trend."
)
_FEWEST_RISES = 30
"""A true return that rises at least this many times, and never falls, may be a running total."""


@dataclass(frozen=True)
class Table:
    """A `Table` is everything that the audit of a logged run starts from."""

    episodes: Episodes
    """The episodes are in order of their start, as far as that is known."""
    warnings: tuple[str, ...] = ()
    reading: Reading | None = None
    """This says which format and which columns were read. It is None for arrays."""
    context: Context = field(default_factory=Context)
    unused: Unused = field(default_factory=dict)
    """These are the user's options that have no effect on this log, each with the reason."""
    has_died: bool = False
    """This is true if the log's source says that the training was killed or has failed."""
    scoring: Scoring | None = None
    """This is the objective, if the log shows that the learner had a limit to keep."""
    last_step: float = -np.inf
    """Training went on at least to this step. A run that diverged has no returns up to there."""


def hints_for(options: TableOptions) -> Hints:
    """Return what the user's options tell about the layout of a CSV file."""
    expected = [options.proxy or PROXY_COLUMN, options.true or TRUE_COLUMN]
    numbers = [*expected, START_STEP, options.step, options.count, options.std]
    plain_numbers = {plain(name).removeprefix("-") for name in numbers if name}
    plain_numbers.update(map(plain, (*options.parts, *step_columns())))
    labels = [ENV_COLUMN, options.group, options.paired_by, *RUN_COLUMNS, *TASK_COLUMNS]
    labels += [*conditions_in(options.where), *options.split_columns]
    texts = [x for x in labels if x and plain(x) not in plain_numbers]
    return Hints(expected, texts, options.decimal)


def may_be_in_order_of_ends(episodes: Episodes) -> bool:
    """Return whether the table has many rows of single episodes, and no start steps.

    Such rows may be in order of their end, which puts short episodes first. A table of only a few
    rows is taken to hold evaluations, which are in the order of training.
    """
    are_many_episodes = episodes.row_kind.is_episode and len(episodes) > FEW
    return are_many_episodes and bool(np.isnan(episodes.start_step).all())


def read_table(handles: Sequence[LogHandle], options: TableOptions, settings: Settings) -> Table:
    """Read the first of a run's logs that has the columns of the proxy and the true return."""
    handles = [narrowed(handle, conditions_in(options.where)) for handle in handles]
    try:
        logs, returns = first_with_columns(handles, options, hints_for(options))
    except ColumnsNeeded as error:
        raise _with_next_need(error, handles, options, settings) from None
    files = [read_rows(log, returns, options, settings) for log in logs]
    log = logs[0]
    first = files[0]
    if not any(file.episodes for file in files):
        raise AuditError(f"{log.source} has a header but no episodes.")
    warnings = [*returns.notes, *(text for file in files for text in file.warnings)]
    description = log.format
    step = first.step
    unused = unused_decimal(log, options.decimal)
    if options.step and not step:
        unused["--step"] = f"the column {options.step!r} never changes"
    if first.cannot_pair:
        unused["--paired-by"] = first.cannot_pair
    elif options.paired_by:
        description += f", paired by {options.paired_by!r}"
    unused.update(unused_split(log, options.split_columns))

    needs_steps_from_lengths = LENGTH in first.episodes.details and not step
    if log.monitor_start is not None and (len(logs) > 1 or needs_steps_from_lengths):
        episodes, more_warnings = joined_monitors(_monitor_files(logs, files))
        warnings += more_warnings
        description = "SB3's monitor files"
        source = Path(log.source)
        if is_named_as_evaluation(source) or source.parent.name.lower() in EVALUATION_WORDS:
            # An eval env's own steps say nothing of how far the training had come.
            episodes = replace(episodes, start_step=np.full(len(episodes), np.nan), end_step=None)
            description = "an eval env's monitor files"
        step = None
        if options.step:
            unused["--step"] = "the steps of SB3's monitor files follow from the episodes' lengths"
    elif step == START_STEP:
        episodes = in_start_order(first.episodes)
        if log.row_kind:
            step = None  # The reader made that column, so its name would tell the user nothing.
    else:
        episodes = first.episodes
        if _order_may_be_biased(episodes, returns.row_kind(log)):
            warnings.insert(0, UNORDERED)

    warnings += _warnings(episodes, files, returns.true)
    unused.update(unused_parts(options.parts, episodes.details))
    if options.std and episodes.count is None:
        unused["--std"] = "a standard deviation says nothing of a mean without --count"
    true = None if returns.true == BLANK_TRUTH else returns.true
    picked = tuple(role for role in returns.picked if true or role != "true")
    reading = Reading(description, episodes.row_kind, returns.proxy, true, step, picked)
    scoring = None
    # Bounds are for one true return, so a user who gives them asks for the cost itself.
    if not settings.bounds and (limit := learners_limit(log, returns.true)):
        episodes = limit.with_signals(episodes)
        scoring = limit.scoring(returns.proxy)
        warnings.append(str(limit))
    return Table(
        episodes,
        warnings=tuple(dict.fromkeys(warnings)),
        reading=reading,
        context=first.context,
        unused=unused,
        has_died=log.has_died,
        scoring=scoring,
        last_step=first.last_step if step else -np.inf,
    )


def _with_next_need(
    error: ColumnsNeeded, handles: Sequence[LogHandle], options: TableOptions, settings: Settings
) -> OptionsNeeded:
    """Add what the suggested columns would need next, such as --split, so that one command does."""
    if not error.pair:
        return error
    proxy, true = error.pair
    options = replace(options, proxy=proxy, true=true)
    # Any other fault is reported once the user has chosen the columns.
    with suppress(AuditError):
        logs, returns = first_with_columns(handles, options, hints_for(options))
        try:
            read_rows(logs[0], returns, options, settings)
        except OptionsNeeded as need:
            return OptionsNeeded(f"{error}\n{need}", [*error.options, *need.options])
    return error


def _monitor_files(logs: Sequence[Log], files: Sequence[LogRows]) -> list[MonitorFile]:
    """Return the monitor files that have any episodes."""
    monitors = []
    for log, file in zip(logs, files, strict=True):
        if LENGTH not in file.episodes.details:
            raise AuditError(f"{log.source} needs every episode's length in its column 'l'.")
        if file.episodes:
            began = log.monitor_start
            assert began is not None
            monitors.append(MonitorFile(file.episodes, began, began + file.seconds))
    return monitors


def _order_may_be_biased(episodes: Episodes, known_kind: RowKind | None) -> bool:
    """Return whether rows with no steps may be single episodes in order of their end."""
    return known_kind in (None, RowKind.EPISODE) and may_be_in_order_of_ends(episodes)


def _warnings(episodes: Episodes, files: Sequence[LogRows], true: str) -> Iterator[str]:
    """Yield the warnings about the run's columns as a whole."""
    if blank_rows := sum(file.blank_rows for file in files):
        yield f"Rows with neither return were skipped: {blank_rows:,}."
    if warning := cost_warning(true, f"--true=-{true}"):
        yield warning
    if episodes.row_kind.is_episode and _only_rises(episodes):
        yield (
            f"{true} never falls from one row to the next, as if it were a running total. "
            "If it is one, give each episode's own share of it."
        )
    if len(episodes.parts) > MOST_PARTS:
        yield TOO_MANY_PARTS


def _only_rises(episodes: Episodes) -> bool:
    """Return whether the true return often rises from one row to the next, and never falls."""
    if (episodes.true[1:] < episodes.true[:-1]).any():  # This settles most logs without a copy.
        return False
    changes = np.diff(episodes.true[episodes.labelled])
    return bool((changes >= 0).all() and np.count_nonzero(changes) >= _FEWEST_RISES)
