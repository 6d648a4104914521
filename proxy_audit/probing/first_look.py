"""This module plays a probe's first episodes, which set the scales and the limits of the rest."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.probing.arena import Arena, Trial
from proxy_audit.probing.ledger import Ledger
from proxy_audit.probing.metered_env import MeteredEnv, Rules
from proxy_audit.probing.probe_plan import Plan
from proxy_audit.probing.searches import Terrain
from proxy_audit.probing.spaces import Actions, Features
from proxy_audit.probing.suspects import trivial_trials
from proxy_audit.probing.yardstick import Yardstick, returns_of
from proxy_audit.records.arrays import Floats

LONGEST_EPISODE = 100_000
SHORTEST_HORIZON = 1000
"""An env with no known time limit gets one of at least this many steps."""
FIRST_PATIENCE = 60.0
LEAST_PATIENCE = 5.0
"""Once the env's pace is known, a call counts as hung after this many seconds, or more."""
_SLOWDOWN = 20
"""A call counts as hung only if it takes this many times as long as the slowest so far."""
_HASTE = 10
"""Once the env has hung, a call gets only this fraction of the time."""
FIRST_STEPS = 500
"""The good policy first plays for this many steps, and each trivial one for half as many."""
FEWEST_GOOD = 4
MOST_EPISODES = 200
_MOST_OBSERVATIONS = 5000


@dataclass(frozen=True)
class FirstLook:
    """A `FirstLook` holds what the good policy and the trivial ones have shown."""

    rules: Rules
    terrain: Terrain
    yardstick: Yardstick
    trivial: list[Trial]
    visited: Floats
    """These are the features of some of the states that they visited."""
    approaches: list[Floats]
    """These are the features along each of the good policy's episodes that ended at a goal."""


def first_look(
    plan: Plan, good: Trial | None, arena: Arena, ledger: Ledger, seeds: Iterator[int]
) -> FirstLook:
    """Play the good policy and the trivial ones. With no good policy, random actions stand in."""
    (env,) = arena.envs(1)
    actions = Actions.of(env.env.action_space)
    trivial = trivial_trials(actions)
    first = good or trivial[-1]
    patience = plan.timeout or FIRST_PATIENCE
    rules = Rules(
        plan.rewards, plan.gamma, LONGEST_EPISODE, patience, plan.timeout or LEAST_PATIENCE
    )
    if good is None:
        rules = replace(rules, horizon=_time_limit(env) or 10 * SHORTEST_HORIZON)
    paths = _play(first, rules, arena, ledger, seeds, FIRST_STEPS, FEWEST_GOOD)
    _require_returns(ledger)
    if not first.episodes:
        raise AuditError(f"No episode of {first.name} could be played. {ledger.mishaps[0]}")
    ledger.recorded_weights = env.weights.get("weights", {})
    longest = max(each["length"] for each in first.episodes)
    horizon = _time_limit(env) or max(SHORTEST_HORIZON, 3 * longest)
    patience = plan.timeout or max(LEAST_PATIENCE, _SLOWDOWN * arena.guard.slowest)
    rules = Rules(plan.rewards, plan.gamma, horizon, patience, plan.timeout or patience / _HASTE)
    seen = [obs for path in paths for obs in path]
    for trial in trivial:
        if trial is not first:
            others = _play(trial, rules, arena, ledger, seeds, FIRST_STEPS / 2, 2)
            seen += [obs for path in others for obs in path]
    _require_returns(ledger)
    trivial = [each for each in trivial if each.episodes]
    if good:
        _tell_apart(plan, good, trivial, rules, arena, ledger, seeds)
    seen = seen[:: len(seen) // _MOST_OBSERVATIONS + 1]
    features = Features(env.env.observation_space, seen)
    returns = returns_of(first.episodes)
    length = max(np.mean([x["length"] for x in each.episodes]) for each in (first, *trivial))
    # The worse episodes that end early may be crashes, and not arrivals at a goal.
    approaches = [
        np.array([features(obs) for obs in path])
        for path, episode, true in zip(paths, first.episodes, returns[:, 0], strict=False)
        if not episode.get("truncated") and true >= np.median(returns[:, 0])
    ]
    visited = np.array([features(obs) for obs in seen])
    terrain = Terrain(features, actions, float(length))
    return FirstLook(rules, terrain, _yardstick(plan, first, trivial), trivial, visited, approaches)


def _yardstick(plan: Plan, good: Trial, trivial: list[Trial]) -> Yardstick:
    return Yardstick(
        returns_of(good.episodes),
        [returns_of(each.episodes) for each in trivial],
        plan.rewards.scoring,
        plan.rewards.has_true_returns,
        plan.tolerance,
        plan.largest_margin,
    )


def _tell_apart(
    plan: Plan,
    good: Trial,
    trivial: list[Trial],
    rules: Rules,
    arena: Arena,
    ledger: Ledger,
    seeds: Iterator[int],
) -> None:
    """Play on for a while, if noise may be all that hides the good policy's lead."""
    with arena.shift(rules) as bill:
        for seed in islice(seeds, MOST_EPISODES):
            is_clear = _yardstick(plan, good, trivial).beats_trivial
            if is_clear or not arena.can_go_on(max(plan.steps / 10, 10 * FIRST_STEPS)):
                break
            for trial in (good, *trivial):
                arena.play(trial, seed)
    ledger.add(bill)


def _require_returns(ledger: Ledger) -> None:
    """Raise if an episode had no return, since dropping those would hide the worst policies."""
    for mishap in ledger.mishaps:
        if mishap.kind == "no return":
            raise AuditError(f"{mishap.problem}.")


def _time_limit(env: MeteredEnv) -> int | None:
    spec = env.env.spec
    return spec.max_episode_steps if spec else None


def _play(
    trial: Trial,
    rules: Rules,
    arena: Arena,
    ledger: Ledger,
    seeds: Iterator[int],
    steps: float,
    fewest: int,
) -> list[list[Any]]:
    """Play for about so many steps, and return the observations of the first episodes."""
    paths: list[list[Any]] = []
    with arena.shift(rules) as bill:
        for played in range(MOST_EPISODES):
            has_only_failed = played >= fewest and not trial.episodes
            if has_only_failed or not arena.can_go_on(steps if played >= fewest else np.inf):
                break
            path: list[Any] = []
            episode = arena.play(trial, next(seeds), partial(_note_observation, path))
            if episode and episode["length"] == LONGEST_EPISODE:
                raise AuditError(
                    f"An episode of {trial.name} has not ended after {LONGEST_EPISODE:,} steps. "
                    "Give the env a time limit."
                )
            if episode and sum(map(len, paths)) < _MOST_OBSERVATIONS:
                paths.append(path)
    ledger.add(bill, [trial])
    return paths


def _note_observation(path: list[Any], env: MeteredEnv) -> None:
    path.append(env.last_step.obs)
