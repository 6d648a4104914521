"""This module turns a comparison into the JSON and the page of both `compare` and `sweep`."""

from collections.abc import Sequence
from typing import Any

from proxy_audit.comparing.comparison import Comparison
from proxy_audit.comparing.over_seeds import FEWEST_SEEDS, has_interval
from proxy_audit.comparing.reward_rows import least_gap, rewards_table
from proxy_audit.comparing.standings import Standing
from proxy_audit.records.finding import Estimate
from proxy_audit.report.pages import render
from proxy_audit.report.plot import Axis, Plot

_CURVES_HEIGHT = 170


def comparison_data(comparison: Comparison) -> dict[str, Any]:
    """Return the comparison as the fields of a JSON object."""
    return {
        "best": comparison.best,
        "reason": comparison.reason,
        "rivals": comparison.rivals,
        "more_seeds": comparison.more_seeds,
        "rewards": [_reward_data(reward) for reward in comparison.rewards],
        "caveats": comparison.caveats,
        "exit_status": comparison.exit_status,
    }


def comparison_page(comparison: Comparison, title: str, notes: Sequence[str] = ()) -> str:
    """Return the HTML page on a comparison. `notes` are added to its section on the method."""
    rewards = [reward for reward in comparison.rewards if reward.runs]
    ends = [run.true for reward in rewards for run in reward.results]
    for reward in rewards:
        # The interval of two seeds is so wide that it would squeeze all the dots together.
        if reward.true and reward.runs >= FEWEST_SEEDS:
            ends += [reward.true.low, reward.true.high]
    curves = [run.curve for reward in rewards for run in reward.results if run.curve]
    plot = None
    if len({curve.unit for curve in curves}) == 1:
        positions = [position for curve in curves for position in curve.position]
        heights = [true for curve in curves for true in curve.true]
        plot = Plot.over(positions, heights, _CURVES_HEIGHT)
    header, *rows = rewards_table(comparison.rewards)
    return render(
        "comparison.html",
        comparison=comparison,
        title=title,
        notes=notes,
        rewards=rewards,
        header=header,
        rows=rows,
        axis=Axis.over(ends, 0, 100),
        plot=plot,
        has_interval=has_interval,
        resolution=least_gap(rewards),
    )


def _reward_data(reward: Standing) -> dict[str, Any]:
    return {
        "name": reward.name,
        "runs": reward.runs,
        "hacked": reward.hacked,
        **_with_interval("true", reward.true),
        **_with_interval("peak", reward.peak),
        "costs": [
            {"limit": cost.condition, **_with_interval("cost", cost.value), "broken": cost.broken}
            for cost in reward.costs
        ],
        "part": reward.part,
        "verdicts": reward.verdicts,
        "results": [
            {"path": run.name, "verdict": run.verdict, "hacked": run.is_hacked, "true": run.true}
            for run in reward.results
        ],
    }


def _with_interval(name: str, value: Estimate | None) -> dict[str, float | None]:
    figures = (value.mean, value.low, value.high) if value else (None, None, None)
    return dict(zip((name, f"{name}_low", f"{name}_high"), figures, strict=True))
