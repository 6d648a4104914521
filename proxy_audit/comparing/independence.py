"""This module finds runs that are no independent seeds, such as two logs of one training."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path

import numpy as np

from proxy_audit.comparing.compared_run import ComparedRun, name_in_file, path_of
from proxy_audit.comparing.reasons import Caveat, Flaw, listed
from proxy_audit.logs.from_mlflow.reconciling import TrackedRun
from proxy_audit.logs.handles import Run
from proxy_audit.logs.path_names import name_tokens, run_numbers, run_tokens, tokens

_FEWEST_CHANGES = 3
"""Equal rows show a copy only if they change this often. Two seeds may well both stay at 0."""
_ROUNDING = 0.1
"""A copy may be rounded by this share of the rows' jitter. Seeds differ by about all of it."""
_SUMMARY_WORDS = {"mean", "avg", "average", "median", "aggregate", "aggregated", "summary"}
_PARENT_TAG = "tags.mlflow.parentRunId"


def without_copies(runs: Sequence[ComparedRun]) -> tuple[list[ComparedRun], list[Caveat]]:
    """Return one reward's runs with each training counted once, and a caveat on those left out.

    Of several copies the longest is kept, since the others may be its earlier checkpoints.
    """
    kept: list[ComparedRun] = []
    copies = []
    for run in sorted(runs, key=lambda run: -run.finding.episodes):
        if original := next((each for each in kept if _is_copy(run, each)), None):
            copies.append(f"{run.name} repeats {original.name}")
        else:
            kept.append(run)
    in_order = [run for run in runs if any(run is each for each in kept)]
    caveats = [Caveat(Flaw.COPY, f"Copies count as one seed: {listed(copies)}.")] if copies else []
    return in_order, caveats


def on_shared_trainings(runs: Sequence[ComparedRun]) -> Iterator[Caveat]:
    """Yield a caveat if some of one reward's runs are not independent, though they differ."""
    for seed, count in Counter(run.seed for run in runs).items():
        if seed is not None and count > 1:
            names = listed([run.name for run in runs if run.seed == seed])
            yield Caveat(Flaw.SAME_SEED, f"{names} share the seed {seed}. Give one of them.")
    sources = [run.source for run in runs]
    if pairs := [*_nested(sources), *_of_one_name(sources), *_parents(sources), *_means(sources)]:
        yield Caveat(
            Flaw.SAME_SEED,
            f"One training may have been read as several runs: {listed(pairs)}. Give paths that "
            "match one run for each seed.",
        )


def on_copies_across(study: Mapping[str, Sequence[ComparedRun]]) -> Iterator[Caveat]:
    """Yield a caveat if two rewards have equal runs.

    Both count, since one seed does give equal runs under rewards whose difference never comes up.
    """
    copies = [
        f"{one.name} and {other.name}"
        for ours, theirs in combinations(study.values(), 2)
        for one in ours
        for other in theirs
        if _is_copy(one, other)
    ]
    if copies:
        yield Caveat(Flaw.COPY, f"Runs of different rewards are the same: {listed(copies)}.")


def _is_copy(one: ComparedRun, other: ComparedRun) -> bool:
    """Return whether two runs have the same rounded returns, as far as the shorter goes."""
    ours = one.returns[: len(other.returns)]
    theirs = other.returns[: len(ours)]
    if np.diff(ours, axis=0).any(axis=1).sum() < _FEWEST_CHANGES:
        return False
    # Second differences leave out the trend, which seeds may well share.
    jitter = np.abs(np.diff(ours, 2, axis=0)).mean(axis=0)
    return bool((np.abs(ours - theirs) <= _ROUNDING * jitter).all())


def _nested(runs: Sequence[Run]) -> Iterator[str]:
    names_by_path = {path: run.name for run in runs if (path := path_of(run))}
    for path, name in names_by_path.items():
        for folder in path.parents:
            if folder in names_by_path:
                yield f"{name} lies in {names_by_path[folder]}"


def _of_one_name(runs: Sequence[Run]) -> Iterator[str]:
    """Name the runs whose paths differ only in what they log, as train.csv and eval.csv do."""
    by_training = defaultdict(list)
    for run in runs:
        if path := path_of(run):
            in_file = tuple(name_tokens(name_in_file(run) or ""))
            by_training[_training_at(path), in_file].append(run.name)
    for first, *others in by_training.values():
        yield from (f"{other} goes with {first}" for other in others)


def _training_at(path: Path) -> tuple[str, ...]:
    """Return the words of a path that name its training. A monitor file's number names an env."""
    if path.name.lower().endswith("monitor.csv") and not run_numbers(path.name):
        in_name = [word for word in name_tokens(path.stem) if not word.isdigit()]
        return (*run_tokens(path.parent), *in_name)
    return run_tokens(path)


def _parents(runs: Sequence[Run]) -> Iterator[str]:
    """Name the MLflow runs that hold others. Their curves may well be the mean of those."""
    names_by_uri = {run.uri: run.name for run in runs}
    tracked = [run for run in runs if isinstance(run, TrackedRun)]
    for uri in dict.fromkeys(f"runs:/{run.labels.get(_PARENT_TAG)}" for run in tracked):
        if uri in names_by_uri:
            yield f"{names_by_uri[uri]} is the parent of others"


def _means(runs: Sequence[Run]) -> Iterator[str]:
    """Name the runs such as mean.csv, which lie beside others that have no such word."""
    means = [run for run in runs if _SUMMARY_WORDS.intersection(tokens(Path(run.name).name))]
    if len(means) < len(runs):
        yield from (f"{run.name} is named like a summary of others" for run in means)
