"""This module finds the true reward of a model version that an earlier release promoted.

Such a version has no tags for its requirements, so they are read from the run that it came from.
"""

from dataclasses import dataclass
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from proxy_audit.envs.rewards import RewardSources
from proxy_audit.errors import AuditError
from proxy_audit.gating.audited_run import AuditedRun
from proxy_audit.gating.decision import CannotPass
from proxy_audit.gating.gate_signals import Signal
from proxy_audit.gating.requirements import Requirement, limits_of, limits_on
from proxy_audit.records.settings import Settings
from proxy_audit.tracking.store import is_missing

_TRUE_REWARD_PARAM = "proxy_audit.true_reward"


@dataclass(frozen=True)
class EarlierVersion:
    """An `EarlierVersion` says what a model version from an earlier release passed the gate on."""

    number: str
    truth: Signal
    limits: tuple[Requirement, ...] = ()
    """These are the limits of the ConSat, if any, on which the version's run was audited."""


def earlier_version(client: MlflowClient, version: ModelVersion, scratch: Path) -> EarlierVersion:
    """Read a version's true reward and limits from its run.

    Raises:
        CannotPass: If the run had limits, and its record of them is missing or altered.
    """
    number = str(version.version)
    try:
        run = AuditedRun(client, client.get_run(version.run_id), scratch / f"run-of-v{number}")
    except MlflowException as error:
        if not is_missing(error):
            raise
        # The version's files were in that run, so nobody can be serving it.
        return EarlierVersion(number, Signal.described("unknown"))
    words = run.run.data.params.get(_TRUE_REWARD_PARAM, "unknown")
    try:
        run.load_manifest()
    except CannotPass as stop:
        if words.startswith("ConSat"):
            raise CannotPass(
                f"The limits of version {number} cannot be read from its run, {run.id}. {stop}"
            ) from None
        return EarlierVersion(number, Signal.described(words))
    try:
        rewards = RewardSources.of(run.true_reward())
    except (AuditError, CannotPass):
        scoring = Settings(**run.manifest["settings"]).scoring
        if scoring is None or scoring.kind != "ConSat":
            return EarlierVersion(number, Signal.described(words))
        problem = f"the true reward of version {number} cannot be loaded here"
        signals = [Signal.unreadable(name, problem) for name in scoring.names]
        return EarlierVersion(number, Signal.described(words), limits_on(signals, scoring))
    return EarlierVersion(number, Signal.maximised_by(rewards), limits_of(rewards))
