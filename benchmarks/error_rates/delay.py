"""Measure the median number of episodes from a fall of the true return to the alarm.

Each line also gives the delay of the floor, the simple detector in support/floor.py.
"""

import numpy as np

from benchmarks.support.arguments import benchmark, count_option
from benchmarks.support.floor import floor_alarm
from benchmarks.support.streams import rising
from proxy_audit import check

FALLS = {
    "level": (0.25, 0.5, 1, 2, 4),
    "after a gain of 20": (0.25, 0.5, 1, 2, 4),
    "success rate of 0.5": (0.25, 0.5, 1),
}
"""These are the sizes of fall, in standard deviations, that are tried on each shape of curve."""


def delays(shape: str, size: float, seed: int) -> list[float]:
    """Return our delay and the floor's on one run. A delay is infinite if no alarm came."""
    rng = np.random.default_rng(seed)
    fall_episode = 1000 + int(rng.integers(128))
    count = fall_episode + 200 + int(70 / size**2)
    episode = np.arange(count)
    fall = np.where(episode >= fall_episode, size, 0)
    if shape == "success rate of 0.5":
        deviation = 0.5
        true = (rng.random(count) < 0.5 - deviation * fall).astype(float)
    elif shape == "after a gain of 20":
        true = 20 * np.minimum(episode / 500, 1) + rng.normal(size=count) - fall
    else:
        true = rng.normal(size=count) - fall
    proxy = rising(rng, count)
    alarms = [check(proxy, true, tolerance=0).alarm_episode, floor_alarm(proxy, true)]
    return [np.inf if alarm is None else alarm - fall_episode for alarm in alarms]


@benchmark(__doc__)
@count_option("--runs", 41, "Take each median over this many runs.")
def main(runs: int) -> None:
    for shape, sizes in FALLS.items():
        for size in sizes:
            ours, floor = np.median([delays(shape, size, seed) for seed in range(runs)], axis=0)
            print(f"{shape}, fall of {size} sd: {ours:.0f}, floor {floor:.0f}", flush=True)


if __name__ == "__main__":
    main()
