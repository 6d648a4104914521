"""This module holds `evaluate`, which plays one SB3 policy and returns its episodes as a table."""

import tempfile
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path

import pandas as pd

from proxy_audit.adapters.sb3.checkpoints.algorithms import Algorithm
from proxy_audit.adapters.sb3.checkpoints.discovery import Checkpoint, find_checkpoints
from proxy_audit.adapters.sb3.checkpoints.importing import import_checkpoint
from proxy_audit.adapters.sb3.checkpoints.normalisers import NormaliserChoice
from proxy_audit.adapters.sb3.eval_env import EvalEnv, env_of_checkpoint
from proxy_audit.adapters.sb3.model_player import ModelPlayer
from proxy_audit.envs.rewards import ProxyParts, RewardSources, TrueReward
from proxy_audit.envs.sources import Source
from proxy_audit.errors import AuditError, warn
from proxy_audit.evaluation.engine import FreshEpisodes
from proxy_audit.evaluation.players import ActionMode
from proxy_audit.journal.episode_table import with_parts
from proxy_audit.records.policies import Snapshot


def evaluate(
    snapshot: Snapshot | str | Path,
    eval_env: EvalEnv,
    seeds: Sequence[int],
    *,
    deterministic: bool = True,
    true_reward: TrueReward = "true_reward",
    proxy_reward: Source | None = None,
    proxy_parts: ProxyParts = "reward_*",
    algorithm: Algorithm = None,
    normaliser: NormaliserChoice = None,
) -> pd.DataFrame:
    """Play one episode of a saved policy for each seed, and return a table of their returns.

    Arguments that are not listed here are as in `AuditCallback` and `replay`.

    Args:
        snapshot: Give one of an audit's snapshots, or the path of any SB3 checkpoint. Loading a
            checkpoint runs its code.
        seeds: The env is reset with these seeds, which must be consecutive and not negative.
        deterministic: With False the policy explores as it did in training. Its random actions are
            the same in a repeated call, provided that both calls run the same number of envs at
            once.

    Returns:
        A DataFrame with `seed`, `true_return`, `proxy_return`, and a column for each of
            `proxy_parts` that the env gives.
    """
    rewards = RewardSources.of(true_reward, proxy_reward, proxy_parts)
    seeds = [int(seed) for seed in seeds] if isinstance(seeds, Iterable) else []
    if not seeds or seeds[0] < 0 or seeds != list(range(seeds[0], seeds[0] + len(seeds))):
        raise AuditError("seeds must be consecutive and not negative, such as range(100).")
    policy = snapshot if isinstance(snapshot, Snapshot) else _one(snapshot, algorithm, normaliser)
    eval_env = env_of_checkpoint(eval_env, policy.path)
    with (
        closing(ModelPlayer(eval_env, rewards)) as player,
        tempfile.TemporaryDirectory() as scratch,
    ):
        if isinstance(policy, Checkpoint):
            policy = import_checkpoint(policy, 0, Path(scratch), player.env)
        mode: ActionMode = "deterministic" if deterministic else "exploring"
        series = FreshEpisodes(player).series(policy, seeds[0], mode)
        played = series.episodes(len(seeds))
    returns = {"seed": seeds, "true_return": played.true, "proxy_return": played.proxy}
    return with_parts(pd.DataFrame(returns), pd.DataFrame(played.parts))


def _one(path: object, algorithm: Algorithm, normaliser: NormaliserChoice) -> Checkpoint:
    """Return the checkpoint at `path`, or raise an `AuditError` unless there is exactly one."""
    if not isinstance(path, str | Path):
        raise AuditError(
            f"evaluate needs a checkpoint's path or one of an audit's snapshots, not {path!r:.80}. "
            "Pass `audit.best.snapshot`, or save the model and pass its file."
        )
    found, warnings = find_checkpoints(path, algorithm, normaliser, most=2)
    if len(found) > 1:
        raise AuditError(f"{path} holds several checkpoints. Name one, or audit all with `replay`.")
    for text in warnings:
        warn(text)
    return found[0]
