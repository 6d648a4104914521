"""This module makes sure that a command either uses a flag that was typed, or refuses it.

Declare each option with `flag`, and say in `needs` when the command uses it. `prints_result` then
refuses a typed flag whose need is not met, before the command does any work.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import click
from click.core import ParameterSource


@dataclass(frozen=True)
class Need:
    """A `Need` is the condition on a command line under which a flag has an effect."""

    words: str
    """These words follow "applies only", as in "with --import"."""
    is_met: Callable[[click.Context], bool]


ALWAYS = Need("", lambda context: True)
"""A flag with this need has an effect on every command line."""
SUITABLE_INPUT = Need("", lambda context: True)
"""A flag with this need suits only some inputs. The code that opens the input has to refuse it."""


class Flag(click.Option):
    """A `Flag` is an option that knows when its command uses it, and says so in the help."""

    def __init__(self, *arguments: Any, needs: Need, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.needs = needs
        if needs.words:
            self.help = f"Only {needs.words}. {self.help or ''}".rstrip()


def flag(*names: str, needs: Need, **settings: Any) -> Callable[[Any], Any]:
    """Declare an option as `click.option` does. It is refused unless `needs` is met."""
    return click.option(*names, cls=Flag, needs=needs, **settings)


def with_flag(name: str) -> Need:
    """Return the need that the user has also typed the flag `name`, such as "--import"."""
    return Need(f"with {name}", lambda context: is_typed(context, name))


def without_flags(*names: str) -> Need:
    """Return the need that the user has typed none of these flags."""

    def is_met(context: click.Context) -> bool:
        return not any(is_typed(context, name) for name in names)

    return Need(f"without {' and '.join(names)}", is_met)


def typed_options(context: click.Context) -> Iterator[click.Option]:
    """Yield the options of the running command that stand on its command line."""
    for option in context.command.params:
        source = context.get_parameter_source(str(option.name))
        if isinstance(option, click.Option) and source is ParameterSource.COMMANDLINE:
            yield option


def is_typed(context: click.Context, name: str) -> bool:
    """Return whether the command line has the flag `name`, such as "--import"."""
    return any(name in option.opts for option in typed_options(context))


def refuse_unused_flags(context: click.Context) -> None:
    """Raise a usage error for the first typed flag that would have no effect."""
    for option in typed_options(context):
        name = option.opts[0]
        value = context.params[str(option.name)]
        values = value if option.multiple else [value]
        # An unset shell variable gives empty text, which would pass for the flag's default.
        if "" in values and option.default != "":
            raise click.UsageError(f"{name} is empty. Give it a value, or leave it out.")
        if isinstance(option, Flag) and not option.needs.is_met(context):
            raise click.UsageError(f"{name} applies only {option.needs.words}. Leave it out.")
