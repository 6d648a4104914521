"""Promotion on evidence, and on nothing less."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from pydantic_core import to_json

from proxy_audit.core.progress import gate_criteria
from proxy_audit.errors import AuditError
from proxy_audit.evaluation.gate import GateOptions, ServedPolicy, decide_promotion
from proxy_audit.integrations.gymnasium.rewards import RewardSources, TrueReward
from proxy_audit.integrations.mlflow.artifacts import AuditedRun, CannotPass
from proxy_audit.integrations.mlflow.registry import DECISION_TAG, ModelRegistry
from proxy_audit.integrations.mlflow.store import TrackingStore
from proxy_audit.integrations.sb3.player import EvalEnv, ModelPlayer
from proxy_audit.integrations.sb3.snapshots import load_model
from proxy_audit.randomness import generators_preserved
from proxy_audit.records.decision import GateDecision
from proxy_audit.records.settings import Settings
from proxy_audit.records.validation import WholeNumber, validated

DECISION_FORMAT = 1


def gate(
    run_id: str,
    name: str,
    eval_env: EvalEnv,
    candidate: str = "final",
    alias: str = "champion",
    minimum: float | None = None,
    margin: float | None = None,
    max_episodes: int = 2000,
    tracking_uri: str | None = None,
    *,
    true_reward: TrueReward | None = None,
    dry_run: bool = False,
) -> GateDecision:
    """Play an audited run's policy on fresh episodes, and move `alias` to it if it passes.

    `true_reward` defaults to the audit's. A dry run decides the same, and writes nothing.
    """
    options = GateOptions(
        validated("candidate", candidate, Literal["final", "best"]),
        validated("minimum", minimum, float | None),
        validated("margin", margin, float | None, ge=0),
        validated("max_episodes", max_episodes, WholeNumber, ge=1),
    )
    asked = {"name": name, "alias": alias, "dry_run": dry_run, **vars(options)}
    with _session(tracking_uri) as (client, scratch), ExitStack() as envs:
        registry = ModelRegistry(client, name, alias, scratch)
        run = AuditedRun(client, run_id, scratch)
        try:
            run.require_finished()
            policies = {role: run.policy(role) for role in {candidate, "best", "first"}}
            rewards = RewardSources.of(run.true_reward() if true_reward is None else true_reward)
            _require_same_objective(rewards, settings := Settings(**run.manifest["settings"]))
            player = envs.enter_context(closing(ModelPlayer(eval_env, rewards)))
            if run.manifest["extremes"] is None:
                raise CannotPass("Too few of the audit's episodes had a true return.")
            _require_servable(policy := policies[candidate])
            criteria = gate_criteria(run.manifest, settings)
            while True:  # until the champion that it was judged against is still the champion
                champion = registry.champion()
                rival = {"champion": registry.fetch(champion)} if champion else {}
                decision = decide_promotion(player, policies | rival, criteria, options)
                if not dry_run:
                    _store(client, run_id, asked, decision)
                if dry_run or not decision.passed:
                    return decision
                if version := registry.promote(run, policy, champion, str(decision)):
                    return replace(decision, version=version)
        except CannotPass as stop:
            decision = GateDecision(stop.decision, (str(stop),))
            if not dry_run:
                _store(client, run_id, asked, decision)
            return decision


def check_champion(
    name: str, alias: str = "champion", tracking_uri: str | None = None
) -> GateDecision:
    """Whether the alias names a version that passed the gate and has not been altered since."""
    with _session(tracking_uri) as (client, scratch):
        registry = ModelRegistry(client, name, alias, scratch)
        champion = registry.champion()
        if champion is None:
            return GateDecision("undecided", (f"No version of {name} has the alias {alias}.",))
        try:
            registry.fetch(champion)
        except CannotPass as stop:
            return GateDecision("refused", (str(stop),), champion)
        return GateDecision("passed", ("It passed the gate, and is unaltered.",), champion)


@contextmanager
def _session(tracking_uri: str | None) -> Iterator[tuple[MlflowClient, Path]]:
    store = TrackingStore.at(tracking_uri)
    try:
        with generators_preserved(), tempfile.TemporaryDirectory() as scratch:
            yield store.client(), Path(scratch)
    except MlflowException as error:
        raise AuditError(f"The MLflow store at {store} failed: {error.message}") from error


def _require_same_objective(rewards: RewardSources, settings: Settings) -> None:
    given, audited = (s and replace(s, names=()) for s in (rewards.scoring, settings.scoring))
    if given != audited:
        raise AuditError(
            f"The run was audited on {settings.scoring or 'one true return'}, so true_reward must "
            "have the same form. Leave it out to use the audit's."
        )


def _require_servable(candidate: ServedPolicy) -> None:
    model, normaliser = load_model(candidate.snapshot)
    if normaliser and normaliser.norm_obs:
        sees, normalised = model.observation_space, normaliser.observation_space
        if type(sees) is not type(normalised) or sees.shape != normalised.shape:
            raise AuditError(
                "A wrapper between VecNormalize and the policy changes the observations, so the "
                "policy cannot be served on raw ones. Train with VecNormalize outermost."
            )


def _store(client: MlflowClient, run_id: str, asked: Any, decision: GateDecision) -> None:
    record = {"format": DECISION_FORMAT, **asked, **vars(decision)}
    stamp = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.urandom(3).hex()}"
    text = to_json(record, indent=2, inf_nan_mode="null").decode()
    client.log_text(run_id, text, f"gate/decisions/{stamp}-{decision.decision}.json")
    client.set_tag(run_id, DECISION_TAG, decision.decision, synchronous=True)
