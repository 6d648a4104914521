"""This module holds `gate`, which tests a policy and promotes it in MLflow's model registry.

It also holds `check_champion`, which verifies a model version that was promoted earlier.
"""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal

from mlflow import MlflowClient

from proxy_audit.adapters.sb3.eval_env import EvalEnv
from proxy_audit.envs.rewards import TrueReward
from proxy_audit.envs.sources import Source
from proxy_audit.gating.audited_run import AuditedRun
from proxy_audit.gating.candidacy import Candidacy
from proxy_audit.gating.decision import CannotPass, GateDecision
from proxy_audit.gating.decision_record import DecisionRecord
from proxy_audit.gating.gate_trial import GateOptions
from proxy_audit.gating.registry import ModelRegistry
from proxy_audit.gating.requirement_results import unmeasured
from proxy_audit.gating.requirements import Request
from proxy_audit.journal.state import AuditResults, AuditState
from proxy_audit.randomness import generators_preserved
from proxy_audit.records.objectives import AtLeast
from proxy_audit.records.validation import WholeNumber, validated
from proxy_audit.tracking.quiet import quiet_mlflow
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
    require: Sequence[AtLeast | str] = (),
    drop_requirements: Sequence[Source] = (),
    stress_test: bool = False,
    eval_timeout: float | None = 600.0,
    dry_run: bool = False,
) -> GateDecision:
    """Evaluate an audited run's policy on new episodes, and promote the policy if it passes.

    The policy passes if its true return is shown to be no worse than that of the run's best policy
    and of the model now in production, and to reach any `minimum`. It must also meet the model's
    requirements. docs/gate.md lists every check.

    To promote a policy is to register it as a version of the MLflow model `name`, and to move
    `alias` to that version.

    Args:
        run_id: The id of the audit's MLflow run, or the audit itself.
        name: The name of the registered model.
        eval_env: The env to evaluate in, as an env, a vector env, a Gymnasium id or a function that
            makes an env.
        candidate: Which of the run's policies to test: "final" or "best". After a rollback, the
            final policy is the restored one.
        alias: The alias that is moved. The version that has it now is called the champion.
        minimum: The least true return that may pass. One is needed in a stress test, and if the
            run showed trouble and there is no champion.
        margin: How much worse than another policy the candidate may be, and still pass. The default
            is the audit's `tolerance` if one was given. Otherwise it is worked out from the size
            and the spread of the best policy's true returns.
        max_episodes: The most episodes for each comparison. About 200 more are played to check that
            the env is sound.
        tracking_uri: The MLflow store. The default is the store that the audit was sent to, or
            MLflow's own setting if `run_id` is an id.
        true_reward: Where the true reward is read from. The default is the audit's source, and any
            other must measure the same thing.
        require: Conditions on a policy's mean returns, such as `AtMost("cost", 1)` or "cost<=1".
            They stay with the registered model, and bind every later candidate, as the limits of
            the run's `ConSat` do. A condition replaces the model's on the same signal and side. A
            looser one takes effect only if this candidate passes.
        drop_requirements: Signals, such as "cost", whose requirements are removed from the model if
            this candidate passes. Name a signal both here and in `require` to keep a limit, and
            have `eval_env` trusted although it shows less of the signal than earlier envs did.
        stress_test: Set this if `eval_env` is harder than training's env on purpose. The policies
            are then not held to their returns in training, but the env may be no more lenient on a
            requirement's signal.
        eval_timeout: The seconds that one call into the env, a policy, a reward function or the
            judge may take, after which the decision is "undecided". The gate as a whole may take
            longer. The calls run on a thread of their own. With None they run on the caller's
            thread with no limit, which an env with an OpenGL context may need.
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
        validated("stress_test", stress_test, bool),
        validated("eval_timeout", eval_timeout, float | None, gt=0),
    )
    request = Request.of(require, drop_requirements)
    if isinstance(run_id, AuditState | AuditResults):
        tracking_uri = TrackingStore.of_folder(run_id.run_dir, tracking_uri).uri
    with _connected(tracking_uri) as (client, scratch):
        registry = ModelRegistry(client, name, alias, scratch)
        run = AuditedRun.named(client, getattr(run_id, "run_id", run_id), scratch)
        record = DecisionRecord(client, run.run, name, alias, options, dry_run)
        try:
            candidacy = Candidacy(run, options, eval_env, true_reward, record)
            decision = candidacy.judge(registry, request, dry_run)
        except CannotPass as stop:
            decision = record.store(GateDecision(stop.decision, (str(stop),)))
        if decision.decision == "refused" and not dry_run:
            registry.note_refusal(record.for_model())
        return decision


def check_champion(
    name: str, alias: str = "champion", tracking_uri: str | None = None
) -> GateDecision:
    """Check that the model version with this alias passed the gate, and is unaltered since.

    It must have passed under each requirement that the model has now, or under a stricter one.

    Returns:
        A decision that is "passed" if so, and "refused" if the version did not come through the
        gate or has been altered. It is "undecided" if no version has the alias, or if the version
        was never shown to meet a requirement.
    """
    with _connected(tracking_uri) as (client, scratch):
        registry = ModelRegistry(client, name, alias, scratch)
        state = registry.state()
        champion = state.champion
        if champion is None:
            return GateDecision("undecided", (f"No version of {name} has the alias {alias}.",))
        try:
            registry.fetch(champion)
        except CannotPass as stop:
            return GateDecision("refused", (str(stop),), champion)
        try:
            requirements = registry.plan(state, with_functions=False).requirements.values()
        except CannotPass as stop:
            return GateDecision("undecided", (str(stop),), champion)
        met = registry.met_by(champion, requirements)
    results = tuple(
        replace(unmeasured(each), holds=True) if each in met else unmeasured(each)
        for each in requirements
    )
    reasons = [
        f"It was never shown to meet the requirement that {each}."
        for each in requirements
        if each not in met
    ]
    if not reasons:
        reason = "It passed the gate, and is unaltered."
        return GateDecision("passed", (reason,), champion, requirements=results)
    next_step = "Gate its run again, or promote a policy that meets the requirements."
    return GateDecision(
        "undecided", (*reasons, next_step), champion, next_step=next_step, requirements=results
    )


@contextmanager
def _connected(tracking_uri: str | None) -> Iterator[tuple[MlflowClient, Path]]:
    """Yield an MLflow client and a temporary folder, and turn MLflow's errors into `AuditError`."""
    store = TrackingStore.at(tracking_uri)
    with (
        store.clear_errors(),
        quiet_mlflow(),
        generators_preserved(),
        tempfile.TemporaryDirectory() as scratch,
    ):
        client = store.client()
        registry = registry_of(client)
        if registry != store:
            registry.create_if_missing()
            registry.require_ready()
        yield client, Path(scratch)
