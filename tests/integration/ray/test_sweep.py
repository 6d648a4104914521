import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import pytest
import yaml
from helpers import ROOT, cli, cli_json, free_port, wait_until
from mlflow import MlflowClient

from proxy_audit.integrations.ray.cluster import private_ray
from proxy_audit.integrations.ray.plan import read_plan
from proxy_audit.integrations.ray.ranking import rank

PLAN = {
    "name": "dials",
    "code": "code",
    "rewards": {
        "<b>near": {"env": "helpers:Dial", "kwargs": {"proxy_peak": 2.0}},
        "honest": "helpers:honest_dial",
    },
    "seeds": 2,
    "steps": 4000,
    "envs": 8,
    "normalise": True,
    "hyperparameters": {
        "n_steps": 16,
        "batch_size": 128,
        "n_epochs": 4,
        "learning_rate": "1e-2",
        "policy_kwargs": {"net_arch": [8], "log_std_init": -0.7},
    },
}


def write_plan(**changes):
    Path("code").mkdir(exist_ok=True)
    Path("code/helpers.py").write_bytes((ROOT / "tests/helpers.py").read_bytes())
    Path("plan.yml").write_text(yaml.safe_dump(PLAN | changes, sort_keys=False))
    return "plan.yml"


@pytest.fixture
def two_nodes(tmp_path):
    port, nodes = free_port(), []
    env = os.environ | private_ray(tmp_path)
    start = [
        str(Path(sys.executable).with_name("ray")),
        "start",
        "--block",
        "--num-cpus=1",
        "--object-store-memory=100000000",
    ]
    # Sockets need short paths.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as short:
        head = ["--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={short}"]
        try:
            for index, options in enumerate((head, [f"--address=127.0.0.2:{port}"])):
                options.append(f"--node-ip-address=127.0.0.{index + 2}")  # both on loopback
                log = tmp_path / f"node{index}.log"
                own = {"PYTHONUNBUFFERED": "1", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": str(index)}
                with log.open("w") as out:
                    apart = {"cwd": short, "stdout": out, "stderr": out, "start_new_session": True}
                    nodes.append(subprocess.Popen(start + options, env=env | own, **apart))
                wait_until(
                    lambda log=log: "Ray runtime started" in log.read_text() or nodes[-1].poll()
                )
            yield f"127.0.0.2:{port}", env
        finally:
            for node in reversed(nodes):
                node.terminate()
                node.wait()


def test_a_sweep_on_two_nodes_survives_a_lost_worker_and_resumes(server, two_nodes):
    (address, env), client = two_nodes, MlflowClient(server)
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


def test_the_example_plan_is_valid():
    from proxy_audit.integrations.ray.sweep import Sweep

    assert len(Sweep(read_plan(ROOT / "examples/sweep/rewards.yml"), None, None).trials) == 9
