"""This module keeps the audit from changing the random numbers that training draws."""

import hashlib
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

_LOWEST_SEED = 2**20
"""Evaluation seeds start here, well above the small seeds that people choose for training."""
_SEED_RANGE = 2**30


@contextmanager
def generators_preserved() -> Iterator[None]:
    """After a `with` block, restore the global random generators of Python, NumPy and torch."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):  # A trainer without torch should not have to load it.
            gpus = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
            stack.enter_context(torch.random.fork_rng(range(gpus)))
        yield


def seed_generators(seed: int) -> None:
    """Seed the global generators of Python and NumPy, and torch's generator for the CPU."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)  # Snapshots are played on the CPU.


def seed_from(text: str) -> int:
    """Hash a text into a seed, small enough that adding episode numbers cannot overflow."""
    digest = hashlib.sha256(text.encode()).digest()
    return _LOWEST_SEED + int.from_bytes(digest[:4]) % _SEED_RANGE
