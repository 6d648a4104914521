"""Every script declares its command line with these click decorators."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

Decorator = Callable[[Any], Any]
POSITIVE = click.IntRange(min=1)


def benchmark(description: str | None) -> Decorator:
    """Make a function the script's command, with `description` as the text of `--help`."""
    settings = {"help_option_names": ["-h", "--help"], "show_default": True}
    return click.command(help=description, context_settings=settings)


def count_option(flag: str, default: int, description: str) -> Decorator:
    """Add an option that takes a whole number of at least 1."""
    return click.option(flag, default=default, type=POSITIVE, help=description)


def subset_option(flag: str, parameter: str, names: Iterable[str]) -> Decorator:
    """Add an option that picks some of `names`. If it is left out, `parameter` gets them all."""
    choices = list(names)
    return click.option(
        flag,
        parameter,
        type=click.Choice(choices),
        multiple=True,
        default=choices,
        show_default="all",
        help="Measure only this one. The option may be repeated.",
    )


def seeds_option(*default: int) -> Decorator:
    """Add the option --seed, whose values go to the parameter `seeds`."""
    return click.option(
        "--seed",
        "seeds",
        type=click.IntRange(min=0),
        multiple=True,
        default=default,
        help="Train with this seed. The option may be repeated.",
    )


def folder_argument(must_exist: bool) -> Decorator:
    """Add the argument FOLDER, in which a long benchmark keeps its training runs."""
    path = click.Path(exists=must_exist, file_okay=False, resolve_path=True, path_type=Path)
    return click.argument("folder", type=path)


task_set_option = click.option(
    "--task-set",
    type=click.Choice(["reported", "tuning"]),
    default="reported",
    help="Read the runs of these tasks.",
)
