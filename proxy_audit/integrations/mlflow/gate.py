"""Promotion on evidence, and on nothing less."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from mlflow import MlflowClient
from pydantic_core import to_json

from proxy_audit.core.outcome import audited_training
from proxy_audit.errors import AuditError
from proxy_audit.evaluation.gate import GateOptions, Promotion
from proxy_audit.evaluation.training import ServedPolicy
from proxy_audit.integrations.gymnasium.rewards import RewardSources, TrueReward
from proxy_audit.integrations.mlflow.artifacts import AuditedRun
from proxy_audit.integrations.mlflow.registry import DECISION_TAG, ModelRegistry
from proxy_audit.integrations.mlflow.store import TrackingStore, registry_of
from proxy_audit.integrations.sb3.eval_env import EvalEnv
from proxy_audit.integrations.sb3.player import ModelPlayer
from proxy_audit.randomness import generators_preserved
from proxy_audit.records.decision import CannotPass, GateDecision
from proxy_audit.records.settings import Settings
from proxy_audit.records.validation import WholeNumber, validated
from proxy_audit.state.audit import AuditResults, AuditState

DECISION_FORMAT = 1


def gate(
    run_id: str | AuditState | AuditResults,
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

    `run_id` may also be the audit itself. `true_reward` defaults to the audit's. A dry run decides
    the same, and writes nothing.
    """
    options = GateOptions(
        validated("candidate", candidate, Literal["final", "best"]),
        validated("minimum", minimum, float | None),
        validated("margin", margin, float | None, ge=0),
        validated("max_episodes", max_episodes, WholeNumber, ge=1),
    )
    asked = {"name": name, "alias": alias, "dry_run": dry_run, **vars(options)}
    with _session(tracking_uri) as (client, scratch):
        registry = ModelRegistry(client, name, alias, scratch)
        run = AuditedRun(client, getattr(run_id, "run_id", run_id), scratch)
        try:
            run.require_finished()
            policies = run.policies(candidate)
            policy = policies[candidate]
            rewards = RewardSources.of(run.true_reward() if true_reward is None else true_reward)
            _require_same_objective(rewards, settings := Settings(**run.manifest["settings"]))
            if run.manifest["extremes"] is None:
                raise CannotPass(
                    "Too few of the audit's episodes had a true return. Label more, or train on."
                )
            if minimum is None:
                run.require_whole_history()
            training = audited_training(run.manifest, settings)
            while True:  # until the champion that it was judged against is still the champion
                champion = registry.champion()
                rival = {"champion": registry.fetch(champion)} if champion else {}
                promotion = Promotion(policies | rival, training, options)
                decision = promotion.decide(partial(_player, eval_env, rewards, policy))
                if not dry_run:
                    _store(client, run.id, asked, decision)
                if dry_run or not decision.passed:
                    return decision
                if version := registry.promote(run, policy, champion, str(decision)):
                    return replace(decision, version=version)
        except CannotPass as stop:
            decision = GateDecision(stop.decision, (str(stop),))
            if not dry_run:
                _store(client, run.id, asked, decision)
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
    with store.clear_errors(), generators_preserved(), tempfile.TemporaryDirectory() as scratch:
        client = store.client()
        if (registry := registry_of(client)) != store:
            registry.create_if_missing()
            registry.require_ready()
        yield client, Path(scratch)


@contextmanager
def _player(
    eval_env: EvalEnv, rewards: RewardSources, candidate: ServedPolicy
) -> Iterator[ModelPlayer]:
    with closing(ModelPlayer(eval_env, rewards)) as player:
        player.require_servable(candidate.snapshot)
        yield player


def _require_same_objective(rewards: RewardSources, settings: Settings) -> None:
    given, audited = (s and replace(s, names=()) for s in (rewards.scoring, settings.scoring))
    if given != audited:
        raise AuditError(
            f"The run was audited on {settings.scoring or 'one true return'}, so true_reward must "
            "have the same form. Leave it out to use the audit's."
        )


def _store(client: MlflowClient, run_id: str, asked: Any, decision: GateDecision) -> None:
    record = {"format": DECISION_FORMAT, **asked, **vars(decision)}
    stamp = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.urandom(3).hex()}"
    text = to_json(record, indent=2, inf_nan_mode="null").decode()
    client.log_text(run_id, text, f"gate/decisions/{stamp}-{decision.decision}.json")
    client.set_tag(run_id, DECISION_TAG, decision.decision, synchronous=True)
