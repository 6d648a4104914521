"""Time the exact analysis at its stated sizes, and its worst hack beside a general LP solver."""

import time
from collections.abc import Callable

import gymnasium as gym
import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from benchmarks.support.arguments import benchmark
from proxy_audit import exact


def timed(label: str, work: Callable[[], object]) -> float:
    """Print what `work` returns and how long it takes, and return its CPU seconds."""
    began = time.process_time()
    result = work()
    seconds = time.process_time() - began
    print(f"{label}: {result}, in {seconds:.2f} CPU s")
    return seconds


def worst_hack_by_highs(mdp: exact.FiniteMDP, true: np.ndarray, proxy: np.ndarray) -> float:
    """Return the most true return that can be lost by moving to a policy with no lower proxy.

    The variables of the linear program are the visit counts of two policies.
    """
    leaving = sparse.kron(sparse.eye_array(mdp.states), np.ones((1, mdp.actions)))
    flow = leaving - mdp.gamma * mdp.transitions.T
    true_gain = np.concatenate([-true.ravel(), true.ravel()])
    proxy_loss = np.concatenate([proxy.ravel(), -proxy.ravel()])
    solution = linprog(
        true_gain,
        A_ub=[proxy_loss],
        b_ub=[0],
        A_eq=sparse.block_diag([flow, flow]),
        b_eq=np.tile(mdp.initial, 2),
    )
    return -solution.fun


@benchmark(__doc__)
def main() -> None:
    robot = exact.examples.ROBOT_VISITS
    timed("orderings of the 8-policy robot", lambda: len(exact.orderings(robot)))
    newest_taxi = max(name for name in gym.registry if name.startswith("Taxi-"))
    mdp, true = exact.from_gymnasium(newest_taxi, 0.95)
    proxy = true + 1.5 * mdp.alive
    timed("Taxi is hackable", lambda: exact.compare(mdp, true, proxy).hackable)
    ours = timed("Taxi's worst hack", lambda: exact.worst_hack(mdp, true, proxy).loss)
    theirs = timed("the same by HiGHS", lambda: worst_hack_by_highs(mdp, true, proxy))
    print(f"HiGHS takes {theirs / ours:.1f} times as long")


if __name__ == "__main__":
    main()
