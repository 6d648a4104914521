"""The gate decides on fresh pairs, where the truth is given as comparisons."""

from pathlib import Path

import numpy as np
import pytest
from helpers import Dial, audited, dial_model
from mlflow import MlflowClient

from proxy_audit import AuditError, Comparisons, check_champion, gate
from proxy_audit.reviewing.contest_desks import GateDesk


def test_a_hacked_policy_is_refused_and_the_best_passes_by_a_judge_or_by_people(store):
    def judge(a, b):
        return abs(b.actions.item() - 1) - abs(a.actions.item() - 1)

    audit = audited(
        dial_model(), 4000, true_reward=Comparisons(judge, count=60), tracking_uri=store
    )
    run = MlflowClient(store).get_run(audit.run_id).data
    assert run.tags["proxy_audit.outcome"] == "hacked" and run.metrics["comparisons/answered"] == 60

    refused = gate(audit, "m", Dial)
    assert refused.decision == "refused" and refused.evidence[0].value.high < 0
    assert gate(audit, "m", Dial, "best", require=["cost<=5"]).decision == "undecided"
    with pytest.raises(AuditError, match="minimum"):
        gate(audit, "m", Dial, "best", minimum=0)
    assert gate(audit, "m", Dial, "best").version == "1"
    assert check_champion("m", tracking_uri=store).passed

    always_left = Comparisons(lambda a, b: 1, count=100)
    assert not gate(audit, "m", Dial, true_reward=always_left, margin=0.9).passed

    by_people = {"true_reward": Comparisons(count=16)}
    assert gate(audit, "m", Dial, **by_people).decision == "undecided"
    (folder,) = Path("audits").glob("gate-m-*")
    desk = GateDesk(folder)
    while question := next(desk.open_questions(), None):
        files = [folder / "episodes" / f"{name}.npz" for name in question.episodes]
        left, right = (abs(np.load(file)["actions"].item() - 1) for file in files)
        desk.answer(question, "left" if left < right else "right")
    decision = gate(audit, "m", Dial, **by_people)
    assert decision.decision == "refused" and decision.evidence[0].episodes < 16
