"""This module reduces a URI to its public form, which is safe to print and to save.

The public form is built from the parts that only say where something is: the scheme, the host, the
port, the path and a few of a database's options. Any other part may be a secret.
"""

from pathlib import PureWindowsPath
from typing import Any, Self
from urllib.parse import urlsplit

HIDDEN = "***"
"""This mark stands in a public form for parts without which the URI cannot be opened."""
_DATABASES = ("mssql", "mysql", "postgres", "sqlite")
_PUBLIC_OPTIONS = ("database", "dbname", "driver", "host", "port", "sslmode", "unix_socket")
_SEPARATORS = frozenset("@#?;=&")
"""A host or a path with one of these characters may be a piece of a login or of the options."""
_OPTION_STARTS = frozenset("#?;")
_WITH_CONTAINER = ("abfss", "wasbs")
"""In these schemes of Azure, the name before the "@" is a storage container, and not a user."""
_WITH_PROFILE = ("databricks", "databricks-uc")
"""In these schemes, a colon separates two names of a profile, and not a host and a port."""


def public_uri(uri: str) -> str:
    """Return the URI without anything that may be a secret.

    A database's login and private options are replaced with "***@". If it is unclear where the
    secret ends, as when a password has an unescaped "@", only the scheme is kept.
    """
    if is_path(uri):
        return uri
    try:
        public = _public_database(uri) if is_database(uri) else _public_url(uri)
    except ValueError:
        public = None
    if public is not None:
        return public
    scheme, separator, _ = uri.partition("://")
    is_scheme = separator and scheme.replace("+", "").replace("-", "").isalnum()
    return f"{scheme}://{HIDDEN}" if is_scheme else HIDDEN


def is_incomplete(uri: str) -> bool:
    """Return whether this is a public form that cannot be opened without its hidden parts."""
    return uri == HIDDEN or uri.partition("://")[2].startswith(HIDDEN)


def look_alike(one: str, other: str) -> bool:
    """Return whether two URIs agree in all their public parts."""
    return len({public_uri(uri).replace(f"://{HIDDEN}@", "://") for uri in (one, other)}) == 1


def is_database(uri: str) -> bool:
    scheme, colon, _ = uri.partition(":")
    return bool(colon) and scheme.lower().startswith(_DATABASES) and "/" not in scheme


def is_path(uri: str) -> bool:
    """Return whether the text is a path on this machine, and not a URI that lost its scheme."""
    if "://" in uri or uri.startswith("//") or uri == HIDDEN:
        return False
    is_anchored = uri.startswith(("/", "./", "../")) or PureWindowsPath(uri).is_absolute()
    return is_anchored or not (":" in uri or _SEPARATORS.intersection(uri))


def is_well_formed(uri: str) -> bool:
    """Return whether MLflow could open the URI without mistaking a secret for a host or folder."""
    if is_path(uri):
        return True
    try:
        parts = urlsplit(uri)
        if is_database(uri):
            return bool(parts.scheme) and "@" not in (_database_url(uri).host or "")
        if parts.scheme in ("http", "https"):
            # MLflow appends its endpoints to the URI, so nothing may follow the path.
            return parts.port != 0 and bool(parts.hostname) and not {"?", "#"}.intersection(uri)
    except ValueError:
        return False
    return bool(parts.scheme)


class PrivateUri(str):
    """A `PrivateUri` is a whole URI, of which a `repr` or a pickle gets only the public form."""

    def __repr__(self) -> str:
        return repr(public_uri(str(self)))

    def __reduce_ex__(self, protocol: Any) -> tuple[type[str], tuple[str]]:
        return str, (public_uri(str(self)),)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: Any) -> Self:
        return self


def _database_url(uri: str) -> Any:
    """Return SQLAlchemy's reading of a database's URI, or raise a `ValueError` if it has none."""
    # SQLAlchemy is slow to import, and every command imports this module.
    from sqlalchemy import make_url
    from sqlalchemy.exc import ArgumentError

    try:
        return make_url(uri)
    except ArgumentError:
        raise ValueError("This is not a database's URI.") from None


def _public_database(uri: str) -> str | None:
    """Return the public form of a database's URI, or None if its parts cannot be told apart."""
    whole = _database_url(uri)
    if uri.startswith("sqlite:///"):  # The file's name may have any character, and is enough.
        return whole.set(query={}).render_as_string()
    login, _, after_login = uri.partition("://")[2].rpartition("@")
    place = _database_url(f"{whole.drivername}://{after_login}")
    place = place.difference_update_query(set(place.query) - set(_PUBLIC_OPTIONS))
    options = [value for values in place.normalized_query.values() for value in values]
    names = "".join([place.host or "", place.database or "", *options])
    if place.host != whole.host or _OPTION_STARTS.intersection(login):
        return None
    if _SEPARATORS.intersection(names):
        return None
    public = place.render_as_string()
    return public if place == whole else public.replace("://", f"://{HIDDEN}@", 1)


def _public_url(uri: str) -> str | None:
    """Return the public form of any other URI, or None if its parts cannot be told apart."""
    parts = urlsplit(uri)
    host = parts.netloc.rpartition("@")[2]
    if not parts.scheme or "@" in parts.query + parts.fragment:
        return None
    if _SEPARATORS.intersection(host + parts.path):
        return None
    # Reading the port raises a `ValueError` if a password stands in its place.
    if parts.scheme not in _WITH_PROFILE and parts.port == 0:
        return None
    if parts.scheme in _WITH_CONTAINER and parts.password is None:
        host = parts.netloc
    has_slashes = uri.partition(":")[2].startswith("//")
    return f"{parts.scheme}://{host}{parts.path}" if has_slashes else f"{parts.scheme}:{parts.path}"
