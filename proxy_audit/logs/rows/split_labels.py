"""This module tells the labels of a training's own rows from those of held-out rows."""

from collections.abc import Sequence

from proxy_audit.logs.path_names import EVALUATION_WORDS, TRAINING_WORDS, tokens

_HELD_OUT_WORDS = EVALUATION_WORDS | {"heldout", "held", "holdout", "dev", "testing", "unseen"}


def is_training(value: str) -> bool:
    return not TRAINING_WORDS.isdisjoint(tokens(value))


def held_out_values(values: Sequence[str]) -> list[str]:
    """Return the values such as "eval" and "test", provided that another is such as "train"."""
    others = [value for value in values if not is_training(value)]
    if len(others) == len(values):
        return []
    return [value for value in others if not _HELD_OUT_WORDS.isdisjoint(tokens(value))]
