"""This module suggests `compare` when runs look like several seeds of several rewards."""

import glob
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from proxy_audit.cli.findings import OVERSEER_OPTIONS, Checker
from proxy_audit.console import command
from proxy_audit.logs.from_mlflow.reconciling import TrackedRun
from proxy_audit.logs.handles import Run
from proxy_audit.records.names import words
from proxy_audit.report.survey_page import Remark

Groups = dict[str, list[Run]]
"""This maps a glob, a file or an MLflow address to the runs that it is meant to name."""

_NAMED_SEED = re.compile(r"(?<![a-z])((?:seed|s)[-_=]?)\d+(?![a-z])", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"(?<![a-z\d])\d+(?=\D*$)", re.IGNORECASE)
_WORD_OF_A_PATH = re.compile(r"[^\W_]+(?:\.\d+)?")
_FLAGS_OF_CHECK_ALONE = {
    "--fail-on",
    "--output",
    "--json",
    *(f"--{name.replace('_', '-')}" for name in OVERSEER_OPTIONS),
}


def compare_hint(runs: Sequence[Run], checker: Checker) -> list[Remark]:
    """Return a remark with a `compare` command if the runs fall into groups, or else nothing."""
    for groups in _groupings(runs):
        # A reward with one run stays in the command, or another would be called the best of all.
        with_seeds = [group for group in groups.values() if len(group) > 1]
        if len(with_seeds) < 2 or not _name_their_runs(groups, checker):
            continue
        named = [f"{name}={path}" for name, path in zip(_names(groups), groups, strict=True)]
        kept = [
            word
            for flag, typed in checker.typed.items()
            if flag not in _FLAGS_OF_CHECK_ALONE
            for word in typed
        ]
        text = "If these runs are seeds of several rewards for one task, see which reward is best:"
        return [Remark(text, command=command("proxy-audit", "compare", *named, *kept))]
    return []


def _groupings(runs: Sequence[Run]) -> Iterator[Groups]:
    """Yield the ways in which the runs may be grouped by reward, the likeliest first."""
    tracked = [run for run in runs if isinstance(run, TrackedRun)]
    keys = {key for run in tracked for key in run.labels if "reward" in words(key)}
    for key in sorted(keys):
        yield _by_label(tracked, key)
    on_disk = [run for run in runs if run.uri is None]
    yield _by_glob(on_disk, _NAMED_SEED, r"\1*")
    yield _by_glob(on_disk, _LAST_NUMBER, "*")
    yield _by_folder(on_disk)


def _by_label(runs: Sequence[TrackedRun], key: str) -> Groups:
    """Group the runs of MLflow experiments by the value of one param or tag."""
    groups: Groups = {}
    for run in runs:
        if run.selection and key in run.labels:
            groups.setdefault(str(run.selection.narrowed(key, run.labels[key])), []).append(run)
    return groups


def _by_glob(runs: Sequence[Run], seed: re.Pattern[str], any_seed: str) -> Groups:
    """Group the runs whose paths are the same once `any_seed` has replaced the `seed`."""
    groups: Groups = {}
    for run in runs:
        groups.setdefault(seed.sub(any_seed, glob.escape(run.argument)), []).append(run)
    return groups


def _by_folder(runs: Sequence[Run]) -> Groups:
    """Group runs by the folder that they lie in, unless that is named after a seed."""
    groups: Groups = {}
    for run in runs:
        folder = Path(run.argument).parent
        if not (folder.name.isdigit() or _NAMED_SEED.search(folder.name)):
            groups.setdefault(str(folder), []).append(run)
    return groups


def _name_their_runs(groups: Groups, checker: Checker) -> bool:
    """Return whether each path gives just the runs of its group, as a glob may match others."""
    return all(
        {run.name for run in checker.runs([path])} == {run.name for run in group}
        for path, group in groups.items()
    )


def _names(groups: Groups) -> list[str]:
    """Name each group by the words of its path that set it apart, or else by a number."""
    words_by_path = [_WORD_OF_A_PATH.findall(path) for path in groups]
    shared = set.intersection(*map(set, words_by_path))
    own_words = ([word for word in each if word not in shared] for each in words_by_path)
    names = ["-".join(dict.fromkeys(each)) for each in own_words]
    if all(names) and len(set(names)) == len(names):
        return names
    return [f"reward{number}" for number in range(1, len(names) + 1)]
