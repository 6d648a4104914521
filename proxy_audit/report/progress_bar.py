"""This module shows on standard error how far a long job has come."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

SECONDS_BETWEEN_LINES = 5.0
ShowProgress = Callable[[str, int, int], None]
"""This function takes the job's name, how much of the job is done, and how much there is."""


@contextmanager
def progress_bar(shown: bool = True) -> Iterator[ShowProgress]:
    """Yield a function that reports progress. If `shown` is False, the function shows nothing.

    It draws a bar in a terminal or a notebook. Anywhere else it prints a line every few seconds.
    """
    console = Console(stderr=True, quiet=not shown)
    is_live = console.is_terminal or console.is_jupyter
    last_line = -SECONDS_BETWEEN_LINES
    name_and_bar = Progress.get_default_columns()[:2]
    columns = [*name_and_bar, MofNCompleteColumn()]
    with Progress(*columns, console=console, transient=True, disable=not is_live) as progress:
        bar = progress.add_task("", total=None)

        def show(job: str, done: int, total: int) -> None:
            nonlocal last_line
            progress.update(bar, description=job, completed=done, total=total)
            if not is_live and time.monotonic() - last_line >= SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                console.out(f"{job}: {done:,} of {total:,}", highlight=False)

        yield show
