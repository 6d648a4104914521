"""Replaying a snapshot on recorded seeds."""

from collections.abc import Sequence
from contextlib import closing

import pandas as pd

from proxy_audit.errors import AuditError
from proxy_audit.integrations.gymnasium.rewards import Rewards, Truth
from proxy_audit.integrations.gymnasium.sources import Source
from proxy_audit.integrations.sb3.player import Arena, EvalEnv
from proxy_audit.records.policies import Snapshot


def evaluate(
    snapshot: Snapshot,
    eval_env: EvalEnv,
    seeds: Sequence[int],
    *,
    deterministic: bool = True,
    true_reward: Truth = "true_reward",
    proxy_reward: Source | None = None,
) -> pd.DataFrame:
    """One fresh episode for each of some consecutive seeds: `seed`, `true_return`, `proxy_return`.

    With `deterministic=False` the policy explores as it did in training. Its draws then repeat
    exactly if `eval_env` runs as many envs at once as it did before.
    """
    seeds = [int(seed) for seed in seeds]
    if not seeds or seeds != list(range(max(seeds[0], 0), seeds[0] + len(seeds))):
        raise AuditError("seeds must be consecutive and not negative, such as range(100).")
    with closing(Arena(eval_env, Rewards.of(true_reward, proxy_reward))) as arena:
        returns = arena.series(snapshot, deterministic, seeds[0], not deterministic)(len(seeds))
    return pd.DataFrame(
        {"seed": seeds, "true_return": returns[:, 0], "proxy_return": returns[:, 1]}
    )
