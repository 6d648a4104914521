"""Coordinates for inline SVG. Matplotlib would cost a second a page, and is the user's to set."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from proxy_audit.records.finding import figure

WIDTH, LEFT, RIGHT = 640, 58, 14


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    start: float
    end: float

    @classmethod
    def over(cls, values: Iterable[float], start: float, end: float, pad: float = 0.06) -> "Axis":
        finite = [value for value in values if math.isfinite(value)] or [0.0]
        low, high = min(finite), max(finite)
        flat = high - low <= 1e-12 * abs(high) + 1e-200
        room = max(abs(high) * 0.05, 0.5) if flat else (high - low) * pad
        return cls(low - room, high + room, start, end)

    def __call__(self, value: float) -> float:
        share = min(max((value - self.low) / (self.high - self.low), 0), 1)
        return round(self.start + share * (self.end - self.start), 1)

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
    x: Axis
    y: Axis
    height: int
    width: int = WIDTH

    @classmethod
    def over(
        cls,
        xs: Iterable[float],
        ys: Iterable[float],
        height: int,
        top: int = 22,
        pad: float = 0.04,
        width: int = WIDTH,
    ) -> "Plot":
        x, y = Axis.over(xs, LEFT, width - RIGHT, pad), Axis.over(ys, height - 38, top)
        return cls(x, y, height, width)

    def points(self, xs: Iterable[float], ys: Iterable[float]) -> str:
        return " ".join(f"{self.x(x)},{self.y(y)}" for x, y in zip(xs, ys, strict=True))
