"""These tests check how lines and commands are printed."""

import json
import shlex
import subprocess
from pathlib import Path

import numpy as np
from helpers import bonus_hack

from proxy_audit import console


def test_a_long_line_is_wrapped_and_loses_no_word():
    rng = np.random.default_rng(0)
    words = ["Word"[:length] for length in rng.integers(1, 5, size=500)]
    line = " ".join(f"{word}." if rng.random() < 0.03 else word for word in words)
    wrapped = console.wrapped(line)
    assert max(map(len, wrapped.splitlines())) <= console.LONGEST_LINE
    assert wrapped.split() == line.split()


def test_a_printed_command_runs_in_a_shell_without_our_path(monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    folder = Path("it's a $(long) path" * 5)
    folder.mkdir()
    file = folder / "run.csv"
    bonus_hack().to_csv(file)
    line = console.command("proxy-audit", "check", file, "--true", "true_return", "--json")
    assert str(file) in shlex.split(line)
    printed = subprocess.run(line, shell=True, capture_output=True, text=True).stdout
    assert json.loads(printed)["part"] == "reward_bonus"
