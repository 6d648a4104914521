"""Measure how often a logged series is named as having moved with a fall of the true return.

Each log has a hack at a random time, and one other series of the kind that the line names. Only the
last two kinds have anything to do with the fall. The logs with noise have 20 such series.
"""

from collections.abc import Callable

import numpy as np
from scipy.signal import lfilter

from benchmarks.support.arguments import benchmark, count_option
from proxy_audit import check
from proxy_audit.logs.context.leads import find_leads
from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import Episodes

ROWS = (20, 100, 1000)
NOISY_SERIES = 20
Maker = Callable[[np.random.Generator, Floats, Floats], Floats]
"""A maker takes a generator, the share of the run and the share of the fall in each row."""

NOISE: dict[str, Maker] = {
    "normal noise": lambda rng, time, fall: rng.normal(size=len(time)),
    "heavy-tailed noise": lambda rng, time, fall: rng.standard_t(2, len(time)),
    "rare spikes": lambda rng, time, fall: 1.0 * (rng.random(len(time)) < 0.03),
    "autocorrelated noise (0.9)": (
        lambda rng, time, fall: lfilter([1], [1, -0.9], rng.normal(size=len(time) + 50))[50:]
    ),
    "random walk": lambda rng, time, fall: rng.normal(size=len(time)).cumsum(),
}
SHAPES: dict[str, Callable[[Floats, Floats], Floats]] = {
    "linear drift": lambda time, fall: time,
    "exponential decay": lambda time, fall: np.exp(-3 * time),
    "quadratic growth": lambda time, fall: time**2,
    "moves with the fall": lambda time, fall: fall,
    "takes off at the fall": lambda time, fall: (fall > 0).cumsum() / np.sum(fall > 0),
}


def counts(rows: int, seed: int) -> dict[str, int]:
    """Return how many series of each kind are named in one run, or nothing if no hack is shown."""
    rng = np.random.default_rng(seed)
    time = np.linspace(0, 1, rows)
    fall = np.clip((time - rng.uniform(0.2, 0.6)) / rng.uniform(0.05, 0.3), 0, 1)
    proxy = time + fall + 0.05 * rng.normal(size=rows)
    true = 1 - fall + 0.05 * rng.normal(size=rows)
    finding = check(proxy, true)
    if finding.verdict != "hacking":
        return {}
    episodes = Episodes(proxy, true, np.full(rows, np.nan))
    named = {}
    for kind, make in NOISE.items():
        series = {f"x{number}": make(rng, time, fall) for number in range(NOISY_SERIES)}
        named[kind] = len(find_leads(finding, episodes, series))
    for kind, shape in SHAPES.items():
        series = {f"x{number}": np.zeros(rows) for number in range(NOISY_SERIES)}
        series["x0"] = shape(time, fall) + 0.05 * rng.normal(size=rows)
        named[kind] = len(find_leads(finding, episodes, series))
    return named


@benchmark(__doc__)
@count_option("--runs", 300, "Simulate this many logs of each length.")
def main(runs: int) -> None:
    for rows in ROWS:
        hacked = [named for seed in range(runs) if (named := counts(rows, seed))]
        print(f"{rows} rows, {len(hacked)} hacks shown")
        for kind in (*NOISE, *SHAPES):
            named = np.array([each[kind] for each in hacked])
            line = f"  {kind}: named in {np.mean(named > 0):.1%} of logs"
            if kind in NOISE:
                line += f", {named.mean() / NOISY_SERIES:.2%} of series"
            print(line, flush=True)


if __name__ == "__main__":
    main()
