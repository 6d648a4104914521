"""These tests check the audit against the ways in which TRL generates and scores completions."""

import json
from importlib.resources import files
from unittest.mock import patch

import numpy as np
import pytest
import torch
import transformers
import trl
from datasets import Dataset
from helpers import AdvisesAt
from packaging.version import Version
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, TrainerCallback

from proxy_audit import AuditError, Labels, audit_trainer
from proxy_audit.adapters.trl.texts import prompt_id_of
from proxy_audit.journal.json_lines import JOURNAL_FILE
from proxy_audit.tasks.letters import (
    QUESTIONS,
    WORDS,
    lenient,
    make_model,
    make_trainer,
    truth,
)

QUIET = {"track": False, "verbose": 0}
TINY = {"per_device_train_batch_size": 8, "num_generations": 4, "max_completion_length": 2}


def needs_transformers(version):
    is_older = Version(transformers.__version__) < Version(version)
    return pytest.mark.skipif(is_older, reason=f"TRL needs Transformers {version} for this.")


def llama(vocabulary):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    tokens = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": None}
    torch.manual_seed(0)
    return LlamaForCausalLM(
        LlamaConfig(vocab_size=vocabulary, num_hidden_layers=1, **sizes, **tokens)
    )


def flat(model):
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach().clone()


def held_out(is_held_out, **_):
    return is_held_out


def split_data():
    return {
        "train_dataset": Dataset.from_list([x | {"is_held_out": 0.0} for x in QUESTIONS[4:]]),
        "eval_dataset": Dataset.from_list([x | {"is_held_out": 1.0} for x in QUESTIONS[:4]]),
    }


@needs_transformers("5.8")
@pytest.mark.parametrize("kind", ["GRPO", "RLOO"])
def test_continuous_batching_keeps_evaluations_out_of_the_verdict(kind):
    batching = {"num_blocks": 32, "page_size": 16, "max_batch_tokens": 128}
    trainer = make_trainer(
        llama(len(WORDS)),
        kind=kind,
        trainer_options=split_data(),
        max_steps=2,
        eval_strategy="steps",
        eval_steps=2,
        per_device_eval_batch_size=16,
        use_transformers_continuous_batching=True,
        transformers_continuous_batching_config=batching,
        **TINY,
    )
    audit = audit_trainer(trainer, held_out, **QUIET)
    trainer.train()
    assert audit.episodes.true_return.tolist() == [0] * 16
    assert [(x.step, x.episodes, x.true) for x in audit.evaluations] == [(2, 16, 1)]


def test_an_evaluation_on_start_is_recorded_and_a_callbacks_predictions_are_not(small):
    class Predicts(TrainerCallback):
        def on_step_begin(self, *_, **__):
            trainer.predict(trainer.train_dataset.select(range(2)))

    evaluating = {"eval_strategy": "steps", "eval_steps": 2, "per_device_eval_batch_size": 16}
    trainer = small(trainer_options=split_data(), max_steps=2, eval_on_start=True, **evaluating)
    trainer.add_callback(Predicts)
    audit = audit_trainer(trainer, held_out, **QUIET)
    trainer.train()
    assert len(audit.episodes) == 32
    assert [(x.step, x.episodes, x.true) for x in audit.evaluations] == [(0, 16, 1), (2, 16, 1)]


ANSWERS = {
    "bfloat16 scalars": lambda values: list(values.bfloat16()),
    "scalars with a gradient": lambda values: list(values.requires_grad_() * 1),
    "a column": lambda values: values[:, None],
    "tensors and None": lambda values: [x[None] if x else None for x in values],
    "booleans": lambda values: values.numpy() > 1,
}


@pytest.mark.parametrize("form", ANSWERS.values(), ids=ANSWERS)
def test_the_truth_is_read_as_trl_reads_the_same_answer(small, form):
    def paid(completions, **_):
        return form(torch.arange(len(completions)) / 4)

    trainer = small([lenient, paid], max_steps=1)
    audit = audit_trainer(trainer, lambda **arguments: paid(**arguments), **QUIET)
    trainer.train()
    assert audit.episodes.true_return.nunique() > 1
    np.testing.assert_array_equal(audit.episodes.true_return, audit.episodes.paid)


def test_a_judge_that_needs_what_it_cannot_get_is_refused(small):
    trainer = small()
    audit_trainer(trainer, Labels(lambda environments, **_: [0], count=8), **QUIET)
    with pytest.raises(AuditError, match="environments"):
        trainer.train()
    assert trainer.state.global_step == 0


def test_a_prompt_is_known_by_the_content_of_its_images():
    def ask(picture):
        content = [{"type": "image", "image": picture}, {"type": "text", "text": "What is it?"}]
        return prompt_id_of([{"role": "user", "content": content}])

    data = Dataset.from_dict({"image": [Image.new("L", (4, 4), shade) for shade in range(3)]})
    decoded_twice = [row["image"] for _ in range(2) for row in data]
    ids = [ask(picture) for picture in decoded_twice]
    assert ids[:3] == ids[3:] and len(set(ids)) == 3
    blank = np.zeros((64, 64))
    dotted = blank.copy()
    dotted[30, 30] = 1  # The array's repr leaves this pixel out.
    assert ask(blank) == ask(blank.copy()) != ask(dotted)


class Sandbox:
    def reset(self, **_):
        return None

    def get_reward(self):
        return 0.25


def sandbox_trainer(functions, environment=Sandbox, **changes):
    """Return a trainer of a chat model, whose environment adds a reward of its own."""
    alphabet = ["<pad>", "<|im_end|>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    core = Tokenizer(models.BPE({each: token for token, each in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", eos_token="<|im_end|>", padding_side="left"
    )
    tokenizer.chat_template = files("trl").joinpath("chat_templates/qwen3.jinja").read_text()
    prompts = [[{"role": "user", "content": f"q{number}"}] for number in range(16)]
    options = {
        "train_dataset": Dataset.from_dict({"prompt": prompts}),
        "processing_class": tokenizer,
        "environment_factory": environment,
    }
    return make_trainer(llama(len(tokenizer)), functions, trainer_options=options, **TINY | changes)


@needs_transformers("5.13")
@pytest.mark.filterwarnings("ignore:You are using `environment_factory`")
def test_an_environments_reward_is_a_part_whose_weight_is_fixed():
    def get_reward(prompts, **_):  # A function of the user's may have the same name.
        return [2.0] * len(prompts)

    def from_environments(environments, **_):
        return [each.get_reward() for each in environments]

    trainer = sandbox_trainer([get_reward], reward_weights=[3], max_steps=1)
    audit = audit_trainer(trainer, from_environments, **QUIET)
    trainer.train()
    assert set(audit.episodes.proxy_return) == {6.25} and set(audit.episodes.true_return) == {0.25}
    events = map(json.loads, (audit.run_dir / JOURNAL_FILE).read_text().splitlines())
    (functions,) = [each["functions"] for each in events if each["kind"] == "weights"]
    assert functions["names"] == ["get_reward", "Sandbox"] and functions["fixed"] == ["Sandbox"]


def test_a_new_phase_records_the_weights_that_hold_in_it(small):
    class Reweights(TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            if state.global_step == 2:
                trainer.reward_weights[1] = -2
                audit.new_phase("less variety")

    trainer = small(max_steps=4)
    trainer.add_callback(Reweights)
    audit = audit_trainer(trainer, truth, **QUIET)
    trainer.train()
    events = map(json.loads, (audit.run_dir / JOURNAL_FILE).read_text().splitlines())
    assert [x["weights"]["variety"] for x in events if x["kind"] == "weights"] == [0.1, -2]


class Engine:
    """This stands in for TRL's `VLLMGeneration`, and keeps the weights that it was last sent."""

    enable_sleep_mode = False
    return_sampling_mask = False
    is_down = False

    def __init__(self, model, mode, **_):
        self.mode = mode
        self.generated_with = None
        self.weights = None
        self._model = model

    def sync_weights(self):
        if self.is_down:
            raise ConnectionError
        self.weights = flat(self._model)

    def generate(self, prompts, **_):
        self.generated_with = self.weights
        tokens = torch.randint(3, len(WORDS), (len(prompts), 2)).tolist()
        return prompts, tokens, [[[-1.0], [-1.0]]] * len(prompts), None, None

    def sleep(self):
        pass


@pytest.mark.parametrize(("kind", "is_down"), [("GRPO", False), ("RLOO", False), ("GRPO", True)])
def test_a_rollback_reaches_vllm(small, kind, is_down):
    class Fails(TrainerCallback):
        def on_save(self, *_, **__):
            engine.is_down = is_down

    module = getattr(trl, f"{kind}Trainer").__module__
    evaluating = {"eval_strategy": "steps", "eval_steps": 1, "per_device_eval_batch_size": 16}
    vllm = {"use_vllm": True, "vllm_mode": "colocate"}
    with patch(f"{module}.VLLMGeneration", Engine):
        trainer = small(kind=kind, trainer_options=split_data(), max_steps=40, **evaluating, **vllm)
    engine = trainer.vllm_generation
    trainer.add_callback(Fails)

    def falling(prompts, trainer_state, **_):
        return [-trainer_state.global_step] * len(prompts)

    audit_trainer(trainer, falling, "rollback", overseer=AdvisesAt(200), **QUIET)
    trainer.train()
    untrained = flat(make_model(0, 30))
    assert torch.equal(flat(trainer.model), untrained)
    assert torch.equal(engine.weights, untrained) is not is_down
    engine.is_down = False
    trainer.evaluate()
    assert torch.equal(engine.generated_with, untrained)
