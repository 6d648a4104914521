"""Coordinates for inline SVG. Matplotlib would cost a second a page, and is the user's to set."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from proxy_audit.records.figures import figure

CHARACTER_WIDTH = 7.5
BELOW_AXIS = 38


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    start: float
    end: float

    @classmethod
    def over(cls, values: Iterable[float], start: float, end: float, pad: float = 0.06) -> "Axis":
        finite = [value for value in values if math.isfinite(value)] or [0.0]
        low = min(finite)
        high = max(finite)
        flat = high - low <= 1e-12 * abs(high) + 1e-200
        room = max(abs(high) * 0.05, 0.5) if flat else (high - low) * pad
        return cls(low - room, high + room, start, end)

    def __call__(self, value: float) -> float:
        share = min(max((value - self.low) / (self.high - self.low), 0), 1)
        return round(self.start + share * (self.end - self.start), 2)

    def ticks(self, most: int) -> list[tuple[float, str]]:
        rough = (self.high - self.low) / most
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        multiples = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [(self(k * step), _short(k * step, step)) for k in multiples]


def _short(value: float, step: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value and step >= size / 2 and abs(value) < 1e12:
            return figure(value / size, step / size) + suffix
    return figure(value, step)


@dataclass(frozen=True)
class Plot:
    """`x` is in percent of the width and `y` in pixels, so text keeps its size on any screen."""

    x: Axis
    y: Axis
    height: int

    @classmethod
    def over(
        cls, xs: Iterable[float], ys: Iterable[float], height: int, top: int = 24, pad: float = 0.04
    ) -> "Plot":
        return cls(Axis.over(xs, 0, 100, pad), Axis.over(ys, height - BELOW_AXIS, top), height)

    @property
    def y_ticks(self) -> list[tuple[float, str]]:
        return self.y.ticks(5)

    @property
    def x_ticks(self) -> list[tuple[float, str]]:
        """So few that they do not touch on a phone."""
        ticks = self.x.ticks(7)
        return ticks if sum(len(text) + 2 for _, text in ticks) < 40 else self.x.ticks(3)

    @property
    def margin(self) -> int:
        """In pixels, for the labels of the `y` axis."""
        return round(CHARACTER_WIDTH * max((len(text) for _, text in self.y_ticks), default=0)) + 10

    def points(self, xs: Iterable[float], ys: Iterable[float]) -> str:
        return " ".join(f"{self.x(x)},{self.y(y)}" for x, y in zip(xs, ys, strict=True))
