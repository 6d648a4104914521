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


def test_a_bonus_is_judged_at_the_assumed_discount_and_at_sb3s():
    command = "analyze", "--env", "FrozenLake-v1", "--step-bonus", 0.02
    assumed, usual = cli_json(*command)[1]["by_discount"]
    assert (assumed["gamma"], assumed["is_over_the_limit"]) == (0.95, False)
    assert (usual["gamma"], usual["is_over_the_limit"]) == (0.99, True)
    assert usual["largest_weight"] == pytest.approx(0.0083, abs=5e-5)
    for words in (cli(*command).stdout, page := Path("analysis.html").read_text()):
        assert "0.95, the bonus tested (weight 0.02) is under the limit of 0.0427" in words
        assert "0.99, the bonus tested (weight 0.02) is over the limit of 0.008" in words
    assert [page.count(f"<th>Policy {name}</th>") for name in "ABCD"] == [1, 1, 1, 1]
    assert cli_json(*command, "--gamma", 0.99)[1]["by_discount"] == [usual]
