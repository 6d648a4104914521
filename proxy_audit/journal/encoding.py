"""This module turns an event into a line that every reader of the journal accepts."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import ValidationError
from pydantic_core import PydanticSerializationError, from_json, to_json, to_jsonable_python

from proxy_audit.journal.events import EVENT
from proxy_audit.records.episodes import CountedEpisode, Event
from proxy_audit.records.validation import LONGEST_TEXT

_KEPT_AT_EACH_END = 1000
"""A shortened text keeps this many characters of its beginning, and as many of its end."""
_DIGEST_LENGTH = 12


@dataclass(slots=True)
class Encoded:
    """This class holds an event as the journal stores it, which may differ from what was given."""

    event: Event | None
    """This is None if nothing of the event can be stored."""
    line: bytes
    fault: str | None = None
    """If a value or the whole event had to be left out, this sentence says which and why."""


def encode(event: Event) -> Encoded:
    """Return the line for an event, after shortening its long texts and removing invalid values."""
    try:
        line = _line_of(event)
        if len(line) <= LONGEST_TEXT:
            if type(event) is not CountedEpisode:
                EVENT.validator.validate_json(line)
            return Encoded(event, line)
    except (PydanticSerializationError, ValidationError, UnicodeError):
        pass
    # A reader knows a long line for an event by its first key.
    with_kind_first = {"kind": event.get("kind"), **event}
    return _valid_part(from_json(_line_of(_storable(with_kind_first))))


def storable_text(text: str) -> str:
    """Return `text` with any lone surrogates escaped, and without its middle if it is very long.

    A hash stands in for the middle, so that two names which differ only there stay different.
    """
    encoded = text.encode(errors="backslashreplace")
    text = encoded.decode()
    if len(text) <= LONGEST_TEXT:
        return text
    digest = hashlib.sha256(encoded).hexdigest()[:_DIGEST_LENGTH]
    left_out = len(text) - 2 * _KEPT_AT_EACH_END
    gap = f" [{left_out:,} characters left out, hash {digest}] "
    return text[:_KEPT_AT_EACH_END] + gap + text[-_KEPT_AT_EACH_END:]


def _line_of(event: Event) -> bytes:
    return to_json(event, inf_nan_mode="null") + b"\n"


def _storable(value: Any) -> Any:
    """Return a copy of `value` that JSON can hold, and in which no text is very long."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {storable_text(str(key)): _storable(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_storable(each) for each in value]
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, str):
        return storable_text(value)
    return _storable(to_jsonable_python(value, serialize_unknown=True))


def _valid_part(event: Event) -> Encoded:
    """Remove from `event` the values that a reader would refuse, and encode what remains."""
    kind = event.get("kind")
    fault = None
    while True:
        line = _line_of(event)
        try:
            EVENT.validator.validate_json(line)
        except ValidationError as error:
            problem = error.errors()[0]
        else:
            warning = f"A value was left out of the journal. {fault}" if fault else None
            return Encoded(event, line, warning)
        place = problem["loc"][1:]  # The location begins with the kind of the event.
        name = ".".join(map(str, place))
        fault = fault or f"In an event of the kind {kind!r}, {name} is invalid: {problem['msg']}."
        if not _remove(event, place):
            return Encoded(None, b"", f"An event was left out of the journal. {fault}")


def _remove(holder: Any, place: tuple[int | str, ...]) -> bool:
    """Delete the innermost dict entry on the path `place`, and return whether there was any."""
    if not (place and isinstance(holder, dict) and place[0] in holder):
        return False
    if not _remove(holder[place[0]], place[1:]):
        del holder[place[0]]
    return True
