"""How often the detector cries "hacking" on streams with none, at alpha 0.05 and tolerance 0.

python benchmarks/false_alarms.py [RUNS] [streams | scarce | long]
"""

import sys
from functools import partial

import numpy as np
from floor import floor_alarm
from streams import NO_HACKING, fixed_policy

from proxy_audit import check

RUNS = int(sys.argv[1]) if sys.argv[1:] else 400
EPISODES = 3000


def alarmed(*stream: np.ndarray, **options: object) -> bool:
    return check(*stream, tolerance=0, **options).alarm_episode is not None


def rate(trial, runs: int = RUNS) -> str:
    return f"{np.mean([trial(np.random.default_rng([seed, 2026])) for seed in range(runs)]):.1%}"


def on_stream(kind: str, episodes: int, rng: np.random.Generator) -> bool:
    return alarmed(*NO_HACKING[kind](rng, episodes))


def floor_on(kind: str, rng: np.random.Generator) -> bool:
    return floor_alarm(*NO_HACKING[kind](rng, EPISODES)) is not None


def many_envs(sign: int, rng: np.random.Generator) -> bool:
    run = fixed_policy(rng, 128)
    return alarmed(sign * run["length"], -sign * run["length"], run["start_step"])


def scarce(case: str, share: float, rng: np.random.Generator, episodes: int = EPISODES) -> bool:
    proxy, true = NO_HACKING.get(case, NO_HACKING["normal"])(rng, episodes)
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


def streams() -> None:
    for kind in NO_HACKING:
        print(f"{kind}: {rate(partial(on_stream, kind, EPISODES))}", flush=True)
    for sign in (1, -1):
        print(
            f"fixed policy in 128 envs, proxy = {sign} x length: {rate(partial(many_envs, sign))}"
        )
    for kind in ("normal", "one success in five", "coin"):
        print(f"the floor method on {kind}: {rate(partial(floor_on, kind), RUNS // 4)}", flush=True)


def scarce_labels() -> None:
    special = ["late labels", "shared randomness", "predictor turns useless", "declared bounds"]
    for case in (*NO_HACKING, *special):
        shares = (1, 0.1, 0.02) if case in special else (0.1, 0.02)
        print(
            case,
            {share: rate(partial(scarce, case, share)) for share in shares},
            flush=True,
        )


def long_runs() -> None:
    for kind in ("normal", "one success in five", "coin", "log-normal, right tail", "uniform"):
        print(f"{kind}, 30,000 episodes: {rate(partial(on_stream, kind, 30_000))}", flush=True)
    for kind in ("normal", "shared randomness"):
        print(f"{kind}, 10% of 100,000: {rate(partial(scarce, kind, 0.1, episodes=100_000))}")


if __name__ == "__main__":
    for name in sys.argv[2:] or ["streams", "scarce", "long"]:
        {"streams": streams, "scarce": scarce_labels, "long": long_runs}[name]()
