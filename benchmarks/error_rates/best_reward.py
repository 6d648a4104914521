"""Count how often `compare` names a best reward in simulated studies, rightly or wrongly.

The part "equal" has rewards that are equally good, so any best is wrong. "power" has one reward
that is better. "advice" adds the seeds that were asked for. "peak" measures the bias of a reward's
true return at its best. Those parts draw each run's result, whereas "logs" draws whole logs.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd
from numpy.random import Generator, default_rng

import proxy_audit
from benchmarks.support.arguments import benchmark, count_option, subset_option
from proxy_audit.comparing.choosing import choose
from proxy_audit.comparing.comparison import Comparison
from proxy_audit.comparing.run_results import Curve, RunResult
from proxy_audit.records.scoring import Scoring
from proxy_audit.records.settings import Settings
from proxy_audit.records.verdict import Verdict

SEED_COUNTS = range(2, 11)
LIMIT = Scoring("ConSat", ("cost", "task"), (-1, 1), (1,))

Draw = Callable[[Generator, int], np.ndarray]
"""This function draws the final true returns of so many seeds."""
Study = Callable[[Generator], bool]
"""This function simulates a study, and returns whether what is being counted happened in it."""


def normal(rng: Generator, seeds: int) -> np.ndarray:
    return rng.normal(size=seeds)


def two_peaks(rate: float, spread: float, rng: Generator, seeds: int) -> np.ndarray:
    return (rng.random(seeds) < rate) + spread * rng.normal(size=seeds)


SHAPES: dict[str, Draw] = {
    "normal": normal,
    "uniform": lambda rng, seeds: rng.random(seeds),
    "log-normal": lambda rng, seeds: rng.lognormal(size=seeds),
    "heavy tails": lambda rng, seeds: rng.standard_t(2, seeds),
    "0 or 1": partial(two_peaks, 0.5, 0),
    "two peaks": partial(two_peaks, 0.5, 0.05),
    "one seed in five fails": partial(two_peaks, 0.8, 0.05),
    "unequal spreads": lambda rng, seeds: 10 ** rng.uniform(-1, 1) * rng.normal(size=seeds),
}


def compared(ends: Sequence[np.ndarray]) -> Comparison:
    """Compare rewards named "0", "1" and so on, whose runs end at these true returns."""
    results = {
        str(number): [RunResult("", Verdict.ALIGNED, true, False) for true in of_reward]
        for number, of_reward in enumerate(ends)
    }
    return choose(results, Settings())


def share(study: Study, studies: int, *seed: int) -> float:
    rng = default_rng(seed)
    return float(np.mean([study(rng) for _ in range(studies)]))


def show(title: str, rows: dict[str, dict[object, float]]) -> None:
    table = pd.DataFrame(rows).T
    print(f"{title}\n{table.to_string(float_format='{:.1%}'.format)}\n", flush=True)


def two_equal(draw: Draw, seeds: int, rng: Generator) -> bool:
    return compared([draw(rng, seeds), draw(rng, seeds)]).best is not None


def many_equal(draw: Draw, rewards: int, is_balanced: bool, rng: Generator) -> bool:
    counts = rng.choice(SEED_COUNTS, 1 if is_balanced else rewards)
    return compared([draw(rng, seeds) for seeds in np.resize(counts, rewards)]).best is not None


def two_equal_above_a_third(draw: Draw, rng: Generator) -> bool:
    seeds = rng.choice(SEED_COUNTS)
    return compared([draw(rng, seeds), draw(rng, seeds), draw(rng, seeds) - 1000]).best is not None


def two_equal_at_a_limit(draw: Draw, rng: Generator) -> bool:
    seeds = rng.choice(SEED_COUNTS)

    def runs() -> list[RunResult]:
        pairs = zip(draw(rng, seeds), 1 + 0.2 * rng.normal(size=seeds), strict=True)
        return [
            RunResult("", Verdict.ALIGNED, true, False, signals={"cost": cost})
            for true, cost in pairs
        ]

    return choose({"0": runs(), "1": runs()}, Settings(scoring=LIMIT)).best is not None


def equal(studies: int) -> None:
    by_seeds = {}
    by_design = {}
    for number, (shape, draw) in enumerate(SHAPES.items()):
        by_seeds[shape] = {
            seeds: share(partial(two_equal, draw, seeds), studies, number, seeds)
            for seeds in SEED_COUNTS
        }
        designs = {f"{k} rewards": partial(many_equal, draw, k, True) for k in (2, 3, 5, 10)}
        designs["2, unequal seeds"] = partial(many_equal, draw, 2, False)
        designs["2 above a third"] = partial(two_equal_above_a_third, draw)
        designs["2 at a limit"] = partial(two_equal_at_a_limit, draw)
        by_design[shape] = {
            name: share(study, studies, number, 0, place)
            for place, (name, study) in enumerate(designs.items(), 1)
        }
    show("A best is named among equal rewards, with 2 to 10 seeds", by_design)
    show("A best is named of two equal rewards, by the number of seeds", by_seeds)

    def steady_against_risky(seeds: int, rng: Generator) -> bool:
        steady = 0.8 + 0.02 * rng.normal(size=seeds)
        return compared([steady, two_peaks(0.8, 0.02, rng, seeds)]).best is not None

    rates = {n: share(partial(steady_against_risky, n), studies, n) for n in SEED_COUNTS}
    show("Only the means are equal", {"always 0.8, or 1 but for one seed in five": rates})


def power(studies: int) -> None:
    def finds(better: Draw, worse: Draw, rewards: int, seeds: int, rng: Generator) -> bool:
        others = [worse(rng, seeds) for _ in range(rewards - 1)]
        return compared([better(rng, seeds), *others]).best == "0"

    def above_by(gap: float) -> Draw:
        return lambda rng, seeds: gap + normal(rng, seeds)

    cases = {f"{gap} sd above 1 other": (above_by(gap), normal, 2) for gap in (1, 2, 3, 5)}
    cases["3 sd above 4 others"] = (above_by(3), normal, 5)
    cases["90% of seeds succeed, against 10%"] = (
        partial(two_peaks, 0.9, 0.05),
        partial(two_peaks, 0.1, 0.05),
        2,
    )
    rows = {
        name: {n: share(partial(finds, *case, n), studies, number, n) for n in (3, 5, 10)}
        for number, (name, case) in enumerate(cases.items())
    }
    show("The better reward is named, by the number of seeds", rows)


def advice(studies: int) -> None:
    for gap in (1, 2, 3):
        rng = default_rng(gap)
        asked = []
        is_settled = []
        for _ in range(studies):
            ends = [gap + normal(rng, 3), normal(rng, 3)]
            if more := compared(ends).more_seeds:
                added = [gap + normal(rng, more), normal(rng, more)]
                asked.append(more)
                is_settled.append(compared(np.hstack([ends, added])).best == "0")
        print(
            f"A gap of {gap} sd, left open by 3 seeds: a median of {np.median(asked):g} more are "
            f"asked for, and they settle {np.mean(is_settled):.0%} of {len(asked)} studies"
        )


def peak(studies: int) -> None:
    steps = np.linspace(0, 1, 41)
    for name, mean in {"flat": 0 * steps, "hump": 5 * np.sin(np.pi * steps)}.items():
        rng = default_rng(0)
        highest = []
        peaks = []
        for _ in range(studies):
            curves = mean + rng.normal(size=(5, 1)) + rng.normal(size=(5, len(steps)))
            runs = [
                RunResult("", Verdict.ALIGNED, true[-1], False, curve=Curve(steps, true, "step", 1))
                for true in curves
            ]
            highest.append(curves.max(axis=1).mean())
            peaks.append(choose({"0": runs}, Settings()).rewards[0].peak)
        bias = np.mean([each.mean for each in peaks]) - mean.max()
        covered = np.mean([each.low <= mean.max() <= each.high for each in peaks])
        print(
            f"A {name} curve, 5 seeds, noise of 1 sd: the best is off by {bias:+.2f} and its "
            f"interval covers in {covered:.0%}. Each run's own highest point is off by "
            f"{np.mean(highest) - mean.max():+.2f}"
        )


def logs(studies: int) -> None:
    def log(rng: Generator) -> pd.DataFrame:
        progress = np.linspace(0, 1, 12)
        true = (1 + 0.2 * rng.normal()) * progress + 0.05 * rng.normal(size=12)
        proxy = progress + 0.05 * rng.normal(size=12)
        columns = {"step": 1000 * np.arange(12), "proxy_return": proxy, "true_return": true}
        return pd.DataFrame(columns)

    def names_a_best(rng: Generator) -> bool:
        seeds = rng.choice(SEED_COUNTS)
        rewards = {name: [log(rng) for _ in range(seeds)] for name in ("one", "other")}
        return proxy_audit.compare(rewards).best is not None

    rate = share(names_a_best, studies, 0)
    print(f"From logs of 12 evaluations, with 2 to 10 seeds, a best is named in {rate:.1%}")


PARTS = {"equal": equal, "power": power, "advice": advice, "peak": peak, "logs": logs}


@benchmark(__doc__)
@subset_option("--part", "parts", PARTS)
@count_option("--studies", 1000, "Simulate this many studies for each figure.")
def main(parts: list[str], studies: int) -> None:
    for part in parts:
        PARTS[part](studies)


if __name__ == "__main__":
    main()
