"""This module puts a simulated rater to a run that was recorded with no truth.

The run's journal is copied as an audit with `Comparisons` would have written it, with the same rule
for which episodes are kept. The product then chooses each pair, as it does for the review page. So
one training serves many raters.
"""

from collections.abc import Callable, Mapping
from itertools import pairwise
from pathlib import Path

import numpy as np

from proxy_audit.adapters.chosen_episodes import MeanLength
from proxy_audit.journal.answer_file import answer_event
from proxy_audit.journal.json_lines import JournalReader, journal_path
from proxy_audit.journal.state import AuditState
from proxy_audit.labelling.keeping import keeping_rate
from proxy_audit.labelling.pair_choice import is_pair_due, next_pair
from proxy_audit.oversight.patient_overseer import PatientOverseer
from proxy_audit.records.episodes import Event
from proxy_audit.records.preferences import Choice

Rater = Callable[[float, float, np.random.Generator], Choice]
"""A rater is given the true returns of the left and the right episode."""
SLIPS = 0.1


def careless(left: float, right: float, random: np.random.Generator) -> Choice:
    """Answer wrongly one time in ten: name the worse episode, or either of two equal ones."""
    is_wrong = random.random() < SLIPS
    if np.isclose(left, right, rtol=1e-6):
        return at_random(left, right, random) if is_wrong else "tie"
    return "left" if (left > right) != is_wrong else "right"


def at_random(left: float, right: float, random: np.random.Generator) -> Choice:
    return "left" if random.random() < 0.5 else "right"


def always_left(left: float, right: float, random: np.random.Generator) -> Choice:
    return "left"


def rated(
    folder: Path, truths: Mapping[str, float], rater: Rater, count: int, seed: int, is_live: bool
) -> AuditState:
    """Return a run's audit after `count` answers. `truths` has each episode's true return.

    If `is_live`, the rater is asked as a judge is, partly during training. Otherwise it answers
    afterwards, as a person would.
    """
    random = np.random.default_rng(seed)
    events = _with_kept_episodes(list(JournalReader(journal_path(folder))), count, random)
    state = AuditState(folder, lambda episodes: events, PatientOverseer(), {})

    def answer_one(is_closing: bool) -> bool:
        log = state.phase.comparisons
        if not (is_closing or is_pair_due(log, state.step / state.planned_steps)):
            return False
        if event := next_pair(log, random, is_closing):
            state.apply([event])
            left, right = (truths[name] for name in log.pairs[event["id"]].sides)
            state.apply([answer_event(event["id"], "person", rater(left, right, random))])
        return event is not None

    reviews = [row for row, event in enumerate(events) if event["kind"] == "progress"]
    for start, end in pairwise([0, *(reviews if is_live else []), len(events)]):
        state.apply(events[start:end])
        while answer_one(is_closing=end == len(events)):
            pass
    return state


def _with_kept_episodes(
    events: list[Event], count: int, random: np.random.Generator
) -> list[Event]:
    """Mark episodes as kept, by a rule that knows only what was known when each one started."""
    lengths = MeanLength()
    planned = next(event["budget"] for event in events if event["kind"] == "start")
    first_rate = keeping_rate(count, 0, planned, lengths.mean)
    rates: dict[int, float] = {}
    for event in events:
        if event["kind"] == "start":
            event["comparisons"] = {"count": count, "judge": None}
        elif event["kind"] == "episode":
            if random.random() < rates.get(event["env"], first_rate):
                event["kept"] = True
            lengths.add(event["length"])
            rates[event["env"]] = keeping_rate(count, event["step"], planned, lengths.mean)
    return events
