"""These few generators draw the synthetic returns that several tests share.

The benchmarks have generators of their own, and measure error rates on many more kinds of run.
"""

import numpy as np
import pytest
from scipy.signal import lfilter

ALPHA = 0.05
"""This is the default error rate."""


def over_seeds(quick, heavy):
    """Run a test with the argument `runs`: a few seeds always, and many under `./run heavy`."""
    return pytest.mark.parametrize("runs", [quick, pytest.param(heavy, marks=pytest.mark.heavy)])


def rising(rng, count):
    """Draw a proxy that plainly rises, so that only the true return's test can prevent an alarm."""
    return np.arange(count) / 100 + 0.1 * rng.normal(size=count)


def autocorrelated(rng, count, rho):
    """Draw returns in which each is `rho` times the last one, plus new noise."""
    burn_in = 200
    return lfilter([1], [1, -rho], rng.normal(size=count + burn_in))[burn_in:]


def batched(rng, count, size):
    """Draw returns that stay the same for `size` rows at a time."""
    return np.repeat(rng.normal(size=count // size + 1), size)[:count]


def fixed_policy(rng, envs, steps=600):
    """Draw the `length` and `start_step` of one policy's episodes in many envs, as they end.

    Short episodes end first, so the lengths seem to rise although the policy never changes.
    """
    lengths = 5 + rng.geometric(1 / 40, size=(envs, steps // 6 + 1))
    ends = lengths.cumsum(axis=1)
    has_ended = ends <= steps
    order = np.argsort(ends[has_ended], kind="stable")
    end = ends[has_ended][order]
    length = lengths[has_ended][order]
    return {"length": length, "start_step": (end - length) * envs}
