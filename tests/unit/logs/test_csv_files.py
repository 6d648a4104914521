import gc
import os
import weakref
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

from proxy_audit import AuditError
from proxy_audit.logs.formats import open_file
from proxy_audit.logs.formats.delimited import blocks, csv_file
from proxy_audit.logs.handles import Hints
from proxy_audit.logs.log import as_texts, cut_off_warning

PATH = Path("table.csv")


def opened(text, path=PATH, **hints):
    path.write_bytes(text.encode())
    return open_file(path, Hints(**hints))


def numbers(log, name):
    return log.numbers(log.read([name])[name]).tolist()


@pytest.fixture(params=[1, 12, 1000], ids="blocks of {}".format)
def any_block_size(request, monkeypatch):
    monkeypatch.setattr(blocks, "_CHARACTERS_PER_BLOCK", request.param)


@pytest.fixture
def passes(monkeypatch):
    """Return a list that gets the names of the columns of each pass over a file."""
    names = []

    def read_blocks(path, layout, wanted):
        names.append(wanted)
        return blocks.read_blocks(path, layout, wanted)

    monkeypatch.setattr(csv_file, "read_blocks", read_blocks)
    return names


def test_rows_keep_their_line_numbers_among_lines_that_are_no_rows(any_block_size):
    text = 'Title\na,b,note\n1,2,x\n\n3,4,"two\n\n# lines"\n,,\n# a,b,c\na,b,note\n5\n6,7, "y,z"\n'
    frame = opened(text, text_columns=["note"]).read(["a", "b", "note"])
    assert frame.index.tolist() == [3, 5, 11, 12]
    np.testing.assert_array_equal(frame[["a", "b"]], [[1, 2], [3, 4], [5, np.nan], [6, 7]])
    assert frame["note"].tolist() == ["x", "two\n\n# lines", "", "y,z"]


@pytest.mark.parametrize(
    ("rows", "lines"),
    [
        ("1,2\n\n3,4\n", [2, 4]),
        ("1,2,\n3,4,\n", [2, 3]),
        ('1,"x\n\n# ""y"", z"\n"3",4\n', [2, 5]),
    ],
)
def test_common_files_are_not_parsed_row_by_row(monkeypatch, rows, lines):
    monkeypatch.delattr(blocks._BlockReader, "_row_by_row")
    column = opened(f"a,b\n{rows}").read(["a"])["a"]
    assert column.to_dict() == dict(zip(lines, [1, 3], strict=True))


def test_a_column_may_change_its_kind_of_number_far_down(any_block_size):
    cells = ["1", "-2", "True", "no", "0.5", "NA", "", " 3 ", "1e3", "(4)", "9" * 20]
    log = opened("a,b\n" + "".join(f"{cell},0\n" for cell in cells))
    expected = [1, -2, 1, 0, 0.5, np.nan, np.nan, 3, 1000, -4, 1e20]
    np.testing.assert_array_equal(numbers(log, "a"), expected)


def test_numbers_come_back_exactly_as_they_were_saved():
    values = np.random.default_rng(0).lognormal(0, 20, 1000).tolist()
    assert numbers(opened("a\n" + "".join(f"{value!r}\n" for value in values)), "a") == values


def test_integers_flags_and_names_keep_their_spelling():
    frame = opened(f"a,b,c\n{2**62 + 1},True,yes\n7,False,maybe\n").read(["a", "b", "c"])
    texts = [as_texts(frame[name]) for name in frame]
    assert texts == [[str(2**62 + 1), "7"], ["True", "False"], ["yes", "maybe"]]


CELLS = ["1", "2.5", "", " ", "a", "b", "#", '"', '""', '"x,y"', ' "x,y"', '"p\nq"', '5" d', "\0"]
LINES = st.lists(st.sampled_from(CELLS), min_size=2, max_size=2) | st.lists(
    st.sampled_from(CELLS), max_size=3
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(LINES, max_size=5), st.sampled_from([1, 8, 1000]))
def test_arrow_and_python_find_the_same_cells(tmp_path_factory, lines, block_size):
    path = tmp_path_factory.getbasetemp() / "either.csv"
    text = "a,b\n" + "".join(",".join(cells) + "\n" for cells in lines)

    def outcome():
        csv_file._latest_file.cache_clear()
        log = opened(text, path, expected_columns=["a", "b"], text_columns=["a", "b"])
        try:
            return log.read(["a", "b"]).to_dict("index")
        except AuditError as error:
            return str(error)

    with mock.patch.object(blocks._BlockReader, "_at_once", return_value=None):
        expected = outcome()
    with mock.patch.object(blocks, "_CHARACTERS_PER_BLOCK", block_size):
        assert outcome() == expected


def test_the_decimal_mark_does_not_depend_on_the_columns_that_are_read(any_block_size):
    log = opened("a\tb\n" + "1.234\t1\n" * 30 + "2\t0,5\n")
    assert numbers(log, "a") == [1234] * 30 + [2]
    assert numbers(log, "b") == [1] * 30 + [0.5]


def test_a_setting_that_looks_like_a_decimal_comma_does_not_decide_the_mark():
    log = opened('layers,a\n"64,64",1.5\n"64,64",2.125\n')
    assert log.read(["layers", "a"])["a"].tolist() == [1.5, 2.125]


def test_a_mark_in_doubt_is_named_by_its_line(any_block_size):
    with pytest.raises(AuditError, match=r"line 32: '1\.234'"):
        numbers(opened("a;b\n" + "1;2\n" * 30 + "1.234;2\n"), "a")


def test_each_column_is_parsed_once_across_reads_and_opens(passes):
    log = opened("a,b,c\n1,2,3\n4,5,")
    log.read(["a", "b"])
    assert log.read(["c", "b"]).index.tolist() == [2, 3]
    assert numbers(open_file(PATH, Hints()), "a") == [1, 4]
    assert passes == [["a", "b"], ["c"]]


def test_every_log_of_a_cut_off_file_gets_one_warning():
    for log in (opened("a,b\n1,2\n3"), open_file(PATH, Hints())):
        log.read(["a"])
        log.read(["b"])
        assert log.warnings == [cut_off_warning(PATH)]


def test_changing_a_frame_does_not_change_the_next_read():
    log = opened("a,b\n1.5,2\n")
    frame = log.read(["a"])
    frame.loc[2, "a"] = 9
    assert numbers(log, "a") == [1.5]


def test_a_file_that_was_saved_again_is_read_again():
    top = "a,b\n" + "1,2\n" * 200
    assert numbers(opened(f"{top}3,4\n"), "a")[-1] == 3
    PATH.write_text(f"{top}5,6\n")
    os.utime(PATH, (0, 0))
    assert numbers(open_file(PATH, Hints()), "a")[-1] == 5


def test_rows_that_a_trainer_adds_between_two_reads_are_left_for_the_next_open():
    log = opened("a,b\n1,2\n3")
    assert numbers(log, "a") == [1]
    with PATH.open("a") as file:
        file.write(",4\n5,6\n")
    assert numbers(log, "b") == [2]
    assert numbers(open_file(PATH, Hints()), "b") == [2, 4, 6]


def test_a_file_that_loses_rows_between_two_reads_is_refused():
    log = opened("a,b\n1,2\n3,4\n")
    log.read(["a"])
    PATH.write_text("a,b\n1,2\n")
    with pytest.raises(AuditError, match=PATH.name):
        log.read(["b"])


def test_the_columns_of_a_large_file_go_with_its_log(monkeypatch):
    monkeypatch.setattr(csv_file, "_LARGEST_FILE_KEPT", 5)
    log = opened("a,b\n1,2\n3,4\n")
    column = weakref.ref(log.fetch(["a"])["a"].to_numpy().base)
    assert column() is not None
    del log
    gc.collect()
    assert column() is None


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_names_are_stripped_and_a_missing_one_is_empty(dtype):
    assert as_texts(pd.Series([" a", None, "b", "a"], dtype=dtype)) == ["a", "", "b", "a"]
