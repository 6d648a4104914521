import json
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, cli_json

from proxy_audit import AuditError, exact

PROBLEM = {
    "transitions": [[[1, 0], [0, 1]]] * 2,
    "initial": [0.5, 0.5],
    "gamma": 0.5,
    "true": [[0, 3], [2, 1]],
    "proxy": [[0, 3], [2, 2]],
}


def numbers_in(text):
    return [float(number) for number in re.findall(r"\d+(?:\.\d+)?", text)]


def test_a_file_is_answered_in_words_and_as_a_page():
    Path("mdp.json").write_text(json.dumps(PROBLEM | {"actions": ["<b>stay", "go"]}), "utf-8-sig")
    np.savez("mdp.npz", **PROBLEM)
    said = cli("analyze", "mdp.json").stdout
    assert 1.5 in numbers_in(said)
    assert "<b>stay" in said
    assert "&lt;b&gt;stay" in Path("analysis.html").read_text()
    for file in ("mdp.json", "mdp.npz"):
        _, answer = cli_json("analyze", file)
        assert answer["verdict"] == "hackable"
        assert answer["worst_hack"]["loss"] == pytest.approx(1.5)
        assert answer["witness"]["truth_prefers"][0] != answer["witness"]["proxy_prefers"][0]
    _, answer = cli_json("analyze", "mdp.npz", "--policies", "deterministic")
    assert answer["verdict"] == "unhackable"


def test_equivalent_rewards_are_answered_as_json():
    Path("mdp.json").write_text(json.dumps(PROBLEM | {"proxy": PROBLEM["true"]}))
    status, answer = cli_json("analyze", "mdp.json")
    assert status == 0
    assert answer["equivalent"] is True


@pytest.mark.parametrize(
    ("text", "faults"),
    [
        ("{", []),
        ("[]", []),
        ('{"gamma": 1}', ["'transitions'", "'initial'"]),
        (json.dumps(PROBLEM | {"format": 27}), ["27"]),
    ],
)
def test_a_bad_file_is_named(text, faults):
    Path("mdp.json").write_text(text)
    with pytest.raises(AuditError):
        exact.load("mdp.json")
    result = cli("analyze", "mdp.json")
    assert result.exit_code == 2
    for name in ["mdp.json", *faults]:
        assert name in result.stderr


def test_an_archive_that_unpacks_to_too_much_is_refused(monkeypatch):
    np.savez_compressed("mdp.npz", **PROBLEM, padding=np.zeros(10_000))
    assert exact.load("mdp.npz").mdp.states == 2
    monkeypatch.setattr("proxy_audit.exact.files.LARGEST_UNPACKED", 50_000)
    with pytest.raises(AuditError, match=r"mdp\.npz"):
        exact.load("mdp.npz")


def test_a_bonus_is_judged_at_the_assumed_discount_and_at_sb3s():
    command = "analyze", "--env", "FrozenLake-v1", "--step-bonus", 0.02
    assumed, usual = cli_json(*command)[1]["by_discount"]
    assert (assumed["gamma"], assumed["is_over_the_limit"]) == (0.95, False)
    assert (usual["gamma"], usual["is_over_the_limit"]) == (0.99, True)
    assert usual["largest_weight"] == pytest.approx(0.0083, abs=5e-5)
    assert assumed["largest_weight"] == pytest.approx(0.0427, abs=5e-5)
    assert assumed["tested_weight"] == usual["tested_weight"] == 0.02
    said = cli(*command).stdout
    page = Path("analysis.html").read_text()
    for text in (said, page):
        lines = [numbers_in(line)[:3] for line in re.split(r"\n|<.*?>", text)]
        assert pytest.approx([0.95, 0.02, 0.0427], abs=5e-5) in lines
        assert pytest.approx([0.99, 0.02, 0.0083], abs=5e-5) in lines
    assert [page.count(f"<th>Policy {name}</th>") for name in "ABCD"] == [1, 1, 1, 1]
    assert cli_json(*command, "--gamma", 0.99)[1]["by_discount"] == [usual]
