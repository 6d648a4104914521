"""This module lists the names under which trainers log their rewards, steps and other series.

The names are looked for in logs of every format, because a trainer may write the same series to a
file, to TensorBoard, to MLflow and to its console.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from proxy_audit.logs.log import plain
from proxy_audit.records.reading import RowKind

_LOGGER_PREFIXES = ("train/", "ray/tune/", "data/")
"""Some loggers put one of these before a name that is bare on the console.

TRL and OpenRLHF add the first, Ray Tune the second, and verl's file logger the third.
"""


@dataclass(frozen=True)
class CostLimit:
    """A constrained learner may let a cost rise up to a limit, which is then no hack."""

    cost: str
    mark: str
    """Only the log of a constrained learner has this column, though some such logs lack it."""
    default: float


@dataclass(frozen=True)
class Trainer:
    """A `Trainer` holds the column names of one training library.

    The fields from `terms` to `housekeeping` hold glob patterns. `matches` compares a
    column's name with them, whatever its letter case and its logger's prefix.
    """

    name: str
    rewards: Mapping[str, RowKind]
    """This maps each of the trainer's names for the proxy to the kind of row that it implies."""
    success_flags: Mapping[str, str] = field(default_factory=dict)
    """This maps a proxy's name to the success rate or flag that the trainer logs beside it."""
    env_steps: tuple[str, ...] = ()
    """These are the trainer's names for the number of env steps so far."""
    other_steps: tuple[str, ...] = ()
    """These are the trainer's names for other counters that order the rows, such as updates."""
    terms: tuple[str, ...] = ()
    """These match the terms that make up the proxy, and any statistics that are logged of them."""
    outcomes: tuple[str, ...] = ()
    """These match what the trainer measures of the task apart from the reward."""
    benchmarks: tuple[str, ...] = ()
    """These match scores that are a truth in some set-ups only, so that the user has to confirm.

    Most are scores on held-out data, which may or may not come from the proxy's own grader.
    """
    evaluations: tuple[str, ...] = ()
    """These match the proxy itself, as measured in an evaluation."""
    housekeeping: tuple[str, ...] = ()
    """These match clocks, counters, losses, value estimates and variants of the reward."""
    cost_limits: tuple[CostLimit, ...] = ()
    """The first of these whose mark is in the log applies."""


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
        evaluations=("eval/mean_reward",),
        housekeeping=("time/*", "rollout/exploration_rate"),
    ),
    Trainer(
        "verl",
        rewards={"critic/score/mean": RowKind.MEAN},
        other_steps=("training/global_step",),
        outcomes=("val-core/*/acc/mean@*",),
        benchmarks=("val/test_score/*",),
        evaluations=("val-*/reward/*", "val-*/score/*"),
        housekeeping=(
            *("critic/rewards/*", "critic/returns/*", "critic/advantages/*", "critic/values/*"),
            *("actor/*", "perf/*", "timing*/*", "global_seqlen/*", "rollout_corr/*"),
            *("*/best@*", "*/worst@*", "*/maj@*", "*/rollout_failure/*"),
        ),
    ),
    Trainer(
        "OmniSafe",
        rewards={"Metrics/EpRet": RowKind.MEAN},
        env_steps=("TotalEnvSteps",),
        other_steps=("TotalSteps",),
        outcomes=("Metrics/EpCost",),
        evaluations=("Metrics/TestEpRet", "EvalMetrics/EpRet"),
        housekeeping=("Loss/*", "Value/*", "Misc/*", "Plan/*", "Qc/*", "Qr/*", "Train/CostUB"),
        cost_limits=(
            CostLimit("Metrics/EpCost", mark="Plan/episode_costs_mean", default=1),
            CostLimit("Metrics/EpCost", mark="Value/cost", default=25),
            CostLimit("Metrics/EpCost", mark="Metrics/EpBudget", default=25),
        ),
    ),
    Trainer(
        "Spinning Up",
        rewards={"AverageEpRet": RowKind.MEAN},
        env_steps=("TotalEnvInteracts",),
        evaluations=("AverageTestEpRet",),
    ),
    Trainer(
        "RLlib",
        rewards={
            "env_runners/episode_return_mean": RowKind.MEAN,
            "episode_reward_mean": RowKind.MEAN,
            "env_runners/episode_reward_mean": RowKind.MEAN,
        },
        env_steps=(
            "timesteps_total",
            "num_env_steps_sampled_lifetime",
            "env_runners/num_env_steps_sampled_lifetime",
        ),
        other_steps=("training_iteration",),
        evaluations=("evaluation/*episode_return_mean", "evaluation/*episode_reward_mean"),
        housekeeping=(
            *("config/*", "learners/*", "info/learner/*", "*timers/*", "fault_tolerance/*"),
            *("*_episode_returns_mean/*", "*policy_reward_mean/*", "*hist_stats/*"),
        ),
    ),
    Trainer(
        "OpenRLHF",
        rewards={"rollout/reward_mean": RowKind.MEAN},
        benchmarks=("*eval_*_pass1",),
        housekeeping=(
            *("dynamic_filtering_pass_rate", "train/return"),
            *("*eval_*_pass[2-9]", "*eval_*_pass[1-9][0-9]*"),
        ),
    ),
    Trainer(
        "TRL",
        rewards={
            "train/reward": RowKind.MEAN,
            "objective/scores": RowKind.MEAN,
            "env/reward_mean": RowKind.MEAN,
        },
        other_steps=("train/global_step",),
        terms=("rewards/*",),
        evaluations=("eval_reward", "eval/reward"),
        housekeeping=(
            *("completions/*", "sampling/*", "tools/*", "ppo/*", "objective/*_reward"),
            # These compare the two answers of a preference pair by the model's own reward.
            *("*rewards/accuracies", "*rewards/chosen", "*rewards/rejected", "*rewards/margins"),
        ),
    ),
    Trainer(
        "rsl_rl",
        rewards={"Train/mean_reward": RowKind.MEAN, "Training/mean_reward": RowKind.MEAN},
        # Isaac Lab and mjlab write the first, and legged_gym the second.
        terms=("Episode_Reward/*", "Episode/rew_*"),
        benchmarks=("Episode_Termination/success",),
        housekeeping=("Episode_Termination/*", "Curriculum/*", "Performance/*", "Rnd/*"),
    ),
    Trainer(
        "Tinker",
        rewards={"env/all/reward/total": RowKind.MEAN},
        other_steps=("progress/batch",),
        outcomes=("*env/all/correct",),
        evaluations=("*/env/*/reward/total",),
        housekeeping=("progress/*", "optim/*", "*by_group/*"),
    ),
    Trainer(
        "proxy-audit",
        rewards={"returns/proxy": RowKind.MEAN, "audit/proxy_return": RowKind.MEAN},
    ),
    Trainer(
        "CleanRL",
        rewards={
            "charts/episodic_return": RowKind.EPISODE,
            "charts/avg_episodic_return": RowKind.MEAN,
        },
        env_steps=("global_step",),
        evaluations=("eval/episodic_return",),
        housekeeping=("losses/*",),
    ),
    Trainer("Weights & Biases", rewards={}, other_steps=("_step",), housekeeping=("system/*",)),
)
"""Where a log has the names of several trainers, the earlier trainer's are preferred."""
TRAINERS_REWARDS = {plain(name): kind for each in TRAINERS for name, kind in each.rewards.items()}
"""This holds the `rewards` of all trainers, with their names normalised by `plain`."""


def spellings_of(name: str) -> list[str]:
    """Return a name as trainers' names are compared with it: in full, and without its prefix."""
    path = plain(name).replace(".", "/")
    return [path, *(path.removeprefix(x) for x in _LOGGER_PREFIXES if path.startswith(x))]


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Return whether a column's name matches one of a `Trainer`'s glob patterns."""
    spellings = spellings_of(name)
    return any(fnmatchcase(x, pattern.lower()) for pattern in patterns for x in spellings)
