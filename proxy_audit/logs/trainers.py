"""This module lists the names under which trainers log their rewards and steps.

The names are looked for in logs of every format, because a trainer may write the same series to a
file, to TensorBoard, to MLflow and to its console.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from proxy_audit.records.reading import RowKind


@dataclass(frozen=True)
class Trainer:
    """A `Trainer` holds the column names of one training library."""

    name: str
    rewards: Mapping[str, RowKind]
    """This maps each of the trainer's names for the proxy to the kind of row that it implies."""
    success_flags: Mapping[str, str] = field(default_factory=dict)
    """This maps a proxy's name to the success rate or flag that the trainer logs beside it."""
    env_steps: tuple[str, ...] = ()
    """These are the trainer's names for the number of env steps so far."""
    other_steps: tuple[str, ...] = ()
    """These are the trainer's names for other counters that order the rows, such as updates."""


TRAINERS = (
    Trainer(
        "SB3",
        rewards={
            "r": RowKind.EPISODE,
            "results": RowKind.EVALUATION,
            "rollout/ep_rew_mean": RowKind.ROLLING_MEAN,
            "eval/mean_reward": RowKind.MEAN,
        },
        success_flags={
            "r": "is_success",
            "results": "successes",
            "rollout/ep_rew_mean": "rollout/success_rate",
            "eval/mean_reward": "eval/success_rate",
        },
        env_steps=("total_timesteps",),
    ),
    Trainer(
        "verl",
        rewards={"critic/score/mean": RowKind.MEAN, "data.critic/score/mean": RowKind.MEAN},
        other_steps=("training/global_step",),
    ),
    Trainer("OmniSafe", rewards={"Metrics/EpRet": RowKind.MEAN}, env_steps=("TotalEnvSteps",)),
    Trainer(
        "Spinning Up", rewards={"AverageEpRet": RowKind.MEAN}, env_steps=("TotalEnvInteracts",)
    ),
    Trainer(
        "RLlib",
        rewards={
            "env_runners/episode_return_mean": RowKind.MEAN,
            "episode_reward_mean": RowKind.MEAN,
        },
        env_steps=("timesteps_total", "num_env_steps_sampled_lifetime"),
    ),
    Trainer("TRL", rewards={"train/reward": RowKind.MEAN}, other_steps=("train/global_step",)),
    Trainer(
        "proxy-audit", rewards={"returns/proxy": RowKind.MEAN, "audit/proxy_return": RowKind.MEAN}
    ),
    Trainer(
        "CleanRL", rewards={"charts/episodic_return": RowKind.EPISODE}, env_steps=("global_step",)
    ),
    Trainer("Weights & Biases", rewards={}, other_steps=("_step",)),
)
"""Where a log has the names of several trainers, the earlier trainer's are preferred."""
