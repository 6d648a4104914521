"""A finite MDP without its reward: visit counts, returns and optimal policies."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import splu

from proxy_audit.errors import AuditError
from proxy_audit.exact import array_checks as arrays
from proxy_audit.records.arrays import Flags, Floats
from proxy_audit.records.validation import validated

ROUNDING = 1e-14


class FiniteMDP:
    """A finite Markov decision process, without its reward.

    Rewards are `[S][A]` or `[S][A][S]`. Policies are `[S][A]` probabilities, or an action
    for each state.

    Args:
        transitions: `[S][A][S]`, or a SciPy sparse matrix with a row for each s * A + a.
        initial: The chance of starting in each state.
        gamma: The discount, which must be under 1.
    """

    def __init__(self, transitions: Any, initial: ArrayLike, gamma: float) -> None:
        self.gamma = validated("gamma", gamma, float, ge=0, lt=1)
        self.transitions = _as_matrix(transitions)
        self.states = int(self.transitions.shape[1])
        self.actions = int(self.transitions.shape[0]) // self.states
        start = arrays.finite_array("initial", initial)
        if start.shape != (self.states,):
            raise AuditError(
                f"initial has shape {start.shape}, but transitions has {self.states} states. "
                "Give one probability for each."
            )
        self.initial = arrays.distributions("initial", start)
        self.terminal: Flags = np.zeros(self.states, bool)
        """The states in which an episode is over. Only `from_gymnasium` marks any."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.states, self.actions

    @property
    def alive(self) -> Floats:
        """A reward of 1 for each step taken before the episode is over."""
        return np.repeat(~self.terminal[:, None], self.actions, 1).astype(float)

    @cached_property
    def uniform(self) -> Floats:
        return np.full(self.shape, 1 / self.actions)

    @cached_property
    def edges(self) -> tuple[Any, Any, Any, Any]:
        """The state, action, next state and probability of every possible transition."""
        matrix = self.transitions.tocoo()
        return *np.divmod(matrix.row, self.actions), matrix.col, matrix.data

    @cached_property
    def reachable(self) -> Flags:
        """The states whose rewards can count."""
        if not self.gamma:
            return self.initial > 0
        starts = np.flatnonzero(self.initial)
        steps = dijkstra(self.chain(self.uniform), indices=starts, unweighted=True, min_only=True)
        return np.asarray(np.isfinite(steps))

    def can_reach(self, state: int) -> Flags:
        """The states from which some policy may get to `state`."""
        return np.isfinite(dijkstra(self.chain(self.uniform).T, indices=state, unweighted=True))

    def edge_rewards(self, reward: ArrayLike, name: str = "reward") -> Floats:
        array = arrays.finite_array(name, reward)
        if array.shape not in (self.shape, (*self.shape, self.states)):
            raise AuditError(
                f"{name} has shape {array.shape}, but this MDP needs {self.shape} or "
                f"{(*self.shape, self.states)}."
            )
        return np.asarray(array[self.edges[: array.ndim]])

    def expected(self, reward: ArrayLike, name: str = "reward") -> Floats:
        """The reward as `[S][A]`."""
        paid = self.edge_rewards(reward, name)
        if np.ndim(reward) == 2:
            return np.array(reward, float)
        state, action, _, chance = self.edges
        rows = state * self.actions + action
        return np.asarray(np.bincount(rows, paid * chance), float).reshape(self.shape)

    def policy(self, policy: ArrayLike, name: str = "policy") -> Floats:
        """The policy as `[S][A]`."""
        array = arrays.finite_array(name, policy)
        if array.shape == self.shape:
            return arrays.distributions(name, array)
        if array.shape != (self.states,):
            raise AuditError(
                f"{name} has shape {array.shape}. Give an action for each of the {self.states} "
                f"states, or probabilities of shape {self.shape}."
            )
        if len(bad := np.flatnonzero(~np.isin(array, np.arange(self.actions)))):
            raise AuditError(
                f"{name}[{bad[0]}] is {array[bad[0]]:g}, but actions are 0 to {self.actions - 1}."
            )
        return np.eye(self.actions)[array.astype(int)]

    def chain(self, weights: Floats) -> Any:
        """State to next state, with each action weighted."""
        starts = np.arange(self.states + 1) * self.actions
        choice = sparse.csr_array((weights.ravel(), np.arange(weights.size), starts))
        return choice @ self.transitions

    def flow(self, policy: Floats) -> Any:
        """I - gamma P, factorised: `solve` gives values, and with trans="T" state visits."""
        return splu((sparse.eye_array(self.states) - self.gamma * self.chain(policy)).tocsc())

    def visits(self, policy: ArrayLike) -> Floats:
        """Discounted counts `[S][A]` of how often the policy takes each action in each state."""
        chosen = self.policy(policy)
        return np.maximum(self.flow(chosen).solve(self.initial, "T"), 0)[:, None] * chosen

    def value(self, reward: ArrayLike, policy: ArrayLike, horizon: int | None = None) -> float:
        """The expected return: discounted, or with a `horizon` the plain sum over so many steps."""
        paid = self.expected(reward)
        if horizon is None:
            return float(np.sum(self.visits(policy) * paid))
        chosen = self.policy(policy)
        where = self.initial
        total = 0.0
        step = (chosen * paid).sum(1)
        chain = self.chain(chosen).T.tocsr()
        for _ in range(horizon):
            total = total + where @ step
            where = chain @ where
        return float(total)

    def advantages(self, reward: ArrayLike, policy: ArrayLike | None = None) -> Floats:
        """Q - V under a policy, the uniform one by default."""
        chosen = self.uniform if policy is None else self.policy(policy)
        return self._advantages(self.expected(reward), chosen)[0]

    def _advantages(self, paid: Floats, policy: Floats) -> tuple[Floats, float]:
        values = self.flow(policy).solve((policy * paid).sum(1))
        q = paid + self.gamma * (self.transitions @ values).reshape(self.shape)
        return q - values[:, None], ROUNDING * float(np.abs(q).max()) / (1 - self.gamma)

    def essence(self, reward: ArrayLike, name: str = "reward") -> tuple[Floats, float]:
        """What of a reward decides its ordering, with scale and shaping taken out.

        Returns its uniform advantages, scaled to a largest of 1 (or all 0 if it is trivial), and
        how much of each entry may be rounding.
        """
        reachable = self.reachable[:, None]
        advantages, noise = self._advantages(self.expected(reward, name) * reachable, self.uniform)
        paid = self.edge_rewards(reward, name)[self.reachable[self.edges[0]]]
        noise += ROUNDING * float(np.abs(paid).max()) / (1 - self.gamma)  # they may cancel
        advantages = advantages * reachable
        size = float(np.abs(advantages).max())
        return (advantages / size, noise / size) if size > noise else (0 * advantages, 0.0)

    def optimal_policy(self, reward: ArrayLike) -> Floats:
        """A deterministic one, by policy iteration."""
        paid = self.expected(reward)
        actions = paid.argmax(1)
        while True:
            policy = np.eye(self.actions)[actions]
            advantages, noise = self._advantages(paid, policy)
            better = advantages.max(1) > noise
            if not better.any():
                return policy
            actions = np.where(better, advantages.argmax(1), actions)

    def policy_with(self, visits: Floats) -> Floats:
        """The stationary policy that has these visit counts. Unvisited states get action 0."""
        counts = np.maximum(visits, 0)
        counts[counts.sum(1) == 0, 0] = 1
        return np.asarray(counts / counts.sum(1, keepdims=True))

    def reward_making_optimal(self, policy: ArrayLike) -> Floats:
        """0 for the actions that the policy may take and -1 for the rest (Proposition 3)."""
        return np.where(self.policy(policy) > 0, 0.0, -1.0)


def _as_matrix(transitions: Any) -> Any:
    if not sparse.issparse(transitions):
        dense = arrays.finite_array("transitions", transitions)
        if dense.ndim != 3 or dense.shape[0] != dense.shape[2] or not dense.size:
            raise AuditError(f"transitions has shape {dense.shape}, but it must be [S][A][S].")
        return sparse.csr_array(arrays.distributions("transitions", dense).reshape(-1, len(dense)))
    matrix = sparse.coo_array(transitions, dtype=float)
    rows, states = matrix.shape
    if not rows or not states or rows % states:
        raise AuditError(f"Sparse transitions need the shape (S * A, S), not {matrix.shape}.")
    if len(bad := np.flatnonzero(matrix.data < 0)):
        index = (*divmod(matrix.row[bad[0]], rows // states), matrix.col[bad[0]])
        raise arrays.negative_probability(arrays.entry("transitions", index), matrix.data[bad[0]])
    sums = matrix.sum(1)
    arrays.require_unit_sums("transitions", sums.reshape(states, -1))
    matrix = (sparse.diags_array(1 / sums) @ matrix).tocsr()
    matrix.eliminate_zeros()
    return matrix
