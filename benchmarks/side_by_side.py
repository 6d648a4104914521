"""CPU time of a training with an audit, over that without.

Whole runs differ by more than the effect on a shared machine. So the two runs are processes that
share one core at the same time, and both meet the same conditions. They take twice as long by the
clock, so the audit's timers are slowed by half, to do the work that they would do in a run alone.
Each counts its threads and children.
"""

import gc
import multiprocessing
import os
import statistics
from collections.abc import Callable

import mlflow.store.tracking.sqlalchemy_store  # noqa: F401

from proxy_audit.audit import publishing, session as auditor
from proxy_audit.tracking import background

Training = Callable[[bool], float]
"""From whether it is audited to its CPU seconds."""


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def _alone(training: Training, brief: Training, audited: bool) -> float:
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    auditor.POLL_SECONDS *= 2
    publishing.REPORT_SECONDS *= 2
    background.PUSH_SECONDS *= 2
    brief(True)  # a forked process pays for each page that it first touches
    gc.collect()
    return training(audited)


def print_ratios(training: Training, brief: Training, repeats: int) -> None:
    """A `brief` training shows the cost of opening and closing an audit."""
    brief(False)
    print(f"opening and closing, the first time: {brief(True) - brief(False):.2f} s")
    fixed = statistics.median(brief(True) - brief(False) for _ in range(5))
    print(f"opening and closing, later: {fixed:.2f} s", flush=True)
    ratios = []
    for _ in range(repeats):
        with multiprocessing.get_context("fork").Pool(2) as pool:
            plain, audited = pool.starmap(_alone, [(training, brief, x) for x in (False, True)], 1)
        ratios.append((audited - fixed) / plain)
        print(f"{plain:.2f} s without, {audited:.2f} s with: {ratios[-1]:.3f}", flush=True)
    print(f"median, less the fixed cost: {statistics.median(ratios):.3f}", flush=True)
