"""These functions format numbers and words for use in sentences."""

import math
import time

MINUTE_FORMAT = "%Y-%m-%d %H:%M UTC"
_FEWEST_DIGITS = 3
_MOST_DIGITS = 15
_NEGLIGIBLE_SHARE = 1e-5
"""`figure` shows a value as 0 if it is less than this share of the `resolution` argument."""


def figure(value: float, resolution: float = 0.0) -> str:
    """Format a number for a sentence, with enough digits to show a change of `resolution`."""
    resolution = abs(resolution)
    is_negligible = abs(value) < _NEGLIGIBLE_SHARE * resolution < math.inf
    if is_negligible or value == 0:  # This also drops the sign of -0.0.
        return "0"
    digits = _FEWEST_DIGITS
    while resolution and digits < _MOST_DIGITS and abs(value) > resolution * 10 ** (digits - 2):
        digits += 1
    if 10**digits <= abs(value) < 10**_MOST_DIGITS:  # A whole number reads better than 1.23e+04.
        return f"{value:,.0f}"
    return f"{value:,.{digits}g}"


def counted(count: int, noun: str) -> str:
    """Return the count and the noun, as in "1 episode" or "2,000 episodes"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def rounded(value: float, uncertainty: float) -> int:
    """Round `value` to about the precision `uncertainty`, keeping at least two leading digits."""
    unit = max(min(uncertainty, value / 10), 1)
    return int(round(value, -math.floor(math.log10(unit))))


def minute(seconds: float) -> str:
    """Return a time since the epoch as text, to the minute, in a form that sorts correctly."""
    return time.strftime(MINUTE_FORMAT, time.gmtime(seconds))


def capitalised(text: object) -> str:
    """Make the first letter a capital. Unlike `str.capitalize`, this leaves the others alone."""
    return str(text)[:1].upper() + str(text)[1:]
