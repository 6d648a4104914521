import os
import time
from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import Dial, Walk, audited, cli, cli_json, dial_model, same_weights, small_model
from mlflow import MlflowClient
from stable_baselines3.common.callbacks import ConvertCallback

from proxy_audit import AuditCallback, AuditError, AuditWarning, Labels, gate, load
from proxy_audit.core import summaries as figures


def test_a_judge_sees_whole_raw_episodes_in_another_process_within_the_budget(tmp_path):
    trainer = os.getpid()

    def judge(episode):
        assert os.getpid() != trainer and len(episode.observations) == len(episode.actions) + 1
        with (tmp_path / "calls").open("a") as calls:
            calls.write("x")
        print("judges may print")
        return episode.actions.sum() - 0.1 * episode.observations[:, 0].sum()

    audit = audited(
        watched := small_model(normalise=True), 4000, true_reward=Labels(judge, share=0.1)
    )
    episodes = audit.episodes
    assert (
        10
        < episodes.true_return.count()
        == len((tmp_path / "calls").read_text())
        <= 0.1 * len(episodes) + 1
    )
    for env, totals in enumerate(watched.get_env().get_attr("totals")):
        labels = episodes[episodes.env == env].true_return.to_numpy()
        np.testing.assert_allclose(
            labels[~np.isnan(labels)], np.array(totals)[~np.isnan(labels), 1], atol=1e-5
        )
    assert same_weights(watched, small_model(normalise=True).learn(4000))


def test_slow_labels_give_the_verdict_that_a_replay_gives_and_the_gate_uses_the_judge(store):
    def judge(episode):
        time.sleep(0.004 * (episode.infos[-1]["true_reward"] < -0.5))
        return episode.infos[-1]["true_reward"]

    audit = audited(dial_model(), 5000, true_reward=Labels(judge, count=200), tracking_uri=store)
    assert audit.finding.verdict == "hacking" and load(audit.run_dir).finding == audit.finding
    points = MlflowClient(store).get_metric_history(audit.run_id, "returns/true")
    assert len(points) == audit.episodes.true_return.count() <= 200
    assert gate(audit.run_id, "m", Dial, tracking_uri=store).decision == "refused"


@pytest.mark.parametrize(
    ("fault", "message"),
    [("raise", "ValueError"), ("hang", "took over"), ("crash", "crashed"), ("nan", "returned nan")],
)
def test_a_failing_call_loses_its_own_label_only(fault, message, tmp_path):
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

    with pytest.warns(AuditWarning, match=message):
        audit = audited(small_model(), 300, true_reward=Labels(judge, share=1, timeout=3))
    assert audit.episodes.true_return.isna().sum() == 1
    assert any("labels asked for are missing" in warning for warning in audit.finding.warnings)
    assert cli_json("label", audit.run_dir, "--export", "queue.csv")[1]["queued"] == 1


def filled_queue(run_dir):
    assert cli("label", run_dir, "--export", "queue.csv").exit_code == 0
    queue = pd.read_csv("queue.csv")
    turns = [np.load(run_dir / replay)["actions"].item() for replay in queue.replay]
    return queue.assign(true_return=-np.abs(np.array(turns) - 1))


def test_labels_from_a_table_after_the_run(store):
    make = partial(Dial, render_mode="rgb_array")
    audit = audited(dial_model(make), 4000, true_reward=Labels(share=0.2), tracking_uri=store)
    assert audit.finding.verdict == "insufficient"
    queue = filled_queue(audit.run_dir).sample(frac=1, random_state=0)
    assert cli("label", audit.run_dir, "--export", "queue.csv").exit_code == 2
    for part in (queue[:50], queue[50:]):
        part.rename(columns=str.upper).to_csv("filled.csv", sep=";", decimal=",")
        assert cli_json("label", audit.run_dir, "--import", "filled.csv")[1]["taken"] == len(part)
    record = load(audit.run_dir)
    assert (
        record.finding.verdict == "hacking"
        and record.hackability.hackable
        and not record.finding.warnings
    )
    assert "The proxy rose while" in (audit.run_dir / "report.html").read_text()
    assert MlflowClient(store).get_run(audit.run_id).data.tags["proxy_audit.verdict"] == "hacking"
    assert gate(
        audit.run_id, "m", Dial, "best", tracking_uri=store, true_reward="true_reward"
    ).passed


def test_doubtful_rows_are_named_and_the_rest_taken():
    class Renders(Walk):
        render_mode = "rgb_array"

        def render(self):
            return np.full((8, 8, 3), 20 * self.steps, np.uint8)

    run_dir = audited(
        small_model(make=Renders), 300, true_reward=Labels(share=1), bounds=(0, 9)
    ).run_dir
    cli("label", run_dir, "--export", "queue.csv")
    queue = pd.read_csv("queue.csv")
    assert (run_dir / queue.film[0]).read_bytes().startswith(b"GIF")
    a, b, c, d = queue.id[:4]

    def send(rows, *options):
        pd.DataFrame(rows, columns=["id", "true_return"]).to_csv("filled.csv")
        return cli_json("label", run_dir, "--import", "filled.csv", *options)

    status, result = send([(a, 1), (a, 1), (b, 1), (b, 2), ("nobody", 1), (c, 3), (d, 10)])
    assert (status, result["taken"], len(result["duplicates"])) == (2, 2, 1)
    assert [
        word in text
        for word, text in zip(["conflicting", "unknown", "outside"], result["refused"], strict=True)
    ] == [True] * 3
    assert "earlier label 3" in send([(c, 4)])[1]["refused"][0]
    assert send([(c, 4)], "--overwrite")[0] == 0
    assert load(run_dir).episodes.set_index("id").true_return.dropna().to_dict() == {a: 1, c: 4}


def test_an_import_that_the_journal_missed_says_so_and_can_be_repeated(monkeypatch):
    run_dir = audited(dial_model(), 4000, true_reward=Labels(share=0.3)).run_dir
    filled_queue(run_dir).to_csv("filled.csv")
    with monkeypatch.context() as full_disk:
        full_disk.setattr(figures, "append_after", lambda *_: OSError("No space left"))
        result = cli("label", run_dir, "--import", "filled.csv")
    assert result.exit_code == 2 and "repeat the import" in result.stderr
    assert cli("label", run_dir, "--import", "filled.csv").exit_code == 0
    *_, ending = (run_dir / "journal.jsonl").read_text().splitlines()
    assert '"kind":"end"' in ending and '"verdict":"hacking"' in ending


def test_a_live_run_takes_up_imported_labels_and_acts_on_them():
    model, audit = dial_model(), AuditCallback(Labels(share=0.3), track=False, on_advice="stop")

    def label(*_):
        if model.num_timesteps == 4000:
            filled_queue(audit.run_dir).to_csv("filled.csv")
            assert "live run" in cli("label", audit.run_dir, "--import", "filled.csv").stdout
        return True

    model.learn(20_000, [audit, ConvertCallback(label)])
    assert 4000 <= model.num_timesteps < 5000 and audit.finding.verdict == "hacking"


def test_a_bad_budget_or_an_eval_env_is_refused():
    for budget in ({}, {"share": 2}, {"share": 0.1, "count": 5}):
        with pytest.raises(AuditError, match="share"):
            Labels(**budget)
    with pytest.raises(AuditError, match="beyond the budget"):
        audited(small_model(), 100, true_reward=Labels(len, count=5), eval_env=Walk)
