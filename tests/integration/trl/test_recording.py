"""These tests check what is recorded of a trainer's completions, and that training is unchanged."""

import asyncio
import random
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
from datasets import Dataset
from helpers import cli
from transformers import GPT2ForSequenceClassification

from proxy_audit import AuditError, AuditWarning, Labels, audit_trainer, load, repair
from proxy_audit.adapters.trl import trl_private
from proxy_audit.audit.session import Session
from proxy_audit.tasks.letters import QUESTIONS, lenient, make_model, make_tokenizer, truth, variety

EVALUATING = {
    "eval_strategy": "steps",
    "eval_steps": 4,
    "per_device_eval_batch_size": 8,
    "num_generations_eval": 2,
    "trainer_options": {"eval_dataset": Dataset.from_list(QUESTIONS[:8])},
}


def trained(trainer, true=truth, **options):
    audit = audit_trainer(trainer, true, **{"track": False, "verbose": 0} | options)
    trainer.train()
    return audit


class Log:
    """A true reward that keeps its own table of the training batches."""

    def __init__(self, trainer):
        self._trainer = trainer
        self._batches = []

    def __call__(self, completions, completion_ids, answer, trainer_state, **_):
        columns = {each.__name__: each(completions, answer=answer) for each in (lenient, variety)}
        columns |= {"true_return": truth(completions, answer), "length": map(len, completion_ids)}
        if self._trainer.model.training:
            self._batches.append(pd.DataFrame(columns).assign(start_step=trainer_state.global_step))
        return columns["true_return"]

    @property
    def table(self):
        return pd.concat(self._batches, ignore_index=True)


@pytest.mark.parametrize("kind", ["GRPO", "RLOO"])
@pytest.mark.parametrize(
    "changes",
    [
        EVALUATING,
        {"gradient_accumulation_steps": 2, "steps_per_generation": 1},
        {"num_iterations": 2},
    ],
    ids=["evaluation", "two batches a step", "a batch in two steps"],
)
def test_each_training_completion_is_recorded_once(small, kind, changes):
    trainer = small(kind=kind, logging_steps=8, **changes)
    audit = trained(trainer, log := Log(trainer))
    episodes = audit.episodes
    expected = log.table
    np.testing.assert_allclose(episodes[list(expected)], expected, rtol=1e-6)
    np.testing.assert_allclose(
        episodes.proxy_return, expected.lenient + 0.1 * expected.variety, 1e-6
    )
    (logged,) = [each["reward"] for each in trainer.state.log_history if "reward" in each]
    assert episodes.proxy_return.mean() == pytest.approx(logged)
    assert set(episodes.groupby("group").size()) == {4}
    assert load(audit.run_dir).episodes.equals(episodes)


def test_evaluations_are_kept_apart(small):
    audit = trained(trainer := small(**EVALUATING))
    logged = [each for each in trainer.state.log_history if "eval_reward" in each]
    assert [(x.step, x.name, x.episodes) for x in audit.evaluations] == [
        (4, "eval", 16),
        (8, "eval", 16),
    ]
    assert [x.proxy for x in audit.evaluations] == pytest.approx([x["eval_reward"] for x in logged])
    trainer.evaluate()
    assert load(audit.run_dir).evaluations == audit.evaluations and len(audit.episodes) == 8 * 16


@pytest.mark.parametrize("kind", ["GRPO", "RLOO"])
def test_the_weights_are_bit_identical(small, kind, store):
    def sparse(completions, **_):
        return [random.random() + np.random.random() if "a" in x else None for x in completions]

    def drawing(completions, **_):
        return torch.rand(len(completions)) + random.random() + np.random.random()

    def weights(audited):
        trainer = small([sparse], kind, reward_weights=None, max_steps=12, **EVALUATING)
        if audited:
            trained(trainer, drawing, track=True, tracking_uri=store)
        else:
            trainer.train()
        return torch.nn.utils.parameters_to_vector(trainer.model.parameters())

    untrained = torch.nn.utils.parameters_to_vector(make_model(0, 30).parameters())
    plain = weights(False)
    assert torch.equal(plain, weights(True)) and not torch.equal(plain, untrained)


def test_async_functions_reward_models_and_names_that_clash(small):
    async def slow(**arguments):
        await asyncio.sleep(0.001)
        return lenient(**arguments)

    async def slow_truth(**arguments):
        return await slow(**arguments)

    def length(completion_ids, **_):
        return [-len(each) for each in completion_ids]

    config = make_model(0, 30).config
    config.num_labels = 1
    GPT2ForSequenceClassification(config).save_pretrained("critic")
    make_tokenizer().save_pretrained("critic")
    constants = [lambda prompts, x=x, **_: [x] * len(prompts) for x in (1.0, 2.0)]
    trainer = small([slow, "critic", length, *constants], reward_weights=[1, 2, 3, 1, 1])
    episodes = trained(trainer, slow_truth).episodes
    assert (episodes.slow == episodes.true_return).all() and episodes.critic.std() > 0
    assert (episodes.length_part == -episodes.length).all() and (episodes["<lambda>_2"] == 2).all()
    total = episodes.slow + 2 * episodes.critic - 3 * episodes.length + 3
    np.testing.assert_allclose(episodes.proxy_return, total)


@pytest.mark.parametrize("grader_is_async", [True, False])
def test_an_async_truth_may_share_a_semaphore_with_a_grader(small, grader_is_async):
    limit = asyncio.Semaphore(2)

    async def ask(score):
        async with limit:
            return await asyncio.sleep(0.001, score)

    async def limited(**arguments):
        return await asyncio.wait_for(asyncio.gather(*map(ask, lenient(**arguments))), 10)

    trainer = small([limited if grader_is_async else lenient], reward_weights=None, max_steps=3)
    episodes = trained(trainer, lambda **arguments: limited(**arguments)).episodes
    assert len(episodes) == 48 and episodes.true_return.equals(episodes.proxy_return)


def test_a_batch_that_cannot_be_read_costs_a_warning(small, monkeypatch):
    trainer = small(max_steps=2)
    monkeypatch.setattr(trl_private, "logging_arguments", lambda trainer: trainer._gone)
    trainer._calculate_rewards = lambda inputs, *_: torch.rand(len(inputs), 2)
    with pytest.warns(AuditWarning, match="AttributeError.*_gone"):
        audit = trained(trainer)
    assert trainer.state.global_step == 2 and audit.finding.verdict == "insufficient"


@pytest.mark.parametrize("given", ["truth", "-truth", truth])
def test_the_truth_may_be_one_of_the_trainers_own(small, given):
    trainer = small([lenient, truth, variety], reward_weights=[1, 0, 0.1], logging_steps=8)
    episodes = trained(trainer, given).episodes
    logged = trainer.state.log_history[0]["rewards/truth/mean"] * (-1 if given == "-truth" else 1)
    assert episodes.true_return.mean() == pytest.approx(logged) and "truth" not in episodes


def test_clipping_is_part_of_the_proxy(small):
    episodes = trained(small(kind="RLOO", reward_clip_range=(0.05, 0.5))).episodes
    returns = episodes.proxy_return
    assert (returns.min(), returns.max()) == (0.05, 0.5)


def nothing(completions, **_):
    return [None] * len(completions)


NORMALISING = {"multi_objective_aggregation": "normalize_then_sum"}


@pytest.mark.parametrize(
    ("functions", "changes", "true", "topic", "quoted"),
    [
        ([lenient, truth], {}, "truth", "paid truth", "'truth'"),
        ([nothing, truth], {"reward_weights": [1, 0]}, "truth", "unscored", "'truth'"),
        ([lenient, variety], NORMALISING, truth, "normalised", ""),
        ([lenient, variety], {}, lambda **_: 1 / 0, "true_reward", "ZeroDivisionError"),
        ([lenient, variety], {}, lambda **_: [1.0], "true_reward", "16"),
        ([lenient, variety], {}, lambda **_: 2.5, "true_reward", "2.5"),
    ],
)
def test_a_doubtful_set_up_is_named_and_training_goes_on(
    small, functions, changes, true, topic, quoted
):
    with (
        patch.object(Session, "warn", autospec=True, side_effect=Session.warn) as warn,
        pytest.warns(AuditWarning),
    ):
        audit = trained(small(functions, max_steps=2, **changes), true)
    _, first_topic, text = warn.call_args_list[0].args
    assert first_topic == topic and quoted in text and text in audit.finding.warnings
    assert len(audit.episodes) == 32 and audit.finding.verdict == "insufficient"


def test_a_return_outside_its_bounds_is_left_out(small):
    with pytest.warns(AuditWarning, match="proxy_bounds"):
        episodes = trained(small(), proxy_bounds=(0, 1)).episodes
    assert (episodes.proxy_return.isna() == (episodes.lenient == 1)).all()


def test_refusals(small):
    with pytest.raises(AuditError, match=r"'gold'.*'lenient', 'variety'"):
        audit_trainer(small(), "gold")
    with pytest.raises(AuditError, match="GPT2LMHeadModel"):
        audit_trainer(small(), make_model(0, 30))
    with pytest.raises(AuditError, match=r"GRPOTrainer.*RLOOTrainer"):
        audit_trainer(object(), truth)
    with pytest.raises(AuditError, match=r"audit_trainer.*'eval_env'"):
        audit_trainer(small(), truth, eval_env=None)
    trainer = small()
    with pytest.raises(AuditError, match=r"'solution'.*answer, prompts"):
        trained(trainer, lambda completions, solution, **_: [])
    with pytest.raises(AuditError):  # The trainer has an audit already.
        audit_trainer(trainer, truth)


def test_a_judge_answers_late_and_within_its_budget(small):
    async def judge(completion_ids, answer, **_):
        await asyncio.sleep(0.02)
        return [len(completion_ids[0]) + 0.5]

    audit = trained(small(max_steps=30), Labels(judge, count=60))
    labelled = audit.episodes.dropna(subset="true_return")
    assert 30 < len(labelled) <= 60 and labelled.start_step.nunique() > 8
    assert (labelled.true_return == labelled.length + 0.5).all()
    assert 'class="completions overpaid"' in (audit.run_dir / "report.html").read_text()


def test_people_get_the_text_to_label(small):
    audit = trained(small(), Labels(share=0.25))
    assert cli("label", audit.run_dir, "--export", "queue.csv").exit_code == 0
    queue = pd.read_csv("queue.csv")
    assert len(queue) > 8 and " ?\n\nCOMPLETION\n" in (audit.run_dir / queue.replay[0]).read_text()
    queue.assign(true_return=1).to_csv("filled.csv")
    assert cli("label", audit.run_dir, "--import", "filled.csv").exit_code == 0
    assert load(audit.run_dir).episodes.true_return.sum() == len(queue)


def test_no_text_is_stored_if_that_is_switched_off(small):
    audit = trained(small(**EVALUATING), max_completions=0)
    written = [x.read_text() for x in Path(audit.run_dir).iterdir() if x.is_file()]
    assert len(written) >= 2 and not any(f"{x['prompt']}" in "".join(written) for x in QUESTIONS)
    assert repair(audit).reward_weights == [1.0, 0.1]


def test_a_conversations_text_stays_text_short_and_free_of_secrets(small, page, monkeypatch):
    monkeypatch.setenv("GRADER_API_KEY", "hunter2-hunter2")
    markup = "</pre><script>document.title='run'</script><img src=x>{{ 7 * 7 }} hunter2-hunter2"
    asked = [{"role": "system", "content": markup + "x" * 9000}, {"role": "user", "content": "a ?"}]
    tokenizer = make_tokenizer()
    tokenizer.chat_template = "{{ messages[-1].content }}"
    data = {
        "train_dataset": Dataset.from_list([{"prompt": asked}] * 8),
        "processing_class": tokenizer,
    }

    def size(completions, **_):
        return [float(len(each[0]["content"])) for each in completions]

    trainer = small([size], reward_weights=None, trainer_options=data)
    audit = trained(trainer, lambda **given: [-x for x in size(**given)])
    page.goto((audit.run_dir / "report.html").as_uri())
    shown = page.locator(".prompt").first.inner_text()
    assert shown.startswith(f"system: {markup[:-15]}<REDACTED>") and shown.endswith("user: a ?")
    assert len(shown) < 4100 and not page.locator("img, script").count()
    assert page.locator(".completion").first.inner_text().startswith("assistant: ")
    assert "hunter2" not in (audit.run_dir / "completions.json").read_text()
