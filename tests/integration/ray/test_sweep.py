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

from proxy_audit.comparing.comparison_output import comparison_page
from proxy_audit.sweeps.cluster import cause_of_failure, private_ray
from proxy_audit.sweeps.driver import Sweep, Trial, compare_trials
from proxy_audit.sweeps.plan import read_plan


@pytest.fixture
def two_nodes(tmp_path):
    with ray_cluster(tmp_path) as cluster:
        yield cluster


@pytest.mark.heavy
def test_a_sweep_on_two_nodes_survives_a_lost_worker_and_resumes(server, two_nodes, page):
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
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(Path("sweep.html").resolve().as_uri())
    assert page.locator("#ends .reward").all_text_contents() == ["honest", "<b>near"]
    assert page.locator("#ends circle").count() == 4
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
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


@pytest.mark.parametrize(
    ("rewards", "reason", "status"),
    [
        ({"a": (9, "aligned"), "b": (0, "hacking")}, "clear lead", 0),
        ({"a": (9, "hacking"), "b": (0, "aligned")}, "hacked", 0),
        ({"a": (9, "aligned"), "b": (0, "aligned"), "c": None}, "flawed runs", 3),
        ({"a": (9, "aligned")}, "no rival", 0),
        ({"a": (9, "aligned"), "b": (9, "aligned")}, "tied", 0),
        ({"a": None}, "flawed runs", 3),
    ],
)
def test_a_lead_is_clear_only_if_nothing_speaks_against_it(rewards, reason, status):
    """The results have only the fields that the first release stored."""
    plan = read_plan(Path(write_plan(rewards=dict.fromkeys(rewards, "Env-v0"), seeds=3)))
    results = {
        Trial(name, seed): {"true_return": kind[0] + 0.1 * seed, "verdict": kind[1]}
        for name, kind in rewards.items()
        for seed in range(3 if kind else 0)
    }
    comparison = compare_trials(plan, results)
    assert (comparison.reason, comparison.exit_status) == (reason, status)
    assert comparison_page(comparison, "Sweep").count("<circle") == len(results)


def test_the_example_plan_is_valid():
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
