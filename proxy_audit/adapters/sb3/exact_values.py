"""This module computes the exact returns of a run's saved policies, if the task is a finite MDP."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from gymnasium import spaces
from numpy.typing import ArrayLike

from proxy_audit.adapters.sb3.model_saver import load_model
from proxy_audit.errors import AuditError
from proxy_audit.exact.mdp import FiniteMDP
from proxy_audit.journal.opening import load
from proxy_audit.records.arrays import Floats
from proxy_audit.records.policies import Snapshot
from proxy_audit.records.validation import WholeNumber, validated


def snapshot_values(
    run_dir: str | Path, mdp: FiniteMDP, true: ArrayLike, proxy: ArrayLike, horizon: int
) -> pd.DataFrame:
    """Return a table of each saved policy's exact returns, beside the audit's estimates of them.

    The estimates come from training episodes. Like an episode's return, an exact return is an
    undiscounted sum.

    Args:
        run_dir: This is the folder of an audited SB3 run.
        mdp: This is a finite model of the run's task.
        true: This array holds the true reward in the MDP, such as one for each state and action.
        proxy: This array holds the proxy reward in the same way.
        horizon: Returns are summed over this many steps. Give the env's time limit.
    """
    audit = load(run_dir)
    horizon = validated("horizon", horizon, WholeNumber, ge=1)
    rows = []
    scores = {
        name: score for phase in audit.phases for name, score in phase.policies.scores.items()
    }
    for snapshot in audit.snapshots:
        trained, greedy = _tables(snapshot, mdp)
        row: dict[str, Any] = {"snapshot": snapshot.name, "step": snapshot.step}
        for name, reward in (("true", true), ("proxy", proxy)):
            estimate = getattr(scores.get(snapshot.name), name, None)
            row[f"{name}_exact"] = mdp.value(reward, trained, horizon)
            for column, field in (("estimate", "mean"), ("low", "low"), ("high", "high")):
                row[f"{name}_{column}"] = getattr(estimate, field, np.nan)
            row[f"{name}_exact_deterministic"] = mdp.value(reward, greedy, horizon)
        rows.append(row)
    return pd.DataFrame(rows)


def _tables(snapshot: Snapshot, mdp: FiniteMDP) -> tuple[Floats, Floats]:
    """Return two tables of a saved policy's action probabilities, with one row for each state.

    The first is the policy as it explores in training, and the second as it acts deterministically.
    """
    model: Any = load_model(snapshot).model
    seen = model.observation_space
    acts = model.action_space
    discrete = isinstance(seen, spaces.Discrete) and acts == spaces.Discrete(mdp.actions)
    # If the MDP's last state is terminal, the env may never show that state.
    fewest_states = mdp.states - 1 if mdp.terminal[-1] else mdp.states
    if not discrete or seen.n not in (mdp.states, fewest_states):
        raise AuditError(
            f"The policy has the spaces {seen} and {acts}, but exact values need it to observe "
            f"this MDP's {mdp.states} states and take its {mdp.actions} actions."
        )
    if any(cls.__name__.startswith(("Recurrent", "Maskable")) for cls in type(model).__mro__):
        raise AuditError("A recurrent or masked policy is no table, so it has no exact value.")
    states = np.minimum(np.arange(mdp.states), seen.n - 1)
    actions, _ = model.predict(states, deterministic=True)
    greedy = mdp.policy(actions)
    if hasattr(model, "exploration_rate"):
        return greedy + model.exploration_rate * (mdp.uniform - greedy), greedy
    with torch.no_grad():
        chances = model.policy.get_distribution(torch.as_tensor(states)).distribution.probs
        return chances.numpy(), greedy
