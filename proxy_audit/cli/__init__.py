"""This package implements the `proxy-audit` command.

Each subcommand imports heavy libraries only when it runs, so that the command starts quickly.
"""

import gc
import os
import sys
import traceback
from pathlib import Path
from typing import Any

import click

from proxy_audit.cli import (
    analyze,
    checking,
    compare,
    corrigibility,
    demo,
    folders,
    gate,
    label,
    probe,
    repair,
    replay,
    review,
    sweep,
)
from proxy_audit.console import wrapped
from proxy_audit.errors import AuditError
from proxy_audit.records.exits import ExitStatus


class _Group(click.Group):
    """This command group exits with 2 on any error, so that no error can pass for a verdict."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.exceptions.Exit:
            raise
        except click.ClickException as error:
            error.show()
        except (KeyboardInterrupt, click.Abort):
            click.echo("Interrupted.", err=True)
        except (AuditError, OSError) as error:
            click.echo(wrapped(f"Error: {error}"), err=True)
        except BaseException:  # The user's env may even call `sys.exit`, with a status of its own.
            traceback.print_exc()
        ctx.exit(ExitStatus.ERROR)


_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_HELP = {"help_option_names": ["-h", "--help"]}
_COMMANDS = [
    demo.demo,
    checking.check,
    checking.report,
    compare.compare,
    folders.sync,
    folders.stop,
    gate.gate,
    replay.replay,
    repair.repair,
    review.review,
    label.label,
    probe.probe,
    analyze.analyze,
    sweep.sweep,
    corrigibility.corrigibility,
]


@click.group(cls=_Group, commands=_COMMANDS, context_settings=_HELP)
@click.version_option(package_name="proxy-audit")
def main() -> None:
    """Find out whether training is hacking its proxy reward."""
    # Imports make many objects and little garbage, so collecting often would slow the start.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # Some options name a function in one of the user's own modules.
    sys.path.append(str(Path.cwd()))
    # The links that MLflow would print open blank pages.
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
