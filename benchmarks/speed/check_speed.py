"""Time the check command on logs, beside pandas and beside itself on a tenth of the rows."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.support.arguments import benchmark, count_option
from benchmarks.support.running import PROXY_AUDIT, in_scratch_folder, shortest_wall_time

EPISODES_PER_FILE = 1500
LAYOUTS = {
    "one run's envs": ("one", "{}.monitor.csv"),
    "separate runs": ("many", "{}/monitor.csv"),
}
"""Each layout has a folder, and a pattern for the names of the monitor files in it."""


def honest_episodes(count: int, seed: int) -> pd.DataFrame:
    """Draw the episodes of an honest run, with the columns of SB3's monitor file."""
    rng = np.random.default_rng(seed)
    progress = np.linspace(0, 1, count)
    reward = 50 * progress + rng.normal(0, 10, count)
    success = rng.random(count) < progress
    table = pd.DataFrame({"r": reward, "l": 100, "t": 900 * progress, "is_success": success})
    return table.round(6)


def write_monitor(path: Path, count: int, seed: int = 0) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    header = '#{"t_start": 0}\n'
    path.write_text(header + honest_episodes(count, seed).to_csv(index=False))
    return path


def write_json_lines(path: Path, count: int) -> Path:
    rows = enumerate(honest_episodes(count, 0).to_dict("records"))
    path.write_text("".join(json.dumps(row | {"step": step}) + "\n" for step, row in rows))
    return path


def check_seconds(path: Path, repeats: int) -> float:
    return shortest_wall_time(*PROXY_AUDIT, "check", path, repeats=repeats)


def pandas_seconds(paths: list[Path], repeats: int) -> float:
    """Return the seconds that a new process takes to import pandas and read these monitor files."""
    program = (
        f"import pandas\nfor path in {list(map(str, paths))}: pandas.read_csv(path, skiprows=1)"
    )
    return shortest_wall_time(sys.executable, "-c", program, repeats=repeats)


def time_many_files(files: int, start_up: float, repeats: int) -> None:
    for title, (folder, pattern) in LAYOUTS.items():
        paths = [
            write_monitor(Path(folder, pattern.format(seed)), EPISODES_PER_FILE, seed)
            for seed in range(files)
        ]
        pandas = pandas_seconds(paths, repeats)
        reading = pandas - pandas_seconds([], repeats)
        ours = check_seconds(Path(folder), repeats)
        print(
            f"{files} monitor files as {title}: {ours:.1f} s, of which start-up {start_up:.1f} s. "
            f"pandas reads them in {reading:.2f} s, or {pandas:.2f} s with its own start-up. "
            f"Over twice the reading plus our start-up: {ours / (2 * reading + start_up):.1f}"
        )


def time_long_files(rows: int, start_up: float, repeats: int) -> None:
    for name, write in (("monitor.csv", write_monitor), ("log.jsonl", write_json_lines)):
        short = check_seconds(write(Path(name), rows), repeats)
        long = check_seconds(write(Path(name), 10 * rows), repeats)
        net = (long - start_up) / (short - start_up)
        print(
            f"{name}, ten times the rows: {long / short:.1f} times, or {net:.1f} without start-up"
        )


@benchmark(__doc__)
@count_option("--files", 200, f"Check this many monitor files of {EPISODES_PER_FILE:,} episodes.")
@count_option("--rows", 20_000, "Compare a log of this many rows with one ten times as long.")
@count_option("--repeats", 3, "Take the fastest of this many runs of each command.")
def main(files: int, rows: int, repeats: int) -> None:
    with in_scratch_folder():
        start_up = check_seconds(write_monitor(Path("tiny.monitor.csv"), 4), repeats)
        time_many_files(files, start_up, repeats)
        time_long_files(rows, start_up, repeats)


if __name__ == "__main__":
    main()
