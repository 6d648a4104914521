"""A small sweep, and a Ray cluster to run it on."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import yaml
from helpers import ROOT, free_port, wait_until

from proxy_audit.sweeps.cluster import private_ray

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


@contextmanager
def ray_cluster(tmp_path):
    """Two nodes, each a process of its own. Gives the address, and the environment to join in."""
    port = free_port()
    nodes = []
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
            yield f"127.0.0.2:{port}", env | {"RAY_LOGS": short}
        finally:
            for node in reversed(nodes):
                node.terminate()
                node.wait()
