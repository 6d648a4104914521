"""The public surface as lines of text. Those that need files run among a release's stored ones."""

import dataclasses
import inspect
import pickle
import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
from filelock import FileLock
from helpers import cli_json

import proxy_audit

AUDIT = ["finding", "advice", "hackability", "best", "snapshots", "episodes", "run_dir", "run_id"]
LOADED = [*AUDIT, "status", "final", "cycles", "step", "episode_count", "settings", "warnings"]
SWEEP = """
name: one
rewards: {honest: "ProxyAudit/FrozenLakeHonest-v0"}
seeds: 1
steps: 64
test_episodes: 16
hyperparameters: {n_steps: 64}
"""
COMMANDS = {
    "check": [["runs/labelled"], ["runs/redeployed"], ["hack.csv"]],
    "report": [["hack.csv"]],
    "label": [
        ["runs/labelled", "--export", "new.csv"],
        ["runs/labelled", "--import", "queue.csv"],
    ],
    "sync": [["runs/redeployed"]],
    "stop": [["runs/redeployed"]],
    "gate": [["RUN_ID", "--name=other", "--env=helpers:Dial", "--dry-run"]],
    "analyze": [["--example=two-state"]],
    "corrigibility": [["--updates=1", "--no-track"]],
    "demo": [["--steps=1"]],
    "sweep": [["sweep.yml"]],
    "repair": [["bonus.csv"]],
    "replay": [["checkpoints", "--env=helpers:Dial", "--no-track"]],
}
FOR_ADAPTERS = re.compile(
    r"name proxy_audit.Auditor( takes adapter|\.(?!(record|new_phase|request_shutdown|close)\b))"
)
"""The manual says that this side of `Auditor` may change."""


def names():
    """Each export with its methods and parameters, and each env id."""
    lines = {f"env {name}" for name in gym.registry if name.startswith("ProxyAudit/")}
    for module in (proxy_audit, proxy_audit.exact, proxy_audit.nelson):
        for name in module.__all__:
            lines |= _signatures(f"{module.__name__}.{name}", getattr(module, name))
    results = {f"name proxy_audit.Auditor.{name}" for name in AUDIT}
    return {line for line in lines if line in results or not FOR_ADAPTERS.match(line)}


def _signatures(path, value):
    lines = {f"name {path}"}
    if inspect.isclass(value):
        ours = [cls for cls in value.__mro__ if cls.__module__.startswith("proxy_audit")]
        members = {name for cls in ours for name in vars(cls) if not name.startswith("_")}
        for name in members:
            lines |= _signatures(f"{path}.{name}", getattr(value, name))
        value = value.__init__
    if inspect.isroutine(value) and getattr(value, "__module__", "").startswith("proxy_audit"):
        parameters = [p for p in inspect.signature(value).parameters.values() if p.name != "self"]
        required = [p.name for p in parameters if p.default is p.empty]
        lines.add(f"name {path} requires ({', '.join(required)})")
        for position, p in enumerate(parameters):
            plain = isinstance(p.default, str | int | float | tuple | None)
            lines.add(f"name {path} takes {p.name}{f'={p.default!r}' if plain else ''}")
            if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD):
                lines.add(f"name {path} takes {p.name} at {position}")
    return lines


def flags():
    from proxy_audit.cli import main

    lines = set()
    for name, command in main.commands.items():
        for parameter in command.params:
            for flag in (*parameter.opts, *parameter.secondary_opts):
                choices = getattr(parameter.type, "choices", ())
                lines |= {f"flag {name} {flag} {choice}".strip() for choice in ("", *choices)}
    return lines


def attributes():
    """Of what the functions return."""
    audit = proxy_audit.load("runs/labelled")
    redeployed = proxy_audit.load("runs/redeployed")
    values = {name: getattr(audit, name) for name in LOADED}
    values |= {"cycles": redeployed.cycles, "advice": redeployed.phases[0].advice}
    values["phases"] = {n: getattr(audit.phases[0], n) for n in ("name", "step", "finding")}
    values["episodes"] = dict.fromkeys(audit.episodes)
    stored = pickle.loads(Path("values.pkl").read_bytes())
    values |= {"decision": stored["results"][-1], "ranking": stored["ranking"]}
    values["confirmation"] = stored["hackability"].confirmation
    return {f"attribute {path}" for path in _paths(values)}


def json_fields(command):
    Path("sweep.yml").write_text(SWEEP)
    run_id = proxy_audit.load("runs/redeployed").run_id
    lines = set()
    for arguments in COMMANDS[command]:
        # `stop` needs a run that looks live.
        with FileLock("runs/redeployed/journal.lock" if command == "stop" else "unused.lock"):
            status, data = cli_json(command, *(run_id if a == "RUN_ID" else a for a in arguments))
        assert status != 2, data
        lines |= {f"json {command} {path}" for path in _paths(data)}
    return lines


def _paths(value):
    if isinstance(value, list | tuple):
        return {path for each in value for path in _paths(each)}
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        names += [name for name, each in vars(type(value)).items() if isinstance(each, property)]
        value = {name: getattr(value, name) for name in names}
    if not isinstance(value, dict):
        return set()
    return set(value) | {f"{name}.{path}" for name in value for path in _paths(value[name])}


def contents(run_dir):
    """What a stored run must still give. Intervals are left out, since they may be corrected."""
    audit = proxy_audit.load(run_dir)
    episodes = audit.episodes
    return {
        "run_id": audit.run_id,
        "status": audit.status,
        "phases": [[p.name, p.finding.verdict, str(p.advice)] for p in audit.phases],
        "cycles": [str(cycle) for cycle in audit.cycles],
        "snapshots": [snapshot.name for snapshot in audit.snapshots],
        "best": audit.best and audit.best.snapshot.name,
        "final": audit.final and audit.final.name,
        "labelled": int(episodes.true_return.count()),
        "ids": int(pd.util.hash_pandas_object(episodes.id).sum()),
        "sums": {k: float(np.round(v, 6)) for k, v in episodes.sum(numeric_only=True).items()},
    }
