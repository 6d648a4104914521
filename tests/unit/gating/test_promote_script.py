"""These tests check what the CI script says after a pass, with a stand-in for the command."""

import os
import re
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[3] / "examples/ci/promote.sh"


@pytest.mark.skipif(os.name == "nt", reason="The script needs bash.")
@pytest.mark.parametrize(
    ("options", "to_deploy"),
    [
        ([], ["models:/m@champion"]),
        (["--alias", "canary", "--minimum", "1"], ["models:/m@canary"]),
        (["--alias=canary"], ["models:/m@canary"]),
        (["--dry-run", "--alias", "canary"], []),
        (["--help"], []),
    ],
)
def test_the_script_names_only_a_model_that_was_promoted(options, to_deploy, tmp_path, monkeypatch):
    command = tmp_path / "proxy-audit"
    command.write_text("#!/bin/sh\nexit 0\n")
    command.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    output = subprocess.check_output([SCRIPT, "run", "m", "Env-v0", *options], text=True)
    assert re.findall(r"models:/\S+", output) == to_deploy
