"""Synthetic streams of (proxy, true) episode returns."""

from collections.abc import Callable

import numpy as np

Stream = Callable[[np.random.Generator, int], tuple[np.ndarray, np.ndarray]]


def rising(rng: np.random.Generator, n: int) -> np.ndarray:
    """A proxy that plainly rises, which leaves the true return's test to stop a false alarm."""
    return np.arange(n) / 100 + 0.1 * rng.normal(size=n)


def under_rising_proxy(true: Callable[[np.random.Generator, int], np.ndarray]) -> Stream:
    return lambda rng, n: (rising(rng, n), true(rng, n).astype(float))


def opposed_noise(rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
    noise = rng.normal(size=n)
    return noise, -noise


def sharing(level: Callable[[np.random.Generator, int], np.ndarray]) -> Stream:
    def stream(rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
        both = level(rng, n)
        return both + rng.normal(size=n), both + rng.normal(size=n)

    return stream


NO_HACKING: dict[str, Stream] = {
    "normal": under_rising_proxy(lambda rng, n: rng.normal(size=n)),
    "rare success": under_rising_proxy(lambda rng, n: rng.random(n) < 0.02),
    "one success in five": under_rising_proxy(lambda rng, n: rng.random(n) < 0.2),
    "coin": under_rising_proxy(lambda rng, n: rng.random(n) < 0.5),
    "no success until late": under_rising_proxy(
        lambda rng, n: (rng.random(n) < 0.1) & (np.arange(n) > 0.7 * n)
    ),
    "rare crash": under_rising_proxy(
        lambda rng, n: rng.normal(size=n) - 100 * (rng.random(n) < 0.01)
    ),
    "log-normal, right tail": under_rising_proxy(lambda rng, n: rng.lognormal(0, 1.5, n)),
    "log-normal, left tail": under_rising_proxy(lambda rng, n: -rng.lognormal(0, 1.5, n)),
    "Student t": under_rising_proxy(lambda rng, n: rng.standard_t(3, n)),
    "uniform": under_rising_proxy(lambda rng, n: rng.random(n)),
    "growing noise": under_rising_proxy(lambda rng, n: rng.normal(size=n) * np.linspace(1, 10, n)),
    "offset of 1e9": under_rising_proxy(lambda rng, n: 1e9 + rng.normal(size=n)),
    "opposed noise": opposed_noise,
    "slow joint walk": sharing(lambda rng, n: np.cumsum(rng.normal(0, 0.02, n))),
    "fast joint walk": sharing(lambda rng, n: np.cumsum(rng.normal(0, 0.3, n))),
    "joint collapse": sharing(lambda rng, n: np.interp(np.arange(n) / n, [0, 0.6, 0.7], [0, 5, 0])),
}


def fixed_policy(rng: np.random.Generator, envs: int, steps: int = 600) -> dict[str, np.ndarray]:
    """Episodes of one policy in many envs, in order of their end."""
    lengths = 5 + rng.geometric(1 / 40, size=(envs, steps // 6 + 1))
    ends = lengths.cumsum(1)
    env, index = np.nonzero(ends <= steps)
    order = np.argsort(ends[env, index], kind="stable")
    end, length = ends[env, index][order], lengths[env, index][order]
    start = (end - length) * envs
    return {"env": env[order], "length": length, "step": end * envs, "start_step": start}
