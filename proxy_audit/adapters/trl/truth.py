"""This module measures the true reward of completions, in whichever form the user gave it."""

import asyncio
import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from proxy_audit.envs.rewards import NO_TRUTH
from proxy_audit.errors import AuditError
from proxy_audit.labelling.pair_judge import judge_loop
from proxy_audit.randomness import generators_preserved
from proxy_audit.records.comparisons import Comparisons
from proxy_audit.records.labels import Labels
from proxy_audit.records.names import cost_warning
from proxy_audit.records.validation import as_returns

Arguments = dict[str, Any]
"""This is the type of the keyword arguments that TRL passes to a reward function."""


class Truth:
    """A `Truth` is the user's `true_reward` for a TRL trainer, in any of its forms.

    At most one of `function`, `column`, `labels` and `comparisons` is set. If none is, the user has
    no true reward.

    Attributes:
        function: A reward function that the audit calls, because the trainer does not.
        column: The index of one of the trainer's own reward functions.
        labels: The settings for having a costly function or people score a sample of completions.
        comparisons: The settings for having a judge or people compare completions.
        sign: This is -1 if the user negated one of the trainer's functions, and otherwise 1.
        name: The true reward's name in messages.
    """

    def __init__(self, given: Any, trainer: Any, names: Sequence[str]) -> None:
        functions = trainer.reward_funcs
        self.function: Callable[..., Any] | None = None
        self.column: int | None = None
        self.labels: Labels | None = None
        self.comparisons = given if isinstance(given, Comparisons) else None
        self.has_true_returns = not isinstance(given, Comparisons | None)
        self.sign = 1.0
        self.name = getattr(given, "__name__", type(given).__name__)
        self._judge: Callable[..., Any] | None = None
        self._is_checked = False
        # An async true reward runs in the trainer's own event loop, as it may share a client or a
        # semaphore with the trainer's reward functions.
        self._loop = getattr(trainer, "async_loop", None)
        if not self.has_true_returns:
            self.name = str(given or NO_TRUTH)
        elif isinstance(given, str):
            self._choose_by_name(given, names)
        elif isinstance(given, Labels):
            self._judge = given.judge
            judge = partial(_judge_one, given.judge) if given.judge else None
            self.labels = Labels(judge, share=given.share, count=given.count, timeout=given.timeout)
            self.name = getattr(given.judge, "__name__", "a judge" if judge else "people")
        elif given in functions:  # The trainer calls it anyway, and a second call would cost more.
            self._choose_by_name(names[functions.index(given)], names)
        elif callable(given) and not hasattr(given, "state_dict"):
            self.function = given
        else:
            raise AuditError(
                "true_reward must be a reward function, the name of one of the trainer's, Labels, "
                f"Comparisons or None, not {type(given).__name__}. Give a reward model to the "
                "trainer with a weight of 0, and name it here."
            )

    def _choose_by_name(self, name: str, names: Sequence[str]) -> None:
        """Use the trainer's function called `name` as the true reward. "-name" negates it."""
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
    def is_measured_at_once(self) -> bool:
        """Return whether each completion gets its true reward as soon as it is scored."""
        return self.has_true_returns and not self.labels

    @property
    def in_words(self) -> str:
        if not self.has_true_returns:
            return self.name
        if self.labels:
            return f"given for a sample of completions by {self.name}"
        if self.sign < 0:
            return f"minus the function {self.name}"
        return f"the function {self.name}"

    @property
    def cost_warning(self) -> str | None:
        """Return a warning if the true reward is named like a cost but is not negated."""
        if not self.has_true_returns:
            return None
        negated = "a function that negates it" if self.column is None else repr(f"-{self.name}")
        return cost_warning(self.name, negated) if self.sign > 0 else None

    def require_fit(self, rows: Arguments, others: Arguments) -> None:
        """Raise if the true reward's function or judge does not accept the arguments that it gets.

        `rows` has TRL's arguments with a value for each completion, and `others` has the rest. Of
        the rest, a judge gets only `trainer_state`, because it runs in another process.
        """
        if self._is_checked:
            return
        if self.function:
            _require_callable_with(self.function, rows | others)
        if self._judge:
            _require_callable_with(self._judge, rows | {"trainer_state": others["trainer_state"]})
        self._is_checked = True

    def measure(self, arguments: Arguments) -> tuple[list[float], str | None]:
        """Call the true reward's function on a batch of completions.

        Returns:
            A pair of the values and an error. There is one value for each completion, with NaN for
            a missing one. The error is None unless the function failed. In that case it describes
            the failure, and all values are NaN.
        """
        assert self.function is not None
        count = len(arguments["completions"])
        try:
            with generators_preserved():
                answer = self.function(**arguments)
                if inspect.iscoroutine(answer):
                    answer = self._awaited(answer)
            values = as_returns("Its answer", _scalars(answer), missing_allowed=True).tolist()
            if len(values) != count:
                raise AuditError(f"It gave {len(values)} values for {count} completions.")
        except Exception as error:
            return [float("nan")] * count, f"{type(error).__name__}: {error}"
        return values, None

    def _awaited(self, coroutine: Any) -> Any:
        """Run an async reward function's coroutine in a background event loop, and wait for it."""
        if self._loop is None:
            # This is imported late, because a judge's process imports this file and needs no TRL.
            from trl.trainer.utils import start_event_loop_in_daemon

            _, self._loop, _ = start_event_loop_in_daemon("proxy-audit truth")
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()


def _require_callable_with(function: Callable[..., Any], arguments: Arguments) -> None:
    try:
        inspect.signature(function).bind(**arguments)
    except TypeError as error:
        raise AuditError(
            f"true_reward cannot be called as a TRL reward function: {error}. It gets "
            f"{', '.join(arguments)}. Take those that it needs, and **kwargs."
        ) from None


def _scalars(answer: Any) -> list[Any]:
    """Return a reward function's answer as a list of Python values, one for each completion.

    As in TRL, an entry may be a tensor with one element, of any shape, dtype or device.
    """
    if not isinstance(answer, Iterable):
        raise AuditError(f"It gave {answer!r}. It must give a number for each completion.")
    return [each.item() if hasattr(each, "item") else each for each in answer]


def _judge_one(judge: Callable[..., Any], arguments: Arguments) -> Any:
    """Call a reward function, which may be async, on a batch of one, and return its one value."""
    answer = judge(**arguments)
    if inspect.isawaitable(answer):
        answer = judge_loop().run_until_complete(answer)
    (value,) = _scalars(answer)
    return value
