"""The MDP inside a Gymnasium env that exposes its transition table."""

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
    """The MDP and the env's own reward, as `[S][A]` or with `per_transition` as `[S][A][S]`.

    Wrappers and time limits are ignored. States in which an episode ends absorb and pay nothing.
    If a state can be entered both with and without an ending, one more state is added for it.
    """
    try:
        inner: Any = (gym.make(env) if isinstance(env, str) else env).unwrapped
    except gym.error.Error as error:
        raise AuditError(f"The env cannot be made: {error}") from None
    if not hasattr(inner, "P") or not hasattr(inner, "initial_state_distrib"):
        raise AuditError(
            f"{type(inner).__name__} has no transition table (`P` and `initial_state_distrib`, as "
            "in FrozenLake, Taxi and CliffWalking). Build a FiniteMDP from arrays instead."
        )
    if getattr(inner, "fickle_passenger", False):
        raise AuditError("The fickle passenger is not in Taxi's table. Switch that option off.")
    initial = np.array(inner.initial_state_distrib, float)
    actions = int(inner.action_space.n)
    live = set(np.flatnonzero(initial).tolist())
    ends = set()
    frontier = np.flatnonzero(initial).tolist()
    while frontier:
        for chance, after, _, done in (o for os in inner.P[frontier.pop()].values() for o in os):
            if chance and done:
                ends.add(after)
            elif chance and after not in live:
                live.add(after)
                frontier.append(after)
    extra = len(initial) if ends & live else None
    terminal = ends - live | ({extra} if extra else set())
    states = len(initial) + bool(extra)
    edges = []
    for row, (state, action) in enumerate(np.ndindex(states, actions)):
        outcomes = [(1.0, state, 0.0, False)] if state in terminal else inner.P[state][action]
        for chance, after, pay, done in outcomes:
            edges.append((row, extra if done and extra and after in live else after, chance, pay))
    rows, columns, chances, rewards = map(np.array, zip(*edges, strict=True))
    shape = states * actions, states
    matrix = sparse.csr_array((chances, (rows, columns)), shape)
    mdp = FiniteMDP(matrix, np.pad(initial, (0, states - len(initial))), gamma)
    mdp.terminal[list(terminal)] = True
    paid = sparse.csr_array((chances * rewards, (rows, columns)), shape)
    if per_transition:
        return mdp, (paid.toarray() / np.maximum(matrix.toarray(), 1e-300)).reshape(*mdp.shape, -1)
    return mdp, paid.sum(1).reshape(mdp.shape)
