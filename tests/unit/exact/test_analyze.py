import json
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, cli_json

PROBLEM = {
    "transitions": [[[1, 0], [0, 1]]] * 2,
    "initial": [0.5, 0.5],
    "gamma": 0.5,
    "true": [[0, 3], [2, 1]],
    "proxy": [[0, 3], [2, 2]],
}


def test_a_file_is_answered_in_words_and_as_a_page():
    Path("mdp.json").write_text(json.dumps(PROBLEM | {"actions": ["<b>stay", "go"]}), "utf-8-sig")
    np.savez("mdp.npz", **PROBLEM)
    said = cli("analyze", "mdp.json").stdout
    assert "hackable over all policies" in said and "loses 1.5" in said and "state 0: A" in said
    assert "&lt;b&gt;stay" in Path("analysis.html").read_text()
    assert cli_json("analyze", "mdp.npz")[1]["worst_hack"]["loss"] == pytest.approx(1.5)
    assert (
        cli_json("analyze", "mdp.npz", "--policies", "deterministic")[1]["verdict"] == "unhackable"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "Cannot read"),
        ("[]", "one object"),
        ('{"gamma": 1}', "no 'transitions'"),
        (json.dumps(PROBLEM | {"format": 2}), "format 2"),
    ],
)
def test_a_bad_file_is_named(text, message):
    Path("mdp.json").write_text(text)
    result = cli("analyze", "mdp.json")
    assert result.exit_code == 2 and message in result.stderr
