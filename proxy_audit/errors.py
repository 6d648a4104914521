"""This module holds the errors that proxy-audit raises and the warning that it gives."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

Warn = Callable[[str, str], None]
"""A function of this type takes a topic and a text, and warns the user with the text. The topic
groups similar warnings, so that their number can be limited."""

_already_warned: dict[Any, Any] = {}


class AuditError(ValueError):
    """The input or the set-up cannot be audited. The message names the cause and the fix."""


class SetUpError(AuditError):
    """The set-up is wrong in a way that would spoil the whole audit, so training must not begin."""


class AuditWarning(UserWarning):
    """Training goes on, but the audit's evidence or record is weaker than it should be."""


def warn(text: str) -> None:
    """Give an `AuditWarning` whose source is shown as "proxy-audit", and not a file and line."""
    warnings.warn_explicit(text, AuditWarning, "proxy-audit", 0, "proxy_audit", _already_warned)


@contextmanager
def warn_on_failure(warn: Warn, job: str) -> Iterator[None]:
    """Turn an exception in a `with` block into a warning, so that training is unharmed.

    `job` names the block's work in the warning, such as "Saving a snapshot".
    """
    try:
        yield
    except AuditWarning:  # The user has made warnings errors.
        raise
    except Exception as error:
        warn(job, f"{job} failed, with no harm to training: {type(error).__name__}: {error}")
