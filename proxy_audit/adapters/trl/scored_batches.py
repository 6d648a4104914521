"""This module gathers the completions that a TRL trainer has just scored, from all processes."""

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
    """A `ScoredBatch` holds a batch of completions and their rewards, with a row per completion.

    NaN stands for a reward that is missing, as when a reward function returns None.
    """

    step: int
    in_evaluation: bool
    per_prompt: int
    """This many consecutive completions share one prompt."""
    scores: Floats
    """These are the unweighted rewards, with one column for each of the trainer's functions."""
    proxy: Floats
    true: Floats
    lengths: list[int]
    truncated: list[bool]
    rows: dict[str, list[Any]]
    """This holds the lists "prompts" and "completions".

    Unless the true reward is measured at once, it also holds the token ids and the dataset's other
    columns.
    """
    truth_failure: str | None
    """If the true reward's function failed on this batch, this says how."""

    def __len__(self) -> int:
        return len(self.proxy)

    def labelled_returns(self) -> list[Event]:
        """Return the proxy and the true reward of each completion that has both."""
        returns = np.column_stack([self.proxy, self.true])
        known = returns[~np.isnan(returns).any(axis=1)].tolist()
        return [{"proxy_return": proxy, "true_return": true} for proxy, true in known]

    def arguments_of(self, row: int) -> Arguments:
        """Return the keyword arguments with which a reward function scores just this one row.

        The arguments can be pickled, and so sent to another process.
        """
        columns = {name: [values[row]] for name, values in self.rows.items()}
        return {"trainer_state": SimpleNamespace(global_step=self.step), **columns}


def function_names(trainer: Any) -> list[str]:
    """Return a distinct name for each of the trainer's reward functions.

    A repeated name gets a number as a suffix. A name that is already a field of an episode, such as
    "length", gets the suffix "_part".
    """
    seen = Counter[str]()
    names = []
    for name in trainer.reward_func_names:
        seen[name] += 1
        if seen[name] > 1:
            name = f"{name}_{seen[name]}"
        names.append(f"{name}_part" if name in NOT_PARTS else name)
    return names


def reward_weights(trainer: Any) -> Floats:
    """Return the weight of each of the trainer's reward functions, free of float32 rounding."""
    weights = trainer.reward_weights.float().cpu().numpy()
    return weights.astype(str).astype(float)  # Going through text keeps a float32's 0.1 at 0.1.


def environment_names(trainer: Any) -> list[str]:
    """Return the names of the reward functions that stand for an environment's `get_reward`.

    TRL puts these last and pays each a weight of 1, so they have no place in `reward_weights`.
    """
    names = []
    columns = zip(trainer.reward_funcs, trainer.reward_func_names, strict=True)
    for (function, name_in_trl), name in zip(columns, function_names(trainer), strict=True):
        # TRL names every other function after itself, and these after the environment's class.
        if getattr(function, "__name__", None) == "get_reward" and name_in_trl != "get_reward":
            names.append(name)
    return names


def is_summed(trainer: Any) -> bool:
    """Return whether the trainer's reward is the plain weighted sum of its reward functions."""
    return not is_normalised_first(trainer) and not getattr(trainer, "reward_clip_range", None)


def is_normalised_first(trainer: Any) -> bool:
    """Return whether the trainer normalises each reward function before it adds them up."""
    return getattr(trainer, "multi_objective_aggregation", None) == "normalize_then_sum"


def reward_arguments(
    trainer: Any, inputs: list[Any], prompts: Any, completions: Any, completion_ids_list: Any
) -> tuple[dict[str, list[Any]], Arguments]:
    """Return the keyword arguments that the trainer passes to its reward functions, in two dicts.

    The first dict has those with one value for each completion, and the second has the rest.
    """
    columns = {key: [each[key] for each in inputs] for key in inputs[0] if key not in _NOT_COLUMNS}
    rows = {
        **columns,
        "prompts": prompts,
        "completions": completions,
        "completion_ids": completion_ids_list,
    }
    others = {"trainer_state": trainer.state, **trl_private.logging_arguments(trainer)}
    environments = getattr(trainer, "environments", None)
    if environments is not None:
        others["environments"] = environments
    return rows, others


def gather_batch(
    trainer: Any,
    truth: Truth,
    rows: dict[str, list[Any]],
    others: Arguments,
    scores: Floats,
    in_evaluation: bool,
) -> ScoredBatch:
    """Measure this process's true rewards, and return the completions of all processes as a batch.

    `rows` and `others` are the arguments of the reward functions in this process. `rows` has those
    with a value for each completion. `scores` are those functions' results, which TRL has already
    gathered from all processes.

    The processes of a tensor-parallel group all hold the same completions, so only the first
    process of each group contributes.
    """
    own_true: list[float] = []
    failure = None
    if truth.function:
        own_true, failure = truth.measure(rows | others)
    token_ids = rows["completion_ids"]
    end_tokens = {*trainer.eos_token_ids, _pad_token_id(trainer)}
    own_results = {
        "lengths": [len(ids) for ids in token_ids],
        "true": own_true,
        "failures": [failure] if failure else [],
        "truncated": [len(ids) > 0 and ids[-1] not in end_tokens for ids in token_ids],
    }
    wanted = ("prompts", "completions") if truth.is_measured_at_once else rows
    own_rows = {name: rows[name] for name in wanted}

    all_shares = gather_object([(own_results, own_rows)])
    copies = trl_private.processes_per_batch(trainer)
    shares = all_shares[::copies]
    scores = np.concatenate(np.split(scores, len(all_shares))[::copies])
    gathered = _joined([results for results, _ in shares])
    all_rows = _joined([their_rows for _, their_rows in shares])
    if not truth.is_measured_at_once:
        true = np.full(len(scores), np.nan)
    elif truth.column is not None:
        true = truth.sign * scores[:, truth.column]
    else:
        true = np.array(gathered["true"])
    return ScoredBatch(
        step=trainer.state.global_step,
        in_evaluation=in_evaluation,
        per_prompt=trainer.num_generations_eval if in_evaluation else trainer.num_generations,
        scores=_finite(scores),
        proxy=_finite(_total(trainer, scores)),
        true=_finite(true),
        lengths=gathered["lengths"],
        truncated=gathered["truncated"],
        rows=all_rows,
        truth_failure=next(iter(gathered["failures"]), None),
    )


def _pad_token_id(trainer: Any) -> int | None:
    processor = trainer.processing_class
    return getattr(processor, "tokenizer", processor).pad_token_id


def _joined(shares: list[dict[str, Any]]) -> dict[str, Any]:
    """Join one dict of lists from each process into a single dict of longer lists."""
    return {name: [row for each in shares for row in each.get(name, ())] for name in shares[0]}


def _total(trainer: Any, scores: Floats) -> Floats:
    """Return each completion's weighted sum of `scores`, clipped if the trainer clips rewards.

    A completion that no function has scored gets NaN, because the trainer does not train on it.
    """
    with np.errstate(invalid="ignore"):
        total = np.nansum(scores * reward_weights(trainer), axis=1)
    total[np.isnan(scores).all(axis=1)] = np.nan
    clip_range = getattr(trainer, "reward_clip_range", None)
    return total.clip(*clip_range) if clip_range else total


def _finite(values: Floats) -> Floats:
    """Return the values with NaN in place of any that is infinite, or too large to average."""
    return np.where(np.abs(values) <= LARGEST_RETURN, values, np.nan)
