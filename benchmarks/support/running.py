"""These helpers run `proxy-audit` commands, time them, and give a script a place to write."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from click.testing import CliRunner

from proxy_audit.cli import main

WORKERS = 2
"""This many processes share a job that can be split."""
PROXY_AUDIT = (sys.executable, "-m", "proxy_audit")
"""These words start the `proxy-audit` command in a new process."""
UNTRACKED = {"track": False, "verbose": 0}
"""With these arguments an audit prints nothing and does not use MLflow."""


@contextmanager
def in_scratch_folder() -> Iterator[Path]:
    """Work in a temporary folder, so that audits and MLflow's store leave nothing behind."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        yield Path(folder)


def check_json(*arguments: object) -> dict[str, Any]:
    """Run `proxy-audit check` in this process, and return its JSON output."""
    result = CliRunner().invoke(main, ["check", *map(str, arguments), "--json"])
    if not result.stdout:
        raise RuntimeError(f"proxy-audit check failed: {result.output}")
    return json.loads(result.stdout)


def cpu_seconds() -> float:
    """Return the CPU time of this process, with its threads and its children that have ended."""
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


def shortest_wall_time(*command: object, repeats: int, status: int = 0) -> float:
    """Return the seconds of the fastest of `repeats` runs of a command that exits with `status`."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
        times.append(time.perf_counter() - began)
        if done.returncode != status:
            raise RuntimeError(f"Exit status {done.returncode}: {done.stdout}{done.stderr}")
    return min(times)
