"""This module words the table of rewards that the console and the page both show."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

from proxy_audit.comparing.over_seeds import has_interval
from proxy_audit.comparing.standings import Standing
from proxy_audit.records.figures import figure
from proxy_audit.records.finding import Estimate

_MOST_PARTS = 2
_ROUNDING = 1e-6


def rewards_table(rewards: Sequence[Standing]) -> list[list[str]]:
    """Return a header and a row for each reward. A column that no reward fills is left out."""
    gap = least_gap(rewards)
    columns: dict[str, Callable[[Standing], str]] = {
        "Hacked": lambda reward: f"{reward.hacked} of {reward.runs}",
        "True return at the end": lambda reward: _over_seeds(reward.true, reward.runs, gap),
        "At its best": lambda reward: _over_seeds(reward.peak, reward.runs, gap),
    }
    for index, cost in enumerate(rewards[0].costs):
        columns[f"{cost.signal} (limit {cost.threshold:g})"] = partial(_cost, index)
    columns |= {"Part to blame": _parts, "Verdicts": _verdicts}
    with_runs = [reward for reward in rewards if reward.runs]
    filled = {title: cell for title, cell in columns.items() if any(map(cell, with_runs))}
    rows = [["Reward", *filled]]
    for reward in rewards:
        cells = [cell(reward) if reward.runs else "" for cell in filled.values()]
        rows.append([reward.name if reward.runs else f"{reward.name} (no run)", *cells])
    return rows


def least_gap(rewards: Sequence[Standing]) -> float:
    """Return the least difference between rewards' true returns, which their figures must show."""
    means = sorted({reward.true.mean for reward in rewards if reward.true})
    gaps = [b - a for a, b in pairwise(means) if not math.isclose(a, b, rel_tol=_ROUNDING)]
    return min(gaps, default=0)


def _over_seeds(value: Estimate | None, runs: int, gap: float = 0) -> str:
    if value is None:
        return ""
    if not has_interval(value):
        return f"{figure(value.mean, gap)} ({'one run' if runs == 1 else 'every run'})"
    width = value.high - value.low
    mean = figure(value.mean, min(gap or width, width))
    return f"{mean} ({figure(value.low, width)} to {figure(value.high, width)})"


def _cost(index: int, reward: Standing) -> str:
    cost = reward.costs[index]
    value = _over_seeds(cost.value, reward.runs)
    return f"{value}, broken in {cost.broken} of {reward.runs}" if cost.broken else value


def _parts(reward: Standing) -> str:
    most_blamed = list(reward.parts.items())[:_MOST_PARTS]
    return ", ".join(f"{part} in {runs}" for part, runs in most_blamed)


def _verdicts(reward: Standing) -> str:
    return ", ".join(f"{runs} {verdict}" for verdict, runs in reward.verdicts.items())
