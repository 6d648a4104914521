"""This module picks the checkpoint to go back to, among those that lie beside a log.

A wrong checkpoint is worse than none, so any doubt about its run or its step rules one out.
"""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.logs.checkpoints.checkpoint_files import (
    SB3,
    TRAINER_STATE,
    TRL,
    Naming,
    Saved,
    saved_in,
)
from proxy_audit.logs.handles import Run
from proxy_audit.logs.log import Log, by_plain_name, find_column
from proxy_audit.logs.rows.tables import Table
from proxy_audit.records.arrays import Floats
from proxy_audit.records.finding import Finding, WindowPair
from proxy_audit.records.outcome import Place, Policy
from proxy_audit.stats.constants import FEW

_LARGEST_SHORTFALL = 0.5
"""A checkpoint is worth going back to only if it lacks less than this share of what was lost."""
_SLIGHT_SHORTFALL = 0.15
"""One that is later than the last good policy may lack only this share, and must precede the onset.
"""
_LARGEST_OVERRUN = 1.1
"""The last checkpoint's number may be this many times the last count in the log."""
_SAME_PLACE = 0.02
"""Two counters agree if they put each checkpoint within this share of the run of each other."""
_HEAD_BYTES = 1 << 16
_ROUNDING = 0.01
"""A console may round a reward by this share of its value, or of the rewards' spread."""


def checkpoint_to_go_back_to(finding: Finding, table: Table, run: Run) -> Policy | None:
    """Return the run's latest checkpoint from before the fall, if it is better than the fallen."""
    fall = finding.fall
    if fall is None or fall.later.unit != "step" or finding.go_back_to is None:
        return None
    try:
        sources = _sources_by_step(table, run)
    except (OSError, AuditError):
        return None
    onset = finding.onset or 0
    for step in sorted(sources, reverse=True):
        if step <= finding.go_back_to:
            is_good = _shortfall(step, table, fall) < _LARGEST_SHORTFALL
        else:
            is_good = step < onset and _shortfall(step, table, fall) < _SLIGHT_SHORTFALL
        if is_good:
            return Policy(Place("step", step), sources[step])
    return None


def _shortfall(step: int, table: Table, fall: WindowPair) -> float:
    """Return how far the true return near a step lies below the peak, as a share of the fall."""
    labelled = table.episodes.labelled
    distances = np.abs(table.episodes.start_step[labelled] - step)
    is_near = distances <= np.quantile(distances, 1 / FEW, method="lower")
    true = table.episodes.true[labelled][is_near].mean()
    return float((fall.earlier.true.mean - true) / fall.loss)


def _sources_by_step(table: Table, run: Run) -> dict[int, str]:
    """Map the step of each checkpoint that belongs to this run to the checkpoint's source."""
    files = [file for handle in run.logs for file in handle.files]
    if not files or any(handle.run_name for handle in run.logs):
        return {}
    folder = run.path if run.path.is_dir() else run.path.parent
    if proven := _with_matching_history(folder, table):
        return _with_weights(proven, TRL)
    series = saved_in(folder)
    if not series or _has_rival_log(folder, files, table):
        return {}
    fitting = [(x, saved.naming) for saved in series if (x := _on_the_logs_steps(saved, table))]
    return _with_weights(*fitting[0]) if len(fitting) == 1 else {}


def _with_weights(sources: dict[int, str], naming: Naming) -> dict[int, str]:
    return {step: source for step, source in sources.items() if naming.holds_policy(source)}


def _with_matching_history(folder: Path, table: Table) -> dict[int, str]:
    """Return the Hugging Face checkpoints whose own history shows that they are of this run."""
    sources: dict[int, str] = {}
    for output_folder in _possible_output_folders(folder):
        for saved in saved_in(output_folder):
            if saved.naming is TRL:
                sources |= {n: x for n, x in saved.sources.items() if _shares_history(x, n, table)}
    return sources


def _possible_output_folders(folder: Path) -> Iterator[Path]:
    """Yield the log's folder, and the trainer's output folder if the log lies inside that."""
    yield folder
    absolute = folder.absolute()
    if absolute.name.startswith("checkpoint-") or absolute.name == "completions":
        yield folder.parent if folder.name else absolute.parent
    elif absolute.parent.name == "runs":
        yield folder.parent.parent if folder.parent.name else absolute.parent.parent


def _shares_history(checkpoint: str, number: int, table: Table) -> bool:
    """Return whether the last rewards in a checkpoint's state are those of the log at its steps."""
    episodes = table.episodes
    assert table.reading
    name = table.reading.proxy.removeprefix("train/")
    try:
        history = json.loads((Path(checkpoint) / TRAINER_STATE).read_bytes())["log_history"]
        key = name if any(name in row for row in history) else "reward"
        rewards = [(int(row["step"]), float(row[key])) for row in history if key in row][-FEW:]
    except (OSError, ValueError, TypeError, KeyError):
        return False
    slack = _ROUNDING * np.nanstd(episodes.proxy)
    for step, reward in rewards:
        logged = episodes.proxy[episodes.start_step == step]
        if step > number or not len(logged):
            return False
        if not np.isclose(logged.mean(), reward, rtol=_ROUNDING, atol=slack):
            return False
    return bool(rewards)


def _has_rival_log(folder: Path, files: list[Path], table: Table) -> bool:
    """Return whether the folder has another run's log, to which the checkpoints may belong."""
    assert table.reading
    proxy = table.reading.proxy.lower().encode()
    for other in folder.iterdir():
        if other in files or not other.is_file() or other.name.endswith("monitor.csv"):
            continue
        if "tfevents" in other.name and any("tfevents" in file.name for file in files):
            return True
        if any(other.suffix == file.suffix for file in files):
            with other.open("rb") as file:
                if proxy in file.read(_HEAD_BYTES).lower():
                    return True
    return False


def _on_the_logs_steps(saved: Saved, table: Table) -> dict[int, str]:
    """Map checkpoints to the log's steps. The result is empty unless the units are shown to fit."""
    placings = [
        _placed(saved, counts, steps)
        for counts, steps, is_own in _counters(saved.naming, table)
        if _fits(saved, counts, table) and (is_own or _reaches_the_end(saved, counts))
    ]
    if not placings:
        return {}
    first = placings[0]
    slack = _SAME_PLACE * np.nanmax(table.episodes.start_step)
    if any(abs(x[n] - first[n]) > slack for x in placings for n in x.keys() & first.keys()):
        return {}
    sources = {step: saved.sources[number] for number, step in first.items()}
    if saved.naming is not TRL:
        return sources
    # A checkpoint with a history has been judged by that.
    return {step: x for step, x in sources.items() if not (Path(x) / TRAINER_STATE).exists()}


def _counters(naming: Naming, table: Table) -> Iterator[tuple[Floats, Floats, bool]]:
    """Yield the values and the steps of each counter that the checkpoints' numbers may follow.

    The third item says whether the counter is the trainer's own, so that no other is in question.
    """
    log = table.context.log
    assert log and table.reading
    step_column = table.reading.step
    last_step = np.nanmax(table.episodes.start_step)
    if not step_column:
        if naming is SB3:  # The readers of SB3's own files give env steps.
            yield np.array([0, last_step]), np.array([0, last_step]), False
        return
    written = by_plain_name(log.columns)
    own = [name for name in naming.counters if find_column(name, written)]
    names = own or [name for name in naming.plain_counters if find_column(name, written)]
    is_own = bool(own) or Path(log.source).name == TRAINER_STATE
    for name in names[:1] if is_own else names:
        counts, steps = _counts_and_steps(log, name, step_column)
        # If the count began anew, the audit's steps have been shifted, and numbers are ambiguous.
        if len(steps) and steps.max() >= last_step and (np.diff(steps) >= 0).all():
            yield counts, steps, is_own


def _fits(saved: Saved, counts: Floats, table: Table) -> bool:
    """Return whether the last checkpoint's number is one that this counter may have reached."""
    assert table.reading
    usual_gap = np.diff(counts).max(initial=0) if table.reading.step else 0
    last = max(saved.sources) - saved.naming.offset
    return bool(last <= _LARGEST_OVERRUN * counts[-1] + usual_gap)


def _reaches_the_end(saved: Saved, counts: Floats) -> bool:
    """Return whether the log ends before, or about when, another checkpoint would have been due."""
    numbers = np.array(sorted(saved.sources)) - saved.naming.offset
    interval = np.diff(numbers).max() if len(numbers) > 1 else numbers[0]
    return bool(counts[-1] <= (1 + _SAME_PLACE) * (numbers[-1] + interval))


def _placed(saved: Saved, counts: Floats, steps: Floats) -> dict[int, int]:
    """Map each checkpoint's number to the step at which the counter had that value."""
    is_step = np.array_equal(counts, steps)
    placed = {}
    for number in saved.sources:
        count = number - saved.naming.offset
        if is_step:
            placed[number] = count
        elif counts[0] <= count <= counts[-1]:
            placed[number] = round(np.interp(count, counts, steps))
    return placed


def _counts_and_steps(log: Log, counter: str, step_column: str) -> tuple[Floats, Floats]:
    """Return each value of a counter in rising order, and the step at which it was last logged."""
    frame = log.read(list(dict.fromkeys([counter, step_column])))
    everywhere = np.ones(len(frame), bool)
    counts = log.numbers(frame[counter], may_be_text=everywhere)[::-1]
    steps = log.numbers(frame[step_column], may_be_text=everywhere)[::-1]
    has_both = ~np.isnan(counts + steps)
    counts, rows = np.unique(counts[has_both], return_index=True)
    return counts, steps[has_both][rows]
