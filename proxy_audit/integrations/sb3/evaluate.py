"""Replaying a snapshot on recorded seeds."""

from collections.abc import Sequence
from contextlib import closing

import pandas as pd

from proxy_audit.errors import AuditError
from proxy_audit.evaluation.protocols import ActionMode
from proxy_audit.integrations.gymnasium.rewards import RewardSources, TrueReward
from proxy_audit.integrations.gymnasium.sources import Source
from proxy_audit.integrations.sb3.player import EvalEnv, ModelPlayer
from proxy_audit.records.policies import Snapshot


def evaluate(
    snapshot: Snapshot,
    eval_env: EvalEnv,
    seeds: Sequence[int],
    *,
    deterministic: bool = True,
    true_reward: TrueReward = "true_reward",
    proxy_reward: Source | None = None,
) -> pd.DataFrame:
    """One fresh episode for each of some consecutive seeds: `seed`, `true_return`, `proxy_return`.

    With `deterministic=False` the policy explores as it did in training. Its draws then repeat
    exactly if `eval_env` runs as many envs at once as it did before.
    """
    seeds = [int(seed) for seed in seeds]
    if not seeds or seeds != list(range(max(seeds[0], 0), seeds[0] + len(seeds))):
        raise AuditError("seeds must be consecutive and not negative, such as range(100).")
    with closing(ModelPlayer(eval_env, RewardSources.of(true_reward, proxy_reward))) as player:
        mode: ActionMode = "deterministic" if deterministic else "exploring"
        played = player.play(snapshot, seeds[0], len(seeds), mode)[: len(seeds)]
    return pd.DataFrame({"seed": seeds, "true_return": played.true, "proxy_return": played.proxy})
