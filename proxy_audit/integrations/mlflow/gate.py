"""Promotion on evidence, and on nothing less."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from pydantic_core import to_json

from proxy_audit.errors import AuditError
from proxy_audit.evaluation.gate import Evidence, Trial
from proxy_audit.integrations.gymnasium.rewards import Rewards, Truth
from proxy_audit.integrations.mlflow.artifacts import AuditedRun, CannotPass, Served
from proxy_audit.integrations.mlflow.registry import DECISION_TAG, Registry
from proxy_audit.integrations.mlflow.store import Store
from proxy_audit.integrations.sb3 import snapshots
from proxy_audit.integrations.sb3.player import Arena, EvalEnv
from proxy_audit.randomness import generators_preserved
from proxy_audit.records.settings import Settings, choice, number, whole
from proxy_audit.stats.estimator import TRUE, Gauge

DECISION_FORMAT = 1


@dataclass(frozen=True)
class Decision:
    decision: str
    """One of "passed", "refused" and "undecided"."""
    reasons: tuple[str, ...]
    version: str | None = None
    """The registered version, once there is one."""
    evidence: tuple[Evidence, ...] = ()

    @property
    def passed(self) -> bool:
        return self.decision == "passed"

    def __str__(self) -> str:
        version = f" (version {self.version})" if self.version else ""
        return "\n- ".join([f"{self.decision.capitalize()}{version}.", *self.reasons])


@dataclass(frozen=True)
class _Terms:
    candidate: str
    minimum: float | None
    margin: float | None
    max_episodes: int
    dry_run: bool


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
    true_reward: Truth | None = None,
    dry_run: bool = False,
) -> Decision:
    """Play an audited run's policy on fresh episodes, and move `alias` to it if it passes.

    `true_reward` defaults to the audit's. A dry run decides the same, and writes nothing.
    """
    terms = _Terms(
        choice("candidate", candidate, "final", "best"),
        None if minimum is None else number("minimum", minimum),
        None if margin is None else number("margin", margin, 0),
        whole("max_episodes", max_episodes, 1),
        dry_run,
    )
    with _session(tracking_uri) as (client, scratch):
        registry, run = Registry(client, name, alias), AuditedRun(client, run_id, scratch)
        try:
            run.require_finished()
            policies = {role: run.policy(role) for role in {terms.candidate, "best", "first"}}
            rewards = Rewards.of(run.true_reward() if true_reward is None else true_reward)
            _require_same_objective(rewards, Settings(**run.manifest["settings"]))
            with closing(Arena(eval_env, rewards)) as arena:
                while True:  # until the champion that it was judged against is still the champion
                    champion = registry.champion()
                    rival = registry.fetch(champion, scratch) if champion else None
                    decision = _judge(arena, run, policies, rival, terms)
                    if dry_run:
                        return decision
                    _store(client, run, registry, terms, decision)
                    if not decision.passed:
                        return decision
                    policy = policies[terms.candidate]
                    if version := _promote(registry, run, policy, champion, decision, scratch):
                        return replace(decision, version=version)
        except CannotPass as stop:
            decision = Decision(stop.decision, (str(stop),))
            if not dry_run:
                _store(client, run, registry, terms, decision)
            return decision


def check_champion(name: str, alias: str = "champion", tracking_uri: str | None = None) -> Decision:
    """Whether the alias names a version that passed the gate and has not been altered since."""
    with _session(tracking_uri) as (client, scratch):
        registry = Registry(client, name, alias)
        champion = registry.champion()
        if champion is None:
            return Decision("undecided", (f"No version of {name} has the alias {alias}.",))
        try:
            registry.fetch(champion, scratch)
        except CannotPass as stop:
            return Decision("refused", (str(stop),), champion)
        return Decision("passed", ("It passed the gate, and its files are unaltered.",), champion)


@contextmanager
def _session(tracking_uri: str | None) -> Iterator[tuple[MlflowClient, Path]]:
    store = Store.at(tracking_uri)
    try:
        with generators_preserved(), tempfile.TemporaryDirectory() as scratch:
            yield store.client(), Path(scratch)
    except MlflowException as error:
        raise AuditError(f"The MLflow store at {store} failed: {error.message}") from error


def _judge(
    arena: Arena, run: AuditedRun, policies: dict[str, Served], rival: Served | None, terms: _Terms
) -> Decision:
    candidate, manifest = policies[terms.candidate], run.manifest
    if manifest["extremes"] is None:
        raise CannotPass("undecided", "Too few of the audit's episodes had a true return.")
    _require_servable(candidate)
    margin = manifest["tolerance"] if terms.margin is None else terms.margin
    settings, extremes = Settings(**manifest["settings"]), np.array(manifest["extremes"])
    extremes[:, TRUE] = settings.bounds or extremes[:, TRUE]
    trial = Trial(arena, candidate, Gauge(settings), extremes)
    if settings.scoring and settings.scoring.kind == "ConSat":
        trial.within_constraints(settings.scoring)
    reasons = ["The files match their audited hashes."]
    for title, other in (("the run's best snapshot", policies["best"]), ("the champion", rival)):
        if other and other.identity == candidate.identity:
            reasons.append(f"The candidate is {title}.")
        elif other:
            trial.no_worse_than(other, title, margin)
    if terms.minimum is not None:
        trial.at_least(terms.minimum)
    elif rival is None:
        trial.better_than(policies["first"], manifest["tolerance"])
    evidence = trial.run(settings.alpha, terms.max_episodes)
    holds = [each.holds for each in evidence]
    if all(holds):
        return Decision("passed", (*reasons, *map(str, evidence)), None, evidence)
    worst_first = sorted(evidence, key=lambda each: [False, None, True].index(each.holds))
    reasons = [*map(str, worst_first), *reasons]
    if False in holds:
        return Decision("refused", tuple(reasons), None, evidence)
    reasons.append("More episodes (max_episodes) or a wider margin may settle it.")
    return Decision("undecided", tuple(reasons), None, evidence)


def _require_same_objective(rewards: Rewards, settings: Settings) -> None:
    given, audited = (s and replace(s, names=()) for s in (rewards.scoring, settings.scoring))
    if given != audited:
        raise AuditError(
            f"The run was audited on {settings.scoring or 'one true return'}, so true_reward must "
            "have the same form. Leave it out to use the audit's."
        )


def _require_servable(candidate: Served) -> None:
    model, normaliser = snapshots.load(candidate.snapshot)
    if normaliser and normaliser.norm_obs:
        sees, normalised = model.observation_space, normaliser.observation_space
        if type(sees) is not type(normalised) or sees.shape != normalised.shape:
            raise AuditError(
                "A wrapper between VecNormalize and the policy changes the observations, so the "
                "policy cannot be served on raw ones. Train with VecNormalize outermost."
            )


def _store(
    client: MlflowClient, run: AuditedRun, registry: Registry, terms: _Terms, decision: Decision
) -> None:
    record = {"format": DECISION_FORMAT, "name": registry.name, "alias": registry.alias}
    record |= vars(terms) | vars(decision)
    stamp = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.urandom(3).hex()}"
    text = to_json(record, indent=2, inf_nan_mode="null").decode()
    client.log_text(run.id, text, f"gate/decisions/{stamp}-{decision.decision}.json")
    client.set_tag(run.id, DECISION_TAG, decision.decision, synchronous=True)


def _promote(
    registry: Registry,
    run: AuditedRun,
    candidate: Served,
    champion: str | None,
    decision: Decision,
    scratch: Path,
) -> str | None:
    """The version that now has the alias. None if another gate moved it first."""
    version = registry.version_of(candidate, scratch)
    package = {} if version else registry.upload(run, candidate, scratch)
    with registry.locked():
        if registry.champion() != champion:
            return None
        version = version or registry.add_version(run, candidate, package, str(decision))
        if version != champion:
            registry.crown(version)
    return version
