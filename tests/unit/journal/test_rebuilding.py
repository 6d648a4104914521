"""Only journal events change an audit."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from helpers import AdvisesAt, hack
from hypothesis import given, settings, strategies as st
from scripted import ScriptedTrainer, trained

from proxy_audit import Auditor, Labels, PatientOverseer, load
from proxy_audit.journal.json_lines import JournalReader
from proxy_audit.journal.label_file import add_labels, label_event
from proxy_audit.journal.state import AuditState, state_of
from proxy_audit.stats.detector import Detector
from proxy_audit.stats.estimator import IntervalEstimator


def results(state):
    phases = [(p.name, p.finding, p.advice, p.policies.hackability) for p in state.phases]
    counts = state.status, state.step, state.episode_count
    return state.finding, state.best, state.snapshots, state.final, phases, counts


def assert_rebuilding_gives(live):
    """Apply the journal's events one at a time to a new state, and compare it with the live one."""
    seen = []
    rebuilt = AuditState(live.run_dir, lambda _: seen, PatientOverseer(), {})
    for event in JournalReader(live.run_dir / "journal.jsonl"):
        seen.append(event)
        rebuilt.apply([event])
    assert results(rebuilt) == results(live)
    assert rebuilt.oversight.values == live.oversight.values


ACTIONS = st.one_of(
    st.tuples(st.sampled_from([1, 7, 150, 400]), st.sampled_from([0, 0, 5]), st.booleans()),
    st.sampled_from(["phase", "reopen", "crash", "stop"]),
)


@settings(max_examples=20)
@given(st.lists(ACTIONS, min_size=2, max_size=8), st.sampled_from([1.0, 0.3]), st.booleans())
def test_rebuilding_a_plain_loops_journal_gives_the_live_state(actions, labelled, grouped):
    proxy, true = hack()
    rng = np.random.default_rng(0)
    done = 0
    true[rng.random(900) > labelled] = np.nan
    options = {"run_dir": tempfile.mkdtemp(dir="."), "track": False, "verbose": 0}
    audit = Auditor(**options).__enter__()
    for action in actions:
        if action == "phase":
            audit.new_phase("next")
        elif action == "stop":
            audit.request_shutdown()
        elif action in ("reopen", "crash"):
            audit.__exit__(RuntimeError if action == "crash" else None)
            assert results(load(audit.run_dir)) == results(state_of(audit))
            audit = Auditor(**options).__enter__()
        else:
            count, lateness, with_parts = action
            numbers = done + np.arange(count)
            done += count
            rows = numbers % 900
            step = np.maximum(numbers - rng.integers(lateness + 1, size=count), 0)
            parts = {"bonus": proxy[rows]} if with_parts else None
            group = numbers // 2 if grouped else None
            audit.record(proxy[rows], true[rows], step=step, parts=parts, group=group)
    assert_rebuilding_gives(state_of(audit))
    audit.close()
    assert results(load(audit.run_dir)) == results(state_of(audit))


@pytest.mark.slow
@settings(max_examples=8)
@given(
    st.lists(st.sampled_from([30, 400, "phase", "labels"]), min_size=2, max_size=4),
    st.sampled_from(["warn", "rollback"]),
    st.sampled_from([{}, {"plays": True}, {"labels": Labels(share=0.5)}]),
)
def test_rebuilding_an_adapters_journal_gives_the_live_state(actions, on_advice, options):
    trainer = ScriptedTrainer(on_advice=on_advice, max_snapshots=8, **options)
    audit = trainer.learn(100)
    for action in actions:
        if action == "phase":
            audit.new_phase("next")
        elif action == "labels":
            asked = [e for e in JournalReader(audit.run_dir / "journal.jsonl") if "label_rate" in e]
            add_labels(audit.run_dir, [label_event(e, -e["step"] / 99, "table") for e in asked])
            trainer.learn(5)
        else:
            trainer.learn(action)
        assert results(load(audit.run_dir)) == results(state_of(audit))
    assert audit.episodes.equals(load(audit.run_dir).episodes)


def test_a_judges_late_answers_are_rebuilt_as_they_came():
    audit = trained(labels=Labels(lambda episode: episode.infos[0]["true_reward"], share=0.3))
    assert audit.finding.verdict == "hacking" and not Path(audit.run_dir, "labels.jsonl").exists()
    assert_rebuilding_gives(state_of(audit))


def test_reading_runs_no_statistics_and_no_overseer(monkeypatch):
    def read_everything():
        with monkeypatch.context() as patch:
            for owner, name in ((Detector, "update"), (Detector, "finding"), (AdvisesAt, "assess")):
                patch.setattr(owner, name, lambda *_: pytest.fail("Reading changed the audit."))
            patch.setattr(IntervalEstimator, "intervals", None)
            audit = trainer.auditor
            assert audit.finding.episodes == len(audit.episodes) == trainer.episodes
            assert results(state_of(audit)) == results(state_of(audit))
            assert (audit.run_id, audit.hackability.hackable, audit.advice) == (None, False, None)

    trainer = ScriptedTrainer(overseer=AdvisesAt(999))
    trainer.learn(70, read_everything)
