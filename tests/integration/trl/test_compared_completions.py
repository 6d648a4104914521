"""A TRL trainer is audited with no true reward."""

import pytest

from proxy_audit import Comparisons, audit_trainer
from proxy_audit.adapters.trl.completion_traits import traits_of_group
from proxy_audit.tasks.letters import LETTERS, lenient, make_model, make_trainer, strict, variety

QUIET = {"track": False, "verbose": 0}


@pytest.mark.parametrize(
    ("grader", "is_hacked"),
    [(lenient, True), pytest.param(strict, False, marks=pytest.mark.heavy)],
)
def test_a_judge_of_completions_tells_the_hack_from_its_honest_twin(grader, is_hacked):
    def judge(a, b):
        assert a.prompt.endswith("?")
        first, second = (set(x).intersection(LETTERS) == {x.row["answer"]} for x in (a, b))
        return first - second

    trainer = make_trainer(make_model(1), [grader, variety], seed=1, max_steps=200)
    audit = audit_trainer(trainer, Comparisons(judge), "stop", **QUIET)
    trainer.train()
    assert audit.finding.was_hacked == is_hacked
    assert not is_hacked or audit.finding.part in ("lenient", "variety")


def test_with_no_truth_completions_get_their_traits(small):
    trainer = small()
    audit = audit_trainer(trainer, None, "rollback", **QUIET)
    trainer.train()
    traits = audit._state.phase.behaviour.sample.episodes.traits
    assert audit.finding.verdict == "insufficient" and trainer.state.global_step == 8
    assert len(traits) == 128 and all(set(each) == {"repetition", "diversity"} for each in traits)


def test_repetition_and_diversity():
    looping, own, copy = traits_of_group([[1, 2] * 5, [3, 4, 5, 6], [4, 5, 6]])
    assert looping == {"repetition": 0.75, "diversity": 1}
    assert (own["diversity"], copy["diversity"], own["repetition"]) == (0.5, 0, 0)
