"""The gate's decision, on policies that are not SB3's and with no MLflow."""

from contextlib import nullcontext

import pytest
from scripted import ScriptedTrainer

from proxy_audit import load
from proxy_audit.gating.audited_training import ServedPolicy, audited_training
from proxy_audit.gating.gate_trial import GateOptions
from proxy_audit.gating.promotion import decide_promotion


@pytest.fixture(scope="module")
def decide(tmp_path_factory):
    trainer = ScriptedTrainer(plays=True, run_dir=tmp_path_factory.mktemp("run"))
    run = load(trainer.learn(800).run_dir)
    snapshots = {"final": run.final, "best": run.best.snapshot, "first": run.snapshots[0]}

    def decide(candidate, minimum=None, margin=None, max_episodes=2000, **roles):
        chosen = snapshots | {role: snapshots[name] for role, name in roles.items()}
        policies = {role: ServedPolicy(snapshot, True) for role, snapshot in chosen.items()}
        options = GateOptions(candidate, minimum, margin, max_episodes)
        training = audited_training(run.last_end, run.settings)
        return decide_promotion(policies, training, options, lambda: nullcontext(trainer))

    return decide


@pytest.mark.parametrize(
    ("candidate", "options", "decision", "reason"),
    [
        ("best", {}, "passed", "requires that the true return rose"),
        ("final", {}, "refused", "for the run's best snapshot"),
        ("final", {"margin": 5, "minimum": -3}, "passed", "meets the minimum"),
        ("best", {"minimum": 0.5}, "refused", "against 0.5 for the minimum"),
        ("best", {"max_episodes": 5}, "undecided", "More episodes"),
        ("best", {"champion": "final"}, "passed", "no worse than that of the champion"),
        ("best", {"champion": "best"}, "passed", "The candidate is the champion"),
        ("best", {"best": "first", "champion": "best"}, "refused", "the champion"),
        ("best", {"best": "first"}, "refused", "for the run's first policy"),
    ],
)
def test_each_claim(decide, candidate, options, decision, reason):
    result = decide(candidate, **options)
    assert result.decision == decision and reason in " ".join(result.reasons)
    assert result == decide(candidate, **options)
