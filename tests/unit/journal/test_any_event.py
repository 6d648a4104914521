"""These tests check that no event can make a journal unreadable."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, hack
from hypothesis import given, strategies as st
from scripted import recorded, trained

from proxy_audit import AuditError, Auditor, AuditWarning, Values, load
from proxy_audit.journal.encoding import encode
from proxy_audit.journal.events import EVENT
from proxy_audit.journal.json_lines import LONGEST_LINE
from proxy_audit.journal.recorder import Recorder
from proxy_audit.records.settings import Settings
from proxy_audit.records.validation import LONGEST_TEXT

HUGE = "A" * (5 << 20)
SURROGATE = "caf\udce9"
EPISODE = {"kind": "episode", "id": "a", "step": 1, "start_step": 0}


def auditor():
    return Auditor(run_dir="run", track=False, verbose=0)


def longest_line():
    return max(map(len, Path("run/journal.jsonl").read_bytes().splitlines()))


def test_a_huge_phase_name_is_refused_and_changes_nothing():
    with auditor() as audit:
        audit.record([1, 2], [1, 2], step=0)
        before = Path("run/journal.jsonl").read_bytes()
        with pytest.raises(AuditError, match="10,000"):
            audit.new_phase(HUGE)
        assert Path("run/journal.jsonl").read_bytes() == before
        audit.new_phase(SURROGATE)
        audit.record(3, 3, step=1)
    loaded = load("run")
    assert [phase.name for phase in loaded.phases] == [None, r"caf\udce9"]
    assert (loaded.episode_count, loaded.finding) == (3, audit.finding)


@pytest.mark.parametrize("reason", [HUGE, SURROGATE], ids=["huge", "surrogate"])
def test_a_request_to_stop_is_obeyed_whatever_its_reason(reason):
    with auditor() as audit:
        audit.request_shutdown(reason)
        advice = audit.record(1, 1, step=0)
    assert advice.is_from_person and load("run").advice == advice
    assert longest_line() < LONGEST_TEXT


def test_the_command_stops_a_run_for_a_reason_that_is_not_utf8():
    with auditor():
        assert cli("stop", "run", "--reason", SURROGATE).exit_code == 0


class Wordy:
    """This overseer raises a huge exception once, and then advises with a huge reason."""

    def reset(self):
        self.has_raised = False

    def assess(self, episodes, finding):
        if not self.has_raised:
            self.has_raised = True
            raise RuntimeError(f"the start {HUGE}{SURROGATE} the end")
        return Values(0, 1, HUGE)


def test_a_huge_exception_keeps_both_its_ends_and_is_told_once():
    with pytest.warns(AuditWarning) as told:
        audit = trained(200, overseer=Wordy(), run_dir="run", on_advice="stop")
    (note,) = [note for note in load("run").notes if "the start" in note]
    assert "the end" in note and [str(each.message) for each in told].count(note) == 1
    assert load("run").advice == audit.advice and longest_line() < 2 * LONGEST_TEXT


def test_long_names_of_parts_that_differ_only_in_the_middle_stay_apart():
    parts = {f"{HUGE}{middle}{HUGE}": middle for middle in (1, 2)}
    event = EPISODE | {"proxy_return": 3, "true_return": 1, "parts": parts}
    assert list(encode(event).event["parts"].values()) == [1, 2]


def test_a_value_that_no_reader_takes_is_left_out_with_a_warning_and_the_rest_is_kept():
    recorder = Recorder(Path("run"), Settings(), {}, None)
    parts = {"good": np.float32(1), "huge": 1e200}
    with recorder.opened(), pytest.warns(AuditWarning) as told:
        recorder.add("start", step=0, time=0, envs=0, reset=True, seed="random")
        recorder.extend([EPISODE | {"proxy_return": 1, "true_return": 1, "parts": parts}])
        recorder.extend([EPISODE | {"proxy_return": 1e200, "true_return": 1}])
    assert len(told) == 3
    assert [episode["parts"] for episode in recorded("run", "episode")] == [{"good": 1}]
    assert load("run").last_start == recorder.state.last_start
    assert load("run").episode_count == recorder.state.episode_count == 1


_ODD_TEXT = st.text(st.characters(categories=["Cs", "Cc", "Lu"]), max_size=3)
_ODD_VALUE = st.recursive(
    _ODD_TEXT | st.floats() | st.integers() | st.none() | st.just("\0" * 20_000),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_ODD_TEXT, inner, max_size=2),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def one_of_each_kind(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("run")
    journal = trained(plays=True, on_advice="rollback", run_dir=run_dir).run_dir / "journal.jsonl"
    events = map(json.loads, journal.read_bytes().splitlines())
    return list({event["kind"]: event for event in events}.values())


@given(value=_ODD_VALUE)
def test_any_value_in_any_field_gives_a_line_that_reads_back_as_stored(one_of_each_kind, value):
    for event in one_of_each_kind:
        for field in event.keys() - {"kind"}:
            stored = encode(event | {field: value})
            if stored.event is None:
                assert stored.fault and not stored.line
            else:
                assert EVENT.validator.validate_json(stored.line)["kind"] == event["kind"]
                assert stored.line.count(b"\n") == 1


@pytest.mark.parametrize("torn_tail", ["", '{"kind":"note","text":"' + HUGE], ids=["whole", "torn"])
def test_a_journal_in_which_a_release_wrote_a_huge_line_opens_whole_and_goes_on(torn_tail):
    with auditor() as audit:
        audit.record(*hack(), step=np.arange(900))
    phase = json.dumps({"kind": "phase", "name": HUGE, "step": 900}, separators=(",", ":"))
    with Path("run/journal.jsonl").open("a") as journal:
        journal.write(f"{phase}\n{torn_tail}")
    assert longest_line() > LONGEST_LINE
    assert load("run").phase.name == HUGE
    with auditor() as audit:
        audit.record(1, 1, step=901)
    assert [phase.episode_count for phase in load("run").phases] == [900, 1]
    assert cli("check", "run").exit_code == 1
