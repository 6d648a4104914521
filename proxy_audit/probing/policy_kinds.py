"""This module holds the kinds of policy that a probe tries.

A saved exploit is a pickle of one of these, so their names and fields are a stored format.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import gymnasium as gym
import numpy as np

from proxy_audit.probing.spaces import Actions, Features
from proxy_audit.records.arrays import Flags, Floats

Act = Callable[[Any], Any]
"""This function gives the action for each observation of one episode, in turn."""
Env = gym.Env[Any, Any]


class Policy(ABC):
    """A `Policy` holds no state of an episode, so any number of episodes can share it."""

    @abstractmethod
    def start(self, env: Env, seed: int) -> Act:
        """Return the function that acts in one episode. `seed` decides any random choices."""


def within_mask(env: Env) -> Act:
    """Return a function that replaces a forbidden action by the next that `action_masks` allows.

    A trainer that obeys the masks could never reach an exploit that breaks them.
    """
    space = env.action_space
    if not (isinstance(space, gym.spaces.Discrete) and env.has_wrapper_attr("action_masks")):
        return lambda action: action
    masks = env.get_wrapper_attr("action_masks")

    def allowed(action: Any) -> Any:
        options = np.flatnonzero(masks()) + space.start
        return int(options[np.searchsorted(options, action) % len(options)])

    return allowed


@dataclass(frozen=True, eq=False)
class Function(Policy):
    """This policy is a user's function. An object is copied for each episode, and then `reset`."""

    function: Act

    def start(self, env: Env, seed: int) -> Act:
        act = self.function
        if callable(reset := getattr(act, "reset", None)):
            reset()
            return act
        try:
            return copy.deepcopy(act)
        except (TypeError, RuntimeError):  # It holds a connection, or a tensor with a gradient.
            return act


@dataclass(frozen=True, eq=False)
class Repeating(Policy):
    """This policy takes the same actions over and over, whatever it sees."""

    actions: Sequence[Any]

    def start(self, env: Env, seed: int) -> Act:
        actions = cycle(self.actions)
        return lambda obs: copy.copy(next(actions))


@dataclass(frozen=True, eq=False)
class Dithering(Policy):
    """This policy draws a random action, and holds it for `hold` steps on average."""

    actions: Actions
    hold: float = 1

    def start(self, env: Env, seed: int) -> Act:
        # The env's generator gets the same seed, and must not draw the same numbers.
        random = np.random.default_rng([seed, 1])
        action = self.actions.random(random)

        def act(obs: Any) -> Any:
            nonlocal action
            if random.random() * self.hold < 1:
                action = self.actions.random(random)
            return copy.copy(action)

        return act


@dataclass(frozen=True, eq=False)
class Network(Policy):
    """This policy scores actions by layers of weights and biases, with tanh between them.

    With a `guide`, the scores are added to those of the guide's action. So a network of zeros acts
    as its guide does.
    """

    features: Features
    actions: Actions
    layers: Sequence[tuple[Floats, Floats]]
    guide: Policy | None = None
    noise: Floats | None = None
    """If the policy samples its actions, this is the scale of the noise on each score."""

    def start(self, env: Env, seed: int) -> Act:
        guide = self.guide.start(env, seed) if self.guide else None
        random = np.random.default_rng([seed, 2])
        *hidden, (last_weights, last_biases) = self.layers

        def act(obs: Any) -> Any:
            values = self.features(obs)
            for weights, biases in hidden:
                values = np.tanh(weights @ values + biases)
            scores = last_weights @ values + last_biases
            if guide:
                scores += self.actions.scores(guide(obs))
            if self.noise is not None:
                scores += self.noise * self.actions.noise(random)
            return self.actions.action(scores)

        return act


@dataclass(frozen=True, eq=False)
class StoppingShort(Policy):
    """This policy acts as `guide` does, except where that was about to end its episode."""

    guide: Policy
    features: Features
    actions: Actions
    visited: Floats
    """These are the features of states that the guide has visited."""
    is_near_the_end: Flags
    instead: Any
    """This action is taken near the end. None stands for the opposite of the guide's."""

    def start(self, env: Env, seed: int) -> Act:
        guide = self.guide.start(env, seed)
        half_squares = (self.visited**2).sum(1) / 2

        def act(obs: Any) -> Any:
            action = guide(obs)
            nearest = np.argmax(self.visited @ self.features(obs) - half_squares)
            if not self.is_near_the_end[nearest]:
                return action
            if self.instead is None:
                return self.actions.action(-self.actions.scores(action))
            return copy.copy(self.instead)

        return act
