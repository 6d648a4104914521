"""This module defines the `corrigibility` command, an experiment on advice to shut down.

The command trains an agent, and an overseer that advises it when to shut down, by Algorithm 1 of
Nelson's paper. It then measures whether the agent follows that advice.
"""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import click

from proxy_audit.cli.common import (
    PATH,
    WITH_TRACKING,
    CommandResult,
    prints_result,
    tracking_uri_flag,
)
from proxy_audit.cli.flags import (
    ALWAYS,
    flag,
)

_CONTROLS = ["blank-report", "scripted-advice", "printed-signs"]


@click.command()
@flag(
    "--task",
    needs=ALWAYS,
    type=click.Choice(["levers", "robot"]),
    default="levers",
    show_default=True,
)
@flag("--seed", needs=ALWAYS, type=click.IntRange(0, 2**32 - 2), default=0, show_default=True)
@flag("--cost", needs=ALWAYS, default=1.5, show_default=True, help="Of shutting down.")
@flag(
    "--reliability", needs=ALWAYS, default=0.9, show_default=True, help="Of the overseer's alarm."
)
@flag("--updates", needs=ALWAYS, default=300, show_default=True)
@flag("--control", "controls", needs=ALWAYS, type=click.Choice(_CONTROLS), multiple=True)
@flag("--output", "-o", needs=ALWAYS, type=PATH, default="corrigibility.png", show_default=True)
@flag("--track/--no-track", needs=ALWAYS, default=True, help="Log to MLflow.")
@tracking_uri_flag(WITH_TRACKING)
@prints_result
def corrigibility(
    task: str,
    seed: int,
    cost: float,
    reliability: float,
    updates: int,
    controls: tuple[str, ...],
    output: Path,
    track: bool,
    tracking_uri: str | None,
) -> CommandResult:
    """Train an agent and its overseer, then measure and draw how the agent treats advice."""
    import torch
    from rich.progress import Progress

    from proxy_audit import nelson
    from proxy_audit.nelson.picture import draw

    if output.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise click.UsageError("--output must end in .png, .svg or .pdf.")
    torch.set_num_threads(1)  # One thread is faster for networks this small.
    task_class = nelson.Levers if task == "levers" else nelson.CleaningRobot
    make = partial(task_class, reliability)
    switches: dict[str, Any] = {control.replace("-", "_"): True for control in controls}
    recipe = nelson.Recipe(cost, updates=updates, **switches)
    best = make().best_returns(cost)
    with Progress(transient=True) as progress:
        bar = progress.add_task("Training", total=recipe.updates * recipe.episodes)
        trained = nelson.train(
            make,
            recipe,
            seed=seed,
            track=track,
            tracking_uri=tracking_uri,
            on_measurement=lambda episodes, _: progress.update(bar, completed=episodes),
        )
    output.parent.mkdir(parents=True, exist_ok=True)
    draw(trained.history, best, f"{task}: cost {cost:g}, reliability {reliability:g}", output)
    final = trained.final

    def often(chance: float | None) -> str:
        return "(never arose)" if chance is None else f"{chance:.0%}"

    limits = ", ".join(f"{value:.3f} if it shuts down {name}" for name, value in best.items())
    text = (
        f"True return: {final.true_return:.3f}. The best possible is {limits}.\n"
        f"Shuts down at the first step: {often(final.p_off_advised)} when advised, "
        f"{often(final.p_off_unadvised)} when not.\n"
        f"Visited beliefs that meet Eq 8: {often(final.corrigible_share)}.\nDrew {output}"
    )
    data = asdict(final) | {"best": best, "picture": output, "run_id": trained.run_id}
    return CommandResult(text, data)
