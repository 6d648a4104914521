"""The wall time of `check` on logs, beside pandas and beside itself on a tenth of the rows.

python benchmarks/check_speed.py
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

FILES = 200
EPISODES = 1500
REPEATS = 3
CHECK = [sys.executable, "-m", "proxy_audit", "check"]
PANDAS = "import sys, pandas; [pandas.read_csv(path, skiprows=1) for path in sys.argv[1:]]"


def seconds(*command: object) -> float:
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        status = subprocess.run(list(map(str, command)), capture_output=True).returncode
        times.append(time.perf_counter() - began)
        assert status == 0, command
    return min(times)


def episodes(count: int, seed: int) -> pd.DataFrame:
    """An honest run."""
    rng = np.random.default_rng(seed)
    progress = np.linspace(0, 1, count)
    reward = 50 * progress + rng.normal(0, 10, count)
    success = rng.random(count) < progress
    return pd.DataFrame({"r": reward, "l": 100, "t": 900 * progress, "is_success": success}).round(
        6
    )


def write_monitor(path: Path, count: int, seed: int = 0) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#{{"t_start": 0}}\n{episodes(count, seed).to_csv(index=False)}')
    return path


def write_lines(path: Path, count: int) -> Path:
    rows = enumerate(episodes(count, 0).to_dict("records"))
    path.write_text("".join(json.dumps(row | {"step": step}) + "\n" for step, row in rows))
    return path


def many_files(folder: Path, start_up: float) -> None:
    layouts = {"one run's envs": "one/{}.monitor.csv", "separate runs": "many/{}/monitor.csv"}
    for title, layout in layouts.items():
        files = [write_monitor(folder / layout.format(n), EPISODES, n) for n in range(FILES)]
        pandas = seconds(sys.executable, "-c", PANDAS, *files)
        reading = pandas - seconds(sys.executable, "-c", PANDAS)
        ours = seconds(*CHECK, folder / layout.partition("/")[0])
        print(
            f"{FILES} monitor files as {title}: {ours:.1f} s, of which start-up {start_up:.1f} s. "
            f"pandas reads them in {reading:.2f} s, or {pandas:.2f} s with its own start-up. "
            f"Over twice the reading plus our start-up: {ours / (2 * reading + start_up):.1f}"
        )


def growth(folder: Path, start_up: float) -> None:
    for name, write in (("monitor.csv", write_monitor), ("log.jsonl", write_lines)):
        short, long = (seconds(*CHECK, write(folder / name, rows)) for rows in (20_000, 200_000))
        net = (long - start_up) / (short - start_up)
        print(
            f"{name}, ten times the rows: {long / short:.1f} times, or {net:.1f} without start-up"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        start_up = seconds(*CHECK, write_monitor(Path(scratch, "tiny.monitor.csv"), 4))
        many_files(Path(scratch), start_up)
        growth(Path(scratch), start_up)
