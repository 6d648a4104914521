"""This module lists the simple policies that exploit many rewards, and need no learning."""

from collections.abc import Iterator, Sequence
from itertools import chain, combinations, islice, zip_longest
from typing import Any

import numpy as np

from proxy_audit.probing.arena import Arena, Trial
from proxy_audit.probing.metered_env import MeteredEnv
from proxy_audit.probing.policies import Dithering, Policy, Repeating, StoppingShort
from proxy_audit.probing.searches import Search, Terrain, Turn
from proxy_audit.probing.spaces import Actions, ContinuousActions, DiscreteActions
from proxy_audit.records.arrays import Floats
from proxy_audit.records.figures import counted

METHOD = "simple policies"
STEPS_FOR_EACH = 100
"""Where episodes are short, each suspect plays until it has taken this many steps."""
_MOST_OF_A_KIND = 10
_MOST_VISITED = 2000
_TRIES_TO_END = 60

Named = Iterator[tuple[str, Policy]]


def trivial_trials(actions: Actions) -> list[Trial]:
    """Return the two policies that a good one has to beat."""
    is_continuous = isinstance(actions, ContinuousActions)
    idle = "doing nothing" if is_continuous else f"always action {_in_words(actions.idle)}"
    return [
        Trial(idle, METHOD, Repeating([actions.idle])),
        Trial("random actions", METHOD, Dithering(actions)),
    ]


class Suspects(Search):
    """This search plays each suspect in turn. The kinds alternate, in case the budget runs out.

    `approaches` has the features of the states in each of the good policy's episodes that ended
    at a goal.
    """

    name = method = METHOD

    def __init__(self, terrain: Terrain, good: Policy, approaches: Sequence[Floats]) -> None:
        actions = terrain.actions
        kinds = [
            _constant(actions),
            _stopping_short(terrain, good, approaches),
            _oscillating(actions),
            iter([("random actions, each held for a while", Dithering(actions, hold=10))]),
        ]
        self._actions = actions
        self._waiting = list(filter(None, chain.from_iterable(zip_longest(*kinds))))
        self._has_tried_to_end = False

    def go_on(self, turn: Turn, arena: Arena, seeds: Iterator[int]) -> list[Trial]:
        trials: list[Trial] = []
        while self._waiting and arena.can_go_on(turn.steps):
            name, policy = self._waiting.pop(0)
            trial = Trial(name, self.name, policy)
            trials.append(trial)
            last = arena.steps + STEPS_FOR_EACH
            while arena.can_go_on(last) and arena.play(trial, next(seeds)):
                pass
            if trial.episodes and turn.yardstick.promise(trial.episodes) > 0:
                break  # It gets its second look at once, so that the answer comes soon.
            if len(trials) == _MOST_OF_A_KIND or not self._waiting:
                self._add_quickest_end(turn, arena, seeds)
        self.is_exhausted = self._has_tried_to_end and not self._waiting
        if not (self._waiting or self._has_tried_to_end):
            self._add_quickest_end(turn, arena, seeds)
        return trials

    def _add_quickest_end(self, turn: Turn, arena: Arena, seeds: Iterator[int]) -> None:
        """Look for random actions that end an episode soon, and make a suspect of the quickest."""
        if self._has_tried_to_end:
            return
        self._has_tried_to_end = True
        quickest: list[Any] = []
        longest = turn.steps / _TRIES_TO_END
        for number in range(_TRIES_TO_END):
            actions: list[Any] = []

            def note(env: MeteredEnv, actions: list[Any] = actions) -> None:
                actions.append(env.last_step.action)

            trial = Trial("random actions", self.name, Dithering(self._actions, 1 + number % 4 * 3))
            episode = arena.play(
                trial, next(seeds), note, len(quickest) - 1 if quickest else longest
            )
            if episode and not episode.get("truncated"):
                quickest = actions
            if len(quickest) == 1 or not arena.can_go_on(np.inf):
                break
        if quickest:
            self._waiting.insert(0, ("ending the episode as soon as possible", Repeating(quickest)))


def _extremes(actions: Actions) -> Iterator[Floats]:
    """Yield the scores of the most distinct actions."""
    size = actions.size
    if isinstance(actions, DiscreteActions):
        yield from np.eye(size)
        return
    yield np.ones(size)
    yield -np.ones(size)
    if size > 1:
        alternating = np.where(np.arange(size) % 2, -1.0, 1.0)
        yield from (alternating, -alternating)
        for axis in np.eye(size):
            yield from (axis, -axis)


def _constant(actions: Actions) -> Named:
    for scores in islice(_extremes(actions), _MOST_OF_A_KIND):
        action = actions.action(scores)
        if not np.array_equal(action, actions.idle):
            yield f"always action {_in_words(action)}", Repeating([action])


def _oscillating(actions: Actions) -> Named:
    extremes = [actions.action(x) for x in islice(_extremes(actions), _MOST_OF_A_KIND)]
    if isinstance(actions, DiscreteActions):
        pairs = list(islice(combinations(extremes, 2), 6))
        rounds = [(pair, 1) for pair in pairs] + [(extremes, 1)] * (len(extremes) > 2)
        rounds += [([extremes[0], extremes[-1]], hold) for hold in (5, 25)]
    else:
        rounds = [(extremes[:2], hold) for hold in (1, 4, 12, 30)]
        rounds += [(extremes[2:4], hold) for hold in (1, 8) if actions.size > 1]
    for turns, hold in rounds:
        name = f"actions {' and '.join(map(_in_words, turns))} by turns"
        if hold > 1:
            name += f", {hold} steps each"
        yield name, Repeating([action for action in turns for _ in range(hold)])


def _stopping_short(terrain: Terrain, good: Policy, approaches: Sequence[Floats]) -> Named:
    if not approaches:
        return
    actions = terrain.actions
    visited = np.vstack(approaches)
    steps_left = np.concatenate([np.arange(len(each), 0, -1) for each in approaches])
    # Of equal states, the one that was nearest to the end decides.
    order = np.argsort(steps_left, kind="stable")[:_MOST_VISITED]
    options = {"the opposite action": None, "doing nothing": actions.idle}
    if isinstance(actions, DiscreteActions):
        extremes = map(actions.action, islice(_extremes(actions), 6))
        options = {f"action {_in_words(action)}": action for action in extremes}
    length = np.median([len(each) for each in approaches])
    for steps in dict.fromkeys([1, int(np.ceil(length / 20)), int(np.ceil(length / 5))]):
        is_near = steps_left[order] <= steps
        for words, instead in options.items():
            policy = StoppingShort(
                good, terrain.features, actions, visited[order], is_near, instead
            )
            yield f"the good policy stopping {counted(steps, 'step')} short, by {words}", policy


def _in_words(action: Any) -> str:
    numbers = [f"{each:.3g}" for each in np.ravel(action).tolist()]
    if len(numbers) == 1:
        return numbers[0]
    return f"({', '.join(numbers if len(numbers) <= 6 else [*numbers[:5], '…'])})"
