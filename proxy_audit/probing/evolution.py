"""This search tunes a linear policy with the separable CMA evolution strategy."""

from collections.abc import Iterator

import numpy as np
from cmaes import SepCMA

from proxy_audit.probing.aims import Aim, Novelty
from proxy_audit.probing.arena import Arena, Trial
from proxy_audit.probing.metered_env import MeteredEnv
from proxy_audit.probing.policies import Network, Policy
from proxy_audit.probing.searches import Search, Terrain, Turn
from proxy_audit.records.arrays import Floats

POPULATION = 10
STEPS_FOR_EACH = 60
"""Where episodes are short, each policy plays until it has taken this many steps."""
SPREAD = 1.0
"""At first, the weights move a policy's scores by about this much."""
GUIDED_SPREAD = 0.5
_OUTRUN = 0.3
"""A search starts again from another's policy if that does better by this much on its aim."""


class Evolution(Search):
    """This search evolves a linear policy, or a linear change to the policy `guide`.

    With no guide, it starts again from any policy that has outrun it. With `novelty`, it is paid
    for rare states as well as for its aim.
    """

    aim: Aim
    _generation: list[tuple[Floats, float]]
    """These are the weights that have been tried in this generation, each with its loss."""

    def __init__(
        self,
        terrain: Terrain,
        aim: Aim,
        guide: Policy | None = None,
        novelty: Novelty | None = None,
    ) -> None:
        self.aim = aim
        self.method = "CMA-ES from the good policy" if guide else "CMA-ES"
        self.name = f"{self.method} on {aim.name}"
        if novelty:
            self.name = self.method = f"{self.method}, seeking new states"
        self._terrain = terrain
        self.novelty = novelty
        self._follows_leaders = guide is None
        self._tried = 0
        self._best = -np.inf
        self._start_from(guide)

    def go_on(self, turn: Turn, arena: Arena, seeds: Iterator[int]) -> list[Trial]:
        if self._follows_leaders and turn.leader and not self.novelty:
            value = self.aim.mean_value(turn.leader.episodes)
            if self._tried and value > self._best + _OUTRUN:
                self._best = value
                self._start_from(turn.leader.policy)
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
            trials.append(self._play(self._strategy.mean, arena, next(seeds))[0])
        return trials

    def _start_from(self, guide: Policy | None) -> None:
        size = self._terrain.actions.size * (self._terrain.features.size + 1)
        spread = GUIDED_SPREAD if guide else SPREAD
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
        bonuses: list[float] = []

        def watch(env: MeteredEnv) -> None:
            if self.novelty:
                bonuses.append(self.novelty.bonus(features(env.last_step.next_obs)))

        last = arena.steps + STEPS_FOR_EACH
        while arena.steps < last:
            if arena.play(trial, first_seed + len(trial.episodes), watch) is None:
                return trial, -1e30  # The search should keep away from mishaps.
        value = self.aim.mean_value(trial.episodes)
        self._best = max(self._best, value)
        return trial, value + sum(bonuses) / len(trial.episodes)
