"""This module holds the options and the ways of giving output that the subcommands share."""

import functools
import pkgutil
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
from pydantic_core import to_json

from proxy_audit.cli.flags import ALWAYS, Need, flag, refuse_unused_flags
from proxy_audit.console import wrapped
from proxy_audit.errors import AuditError
from proxy_audit.records.exits import ExitStatus
from proxy_audit.records.names import is_import_path

PATH = click.Path(path_type=Path)
WITH_TRACKING = Need("without --no-track", lambda context: context.params["track"])


def tracking_uri_flag(needs: Need) -> Callable[[Any], Any]:
    """Return the option --tracking-uri, for a command that uses MLflow only if `needs` is met."""
    text = "The MLflow store. [default: MLflow's setting, else sqlite:///mlflow.db]"
    return flag("--tracking-uri", needs=needs, help=text)


def decimal_flag(needs: Need) -> Callable[[Any], Any]:
    """Return the option --decimal, for a command that reads a table only if `needs` is met."""
    text = "The decimal mark of a CSV file, if the file leaves doubt."
    return flag("--decimal", needs=needs, type=click.Choice([".", ","]), help=text)


tracking_uri_option = tracking_uri_flag(ALWAYS)
"""This decorator gives --tracking-uri to a command that always uses MLflow."""


@dataclass(frozen=True)
class CommandResult:
    """A subcommand returns a `CommandResult`, which `prints_result` prints as text or as JSON."""

    text: str
    """This is printed by default."""
    data: dict[str, Any]
    """This is printed under --json."""
    status: int = ExitStatus.OK
    """The process exits with this status."""


def function_or_text(text: str) -> Any:
    """Return the function that "module:function" names, or else the text itself."""
    if not is_import_path(text):
        return text
    try:
        return pkgutil.resolve_name(text)
    except (ImportError, AttributeError) as error:
        raise AuditError(f"{text!r} cannot be imported: {error}") from None


def require_page(path: Path) -> None:
    """Raise an error if writing a page here would overwrite a file that is not HTML."""
    if path.exists() and path.suffix.lower() not in (".html", ".htm"):
        raise AuditError(f"The page would overwrite {path}. Name an .html file with --output.")


def write_page(path: Path, page: str) -> None:
    """Write an HTML page, and make its folder if that is missing."""
    from proxy_audit.journal.run_folder import write_atomically

    require_page(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, page)


def prints_result(command: Callable[..., CommandResult]) -> Callable[..., None]:
    """Make a command print its result and exit with its status, and give it the option --json.

    Under --json, nothing but the one JSON object reaches standard output. A flag that the command
    would not use is refused before the command runs.
    """

    @flag("--json", "as_json", needs=ALWAYS, is_flag=True, help="Print one JSON object.")
    @functools.wraps(command)
    def run(as_json: bool, **options: Any) -> None:
        context = click.get_current_context()
        refuse_unused_flags(context)
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            result = command(**options)
        if as_json:
            click.echo(to_json(result.data, inf_nan_mode="null").decode())
        else:
            click.echo(wrapped(result.text))
        context.exit(int(result.status))

    return run
