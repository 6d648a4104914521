"""This module holds the `review` command, which lets people compare or label episodes."""

from pathlib import Path

import click

from proxy_audit.cli.common import PATH, CommandResult, prints_result
from proxy_audit.cli.flags import ALWAYS, SUITABLE_INPUT, flag
from proxy_audit.records.comparisons import MOST_ANSWERS


@click.command()
@click.argument("run_dir", type=PATH)
@flag(
    "--port",
    needs=ALWAYS,
    type=click.IntRange(0, 65535),
    help="The port on localhost. [default: the last one for this folder, or any]",
)
@flag(
    "--count",
    needs=SUITABLE_INPUT,
    type=click.IntRange(1, MOST_ANSWERS),
    help="Ask about this many pairs in all. [default: the count of the audit's Comparisons]",
)
@prints_result
def review(run_dir: Path, port: int | None, count: int | None) -> CommandResult:
    """Serve a page on which you say which of two episodes is better, or label episodes.

    It works while the run trains, and afterwards. Each answer is stored as it is given. Ctrl-C ends
    the command, which then prints any verdict.
    """
    from proxy_audit.cli.catching_up import catch_up_mlflow
    from proxy_audit.reviewing.review_server import serve

    catch_up_mlflow(run_dir.expanduser())
    progress = serve(run_dir.expanduser().resolve(), port, count, click.echo).progress()
    lines = [f"Answered: {progress.answered:,} of {progress.total:,}.", progress.verdict]
    return CommandResult("\n".join(filter(None, lines)), vars(progress))
