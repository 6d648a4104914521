"""A log that is held in memory, for the formats whose rows need not have the same columns."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from proxy_audit.logs.numbers import looks_numeric
from proxy_audit.logs.sheet import Log, Sheet, negated, positions, require_rows

Point = tuple[str, int, float]
"""A metric's name, a step and its value there."""


class LoadedLog(Log):
    def __init__(self, source: Path | str, format: str, unit: str = "line") -> None:
        self.source = source
        self.format = format
        self._unit = unit
        self.warnings: list[str] = []
        self._lines: list[object] = []
        self._columns: dict[str, tuple[list[int], list[object]]] = defaultdict(lambda: ([], []))
        """The rows that have a value, and those values."""

    def __len__(self) -> int:
        return len(self._lines)

    def add_row(self, line: object, cells: Mapping[str, object]) -> None:
        require_rows(self.source, (row := len(self._lines)) + 1)
        self._lines.append(line)
        for name, value in cells.items():
            rows, values = self._columns[name]
            rows.append(row)
            values.append(value)

    def add_points(self, points: Iterable[Point]) -> None:
        """In the order in which they were logged. Neighbours of one step share a row."""
        row: dict[str, object] = {}
        for name, step, value in points:
            if row and (row["step"] != step or (name in row and name != "step")):
                self.add_row(row["step"], row)
                row = {}
            row[name] = value
            row["step"] = step
        if row:
            self.add_row(row["step"], row)

    def names(self, expected: Sequence[str]) -> dict[str, bool]:
        return {name: looks_numeric(str(x[-1])) for name, (_, x) in self._columns.items()}

    def sheet(self, required: Sequence[str], optional: Sequence[str] = ()) -> Sheet:
        header = list(self._columns)
        columns = {}
        for name, index in positions(self.source, header, required, optional).items():
            columns[name] = cells = [""] * len(self._lines)
            for row, value in zip(*self._columns[header[index]], strict=True):
                cells[row] = "" if value is None else str(value)
        minus = negated(columns, header)
        return Sheet(self.source, columns, self._lines, minus, None, self._unit, self.warnings)
