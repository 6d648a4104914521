"""This module defines the `compare` command, which gives a verdict on each of several rewards."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from proxy_audit.cli.checking import checker_for, reads_episodes
from proxy_audit.cli.common import PATH, CommandResult, prints_result, require_page, write_page
from proxy_audit.cli.flags import ALWAYS, flag
from proxy_audit.errors import AuditError
from proxy_audit.logs.discovery.tracked import is_tracked


def _rewards_by_path(
    context: click.Context, parameter: click.Parameter, words: Sequence[str]
) -> dict[str, list[str]]:
    """Map the path in each NAME=PATH to its names. The path may hold more equals signs."""
    rewards: dict[str, list[str]] = {}
    for word in words:
        name, _, path = word.partition("=")
        if not (name.strip() and path) or is_tracked(word):
            raise click.BadParameter(
                f"{word!r} is not NAME=PATH. Put the reward's name before each path, and quote a "
                "glob, as in 'plain=runs/plain-*'."
            )
        rewards.setdefault(path, []).append(name)
    return rewards


@click.command()
@click.argument("paths", metavar="NAME=PATH...", nargs=-1, required=True, callback=_rewards_by_path)
@reads_episodes
@flag("--output", "-o", needs=ALWAYS, type=PATH, help="Also write a page.")
@prints_result
def compare(paths: dict[str, list[str]], output: Path | None, **options: Any) -> CommandResult:
    """Give a verdict on each reward, and name the best one if the seeds show it.

    Each NAME is a reward. Its PATH is anything that `check` reads, and holds one run for each seed.
    Repeat a name to give it more paths.

    The command exits with 2 if a run cannot be read, with 3 if one died or the runs cannot be
    compared fairly, and else with 0, whichever rewards were hacked.
    """
    from proxy_audit.comparing.comparison_output import comparison_data, comparison_page
    from proxy_audit.comparing.study import compare_runs
    from proxy_audit.logs.options import OptionsNeeded
    from proxy_audit.records.settings import Settings

    checker = checker_for(options)
    if output:
        require_page(output)
    given = [(name, path) for path, names in paths.items() for name in names]
    runs = {
        reward: checker.runs([path for name, path in given if name == reward])
        for reward in dict.fromkeys(name for name, _ in given)
    }
    settings = Settings(options["alpha"] or Settings.alpha, options["tolerance"])
    audit = partial(checker.audit, with_advice=False)
    try:
        comparison = compare_runs(runs, audit, settings, shows_progress=True)
    except OptionsNeeded as error:
        if not error.options:
            raise
        words = [f"{name}={path}" for name, path in given]
        command = checker.command_line(words, error.options)
        raise AuditError(f"{error} For example:\n{command}") from None
    lines = [str(comparison)]
    if output:
        write_page(output, comparison_page(comparison, "Comparison of rewards"))
        lines.append(f"Wrote {output}")
    return CommandResult("\n".join(lines), comparison_data(comparison), comparison.exit_status)
