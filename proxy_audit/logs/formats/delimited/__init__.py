"""This package reads CSV and its relatives, as trainers write them and spreadsheets save them.

A CSV file does not state its header line, its delimiter or its decimal mark, so this is the only
reader that has to work out a file's layout. Each step has a module:

- `layout.py` finds the header and the delimiter in the file's first lines.
- `blocks.py` cuts the rest into rows of cells, and drops the lines that are not data.
- `regular_rows.py` does that fast, wherever the lines allow it.
- `decimal_mark.py` decides whether the numbers have decimal points or decimal commas.
- `cells.py` turns the text of cells into numbers.
- `csv_file.py` puts whole columns together, and keeps them for the next read.
"""

from pathlib import Path

import pandas as pd

from proxy_audit.errors import AuditError
from proxy_audit.logs.formats import Format
from proxy_audit.logs.formats.delimited.csv_file import open_csv_file
from proxy_audit.logs.formats.delimited.layout import find_layout
from proxy_audit.logs.handles import Hints
from proxy_audit.logs.log import Log, cut_off_warning

_NOT_LOGS = {
    (".zip",): "an archive. Unpack it, or if it is a checkpoint, use `proxy-audit replay`",
    (".gz", ".bz2", ".xz", ".zst", ".tar"): "an archive. Unpack it first",
    (".pkl", ".pickle", ".pt", ".pth", ".npy"): (
        "not a log that is read: such files may be pickles, which could run code. Save its "
        "numbers as a table"
    ),
    (".xlsx", ".xls", ".ods"): "a spreadsheet. Save it as 'CSV UTF-8'",
    (".wandb",): "Weights & Biases' own file. Export the run's chart or history as CSV",
    (".db", ".sqlite"): "a database. For an MLflow run, give runs:/RUN_ID and --tracking-uri",
}
"""For files that are often mistaken for logs, this says what they are and what to do."""


class Delimited(Format):
    endings = (".csv", ".tsv", "progress.txt")

    def recognises(self, path: Path) -> bool:
        """Return True for any file. This format is tried last, as the fallback."""
        return True

    def read(self, path: Path, hints: Hints) -> Log:
        for suffixes, advice in _NOT_LOGS.items():
            if path.suffix.lower() in suffixes:
                raise AuditError(f"{path} is {advice}.")
        return read_csv(path, hints)


FORMAT = Delimited()


def read_csv(path: Path, hints: Hints) -> Log:
    """Open a CSV file as a log. Only its first lines are read until columns are fetched."""
    layout = find_layout(path, hints.expected_columns)
    file = open_csv_file(path, layout, hints)
    warnings: list[str] = []

    def fetch(names: list[str]) -> pd.DataFrame:
        frame = file.read(names)
        if file.is_cut_off and not warnings:
            warnings.append(cut_off_warning(path))
        return frame

    columns = [name for name in layout.names if name]
    return Log(path, "a table", columns, layout.numeric_columns, fetch, warnings, is_text=True)
