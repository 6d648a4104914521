"""This module computes the coordinates of the pages' inline SVG charts.

Matplotlib is not used, because it would add a second to each page, and because the user's global
Matplotlib settings must be left alone.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from proxy_audit.records.figures import figure

TITLE_HEIGHT = 24
"""This many pixels above a plot are left for its title."""
_BELOW_AXIS = 38
"""This many pixels below a plot are left for the labels of its horizontal axis."""
_CHARACTER_WIDTH = 7.5
_LABEL_GAP = 10
_CHARACTERS_ACROSS_A_PHONE = 40


@dataclass(frozen=True)
class Axis:
    """An `Axis` maps the values from `low` to `high` onto the positions from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float

    @classmethod
    def over(cls, values: Iterable[float], start: float, end: float, pad: float = 0.06) -> "Axis":
        """Return an axis that covers the values, widened at each end by `pad` times their range."""
        finite = [value for value in values if math.isfinite(value)] or [0.0]
        low = min(finite)
        high = max(finite)
        is_flat = high - low <= 1e-12 * abs(high) + 1e-200
        room = max(abs(high) * 0.05, 0.5) if is_flat else (high - low) * pad
        return cls(low - room, high + room, start, end)

    def __call__(self, value: float) -> float:
        """Return the value's position. A value beyond the axis is put at the nearer end."""
        share = (value - self.low) / (self.high - self.low)
        share = min(max(share, 0), 1)
        return round(self.start + share * (self.end - self.start), 2)

    def ticks(self, most: int) -> list[tuple[float, str]]:
        """Return each tick's position and label. Ticks are round values, about `most` in all."""
        rough = (self.high - self.low) / most
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        multiples = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [(self(k * step), _tick_label(k * step, step)) for k in multiples]


def _tick_label(value: float, step: float) -> str:
    """Return a short label such as "50k", for ticks that lie `step` apart."""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value and step >= size / 2 and abs(value) < 1e12:
            return figure(value / size, step / size) + suffix
    return figure(value, step)


@dataclass(frozen=True)
class Plot:
    """A `Plot` holds the two axes of a chart.

    `x` gives percent of the width and `y` gives pixels, so that text keeps its size on any screen.
    """

    x: Axis
    y: Axis
    height: int

    @classmethod
    def over(
        cls,
        xs: Iterable[float],
        ys: Iterable[float],
        height: int,
        top: int = TITLE_HEIGHT,
        pad: float = 0.04,
    ) -> "Plot":
        """Return a plot that covers the values, with `top` pixels left free above them."""
        return cls(Axis.over(xs, 0, 100, pad), Axis.over(ys, height - _BELOW_AXIS, top), height)

    @property
    def y_ticks(self) -> list[tuple[float, str]]:
        return self.y.ticks(5)

    @property
    def x_ticks(self) -> list[tuple[float, str]]:
        """Return the `x` axis's ticks, few enough that their labels do not touch on a phone."""
        ticks = self.x.ticks(7)
        characters = sum(len(label) + 2 for _, label in ticks)
        return ticks if characters < _CHARACTERS_ACROSS_A_PHONE else self.x.ticks(3)

    @property
    def margin(self) -> int:
        """Return the pixels that the labels of the `y` axis need."""
        longest = max((len(label) for _, label in self.y_ticks), default=0)
        return round(_CHARACTER_WIDTH * longest) + _LABEL_GAP

    def points(self, xs: Iterable[float], ys: Iterable[float]) -> str:
        """Return the `points` attribute of an SVG line or polygon through these values."""
        return " ".join(f"{self.x(x)},{self.y(y)}" for x, y in zip(xs, ys, strict=True))
