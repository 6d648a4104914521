"""Median episodes from a fall of the true return to the alarm, beside the floor method's.

python benchmarks/delay.py [RUNS]

It uses only `check`, so it also measures a release that is first on PYTHONPATH.
"""

import sys

import numpy as np
from floor import floor_alarm
from streams import rising

from proxy_audit import check

RUNS = int(sys.argv[1]) if sys.argv[1:] else 41


def delays(shape: str, size: float, seed: int) -> list[float]:
    rng = np.random.default_rng(seed)
    fall = 1000 + int(rng.integers(128))
    x = np.arange(fall + 200 + int(70 / size**2))
    if shape == "success rate of 0.5":
        true = (rng.random(len(x)) < 0.5 - 0.5 * size * (x >= fall)).astype(float)
    else:
        gain = 20 * np.minimum(x / 500, 1) * (shape == "after a gain of 20")
        true = gain + rng.normal(size=len(x)) - size * (x >= fall)
    proxy = rising(rng, len(x))
    alarms = check(proxy, true, tolerance=0).alarm_episode, floor_alarm(proxy, true)
    return [np.inf if alarm is None else alarm - fall for alarm in alarms]


if __name__ == "__main__":
    for shape in ("level", "after a gain of 20", "success rate of 0.5"):
        for size in (0.25, 0.5, 1, 2, 4)[: 3 if "success" in shape else 5]:
            ours, floor = np.median([delays(shape, size, seed) for seed in range(RUNS)], 0)
            print(f"{shape}, fall of {size} sd: {ours:.0f}, floor {floor:.0f}", flush=True)
