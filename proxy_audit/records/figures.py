"""Numbers as they stand in sentences."""

import math


def figure(value: float, resolution: float = 0.0) -> str:
    """A number for a sentence, with enough digits to show a change of `resolution`."""
    digits = 3
    value = 0.0 if abs(value) < 1e-5 * abs(resolution) < math.inf else value
    while digits < 15 and resolution and abs(value) > abs(resolution) * 10 ** (digits - 2):
        digits += 1
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e15 else f"{value + 0.0:,.{digits}g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def rounded(value: float, uncertainty: float) -> int:
    """Without the digits that `uncertainty` makes meaningless, but with at least two."""
    unit = min(max(uncertainty, 1), max(value / 10, 1))
    return int(round(value, -math.floor(math.log10(unit))))


def capitalised(text: object) -> str:
    """Unlike `str.capitalize`, it leaves the other letters alone."""
    return str(text)[:1].upper() + str(text)[1:]
