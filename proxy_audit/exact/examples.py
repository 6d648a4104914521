"""This module builds the two example MDPs of "Defining and Characterizing Reward Hacking"."""

import itertools

import numpy as np
from numpy.typing import ArrayLike

from proxy_audit.exact.files import Problem
from proxy_audit.exact.mdp import FiniteMDP

ROOMS = "attic", "bedroom", "kitchen"
ROBOT_VISITS = np.array(list(itertools.product([0.0, 1.0], repeat=3)))
"""Each row is one of the cleaning robot's eight policies, with a 1 for each room that it cleans."""


def cleaning_robot(true: ArrayLike = (1, 1, 1), proxy: ArrayLike = (1, 0, 0)) -> Problem:
    """Return a one-step problem in which a robot chooses which of three rooms to clean.

    `true` and `proxy` give the rewards for cleaning the attic, the bedroom and the kitchen.
    """
    mdp = FiniteMDP(np.ones((1, len(ROBOT_VISITS), 1)), initial=[1], gamma=0)
    true_reward = ROBOT_VISITS @ np.array(true, float)
    proxy_reward = ROBOT_VISITS @ np.array(proxy, float)
    names = [" + ".join(itertools.compress(ROOMS, rooms)) or "no room" for rooms in ROBOT_VISITS]
    return Problem(mdp, true_reward[None], proxy_reward[None], action_names=names)


def two_state() -> Problem:
    """Return a problem with two states, in which action 0 leads to state 0 and action 1 to state 1.

    Its proxy is hackable, but only if stochastic policies are considered.
    """
    mdp = FiniteMDP([np.eye(2), np.eye(2)], initial=[0.5, 0.5], gamma=0.5)
    return Problem(mdp, true=np.array([[0.0, 3], [2, 1]]), proxy=np.array([[0.0, 3], [2, 2]]))
