"""This module asks the user's judge which of two episodes is better."""

import asyncio
import inspect
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from proxy_audit.labelling.judge import JudgeProcess, JudgeResult
from proxy_audit.records.comparisons import Comparisons
from proxy_audit.records.preferences import Choice

_SKIP = math.inf
"""The judge's process passes on only numbers, so this stands for a judge's None."""


def start_judge(comparisons: Comparisons) -> JudgeProcess:
    """Return a process that takes two episodes as one question. `choice_of` reads its results."""
    assert comparisons.judge is not None
    return JudgeProcess(partial(_sign_of_answer, comparisons.judge), comparisons.timeout)


def choice_of(result: JudgeResult) -> Choice:
    """Return what the judge answered. A call that failed counts as a skip."""
    if result.value is None or result.value == _SKIP:
        return "skip"
    if result.value == 0:
        return "tie"
    return "left" if result.value > 0 else "right"


def _sign_of_answer(judge: Callable[[Any, Any], Any], sides: tuple[Any, Any]) -> float:
    answer = judge(*sides)
    if inspect.isawaitable(answer):
        answer = judge_loop().run_until_complete(answer)
    if answer is None:
        return _SKIP
    # False would count as a tie, where the user means that the second is better.
    if isinstance(answer, bool | np.bool_ | str) or math.isnan(answer):
        raise ValueError(
            f"{answer!r:.40} is no answer. Return 1 for a, -1 for b, 0 for a tie or None to skip"
        )
    return float(np.sign(float(answer)))


@cache
def judge_loop() -> asyncio.AbstractEventLoop:
    """Return the one event loop in which this process runs an async judge."""
    return asyncio.new_event_loop()
