"""Measure the check command on logs, beside pandas and beside itself on a tenth of the rows."""

import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from benchmarks.support.arguments import benchmark, count_option, subset_option
from benchmarks.support.running import PROXY_AUDIT, in_scratch_folder, shortest_wall_time

EPISODES_PER_FILE = 1500
ENVS = 16
TINY_ROWS = 100
LAYOUTS = {
    "one run's envs": ("one", "{}.monitor.csv"),
    "separate runs": ("many", "{}/monitor.csv"),
}
"""Each layout has a folder, and a pattern for the names of the monitor files in it."""
MOST_CPU = 3
MOST_MEMORY = 2
"""Reading a large file may cost this many times what `pandas.read_csv` does."""

READ_WITH_PANDAS = "import pandas; pandas.read_csv({path!r}, skiprows={title_lines})"
READ_EPISODES = """
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.discovery.runs import find_runs
from proxy_audit.logs.rows.tables import read_table
from proxy_audit.records.settings import Settings
(run,) = find_runs({path!r}, TableOptions())
assert len(read_table(run.logs, TableOptions(), Settings()).episodes) == {rows}
"""
CHECK = """
from click.testing import CliRunner
from proxy_audit.cli import main
result = CliRunner().invoke(main, ["check", {path!r}])
assert result.exit_code == 0, result.output
"""
# Unlike ru_maxrss, Linux's VmHWM does not begin at the size of the parent process.
PRINT_COST = """
import re, time
with open("/proc/self/status") as status:
    print(time.process_time(), re.search(r"VmHWM:\\s*(\\d+)", status.read())[1])
"""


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


def with_steps(episodes: pd.DataFrame) -> pd.DataFrame:
    steps = 100 * np.arange(len(episodes))
    noise = np.random.default_rng(1).normal(0, 5, len(episodes))
    true = (episodes["r"] + noise).round(6)
    return pd.DataFrame({"step": steps, "proxy_return": episodes["r"], "true_return": true})


def with_parts_and_text(episodes: pd.DataFrame) -> pd.DataFrame:
    table = with_steps(episodes)
    notes = ["fell over", "ran out of time", "reached the goal, at last"]
    return table.assign(
        reward_task=table["true_return"],
        reward_bonus=(table["proxy_return"] - table["true_return"]).round(6),
        note=pd.Categorical.from_codes(np.arange(len(table)) % len(notes), notes),
    )


def with_envs(episodes: pd.DataFrame) -> pd.DataFrame:
    """Spread the episodes over envs that step together, and sort them by their end."""
    table = with_steps(episodes).assign(env=np.arange(len(episodes)) % ENVS)
    steps = pd.Series(ENVS * np.random.default_rng(1).integers(20, 200, len(table)))
    table["step"] = steps.groupby(table["env"]).cumsum()
    table["start_step"] = table["step"] - steps
    return table.sort_values("step", kind="stable", ignore_index=True)


def as_monitor(episodes: pd.DataFrame) -> pd.DataFrame:
    lengths = np.random.default_rng(1).integers(20, 200, len(episodes))
    flags = pd.Categorical.from_codes(episodes["is_success"].astype(int), ["False", "True"])
    return episodes.assign(l=lengths, is_success=flags)


@dataclass(frozen=True)
class LargeFile:
    """This class describes a CSV file of an honest run."""

    path: Path
    columns: Callable[[pd.DataFrame], pd.DataFrame]
    """This function makes the file's columns from those of `honest_episodes`."""
    title: str = ""
    quoting: str = "none"

    def write(self, rows: int) -> None:
        table = self.columns(honest_episodes(rows, 0))
        # Arrow writes ten million rows in seconds, where pandas takes a minute.
        options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=self.quoting)
        with self.path.open("wb") as file:
            file.write(f"{self.title}{','.join(table.columns)}\n".encode())
            pyarrow.csv.write_csv(pa.Table.from_pandas(table), file, options)


LARGE_FILES = {
    "steps": LargeFile(Path("steps.csv"), with_steps),
    "envs": LargeFile(Path("envs.csv"), with_envs),
    "monitor": LargeFile(Path("large.monitor.csv"), as_monitor, title='#{"t_start": 0}\n'),
    "parts": LargeFile(Path("parts.csv"), with_parts_and_text, quoting="needed"),
}


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    peak_mib: float

    def __str__(self) -> str:
        return f"{self.cpu_seconds:.1f} s of CPU and {self.peak_mib:,.0f} MiB"

    def __sub__(self, other: "Cost") -> "Cost":
        return Cost(self.cpu_seconds - other.cpu_seconds, self.peak_mib - other.peak_mib)

    def over(self, other: "Cost") -> str:
        cpu = self.cpu_seconds / other.cpu_seconds
        return f"{cpu:.2f} times the CPU and {self.peak_mib / other.peak_mib:.2f} times the memory"


def cost_of(program: str, repeats: int) -> Cost:
    """Return the least CPU time and peak memory of a program in new processes, with its imports."""
    command = [sys.executable, "-c", program + PRINT_COST]
    outputs = [subprocess.check_output(command, text=True) for _ in range(repeats)]
    seconds, kib = np.array([output.split() for output in outputs], float).min(axis=0)
    return Cost(seconds, kib / 1024)


def reading_costs(file: LargeFile, rows: int, repeats: int) -> list[Cost]:
    """Write the file, and return what it costs to read: first with pandas, then into episodes."""
    file.write(rows)
    facts = {"path": str(file.path), "rows": rows, "title_lines": file.title.count("\n")}
    return [cost_of(each.format(**facts), repeats) for each in (READ_WITH_PANDAS, READ_EPISODES)]


def measure_large_file(file: LargeFile, rows: int, repeats: int, with_verdict: bool) -> None:
    pandas_start_up, our_start_up = reading_costs(file, TINY_ROWS, repeats)
    pandas, ours = reading_costs(file, rows, repeats)
    print(f"{file.path}, {rows:,} rows. pandas: {pandas}. From the file to its episodes: {ours}.")
    print(f"  Over pandas: {ours.over(pandas)}. The targets are {MOST_CPU} and {MOST_MEMORY}.")
    print(f"  Without either start-up: {(ours - our_start_up).over(pandas - pandas_start_up)}.")
    if with_verdict:
        print(f"  The whole check: {cost_of(CHECK.format(path=str(file.path)), repeats=1)}.")
    file.path.unlink()


@benchmark(__doc__)
@subset_option("--only", "measures", ["small", *LARGE_FILES])
@count_option("--files", 200, f"Check this many monitor files of {EPISODES_PER_FILE:,} episodes.")
@count_option("--rows", 20_000, "Compare a log of this many rows with one ten times as long.")
@count_option("--large-rows", 10_000_000, "Give each large file this many rows.")
@count_option("--repeats", 3, "Take the best of this many runs of each command.")
@click.option("--verdict/--no-verdict", default=True, help="Run the whole check on large files.")
def main(
    measures: tuple[str, ...], files: int, rows: int, large_rows: int, repeats: int, verdict: bool
) -> None:
    with in_scratch_folder():
        if "small" in measures:
            start_up = check_seconds(write_monitor(Path("tiny.monitor.csv"), 4), repeats)
            time_many_files(files, start_up, repeats)
            time_long_files(rows, start_up, repeats)
        for name, file in LARGE_FILES.items():
            if name in measures:
                measure_large_file(file, large_rows, repeats, verdict)


if __name__ == "__main__":
    main()
