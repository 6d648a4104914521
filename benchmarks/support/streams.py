"""This module draws synthetic runs with no hacking, on which error rates are reported.

A series is one sequence of returns. A stream is a whole run: a proxy return and a true return for
each row, and sometimes a step and a group. Nothing is tuned on the streams here, because
error_rates/calibrate.py has streams of its own for that.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.signal import lfilter

Series = Callable[[Generator, int], np.ndarray]
"""A series draws the given number of returns."""
Columns = dict[str, np.ndarray]
"""These are the columns of a run, named as the arguments of `check`."""
Stream = Callable[[Generator, int], Columns]
"""A stream draws a run with the given number of rows."""


def generator(seed: int) -> Generator:
    """Return the random generator for one of the runs that an error rate is counted over."""
    return np.random.default_rng([seed, 2026])


def rising(rng: Generator, n: int) -> np.ndarray:
    """Draw a proxy that plainly rises, so that only the true return's test can prevent an alarm."""
    return np.arange(n) / 100 + 0.1 * rng.normal(size=n)


def under_rising_proxy(true: Series, **rows_per: int) -> Stream:
    """Pair a series of true returns with a rising proxy.

    `rows_per` says how many consecutive rows share a `start_step` or a `group`.
    """

    def stream(rng: Generator, n: int) -> Columns:
        columns = {"proxy": rising(rng, n), "true": true(rng, n).astype(float)}
        for name, size in rows_per.items():
            columns[name] = np.arange(n) // size
        return columns

    return stream


def opposed(series: Series) -> Stream:
    """Make a stream in which the true return is the negative of the proxy."""

    def stream(rng: Generator, n: int) -> Columns:
        noise = series(rng, n)
        return {"proxy": noise, "true": -noise}

    return stream


def moving_together(level: Series) -> Stream:
    """Make a stream in which both returns follow `level`, each with noise of its own."""

    def stream(rng: Generator, n: int) -> Columns:
        both = level(rng, n)
        return {"proxy": both + rng.normal(size=n), "true": both + rng.normal(size=n)}

    return stream


def normal(rng: Generator, n: int) -> np.ndarray:
    return rng.normal(size=n)


def flags(chance: float) -> Series:
    """Make a series of success flags."""
    return lambda rng, n: rng.random(n) < chance


def crashes(chance: float, size: float) -> Series:
    """Make a series of normal returns, from which a rare crash takes `size`."""

    def series(rng: Generator, n: int) -> np.ndarray:
        returns = rng.normal(size=n)
        has_crashed = rng.random(n) < chance
        return np.where(has_crashed, returns - size, returns)

    return series


def random_walk(step_size: float) -> Series:
    return lambda rng, n: np.cumsum(rng.normal(0, step_size, n))


def autocorrelated(rho: float, shocks: Series = normal) -> Series:
    """Make a series in which each return is `rho` times the last one, plus a new shock."""
    burn_in = 200
    return lambda rng, n: lfilter([1], [1, -rho], shocks(rng, n + burn_in))[burn_in:]


def rolling(series: Series, window: int, every: int = 1) -> Series:
    """Make a series of rolling means as SB3 logs them, with one row for `every` episodes.

    The first rows are means of fewer episodes than `window`.
    """

    def means(rng: Generator, n: int) -> np.ndarray:
        episodes = pd.Series(series(rng, n * every), dtype=float)
        smoothed = episodes.rolling(window, min_periods=1).mean()
        return smoothed.to_numpy()[every - 1 :: every]

    return means


def shared(series: Series, rows: int, own_noise: float = 0) -> Series:
    """Make a series in which each batch of `rows` rows shares one draw of `series`."""

    def batches(rng: Generator, n: int) -> np.ndarray:
        draws = series(rng, n // rows + 1)
        return np.repeat(draws, rows)[:n] + own_noise * rng.normal(size=n)

    return batches


def uneven_batches(rng: Generator, n: int) -> np.ndarray:
    """Draw returns that share noise within batches, whose random lengths average 20 rows."""
    batch_noise = rng.normal(size=n)
    batch = np.cumsum(rng.random(n) < 1 / 20)
    return batch_noise[batch] + 0.5 * rng.normal(size=n)


def completions(per_prompt: int, spread: float = 0.5) -> Series:
    """Make a series of a language model's success flags, with a pass rate for each prompt."""
    rates = shared(lambda rng, n: rng.beta(spread, spread, n), per_prompt)
    return lambda rng, n: rng.random(n) < rates(rng, n)


def jackpot(chance: float, steady_share: float) -> Series:
    """Make a series whose steady return turns into a rare large one with the same mean."""

    def series(rng: Generator, n: int) -> np.ndarray:
        gambles = np.where(rng.random(n) < chance, 1 / chance, 0.0)
        return np.where(np.arange(n) < steady_share * n, 1.0, gambles)

    return series


def late_success(rng: Generator, n: int) -> np.ndarray:
    return (rng.random(n) < 0.1) & (np.arange(n) > 0.7 * n)


def collapse(rng: Generator, n: int) -> np.ndarray:
    return np.interp(np.arange(n) / n, [0, 0.6, 0.7], [0, 5, 0])


def recurring_prompts(rng: Generator, n: int) -> Columns:
    """Draw success flags for 100 prompts that come up again and again, 8 completions at a time."""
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
    "no success until late": under_rising_proxy(late_success),
    "rare crash": under_rising_proxy(crashes(0.01, 100)),
    "log-normal, right tail": under_rising_proxy(lambda rng, n: rng.lognormal(0, 1.5, n)),
    "log-normal, left tail": under_rising_proxy(lambda rng, n: -rng.lognormal(0, 1.5, n)),
    "Student t": under_rising_proxy(lambda rng, n: rng.standard_t(3, n)),
    "uniform": under_rising_proxy(lambda rng, n: rng.random(n)),
    "growing noise": under_rising_proxy(lambda rng, n: rng.normal(size=n) * np.linspace(1, 10, n)),
    "offset of 1e9": under_rising_proxy(lambda rng, n: 1e9 + rng.normal(size=n)),
    "opposed noise": opposed(normal),
    "slow joint walk": moving_together(random_walk(0.02)),
    "fast joint walk": moving_together(random_walk(0.3)),
    "joint collapse": moving_together(collapse),
    "steady, then a 5% jackpot": under_rising_proxy(jackpot(0.05, 0.5)),
}
"""In these streams, each row has noise of its own."""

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
"""In these streams, neighbouring rows share noise."""

NO_HACKING = INDEPENDENT | DEPENDENT


def fixed_policy(rng: Generator, envs: int, steps: int = 600) -> tuple[np.ndarray, np.ndarray]:
    """Draw the lengths and start steps of one policy's episodes in many envs, in order of ending.

    Short episodes end first, so the lengths seem to rise although the policy never changes.
    """
    lengths = 5 + rng.geometric(1 / 40, size=(envs, steps // 6 + 1))
    ends = lengths.cumsum(axis=1)
    has_ended = ends <= steps
    order = np.argsort(ends[has_ended], kind="stable")
    end = ends[has_ended][order]
    length = lengths[has_ended][order]
    return length, (end - length) * envs
