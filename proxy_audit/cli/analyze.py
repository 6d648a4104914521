"""`analyze`: the exact answer for a small task."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from proxy_audit.cli.common import PATH, CommandResult, prints_result, write_page
from proxy_audit.errors import AuditError

if TYPE_CHECKING:
    from proxy_audit.exact.files import Problem
    from proxy_audit.report.analysis_page import Analysis

_ACTION_NAMES = {
    "FrozenLake": ["left", "down", "right", "up"],
    "CliffWalking": ["up", "right", "down", "left"],
    "Taxi": ["south", "north", "east", "west", "pick up", "drop off"],
}


@click.command()
@click.argument("file", required=False, type=PATH)
@click.option("--env", help="A Gymnasium id with a transition table. FILE then only adds rewards.")
@click.option("--example", type=click.Choice(["two-state", "cleaning-robot"]))
@click.option(
    "--gamma",
    type=float,
    help="The discount for --env. The answer at 0.99 is given too. [default: 0.95]",
)
@click.option("--step-bonus", type=float, help="Take the proxy to be the truth plus this a step.")
@click.option(
    "--policies", type=click.Choice(["all", "deterministic"]), default="all", show_default=True
)
@click.option("--epsilon", type=float, help="Only policies this near the proxy's optimum.")
@click.option("--delta", type=float, help="Only policies at least this deterministic.")
@click.option("--keep", default=0.9, show_default=True, help="The share of the optimum to keep.")
@click.option("--run", type=PATH, help="A run folder whose snapshots to value exactly.")
@click.option("--horizon", type=int, help="The time limit for --run. [default: the env's]")
@click.option("--output", "-o", type=PATH, default="analysis.html", show_default=True)
@prints_result
def analyze(
    policies: Any,
    epsilon: float | None,
    delta: float | None,
    keep: float,
    run: Path | None,
    horizon: int | None,
    output: Path,
    **source: Any,
) -> CommandResult:
    """Decide exactly whether a proxy is hackable in a finite MDP, and write a report.

    FILE is JSON or .npz, with transitions, initial, gamma, true, and proxy or shaping.
    """
    import gymnasium as gym

    from proxy_audit import exact
    from proxy_audit.report.analysis_page import Analysis, analysis_page

    if (policies != "all") + (epsilon is not None) + (delta is not None) > 1:
        raise click.UsageError("Give only one of --policies, --epsilon and --delta.")
    policies = policies if epsilon is None else exact.NearOptimal(epsilon)
    policies = policies if delta is None else exact.NearDeterministic(delta)
    problem, tested_weight = _problem(**source)
    name = source["env"] or source["example"] or source["file"].name
    analysis = Analysis.of(name, problem, policies, keep, tested_weight)
    snapshots = []
    table = ""
    if source["env"]:
        analysis = analysis.also_at_sb3_discount()
    if run:
        from proxy_audit.adapters.sb3.exact_values import snapshot_values

        horizon = horizon or (source["env"] and gym.spec(source["env"]).max_episode_steps)
        if not horizon:
            raise AuditError("--run needs the episodes' time limit: pass --horizon.")
        assert problem.true is not None and problem.proxy is not None
        frame = snapshot_values(run, problem.mdp, problem.true, problem.proxy, horizon)
        columns = ["step", "true_exact", "true_estimate", "proxy_exact", "proxy_estimate"]
        snapshots = frame.to_dict("records")
        table = f"\n{frame[columns].round(4).to_string(index=False)}"
    write_page(output, analysis_page(analysis, snapshots))
    data = vars(analysis.relation) | _figures(analysis)
    data["by_discount"] = [_figures(each) for each in analysis.by_discount]
    data |= {"witness": _pair(analysis.relation.witness), "worst_hack": _pair(analysis.worst_hack)}
    data |= {"snapshots": snapshots, "report": output}
    return CommandResult(f"{analysis}{table}\nWrote {output}", data)


def _figures(analysis: "Analysis") -> dict[str, Any]:
    names = ["verdict", "true_best", "true_at_proxy_optimum"]
    names += ["largest_weight", "tested_weight", "is_over_the_limit"]
    return {"gamma": analysis.problem.mdp.gamma} | {name: getattr(analysis, name) for name in names}


def _pair(pair: Any) -> dict[str, Any] | None:
    if pair is None:
        return None
    policies = {"truth_prefers": pair[0].tolist(), "proxy_prefers": pair[1].tolist()}
    return vars(pair) | policies | {"loss": pair.loss}


def _problem(
    file: Path | None,
    env: str | None,
    example: str | None,
    gamma: float | None,
    step_bonus: float | None,
) -> tuple["Problem", float | None]:
    """And the weight of the shaping in the proxy, if the proxy is made from it here."""
    from proxy_audit import exact
    from proxy_audit.exact.files import read_arrays, with_rewards

    if bool(example) == bool(file or env):
        raise click.UsageError("Give a FILE, --env or --example.")
    if gamma is not None and not env:
        raise click.UsageError("--gamma goes with --env. A file states its own.")
    if env:
        mdp, true = exact.from_gymnasium(env, 0.95 if gamma is None else gamma)
        names = next((names for task, names in _ACTION_NAMES.items() if task in env), [])
        rewards = read_arrays(file) if file else {}
        problem = with_rewards(mdp, {"true": true, "actions": names} | rewards)
    else:
        problem = (
            exact.load(file) if file else getattr(exact.examples, str(example).replace("-", "_"))()
        )
    mdp = problem.mdp
    if problem.true is None:
        raise AuditError(f"{file} has no 'true' reward. Add one, as [S][A] or [S][A][S].")
    if step_bonus is not None:
        proxy = mdp.expected(problem.true) + step_bonus * mdp.alive
        return replace(problem, proxy=proxy, shaping=mdp.alive), step_bonus
    if problem.proxy is not None:
        return problem, None
    if problem.shaping is None:
        raise AuditError("There is no proxy. Give --step-bonus, or 'proxy' or 'shaping' in a file.")
    return replace(problem, proxy=mdp.expected(problem.true) + mdp.expected(problem.shaping)), 1.0
