"""This module finds the options that a run gives no use to, so that they can be refused.

An option is a field of `TableOptions` or of `Settings`. Among several runs, an option is refused
only if none of them uses it.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from fnmatch import fnmatchcase

from proxy_audit.errors import AuditError
from proxy_audit.logs.log import Log, by_plain_name, find_column, listed, plain
from proxy_audit.logs.options import TableOptions
from proxy_audit.records.episodes import DEFAULT_PARTS

Unused = dict[str, str]
"""This maps each unused option, as it is typed in a shell, to the reason why it has no effect."""

SETTINGS_OF_ANY_RUN = ("alpha", "tolerance")
"""An audit can be judged anew under these settings. Its others are fixed when it is recorded."""


def unused_by_audit(columns: TableOptions, settings: Iterable[str] = ()) -> Unused:
    """Return the given options that do not apply to an audit which proxy-audit itself recorded.

    `settings` holds the names of the fields of `Settings` that the user gave.
    """
    names = [each.name for each in fields(columns) if getattr(columns, each.name) is not None]
    names += [name for name in settings if name not in SETTINGS_OF_ANY_RUN]
    options = [f"--{name.replace('_', '-')}" for name in names if name != "parts"]
    options += unused_parts(columns.parts, found=())
    reason = (
        "an audit's rewards, parts, steps, groups and bounds are fixed when it is recorded, and "
        "this option is for other tools' logs"
    )
    return dict.fromkeys(options, reason)


def unused_decimal(log: Log, decimal: str | None) -> Unused:
    """Return --decimal as an unused option if it was given for a log that has no decimal mark."""
    if decimal is None or log.is_text:
        return {}
    return {"--decimal": f"only a CSV file has a decimal mark, and {log.source} is not one"}


def unused_split(log: Log, columns: Sequence[str]) -> Unused:
    """Return --split as an unused option if the log lacks any of the columns that it names."""
    written = by_plain_name(log.columns)
    missing = [name for name in columns if not find_column(name, written)]
    if not missing:
        return {}
    reason = f"{log.source} has no column {listed(missing)}, but has {listed(log.columns)}"
    return {"--split": reason}


def unused_parts(patterns: Sequence[str], found: Iterable[str]) -> Unused:
    """Return each of the user's names or patterns for parts that matches no name in `found`."""
    if patterns == DEFAULT_PARTS:
        return {}
    names = set(map(plain, found))
    reason = "it matches no numbers that can be a part of the proxy"
    return {
        f"--part {pattern!r}": reason
        for pattern in patterns
        if not any(name == plain(pattern) or fnmatchcase(name, plain(pattern)) for name in names)
    }


def refuse_unused(unused_by_run: Sequence[Mapping[str, str]]) -> None:
    """Raise an `AuditError` for an option that no run uses. Give one mapping for each run."""
    if not unused_by_run:
        return
    first, *others = unused_by_run
    refused = [option for option in first if all(option in other for other in others)]
    if refused:
        reason = first[refused[0]]
        alike = [option for option in refused if first[option] == reason]
        raise AuditError(f"{' and '.join(alike)} cannot be used: {reason}. Leave that out.")


def unused_warnings(unused: Mapping[str, str]) -> list[str]:
    """Return a warning for each option that one run did not use, although another run did."""
    return [f"{option} was not used for this run: {reason}." for option, reason in unused.items()]
