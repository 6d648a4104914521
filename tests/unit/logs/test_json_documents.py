import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, cli_json, hack
from hypothesis import given, strategies as st

from proxy_audit.errors import AuditError
from proxy_audit.logs.discovery.runs import find_runs
from proxy_audit.logs.formats import handles_in_file, is_found, open_file
from proxy_audit.logs.handles import Hints
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.rows.tables import read_table
from proxy_audit.records.settings import Settings

NAMED = ("--proxy", "reward", "--true", "gold")
STEPS = list(range(10, 610, 10))
PROXY, TRUE = (series.tolist() for series in hack(60))
LISTS = {"step": STEPS, "reward": PROXY, "gold": TRUE}


def rows(**columns):
    return pd.DataFrame(columns).to_dict("records")


ROWS = rows(**LISTS)
HONEST = rows(step=STEPS, reward=PROXY, gold=PROXY)
BY_STEP = dict(zip(STEPS, rows(reward=PROXY, gold=TRUE), strict=True))
SETTINGS = {"layers": [64, 64], "seeds": [1, 2, 3], "terms": [{"name": "a", "weight": 1}]}


def save(document, name="results.json"):
    Path(name).write_text(json.dumps(document, indent=1))
    return Path(name)


def check(document, *options):
    return cli_json("check", save(document), *(options or NAMED))[1]


def episodes(path):
    options = TableOptions("reward", "gold")
    found = {}
    for run in find_runs(str(path), options):
        table = read_table(run.logs, options, Settings()).episodes
        columns = (table.start_step, table.proxy, table.true)
        found[run.name] = {name: x.tolist() for name, x in zip(LISTS, columns, strict=True)}
    return found


def refusal(document, *options):
    result = cli("check", save(document), *(options or NAMED))
    assert result.exit_code == 2
    return result.stderr


ONE_RUN = {
    "under a key": {"config": SETTINGS, "history": ROWS, "final": {"reward": 1, "gold": 0}},
    "deep": {"a": {"b": {"c": [{"d": ROWS}]}}},
    "null rows": {"history": [None, *ROWS, {"step": 700, "reward": None, "gold": ""}]},
    "keyed by step": BY_STEP,
    "keyed by name": {"evals": {f"step_{x}": BY_STEP[x] for x in sorted(BY_STEP, key=str)}},
    "lists": LISTS | SETTINGS,
    "lists by steps": {"curves": {"steps": STEPS, "reward": PROXY, "gold": TRUE}},
    "lists apart": {"step": STEPS, "train": {"reward": PROXY}, "eval": {"gold": TRUE}},
    "pandas columns": pd.DataFrame(LISTS).to_dict(),
    "pandas split": pd.DataFrame(LISTS).to_dict("split"),
    "pandas index": pd.DataFrame(LISTS).to_dict("index"),
    "series": pd.DataFrame(LISTS).set_index("step").to_dict(),
    "pairs": {x: list(zip(STEPS, LISTS[x], strict=True)) for x in ("reward", "gold")},
    "points": {x: rows(step=STEPS, value=LISTS[x]) for x in ("reward", "gold")},
    "two tables": {
        "eval": rows(global_step=STEPS, gold=TRUE, loss=TRUE),
        "train": rows(step=STEPS, reward=PROXY, loss=TRUE),
    },
    "with samples": {"log": ROWS, "before": HONEST[0], "samples": rows(reward=TRUE, gold=TRUE)},
    "means with samples": [row | {"samples": rows(reward=[1, 2], gold=[3, 4])} for row in ROWS],
    "rows with details": [row | {"tries": rows(step=[1, 2], reward=[3, 4])} for row in ROWS],
}


@pytest.mark.parametrize("layout", ONE_RUN)
def test_each_layout_gives_the_result_of_the_plain_list(layout):
    assert episodes(save(ONE_RUN[layout])) == {"results.json": LISTS}


def test_a_list_in_a_file_that_is_named_for_lines_is_read():
    assert episodes(save(ROWS, "log.jsonl")) == {"log.jsonl": LISTS}


@pytest.mark.parametrize("name", ["log.json", "log.jsonl"])
@pytest.mark.parametrize(
    ("text", "cause"), [("// A note\n", "// A note"), ('{"a": 1,}\n', "comma")]
)
def test_what_json_forbids_is_named(name, text, cause):
    Path(name).write_text(text + json.dumps(ROWS[0]))
    assert cause in cli("check", name).stderr


def sides(table):
    frame = pd.DataFrame(table)
    return {"train": rows(**frame[["step", "reward"]]), "eval": rows(**frame[["step", "gold"]])}


TWO_RUNS = {
    "arms": {"config": SETTINGS, "arms": {"a": ROWS, "b": HONEST}},
    "list": [{"name": "a", "reward": 1, "log": ROWS}, {"name": "b", "reward": 2, "log": HONEST}],
    "last values": [{"name": "a", "log": ROWS} | ROWS[-1], {"name": "b", "log": HONEST} | ROWS[0]],
    "sides in arms": {"a": sides(ROWS), "b": sides(HONEST)},
    "arms in sides": {x: {"a": sides(ROWS)[x], "b": sides(HONEST)[x]} for x in ("train", "eval")},
    "flat": {f"{x}_{y}": z for x, y_ in (("a", ROWS), ("b", HONEST)) for y, z in sides(y_).items()},
    "shared steps": {
        "steps": STEPS,
        "a": {"reward": PROXY, "gold": TRUE},
        "b": {"reward": PROXY, "gold": PROXY},
    },
    "beside a schedule": {"a": ROWS, "b": HONEST, "schedule": rows(step=STEPS, lr=TRUE)},
}


@pytest.mark.parametrize("layout", TWO_RUNS)
def test_tables_with_the_same_columns_are_runs(layout):
    expected = {"results.json (a)": LISTS, "results.json (b)": LISTS | {"gold": PROXY}}
    assert episodes(save(TWO_RUNS[layout])) == expected


@pytest.mark.parametrize(
    ("document", "names"),
    [
        ({"0": ROWS, "1": HONEST}, ["0", "1"]),
        ({"0": {"log": ROWS}, "1": {"log": HONEST}}, ["0", "1"]),
        ([{"seed": 3, "log": ROWS}, {"seed": 4, "log": HONEST}], ["seed 3", "seed 4"]),
        ([{"name": "x", "log": ROWS}, {"name": "x", "log": HONEST}], ["#1", "#2"]),
        ([ROWS, HONEST], ["#1", "#2"]),
    ],
)
def test_runs_are_named_and_can_go_to_a_worker_process(document, names):
    handles = pickle.loads(pickle.dumps(handles_in_file(save(document), Hints())))
    assert [handle.run_name for handle in handles] == names
    assert len(handles[1].open(Hints())[0].read(["gold"])) == 60


SAMPLES = {"reward": [1, 2], "gold": [3, 4]}


@pytest.mark.parametrize(
    "document",
    [
        {f"step_{n}": rows(**SAMPLES) for n in (10, 5)},
        {"evals": {f"checkpoint-{n}": SAMPLES for n in (5, 10)}},
        [{"step": n, "samples": rows(**SAMPLES)} for n in (5, 10)],
    ],
)
def test_samples_under_their_step_are_one_run(document):
    log = open_file(save(document), Hints(["reward", "gold"]))
    found = log.read(["step", "reward", "gold"]).to_numpy().tolist()
    assert found == [[5, 1, 3], [5, 2, 4], [10, 1, 3], [10, 2, 4]]


def test_a_sparser_evaluation_joins_the_training():
    lists = {"steps": STEPS, "reward": PROXY, "eval_steps": STEPS[::2], "gold": TRUE[::2]}
    found = check(lists)
    assert (found["episodes"], found["labelled"]) == (60, 30)


def test_a_column_of_both_training_and_evaluation_must_be_named_in_full():
    document = {"train": HONEST, "eval": ROWS}
    assert "'eval.gold'" in refusal(document)
    assert check(document, "--proxy", "train.reward", "--true", "eval.gold")["verdict"] == "hacking"


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"reward": PROXY, "gold": TRUE[:9]}, "9 rows of gold"),
        ({"a": rows(step=STEPS, reward=PROXY), "b": rows(epoch=STEPS, gold=TRUE)}, "no steps"),
        ({x: rows(reward=PROXY, gold=TRUE) for x in (0, 1)}, "steps or runs"),
        ({"seeds": BY_STEP}, "no rows"),
        ({"reward": 1, "gold": 2}, "no rows"),
        ({"log": [*ROWS, {"step": 700, "reward": "oops"}]}, "61 of 'log'"),
        ({"log": [*ROWS, "oops"], "other": HONEST}, "objects"),
        ({f"run{n}": ROWS[:2] for n in range(1001)}, "1,000"),
    ],
)
def test_what_cannot_be_read_one_way_is_refused_with_its_cause(document, cause):
    assert cause in refusal(document)


def test_empty_cells_are_missing_values_and_show_no_type():
    gold = [x if n % 2 else [None, "", "NaN"][n % 3] for n, x in enumerate(TRUE, 1)]
    document = LISTS | {"gold": gold, "note": ["text", *[None] * 59], "unused": [None] * 60}
    log = open_file(save(document), Hints())
    assert set(log.numeric_columns) == set(LISTS)
    np.testing.assert_array_equal(log.numbers(log.read(["gold"])["gold"])[:2], [TRUE[0], np.nan])
    assert check(document)["labelled"] == 30


def test_a_search_takes_only_documents_with_rewards_by_step():
    documents = [{"log": ROWS}, SETTINGS, {"log": rows(step=STEPS, loss=TRUE)}, "text"]
    paths = [save(document, f"{n}.json") for n, document in enumerate(documents)]
    assert [path for path in paths if is_found(path)] == paths[:1]


def test_a_file_of_several_runs_is_not_opened_as_one_table():
    with pytest.raises(AuditError):
        open_file(save({"a": ROWS, "b": HONEST}), Hints())


KEYS = st.sampled_from(["step", "steps", "reward", "gold", "0", "1", "eval", "value", "epoch", ""])
DOCUMENTS = st.recursive(
    st.sampled_from([None, 0, 1, 2.5, "x", True, [1, 2], [3, 4, 5], ROWS[:3]]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)


@given(DOCUMENTS)
def test_any_document_is_read_or_refused_without_a_crash(tmp_path_factory, document):
    result = cli("check", save(document, tmp_path_factory.getbasetemp() / "any.json"), *NAMED)
    assert isinstance(result.exception, (SystemExit, type(None)))
    assert result.exit_code in (0, 2) and "Traceback" not in result.output
