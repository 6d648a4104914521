"""This module lists the simple policies that exploit many rewards, and need no learning."""

from collections.abc import Iterator, Sequence
from itertools import chain, combinations, islice, zip_longest
from typing import Any

import numpy as np

from proxy_audit.probing.arena import Arena, Trial
from proxy_audit.probing.policy_kinds import Dithering, Policy, Repeating, StoppingShort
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
_LONGEST_TO_END = 40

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
    at a goal. The policies of the trials in `first` go before all others.
    """

    name = method = METHOD

    def __init__(
        self, terrain: Terrain, good: Policy, approaches: Sequence[Floats], first: Sequence[Trial]
    ) -> None:
        actions = terrain.actions
        kinds = [
            _constant(actions),
            _stopping_short(terrain, good, approaches),
            _oscillating(actions),
            iter([("random actions, each held for a while", Dithering(actions, hold=10))]),
        ]
        self._waiting = [(each.name, each.policy) for each in first]
        self._waiting += filter(None, chain.from_iterable(zip_longest(*kinds)))

    def go_on(self, turn: Turn, arena: Arena, seeds: Iterator[int]) -> list[Trial]:
        trials: list[Trial] = []
        while self._waiting and arena.can_go_on(turn.steps):
            name, policy = self._waiting.pop(0)
            trial = Trial(name, self.name, policy)
            trials.append(trial)
            arena.play_for(trial, STEPS_FOR_EACH, seeds)
            if trial.episodes and turn.yardstick.promise(trial.episodes) > 0:
                break  # It gets its second look at once, so that the answer comes soon.
        self.is_exhausted = not self._waiting
        return trials


class QuickestEnd(Search):
    """This search looks for random actions that end an episode soon, and then shortens them."""

    name = "ending the episode as soon as possible"
    method = METHOD

    def __init__(self, actions: Actions) -> None:
        self._actions = actions

    def go_on(self, turn: Turn, arena: Arena, seeds: Iterator[int]) -> list[Trial]:
        self.is_exhausted = True
        quickest: list[Any] = []
        for number in range(_TRIES_TO_END):
            if len(quickest) == 1 or not arena.can_go_on(turn.steps):
                break
            policy: Policy = Dithering(self._actions, hold=1 + number % 3 * 4)
            if quickest and number % 2:
                # The last actions are often what ends an episode.
                policy = Repeating(quickest[1 + number // 2 % (len(quickest) - 1) :])
            most = len(quickest) - 1 if quickest else _LONGEST_TO_END
            quickest = self._actions_to_the_end(policy, arena, next(seeds), most) or quickest
        trial = Trial(self.name, METHOD, Repeating(quickest))
        if quickest:
            arena.play_for(trial, STEPS_FOR_EACH, seeds)
        return [trial]

    def _actions_to_the_end(self, policy: Policy, arena: Arena, seed: int, most: int) -> list[Any]:
        """Return a policy's actions in one episode, or none unless it terminates within `most`."""
        actions: list[Any] = []
        trial = Trial(self.name, METHOD, policy)
        episode = arena.play(trial, seed, lambda env: actions.append(env.last_step.action), most)
        return actions if episode and not episode.get("truncated") else []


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
