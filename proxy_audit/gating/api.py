"""This module holds `gate`, which tests a policy and promotes it in MLflow's model registry.

It also holds `check_champion`, which verifies a model version that was promoted earlier.
"""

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
from proxy_audit.records.scoring import Scoring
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
    """Evaluate an audited run's policy on new episodes, and promote the policy if it passes.

    The policy passes if its true return is shown to be no worse than that of the run's best policy
    and of the model now in production, and to reach any `minimum`. docs/gate.md lists every check.

    To promote a policy is to register it as a version of the MLflow model `name`, and to move
    `alias` to that version.

    Args:
        run_id: The id of the audit's MLflow run, or the audit itself.
        name: The name of the registered model.
        eval_env: The env to evaluate in, as an env, a vector env, a Gymnasium id or a function that
            makes an env. The gate puts no timeout on calls to this env.
        candidate: Which of the run's policies to test: "final" or "best". After a rollback, the
            final policy is the restored one.
        alias: The alias that is moved. The version that has it now is called the champion.
        minimum: The least true return that may pass.
        margin: How much worse than another policy the candidate may be, and still pass. The default
            is the audit's `tolerance` if one was given. Otherwise it is worked out from the size
            and the spread of the best policy's true returns.
        max_episodes: The most episodes for each comparison. About 200 more are played to check that
            the env is sound.
        tracking_uri: The MLflow store. The default is the store that the audit was sent to, or
            MLflow's own setting if `run_id` is an id.
        true_reward: Where the true reward is read from. The default is the audit's source, and any
            other must measure the same thing.
        dry_run: If this is true, the gate decides as usual but writes nothing to MLflow.

    Returns:
        The decision, with its reasons and the link to its page.

    Raises:
        AuditError: For bad input, an env whose spaces do not match the policy's, an unknown or
            deleted run, or a store that fails.
    """
    options = GateOptions(
        validated("candidate", candidate, Literal["final", "best"]),
        validated("minimum", minimum, float | None),
        validated("margin", margin, float | None, ge=0),
        validated("max_episodes", max_episodes, WholeNumber, ge=1),
    )
    if isinstance(run_id, AuditState | AuditResults):
        tracking_uri = TrackingStore.of_folder(run_id.run_dir, tracking_uri).uri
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
            settings = Settings(**run.manifest["settings"])
            _require_same_objective(rewards, settings)
            if run.manifest["extremes"] is None:
                raise CannotPass(
                    "Too few of the audit's episodes had a true return. Label more, or train on."
                )
            if minimum is None:
                run.require_whole_history()
            training = audited_training(run.manifest, settings)
            new_player = partial(_player, eval_env, rewards, policy, record)
            # If another gate moves the alias meanwhile, the candidate has to face the new champion.
            while True:
                champion = registry.champion()
                record.champion = champion
                contenders = dict(policies)
                if champion:
                    contenders["champion"] = registry.fetch(champion)
                decision = decide_promotion(contenders, training, options, new_player)
                # This comes before the alias moves, so that no champion is ever without its record.
                decision = record.store(decision)
                if dry_run or not decision.passed:
                    return decision
                version = registry.promote(run, policy, champion, record.for_version())
                if version:
                    return record.store(replace(decision, version=version))
        except CannotPass as stop:
            return record.store(GateDecision(stop.decision, (str(stop),)))


def check_champion(
    name: str, alias: str = "champion", tracking_uri: str | None = None
) -> GateDecision:
    """Check that the model version with this alias passed the gate, and is unaltered since.

    Returns:
        A decision that is "passed" if so, "refused" if not, and "undecided" if no version has the
        alias.
    """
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
    """Yield an MLflow client and a temporary folder, and turn MLflow's errors into `AuditError`."""
    store = TrackingStore.at(tracking_uri)
    with (
        store.clear_errors(),
        generators_preserved(),
        tempfile.TemporaryDirectory() as scratch,
    ):
        client = store.client()
        registry = registry_of(client)
        if registry != store:
            registry.create_if_missing()
            registry.require_ready()
        yield client, Path(scratch)


@contextmanager
def _player(
    eval_env: EvalEnv, rewards: RewardSources, candidate: ServedPolicy, record: DecisionRecord
) -> Iterator[ModelPlayer]:
    """Yield a player of episodes in `eval_env`, and note the env's name in `record`."""
    with closing(ModelPlayer(eval_env, rewards)) as player:
        record.env = eval_env if isinstance(eval_env, str) else env_name(player.env)
        player.require_servable(candidate.snapshot)
        yield player


def _require_same_objective(rewards: RewardSources, settings: Settings) -> None:
    """Raise unless the gate and the audit compute the true return in the same way.

    Both must use one plain reward, or both the same objective over several rewards. The names of
    those rewards may differ.
    """
    if _without_names(rewards.scoring) != _without_names(settings.scoring):
        raise AuditError(
            f"The run was audited on {settings.scoring or 'one true return'}, so true_reward must "
            "have the same form. Leave it out to use the audit's."
        )


def _without_names(scoring: Scoring | None) -> Scoring | None:
    return replace(scoring, names=()) if scoring else None
