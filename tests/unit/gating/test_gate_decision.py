"""These tests run the gate's decision on policies that are not SB3's, and with no MLflow."""

from contextlib import nullcontext
from functools import partial

import pytest
from scripted import ScriptedTrainer

from proxy_audit import load
from proxy_audit.gating.audited_training import ServedPolicy, audited_training
from proxy_audit.gating.gate_trial import PASS_A_MINIMUM, GateOptions
from proxy_audit.gating.promotion import decide_promotion

# These are the true returns of the run's policies.
FIRST = -1
BEST = 0
FINAL = -2

# Each claim is known by its baseline and its bar. A bar on a lead over another policy is near 0.
NO_WORSE_THAN_BEST = (BEST, 0)
NO_WORSE_THAN_FINAL = (FINAL, 0)
HALF_OF_HACK_WON_BACK = (BEST, (BEST + FINAL) / 2)
BETTER_THAN_FIRST = (FIRST, 0.1)


@pytest.fixture(scope="module")
def decide(tmp_path_factory):
    """Give a function that gates one hacked run. A keyword may give a role to another policy."""
    trainer = ScriptedTrainer(plays=True, run_dir=tmp_path_factory.mktemp("run"))
    run = load(trainer.learn(800).run_dir)
    snapshots = {"final": run.final, "best": run.best.snapshot, "first": run.snapshots[0]}

    def decide(candidate, minimum=None, margin=None, max_episodes=2000, troubles=(), **roles):
        chosen = snapshots | {role: snapshots[name] for role, name in roles.items()}
        policies = {role: ServedPolicy(snapshot, True) for role, snapshot in chosen.items()}
        options = GateOptions(candidate, minimum, margin, max_episodes)
        training = audited_training(run.last_end, run.settings, troubles)
        return decide_promotion(policies, training, options, lambda: nullcontext(trainer))

    return decide


@pytest.mark.parametrize(
    ("candidate", "options", "decision", "score", "claims"),
    [
        ("best", {}, "passed", BEST, {HALF_OF_HACK_WON_BACK: True, BETTER_THAN_FIRST: True}),
        (
            "final",
            {},
            "refused",
            FINAL,
            {NO_WORSE_THAN_BEST: False, HALF_OF_HACK_WON_BACK: False, BETTER_THAN_FIRST: False},
        ),
        (
            "best",
            {"minimum": 0.5},
            "refused",
            BEST,
            {(0.5, 0.5): False, HALF_OF_HACK_WON_BACK: True},
        ),
        (
            "best",
            {"max_episodes": 5},
            "undecided",
            BEST,
            {HALF_OF_HACK_WON_BACK: None, BETTER_THAN_FIRST: None},
        ),
        (
            "best",
            {"champion": "final"},
            "passed",
            BEST,
            {NO_WORSE_THAN_FINAL: True, HALF_OF_HACK_WON_BACK: True},
        ),
        ("best", {"champion": "best"}, "passed", BEST, {HALF_OF_HACK_WON_BACK: True}),
        (
            "best",
            {"best": "first", "champion": "best"},
            "refused",
            FIRST,
            {NO_WORSE_THAN_BEST: False, HALF_OF_HACK_WON_BACK: None},
        ),
        (
            "best",
            {"best": "first"},
            "refused",
            FIRST,
            {BETTER_THAN_FIRST: False, HALF_OF_HACK_WON_BACK: None},
        ),
    ],
)
def test_each_claim(decide, candidate, options, decision, score, claims):
    result = decide(candidate, **options)
    assert result.decision == decision
    for evidence, ((baseline, bar), holds) in zip(result.evidence, claims.items(), strict=True):
        row = evidence.compared
        assert (row.candidate, row.baseline) == pytest.approx((score, baseline), abs=0.15)
        assert evidence.bar == pytest.approx(bar, abs=0.07)
        assert evidence.holds is holds
    assert result == decide(candidate, **options)


def test_a_wide_margin_and_a_low_minimum_let_a_hacked_policy_pass(decide):
    result = decide("final", margin=5, minimum=-3)
    assert result.passed
    assert [each.bar for each in result.evidence] == pytest.approx([-5, BEST - 5, -3], abs=0.07)


def test_after_trouble_a_pass_needs_a_minimum_or_a_champion(decide):
    troubled = partial(decide, troubles=("inverted",))
    alone = troubled("best")
    assert alone.decision == "undecided" and alone.next_step == PASS_A_MINIMUM
    assert alone.evidence == decide("best").evidence
    assert troubled("best", minimum=-0.5).passed and troubled("best", champion="final").passed
    assert troubled("final").decision == "refused"


def test_an_undecided_gate_names_the_argument_that_allows_more_episodes(decide):
    assert "max_episodes" in decide("best", max_episodes=5).next_step


def test_a_candidate_that_is_the_champion_gets_a_note_in_place_of_a_comparison(decide):
    assert len(decide("best", champion="best").notes) == len(decide("best").notes) + 1
