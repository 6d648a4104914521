"""Keeping the audit's own draws away from the generators that training uses."""

import hashlib
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np


@contextmanager
def generators_preserved() -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):  # a trainer without torch should not pay to load it
            gpus = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
            stack.enter_context(torch.random.fork_rng(range(gpus)))
        yield


def seed_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)  # snapshots are played on the CPU


def seed_from(text: str) -> int:
    """A first seed that follows from `text`, leaving room for those after it."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:4]) % 2**30 + 2**20
