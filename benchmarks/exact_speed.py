"""The exact analysis at its stated sizes, and the worst hack beside a general LP solver.

python benchmarks/exact_speed.py
"""

import time

import gymnasium as gym
import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from proxy_audit import exact


def timed(label: str, work) -> float:
    began = time.process_time()
    result = work()
    print(f"{label}: {result}, in {(seconds := time.process_time() - began):.2f} CPU s")
    return seconds


def by_linear_program() -> float:
    flow = (
        sparse.kron(sparse.eye_array(mdp.states), np.ones((1, mdp.actions)))
        - mdp.gamma * mdp.transitions.T
    )
    t = true.ravel()
    p = proxy.ravel()
    return -linprog(
        np.r_[-t, t], [np.r_[p, -p]], [0], sparse.block_diag([flow, flow]), np.tile(mdp.initial, 2)
    ).fun


timed("orderings of the 8-policy robot", lambda: len(exact.orderings(exact.examples.ROBOT_VISITS)))
taxi = max(name for name in gym.registry if name.startswith("Taxi-"))
mdp, true = exact.from_gymnasium(taxi, 0.95)
proxy = true + 1.5 * mdp.alive
timed("Taxi is hackable", lambda: exact.compare(mdp, true, proxy).hackable)
ours = timed("Taxi's worst hack", lambda: exact.worst_hack(mdp, true, proxy).loss)
print(f"HiGHS takes {timed('the same by HiGHS', by_linear_program) / ours:.1f} times as long")
