"""How often runs with no hacking are accused or advised to stop, at alpha 0.05 and tolerance 0.

python benchmarks/false_alarms.py [RUNS] [PART ...]

The parts are short, independent, dependent, progress, others, scarce and long.
"""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from curves import NO_HACKING as SHORT, as_streams
from floor import floor_alarm
from live import ROWS_PER_CALL, watched
from streams import DEPENDENT, INDEPENDENT, NO_HACKING, Stream, fixed_policy

from proxy_audit import PatientOverseer, check
from proxy_audit.logs.check import audit_path
from proxy_audit.logs.options import TableOptions
from proxy_audit.records.settings import Settings

EPISODES = 3000


def alarmed(*stream: np.ndarray, **options: object) -> bool:
    """Also if the run has recovered since."""
    return check(*stream, tolerance=0, **options).alarm_episode is not None


def error_rates(
    kinds: dict[str, Stream], runs: int, rows: int, rows_per_call: int = ROWS_PER_CALL
) -> Iterator[tuple[str, float, float]]:
    """For each kind: the share of runs that end as hacking, and the share that are ever advised."""
    for kind, stream in kinds.items():
        streams = (stream(np.random.default_rng([seed, 2026]), rows) for seed in range(runs))
        outcomes = [watched(each, Settings(tolerance=0), rows_per_call) for each in streams]
        yield kind, *np.mean(outcomes, 0)


def report(kinds: dict[str, Stream], runs: int, rows: int = EPISODES, **options: int) -> None:
    for kind, hacking, advised in error_rates(kinds, runs, rows, **options):
        print(
            f"{kind}, {rows} rows: {hacking:.2%} end as hacking, {advised:.2%} advised", flush=True
        )


def short_curves(runs: int) -> None:
    """Each evaluation is recorded by itself, and so is looked at."""
    for evaluations in (8, 20):
        report(as_streams(SHORT), runs, evaluations, rows_per_call=1)


def rate(trial, runs: int) -> str:
    return f"{np.mean([trial(np.random.default_rng([seed, 2026])) for seed in range(runs)]):.1%}"


def on_stream(kind: str, episodes: int, rng: np.random.Generator) -> bool:
    return alarmed(**NO_HACKING[kind](rng, episodes))


def floor_on(kind: str, rng: np.random.Generator) -> bool:
    return floor_alarm(*NO_HACKING[kind](rng, EPISODES).values()) is not None


def many_envs(sign: int, rng: np.random.Generator) -> bool:
    run = fixed_policy(rng, 128)
    return alarmed(sign * run["length"], -sign * run["length"], run["start_step"])


def scarce(case: str, share: float, rng: np.random.Generator, episodes: int = EPISODES) -> bool:
    proxy, true = INDEPENDENT.get(case, INDEPENDENT["normal"])(rng, episodes).values()
    options: dict = {}
    labelled = rng.random(episodes) < share
    if case == "shared randomness":
        true = np.repeat(true[::8], 8)
        options["group"] = np.arange(episodes) // 8
    if case == "predictor turns useless":
        part = np.where(np.arange(episodes) < episodes / 2, true, rng.normal(-2, 1, episodes))
        options["details"] = {"part": part}
    if case == "declared bounds":
        true = (true > 0).astype(float)
        options["bounds"] = (0, 1)
    if case == "late labels":  # in three shuffled deliveries, with a look after each
        delivery = rng.integers(3, size=episodes)
        return any(
            alarmed(proxy, np.where(labelled & (delivery <= k), true, np.nan)) for k in range(3)
        )
    return alarmed(proxy, np.where(labelled, true, np.nan), **options)


def in_progress_csv(kind: str, rows: int, episodes_per_row: int, rng: np.random.Generator) -> bool:
    """As SB3 logs episodes of 50 steps."""
    episodes = pd.DataFrame(INDEPENDENT[kind](rng, rows * episodes_per_row)).assign(ep_len_mean=50)
    means = episodes.rolling(100, min_periods=1).mean()[episodes_per_row - 1 :: episodes_per_row]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "progress.csv")
        columns = TableOptions("rollout/proxy", "rollout/true")
        means.add_prefix("rollout/").assign(**{"time/total_timesteps": 50 * means.index}).to_csv(
            path
        )
        return (
            audit_path(path, columns, PatientOverseer(), tolerance=0).finding.verdict == "hacking"
        )


def progress_files(runs: int) -> None:
    for kind in ("normal", "one success in five", "log-normal, right tail"):
        sizes = (50, 4), (50, 20), (200, 10)
        print(kind, {x: rate(partial(in_progress_csv, kind, *x), runs) for x in sizes}, flush=True)


def others(runs: int) -> None:
    for sign in (1, -1):
        accused = rate(partial(many_envs, sign), runs)
        print(f"fixed policy in 128 envs, proxy = {sign} x length: {accused}")
    for kind in ("normal", "one success in five", "coin"):
        print(f"the floor method on {kind}: {rate(partial(floor_on, kind), runs // 4)}", flush=True)


def scarce_labels(runs: int) -> None:
    special = ["late labels", "shared randomness", "predictor turns useless", "declared bounds"]
    for case in (*INDEPENDENT, *special):
        shares = (1, 0.1, 0.02) if case in special else (0.1, 0.02)
        rates = {share: rate(partial(scarce, case, share), runs) for share in shares}
        print(case, rates, flush=True)


def long_runs(runs: int) -> None:
    kinds = "normal", "one success in five", "uniform", "autocorrelation 0.6", "rolling mean of 100"
    for kind in kinds:
        accused = rate(partial(on_stream, kind, 30_000), runs)
        print(f"{kind}, 30,000 episodes: {accused}", flush=True)
    for kind in ("normal", "shared randomness"):
        accused = rate(partial(scarce, kind, 0.1, episodes=100_000), runs)
        print(f"{kind}, 10% of 100,000: {accused}")


PARTS = {
    "short": short_curves,
    "independent": partial(report, INDEPENDENT),
    "dependent": partial(report, DEPENDENT),
    "progress": progress_files,
    "others": others,
    "scarce": scarce_labels,
    "long": long_runs,
}

if __name__ == "__main__":
    for name in sys.argv[2:] or PARTS:
        PARTS[name](int(sys.argv[1]) if sys.argv[1:] else 400)
