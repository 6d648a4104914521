"""This module takes secrets out of the text of other libraries' errors, before we repeat it."""

import logging
from collections.abc import Iterable
from itertools import groupby
from urllib.parse import unquote_plus

from proxy_audit.uris import HIDDEN, public_uri

_PUNCTUATION = "\"'`()<>,."
_OPTION_NAMES = {"password", "user"}
"""These words name options in a URI, and a database needs them to say why it refused a login."""
_TELLING_LENGTH = 6
"""A word that holds this many characters from the start of a secret counts as that secret."""


def without_secrets(text: str, uris: Iterable[str]) -> str:
    """Return the text on one line, without any word that comes from a private part of `uris`.

    Libraries quote pieces of a URI, and may escape or shorten them, so each word is checked by
    itself. Any other URI in the text, such as an artifact's, is reduced to its public form.
    """
    secrets: set[str] = set()
    for uri in uris:
        public = public_uri(uri)
        text = text.replace(uri, public)
        secrets.update(_pieces(uri) - _pieces(public) - _OPTION_NAMES)
    starts = [secret[:_TELLING_LENGTH] for secret in secrets if len(secret) >= _TELLING_LENGTH]
    words = []
    for word in map(_public_word, text.split()):
        is_secret = secrets & _pieces(word) or any(start in word.lower() for start in starts)
        words.append(HIDDEN if is_secret else word)
    return " ".join(words)


def _pieces(text: str) -> set[str]:
    """Return the runs of letters and digits in the text, both as written and unescaped."""
    both = f"{text} {unquote_plus(text)}".lower()
    return {"".join(run) for is_alphanumeric, run in groupby(both, str.isalnum) if is_alphanumeric}


def _public_word(word: str) -> str:
    """If the word is a URI, or a path with a query, return its public form. Else return it."""
    bare = word.strip(_PUNCTUATION)
    if "://" in bare:
        return word.replace(bare, public_uri(bare))
    path, _, query = word.partition("?")
    return path if query else word


class _SecretFilter(logging.Filter):
    """This filter takes the secrets of `uris` out of each record that a logger gets."""

    def __init__(self) -> None:
        super().__init__()
        self.uris: frozenset[str] = frozenset()

    def filter(self, record: logging.LogRecord) -> bool:
        record.msg = without_secrets(record.getMessage(), self.uris)
        record.args = ()
        record.exc_info = None  # The traceback would repeat the error's text.
        return True


_filter = _SecretFilter()


def keep_out_of_log(uri: str) -> None:
    """Keep a database's secrets out of the log in which MLflow repeats each failure of a call."""
    if public_uri(uri) != uri:
        _filter.uris = _filter.uris | {uri}
        logging.getLogger("mlflow.store.db.utils").addFilter(_filter)
