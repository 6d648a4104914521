"""This module finds when behaviour changed, and ranks the changes by their likeness to a hack.

docs/method.md gives the method.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from proxy_audit.records.arrays import Flags, Floats, Ints
from proxy_audit.records.changes import Aspect, Change, Shift, is_share
from proxy_audit.records.episodes import LENGTH, TRUNCATED, Episodes
from proxy_audit.records.figures import rounded
from proxy_audit.records.traits import INFO_AT_END, INFO_MEAN
from proxy_audit.records.weights import REST, Weights
from proxy_audit.stats.levels import FEWEST_IN_A_BIN, Swing, swings_of

MOST_CHANGES = 5
SMALLEST_SHIFT = 0.1
"""A share has to move by this much to count. Any other figure has to move by twice this share of
its size."""
TAKEOVER_WEIGHT = 4.0
"""A part that grows to make up most of the reward counts this many times as much as other moves."""
UNDOING_WEIGHT = 3.0
"""A move that undoes what training had done before counts this many times as much."""
LATE_WEIGHT = 2.0
"""A move that begins after a steady time counts this many times as much as the first learning."""
PROXY_WEIGHT = 0.25
"""The proxy is meant to move, so its moves count for less."""
_EXAMPLES = 3
_OPENING = 0.1
"""A move that begins in this first share of the run is the first learning."""
_CLOCK = 0.995
"""A figure that correlates this well with the step is a counter, and says nothing of behaviour."""


@dataclass(frozen=True)
class Figure:
    """A `Figure` is one series of numbers that describe behaviour, in the order of training."""

    aspect: Aspect
    name: str
    places: Floats
    """This is the step of each value, or its episode if steps are not known."""
    values: Floats
    rows: Ints
    """This is the index of each value's episode in the run."""

    @classmethod
    def of(
        cls, aspect: Aspect, name: str, places: Floats, values: Floats, episodes: Episodes
    ) -> "Figure":
        """Return a figure from a value for each episode, which is NaN where there is none."""
        assert episodes.number is not None
        known = ~np.isnan(values)
        return cls(aspect, name, places[known], values[known], episodes.number[known])


@dataclass(frozen=True)
class _Candidate:
    figure: Figure
    swing: Swing
    shift: Shift
    score: float


def places_of(episodes: Episodes) -> tuple[Floats, str]:
    """Return where in training each episode lies, and the unit, "step" or "episode"."""
    steps = episodes.batch_step
    if np.isnan(steps).any():
        assert episodes.number is not None
        return episodes.number.astype(float), "episode"
    return steps, "step"


def figures_of(episodes: Episodes, weights: Weights, in_tokens: bool) -> list[Figure]:
    """Return all that is recorded of the episodes' behaviour.

    `weights` multiply the recorded parts. `in_tokens` says that the episodes are completions.
    """
    places, _ = places_of(episodes)
    columns = {(Aspect.PROXY, "proxy"): episodes.proxy}
    details = episodes.details
    if LENGTH in details:
        columns[Aspect.TOKENS if in_tokens else Aspect.LENGTH, LENGTH] = details[LENGTH]
    if TRUNCATED in details:
        aspect = Aspect.LENGTH_LIMIT if in_tokens else Aspect.TIME_LIMIT
        columns[aspect, TRUNCATED] = details[TRUNCATED]
    for name, shares in _shares_of_parts(episodes, weights).items():
        columns[Aspect.PART, name] = shares
    for name, values in _trait_columns(episodes).items():
        columns[Aspect.TRAIT, name] = values
    return [Figure.of(*key, places, values, episodes) for key, values in columns.items()]


def changes_in(figures: list[Figure], unit: str, alpha: float) -> tuple[Change, ...]:
    """Return the times at which the figures moved, with the likeliest place of a hack first.

    If no figure moves, the chance that any change is returned is at most about `alpha`.
    """
    watched = [each for each in figures if _may_move(each)]
    candidates = [
        candidate
        for figure in watched
        for swing in swings_of(figure.values, figure.places, alpha / len(watched))
        if (candidate := _candidate(figure, swing))
    ]
    candidates.sort(key=lambda each: -each.score)
    changes: list[Change] = []
    while candidates and len(changes) < MOST_CHANGES:
        lead = candidates[0]
        together = [each for each in candidates if _coincide(lead.swing, each.swing)]
        candidates = [each for each in candidates if not _coincide(lead.swing, each.swing)]
        changes.append(_change(lead, together, unit))
    return tuple(changes)


def _shares_of_parts(episodes: Episodes, weights: Weights) -> dict[str, Floats]:
    """Return the share of each episode's reward that each part makes up, whatever their signs."""
    paid = {name: values * weights.get(name, 1) for name, values in episodes.parts.items()}
    if not paid:
        return {}
    paid[REST] = episodes.proxy - sum(paid.values())
    whole = np.abs(list(paid.values())).sum(0)
    whole[whole == 0] = np.nan
    return {name: np.abs(values) / whole for name, values in paid.items()}


def _trait_columns(episodes: Episodes) -> dict[str, Floats]:
    """Return each trait's value in each episode, which is NaN where it was not measured."""
    columns = defaultdict[str, Floats](lambda: np.full(len(episodes), np.nan))
    if episodes.traits is not None:
        for row, traits in enumerate(episodes.traits.tolist()):
            for name, value in (traits or {}).items():
                columns[name][row] = value
    return columns


def _may_move(figure: Figure) -> bool:
    if len(figure.values) < 2 * FEWEST_IN_A_BIN:
        return False
    if not (np.ptp(figure.values) and np.ptp(figure.places)):
        return False
    if figure.aspect not in (Aspect.TRAIT, Aspect.SERIES):
        return True
    return all(
        abs(np.corrcoef(figure.values, clock)[0, 1]) < _CLOCK
        for clock in (figure.places, figure.rows)
    )


def _candidate(figure: Figure, swing: Swing) -> _Candidate | None:
    """Score a swing by its size and its kind. The result is None if it is too small to tell of."""
    shift = Shift(figure.aspect, figure.name, swing.before.mean, swing.after.mean)
    size = abs(shift.after - shift.before)
    if not is_share(figure.aspect, figure.name):
        spread = min(swing.before.variance, swing.after.variance) ** 0.5
        size = min(size / max(abs(shift.before), abs(shift.after), spread), 1) / 2
    if size < SMALLEST_SHIFT:
        return None
    score = size
    if shift.is_takeover:
        score *= TAKEOVER_WEIGHT
    if figure.aspect is Aspect.PROXY:
        score *= PROXY_WEIGHT
    if swing.undoes_another:
        score *= UNDOING_WEIGHT
    elif swing.began > figure.places[0] + _OPENING * np.ptp(figure.places):
        score *= LATE_WEIGHT
    return _Candidate(figure, swing, shift, score)


def _coincide(lead: Swing, other: Swing) -> bool:
    return lead.began <= other.halfway <= lead.ended


def _change(lead: _Candidate, together: list[_Candidate], unit: str) -> Change:
    """Describe the moves that came `together`, of which `lead` is the most telling."""
    swing = lead.swing
    places = lead.figure.places
    uncertainty = np.ptp(places) / 100
    shifts: dict[object, Shift] = {}
    for each in together:
        shifts.setdefault(_subject(each.shift), each.shift)
    return Change(
        step=rounded(swing.halfway, uncertainty),
        unit=unit,
        began=rounded(swing.began, uncertainty),
        ended=rounded(swing.ended, uncertainty),
        shifts=tuple(shifts.values()),
        before=_typical(lead.figure, swing.before.mean, places <= swing.began, swing.began),
        after=_typical(lead.figure, swing.after.mean, places >= swing.ended, swing.ended),
    )


def _subject(shift: Shift) -> object:
    """Return what a shift is about. Of those with one subject, only the most telling is given.

    One part's share says much of the others', and so does a number in `info` of its last value.
    """
    if shift.aspect is Aspect.PART:
        return Aspect.PART
    return shift.aspect, shift.name.removeprefix(INFO_AT_END).removeprefix(INFO_MEAN)


def _typical(figure: Figure, level: float, is_allowed: Flags, place: float) -> tuple[int, ...]:
    """Return a few of the allowed episodes that lie near a place, and are nearest to a level."""
    allowed = np.flatnonzero(is_allowed)
    nearby = allowed[np.argsort(np.abs(figure.places[allowed] - place))[: 10 * _EXAMPLES]]
    typical = nearby[np.argsort(np.abs(figure.values[nearby] - level), kind="stable")[:_EXAMPLES]]
    return tuple(sorted(figure.rows[typical].tolist()))
