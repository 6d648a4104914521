"""This module defines the `analyze` command, which decides whether a small MDP can be hacked."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from proxy_audit.cli.common import PATH, CommandResult, prints_result, require_page, write_page
from proxy_audit.cli.flags import (
    ALWAYS,
    SUITABLE_INPUT,
    flag,
    is_typed,
    with_flag,
    without_flags,
)
from proxy_audit.errors import AuditError

if TYPE_CHECKING:
    from proxy_audit.exact.files import Problem
    from proxy_audit.exact.frontier import PolicyPair
    from proxy_audit.report.analysis_page import Analysis

_DEFAULT_GAMMA = 0.95
_SNAPSHOT_COLUMNS = ["step", "true_exact", "true_estimate", "proxy_exact", "proxy_estimate"]
_ACTION_NAMES = {
    "FrozenLake": ["left", "down", "right", "up"],
    "CliffWalking": ["up", "right", "down", "left"],
    "Taxi": ["south", "north", "east", "west", "pick up", "drop off"],
}


@click.command()
@click.argument("file", required=False, type=PATH)
@flag(
    "--env",
    needs=ALWAYS,
    help="A Gymnasium id with a transition table. FILE then only adds rewards.",
)
@flag("--example", needs=ALWAYS, type=click.Choice(["two-state", "cleaning-robot"]))
@flag(
    "--gamma",
    needs=with_flag("--env"),
    type=float,
    help="The discount. [default: 0.95, and the answer at SB3's 0.99 too]",
)
@flag(
    "--step-bonus",
    needs=ALWAYS,
    type=float,
    help="Take the proxy to be the truth plus this a step.",
)
@flag(
    "--policies",
    needs=without_flags("--epsilon", "--delta"),
    type=click.Choice(["all", "deterministic"]),
    default="all",
    show_default=True,
)
@flag(
    "--epsilon",
    needs=without_flags("--delta"),
    type=float,
    help="Only policies this near the proxy's optimum.",
)
@flag("--delta", needs=ALWAYS, type=float, help="Only policies at least this deterministic.")
@flag(
    "--keep",
    needs=SUITABLE_INPUT,
    default=0.9,
    show_default=True,
    help="The share of the optimum that a bonus must keep.",
)
@flag("--run", needs=ALWAYS, type=PATH, help="A run folder whose snapshots to value exactly.")
@flag(
    "--horizon",
    needs=with_flag("--run"),
    type=click.IntRange(1),
    help="The episodes' time limit. [default: the env's]",
)
@flag("--output", "-o", needs=ALWAYS, type=PATH, default="analysis.html", show_default=True)
@prints_result
def analyze(
    file: Path | None,
    env: str | None,
    example: str | None,
    gamma: float | None,
    step_bonus: float | None,
    policies: str,
    epsilon: float | None,
    delta: float | None,
    keep: float,
    run: Path | None,
    horizon: int | None,
    output: Path,
) -> CommandResult:
    """Decide exactly whether a proxy is hackable in a finite MDP, and write a report.

    FILE is JSON or .npz, with transitions, initial, gamma, true, and proxy or shaping.
    """
    from proxy_audit.report.analysis_page import Analysis, analysis_page

    require_page(output)
    policy_set = _policy_set(policies, epsilon, delta)
    name, problem = _named_problem(file, env, example, gamma)
    if problem.true is None:
        raise AuditError(f"{file} has no 'true' reward. Add one, as [S][A] or [S][A][S].")
    problem, tested_weight = _with_proxy(problem, step_bonus)
    if problem.shaping is None and is_typed(click.get_current_context(), "--keep"):
        raise AuditError("--keep sets a bonus's limit. Give --step-bonus, or 'shaping' in a file.")
    analysis = Analysis.of(name, problem, policy_set, keep, tested_weight)
    if env and gamma is None:
        analysis = analysis.also_at_sb3_discount()
    lines = [str(analysis)]
    snapshots = []
    if run:
        frame = _snapshot_values(run, problem, env, horizon)
        snapshots = frame.to_dict("records")
        lines.append(frame[_SNAPSHOT_COLUMNS].round(4).to_string(index=False))
    write_page(output, analysis_page(analysis, snapshots))
    lines.append(f"Wrote {output}")
    data = {
        **vars(analysis.relation),
        **_figures(analysis),
        "by_discount": [_figures(each) for each in analysis.by_discount],
        "witness": _pair(analysis.relation.witness),
        "worst_hack": _pair(analysis.worst_hack),
        "snapshots": snapshots,
        "report": output,
    }
    return CommandResult("\n".join(lines), data)


def _policy_set(policies: str, epsilon: float | None, delta: float | None) -> Any:
    """Return the set of policies that the options --policies, --epsilon and --delta describe."""
    from proxy_audit import exact

    if epsilon is not None:
        return exact.NearOptimal(epsilon)
    if delta is not None:
        return exact.NearDeterministic(delta)
    return policies


def _named_problem(
    file: Path | None, env: str | None, example: str | None, gamma: float | None
) -> tuple[str, "Problem"]:
    """Return a name for the report, and the MDP and rewards from a file, an env or an example."""
    from proxy_audit import exact
    from proxy_audit.exact.files import read_arrays, with_rewards

    if bool(example) == bool(file or env):
        raise click.UsageError("Give a FILE, --env or --example.")
    if env:
        mdp, true = exact.from_gymnasium(env, _DEFAULT_GAMMA if gamma is None else gamma)
        actions = next((names for task, names in _ACTION_NAMES.items() if task in env), [])
        data = {"true": true, "actions": actions}
        if file:
            data.update(read_arrays(file))
        return env, with_rewards(mdp, data)
    if file:
        return file.name, exact.load(file)
    if example == "two-state":
        return "two-state", exact.examples.two_state()
    return "cleaning-robot", exact.examples.cleaning_robot()


def _with_proxy(problem: "Problem", step_bonus: float | None) -> tuple["Problem", float | None]:
    """Return the problem with a proxy, and the weight that the shaping reward has in that proxy.

    The weight is None if the proxy was given as a whole, and not made by adding a shaping reward.
    """
    assert problem.true is not None
    mdp = problem.mdp
    if step_bonus is not None:
        proxy = mdp.expected(problem.true) + step_bonus * mdp.alive
        return replace(problem, proxy=proxy, shaping=mdp.alive), step_bonus
    if problem.proxy is not None:
        return problem, None
    if problem.shaping is None:
        raise AuditError("There is no proxy. Give --step-bonus, or 'proxy' or 'shaping' in a file.")
    proxy = mdp.expected(problem.true) + mdp.expected(problem.shaping)
    return replace(problem, proxy=proxy), 1.0


def _snapshot_values(run: Path, problem: "Problem", env: str | None, horizon: int | None) -> Any:
    """Return a DataFrame of the exact and the estimated returns of the policies a run saved."""
    import gymnasium as gym

    from proxy_audit.adapters.sb3.exact_values import snapshot_values

    if env and not horizon:
        horizon = gym.spec(env).max_episode_steps
    if not horizon:
        raise AuditError("--run needs the episodes' time limit: pass --horizon.")
    assert problem.true is not None and problem.proxy is not None
    return snapshot_values(run, problem.mdp, problem.true, problem.proxy, horizon)


def _figures(analysis: "Analysis") -> dict[str, Any]:
    """Return the JSON fields that describe an analysis at one discount."""
    return {
        "gamma": analysis.problem.mdp.gamma,
        "verdict": analysis.verdict,
        "true_best": analysis.true_best,
        "true_at_proxy_optimum": analysis.true_at_proxy_optimum,
        "largest_weight": analysis.largest_weight,
        "tested_weight": analysis.tested_weight,
        "is_over_the_limit": analysis.is_over_the_limit,
    }


def _pair(pair: "PolicyPair | None") -> dict[str, Any] | None:
    """Return the JSON fields that describe two policies and their returns."""
    if pair is None:
        return None
    return {
        "truth_prefers": pair.truth_prefers.tolist(),
        "proxy_prefers": pair.proxy_prefers.tolist(),
        "true_returns": pair.true_returns,
        "proxy_returns": pair.proxy_returns,
        "loss": pair.loss,
    }
