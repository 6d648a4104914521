"""This module says what else belongs to the run in a trainer's output folder."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from proxy_audit.logs.formats import all_formats
from proxy_audit.logs.handles import Hints, Run
from proxy_audit.logs.path_names import (
    EVALUATION_WORDS,
    FILLER_WORDS,
    LOGGER_WORDS,
    TRAINING_WORDS,
    is_named_as_evaluation,
    run_numbers,
    tokens,
)

_NO_LOG = re.compile(r"(checkpoints|timing_spans|trace_events)\.jsonl")
"""Tinker keeps these lists beside its metrics."""
_CONSOLE_SUFFIXES = (".log", ".out", ".txt")
_CONSOLE_WORDS = TRAINING_WORDS | FILLER_WORDS | {"console", "stdout", "nohup", "out"}
_TRL_COMPLETIONS = "completions_*.parquet"
_SB3_EVENTS = re.compile(r"(A2C|DDPG|DQN|PPO|SAC|TD3|ARS|CrossQ|QRDQN|TQC|TRPO|\w+PPO)_\d+")
"""SB3 and its contrib package name each training's folder of events like this."""


def is_no_log(path: Path) -> bool:
    """Return whether a file in a trainer's folder is known to hold no returns."""
    return bool(_NO_LOG.fullmatch(path.name))


def is_copy_of_tracker(folder: Path) -> bool:
    """Return whether a folder is where Weights & Biases keeps its own copies of a run's output."""
    return folder.name == "wandb" and any(folder.glob("*run-*"))


def with_its_parts(run: Run, found: Sequence[Run], hints: Hints) -> list[Run]:
    """Return a folder's run with the logs that belong to it, and then the rest of `found`.

    `found` has the runs that the folder's other files and its subfolders would be by themselves.
    `run` may have no logs yet, in which case it takes two loggers' subfolders to make it a run.
    """
    in_subfolders = [each for each in found if _is_in_loggers_subfolder(each, run.path)]
    of_training = [each for each in in_subfolders if not _is_of_an_eval_env(each)]
    formats = [kind for each in of_training for kind in _formats(each)] + list(_formats(run))
    # A format that comes twice shows several trainings.
    parts = [x for x in of_training if all(formats.count(kind) == 1 for kind in _formats(x))]
    parts += [each for each in in_subfolders if each not in of_training]
    # SB3 numbers a folder of events for each training, but overwrites its other logs.
    numbered = [each for each in parts if _SB3_EVENTS.fullmatch(each.path.name)]
    parts = [x for x in parts if x not in numbered or _of_same_training(run, [x], hints)]
    consoles = [each for each in found if _is_console_output(each, run.path)]
    if not run.logs and len(parts) < 2:
        return _with_consoles_beside(found, consoles, hints)
    nameless = [each for each in consoles if _names_no_other_run(each.path, run.path)]
    parts += _of_same_training(_with_logs_of(run, parts), nameless, hints)
    rest = [each for each in found if each not in parts]
    consoles = [each for each in consoles if each not in nameless]
    return [_with_logs_of(run, parts), *_with_consoles_beside(rest, consoles, hints)]


def _of_same_training(run: Run, candidates: Sequence[Run], hints: Hints) -> list[Run]:
    """Return those of the candidates that can be further logs of `run`.

    These are the ones that repeat its rewards. Where the rewards cannot be compared, a candidate
    counts only if no other shows a different training.
    """
    if not candidates:
        return []
    from proxy_audit.logs.discovery.agreement import Rewards  # This module imports pandas.

    own = Rewards(run.logs, hints)
    rewards = [Rewards(each.logs, hints) for each in candidates]
    findings = [own.agree_with(each) for each in rewards]
    are_one_training = False not in findings and (
        None not in findings or all(map(rewards[0].agree_with, rewards[1:]))
    )
    return [x for x, agrees in zip(candidates, findings, strict=True) if agrees or are_one_training]


def _names_no_other_run(console: Path, folder: Path) -> bool:
    """Return whether a saved console's name has only words of its folder, or words of no meaning.

    A file that is wrongly taken for one more log of the folder's run would never be checked.
    """
    in_name = {word for word in tokens(console.stem) if not word.isdigit()}
    is_nameless = in_name <= _CONSOLE_WORDS | {"slurm", *tokens(folder.absolute().name)}
    return is_nameless and not run_numbers(console.name)


def _with_consoles_beside(found: Sequence[Run], consoles: Sequence[Run], hints: Hints) -> list[Run]:
    """Give a saved console's output to the run of the same name, as with exp1.log and exp1/.

    A file whose name tells no run, such as train.log, goes to a lone trainer's folder beside it.
    """
    if not consoles:
        return list(found)
    others = [run for run in found if run not in consoles]
    owned: dict[str, list[Run]] = defaultdict(list)
    for console in (run for run in found if run in consoles):
        owners = [run for run in others if _goes_by(run, console.path.with_suffix(""))]
        is_nameless = set(tokens(console.path.stem)) <= _CONSOLE_WORDS
        if not owners and is_nameless and all(run.path.is_dir() for run in others):
            owners = others
        if len(owners) == 1 and owners[0].logs:
            owned[owners[0].name].append(console)
    for run in others:
        owned[run.name] = _of_same_training(run, owned[run.name], hints)
    given_away = [console for each in owned.values() for console in each]
    return [_with_logs_of(run, owned[run.name]) for run in found if run not in given_away]


def _goes_by(run: Run, stem: Path) -> bool:
    """Return whether a run lies in the folder `stem`, or is a file of that name with a suffix."""
    return run.path.is_relative_to(stem) or (
        run.path.is_file() and run.path.with_suffix("") == stem
    )


def _with_logs_of(run: Run, parts: Sequence[Run]) -> Run:
    return replace(run, logs=[*run.logs, *(handle for part in parts for handle in part.logs)])


def _is_in_loggers_subfolder(run: Run, folder: Path) -> bool:
    """Return whether a run's folder is named after a logger, as tb/, eval/ and tb/PPO_1/ are."""
    if not run.logs or run.logs[0].run_name:
        return False
    if not run.path.is_dir():
        return run.path == folder / _TRL_COMPLETIONS
    return all(map(_is_named_after_logger, run.path.relative_to(folder).parts))


def _is_of_an_eval_env(run: Run) -> bool:
    names = (handle.files[0].name.lower() for handle in run.logs)
    return is_named_as_evaluation(run.path) and any(x.endswith("monitor.csv") for x in names)


def _is_named_after_logger(name: str) -> bool:
    words = set(tokens(name)) - FILLER_WORDS
    is_logger = bool(words) and words <= LOGGER_WORDS | EVALUATION_WORDS
    return is_logger or bool(_SB3_EVENTS.fullmatch(name))


def _is_console_output(run: Run, folder: Path) -> bool:
    path = run.path
    is_beside = bool(run.logs) and path.parent == folder and path.is_file()
    return is_beside and path.suffix.lower() in _CONSOLE_SUFFIXES


def _formats(run: Run) -> set[type]:
    files = [handle.files[0] for handle in run.logs]
    return {next(type(each) for each in all_formats() if each.recognises(path)) for path in files}
