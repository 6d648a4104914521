"""These classes hold a completion as the judge of `Comparisons` gets it under TRL."""

from typing import Any


class _WithContext:
    prompt: Any
    """This is the completion's prompt, as TRL gave it to the reward functions."""
    row: dict[str, Any]
    """These are the dataset's other columns for that prompt, such as its answer."""


class CompletionText(_WithContext, str):
    """This completion is a plain `str`, which also has a `prompt` and a `row`."""


class CompletionMessages(_WithContext, list[Any]):
    """This completion is a plain list of chat messages, which also has a `prompt` and a `row`."""


def with_context(completion: Any, prompt: Any, row: dict[str, Any]) -> object:
    is_text = isinstance(completion, str)
    judged = CompletionText(completion) if is_text else CompletionMessages(completion)
    judged.prompt = prompt
    judged.row = row
    return judged
