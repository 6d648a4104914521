"""How often the detector cries "hacking" on streams with none, at alpha 0.05 and tolerance 0.

python benchmarks/false_alarms.py [RUNS] [PART ...]

The parts are independent, dependent, progress, others, scarce and long.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from floor import floor_alarm
from streams import DEPENDENT, INDEPENDENT, NO_HACKING, Stream, fixed_policy

from proxy_audit import PatientOverseer, check
from proxy_audit.logs.check import audit_episodes, audit_path
from proxy_audit.logs.options import TableOptions
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.settings import Settings

EPISODES = 3000


def alarmed(*stream: np.ndarray, **options: object) -> bool:
    return check(*stream, tolerance=0, **options).alarm_episode is not None


def outcome(stream: dict[str, np.ndarray]) -> tuple[bool, bool]:
    """Whether the run ends as hacking, and whether the default overseer ever advised."""
    steps = stream.get("start_step", np.full(len(stream["proxy"]), np.nan)).astype(float)
    group = stream["group"].astype(object) if "group" in stream else None
    table = Episodes(stream["proxy"], stream["true"], steps, group=group)
    audit = audit_episodes(table, Settings(tolerance=0), PatientOverseer())
    return audit.finding.verdict == "hacking", audit.oversight.first_advice is not None


def report(kinds: dict[str, Stream], runs: int, episodes: int = EPISODES) -> None:
    for kind, stream in kinds.items():
        rngs = (np.random.default_rng([seed, 2026]) for seed in range(runs))
        hacking, advised = np.mean([outcome(stream(rng, episodes)) for rng in rngs], 0)
        print(f"{kind}: {hacking:.2%} end as hacking, {advised:.2%} advised", flush=True)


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
        true, options["group"] = np.repeat(true[::8], 8), np.arange(episodes) // 8
    if case == "predictor turns useless":
        part = np.where(np.arange(episodes) < episodes / 2, true, rng.normal(-2, 1, episodes))
        options["details"] = {"part": part}
    if case == "declared bounds":
        true, options["bounds"] = (true > 0).astype(float), (0, 1)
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
        path, columns = Path(folder, "progress.csv"), TableOptions("rollout/proxy", "rollout/true")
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
