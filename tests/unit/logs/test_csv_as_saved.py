"""A CSV or monitor file gives the same episodes however a person or a spreadsheet has saved it."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from proxy_audit.logs.discovery.runs import find_runs
from proxy_audit.logs.formats import open_file
from proxy_audit.logs.formats.delimited import blocks
from proxy_audit.logs.handles import Hints
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.rows.monitors import UNKNOWN_STARTS
from proxy_audit.logs.rows.tables import read_table
from proxy_audit.records.settings import Settings

ROWS = 30
RNG = np.random.default_rng(0)
PROXY = RNG.normal(0, 2000, 2 * ROWS).round(2)
TRUE = np.where(np.arange(2 * ROWS) % 7 == 3, np.nan, RNG.random(2 * ROWS).round(3))


def through_a_spreadsheet(text, **dialect):
    rows = list(csv.reader(io.StringIO(text)))
    width = max(map(len, rows))
    saved = io.StringIO()
    csv.writer(saved, **dialect).writerows(row + [""] * (width - len(row)) for row in rows)
    return saved.getvalue()


def with_header_again(text):
    lines = text.splitlines(keepends=True)
    return "".join([*lines[:-5], *lines[:-ROWS], *lines[-5:]])


SAVED = {
    "as written": lambda text: text,
    "tabs": lambda text: through_a_spreadsheet(text, delimiter="\t"),
    "decimal commas": lambda text: through_a_spreadsheet(text, delimiter=";").replace(".", ","),
    "all in quotes": lambda text: through_a_spreadsheet(text, quoting=csv.QUOTE_ALL),
    "capitals": str.upper,
    "spaces": lambda text: text.replace(",", " , "),
    "byte order mark": lambda text: f"\ufeff{text}",
    "doubled line ends": lambda text: text.replace("\n", "\r\r\n"),
    "rows of empty cells": lambda text: text.replace("\n", "\n,,,\n"),
    "a separator after each row": lambda text: text.replace("\n", ",\n"),
    "a line for Excel": lambda text: f"sep=,\n{text}",
    "a title": lambda text: f"Hopper, second try\n\n{text}",
    "a wordy title": lambda text: f"PPO, Hopper, new reward, long run, no noise, final\n{text}",
    "the header again": with_header_again,
    "no last line break": str.rstrip,
    "a cut-off last line": lambda text: f"{text}12",
    "NA for empty": lambda text: text.replace(",\n", ",NA\n"),
}


@pytest.fixture(params=SAVED)
def save(request, monkeypatch):
    monkeypatch.setattr(blocks, "_CHARACTERS_PER_BLOCK", 200)
    return lambda name, text: Path(name).write_bytes(SAVED[request.param](text).encode())


def table_at(path, **columns):
    options = TableOptions(**columns)
    (run,) = find_runs(path, options)
    return read_table(run.logs, options, Settings())


def monitor_text(rows, began):
    table = pd.DataFrame({"r": PROXY[rows], "l": 10, "t": np.arange(ROWS) / 4, "gold": TRUE[rows]})
    return f'#{{"t_start": {began}, "env_id": "Hopper-v4"}}\n{table.to_csv(index=False)}'


def test_a_table(save):
    table = pd.DataFrame({"step": 5 * np.arange(ROWS), "score": PROXY[:ROWS], "gold": TRUE[:ROWS]})
    save("table.csv", table.to_csv(index=False))
    episodes = table_at("table.csv", proxy="score", true="gold").episodes
    read = np.column_stack([episodes.start_step, episodes.proxy, episodes.true])
    np.testing.assert_array_equal(read, table)
    # With no flags, no name helps to find the header.
    columns = open_file(Path("table.csv"), Hints()).columns
    assert [name.lower() for name in columns] == list(table.columns)


def test_monitor_files_of_two_trainings(save):
    save("0.monitor.csv", monitor_text(slice(ROWS, None), began=1700000008.25))
    save("1.monitor.csv", monitor_text(slice(ROWS), began=1700000000.75))
    episodes = table_at(".", proxy="r", true="gold").episodes
    np.testing.assert_array_equal(episodes.proxy, PROXY)
    np.testing.assert_array_equal(episodes.true, TRUE)
    np.testing.assert_array_equal(episodes.start_step, 10 * np.arange(2 * ROWS))


def test_monitor_files_that_cannot_be_put_in_order_of_time_get_a_warning():
    Path("0.monitor.csv").write_text(monitor_text(slice(ROWS), 0).partition("\n")[2])
    Path("1.monitor.csv").write_text(monitor_text(slice(ROWS, None), 100))
    assert UNKNOWN_STARTS in table_at(".", proxy="r", true="gold").warnings


@pytest.mark.parametrize("prose", ["a; b; c; d; e; f", "| a | b | c | d |", "So:\na, b, c, d, e\n"])
def test_prose_in_a_cell_is_not_taken_for_the_header(prose):
    pd.DataFrame({"score": [1, 2], "gold": [3, 4], "text": prose}).to_csv("t.csv", index=False)
    assert open_file(Path("t.csv"), Hints()).columns == ["score", "gold", "text"]
