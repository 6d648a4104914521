"""Weights on the parts of a reward, and the two parts that any env can be given."""

from dataclasses import dataclass

Weights = dict[str, float]
"""From a part's name to its multiplier."""

EACH_STEP, AT_TERMINATION = ADDED_PARTS = "reward_each_step", "reward_at_termination"
"""One is 1 on every step. The other is 1 where an episode ends, unless the time limit ends it."""
REST = "the rest of the proxy"
"""What the recorded parts leave unexplained."""


@dataclass(frozen=True)
class RewardFunctions:
    """Those of a language model's trainer, which grade whole completions."""

    names: tuple[str, ...]
    """In the order of the trainer's `reward_weights`. An unpaid truth is among them."""
    summed: bool
    """False if the trainer clips their weighted sum, or normalises each before it is weighted."""
    truth: str
    """The true reward that they are audited against, in words."""
