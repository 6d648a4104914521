"""The true reward of completions: a function, one of the trainer's own, or a costly judge."""

import asyncio
import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any

from proxy_audit.errors import AuditError
from proxy_audit.randomness import generators_preserved
from proxy_audit.records.labels import Labels
from proxy_audit.records.names import cost_warning
from proxy_audit.records.validation import as_returns

Arguments = dict[str, Any]
"""What TRL passes to a reward function."""


class Truth:
    """At most one of `function`, `column` and `labels` is set."""

    def __init__(self, given: Any, trainer: Any, names: Sequence[str]) -> None:
        functions = trainer.reward_funcs
        self.function: Callable[..., Any] | None = None
        self.column: int | None = None
        """Its place among the trainer's reward functions."""
        self.labels: Labels | None = None
        self.sign = 1.0
        self.name = getattr(given, "__name__", type(given).__name__)
        self._is_checked = False
        # The graders' own loop, as the truth may share a client or a semaphore with them.
        self._loop = getattr(trainer, "async_loop", None)
        if isinstance(given, str):
            self._choose_by_name(given, names)
        elif isinstance(given, Labels):
            judge = given.judge and partial(_judge_one, given.judge)
            self.labels = Labels(judge, share=given.share, count=given.count, timeout=given.timeout)
            self.name = getattr(given.judge, "__name__", "a judge" if judge else "people")
        elif given in functions:  # a second call would double its cost
            self._choose_by_name(names[functions.index(given)], names)
        elif callable(given) and not hasattr(given, "state_dict"):
            self.function = given
        else:
            raise AuditError(
                "true_reward must be a reward function, the name of one of the trainer's, or "
                f"Labels, not {type(given).__name__}. Give a reward model to the trainer with "
                "a weight of 0, and name it here."
            )

    def _choose_by_name(self, name: str, names: Sequence[str]) -> None:
        if name not in names and name.startswith("-"):
            self.sign = -1.0
            name = name[1:]
        if name not in names:
            raise AuditError(
                f"The trainer has no reward function {name!r}. It has "
                f"{', '.join(map(repr, names))}. Name one of them, or pass the function itself."
            )
        self.column = names.index(name)
        self.name = name

    @property
    def in_words(self) -> str:
        if self.labels:
            return f"given for a sample of completions by {self.name}"
        return f"{'minus ' * (self.sign < 0)}the function {self.name}"

    @property
    def cost_warning(self) -> str | None:
        negated = "a function that negates it" if self.column is None else repr(f"-{self.name}")
        return cost_warning(self.name, negated) if self.sign > 0 else None

    def require_fit(self, arguments: Arguments) -> None:
        if self.function and not self._is_checked:
            try:
                inspect.signature(self.function).bind(**arguments)
            except TypeError as error:
                raise AuditError(
                    f"true_reward cannot be called as a TRL reward function: {error}. It gets "
                    f"{', '.join(arguments)}. Take those that it needs, and **kwargs."
                ) from None
            self._is_checked = True

    def measure(self, arguments: Arguments) -> tuple[list[float], str | None]:
        """The function's values, with NaN for none, and what went wrong if it failed."""
        assert self.function is not None
        count = len(arguments["completions"])
        try:
            with generators_preserved():
                answer = self.function(**arguments)
                answer = self._awaited(answer) if inspect.iscoroutine(answer) else answer
            values = answer.tolist() if hasattr(answer, "tolist") else answer
            if not isinstance(values, Iterable):
                raise AuditError(f"It gave {values!r}. It must give a number for each completion.")
            values = as_returns("Its answer", list(values), missing_allowed=True).tolist()
            if len(values) != count:
                raise AuditError(f"It gave {len(values)} values for {count} completions.")
        except Exception as error:
            return [float("nan")] * count, f"{type(error).__name__}: {error}"
        return values, None

    def _awaited(self, coroutine: Any) -> Any:
        if self._loop is None:
            # Not at the top, because a judge's process imports this file and needs no TRL.
            from trl.trainer.utils import start_event_loop_in_daemon

            _, self._loop, _ = start_event_loop_in_daemon("proxy-audit truth")
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()


def _judge_one(judge: Callable[..., Any], arguments: Arguments) -> Any:
    """Runs in the judge's process, on a batch of one completion."""
    answer = judge(**arguments)
    (value,) = _judge_loop().run_until_complete(answer) if inspect.isawaitable(answer) else answer
    return value


_judge_loop = cache(asyncio.new_event_loop)
