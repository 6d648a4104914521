import os
import re
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, cli_json, filled_queue
from scripted import LENGTH, ScriptedTrainer, recorded, trained

from proxy_audit import AuditWarning, Labels, RecordedEpisode, load
from proxy_audit.journal.json_lines import JournalReader, JournalWriter
from proxy_audit.journal.recorder import Recorder
from proxy_audit.labelling.collector import LabelCollector
from proxy_audit.labelling.judge import JudgeProcess
from proxy_audit.records.settings import Settings


def chosen_for_labels(count, episodes, seed, has_fresh_episodes=False):
    """Return the numbers of the episodes that get a label, in a run of a known length."""
    recorder = Recorder(Path("run"), Settings(), {}, None)
    collector = LabelCollector(Labels(count=count), recorder, seed)
    collector.start(episodes * LENGTH, has_fresh_episodes)
    return [number for number in range(episodes) if collector.choose(number * LENGTH, LENGTH)]


def test_labels_by_count_are_spread_evenly_and_use_up_the_budget():
    runs = [chosen_for_labels(count=100, episodes=1000, seed=seed) for seed in range(50)]
    assert {len(chosen) for chosen in runs} == {100}
    in_each_tenth = np.bincount(np.concatenate(runs) // 100)
    # Each tenth of the run expects 500 labels over all seeds, with a standard deviation of 20.
    assert in_each_tenth.tolist() == pytest.approx([500] * 10, abs=70)


@pytest.mark.parametrize(("count", "for_training"), [(200, 150), (99, 99)])
def test_only_a_large_count_keeps_labels_back_for_fresh_episodes(count, for_training):
    assert len(chosen_for_labels(count, 1000, seed=0, has_fresh_episodes=True)) == for_training


def test_a_count_holds_for_the_whole_audit_and_its_rates_are_on_record():
    first = trained(200, labels=Labels(count=20), run_dir="run").episodes
    assert first.label_rate.notna().sum() == 20
    both = trained(100, labels=Labels(count=30), run_dir="run").episodes
    assert both.label_rate.notna().sum() == 30


@pytest.mark.parametrize(
    ("fault", "quoted"),
    [("raise", "ValueError"), ("hang", "1 s.*`timeout`"), ("crash", "crash"), ("nan", "nan")],
)
@pytest.mark.slow
def test_a_failing_call_loses_its_own_label_only(fault, quoted, tmp_path):
    def judge(episode):
        if not (tmp_path / "failed").exists():
            (tmp_path / "failed").touch()
            return {
                "raise": partial(int, "x"),
                "hang": partial(time.sleep, 99),
                "crash": partial(os._exit, 1),
                "nan": partial(float, "nan"),
            }[fault]()
        return 1

    with pytest.warns(AuditWarning, match=f"env0_step0.*{quoted}"):
        audit = trained(20, labels=Labels(judge, share=1, timeout=1))
    assert audit.episodes.true_return.isna().sum() == 1
    counts = [re.findall(r"\d+", warning) for warning in audit.finding.warnings]
    assert ["1", "20"] in counts  # One warning says how many of the labels are missing.
    assert cli_json("label", audit.run_dir, "--export", "queue.csv")[1]["queued"] == 1


class Loaded:
    """This value runs `call` where it is unpickled, as importing its module would."""

    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call[0], self.call[1:]


@pytest.mark.slow
def test_loading_an_episode_neither_uses_up_the_timeout_nor_harms_the_next_one():
    infos = {"slow": Loaded(time.sleep, 1.5), "broken": Loaded(int, "x"), "plain": None}
    with closing(JudgeProcess(lambda episode: 7, 1)) as judge:
        for name, value in infos.items():
            judge.ask(name, RecordedEpisode([], [], [], [{"value": value}], False))
        results = dict(judge.answers.get(timeout=120) for _ in infos)
    assert [results[name].value for name in infos] == [7, None, 7]
    assert "ValueError" in results["broken"].problem and not results["broken"].timed_out


def test_a_judge_that_cannot_be_unpickled_is_named_with_the_cause():
    with pytest.warns(AuditWarning, match="ModuleNotFoundError.*not_installed"):
        trained(2, labels=Labels(partial(max, Loaded(__import__, "not_installed")), share=1))


def test_an_import_that_the_journal_missed_says_so_and_can_be_repeated(monkeypatch):
    def disk_full_for_the_journal(writer, drain=JournalWriter._drain):
        if writer._path.name == "journal.jsonl":
            raise OSError("No space left")
        drain(writer)

    run_dir = trained(labels=Labels(share=0.3)).run_dir
    filled_queue(run_dir).to_csv("filled.csv")
    with monkeypatch.context() as full_disk:
        full_disk.setattr(JournalWriter, "_drain", disk_full_for_the_journal)
        result = cli("label", run_dir, "--import", "filled.csv")
    assert result.exit_code == 2 and "No space left" in " ".join(result.stderr.split())
    assert recorded(run_dir, "label") == []
    assert load(run_dir).finding.verdict == "hacking"
    assert cli("label", run_dir, "--import", "filled.csv").exit_code == 0
    *_, ending = JournalReader(run_dir / "journal.jsonl")
    assert (ending["kind"], ending["verdict"]) == ("end", "hacking")

    finding = load(run_dir).finding
    (run_dir / "labels.jsonl").unlink()
    assert load(run_dir).finding == finding  # The journal alone is the record.


def test_an_import_deletes_nothing():
    run_dir = trained(200, labels=Labels(share=0.3)).run_dir
    copy = run_dir / "snapshots" / "0001-step-128-keep"
    copy.mkdir()
    filled_queue(run_dir).to_csv("filled.csv")
    assert cli("label", run_dir, "--import", "filled.csv").exit_code == 0 and copy.exists()


def test_a_damaged_file_of_labels_does_not_stop_the_reviews():
    trainer = ScriptedTrainer(labels=Labels(share=0.3))
    with pytest.warns(AuditWarning, match=r"labels\.jsonl"):
        audit = trainer.learn(
            200, lambda: (trainer.auditor.run_dir / "labels.jsonl").write_text("x\n")
        )
    assert {"kind": "review", "final": True} in recorded(audit.run_dir, "review")


def test_a_live_run_takes_up_imported_labels_and_acts_on_them():
    trainer = ScriptedTrainer(labels=Labels(share=0.3), on_advice="stop")

    def label():
        if trainer.episodes == 900:
            filled_queue(trainer.auditor.run_dir).to_csv("filled.csv")
            assert cli("label", trainer.auditor.run_dir, "--import", "filled.csv").exit_code == 0
            assert recorded(trainer.auditor.run_dir, "label") == []  # Only the run may write there.

    audit = trainer.learn(2000, label)
    assert 900 <= trainer.episodes < 1000 and audit.finding.verdict == "hacking"


def test_a_spreadsheets_rows_of_units_and_totals_are_not_taken_for_ids():
    run_dir = trained(100, labels=Labels(count=10)).run_dir
    header, *rows = filled_queue(run_dir)[["id", "true_return"]].to_csv(index=False).splitlines()
    Path("filled.csv").write_text("\n".join([header, "episode,points", *rows, "Total,-12.5"]))
    status, result = cli_json("label", run_dir, "--import", "filled.csv")
    assert (status, result["taken"], len(result["skipped"])) == (0, len(rows), 2)
