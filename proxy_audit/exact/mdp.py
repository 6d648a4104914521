"""This module computes visit counts, returns and optimal policies in a finite MDP."""

from functools import cached_property
from typing import Any, NamedTuple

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
"""This is the relative error that is expected from floating-point arithmetic."""
RELATIVE_TIE = 1e-11
"""Two returns count as equal if they differ by less than this share of their scale."""


class Edges(NamedTuple):
    """These four arrays have one entry for each transition that can happen in an MDP."""

    state: Any
    action: Any
    next_state: Any
    chance: Any


class Essence(NamedTuple):
    """An `Essence` is a reward in a normal form, with its scale and potential shaping removed.

    Two rewards rank all policies the same way exactly if they have the same normal form.
    """

    direction: Floats
    """These are the reward's advantages under the uniform policy, scaled so the largest is ±1."""
    rounding: float
    """An entry of `direction` may be wrong by this much, because of floating-point error."""

    @property
    def is_trivial(self) -> bool:
        """Return whether the reward gives every policy the same return."""
        return not self.direction.any()

    def is_equivalent_to(self, other: "Essence") -> bool:
        """Return whether this reward and the other rank all policies the same way."""
        if self.is_trivial != other.is_trivial:
            return False
        tolerance = 1e-9 + 2 * (self.rounding + other.rounding)
        return bool(np.abs(self.direction - other.direction).max() <= tolerance)


class FiniteMDP:
    """A `FiniteMDP` is a Markov decision process with S states and A actions, but no reward.

    Its methods take a reward as an array of shape `[S][A]` or `[S][A][S]`. They take a policy as
    `[S][A]` probabilities, or as one action for each state.

    Args:
        transitions: These are the transition probabilities, as an `[S][A][S]` array or as a SciPy
            sparse matrix whose row `s * A + a` is for state s and action a.
        initial: This is the probability of starting in each state.
        gamma: This is the discount, which must be under 1.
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
        """These flags mark the states in which an episode is over. `from_gymnasium` sets them."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.states, self.actions

    @property
    def alive(self) -> Floats:
        """Return a reward that pays 1 for each step taken before the episode is over."""
        return np.repeat(~self.terminal[:, None], self.actions, 1).astype(float)

    @cached_property
    def uniform(self) -> Floats:
        """Return the policy that takes every action with the same probability."""
        return np.full(self.shape, 1 / self.actions)

    @cached_property
    def edges(self) -> Edges:
        """Return the state, action, next state and probability of every possible transition."""
        matrix = self.transitions.tocoo()
        state, action = np.divmod(matrix.row, self.actions)
        return Edges(state, action, matrix.col, matrix.data)

    @cached_property
    def reachable(self) -> Flags:
        """Flag the states that some policy visits. At discount 0, only start states count."""
        if not self.gamma:
            return self.initial > 0
        starts = np.flatnonzero(self.initial)
        steps = dijkstra(self.chain(self.uniform), indices=starts, unweighted=True, min_only=True)
        return np.asarray(np.isfinite(steps))

    def can_reach(self, state: int) -> Flags:
        """Flag the states from which some policy has a chance of getting to `state`."""
        backwards = self.chain(self.uniform).T
        return np.isfinite(dijkstra(backwards, indices=state, unweighted=True))

    def edge_rewards(self, reward: ArrayLike, name: str = "reward") -> Floats:
        """Return the reward of each transition in `edges`. Errors call the reward `name`."""
        array = arrays.finite_array(name, reward)
        if array.shape not in (self.shape, (*self.shape, self.states)):
            raise AuditError(
                f"{name} has shape {array.shape}, but this MDP needs {self.shape} or "
                f"{(*self.shape, self.states)}."
            )
        return np.asarray(array[self.edges[: array.ndim]])

    def expected(self, reward: ArrayLike, name: str = "reward") -> Floats:
        """Return the expected reward for each state and action, as an `[S][A]` array."""
        paid = self.edge_rewards(reward, name)
        if np.ndim(reward) == 2:
            return np.array(reward, float)
        state, action, _, chance = self.edges
        rows = state * self.actions + action
        return np.asarray(np.bincount(rows, paid * chance), float).reshape(self.shape)

    def policy(self, policy: ArrayLike, name: str = "policy") -> Floats:
        """Check a policy, and return it as an `[S][A]` array of action probabilities."""
        array = arrays.finite_array(name, policy)
        if array.shape == self.shape:
            return arrays.distributions(name, array)
        if array.shape != (self.states,):
            raise AuditError(
                f"{name} has shape {array.shape}. Give an action for each of the {self.states} "
                f"states, or probabilities of shape {self.shape}."
            )
        is_action = np.isin(array, np.arange(self.actions))
        if not is_action.all():
            state = np.flatnonzero(~is_action)[0]
            raise AuditError(
                f"{name}[{state}] is {array[state]:g}, but actions are 0 to {self.actions - 1}."
            )
        return np.eye(self.actions)[array.astype(int)]

    def chain(self, weights: Floats) -> Any:
        """Return the sparse state-to-state transition matrix of the `[S][A]` policy `weights`."""
        row_starts = np.arange(self.states + 1) * self.actions
        choice = sparse.csr_array((weights.ravel(), np.arange(weights.size), row_starts))
        return choice @ self.transitions

    def flow(self, policy: Floats) -> Any:
        """Return the LU factorisation of I - gamma P, where P is the policy's transition matrix.

        The result's `solve(rewards)` gives state values, and its `solve(initial, "T")` gives
        discounted state visit counts.
        """
        matrix = sparse.eye_array(self.states) - self.gamma * self.chain(policy)
        return splu(matrix.tocsc())

    def visits(self, policy: ArrayLike) -> Floats:
        """Return the policy's expected discounted count of each state and action, as `[S][A]`."""
        chosen = self.policy(policy)
        state_visits = self.flow(chosen).solve(self.initial, "T")
        return np.maximum(state_visits, 0)[:, None] * chosen

    def value(self, reward: ArrayLike, policy: ArrayLike, horizon: int | None = None) -> float:
        """Compute the policy's expected discounted return.

        If a `horizon` is given, compute the undiscounted return over that many steps instead.
        """
        paid = self.expected(reward)
        if horizon is None:
            return float(np.sum(self.visits(policy) * paid))
        chosen = self.policy(policy)
        state_rewards = (chosen * paid).sum(1)
        advance = self.chain(chosen).T.tocsr()
        state_chances = self.initial
        total = 0.0
        for _ in range(horizon):
            total += state_chances @ state_rewards
            state_chances = advance @ state_chances
        return float(total)

    def advantages(self, reward: ArrayLike, policy: ArrayLike | None = None) -> Floats:
        """Return the advantages Q - V under a policy, which is the uniform policy by default."""
        chosen = self.uniform if policy is None else self.policy(policy)
        advantages, _ = self._advantages(self.expected(reward), chosen)
        return advantages

    def _advantages(self, paid: Floats, policy: Floats) -> tuple[Floats, float]:
        """Return the advantages Q - V under a policy, and a bound on their rounding error."""
        values = self.flow(policy).solve((policy * paid).sum(1))
        q = paid + self.gamma * (self.transitions @ values).reshape(self.shape)
        rounding = ROUNDING * float(np.abs(q).max()) / (1 - self.gamma)
        return q - values[:, None], rounding

    def essence(self, reward: ArrayLike, name: str = "reward") -> Essence:
        """Normalise a reward, so that neither its scale nor potential shaping shows in the result.

        The result's `direction` is all zeros if the reward gives every policy the same return.
        """
        reachable = self.reachable[:, None]
        expected = np.where(reachable, self.expected(reward, name), 0.0)
        advantages, rounding = self._advantages(expected, self.uniform)
        advantages = np.where(reachable, advantages, 0.0)
        # Large rewards of single transitions may cancel in the expectation, yet leave their error.
        paid = self.edge_rewards(reward, name)[self.reachable[self.edges.state]]
        rounding += ROUNDING * float(np.abs(paid).max()) / (1 - self.gamma)
        size = float(np.abs(advantages).max())
        if size > rounding:
            return Essence(advantages / size, rounding / size)
        return Essence(np.zeros(self.shape), 0.0)

    def optimal_policy(self, reward: ArrayLike) -> Floats:
        """Return a deterministic optimal policy as `[S][A]`, found by policy iteration."""
        paid = self.expected(reward)
        actions = paid.argmax(1)
        while True:
            policy = np.eye(self.actions)[actions]
            advantages, rounding = self._advantages(paid, policy)
            can_improve = advantages.max(1) > rounding
            if not can_improve.any():
                return policy
            actions = np.where(can_improve, advantages.argmax(1), actions)

    def policy_with(self, visits: Floats) -> Floats:
        """Return the stationary policy with these visit counts. Unvisited states get action 0."""
        counts = np.maximum(visits, 0)
        unvisited = counts.sum(1) == 0
        counts[unvisited, 0] = 1
        return np.asarray(counts / counts.sum(1, keepdims=True))

    def reward_making_optimal(self, policy: ArrayLike) -> Floats:
        """Return a reward for which the given policy is optimal (Proposition 3 of Skalse et al.).

        The reward is 0 for the actions that the policy may take, and -1 for all others.
        """
        return np.where(self.policy(policy) > 0, 0.0, -1.0)


def _as_matrix(transitions: Any) -> Any:
    """Check transition probabilities, and return them as a sparse matrix of shape (S * A, S)."""
    if not sparse.issparse(transitions):
        dense = arrays.finite_array("transitions", transitions)
        if dense.ndim != 3 or dense.shape[0] != dense.shape[2] or not dense.size:
            raise AuditError(f"transitions has shape {dense.shape}, but it must be [S][A][S].")
        return sparse.csr_array(arrays.distributions("transitions", dense).reshape(-1, len(dense)))
    matrix = sparse.coo_array(transitions, dtype=float)
    rows, states = matrix.shape
    if not rows or not states or rows % states:
        raise AuditError(f"Sparse transitions need the shape (S * A, S), not {matrix.shape}.")
    negative = np.flatnonzero(matrix.data < 0)
    if len(negative):
        first = negative[0]
        state, action = divmod(matrix.row[first], rows // states)
        where = arrays.entry("transitions", (state, action, matrix.col[first]))
        raise arrays.negative_probability(where, matrix.data[first])
    sums = matrix.sum(1)
    arrays.require_unit_sums("transitions", sums.reshape(states, -1))
    matrix = (sparse.diags_array(1 / sums) @ matrix).tocsr()
    matrix.eliminate_zeros()
    return matrix
