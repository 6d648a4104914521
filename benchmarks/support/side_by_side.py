"""This module measures the CPU time of a training with an audit, over the time without one.

On a shared machine, whole runs differ by more than the audit's cost. So the two runs are processes
that share one core at the same time, and both meet the same conditions. They take twice as long by
the clock, so the audit's timers are slowed by half, to do the work that they would do in a run
alone. Each process counts its threads and its children.
"""

import gc
import multiprocessing
import os
import statistics
from collections.abc import Callable

# MLflow imports its store lazily. Importing it now keeps that out of the cost of opening an audit.
import mlflow.store.tracking.sqlalchemy_store  # noqa: F401

from proxy_audit.audit import publishing, session
from proxy_audit.tracking import background

Training = Callable[[bool], float]
"""Such a function trains, with an audit if its argument is true, and returns its CPU seconds."""


def _train_on_shared_core(training: Training, brief: Training, audited: bool) -> float:
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    session.POLL_SECONDS *= 2
    publishing.REPORT_SECONDS *= 2
    background.PUSH_SECONDS *= 2
    brief(True)  # A forked process pays for each page of memory when it first touches it.
    gc.collect()
    return training(audited)


def print_ratios(training: Training, brief: Training, pairs: int) -> None:
    """Print the audited CPU time over the unaudited, for each pair of runs.

    The `brief` training shows the fixed cost of opening and closing an audit, which is left out.
    """
    brief(False)
    print(f"opening and closing, the first time: {brief(True) - brief(False):.2f} s")
    fixed = statistics.median(brief(True) - brief(False) for _ in range(5))
    print(f"opening and closing, later: {fixed:.2f} s", flush=True)
    ratios = []
    both = [(training, brief, False), (training, brief, True)]
    for _ in range(pairs):
        with multiprocessing.get_context("fork").Pool(2) as pool:
            plain, audited = pool.starmap(_train_on_shared_core, both, chunksize=1)
        ratios.append((audited - fixed) / plain)
        print(f"{plain:.2f} s without, {audited:.2f} s with: {ratios[-1]:.3f}", flush=True)
    print(f"median, less the fixed cost: {statistics.median(ratios):.3f}", flush=True)
