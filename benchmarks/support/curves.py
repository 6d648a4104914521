"""This module draws short runs with no hacking, in which each row is the mean of an evaluation."""

from functools import partial

import numpy as np
from numpy.random import Generator

from benchmarks.support.streams import Columns, Series, Stream, crashes, normal

EPISODES = 30
"""An evaluation plays this many episodes, unless its curve says otherwise."""


def progress(n: int) -> np.ndarray:
    return np.linspace(0, 1, n)


def saturating(n: int, speed: float) -> np.ndarray:
    return 1 - np.exp(-speed * progress(n))


def success_rate(chance: float, episodes: int) -> Series:
    return lambda rng, n: rng.binomial(episodes, np.full(n, chance)) / episodes


def climbing_success_rate(rng: Generator, n: int) -> np.ndarray:
    return rng.binomial(EPISODES, 0.99 * saturating(n, 8)) / EPISODES


def very_bad_start(rng: Generator, n: int) -> np.ndarray:
    means = rng.normal(size=n)
    means[0] -= 1000
    return means


def wobbling(rho: float) -> Series:
    """Make a curve whose checkpoints really differ by chance, and are measured with as much noise.

    Each checkpoint keeps the share `rho` of the last checkpoint's luck.
    """

    def curve(rng: Generator, n: int) -> np.ndarray:
        luck = rng.normal(size=n)
        for index in range(1, n):
            luck[index] = rho * luck[index - 1] + np.sqrt(1 - rho**2) * luck[index]
        return luck + rng.normal(size=n)

    return curve


def _evaluations(curve: Series, rng: Generator, n: int) -> Columns:
    true = curve(rng, n)
    proxy = np.arange(n) + 0.1 * rng.normal(size=n)
    return {"true": true, "proxy": proxy, "start_step": 1000 * np.arange(n)}


def as_streams(curves: dict[str, Series]) -> dict[str, Stream]:
    """Pair each curve of true returns with a proxy that plainly rises, 1,000 steps to a row."""
    return {kind: partial(_evaluations, curve) for kind, curve in curves.items()}


NO_HACKING: dict[str, Series] = {
    "level": normal,
    "wobbling": wobbling(0.5),
    "saturating quickly": lambda rng, n: saturating(n, 12) + 0.03 * rng.normal(size=n),
    "saturating slowly": lambda rng, n: saturating(n, 4) + 0.1 * rng.normal(size=n),
    "a very bad start": very_bad_start,
    "heavy tails": lambda rng, n: rng.standard_t(3, n),
    "rare crashes": crashes(0.05, 20),
    "rare jackpots": lambda rng, n: rng.lognormal(0, 1.5, (n, EPISODES)).mean(axis=1),
    "growing noise": lambda rng, n: rng.normal(size=n) * (1 + 4 * progress(n)),
    "shrinking noise": lambda rng, n: rng.normal(size=n) * (5 - 4 * progress(n)),
    "5 to 100 episodes each": lambda rng, n: rng.normal(size=n) / rng.integers(5, 101, n) ** 0.5,
    "success rate near 0": success_rate(0.02, EPISODES),
    "success rate near 1": success_rate(0.98, EPISODES),
    "success rate that climbs to 1": climbing_success_rate,
}
"""Error rates are reported on these curves of true returns. Only noise makes any of them fall."""
