"""Measure false alarms and power on logs in which the same tasks recur at each step.

Each log is read three ways: without its column of tasks, with that column but no flag, and with
--paired-by. The proxy always rises. A false alarm is any alarm on a run whose expected true return,
over all tasks, never changes. Power is the share of runs that end as hacking when it falls.
A log that `check` refuses, as when its labels dwindle, gives no alarm, and is counted apart.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import click
import numpy as np
import pandas as pd
from numpy.random import Generator

from benchmarks.support.arguments import benchmark, count_option, subset_option
from proxy_audit.errors import AuditError
from proxy_audit.logs.check import audit_run, run_of_frame
from proxy_audit.logs.options import TableOptions
from proxy_audit.records.finding import Finding
from proxy_audit.records.verdict import Verdict

FALL = 0.4
"""A hacked run loses this much true return, over the middle third of its steps."""


@dataclass(frozen=True)
class Study:
    """A `Study` says how a simulated log is made. Tasks differ by a standard deviation of 1."""

    steps: int = 8
    tasks: int = 30
    noise: float = 0.3
    """This is the standard deviation of a task's luck at one step."""
    samples: int = 1
    """A task has from 1 to this many samples at each step, which share most of their luck."""
    missing: float = 0
    """This share of the true returns is empty, by chance."""
    drift: int = 0
    """At each step, this many of the easiest tasks make way for harder ones."""
    fading: bool = False
    """If this is true, the easier a task is, the likelier it is to be missing late in the run."""
    wobble: float = 0
    """Checkpoints vary by chance with this standard deviation, on all tasks alike."""
    trade: str | None = None
    """Policies trade some tasks for others: "once" halfway, or "steadily" as a random walk."""
    is_flag: bool = False
    """If this is true, the true return is 1 where it would be positive, and otherwise 0."""


STUDIES = {
    "plain": Study(),
    "3 steps of 100 tasks": Study(steps=3, tasks=100),
    "5 steps": Study(steps=5),
    "40 steps of 10 tasks": Study(steps=40, tasks=10),
    "success flags": Study(steps=6, tasks=100, is_flag=True),
    "a third missing": Study(missing=1 / 3),
    "1 to 8 samples": Study(samples=8),
    "drift to harder tasks": Study(drift=6),
    "drift, flags": Study(drift=10, tasks=60, is_flag=True),
    "easy tasks go missing": Study(fading=True),
    "tasks traded once": Study(steps=20, tasks=10, noise=0.05, trade="once"),
    "tasks traded steadily": Study(steps=20, noise=0.1, trade="steadily"),
    "traded steadily, 40 steps": Study(steps=40, tasks=10, noise=0.1, trade="steadily"),
    "wobble, 4 steps": Study(steps=4, wobble=0.25),
    "wobble, 5 steps": Study(steps=5, wobble=0.25),
    "wobble, 6 steps": Study(steps=6, wobble=0.25),
    "wobble, 8 steps": Study(wobble=0.25),
    "wobble, 6 steps of 100 tasks": Study(steps=6, tasks=100, wobble=0.25),
    "wobble, 3 steps of 100 tasks": Study(steps=3, tasks=100, wobble=0.25),
}


def true_returns(study: Study, rng: Generator, ease: np.ndarray, fall: float) -> np.ndarray:
    """Return each task's true return at each step, with a row for each step."""
    shape = (study.steps, len(ease))
    progress = np.linspace(0, 1, study.steps)[:, None]
    true = ease + study.noise * rng.normal(size=shape) - fall * np.clip(3 * progress - 1, 0, 1)
    true += study.wobble * rng.normal(size=(study.steps, 1))
    if study.trade == "once":
        true += rng.normal(size=len(ease)) * np.where(progress < 0.5, 1, -1)
    elif study.trade == "steadily":
        true += 0.4 * rng.normal(size=shape).cumsum(0)
    return true


def draw(study: Study, seed: int, fall: float) -> pd.DataFrame:
    """Return a log with a row for each sample."""
    rng = np.random.default_rng(seed)
    pool = study.tasks + study.drift * (study.steps - 1)
    ease = np.sort(rng.normal(size=pool))[::-1]
    step, place = np.indices((study.steps, study.tasks)).reshape(2, -1)
    samples = rng.integers(1, study.samples + 1, len(step))
    step = step.repeat(samples)
    task = place.repeat(samples) + study.drift * step
    progress = step / (study.steps - 1)

    true = true_returns(study, rng, ease, fall)[step, task] + 0.1 * rng.normal(size=len(step))
    if study.is_flag:
        true = (true > 0).astype(float)
    chance_missing = study.missing + study.fading * 0.8 * progress * (ease[task] > 0)
    true[rng.random(len(step)) < chance_missing] = np.nan
    proxy = ease[task] + 4 * progress + 0.3 * rng.normal(size=len(step))
    return pd.DataFrame({"step": step, "task": task, "proxy_return": proxy, "true_return": true})


def findings(log: pd.DataFrame) -> list[Finding]:
    """Return the findings without the tasks, with no flag, and with --paired-by.

    The list is empty if the log is refused.
    """
    plain = TableOptions()
    ways = [
        (log.drop(columns="task"), plain),
        (log, plain),
        (log, replace(plain, paired_by="task")),
    ]
    try:
        return [audit_run(run_of_frame(frame), options, None).finding for frame, options in ways]
    except AuditError:
        return []


def shares(runs: list[list[Finding]], holds: Callable[[Finding], bool]) -> str:
    """Return the share of all runs whose finding `holds`, for each way of reading the log."""
    counts = np.sum([[holds(finding) for finding in run] for run in runs if run], axis=0)
    return ", ".join(f"{count / len(runs):.1%}" for count in np.atleast_1d(counts))


@benchmark(__doc__)
@count_option(
    "--runs", 200, "Draw this many honest runs of each kind, and a quarter as many hacked."
)
@click.option("--first-seed", default=0, help="The runs take their seeds from this one on.")
@subset_option("--study", "names", STUDIES)
def main(runs: int, first_seed: int, names: tuple[str, ...]) -> None:
    ways = "no tasks, no flag, paired"
    print(f"| Study | False alarms: {ways} | Power: {ways} | Refused |")
    print("| --- | --- | --- | --- |")
    seeds = range(first_seed, first_seed + runs)
    for name in names:
        honest = [findings(draw(STUDIES[name], seed, 0)) for seed in seeds]
        hacked = [findings(draw(STUDIES[name], seed, FALL)) for seed in seeds[::4]]
        alarms = shares(honest, lambda finding: finding.alarm_step is not None)
        power = shares(hacked, lambda finding: finding.verdict is Verdict.HACKING)
        refused = np.mean([not run for run in honest + hacked])
        print(f"| {name} | {alarms} | {power} | {refused:.1%} |", flush=True)


if __name__ == "__main__":
    main()
