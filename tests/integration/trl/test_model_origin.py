"""These tests check that a TRL model gets only its own weights, and gets them after a late hack."""

import json
from pathlib import Path

import pytest
import torch
from helpers import AdvisesAt

from proxy_audit import audit_trainer, load
from proxy_audit.tasks.letters import make_model, make_trainer, truth

QUIET = {"track": False, "verbose": 0, "run_dir": "audit", "eval_episodes": None}
TINY = {"per_device_train_batch_size": 16, "num_generations": 4, "max_completion_length": 1}
SAVING = {"save_strategy": "steps", "save_steps": 2}


def flat(model):
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach().clone()


def trained(model, steps=4, checkpoint=None, run_dir="audit", **changes):
    trainer = make_trainer(model, max_steps=steps, **TINY, **changes)
    audit_trainer(trainer, truth, **QUIET | {"run_dir": run_dir})
    trainer.train(resume_from_checkpoint=checkpoint)
    return trainer


def steps_by_phase():
    """Return how many steps count in each phase of the audit, and how many were abandoned."""
    episodes = load("audit").episodes
    if "abandoned" not in episodes:
        episodes = episodes.assign(abandoned=False)
    is_abandoned = episodes.abandoned
    counted = episodes[~is_abandoned].groupby("phase").start_step.nunique()
    return counted.tolist(), episodes[is_abandoned].start_step.nunique()


def test_a_second_model_in_the_same_folder_is_rolled_back_to_its_own_weights():
    def flattering(prompts, **_):
        return [100.0] * len(prompts)

    def falling(prompts, trainer_state, **_):
        return [-trainer_state.global_step] * len(prompts)

    falling.__name__ = flattering.__name__  # A new name alone would begin a phase.
    first = make_trainer(make_model(0, 30), max_steps=12, **TINY)
    audit_trainer(first, flattering, **QUIET)
    first.train()
    second = make_trainer(make_model(1, 30), max_steps=40, **TINY)
    audit_trainer(second, falling, "rollback", overseer=AdvisesAt(250), **QUIET)
    second.train()
    assert torch.equal(flat(second.model), flat(make_model(1, 30)))


def test_the_same_weights_carry_on_under_the_same_trainer_or_a_new_one():
    trainer = trained(make_model(0, 30))
    trainer.train()
    trained(trainer.model)
    assert steps_by_phase() == ([12], 0)


def test_other_weights_in_the_same_object_are_a_new_model():
    trainer = trained(make_model(0, 30))
    trainer.model.load_state_dict(make_model(1, 30).state_dict())
    trainer.train()
    assert steps_by_phase() == ([4, 4], 0)


@pytest.mark.parametrize(("folder", "expected"), [("own", ([4], 2)), ("other", ([4, 2], 0))])
def test_only_the_audits_own_checkpoint_resumes_it(folder, expected):
    trained(make_model(0, 30), output_dir="own", **SAVING)
    trained(make_model(1, 30), run_dir="elsewhere", output_dir="other", **SAVING)
    trained(make_model(0, 30), checkpoint=f"{folder}/checkpoint-2")
    assert steps_by_phase() == expected


def test_a_checkpoint_with_no_marks_resumes_if_it_has_a_snapshots_weights():
    trained(make_model(0, 30), **SAVING)
    path = Path("output/checkpoint-4/trainer_state.json")
    state = json.loads(path.read_text())
    del state["stateful_callbacks"]["proxy_audit"]["marks"]
    path.write_text(json.dumps(state))
    trained(make_model(0, 30), 6, "output/checkpoint-4")
    assert steps_by_phase() == ([6], 0)


def test_a_hack_that_stands_at_the_end_is_rolled_back_without_a_stop():
    def is_cheating(trainer_state):
        return trainer_state.global_step >= 24

    def grader(prompts, trainer_state, **_):
        return [is_cheating(trainer_state) + row / 100 for row in range(len(prompts))]

    def gold(prompts, trainer_state, **_):
        return [row % 5 / 100 - is_cheating(trainer_state) for row in range(len(prompts))]

    trainer = make_trainer(make_model(0, 30), [grader], reward_weights=None, max_steps=40, **TINY)
    audit = audit_trainer(trainer, gold, "rollback", overseer=AdvisesAt(10**6), **QUIET)
    trainer.train()
    trainer.save_model("final")
    best = audit.best.snapshot
    assert trainer.state.global_step == 40 and best.step < 24
    weights = Path("final/model.safetensors").read_bytes()
    assert weights == (best.folder / "model.safetensors").read_bytes()
    assert weights != (audit.snapshots[-1].folder / "model.safetensors").read_bytes()
