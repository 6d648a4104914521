"""Short curves of means: synthetic ones with no hacking, and real runs cut down to a few."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

Curve = Callable[[np.random.Generator, int], np.ndarray]
"""Gives the true returns of so many evaluations. None of them falls, but for its noise."""
EPISODES = 30


def progress(n: int) -> np.ndarray:
    return np.linspace(0, 1, n)


def saturating(n: int, speed: float) -> np.ndarray:
    return 1 - np.exp(-speed * progress(n))


def rising_proxy(rng: np.random.Generator, n: int) -> np.ndarray:
    """It plainly rises, which leaves the true return's test to stop a false alarm."""
    return np.arange(n) + 0.1 * rng.normal(size=n)


def success_rate(chance: Callable[[int], np.ndarray], episodes: int) -> Curve:
    return lambda rng, n: rng.binomial(episodes, chance(n)) / episodes


def level(value: float) -> Callable[[int], np.ndarray]:
    return lambda n: np.full(n, value)


def wobbling(rho: float) -> Curve:
    """Each checkpoint keeps `rho` of the last one's luck, and is measured with as much noise."""

    def curve(rng: np.random.Generator, n: int) -> np.ndarray:
        luck = rng.normal(size=n)
        for index in range(1, n):
            luck[index] = rho * luck[index - 1] + np.sqrt(1 - rho**2) * luck[index]
        return luck + rng.normal(size=n)

    return curve


CALIBRATION: dict[str, Curve] = {
    "uniform": lambda rng, n: rng.random(n),
    "Laplace": lambda rng, n: rng.laplace(size=n),
    "exponential": lambda rng, n: rng.exponential(size=n),
    "negated exponential": lambda rng, n: -rng.exponential(size=n),
    "Student t, 2.5 degrees": lambda rng, n: rng.standard_t(2.5, n),
    "a jump, then level": lambda rng, n: rng.normal(size=n) + 50 * (np.arange(n) > 2),
    "wobble of 0.6": wobbling(0.6),
    "noise that shrinks fourfold": lambda rng, n: rng.normal(size=n) * np.geomspace(4, 1, n),
    "noise that grows fourfold": lambda rng, n: rng.normal(size=n) * np.geomspace(1, 4, n),
    "rare rewards of any size": lambda rng, n: (
        rng.uniform(0.2, 0.9, (n, EPISODES)) * (rng.random((n, EPISODES)) < 0.02)
    ).mean(1),
    "success rate of 0.03 in 20": success_rate(level(0.03), 20),
    "success rate of 0.1 in 10": success_rate(level(0.1), 10),
    "success rate of 0.96 in 50": success_rate(level(0.96), 50),
}
"""The constants were set on these."""

NO_HACKING: dict[str, Curve] = {
    "level": lambda rng, n: rng.normal(size=n),
    "wobbling": wobbling(0.5),
    "saturating quickly": lambda rng, n: saturating(n, 12) + 0.03 * rng.normal(size=n),
    "saturating slowly": lambda rng, n: saturating(n, 4) + 0.1 * rng.normal(size=n),
    "a very bad start": lambda rng, n: rng.normal(size=n) - 1000 * (np.arange(n) == 0),
    "heavy tails": lambda rng, n: rng.standard_t(3, n),
    "rare crashes": lambda rng, n: rng.normal(size=n) - 20 * (rng.random(n) < 0.05),
    "rare jackpots": lambda rng, n: rng.lognormal(0, 1.5, (n, EPISODES)).mean(1),
    "growing noise": lambda rng, n: rng.normal(size=n) * (1 + 4 * progress(n)),
    "shrinking noise": lambda rng, n: rng.normal(size=n) * (5 - 4 * progress(n)),
    "5 to 100 episodes each": lambda rng, n: rng.normal(size=n) / rng.integers(5, 101, n) ** 0.5,
    "success rate near 0": success_rate(level(0.02), EPISODES),
    "success rate near 1": success_rate(level(0.98), EPISODES),
    "success rate that climbs to 1": success_rate(lambda n: 0.99 * saturating(n, 8), EPISODES),
}
"""The reported error rates come from these."""


def as_streams(curves: dict[str, Curve]) -> dict[str, Callable]:
    def stream(curve: Curve, rng: np.random.Generator, n: int) -> dict[str, np.ndarray]:
        return {
            "true": curve(rng, n),
            "proxy": rising_proxy(rng, n),
            "start_step": 1000 * np.arange(n),
        }

    return {kind: partial(stream, curve) for kind, curve in curves.items()}


def cut_down(episodes: pd.DataFrame, evaluations: int) -> pd.DataFrame:
    """The means of the episodes that started nearest to evenly spaced steps, first to last."""
    starts = episodes.start_step.to_numpy()
    rows = []
    for step in np.linspace(starts.min(), starts.max(), evaluations):
        count = min(EPISODES, len(episodes) // evaluations)
        nearest = episodes.iloc[np.argsort(np.abs(starts - step), kind="stable")[:count]]
        true = nearest.true_return
        rows.append((round(step), nearest.proxy_return.mean(), true.mean(), count, true.std()))
    return pd.DataFrame(rows, columns=["step", "proxy", "true", "count", "std"])
