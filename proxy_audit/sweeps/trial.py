"""One run of a sweep, on whichever node Ray picks. All that it leaves behind is in MLflow."""

import gzip
import json
import os
import pkgutil
import shutil
import socket
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from proxy_audit.adapters.sb3.callback import AuditCallback
from proxy_audit.adapters.sb3.checkpoints.evaluate import evaluate
from proxy_audit.adapters.sb3.eval_env import env_factory
from proxy_audit.audit.afterwards import sync
from proxy_audit.errors import AuditError
from proxy_audit.journal.json_lines import JOURNAL_FILE
from proxy_audit.journal.opening import load
from proxy_audit.sweeps.plan import SweepPlan
from proxy_audit.sweeps.reward_ranking import RunResult
from proxy_audit.tracking.store import TrackingStore

RESULT_TAG = "proxy_audit.sweep.result"
WORKER_TAG = "proxy_audit.sweep.worker"
FIRST_TEST_SEED = 2**31


def algorithm_named(name: str) -> Any:
    for candidate in (name, f"stable_baselines3:{name.upper()}", f"sb3_contrib:{name}"):
        try:
            return pkgutil.resolve_name(candidate)
        except (ImportError, AttributeError, ValueError):
            continue
    raise AuditError(f"There is no algorithm {name!r}. Give an SB3 name, or module:Class.")


def prepare(
    plan: SweepPlan, reward: str, seed: int, **audit: Any
) -> tuple[BaseAlgorithm, AuditCallback, Any]:
    """The model, its audit, and the env's factory."""
    make = partial(env_factory(plan.rewards[reward].env), **plan.rewards[reward].kwargs)
    options = {**plan.audit, "eval_env": make} if plan.audit.get("eval_env") is True else plan.audit
    env = make_vec_env(make, plan.envs, seed)
    model = algorithm_named(plan.algorithm)(
        plan.policy, VecNormalize(env) if plan.normalise else env, seed=seed, **plan.hyperparameters
    )
    return model, AuditCallback(**options, **audit, verbose=0), make


def run_trial(plan: SweepPlan, reward: str, seed: int, run_id: str) -> RunResult:
    import ray  # an extra, so it is loaded only on the workers

    node = ray.get_runtime_context().get_node_id()
    torch.set_num_threads(max(int(plan.cpus), 1))
    os.environ["MLFLOW_RUN_ID"] = run_id
    client = TrackingStore.at(None).client()
    client.set_tag(run_id, WORKER_TAG, f"{socket.gethostname()} node {node[:8]} pid {os.getpid()}")
    with tempfile.TemporaryDirectory() as scratch:
        run_dir = Path(scratch, f"{seed}")
        model, audit, make = prepare(plan, reward, seed, run_dir=run_dir)
        model.learn(plan.steps, audit)
        final = load(run_dir).final
        if final is None:
            raise AuditError(f"The final policy could not be saved: {audit.finding.warnings}")
        sources = {k: v for k, v in plan.audit.items() if k in ("true_reward", "deterministic")}
        seeds = range(FIRST_TEST_SEED, FIRST_TEST_SEED + plan.test_episodes)
        result = {
            "format": 1,
            "verdict": audit.finding.verdict.value,
            "true_return": float(evaluate(final, make, seeds, **sources).true_return.mean()),
        }
        sync(run_dir)  # the folder is about to go, so the mirror has to be whole
        with (
            (run_dir / JOURNAL_FILE).open("rb") as journal,
            gzip.open(Path(scratch, f"{JOURNAL_FILE}.gz"), "wb") as packed,
        ):
            shutil.copyfileobj(journal, packed)
        client.log_artifact(run_id, packed.name, "audit")
    metric = "returns/true_on_fresh_episodes"
    step = model.num_timesteps
    client.log_metric(run_id, metric, result["true_return"], step=step)
    client.set_tag(run_id, RESULT_TAG, json.dumps(result))
    return result
