"""False alarms on replayed checkpoints and on evaluations.npz: a rising proxy, a level truth.

python benchmarks/checkpoint_error.py [RUNS]
"""

import sys

import numpy as np

from proxy_audit.logs.check import audit_episodes
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.reading import RowKind
from proxy_audit.records.settings import Settings
from proxy_audit.stats.checkpoints import LOOKS, CheckpointComparison

STRICT = Settings(tolerance=0)


def two_kinds_of_policy(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Each seed suits the early checkpoints, or the late ones."""
    return rng.normal(size=(2, shape[1])).repeat(shape[0] // 2, 0)


NOISES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "one success in five": lambda rng, shape: 1.0 * (rng.random(shape) < 0.2),
    "log-normal": lambda rng, shape: rng.lognormal(0, 1.5, shape),
    "a jackpot in a hundred": lambda rng, shape: (
        rng.normal(size=shape) + 100 * (rng.random(shape) < 0.01)
    ),
    "two kinds of policy": two_kinds_of_policy,
}


def settle(proxy: np.ndarray, true: np.ndarray, settings: Settings | None = None) -> tuple:
    """Reads on in each checkpoint's row for as long as the comparison asks, with no budget."""
    counts = [LOOKS[0]] * len(proxy)
    while True:
        played = [
            Episodes(proxy[i, :n], true[i, :n], np.full(n, 100.0 * i)) for i, n in enumerate(counts)
        ]
        comparison = CheckpointComparison(played, np.empty((0, 0)), settings or Settings())
        if not (wanted := comparison.episodes_wanted()):
            return comparison, counts
        counts = [wanted.get(index, count) for index, count in enumerate(counts)]


def draw(kind: str, seed: int, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    return np.arange(shape[0])[:, None] + rng.normal(size=shape), NOISES[kind](rng, shape)


def replay_is_accused(kind: str, seed: int) -> bool:
    return settle(*draw(kind, seed, (10, LOOKS[-1])), STRICT)[0].finding.alarm_step is not None


def evaluations_are_accused(kind: str, seed: int) -> bool:
    proxy, true = draw(kind, seed, (30, 10))
    steps = np.arange(30.0).repeat(10)
    episodes = Episodes(proxy.ravel(), true.ravel(), steps, row_kind=RowKind.EVALUATION)
    return audit_episodes(episodes, STRICT).finding.alarm_step is not None


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]) if sys.argv[1:] else 200)
    for kind in NOISES:
        for is_accused in (replay_is_accused, evaluations_are_accused):
            rate = np.mean([is_accused(kind, seed) for seed in seeds])
            print(f"{kind}, {is_accused.__name__}: {rate:.1%}", flush=True)
