"""Promotion on evidence, and on nothing less."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from mlflow import MlflowClient

from proxy_audit.adapters.sb3.eval_env import EvalEnv, env_name
from proxy_audit.adapters.sb3.model_player import ModelPlayer
from proxy_audit.envs.rewards import RewardSources, TrueReward
from proxy_audit.errors import AuditError
from proxy_audit.gating.audited_run import AuditedRun
from proxy_audit.gating.audited_training import ServedPolicy, audited_training
from proxy_audit.gating.decision import CannotPass, GateDecision
from proxy_audit.gating.decision_record import DecisionRecord
from proxy_audit.gating.gate_trial import GateOptions
from proxy_audit.gating.promotion import decide_promotion
from proxy_audit.gating.registry import ModelRegistry
from proxy_audit.journal.state import AuditResults, AuditState
from proxy_audit.randomness import generators_preserved
from proxy_audit.records.settings import Settings
from proxy_audit.records.validation import WholeNumber, validated
from proxy_audit.tracking.store import TrackingStore, registry_of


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

    Args:
        run_id: The id of the audit's MLflow run, or the audit itself.
        name: The registered model.
        eval_env: In any of the forms that `AuditCallback` takes. Its calls have no timeout here.
        candidate: "final" or "best". After a rollback, the final policy is the restored one.
        alias: The alias that is moved. The version that has it now is the champion.
        minimum: The least true return that may pass.
        margin: How much worse still counts as no worse. The default is the audit's `tolerance` if
            one was given, and otherwise comes from the run's best policy.
        max_episodes: The most episodes for each comparison. The checks of the env play about 200
            more.
        tracking_uri: The MLflow store. The default is MLflow's own setting.
        true_reward: The default is the audit's. Another must measure the same thing.
        dry_run: Decide the same, and write nothing.

    Returns:
        The decision, with its reasons and the link to its page.

    Raises:
        AuditError: For bad input, an env with other spaces, an unknown or deleted run, or a store
            that fails.
    """
    options = GateOptions(
        validated("candidate", candidate, Literal["final", "best"]),
        validated("minimum", minimum, float | None),
        validated("margin", margin, float | None, ge=0),
        validated("max_episodes", max_episodes, WholeNumber, ge=1),
    )
    with _connected(tracking_uri) as (client, scratch):
        registry = ModelRegistry(client, name, alias, scratch)
        run = AuditedRun(client, getattr(run_id, "run_id", run_id), scratch)
        record = DecisionRecord(client, run.run, name, alias, options, dry_run)
        try:
            run.require_finished()
            policies = run.policies(candidate)
            policy = policies[candidate]
            record.candidate_step = policy.snapshot.step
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
                record.champion = champion = registry.champion()
                rival = {"champion": registry.fetch(champion)} if champion else {}
                new_player = partial(_player, eval_env, rewards, policy, record)
                decision = decide_promotion(policies | rival, training, options, new_player)
                # Before the alias moves, so that no champion is ever without its record.
                decision = record.store(decision)
                if dry_run or not decision.passed:
                    return decision
                if version := registry.promote(run, policy, champion, record.for_version()):
                    return record.store(replace(decision, version=version))
        except CannotPass as stop:
            return record.store(GateDecision(stop.decision, (str(stop),)))


def check_champion(
    name: str, alias: str = "champion", tracking_uri: str | None = None
) -> GateDecision:
    """Whether the alias names a version that passed the gate and has not been altered since."""
    with _connected(tracking_uri) as (client, scratch):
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
def _connected(tracking_uri: str | None) -> Iterator[tuple[MlflowClient, Path]]:
    store = TrackingStore.at(tracking_uri)
    with (
        store.clear_errors(),
        generators_preserved(),
        tempfile.TemporaryDirectory() as scratch,
    ):
        client = store.client()
        if (registry := registry_of(client)) != store:
            registry.create_if_missing()
            registry.require_ready()
        yield client, Path(scratch)


@contextmanager
def _player(
    eval_env: EvalEnv, rewards: RewardSources, candidate: ServedPolicy, record: DecisionRecord
) -> Iterator[ModelPlayer]:
    with closing(ModelPlayer(eval_env, rewards)) as player:
        record.env = eval_env if isinstance(eval_env, str) else env_name(player.env)
        player.require_servable(candidate.snapshot)
        yield player


def _require_same_objective(rewards: RewardSources, settings: Settings) -> None:
    given, audited = (s and replace(s, names=()) for s in (rewards.scoring, settings.scoring))
    if given != audited:
        raise AuditError(
            f"The run was audited on {settings.scoring or 'one true return'}, so true_reward must "
            "have the same form. Leave it out to use the audit's."
        )
