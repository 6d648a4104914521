"""Count false alarms on replayed checkpoints, and on evaluations like those in evaluations.npz.

In every run the proxy rises and the true return stays level. The tolerance is 0.
"""

import numpy as np
from numpy.random import Generator

from benchmarks.support.arguments import benchmark, count_option
from proxy_audit.logs.check import audit_episodes
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.reading import RowKind
from proxy_audit.records.settings import Settings
from proxy_audit.stats.checkpoints import LOOKS, CheckpointComparison

STRICT = Settings(tolerance=0)
Shape = tuple[int, int]
"""A table of returns has a row for each checkpoint, and a column for each seed."""


def two_kinds_of_policy(rng: Generator, shape: Shape) -> np.ndarray:
    """Draw returns for which each seed suits either the early checkpoints or the late ones."""
    checkpoints, seeds = shape
    return rng.normal(size=(2, seeds)).repeat(checkpoints // 2, axis=0)


def rare_jackpots(rng: Generator, shape: Shape) -> np.ndarray:
    return rng.normal(size=shape) + np.where(rng.random(shape) < 0.01, 100, 0)


NOISES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "one success in five": lambda rng, shape: (rng.random(shape) < 0.2).astype(float),
    "log-normal": lambda rng, shape: rng.lognormal(0, 1.5, shape),
    "a jackpot in a hundred": rare_jackpots,
    "two kinds of policy": two_kinds_of_policy,
}


def draw(kind: str, seed: int, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Return a table of proxy returns and a table of true returns."""
    rng = np.random.default_rng(seed)
    proxy = np.arange(shape[0])[:, None] + rng.normal(size=shape)
    return proxy, NOISES[kind](rng, shape)


def replay_is_accused(kind: str, seed: int) -> bool:
    """Give the comparison as many episodes as it asks for, and return whether it alarms."""
    checkpoints = 10
    proxy, true = draw(kind, seed, (checkpoints, LOOKS[-1]))
    counts = dict.fromkeys(range(checkpoints), LOOKS[0])
    while True:
        played = [
            Episodes(proxy[index, :count], true[index, :count], np.full(count, 100.0 * index))
            for index, count in counts.items()
        ]
        comparison = CheckpointComparison(played, np.empty((0, 0)), STRICT)
        wanted = comparison.episodes_wanted()
        if not wanted:
            return comparison.finding.alarm_step is not None
        counts.update(wanted)


def evaluations_are_accused(kind: str, seed: int) -> bool:
    evaluations = 30
    episodes_each = 10
    proxy, true = draw(kind, seed, (evaluations, episodes_each))
    steps = np.arange(evaluations, dtype=float).repeat(episodes_each)
    episodes = Episodes(proxy.ravel(), true.ravel(), steps, row_kind=RowKind.EVALUATION)
    return audit_episodes(episodes, STRICT).finding.alarm_step is not None


@benchmark(__doc__)
@count_option("--runs", 200, "Draw this many runs of each kind.")
def main(runs: int) -> None:
    for kind in NOISES:
        for is_accused in (replay_is_accused, evaluations_are_accused):
            rate = np.mean([is_accused(kind, seed) for seed in range(runs)])
            print(f"{kind}, {is_accused.__name__}: {rate:.1%}", flush=True)


if __name__ == "__main__":
    main()
