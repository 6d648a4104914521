import os
import time
from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import (
    Dial,
    Walk,
    audited,
    cli,
    cli_json,
    dial_model,
    filled_queue,
    same_weights,
    small_model,
)
from mlflow import MlflowClient

from proxy_audit import AuditError, Labels, gate, load
from proxy_audit.report.summarising import summarise
from proxy_audit.stats.inversion import inversion_warning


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
    assert record.finding.verdict == "hacking" and record.hackability.hackable
    assert record.finding.warnings == (inversion_warning(record.finding.inverted_at),)
    assert summarise(record).headline in (audit.run_dir / "report.html").read_text()
    assert MlflowClient(store).get_run(audit.run_id).data.tags["proxy_audit.verdict"] == "hacking"
    assert gate(
        audit.run_id, "m", Dial, "best", minimum=-0.5, tracking_uri=store, true_reward="true_reward"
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
    for name, text in zip([b, "nobody", d], result["refused"], strict=True):
        assert repr(name) in text
    (refusal,) = send([(c, 4)])[1]["refused"]
    assert repr(c) in refusal and "--overwrite" in refusal
    assert send([(c, 4)], "--overwrite")[0] == 0
    assert load(run_dir).episodes.set_index("id").true_return.dropna().to_dict() == {a: 1, c: 4}


def test_a_bad_budget_or_an_eval_env_with_no_judge_is_refused():
    for budget in ({}, {"share": 2}, {"share": 0.1, "count": 5}):
        with pytest.raises(AuditError, match="share"):
            Labels(**budget)
    with pytest.raises(AuditError, match=r"Labels\(judge\)"):
        audited(small_model(), 100, true_reward=Labels(count=5), eval_env=Walk)
