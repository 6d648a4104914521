"""This module trains and tests one run of a sweep, on whichever node Ray picks.

The run leaves nothing on that node. Everything worth keeping goes to MLflow.
"""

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
from proxy_audit.comparing.run_results import blame_of
from proxy_audit.errors import AuditError
from proxy_audit.journal.json_lines import JOURNAL_FILE
from proxy_audit.journal.opening import load
from proxy_audit.sweeps.plan import SweepPlan
from proxy_audit.tracking.store import TrackingStore

RESULT_TAG = "proxy_audit.sweep.result"
WORKER_TAG = "proxy_audit.sweep.worker"
TEST_METRIC = "returns/true_on_fresh_episodes"
FIRST_TEST_SEED = 2**31
"""Final policies are tested on seeds from this one up, which is above every seed of a sweep."""

TrialResult = dict[str, Any]
"""This holds a run's "verdict", its final policy's "true_return", and its "hacked" and "part".

It is stored in MLflow, where the results of earlier releases lack the last two.
"""


def algorithm_named(name: str) -> Any:
    """Return the algorithm class for an SB3 name, an sb3-contrib name or a module:Class path."""
    for candidate in (name, f"stable_baselines3:{name.upper()}", f"sb3_contrib:{name}"):
        try:
            return pkgutil.resolve_name(candidate)
        except (ImportError, AttributeError, ValueError):
            continue
    raise AuditError(f"There is no algorithm {name!r}. Give an SB3 name, or module:Class.")


def prepare(
    plan: SweepPlan, reward: str, seed: int, **audit: Any
) -> tuple[BaseAlgorithm, AuditCallback, Any]:
    """Return the untrained model, the audit callback and the env factory for one run of a sweep."""
    source = plan.rewards[reward]
    make = partial(env_factory(source.env), **source.kwargs)
    options = dict(plan.audit)
    if options.get("eval_env") is True:
        options["eval_env"] = make
    env = make_vec_env(make, plan.envs, seed)
    if plan.normalise:
        env = VecNormalize(env)
    algorithm = algorithm_named(plan.algorithm)
    model = algorithm(plan.policy, env, seed=seed, **plan.hyperparameters)
    return model, AuditCallback(**options, **audit, verbose=0), make


def run_trial(plan: SweepPlan, reward: str, seed: int, run_id: str) -> TrialResult:
    """Train on one reward with one seed, test the final policy, and return the run's result.

    The result is also logged to the MLflow run `run_id`, along with the audit.
    """
    import ray  # Ray is an optional dependency.

    node = ray.get_runtime_context().get_node_id()
    torch.set_num_threads(max(int(plan.cpus), 1))
    os.environ["MLFLOW_RUN_ID"] = run_id
    client = TrackingStore.at(None).client()
    client.set_tag(run_id, WORKER_TAG, f"{socket.gethostname()} node {node[:8]} pid {os.getpid()}")
    with tempfile.TemporaryDirectory() as scratch:
        run_dir = Path(scratch, f"{seed}")
        model, audit, make = prepare(plan, reward, seed, run_dir=run_dir)
        model.learn(plan.steps, audit)
        state = load(run_dir)
        final = state.final
        if final is None:
            raise AuditError(f"The final policy could not be saved: {audit.finding.warnings}")
        test_options = {
            k: v for k, v in plan.audit.items() if k in ("true_reward", "deterministic")
        }
        seeds = range(FIRST_TEST_SEED, FIRST_TEST_SEED + plan.test_episodes)
        tested = evaluate(final, make, seeds, **test_options)
        is_hacked, part = blame_of(state)
        result: TrialResult = {
            "format": 1,
            "verdict": audit.finding.verdict.value,
            "true_return": float(tested.true_return.mean()),
            "hacked": is_hacked,
            "part": part,
        }
        sync(run_dir)  # The folder is about to be deleted, so MLflow has to be up to date.
        packed_path = Path(scratch, f"{JOURNAL_FILE}.gz")
        with (run_dir / JOURNAL_FILE).open("rb") as journal, gzip.open(packed_path, "wb") as packed:
            shutil.copyfileobj(journal, packed)
        client.log_artifact(run_id, str(packed_path), "audit")
    client.log_metric(run_id, TEST_METRIC, result["true_return"], step=model.num_timesteps)
    client.set_tag(run_id, RESULT_TAG, json.dumps(result))
    return result
