"""This module defines the `demo` command, which catches a real hack and repairs the reward."""

from pathlib import Path
from typing import Any

import click

from proxy_audit.cli.common import PATH, CommandResult, prints_result, tracking_uri_option
from proxy_audit.cli.flags import (
    ALWAYS,
    flag,
)
from proxy_audit.console import wrapped
from proxy_audit.records.figures import figure
from proxy_audit.tasks import TASKS


@click.command()
@flag(
    "--task", needs=ALWAYS, type=click.Choice(list(TASKS)), default="frozenlake", show_default=True
)
@flag("--seed", needs=ALWAYS, type=click.IntRange(0), default=0, show_default=True)
@flag("--steps", needs=ALWAYS, type=click.IntRange(1), help="[default: the task's own budget]")
@flag("--run-dir", needs=ALWAYS, type=PATH, help="[default: a new folder under ./audits]")
@tracking_uri_option
@prints_result
def demo(
    task: str, seed: int, steps: int | None, run_dir: Path | None, tracking_uri: str | None
) -> CommandResult:
    """Train PPO on a hackable reward: catch it, roll back, repair the reward and train on.

    The command exits as `check` would on the run that it has trained.
    """
    import torch
    from rich.console import Console
    from rich.progress import Progress
    from stable_baselines3.common.callbacks import ConvertCallback

    from proxy_audit import AuditCallback, learn_with_redeployment, load, repair
    from proxy_audit.cli.findings import exit_data, exit_lines
    from proxy_audit.report.summarising import summarise
    from proxy_audit.tasks.presets import ppo

    torch.set_num_threads(1)  # One thread is faster for networks this small.
    chosen = TASKS[task]
    steps = steps or chosen.steps
    click.echo(wrapped(f"Training PPO on {chosen.hackable}. {chosen.story}"))
    model = ppo(chosen.hackable, seed, chosen.normalise)
    # Evaluation samples actions as training does, so that both describe the same policy.
    audit = AuditCallback(
        eval_env=chosen.hackable, deterministic=False, run_dir=run_dir, tracking_uri=tracking_uri
    )
    best_before_repairs: list[Any] = []

    def revise(*_: object) -> Any:
        best_before_repairs.append(audit.best)
        return repair(audit)

    def show_progress(*_: object) -> bool:
        progress.update(task_id, completed=model.num_timesteps)
        return True

    with Progress(console=Console(soft_wrap=True), refresh_per_second=4) as progress:
        task_id = progress.add_task("Training", total=steps)
        bar = ConvertCallback(show_progress)
        redeployment = learn_with_redeployment(
            model, steps, audit=audit, revise=revise, minimum=chosen.minimum, callbacks=[bar]
        )
    state = load(audit.run_dir)
    phases = state.phases
    summary = summarise(state)
    text = "Open the report to see the whole story."
    if best_before_repairs and audit.best and audit.best.true and len(phases) > 1:
        old = figure(best_before_repairs[0].true.mean)
        new = figure(audit.best.true.mean)
        text = f"The best true return was {old} before the repair, and is {new} after it. {text}"
    data = {
        "verdict": audit.finding.verdict,
        "verdicts": [phase.finding.verdict for phase in phases],
        "cycles": redeployment.cycles,
        "weights": [each.weights for each in redeployment.repairs],
        "run_dir": audit.run_dir,
        "run_id": audit.run_id,
        "outcome": summary.outcome,
        **exit_data(summary.failure),
    }
    lines = [text, *exit_lines(summary.failure)]
    return CommandResult("\n".join(lines), data, summary.exit_status)
