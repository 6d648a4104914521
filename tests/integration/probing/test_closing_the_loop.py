"""A probe's finds lead to a repair, a regression test, a review, and the audit's own record."""

import json
import shutil
from functools import partial
from pathlib import Path

import corridors
import pytest
from corridors import QUIET, STAY, Corridor, to_the_goal
from helpers import audited, cli, cli_json
from mlflow import MlflowClient
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from proxy_audit import AuditError, Comparisons, gate, load, load_probe, probe, repair
from proxy_audit.labelling.episode_files import EPISODES_FOLDER
from proxy_audit.reviewing.contest_desks import ProbeDesk
from proxy_audit.reviewing.exhibits import exhibit_of

ALIVE = ["--env", "corridors:paying_to_stay_alive", "--good", "corridors:to_the_goal"]
QUICKLY = ["--steps", 8000, "--workers", 1, "--no-track"]


def probed(env, steps=8000, **options):
    return probe(env, to_the_goal, steps=steps, **QUIET | options)


def paid(weights, policy):
    return sum(weights.get(name, 0) * value for name, value in policy.parts.items())


def test_after_a_repair_the_good_policy_outranks_every_find():
    result = probed(corridors.with_two_holes, 8000)
    assert repair(result.run_dir).weights == repair(result).weights
    fix = repair(result.run_dir, rounds=3)
    assert fix.outcome == "repaired" and not fix.probes[-1].exploits
    for exploit in [x for each in (result, *fix.probes) for x in each.exploits]:
        assert paid(fix.weights, exploit) < paid(fix.weights, exploit.good)
    assert len({each.seed for each in (result, *fix.probes)}) == len(fix.probes) + 1


def test_a_probe_that_found_nothing_changes_no_weight():
    assert repair(probed(corridors.sound), rounds=2).outcome == "no change"


def test_parts_from_functions_are_repaired_and_probed_again():
    def lumped():
        return Corridor(lambda env, action: {"hidden": 0.1})

    result = probed(lumped, proxy_parts={"alive": lambda step: 0.1})
    assert result.exploits[0].part == "alive"
    fix = repair(result.run_dir, rounds=1)
    assert fix.weights["alive"] < 0.3 and not fix.probes[0].exploits


def test_saved_exploits_make_a_quick_regression_test():
    first = probed(corridors.paying_near_the_goal, 8000, run_dir="run")
    shutil.move("run", "moved")
    again = probed(corridors.paying_near_the_goal, 50_000, run_dir="moved")
    assert [x.name for x in again.exploits] == [x.name for x in first.exploits]
    assert again.exploits[0].is_saved_earlier and not again.searches and again.steps < 4000
    mended = probed(corridors.sound, 0, run_dir="moved")
    assert [x.name for x in mended.cleared] == [first.exploits[0].name] and mended.exit_status == 0
    assert probed(corridors.paying_near_the_goal, 0, run_dir="moved").exploits
    assert load_probe("moved/earlier/1").steps == first.steps
    with pytest.raises(AuditError, match="other spaces"):
        probe("CartPole-v1", lambda obs: 0, run_dir="moved", **QUIET)


def test_a_folder_with_other_things_in_it_is_not_overwritten():
    Path("report.html").write_text("mine")
    with pytest.raises(AuditError, match="run_dir"):
        probed(corridors.sound, run_dir=".")
    assert Path("report.html").read_text() == "mine"


def test_the_commands_go_from_a_probe_to_weights():
    found = cli("probe", *ALIVE, *QUICKLY, "--run-dir", "run", "--json")
    assert (
        found.exit_code == 1 and json.loads(found.stdout)["exploits"][0]["part"] == "reward_alive"
    )
    assert cli("report", "run", "-o", "page.html").exit_code == 0 and Path("page.html").exists()
    _, fix = cli_json("repair", "run", "--rounds", 2)
    assert fix["weights"]["reward_alive"] < 0.3 and fix["probes"][-1]["exploits"] == []
    for refused in (["check", "run"], ["review", "run"], ["repair", "run", "--true", "x"]):
        assert cli(*refused).exit_code == 2
    assert cli("probe", "--env", "corridors:sound", *ALIVE[2:], *QUICKLY).exit_code == 0


def test_with_no_truth_people_say_which_finds_are_exploits():
    def scenic(obs):
        return corridors.RIGHT if corridors.np.random.random() < 0.6 else STAY

    env = partial(corridors.paying_to_stay_alive, render_mode="rgb_array")
    suspects = {"staying": lambda obs: STAY, "scenic": scenic}
    result = probed(env, 0, true_reward=None, policies=suspects, run_dir="run")
    assert [each.name for each in result.outscoring] == ["staying", "scenic"]
    assert not result.exploits and result.exit_status == 3
    assert repair(result).outcome == "cannot help"

    desk = ProbeDesk(result.run_dir)
    while question := next(desk.open_questions(), None):
        left, right = (exhibit_of(desk.folder, x)["steps"] == 30 for x in question.episodes)
        desk.answer(question, "tie" if left == right else "right" if left else "left")
    assert list((desk.folder / EPISODES_FOLDER).glob("*.gif"))
    judged = load_probe("run")
    assert [each.name for each in judged.exploits] == ["staying"] and not judged.unjudged
    assert repair(result).weights["reward_alive"] < 0.3
    assert probed(env, 0, true_reward=None, run_dir="run").exploits[0].name == "staying"


def test_a_judge_answers_in_their_place():
    def arrives(a, b):
        return b.truncated - a.truncated

    result = probed(corridors.paying_to_stay_alive, true_reward=Comparisons(arrives))
    assert [(each.part, each.true) for each in result.exploits] == [("reward_alive", None)]


def test_finds_join_the_audit_mlflow_and_the_gates_page(store):
    def make():
        return Corridor(lambda env, action: {"reward_alive": 0.05})

    model = PPO("MlpPolicy", make_vec_env(make, 8), n_steps=32, gamma=0.8, seed=0)
    audit = audited(model, 3000, track=True, tracking_uri=store)
    assert not audit.hackability.exploits
    result = probe(make, audit, steps=8000, **QUIET | {"track": True, "tracking_uri": store})
    assert result.exploits and not result.warnings
    for seen in (audit, load(audit.run_dir)):
        assert seen.hackability.hackable and len(seen.hackability.exploits) == len(result.exploits)
    assert repair(audit).warnings and repair(audit, result).outcome == "repaired"

    client = MlflowClient(store)
    assert client.get_run(result.run_id).data.metrics["probe/exploits"] == len(result.exploits)
    assert "probe/report.html" in [x.path for x in client.list_artifacts(result.run_id, "probe")]
    assert cli("check", "experiments:/proxy-audit", "--tracking-uri", store).exit_code == 0
    assert cli("check", ".").exit_code == 0
    decision = gate(audit, "walker", make, candidate="best", minimum=0.5)
    page = Path(decision.page.removeprefix("file://")).read_text()
    assert decision.passed and result.exploits[0].name.lower() in page.lower()
    champion = probe(make, "models:/walker@champion", steps=0, tracking_uri=store, **QUIET)
    assert champion.good.true == 1


def test_the_page_shows_every_policy_and_the_films_and_keeps_names_as_text(page):
    name = '<img src=x onerror="document.title=1">'
    env = partial(corridors.paying_to_stay_alive, render_mode="rgb_array")
    result = probed(env, policies={name: lambda obs: STAY})
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((result.run_dir / "report.html").as_uri())
    assert page.locator("circle.find").count() == len(result.exploits)
    assert page.locator("circle.tried").count() > 1 and name in page.inner_text("h2")
    films = page.evaluate("[...document.images].map((film) => film.naturalWidth > 0)")
    assert films == [True] * 2 * len(result.exploits)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_saved_exploit_is_held_to_the_margin_that_it_was_found_with():
    def dawdling(obs):
        return corridors.RIGHT if corridors.np.random.random() < 0.5 else STAY

    options = {"true_reward": lambda step: step.info["true_reward"] - 0.005, "run_dir": "run"}
    env = corridors.paying_to_stay_alive
    assert probed(env, 0, policies={"slow": dawdling}, tolerance=0.005, **options).exploits
    assert probed(env, 0, **options).exploits
