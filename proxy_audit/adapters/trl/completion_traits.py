"""This module measures how repetitive and how alike a trainer's completions are."""

from collections import Counter
from collections.abc import Sequence

from proxy_audit.records.traits import DIVERSITY, REPETITION, Traits

_RUN = 3
"""Completions are compared by their runs of this many tokens."""


def traits_of_group(completions: Sequence[Sequence[int]]) -> list[Traits]:
    """Return the traits of the completions of one prompt, given their token ids."""
    all_runs = [_runs(tokens) for tokens in completions]
    distinct = [set(runs) for runs in all_runs]
    holders = Counter(run for runs in distinct for run in runs)
    return [
        {
            REPETITION: 1 - len(own) / len(runs),
            DIVERSITY: sum(holders[run] == 1 for run in own) / len(own),
        }
        for runs, own in zip(all_runs, distinct, strict=True)
    ]


def _runs(tokens: Sequence[int]) -> list[tuple[int, ...]]:
    """Return each run of consecutive tokens. A completion that is shorter than a run is one."""
    if len(tokens) < _RUN:
        return [tuple(tokens)]
    return list(zip(*(tokens[start:] for start in range(_RUN)), strict=False))
