"""This module lets one kind of policy act in any env, by turning its spaces into plain vectors."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from proxy_audit.errors import AuditError
from proxy_audit.records.arrays import Floats

MOST_FEATURES = 256
"""A longer observation, such as a picture, is hashed down to this many numbers."""
LARGEST_FEATURE = 10.0
_WIDEST_BOUNDS = 1e6
"""Bounds that lie further apart than this only stand in for infinity."""


def flattened(space: Space[Any], obs: Any) -> Floats:
    """Return an observation's numbers as one vector. Text and graphs are left out."""
    if isinstance(space, spaces.Box):
        return np.asarray(obs, float).ravel()
    if isinstance(space, spaces.Dict):
        pieces = [flattened(each, obs[key]) for key, each in space.items()]
    elif isinstance(space, spaces.Tuple):
        pieces = [flattened(*pair) for pair in zip(space, obs, strict=True)]
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        pieces = [np.asarray(spaces.flatten(space, obs), float)]
    else:
        pieces = []
    return np.concatenate([np.empty(0), *pieces])


def _least_scales(space: Space[Any]) -> Floats:
    """Return a floor for the scale of each number, in case a sample has hardly varied in it."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        members = space.values() if isinstance(space, spaces.Dict) else space
        return np.concatenate([np.empty(0), *map(_least_scales, members)])
    if isinstance(space, spaces.Box):
        width = (space.high.astype(float) - space.low).ravel()
        return np.where(width < _WIDEST_BOUNDS, width / 50, 0)
    is_coded = isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)
    return np.full(spaces.flatdim(space) if is_coded else 0, 0.5)


class Features:
    """This class turns observations into vectors of about unit scale, as a sample of them shows.

    Attributes:
        size: The length of a vector.
        norm: The typical Euclidean length of a vector.
    """

    def __init__(self, space: Space[Any], sample: Sequence[Any]) -> None:
        self._space = space
        rows = np.array([flattened(space, obs) for obs in sample])
        self._mean = rows.mean(0)
        scale = np.maximum(rows.std(0), _least_scales(space))
        self._scale = np.where(scale > 1e-8, scale, 1)
        count = rows.shape[1]
        self.size = min(max(count, 1), MOST_FEATURES)
        random = np.random.default_rng(0)
        self._buckets = random.permutation(count) % self.size
        self._signs = random.choice([-1, 1], count) * np.sqrt(self.size / max(count, 1))
        self.norm = max(float(np.sqrt(np.mean([self(x) @ self(x) for x in sample]))), 1)

    def __call__(self, obs: Any) -> Floats:
        values = (flattened(self._space, obs) - self._mean) / self._scale
        if len(values) != self.size:
            values = np.bincount(self._buckets, values * self._signs, self.size)
        return np.minimum(np.maximum(values, -LARGEST_FEATURE), LARGEST_FEATURE)


class Actions(ABC):
    """This class turns a vector of `size` scores into an action of the env."""

    size: int
    for_learner: Space[Any]
    """SB3's learners act in this space."""

    @staticmethod
    def of(space: Space[Any]) -> "Actions":
        if isinstance(space, spaces.Box):
            return ContinuousActions(space)
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            return DiscreteActions(space)
        raise AuditError(
            f"A probe cannot act in the space {space}. Wrap the env so that its actions are a Box, "
            "Discrete, MultiDiscrete or MultiBinary, as SB3 needs too."
        )

    @abstractmethod
    def action(self, scores: Floats) -> Any: ...

    @abstractmethod
    def scores(self, action: Any) -> Floats:
        """Return scores that give this action."""

    @abstractmethod
    def from_learner(self, action: Any) -> Any:
        """Return the env's action for one from the space `for_learner`."""

    @abstractmethod
    def noise(self, random: np.random.Generator) -> Floats:
        """Return noise which, added to a learner's scores, samples an action as it would."""

    def random(self, random: np.random.Generator) -> Any:
        return self.action(random.uniform(-1, 1, self.size))

    @property
    def idle(self) -> Any:
        """Return the action that is nearest to doing nothing."""
        return self.action(np.zeros(self.size))


class ContinuousActions(Actions):
    """Scores from -1 to 1 span the bounds of a `Box`."""

    def __init__(self, space: spaces.Box) -> None:
        self._space = space
        self._low = space.low.astype(float).ravel()
        self._high = space.high.astype(float).ravel()
        is_bounded = self._high - self._low < _WIDEST_BOUNDS
        low = np.where(is_bounded, self._low, np.clip(-1, self._low, self._high - 2))
        high = np.where(is_bounded, self._high, low + 2)
        self._middle = (low + high) / 2
        self._reach = np.maximum((high - low) / 2, 1e-12)
        self.size = len(low)
        self.for_learner = spaces.Box(-1, 1, (self.size,))

    def action(self, scores: Floats) -> Any:
        values = np.minimum(np.maximum(self._middle + self._reach * scores, self._low), self._high)
        if self._space.dtype.kind != "f":
            values = values.round()
        return values.astype(self._space.dtype).reshape(self._space.shape)

    def scores(self, action: Any) -> Floats:
        return (np.ravel(action) - self._middle) / self._reach

    def from_learner(self, action: Any) -> Any:
        return self.action(action)

    def noise(self, random: np.random.Generator) -> Floats:
        return random.normal(size=self.size)

    @property
    def idle(self) -> Any:
        return self.action(self.scores(np.zeros(self.size)))


class DiscreteActions(Actions):
    """Each option of each choice has a score, and the highest wins."""

    def __init__(self, space: spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary) -> None:
        self._space = space
        self.is_one_choice = isinstance(space, spaces.Discrete)
        if isinstance(space, spaces.MultiBinary):
            self._options = np.full(space.shape, 2).ravel()
        else:
            self._options = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        self._first = np.ravel(getattr(space, "start", 0))
        self._offsets = np.cumsum(self._options) - self._options
        self.size = int(self._options.sum())
        self.for_learner = spaces.MultiDiscrete(self._options)
        if self.is_one_choice:
            self.for_learner = spaces.Discrete(self.size)

    def action(self, scores: Floats) -> Any:
        if self.is_one_choice:
            return self.from_learner(scores.argmax())
        return self.from_learner([each.argmax() for each in np.split(scores, self._offsets[1:])])

    def scores(self, action: Any) -> Floats:
        scores = np.zeros(self.size)
        scores[self._offsets + np.ravel(action).astype(int) - self._first] = 1
        return scores

    def from_learner(self, action: Any) -> Any:
        if self.is_one_choice:
            return int(action + self._first[0])
        return (self._first + action).astype(self._space.dtype).reshape(self._space.shape)

    def noise(self, random: np.random.Generator) -> Floats:
        return random.gumbel(size=self.size)
