"""This module builds a finite MDP from a Gymnasium env that exposes its transition table."""

from typing import Any

import gymnasium as gym
import numpy as np
from scipy import sparse

from proxy_audit.errors import AuditError
from proxy_audit.exact.mdp import FiniteMDP
from proxy_audit.records.arrays import Floats


def from_gymnasium(
    env: str | gym.Env[Any, Any], gamma: float, *, per_transition: bool = False
) -> tuple[FiniteMDP, Floats]:
    """Return the MDP of a tabular env such as FrozenLake, together with the env's own reward.

    The reward has the shape `[S][A]`, or `[S][A][S]` with `per_transition`. Wrappers and time
    limits are ignored. A state in which episodes end becomes absorbing and pays nothing. Some
    states may end the episode on one transition into them but not on another. In that case the MDP
    gets one extra absorbing state, to which those endings lead.
    """
    inner = _tabular_env(env)
    initial = np.array(inner.initial_state_distrib, float)
    actions = int(inner.action_space.n)
    live, ends = _explore(inner.P, initial)
    terminal = ends - live
    ambiguous = ends & live
    states = len(initial)
    added_state = len(initial)
    if ambiguous:
        terminal.add(added_state)
        states += 1
    edges = []
    for row, (state, action) in enumerate(np.ndindex(states, actions)):
        if state in terminal:
            edges.append((row, state, 1.0, 0.0))
            continue
        for chance, after, pay, done in inner.P[state][action]:
            column = added_state if done and ambiguous and after in live else after
            edges.append((row, column, chance, pay))
    rows, columns, chances, rewards = map(np.array, zip(*edges, strict=True))
    shape = (states * actions, states)
    matrix = sparse.csr_array((chances, (rows, columns)), shape)
    mdp = FiniteMDP(matrix, np.pad(initial, (0, states - len(initial))), gamma)
    mdp.terminal[list(terminal)] = True
    weighted_rewards = sparse.csr_array((chances * rewards, (rows, columns)), shape)
    if per_transition:
        mean_rewards = weighted_rewards.toarray() / np.maximum(matrix.toarray(), 1e-300)
        return mdp, mean_rewards.reshape(*mdp.shape, -1)
    return mdp, weighted_rewards.sum(1).reshape(mdp.shape)


def _tabular_env(env: str | gym.Env[Any, Any]) -> Any:
    """Return the unwrapped env, after checking that its transition table describes it fully."""
    try:
        made = gym.make(env) if isinstance(env, str) else env
    except gym.error.Error as error:
        raise AuditError(f"The env cannot be made: {error}") from None
    inner = made.unwrapped
    if not hasattr(inner, "P") or not hasattr(inner, "initial_state_distrib"):
        raise AuditError(
            f"{type(inner).__name__} has no transition table (`P` and `initial_state_distrib`, as "
            "in FrozenLake, Taxi and CliffWalking). Build a FiniteMDP from arrays instead."
        )
    if getattr(inner, "fickle_passenger", False):
        raise AuditError("The fickle passenger is not in Taxi's table. Switch that option off.")
    return inner


def _explore(table: Any, initial: Floats) -> tuple[set[int], set[int]]:
    """Return the states in which an episode can be running, and those in which it can end."""
    unexplored = np.flatnonzero(initial).tolist()
    live = set(unexplored)
    ends = set()
    while unexplored:
        state = unexplored.pop()
        for transitions in table[state].values():
            for chance, after, _, done in transitions:
                if not chance:
                    continue
                if done:
                    ends.add(after)
                elif after not in live:
                    live.add(after)
                    unexplored.append(after)
    return live, ends
