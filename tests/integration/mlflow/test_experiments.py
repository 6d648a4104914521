"""These tests give `check` the experiments of a real MLflow server."""

import gzip
import pickle
import shlex
import tempfile
import uuid
from pathlib import Path

import pytest
from helpers import cli, cli_json, free_port, hack
from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from scripted import trained

from proxy_audit.logs.discovery.tracked import tracked_runs
from proxy_audit.logs.from_mlflow import search

PROXY, TRUE = hack(40)


class Experiment:
    """This is a new experiment on a server."""

    def __init__(self, server):
        self.server = server
        self.client = MlflowClient(server)
        self.name = f"my rewards/{uuid.uuid4().hex}"
        self.id = self.client.create_experiment(self.name)
        self.uri = f"experiments:/{self.name}"
        self._started = 0

    def run(self, true=PROXY, status="FINISHED", parent=None, **params):
        tags = {"mlflow.parentRunId": parent} if parent else {}
        self._started += 1
        run_id = self.client.create_run(self.id, self._started, tags, "same name").info.run_id
        series = {"proxy_return": PROXY[: len(true)], "true_return": true}
        metrics = [
            Metric(name, value, step, step)
            for name, values in series.items()
            for step, value in enumerate(values)
        ]
        self.client.log_batch(run_id, metrics, [Param(*each) for each in params.items()])
        self.client.update_run(run_id, status)
        return run_id

    def found(self, query=""):
        return [run.problem or run.path.name for run in tracked_runs(self.uri + query, self.server)]

    def check(self, *arguments):
        return cli_json("check", *arguments, "--tracking-uri", self.server)


@pytest.fixture
def experiment(server):
    return Experiment(server)


def test_each_training_of_an_experiment_gets_its_outcome(experiment, monkeypatch):
    monkeypatch.setattr(search, "PAGE_SIZE", 2)
    parent = experiment.run([])
    expected = {
        experiment.run(TRUE, parent=parent): "hacked",
        experiment.run([], "FAILED"): "unreadable",
        experiment.run(status="FAILED"): "interrupted",
        experiment.run(status="RUNNING"): "unfinished",
        experiment.run(): "aligned",
    }
    experiment.client.delete_run(experiment.run(TRUE))
    for uri in (experiment.uri, f"experiments:/{experiment.id}"):
        status, data = experiment.check(uri)
        rows = [(run["path"].split()[0], run["outcome"]) for run in data["runs"]]
        assert status == 1
        assert rows == [(f"runs:/{run_id}", outcome) for run_id, outcome in expected.items()]


def test_a_parent_counts_only_if_it_trained_and_passes_its_params_down(experiment):
    summary = experiment.run([0.5], reward="dense")
    middle = experiment.run([], parent=summary)
    child = experiment.run(parent=middle)
    own_reward = experiment.run(parent=middle, reward="sparse")
    trained_too = experiment.run()
    experiment.client.delete_run(experiment.run(parent=trained_too))
    experiment.client.delete_run(experiment.run(parent=experiment.run([])))
    assert experiment.found() == [child, own_reward, trained_too]
    assert experiment.found("?params.reward=dense") == [child]


def test_conditions_are_matched_as_plain_text(experiment):
    odd = 'it\'s "100%" `a` = 1e+5'
    first = experiment.run(reward=odd, seed="1")
    second = experiment.run(reward="a&b?", seed="1")
    third = experiment.run(reward="a&b?", seed="2")
    experiment.client.set_tag(third, "my team", "red")
    assert experiment.found(f"?params.reward={odd}") == [first]
    assert experiment.found("?params.reward=a%26b?&params.seed=1") == [second]
    assert experiment.found("?params.seed=1&params.seed=2") == [first, second, third]
    assert experiment.found("?tags.my team=red") == [third]


def test_a_wrong_address_is_refused_with_what_there_is(experiment):
    experiment.run(reward="dense")
    shown = {
        f"{experiment.uri}?params.reward=Dense": "'dense'",
        f"{experiment.uri}?params.rewrad=dense": "'params.reward'",
        f"{experiment.uri}?reward=dense": "params.KEY=VALUE",
        f"{experiment.uri}?": "params.KEY=VALUE",
        "experiments:/": "experiments:/NAME",
        "experiments:/nothing": "'nothing'",
        "experiments:/987654": "'987654'",
    }
    for uri, text in shown.items():
        result = cli("check", uri, "--tracking-uri", experiment.server)
        assert result.exit_code == 2 and text in result.stderr, result.output
    experiment.client.delete_experiment(experiment.id)
    assert "deleted" in experiment.found()[0]


def test_too_many_runs_are_refused(experiment, monkeypatch):
    monkeypatch.setattr(search, "MOST_RUNS", 1)
    experiment.run()
    experiment.run()
    [run] = tracked_runs(experiment.uri, experiment.server)
    assert run.problem


def test_a_server_that_is_down_is_named():
    uri = f"http://127.0.0.1:{free_port()}"
    result = cli("check", "experiments:/any", "--tracking-uri", uri)
    assert result.exit_code == 2 and uri in result.stderr


def test_an_experiment_with_several_rewards_leads_to_compare(experiment):
    runs = {
        reward: [experiment.run(reward_fn=reward, seed=seed) for seed in "01"]
        for reward in ("dense", "goal&time")
    }
    printed = cli("check", experiment.uri, "--tracking-uri", experiment.server).stdout
    words = shlex.split(printed.replace("\\\n", "").splitlines()[-1])
    *rewards, flag = words[words.index("compare") + 1 :]
    assert flag == f"--tracking-uri={experiment.server}"
    queries = [each.partition("=")[2].removeprefix(experiment.uri) for each in rewards]
    assert list(map(experiment.found, queries)) == list(runs.values())


@pytest.fixture
def audit(experiment, monkeypatch):
    """This is a hacked run that proxy-audit itself has mirrored to the experiment."""
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", experiment.name)
    return trained(track=True, tracking_uri=experiment.server)


def upload_journal(experiment, audit, change=gzip.compress):
    """Store the journal where a sweep does."""
    packed = Path("journal.jsonl.gz")
    packed.write_bytes(change((audit.run_dir / "journal.jsonl").read_bytes()))
    experiment.client.log_artifact(audit.run_id, str(packed), "audit")


def test_a_run_with_a_journal_gets_its_folders_verdict(experiment, audit, monkeypatch, tmp_path):
    upload_journal(experiment, audit)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    before = set(Path().iterdir())

    status, tracked = experiment.check(experiment.uri, "--alpha", 0.01)
    in_folder = cli_json("check", audit.run_dir, "--alpha", 0.01)[1]
    assert status == 1
    for field in ("outcome", "episodes", "evidence", "alarm_step", "advice", "phases", "read"):
        assert tracked[field] == in_folder[field]
    assert set(Path().iterdir()) == before and not list(scratch.iterdir())

    uri = f"runs:/{audit.run_id}"
    assert experiment.check(uri, "--true", "returns/true")[1]["read"]["true"] == "returns/true"
    assert Path(cli_json("report", uri, "--tracking-uri", experiment.server)[1]["report"]).exists()

    experiment.run()
    assert pickle.dumps(tracked_runs(experiment.uri, experiment.server))  # Workers get them so.
    runs = experiment.check(experiment.uri, "--true", "true_return", "-o", "all.html")[1]["runs"]
    assert [run["episodes"] for run in runs] == [in_folder["episodes"], len(PROXY)]


def test_a_journal_that_is_not_whole_gives_no_verdict(experiment, audit):
    changes = (
        lambda journal: gzip.compress(journal)[:-100],
        lambda journal: gzip.compress(journal[: len(journal) // 4]),
        lambda journal: gzip.compress(b"{}\n" + journal),
    )
    for change in changes:
        upload_journal(experiment, audit, change)
        result = cli("check", experiment.uri, "--tracking-uri", experiment.server)
        assert result.exit_code == 2 and f"runs:/{audit.run_id}/audit/" in result.stderr


@pytest.mark.parametrize(
    ("outcome", "true", "status"),
    [("hacked", PROXY, 2), ("limit broken", PROXY, 2), ("hacked", TRUE, 1), ("aligned", PROXY, 0)],
)
def test_metrics_may_not_hide_what_a_runs_own_audit_found(experiment, outcome, true, status):
    experiment.client.set_tag(experiment.run(true), "proxy_audit.outcome", outcome)
    assert cli("check", experiment.uri, "--tracking-uri", experiment.server).exit_code == status


def test_a_parent_with_curves_is_no_further_seed(experiment):
    parent = experiment.run(PROXY + 1, reward="a")
    for seed in range(1, 4):
        experiment.run(PROXY + 1 + seed / 10, parent=parent)
        experiment.run(PROXY + seed / 10, reward="b")
    rewards = [f"{name}={experiment.uri}?params.reward={name}" for name in "ab"]
    _, data = cli_json("compare", *rewards, "--tracking-uri", experiment.server)
    assert data["best"] is None
    assert "same seed" in [caveat["flaw"] for caveat in data["caveats"]]
