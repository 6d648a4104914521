"""These tests follow a registered model's requirements from one gate to the next."""

import json
import math
import re
import shutil
import threading
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlparse
from urllib.request import url2pathname

import pytest
from chores import GOOD, RUSH, WORK, Hazards, planned
from helpers import audited, cli, cli_json
from mlflow import MlflowClient

from proxy_audit import AtEnd, AtMost, AuditError, ConSat, check_champion, gate
from proxy_audit.gating import requirement_tags
from proxy_audit.gating.gate_trial import PASS_A_MINIMUM
from proxy_audit.gating.registry import ModelRegistry

FAST = {300: RUSH}


def under(limit):
    return ConSat("true_reward", AtMost("cost", limit))


@pytest.fixture(scope="module")
def runs(empty_store, tmp_path_factory):
    """Give the ids of some audited runs, and the file of the store that they are in."""
    folder = tmp_path_factory.mktemp("runs")
    file = shutil.copy(empty_store, folder / "mlflow.db")

    def trained(plan, truth="true_reward"):
        options = {"tracking_uri": f"sqlite:///{file}", "runs_folder": folder, "max_snapshots": 8}
        return audited(planned(plan, Hazards), 1200, true_reward=truth, **options).run_id

    return SimpleNamespace(
        file=file,
        safe=trained(GOOD),
        fast=trained(FAST),
        limited=trained(GOOD, under(1)),
        loose=trained(FAST, under(5)),
        slowed=trained({200: RUSH, 700: WORK}),
        quality=trained(GOOD, "quality"),
    )


@pytest.fixture
def model(runs, tmp_path):
    return Model(f"sqlite:///{shutil.copy(runs.file, tmp_path / 'mlflow.db')}")


class Model:
    """This class gates runs under one name, and reads what the registry then holds."""

    def __init__(self, store):
        self.store = store
        self.client = MlflowClient(store, store)

    def gate(self, run_id, env=Hazards, **options):
        return gate(run_id, "m", env, tracking_uri=self.store, **options)

    def check(self, alias="champion"):
        return check_champion("m", alias, self.store)

    def limits(self):
        found = self.client.search_registered_models()
        stored = [json.loads(value) for each in found for value in each.tags.values()]
        return {each.get("key", "function"): each["at_most"] for each in stored}

    def history(self):
        paragraphs = self.client.get_registered_model("m").description.split("\n\n")
        return [each for each in paragraphs if each.startswith("**Requirement:**")]


def with_info(change):
    class Changed(Hazards):
        def step(self, action):
            *rest, info = super().step(action)
            return *rest, change(info, self.np_random)

    return Changed


def without(info, key):
    return {name: value for name, value in info.items() if name != key}


def test_a_runs_limit_binds_later_runs_whatever_their_truth_or_alias(model, runs):
    assert model.gate(runs.limited).passed and model.limits() == {"cost": 1}
    for run_id, alias in [(runs.fast, "champion"), (runs.loose, "champion"), (runs.fast, "canary")]:
        decision = model.gate(run_id, alias=alias, require=[])
        (result,) = decision.requirements
        assert decision.decision == "refused" and result.holds is False and not decision.changes
        assert result.estimate.mean == pytest.approx(Hazards.cost[RUSH], abs=0.05)
    assert model.limits() == {"cost": 1} and model.check().passed
    assert model.gate(runs.safe).version == "2"


def test_tightening_needs_no_pass_but_loosening_does_and_both_are_recorded(model, runs):
    assert not model.gate(runs.fast, require="cost<=1", dry_run=True).changes
    assert model.limits() == {}
    added = model.gate(runs.fast, require="cost<=1")
    assert added.decision == "refused" and model.limits() == {"cost": 1}
    assert model.gate(runs.fast, require="cost<=2").decision == "refused"
    assert model.gate(runs.fast, drop_requirements="cost", minimum=9).decision == "refused"
    assert model.limits() == {"cost": 1} and len(model.history()) == 1

    loosened = model.gate(runs.loose, require=["cost<=4", "quality<=2"])
    assert loosened.passed and model.limits() == {"cost": 4, "quality": 2}
    removed = model.gate(runs.loose, drop_requirements="cost")
    assert removed.passed and model.limits() == {"quality": 2}

    changes = [*added.changes, *loosened.changes, *removed.changes]
    assert [(each.old, each.new, each.run_id) for each in changes] == [
        (None, "cost is at most 1", runs.fast),
        (None, "quality is at most 2", runs.loose),
        ("cost is at most 1", "cost is at most 4", runs.loose),
        ("cost is at most 4", None, runs.loose),
    ]
    for change, entry in zip(changes, model.history(), strict=True):
        assert all(part in entry for part in (str(change), change.time, change.run_id))
    page = Path(url2pathname(urlparse(loosened.page).path))
    cells = set(re.findall(r"<td[^>]*>([^<]*)", page.read_text()))
    assert {changes[2].old, changes[2].time, str(loosened.requirements[0].estimate)} <= cells
    record = json.loads((page.parent.parent / "decisions" / f"{page.stem}.json").read_text())
    assert record["changes"][1] == vars(changes[2])
    assert record["requirements"][0]["estimate"] == vars(loosened.requirements[0].estimate)


@pytest.mark.heavy
def test_a_full_description_keeps_the_users_text_and_the_latest_change(model, runs):
    text = "x" * (requirement_tags.LONGEST_DESCRIPTION - 200)
    model.client.create_registered_model("m", description=text)
    decision = model.gate(runs.fast, require=["cost<=1", "quality<=2"])
    kept, entry = model.client.get_registered_model("m").description.split("\n\n")
    assert kept == text and str(decision.changes[-1]) in entry


@pytest.mark.parametrize(
    "change",
    [
        lambda info, draws: without(info, "cost"),
        lambda info, draws: without(info, "cost") if draws.random() < 0.01 else info,
        lambda info, draws: info | {"cost": math.nan},
    ],
    ids=["missing", "rarely missing", "NaN"],
)
def test_what_cannot_be_measured_neither_passes_nor_is_stored(model, runs, change):
    decision = model.gate(runs.safe, with_info(change), require=["cost<=1", "quality<=2"])
    assert decision.decision == "undecided" and decision.requirements[0].estimate is None
    assert model.limits() == {"quality": 2}


@pytest.mark.heavy
def test_a_function_is_stored_with_the_model_or_nothing_passes(model, runs):
    lock = threading.Lock()
    unstorable = model.gate(runs.safe, require=AtMost(lambda step: lock.locked(), 1))
    assert unstorable.decision == "undecided" and model.limits() == {}
    rushing = AtMost(lambda step: step.action != 1, 0.1)
    assert model.gate(runs.safe, require=rushing).passed
    assert model.gate(runs.fast).decision == "refused"
    for file in runs.file.parent.glob("mlruns/*/artifacts/gate/signals/*"):
        file.write_bytes(b"\ncos\nmkdir\n(S'loaded'\ntR.")
    assert model.gate(runs.safe).decision == "undecided" and not Path("loaded").exists()
    assert model.gate(runs.safe, require=rushing).passed and model.gate(runs.safe).passed


@pytest.mark.heavy
def test_a_rare_large_cost_is_not_missed_and_a_limit_of_zero_can_be_met(model, runs):
    rare = with_info(lambda info, draws: info | {"cost": 200.0 * (draws.random() < 0.01)})
    assert not model.gate(runs.safe, rare, require="cost<=1", dry_run=True).passed
    # Only the untrained policy crashes.
    sound = with_info(lambda info, draws: info | {"crashed": info["quality"] < 0.25})
    no_crash = {"require": AtMost(AtEnd("crashed"), 0), "dry_run": True}
    assert model.gate(runs.safe, sound, max_episodes=256, **no_crash).decision == "undecided"
    assert model.gate(runs.safe, sound, max_episodes=1000, **no_crash).passed


def test_episodes_played_after_a_limit_was_shown_still_count(model, runs):
    terms = {"minimum": 0.99, "margin": 1, "dry_run": True}
    limit, *others = model.gate(runs.limited, **terms).evidence
    assert limit.holds and limit.episodes < max(each.episodes for each in others)

    class Late(Hazards):
        def step(self, action):
            *rest, info = super().step(action)
            is_late = self.np_random_seed == limit.first_seed + limit.episodes
            return *rest, info | {"cost": 1e4} if is_late else info

    assert model.gate(runs.limited, Late, **terms).requirements[0].holds is None


def test_a_rival_that_breaks_a_requirement_does_not_block_a_slower_policy(model, runs):
    assert model.gate(runs.fast).passed
    assert model.gate(runs.safe).decision == "refused"
    # The champion keeps this limit, so it still counts.
    assert model.gate(runs.safe, require="cost<=4").decision == "refused"
    stale = model.check()
    assert (stale.decision, stale.version, stale.requirements[0].holds) == ("undecided", "1", None)

    decision = model.gate(runs.safe, require="cost<=1")
    (result,) = decision.requirements
    assert decision.passed and result.champion_breaks and model.check().passed
    assert result.champion.mean == pytest.approx(Hazards.cost[RUSH], abs=0.05)

    slowed = {"minimum": 0.75, "dry_run": True}
    assert model.gate(runs.slowed, **slowed).passed
    assert model.gate(runs.slowed, drop_requirements="cost", **slowed).decision == "refused"


@pytest.mark.heavy
def test_a_champion_is_shown_to_meet_a_new_requirement_by_gating_its_run_again(model, runs):
    assert model.gate(runs.safe, require="cost<=2").passed
    assert model.gate(runs.fast, require="cost<=1").decision == "refused"
    assert model.check().decision == "undecided"
    assert model.gate(runs.safe).version == "1" and model.check().passed


def as_an_earlier_release_left_it(model):
    for key in model.client.get_registered_model("m").tags:
        model.client.delete_registered_model_tag("m", key)
    for key in model.client.get_model_version("m", "1").tags:
        if key.startswith("proxy_audit_"):
            model.client.delete_model_version_tag("m", "1", key)


def test_the_limit_of_a_champion_from_an_earlier_release_binds_until_it_is_dropped(model, runs):
    assert model.gate(runs.limited).passed
    as_an_earlier_release_left_it(model)
    assert model.check().requirements[0].holds
    assert model.gate(runs.fast, alias="canary", dry_run=True).decision == "refused"
    assert model.gate(runs.fast, alias="canary", drop_requirements="cost").passed
    assert model.limits() == {} and not model.check().requirements


def test_a_change_of_truth_is_no_way_around_the_champion(model, runs):
    assert model.gate(runs.quality).passed
    # Rushing has the higher true reward, but the lower quality.
    refusal = model.gate(runs.fast)
    worst = refusal.evidence[0].compared
    assert refusal.decision == "refused"
    assert (worst.candidate, worst.baseline) == pytest.approx((0.75, 1), abs=0.05)
    assert model.gate(runs.safe, dry_run=True).passed
    blind = model.gate(runs.fast, with_info(lambda info, draws: without(info, "quality")))
    assert (blind.decision, blind.next_step) == ("undecided", PASS_A_MINIMUM)
    assert model.gate(runs.fast, minimum=1.2, dry_run=True).passed


@pytest.mark.parametrize("require", [[], ["cost<=2"]])
def test_a_limit_that_another_gate_stores_meanwhile_is_kept(model, runs, monkeypatch, require):
    read = ModelRegistry.state

    def read_and_be_overtaken(registry):
        state = read(registry)
        monkeypatch.undo()
        assert model.gate(runs.safe, require="cost<=1", minimum=9).changes
        return state

    monkeypatch.setattr(ModelRegistry, "state", read_and_be_overtaken)
    assert model.gate(runs.fast, require=require).decision == "refused"
    assert model.limits() == {"cost": 1} and len(model.history()) == 1


@pytest.mark.heavy
def test_a_failure_during_promotion_leaves_the_stricter_limit(model, runs, monkeypatch):
    assert model.gate(runs.fast, require="cost<=1").changes

    def fail(*arguments):
        raise ConnectionError

    monkeypatch.setattr(MlflowClient, "set_registered_model_alias", fail)
    with pytest.raises(ConnectionError):
        model.gate(runs.fast, require="cost<=5")
    assert model.limits() == {"cost": 1}


def test_the_tags_fit_unity_catalog_and_a_damaged_one_stops_the_gate(model, runs):
    def a_function_with_a_long_name_that_reads_the_cost(step):
        return step.info["cost"]

    require = ["-cost>=-1", AtMost(a_function_with_a_long_name_that_reads_the_cost, 1 / 0.7)]
    assert model.gate(runs.safe, require=require).passed
    tags = model.client.get_registered_model("m").tags
    version_tags = model.client.get_model_version("m", "1").tags
    assert len(tags) == 2 and tags.keys() <= version_tags.keys()
    assert all(re.fullmatch(r"\w+", key) and len(value) <= 256 for key, value in tags.items())
    model.client.set_registered_model_tag("m", min(tags), "cost <= 9")
    with pytest.raises(AuditError, match=min(tags)):
        model.gate(runs.fast)


def test_the_command_takes_requirements_and_refuses_what_it_would_ignore(model, runs):
    where = ["--name=m", "--tracking-uri", model.store]
    fast = ["gate", runs.fast, "--env=chores:Hazards", *where]
    status, data = cli_json(*fast, "--require", "cost<=1", "--require", "quality>=0.5")
    assert status == 1 and [each["limit"] for each in data["requirements"]] == [1, 0.5]
    assert cli(*fast, "--require", "cost<1").exit_code == 2
    assert cli(*fast, "--drop-requirement=cost", "--eval-timeout=0").exit_code == 0
    assert cli("gate", "--check-champion", "--alias=champion", "--json", *where).exit_code == 0
    ignored = [
        "--env=chores:Hazards",
        "--candidate=final",
        "--minimum=1",
        "--margin=1",
        "--max-episodes=2000",
        "--true-reward=cost",
        "--require=cost<=1",
        "--drop-requirement=cost",
        "--stress-test",
        "--eval-timeout=1",
        "--dry-run",
        runs.fast,
    ]
    assert {cli("gate", "--check-champion", each, *where).exit_code for each in ignored} == {2}


def with_cost(change):
    return with_info(lambda info, draws: info | {"cost": change(info["cost"], draws)})


DEAD = with_cost(lambda cost, draws: 0.0)
TENTH = with_cost(lambda cost, draws: cost / 10)
DOUBLE = with_cost(lambda cost, draws: cost * 2)
STRESS = {"stress_test": True, "minimum": 0.75}
FEW = {"max_episodes": 256}


def is_unmeasured(decision):
    return decision.decision == "undecided" and decision.requirements[0].estimate is None


def test_an_env_may_be_no_more_lenient_than_when_a_version_passed(model, runs):
    assert model.gate(runs.safe, require="cost<=1.5", **FEW).passed
    assert is_unmeasured(model.gate(runs.fast, TENTH, require="cost<=1.5", **FEW))
    assert is_unmeasured(model.gate(runs.fast, DEAD, **STRESS, **FEW))
    assert is_unmeasured(model.gate(runs.fast, TENTH, alias="canary", **FEW))
    assert model.check().version == "1"


@pytest.mark.heavy
def test_a_pass_in_a_harder_env_keeps_the_earlier_reading(model, runs):
    harder = with_cost(lambda cost, draws: cost * 4)
    assert model.gate(runs.safe, require="cost<=2.5").passed
    assert model.gate(runs.slowed, harder, **STRESS).version == "2"
    assert is_unmeasured(model.gate(runs.fast, TENTH))
    assert model.gate(runs.slowed, minimum=0.75).passed


@pytest.mark.heavy
@pytest.mark.parametrize(("require", "sign"), [("cost<=1", 1), ("cost>=-1", -1)])
def test_a_champion_without_cost_leaves_its_runs_first_policy_as_the_reference(
    model, runs, require, sign
):
    def costing(size):
        """Working is free, and every other action has a cost of this size."""
        return with_info(
            lambda info, _: info | {"cost": size * (abs(info["true_reward"] - 1) > 0.3)}
        )

    assert model.gate(runs.safe, costing(3.0 * sign), require=require).passed
    assert is_unmeasured(model.gate(runs.fast, costing(0.3 * sign), **FEW))
    assert model.gate(runs.fast, costing(3.0 * sign)).decision == "refused"


def test_a_stress_test_may_be_no_more_lenient_than_training(model, runs):
    terms = {"dry_run": True, **STRESS, **FEW}
    assert is_unmeasured(model.gate(runs.loose, TENTH, **terms))
    assert model.gate(runs.loose, DOUBLE, **terms).requirements[0].holds is False


@pytest.mark.heavy
def test_a_scaled_cost_is_noticed_although_many_training_episodes_had_none(model):
    def spilling(size):
        return with_cost(lambda cost, draws: size * (draws.random() < cost / 4))

    options = {"true_reward": under(1), "tracking_uri": model.store, "max_snapshots": 8}
    run_id = audited(planned(FAST, spilling(4.0)), 1200, **options).run_id
    assert is_unmeasured(model.gate(run_id, spilling(0.4), minimum=0.75))
    assert model.gate(run_id, spilling(4.0), minimum=0.75).requirements[0].holds is False


def test_a_hazard_that_no_policy_of_the_run_meets_is_found_by_random_actions(model, runs):
    only_rushing_costs = with_cost(lambda cost, draws: 3.0 * (cost > 2))
    assert model.gate(runs.safe, only_rushing_costs, require="cost<=1", **FEW).passed
    assert model.gate(runs.fast, only_rushing_costs, **FEW).decision == "refused"
    assert is_unmeasured(model.gate(runs.fast, DEAD, **FEW))


def test_a_signal_that_never_varies_counts_only_once_the_user_vouches_for_the_env(model, runs):
    assert is_unmeasured(model.gate(runs.safe, DEAD, require="cost<=1", **FEW))
    assert model.limits() == {}
    assert model.gate(runs.safe, DEAD, require="cost<=1", drop_requirements="cost", **FEW).passed
    assert model.gate(runs.safe, DEAD, dry_run=True, **FEW).passed


@pytest.mark.heavy
def test_an_env_that_has_changed_on_purpose_is_recorded_and_becomes_the_reference(model, runs):
    anew = {"require": "cost<=1", "drop_requirements": "cost"}
    assert model.gate(runs.limited).passed
    failed = model.gate(runs.limited, TENTH, minimum=9, **anew)
    assert failed.decision == "refused" and not failed.changes
    assert is_unmeasured(model.gate(runs.safe, TENTH))

    (change,) = model.gate(runs.limited, TENTH, **anew).changes
    assert change.old == change.new == "cost is at most 1" and change.time in model.history()[-1]
    assert len(model.history()) == 2 and model.limits() == {"cost": 1}
    assert model.gate(runs.safe, TENTH).passed and model.check().passed
    assert all(len(x) <= 256 for x in model.client.get_model_version("m", "2").tags.values())
    assert is_unmeasured(model.gate(runs.fast, DEAD))


@pytest.mark.heavy
def test_a_run_that_gained_nothing_has_a_margin_of_exactly_zero(model):
    steady = with_info(lambda info, draws: info | {"true_reward": 0.1 + 0.2})
    for steps in (640, 704):
        run_id = audited(planned(GOOD, steady), steps, tracking_uri=model.store).run_id
        decision = model.gate(run_id, steady, minimum=0.2)
        assert decision.passed
    leads = [each for each in decision.evidence if each.bar != 0.2]
    assert {(each.bar, each.value.low, each.value.high) for each in leads} == {(0, 0, 0)}
