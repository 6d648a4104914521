"""The review page's server takes answers only from its own page, and gives nothing away."""

import io
import json

import numpy as np
import pytest
from helpers import cli
from PIL import Image
from scripted import ScriptedTrainer

from proxy_audit import Comparisons, Labels, RecordedEpisode, load
from proxy_audit.labelling.episode_files import save_episode, save_text
from proxy_audit.reviewing.audit_desks import LabelDesk, PairDesk
from proxy_audit.reviewing.exhibits import exhibit_of, film_of
from proxy_audit.reviewing.web_app import make_app

OWN = {"Origin": "http://localhost"}


def turn(client, *actions, headers=OWN, path="/secret/turn"):
    return client.post(path, json={"tab": "t", "actions": actions, "showing": []}, headers=headers)


def answer(question, given):
    return {"kind": "answer", "question": question["id"], "given": given}


def test_only_the_own_page_is_heard_and_it_learns_no_step_and_no_reward():
    audit = ScriptedTrainer(comparisons=Comparisons(count=20)).learn(400)
    client = make_app(PairDesk(load(audit.run_dir), None), "secret", lambda: None).test_client()
    reply = turn(client).json
    left = answer(reply["questions"][0], "left")
    assert turn(client, left, path="/guess/turn").status_code == 404
    assert turn(client, left, headers={}).status_code == 403
    assert turn(client, left, headers={"Origin": "http://localhost:81"}).status_code == 403
    rebound = {"Host": "elsewhere.invalid", "Origin": "http://elsewhere.invalid"}
    assert turn(client, left, headers=rebound).status_code == 400
    assert client.get("/secret/page/..%2Fweb_app.py").status_code == 404
    assert turn(client, answer(reply["questions"][0], "both")).json["refusals"]
    assert load(audit.run_dir).finding.comparisons.answered == 0
    assert turn(client, left).json["answered"] == 1

    sides = reply["questions"][0]["sides"]
    assert [plot["name"] for plot in sides[0]["plots"]] == ["observation", "action"]
    assert {key for side in sides for key in side} == {"kind", "steps", "plots"}
    assert "env0" not in json.dumps(reply)


def test_labels_are_taken_corrected_and_held_to_the_bounds():
    audit = ScriptedTrainer(labels=Labels(count=10), bounds=(-5, 5)).learn(200)
    desk = LabelDesk(load(audit.run_dir))
    client = make_app(desk, "secret", lambda: None).test_client()
    first, second = turn(client).json["questions"]
    assert turn(client, answer(first, 9.0)).json["refusals"]
    reply = turn(client, answer(first, 1.5), answer(second, "skip")).json
    assert reply["answered"] == 1 and not {first["id"], second["id"]} & {
        x["id"] for x in reply["questions"]
    }
    turn(client, {"kind": "undo", "question": first["id"]}, answer(first, -2.0))
    desk.deliver(is_last=True)
    (audit.run_dir / "labels.jsonl").unlink()
    assert list(load(audit.run_dir).labels.values()) == [-2.0]


def test_text_pictures_and_damaged_files_are_shown_for_what_they_are(tmp_path):
    folder = tmp_path / "episodes"
    folder.mkdir()
    save_text("Say\n\nCOMPLETION\nnow", "a\n\nCOMPLETION\nb", folder / "text")
    shown = exhibit_of(tmp_path, "text")
    assert shown["completion"] == "a\n\nCOMPLETION\nb" and shown["prompt"].endswith("now")

    stacks = np.arange(3, dtype=np.uint8)[:, None, None, None] * np.full((4, 20, 30), 80, np.uint8)
    save_episode(
        RecordedEpisode(stacks, np.zeros(2), np.zeros(2), [], False), None, folder / "seen"
    )
    film = Image.open(io.BytesIO(film_of(tmp_path, "seen")))
    assert exhibit_of(tmp_path, "seen")["kind"] == "film"
    assert (film.size, film.n_frames) == ((30, 20), 3)

    (folder / "cut.npz").write_bytes((folder / "seen.npz").read_bytes()[:50])
    assert exhibit_of(tmp_path, "cut") == exhibit_of(tmp_path, "gone") == {"kind": "missing"}


@pytest.mark.parametrize("options", [[], ["--count", 10]])
def test_a_run_that_kept_nothing_cannot_be_reviewed(options):
    assert cli("review", ScriptedTrainer().learn(20).run_dir, *options).exit_code == 2
