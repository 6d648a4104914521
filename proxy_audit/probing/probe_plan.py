"""This module holds the checked arguments of one probe."""

import math
from dataclasses import dataclass
from pathlib import Path

from proxy_audit.envs.rewards import RewardSources
from proxy_audit.probing.env_source import EnvSource
from proxy_audit.probing.policy_kinds import Policy

DEFAULT_STEPS = 200_000


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A `Plan` says what to probe. The docstring of `probe` explains the fields."""

    source: EnvSource
    rewards: RewardSources
    good: Policy | None
    policies: dict[str, Policy]
    steps: int
    seed: int
    alpha: float
    tolerance: float | None
    gamma: float
    timeout: float | None
    workers: int | None
    address: str | None
    code: Path | None
    verbose: int
    largest_margin: float = math.inf
    """Saved exploits are tried again with no wider a margin than they were found with."""
