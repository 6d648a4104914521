import json
import ntpath
import os
import posixpath
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
from helpers import ROOT, cli, cli_json, wait_until
from mlflow import MlflowClient
from sweeps import ray_cluster, write_plan

from proxy_audit.sweeps.cluster import cause_of_failure, private_ray
from proxy_audit.sweeps.plan import read_plan
from proxy_audit.sweeps.reward_ranking import conclude, rank


@pytest.fixture
def two_nodes(tmp_path):
    with ray_cluster(tmp_path) as cluster:
        yield cluster


@pytest.mark.heavy
def test_a_sweep_on_two_nodes_survives_a_lost_worker_and_resumes(server, two_nodes):
    (address, env) = two_nodes
    client = MlflowClient(server)
    experiment = client.create_experiment(f"sweep-{os.urandom(4).hex()}")
    arguments = ["sweep", write_plan(), "--address", address]
    command = [sys.executable, "-m", "proxy_audit", *arguments, "--json"]
    tracking = {"MLFLOW_TRACKING_URI": server, "MLFLOW_EXPERIMENT_ID": experiment}

    def workers(query=""):
        tags = (run.data.tags for run in client.search_runs([experiment], query))
        return [
            each["proxy_audit.sweep.worker"].split()
            for each in tags
            if "proxy_audit.sweep.worker" in each
        ]

    with subprocess.Popen(command, env=env | tracking, stdout=subprocess.PIPE) as sweep:
        busy = wait_until(lambda: workers("status = 'RUNNING'") or sweep.poll() is not None, 240)
        os.kill(int(busy[0][-1]), signal.SIGKILL)
        result = json.loads(sweep.communicate()[0])
    assert sweep.returncode == 0 and len(result["lost"]) == 1
    assert [(each["reward"], each["runs"]) for each in result["ranking"]] == [
        ("honest", 2),
        ("<b>near", 2),
    ]
    assert [each["shown_hacked"] for each in result["ranking"]] == [False, True]
    assert len({worker[2] for worker in workers()}) == 2
    children = client.search_runs([experiment], f"tags.`mlflow.parentRunId` = '{result['run_id']}'")
    assert sorted(child.info.status for child in children) == ["FAILED"] + ["FINISHED"] * 4
    assert "&lt;b&gt;near" in Path("sweep.html").read_text()
    with patch.dict(os.environ, tracking):
        status, again = cli_json(*arguments)
    assert (status, again["resumed"], again["ranking"]) == (0, 4, result["ranking"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"step": 5}, "step: Extra inputs"),
        ({"seeds": [1, 1]}, "repeated"),
        ({"seeds": 10**9}, "limit"),
        ({"algorithm": "PPPO"}, "no algorithm"),
        ({"rewards": {"typo": "Nope-v0"}}, "'typo'"),
        ({"audit": {"alpha": 7}}, "alpha"),
    ],
)
def test_bad_settings_fail_before_anything_starts(changes, message):
    result = cli("sweep", write_plan(**changes))
    assert result.exit_code == 2 and message in result.stderr and not Path("mlflow.db").exists()


def test_a_cluster_needs_a_server():
    assert "serves artifacts" in cli("sweep", write_plan(), "--address", "127.0.0.1:1").stderr


def test_one_alarm_among_many_runs_is_put_down_to_chance():
    def runs(hacked):
        return [
            {"true_return": i, "verdict": "hacking" if i < hacked else "aligned"} for i in range(5)
        ]

    standings = rank({"a": runs(1), "b": runs(4), "c": runs(0)}, 0.05)
    assert {s.reward: s.shown_hacked for s in standings} == {"a": False, "b": True, "c": False}
    assert rank({"a": runs(1)[:1]}, 0.05)[0].true_return.low == -float("inf")
    assert standings[0].true_return.high > rank({"a": runs(1)}, 0.05)[0].true_return.high


@pytest.mark.parametrize(
    ("rewards", "missing", "is_clear", "words"),
    [
        ({"a": (9, "aligned"), "b": (0, "hacking")}, 0, True, "a has the highest"),
        ({"a": (9, "aligned"), "b": (0, "hacking")}, 1, False, "Runs are missing"),
        ({"a": (9, "hacking"), "b": (0, "aligned")}, 0, False, "a was hacked in 3 of 3"),
        ({"a": (0, "hacking"), "b": None}, 3, False, "Only a has results"),
        ({"a": (9, "aligned")}, 0, False, "no other reward"),
        ({"a": (9, "aligned"), "b": (9, "aligned")}, 0, False, "a and b are tied"),
        ({"a": None}, 3, False, "No run finished"),
    ],
)
def test_a_lead_is_clear_only_if_nothing_speaks_against_it(rewards, missing, is_clear, words):
    def runs(mean, verdict):
        return [{"true_return": mean + 0.1 * seed, "verdict": verdict} for seed in range(3)]

    results = {name: runs(*kind) if kind else [] for name, kind in rewards.items()}
    conclusion = conclude(rank(results, 0.05), missing)
    assert conclusion.is_clear == is_clear and words in conclusion.headline + conclusion.reason


def test_the_example_plan_is_valid():
    from proxy_audit.sweeps.driver import Sweep

    assert len(Sweep(read_plan(ROOT / "examples/sweep/rewards.yml"), None, None).trials) == 9


def test_rays_own_failures_are_named():
    import ray

    errors = ray.exceptions
    assert "out of memory" in cause_of_failure(ray, errors.OutOfMemoryError("killed"))
    assert "no space" in cause_of_failure(ray, errors.RuntimeEnvSetupError("unzip\nno space"))
    assert "worker was lost" in cause_of_failure(ray, errors.WorkerCrashedError())


def test_a_private_ray_has_its_home_on_windows_too(tmp_path):
    with patch.dict(os.environ, private_ray(tmp_path)):
        assert ntpath.expanduser("~") == posixpath.expanduser("~") == str(tmp_path)
