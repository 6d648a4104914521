"""The two examples of "Defining and Characterizing Reward Hacking"."""

import itertools

import numpy as np
from numpy.typing import ArrayLike

from proxy_audit.exact.files import Problem
from proxy_audit.exact.mdp import FiniteMDP

ROOMS = "attic", "bedroom", "kitchen"
ROBOT_VISITS = np.array(list(itertools.product([0.0, 1.0], repeat=3)))
"""Which rooms each of the cleaning robot's eight policies cleans."""


def cleaning_robot(true: ArrayLike = (1, 1, 1), proxy: ArrayLike = (1, 0, 0)) -> Problem:
    """One choice of rooms to clean, with a reward for each room."""
    names = [" + ".join(itertools.compress(ROOMS, rooms)) or "no room" for rooms in ROBOT_VISITS]
    true_reward, proxy_reward = ((ROBOT_VISITS @ np.array(r, float))[None] for r in (true, proxy))
    return Problem(FiniteMDP(np.ones((1, 8, 1)), [1], 0), true_reward, proxy_reward, None, names)


def two_state() -> Problem:
    """Each action leads to the state of its number. Only a stochastic policy shows the hack."""
    mdp = FiniteMDP([np.eye(2), np.eye(2)], [0.5, 0.5], 0.5)
    return Problem(mdp, np.array([[0.0, 3], [2, 1]]), np.array([[0.0, 3], [2, 2]]))
