"""What proxy-audit raises and warns with."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from proxy_audit.console import wrapped


class AuditError(ValueError):
    """Input or a set-up that cannot be audited. The message names the cause and the fix."""


class AuditWarning(UserWarning):
    """Training goes on, but the audit's evidence or record is weaker than it should be."""


def warn(text: str) -> None:
    warnings.warn(text, AuditWarning, stacklevel=3)


def _format_warning(
    usual: Callable[..., str], message: Any, category: type[Warning], *place: Any, **named: Any
) -> str:
    """Python would print ours as one long line, with a line of our own source beneath it."""
    if issubclass(category, AuditWarning):
        return wrapped(f"proxy-audit: {category.__name__}: {message}") + "\n"
    return usual(message, category, *place, **named)


warnings.formatwarning = partial(_format_warning, warnings.formatwarning)
