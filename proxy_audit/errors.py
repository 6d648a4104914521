"""What proxy-audit raises and warns with."""

import warnings


class AuditError(ValueError):
    """Input or a set-up that cannot be audited. The message names the cause and the fix."""


class AuditWarning(UserWarning):
    """Training goes on, but the audit's evidence or record is weaker than it should be."""


def warn(text: str) -> None:
    warnings.warn(text, AuditWarning, stacklevel=3)
