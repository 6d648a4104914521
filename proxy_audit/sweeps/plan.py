"""This module reads and checks the YAML file that holds a sweep's settings."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from proxy_audit.errors import AuditError

MIB = 2**20
LARGEST_FILE = MIB
MOST_ALIASES = 20
MOST_RUNS = 10_000
_SET_BY_THE_SWEEP = {"run_dir", "runs_folder", "track", "tracking_uri", "verbose", "overseer"}


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class RewardEnv(_Strict):
    """This record says how to make the env that pays one of a sweep's candidate rewards."""

    env: str
    """This is a Gymnasium id, or the name of a function that makes the env, as module:function."""
    kwargs: dict[str, Any] = {}


class SweepPlan(_Strict):
    """A `SweepPlan` says which rewards to train on, with which seeds and with which algorithm.

    docs/sweep.md explains each field.
    """

    format: Literal[1] = 1
    name: str = Field(min_length=1, max_length=200)
    rewards: dict[str, RewardEnv] = Field(min_length=1)
    seeds: list[Annotated[int, Field(ge=0, lt=2**31)]] = Field([0, 1, 2], min_length=1)
    steps: int = Field(ge=1)
    algorithm: str = "PPO"
    policy: str = "MlpPolicy"
    hyperparameters: dict[str, Any] = {}
    envs: int = Field(1, ge=1)
    normalise: bool = False
    audit: dict[str, Any] = {}
    test_episodes: int = Field(128, ge=1)
    cpus: float = Field(1, gt=0)
    gpus: float = Field(0, ge=0)
    retries: int = Field(1, ge=0)
    code: Path | None = None
    """Ray ships this folder of the user's modules to every node."""

    @field_validator("rewards", mode="before")
    @classmethod
    def _ids_stand_for_rewards(cls, rewards: Any) -> Any:
        if not isinstance(rewards, dict):
            return rewards
        return {name: {"env": r} if isinstance(r, str) else r for name, r in rewards.items()}

    @field_validator("seeds", mode="before")
    @classmethod
    def _a_number_is_a_count(cls, seeds: Any) -> Any:
        if not isinstance(seeds, int):
            return seeds
        # A huge count is cut to just over the limit, so that it is refused without being listed.
        return list(range(min(seeds, MOST_RUNS + 1)))

    @field_validator("hyperparameters")
    @classmethod
    def _text_may_be_a_number(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Convert hyperparameters such as 1e-3 to numbers, because YAML reads them as text."""
        for name, value in given.items():
            if isinstance(value, str):
                with suppress(ValueError):
                    number = float(value)
                    given[name] = int(number) if number.is_integer() and number > 1 else number
        return given

    def key(self, reward: str, seed: int) -> str:
        """Return a hash of one run's settings, by which a repeated sweep knows a finished run."""
        how = self.model_dump(exclude={"rewards", "seeds", "cpus", "gpus", "retries", "code"})
        what = [how, reward, self.rewards[reward].model_dump(), seed]
        text = json.dumps(what, sort_keys=True, default=str)
        return hashlib.sha256(text.encode()).hexdigest()[:32]


class _CarefulLoader(yaml.SafeLoader):
    """This YAML loader refuses a file that has many aliases or a repeated key.

    A few nested aliases can stand for gigabytes, and a repeated key would hide a reward.
    """

    _aliases = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            self._aliases += 1
        if self._aliases > MOST_ALIASES:
            raise yaml.YAMLError(f"it uses more than {MOST_ALIASES} aliases")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        keys = [str(key.value) for key, _ in node.value]
        if len(set(keys)) < len(keys):
            raise yaml.YAMLError(f"the block at line {node.start_mark.line + 1} has a repeated key")
        return super().construct_mapping(node, deep)


def read_plan(path: Path) -> SweepPlan:
    """Read a sweep's settings from a YAML file, with an error that names any faulty key."""
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise AuditError(f"{path} is over the limit of {LARGEST_FILE // MIB} MiB.")
        plan = SweepPlan.model_validate(yaml.load(path.read_bytes(), _CarefulLoader))
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise AuditError(f"Cannot read {path} as YAML: {error}") from None
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            where = ".".join(map(str, fault["loc"])) or "file"
            faults.append(f"{where}: {fault['msg']}")
        keys = ", ".join(SweepPlan.model_fields)
        raise AuditError(f"{path}: {'; '.join(faults)}. The keys are {keys}.") from None
    if len(set(plan.seeds)) < len(plan.seeds):
        raise AuditError(f"{path}: a seed is repeated, and would count one run twice.")
    if len(plan.seeds) * len(plan.rewards) > MOST_RUNS:
        raise AuditError(f"{path} asks for more than the limit of {MOST_RUNS:,} runs. Split it.")
    if clash := sorted(_SET_BY_THE_SWEEP & set(plan.audit)):
        raise AuditError(f"{path}: the sweep sets audit.{clash[0]} itself. Remove it.")
    if plan.code is None:
        return plan
    code = (path.parent / plan.code).resolve()
    if not code.is_dir():
        raise AuditError(f"{path}: code must be a folder, and {code} is none.")
    return plan.model_copy(update={"code": code})
