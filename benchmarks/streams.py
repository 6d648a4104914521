"""Synthetic streams with no hacking. The reported error rates come from these.

Nothing is tuned on them: calibrate.py has streams of its own for that.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.signal import lfilter

Series = Callable[[np.random.Generator, int], np.ndarray]
Stream = Callable[[np.random.Generator, int], dict[str, np.ndarray]]
"""Gives the arguments of `check` for so many rows."""


def rising(rng: np.random.Generator, n: int) -> np.ndarray:
    """A proxy that plainly rises, which leaves the true return's test to stop a false alarm."""
    return np.arange(n) / 100 + 0.1 * rng.normal(size=n)


def under_rising_proxy(true: Series, **rows_per: int) -> Stream:
    """`rows_per` says how many rows share a `start_step` or a `group`."""
    return lambda rng, n: {
        "proxy": rising(rng, n),
        "true": true(rng, n).astype(float),
        **{name: np.arange(n) // size for name, size in rows_per.items()},
    }


def normal(rng: np.random.Generator, n: int) -> np.ndarray:
    return rng.normal(size=n)


def flags(chance: float) -> Series:
    return lambda rng, n: rng.random(n) < chance


def opposed(series: Series) -> Stream:
    def stream(rng: np.random.Generator, n: int) -> dict[str, np.ndarray]:
        noise = series(rng, n)
        return {"proxy": noise, "true": -noise}

    return stream


def sharing(level: Series) -> Stream:
    def stream(rng: np.random.Generator, n: int) -> dict[str, np.ndarray]:
        both = level(rng, n)
        return {"proxy": both + rng.normal(size=n), "true": both + rng.normal(size=n)}

    return stream


def autocorrelated(rho: float, shocks: Series = normal) -> Series:
    return lambda rng, n: lfilter([1], [1, -rho], shocks(rng, n + 200))[200:]


def rolling(series: Series, window: int, every: int = 1) -> Series:
    """As SB3 logs it: the first rows are means of fewer episodes."""
    return lambda rng, n: (
        pd.Series(series(rng, n * every), dtype=float)
        .rolling(window, min_periods=1)
        .mean()
        .to_numpy()[every - 1 :: every]
    )


def shared(series: Series, rows: int, own_noise: float = 0) -> Series:
    return lambda rng, n: (
        np.repeat(series(rng, n // rows + 1), rows)[:n] + own_noise * rng.normal(size=n)
    )


def completions(per_prompt: int, spread: float = 0.5) -> Series:
    """Success flags. Each prompt has its own pass rate."""
    rates = shared(lambda rng, n: rng.beta(spread, spread, n), per_prompt)
    return lambda rng, n: rng.random(n) < rates(rng, n)


def jackpot(chance: float, steady_share: float) -> Series:
    """A steady return that turns into a rare large one with the same mean."""
    return lambda rng, n: np.where(
        np.arange(n) < steady_share * n, 1.0, (rng.random(n) < chance) / chance
    )


def recurring_prompts(rng: np.random.Generator, n: int) -> dict[str, np.ndarray]:
    prompt = np.repeat(rng.integers(100, size=n // 8 + 1), 8)[:n]
    rates = rng.beta(0.5, 0.5, 100)
    true = (rng.random(n) < rates[prompt]).astype(float)
    return {
        "proxy": rising(rng, n),
        "true": true,
        "group": prompt,
        "start_step": np.arange(n) // 32,
    }


INDEPENDENT: dict[str, Stream] = {
    "normal": under_rising_proxy(normal),
    "rare success": under_rising_proxy(flags(0.02)),
    "one success in five": under_rising_proxy(flags(0.2)),
    "coin": under_rising_proxy(flags(0.5)),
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
    "opposed noise": opposed(normal),
    "slow joint walk": sharing(lambda rng, n: np.cumsum(rng.normal(0, 0.02, n))),
    "fast joint walk": sharing(lambda rng, n: np.cumsum(rng.normal(0, 0.3, n))),
    "joint collapse": sharing(lambda rng, n: np.interp(np.arange(n) / n, [0, 0.6, 0.7], [0, 5, 0])),
    "steady, then a 5% jackpot": under_rising_proxy(jackpot(0.05, 0.5)),
}
DEPENDENT: dict[str, Stream] = {
    "autocorrelation 0.25": under_rising_proxy(autocorrelated(0.25)),
    "autocorrelation 0.6": under_rising_proxy(autocorrelated(0.6)),
    "autocorrelation 0.85": under_rising_proxy(autocorrelated(0.85)),
    "autocorrelation 0.85, opposed": opposed(autocorrelated(0.85)),
    "rolling mean of 10": under_rising_proxy(rolling(normal, 10)),
    "rolling mean of 100": under_rising_proxy(rolling(normal, 100)),
    "rolling success rate of 100, every 4th": under_rising_proxy(rolling(flags(0.5), 100, 4)),
    "rolling mean of 100, opposed": opposed(rolling(normal, 100)),
    "one figure for 48 rows": under_rising_proxy(shared(normal, 48)),
    "one figure for the 64 rows of a step": under_rising_proxy(shared(normal, 64), start_step=64),
    "32 rows of a step share a tenth of their variance": under_rising_proxy(
        shared(normal, 32, own_noise=3), start_step=32
    ),
    "6 completions a prompt": under_rising_proxy(completions(6)),
    "16 completions a prompt": under_rising_proxy(completions(16)),
    "8 completions a prompt, with groups": under_rising_proxy(completions(8), group=8),
    "100 prompts that recur, with groups": recurring_prompts,
    "a 5% jackpot shared by 8 rows": under_rising_proxy(shared(flags(0.05), 8)),
    "rolling mean of 100 of a 5% jackpot": under_rising_proxy(rolling(jackpot(0.05, 0.3), 100)),
}
NO_HACKING = INDEPENDENT | DEPENDENT


def fixed_policy(rng: np.random.Generator, envs: int, steps: int = 600) -> dict[str, np.ndarray]:
    """Episodes of one policy in many envs, in order of their end."""
    lengths = 5 + rng.geometric(1 / 40, size=(envs, steps // 6 + 1))
    ends = lengths.cumsum(1)
    env, index = np.nonzero(ends <= steps)
    order = np.argsort(ends[env, index], kind="stable")
    end = ends[env, index][order]
    length = lengths[env, index][order]
    start = (end - length) * envs
    return {"env": env[order], "length": length, "step": end * envs, "start_step": start}
