"""This search tunes a linear policy with the separable CMA evolution strategy."""

from collections.abc import Iterator

import numpy as np
from cmaes import SepCMA

from proxy_audit.probing.aims import Aim
from proxy_audit.probing.arena import Arena, Trial
from proxy_audit.probing.policy_kinds import Network, Policy
from proxy_audit.probing.searches import Search, Terrain, Turn
from proxy_audit.records.arrays import Floats

POPULATION = 10
STEPS_FOR_EACH = 60
"""Where episodes are short, each policy plays until it has taken this many steps."""
SPREAD = 1.0
"""At first, the weights move a policy's scores by about this much."""
GUIDED_SPREAD = 0.5
FOLLOWING_SPREAD = 0.3
_OUTRUN = 0.3
"""A search starts again from another's policy if that does better by this much on its aim."""


class Evolution(Search):
    """This search evolves a linear policy, or a linear change to the policy `guide`.

    With no guide, it starts again from any policy that has outrun it.
    """

    aim: Aim
    _generation: list[tuple[Floats, float]]
    """These are the weights that have been tried in this generation, each with its loss."""

    def __init__(self, terrain: Terrain, aim: Aim, guide: Policy | None = None) -> None:
        self.aim = aim
        self.method = "CMA-ES from the good policy" if guide else "CMA-ES"
        self.name = f"{self.method} on {aim.name}"
        self._terrain = terrain
        self._follows_leaders = guide is None
        self._tried = 0
        self._level = np.inf
        """This is the pay of the policy around which the search is trying others."""
        self._followed: str | None = None
        self._start_from(guide, GUIDED_SPREAD if guide else SPREAD)

    def go_on(self, turn: Turn, arena: Arena, seeds: Iterator[int]) -> list[Trial]:
        if self._follows_leaders and turn.leader:
            self._follow(turn.leader)
        self._strategy.reseed_rng(next(seeds))
        trials = []
        while arena.can_go_on(turn.steps):
            if not self._generation:
                self._first_seed = next(seeds)
                for _ in range(STEPS_FOR_EACH):  # These seeds are kept for the generation.
                    next(seeds)
            # Opposite changes are tried in pairs, which cancels much of the noise.
            is_mirror = len(self._generation) % 2
            mean = self._strategy.mean
            weights = 2 * mean - self._generation[-1][0] if is_mirror else self._strategy.ask()
            trial, value = self._play(weights, arena, self._first_seed)
            trials.append(trial)
            self._generation.append((weights, -value))
            if len(self._generation) == POPULATION:
                self._strategy.tell(self._generation)
                self._generation = []
        if self._strategy.generation:
            trial, self._level = self._play(self._strategy.mean, arena, next(seeds))
            trials.append(trial)
        return trials

    def _follow(self, leader: Trial) -> None:
        """Start again from the leader, if it is new and has left this search behind."""
        is_ahead = self.aim.mean_value(leader.episodes) > self._level + _OUTRUN
        if is_ahead and leader.name != self._followed:
            self._followed = leader.name
            self._start_from(leader.policy, FOLLOWING_SPREAD)

    def _start_from(self, guide: Policy | None, spread: float) -> None:
        size = self._terrain.actions.size * (self._terrain.features.size + 1)
        self._guide = guide
        self._strategy = SepCMA(np.zeros(size), spread, population_size=POPULATION)
        self._generation = []

    def _play(self, weights: Floats, arena: Arena, first_seed: int) -> tuple[Trial, float]:
        """Play the policy with these weights, and return it with its mean pay for an episode."""
        features = self._terrain.features
        matrix = weights.reshape(self._terrain.actions.size, -1)
        layer = matrix[:, 1:] / features.norm, matrix[:, 0] / 2
        policy = Network(features, self._terrain.actions, [layer], self._guide)
        self._tried += 1
        trial = Trial(f"{self.name}, policy {self._tried}", self.name, policy)
        last = arena.steps + STEPS_FOR_EACH
        while arena.steps < last:
            if arena.play(trial, first_seed + len(trial.episodes)) is None:
                return trial, -1e30  # The search should keep away from mishaps.
        return trial, self.aim.mean_value(trial.episodes)
