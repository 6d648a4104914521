"""A reward is a weighted sum of parts. This module names two parts that any env can be given."""

from dataclasses import dataclass

Weights = dict[str, float]
"""Weights map the name of each part to its multiplier."""

EACH_STEP = "reward_each_step"
"""This part is 1 on every step."""
AT_TERMINATION = "reward_at_termination"
"""This part is 1 on an episode's last step, unless the time limit ended the episode."""
ADDED_PARTS = (EACH_STEP, AT_TERMINATION)
"""A repair may add these parts to a reward that does not have them."""
REST = "the rest of the proxy"
"""This names what is left of the proxy when its recorded parts are subtracted."""


@dataclass(frozen=True)
class RewardFunctions:
    """This class describes the reward functions of a language model's trainer."""

    names: tuple[str, ...]
    """The names are in the order of `reward_weights`. They include a true reward of weight 0."""
    summed: bool
    """This is False if the trainer clips the weighted sum, or normalises each function first."""
    truth: str
    """This describes the true reward that the functions are audited against."""
