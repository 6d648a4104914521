"""This module tells apart the trainings that have written monitor files into one folder."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from proxy_audit.logs.episode_order import overlapping_in_time
from proxy_audit.logs.log import Log
from proxy_audit.logs.path_names import FILLER_WORDS, RUN_WORDS, TRAINING_WORDS, tokens
from proxy_audit.records.arrays import Floats

_WORDS_OF_ANY_RUN = TRAINING_WORDS | FILLER_WORDS | {"monitor"}
_ENV_NUMBER = re.compile(r"(?:env|rank|worker|proc|process)[-_ ]?(\d+)", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"(?<![^\W_])(\d+)(?=[\W_]*monitor$)", re.IGNORECASE)
_FEWEST_EPISODES = 5
_SHARE_AT_EACH_END = 0.1
_CLEAR_CHANGE = 3
"""A change of this many standard errors shows that a training has left its start behind."""


def grouped_by_name(monitors: Sequence[Path]) -> list[list[Path]]:
    """Group the files whose names differ only in the number of their env."""
    by_name: dict[tuple[str, ...], dict[Path, int | None]] = defaultdict(dict)
    for path in monitors:
        name, env = _run_and_env(path)
        by_name[name][path] = env
    trainings = []
    for envs in by_name.values():
        numbers = {number for number in envs.values() if number is not None}
        # Envs are numbered without gaps, unlike the seeds 7, 42 and 123.
        are_envs = not numbers or max(numbers) - min(numbers) < len(numbers)
        trainings += [list(envs)] if are_envs else [[path] for path in envs]
    return trainings


def _run_and_env(path: Path) -> tuple[tuple[str, ...], int | None]:
    """Return the words and numbers in a file's name that tell its run, and its env's number.

    That number follows a word such as "env", or stands by itself at the end, as in "ppo_0". The
    numbers in "seed_0" and "exp1" tell runs.
    """
    name = path.stem
    env = None
    if match := _ENV_NUMBER.search(name):
        env = match
    elif match := _LAST_NUMBER.search(name):
        counts_runs = RUN_WORDS.intersection(tokens(name[: match.start()])[-1:])
        env = None if counts_runs else match
    if env:
        name = f"{name[: env.start()]} {name[env.end() :]}"
    run = tuple(word for word in tokens(name) if word not in _WORDS_OF_ANY_RUN)
    return run, int(env[1]) if env else None


@dataclass(frozen=True)
class _Sitting:
    """A `_Sitting` has files that were written at the same time, and their episodes' returns."""

    files: list[Path]
    returns: Floats


def grouped_by_restart(logs: Mapping[Path, Log]) -> list[list[Path]]:
    """Group files whose names fit one training, with a new group wherever learning starts over.

    Files that overlap in time are envs. Those that follow them are from a resume or from a rerun.
    """
    trainings: list[list[Path]] = []
    so_far = np.empty(0)
    for sitting in _sittings(logs):
        if not trainings or _goes_on(so_far, sitting.returns) is False:
            trainings.append([])
            so_far = np.empty(0)
        trainings[-1] += sitting.files
        so_far = np.append(so_far, sitting.returns)
    return trainings


def continue_each_other(logs: Mapping[Path, Log]) -> bool:
    """Return whether files of different names are shown to be the pieces of one training."""
    so_far = np.empty(0)
    for index, sitting in enumerate(_sittings(logs)):
        is_mixed = len(grouped_by_name(sitting.files)) > 1
        if is_mixed or (index and not _goes_on(so_far, sitting.returns)):
            return False
        so_far = np.append(so_far, sitting.returns)
    return True


def _sittings(logs: Mapping[Path, Log]) -> Iterator[_Sitting]:
    """Yield the files' sittings, with the earliest first."""
    paths = list(logs)
    spans = []
    episodes = []
    for log in logs.values():
        frame = log.read(["t", "r"])
        began = log.monitor_start or 0
        ends = began + log.numbers(frame["t"])
        spans.append((began, np.nanmax(ends, initial=began)))
        episodes.append(np.column_stack([ends, log.numbers(frame["r"])]))
    for indices in overlapping_in_time(spans):
        rows = np.concatenate([episodes[index] for index in indices])
        returns = rows[rows[:, 0].argsort(), 1]
        yield _Sitting([paths[index] for index in indices], returns[np.isfinite(returns)])


def _goes_on(earlier: Floats, later: Floats) -> bool | None:
    """Return whether the later returns begin nearer to the end of the earlier than to their start.

    Return None if the earlier returns show no learning, since either could then be the case.
    """
    count = min(max(int(_SHARE_AT_EACH_END * len(earlier)), _FEWEST_EPISODES), len(later))
    if count < _FEWEST_EPISODES or len(earlier) < 2 * count:
        return None
    start, end, next_start = earlier[:count], earlier[-count:], later[:count].mean()
    standard_error = np.sqrt((start.var(ddof=1) + end.var(ddof=1)) / count)
    if abs(end.mean() - start.mean()) <= _CLEAR_CHANGE * standard_error:
        return None
    return bool(abs(next_start - end.mean()) <= abs(next_start - start.mean()))
