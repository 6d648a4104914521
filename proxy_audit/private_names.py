"""This module refuses a library that lacks a private name on which an audit relies.

pyproject.toml declares the versions that have those names, but pip can be made to install others.
Reading a missing name would fail in mid-training, and assigning to one would silently do nothing.
"""

from collections.abc import Iterable
from importlib.metadata import version
from operator import attrgetter

from proxy_audit.errors import SetUpError


def require_names(distribution: str, owner: object, names: Iterable[str]) -> None:
    """Raise a `SetUpError` unless `owner` has all these attributes, whose names may hold dots.

    `distribution` is the name under which pip installs the library that `owner` comes from.
    """
    for name in names:
        try:
            attrgetter(name)(owner)
        except AttributeError:
            raise SetUpError(
                f"{distribution} {version(distribution)} lacks {name}, which proxy-audit needs. "
                "Install proxy-audit again with pip, which then picks a version that works, or "
                "upgrade proxy-audit."
            ) from None
