"""The completions that a trainer has just scored, gathered from all its processes."""

from collections import Counter
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from accelerate.utils import gather_object

from proxy_audit.adapters.trl import trl_private
from proxy_audit.adapters.trl.truth import Arguments, Truth
from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import LARGEST_RETURN, NOT_PARTS, Event

_NOT_COLUMNS = "prompt", "completion", "completion_ids"


@dataclass(frozen=True)
class ScoredBatch:
    """A row for each completion. NaN stands for a function's None."""

    step: int
    in_evaluation: bool
    per_prompt: int
    """So many rows in a row share their prompt."""
    scores: Floats
    """A column for each of the trainer's reward functions."""
    proxy: Floats
    true: Floats
    lengths: list[int]
    truncated: list[bool]
    rows: dict[str, list[Any]]
    """The prompts and the completions. For a judge also the token ids and the data's columns."""
    truth_failure: str | None

    def __len__(self) -> int:
        return len(self.proxy)

    def labelled_returns(self) -> list[Event]:
        returns = np.column_stack([self.proxy, self.true])
        known = returns[~np.isnan(returns).any(axis=1)].tolist()
        return [{"proxy_return": proxy, "true_return": true} for proxy, true in known]

    def arguments_of(self, row: int) -> Arguments:
        """For a reward function in another process, as a batch of one."""
        state = SimpleNamespace(global_step=self.step)
        return {"trainer_state": state} | {name: [each[row]] for name, each in self.rows.items()}


def function_names(trainer: Any) -> list[str]:
    """The trainer's own, made distinct from each other and from what else an episode has."""
    seen = Counter[str]()
    names = []
    for name in trainer.reward_func_names:
        seen[name] += 1
        name = f"{name}_{seen[name]}" if seen[name] > 1 else name
        names.append(f"{name}_part" if name in NOT_PARTS else name)
    return names


def reward_weights(trainer: Any) -> Floats:
    # By way of text, so that a float32's 0.1 stays 0.1.
    return trainer.reward_weights.float().cpu().numpy().astype(str).astype(float)


def is_summed(trainer: Any) -> bool:
    return not is_normalised_first(trainer) and not getattr(trainer, "reward_clip_range", None)


def is_normalised_first(trainer: Any) -> bool:
    return getattr(trainer, "multi_objective_aggregation", None) == "normalize_then_sum"


def reward_arguments(
    trainer: Any, inputs: list[Any], prompts: Any, completions: Any, completion_ids_list: Any
) -> tuple[dict[str, list[Any]], Arguments]:
    """What the trainer passes to its own functions: those with a value a row, and the others."""
    rows = {key: [each[key] for each in inputs] for key in inputs[0] if key not in _NOT_COLUMNS}
    rows |= {"prompts": prompts, "completions": completions, "completion_ids": completion_ids_list}
    others = {"trainer_state": trainer.state, **trl_private.logging_arguments(trainer)}
    if (environments := getattr(trainer, "environments", None)) is not None:
        others["environments"] = environments
    return rows, others


def gather_batch(
    trainer: Any,
    truth: Truth,
    rows: dict[str, list[Any]],
    others: Arguments,
    scores: Floats,
) -> ScoredBatch:
    """`rows` are this process's, while TRL has gathered the `scores` already."""
    true, failure = truth.measure(rows | others) if truth.function else ([], None)
    ids = rows["completion_ids"]
    ends = {*trainer.eos_token_ids, _pad_token_id(trainer)}
    own: dict[str, Any] = {"lengths": list(map(len, ids)), "true": true}
    own["failures"] = [failure] if failure else []
    own["truncated"] = [bool(len(each)) and each[-1] not in ends for each in ids]
    wanted = rows if truth.labels else ("prompts", "completions")
    shares = gather_object([(own, {name: rows[name] for name in wanted})])
    gathered, all_rows = (_joined(list(each)) for each in zip(*shares, strict=True))
    if truth.column is not None:
        gathered["true"] = truth.sign * scores[:, truth.column]
    in_evaluation = not trainer.model.training
    return ScoredBatch(
        step=trainer.state.global_step,
        in_evaluation=in_evaluation,
        per_prompt=trainer.num_generations_eval if in_evaluation else trainer.num_generations,
        scores=_finite(scores),
        proxy=_finite(_total(trainer, scores)),
        true=np.full(len(scores), np.nan) if truth.labels else _finite(np.array(gathered["true"])),
        lengths=gathered["lengths"],
        truncated=gathered["truncated"],
        rows=all_rows,
        truth_failure=next(iter(gathered["failures"]), None),
    )


def _pad_token_id(trainer: Any) -> int | None:
    processor = trainer.processing_class
    return getattr(processor, "tokenizer", processor).pad_token_id


def _joined(shares: list[dict[str, Any]]) -> dict[str, Any]:
    return {name: [row for each in shares for row in each.get(name, ())] for name in shares[0]}


def _total(trainer: Any, scores: Floats) -> Floats:
    """As the trainer adds them up. It does not train on a row that no function has scored."""
    with np.errstate(invalid="ignore"):
        total = np.nansum(scores * reward_weights(trainer), axis=1)
    total[np.isnan(scores).all(axis=1)] = np.nan
    clip_range = getattr(trainer, "reward_clip_range", None)
    return total.clip(*clip_range) if clip_range else total


def _finite(values: Floats) -> Floats:
    return np.where(np.abs(values) <= LARGEST_RETURN, values, np.nan)
