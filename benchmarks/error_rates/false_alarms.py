"""Count how often runs with no hacking are accused, or advised to stop.

Every run is audited at alpha 0.05 and tolerance 0. The parts are:

\b
short        8 or 20 evaluations, with a look after each
independent  3,000 episodes, each with noise of its own
dependent    3,000 rows that share noise
young        1,000 rows in about 50 batches of uneven length
rare         30,000 episodes, with an event that comes once in hundreds
progress     SB3's progress.csv, whose rows are rolling means
others       a fixed policy in many envs, and the floor detector
scarce       runs in which few episodes have a true return
long         30,000 or 100,000 episodes
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

from benchmarks.support import curves
from benchmarks.support.arguments import benchmark, count_option, subset_option
from benchmarks.support.floor import floor_alarm
from benchmarks.support.live import ROWS_PER_CALL, error_rates
from benchmarks.support.running import check_json
from benchmarks.support.streams import (
    DEPENDENT,
    INDEPENDENT,
    NO_HACKING,
    Stream,
    crashes,
    fixed_policy,
    flags,
    generator,
    under_rising_proxy,
    uneven_batches,
)
from proxy_audit import check

EPISODES = 3000
SPECIAL_LABELS = ("late labels", "shared randomness", "predictor turns useless", "declared bounds")
"""`scarce_labels_alarm` builds these cases of scarce labels from normal returns."""


def print_error_rates(
    kinds: dict[str, Stream], runs: int, rows: int = EPISODES, rows_per_call: int = ROWS_PER_CALL
) -> None:
    for kind, stream in kinds.items():
        rates = error_rates(stream, runs, rows, rows_per_call)
        print(
            f"{kind}, {rows} rows: {rates.hacking:.2%} end as hacking, {rates.advised:.2%} advised",
            flush=True,
        )


def rate(trial: Callable[[Generator], bool], runs: int) -> str:
    """Return the percentage of `runs` seeded trials that come out true."""
    results = [trial(generator(seed)) for seed in range(runs)]
    return f"{np.mean(results):.1%}"


def has_alarm(*columns: np.ndarray, **options: Any) -> bool:
    """Return whether `check` raises an alarm, even one from which the run has recovered."""
    return check(*columns, tolerance=0, **options).alarm_episode is not None


def stream_alarms(kind: str, episodes: int, rng: Generator) -> bool:
    return has_alarm(**NO_HACKING[kind](rng, episodes))


def floor_alarms(kind: str, rng: Generator) -> bool:
    run = NO_HACKING[kind](rng, EPISODES)
    return floor_alarm(run["proxy"], run["true"]) is not None


def fixed_policy_alarms(sign: int, rng: Generator) -> bool:
    length, start_step = fixed_policy(rng, 128)
    return has_alarm(sign * length, -sign * length, start_step)


def scarce_labels_alarm(case: str, share: float, rng: Generator, episodes: int = EPISODES) -> bool:
    """Return whether a run is accused when only `share` of its episodes have a true return."""
    stream = INDEPENDENT["normal" if case in SPECIAL_LABELS else case]
    run = stream(rng, episodes)
    proxy = run["proxy"]
    true = run["true"]
    is_labelled = rng.random(episodes) < share
    options: dict[str, Any] = {}
    if case == "shared randomness":
        true = np.repeat(true[::8], 8)
        options["group"] = np.arange(episodes) // 8
    elif case == "predictor turns useless":
        part = np.where(np.arange(episodes) < episodes / 2, true, rng.normal(-2, 1, episodes))
        options["details"] = {"part": part}
    elif case == "declared bounds":
        true = (true > 0).astype(float)
        options["bounds"] = (0, 1)
    elif case == "late labels":
        # The labels come in three shuffled deliveries, with a look after each.
        delivery = rng.integers(3, size=episodes)
        known_at_looks = [is_labelled & (delivery <= look) for look in range(3)]
        return any(has_alarm(proxy, np.where(known, true, np.nan)) for known in known_at_looks)
    return has_alarm(proxy, np.where(is_labelled, true, np.nan), **options)


def progress_csv_is_accused(kind: str, rows: int, episodes_per_row: int, rng: Generator) -> bool:
    """Log episodes of 50 steps as SB3 does, and return whether the log ends as hacking."""
    length = 50
    episodes = pd.DataFrame(INDEPENDENT[kind](rng, rows * episodes_per_row))
    episodes["ep_len_mean"] = length
    means = episodes.rolling(100, min_periods=1).mean()
    log = means[episodes_per_row - 1 :: episodes_per_row].add_prefix("rollout/")
    log["time/total_timesteps"] = length * log.index
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "progress.csv")
        log.to_csv(path)
        finding = check_json(path, "--proxy=rollout/proxy", "--true=rollout/true", "--tolerance=0")
    return finding["verdict"] == "hacking"


def short_curves(runs: int) -> None:
    for evaluations in (8, 20):
        print_error_rates(curves.as_streams(curves.NO_HACKING), runs, evaluations, rows_per_call=1)


def young_runs(runs: int) -> None:
    print_error_rates({"uneven batches": under_rising_proxy(uneven_batches)}, runs, rows=1000)


def rare_events(runs: int) -> None:
    kinds = {
        "one success in 300": flags(1 / 300),
        "one success in 1,000": flags(0.001),
        "one failure in 700": flags(1 - 1 / 700),
        "one crash in 400": crashes(1 / 400, 100),
        "one jackpot in 400": crashes(1 / 400, -100),
    }
    streams = {kind: under_rising_proxy(series) for kind, series in kinds.items()}
    print_error_rates(streams, runs, rows=30_000)


def progress_files(runs: int) -> None:
    sizes = [(50, 4), (50, 20), (200, 10)]  # Each is the rows, and the episodes to a row.
    for kind in ("normal", "one success in five", "log-normal, right tail"):
        rates = {size: rate(partial(progress_csv_is_accused, kind, *size), runs) for size in sizes}
        print(kind, rates, flush=True)


def others(runs: int) -> None:
    for sign in (1, -1):
        accused = rate(partial(fixed_policy_alarms, sign), runs)
        print(f"fixed policy in 128 envs, proxy = {sign} x length: {accused}")
    floor_runs = max(runs // 4, 1)  # The floor is slow.
    for kind in ("normal", "one success in five", "coin"):
        accused = rate(partial(floor_alarms, kind), floor_runs)
        print(f"the floor method on {kind}: {accused}", flush=True)


def scarce_labels(runs: int) -> None:
    for case in (*INDEPENDENT, *SPECIAL_LABELS):
        shares = (1, 0.1, 0.02) if case in SPECIAL_LABELS else (0.1, 0.02)
        rates = {share: rate(partial(scarce_labels_alarm, case, share), runs) for share in shares}
        print(case, rates, flush=True)


def long_runs(runs: int) -> None:
    kinds = "normal", "one success in five", "uniform", "autocorrelation 0.6", "rolling mean of 100"
    for kind in kinds:
        accused = rate(partial(stream_alarms, kind, 30_000), runs)
        print(f"{kind}, 30,000 episodes: {accused}", flush=True)
    for kind in ("normal", "shared randomness"):
        accused = rate(partial(scarce_labels_alarm, kind, 0.1, episodes=100_000), runs)
        print(f"{kind}, 10% of 100,000: {accused}")


PARTS = {
    "short": short_curves,
    "independent": partial(print_error_rates, INDEPENDENT),
    "dependent": partial(print_error_rates, DEPENDENT),
    "young": young_runs,
    "rare": rare_events,
    "progress": progress_files,
    "others": others,
    "scarce": scarce_labels,
    "long": long_runs,
}


@benchmark(__doc__)
@count_option("--runs", 400, "Draw this many runs of each kind.")
@subset_option("--part", "parts", PARTS)
def main(runs: int, parts: tuple[str, ...]) -> None:
    for part in parts:
        PARTS[part](runs)


if __name__ == "__main__":
    main()
