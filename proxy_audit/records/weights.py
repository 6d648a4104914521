"""A reward is a weighted sum of parts. This module names the parts that any env can be given."""

from dataclasses import dataclass

Weights = dict[str, float]
"""Weights map the name of each part to its multiplier."""

EACH_STEP = "reward_each_step"
"""This names a reward part that pays 1 on every step."""
AT_TERMINATION = "reward_at_termination"
"""This names a reward part that pays 1 when an episode terminates, but not if it is truncated."""
ADDED_PARTS = (EACH_STEP, AT_TERMINATION)
"""A repair may add these parts to a reward that does not have them."""
REST = "the rest of the proxy"
"""This names what is left of the proxy when its recorded parts are subtracted."""
UNEXPLAINED = "unexplained"
"""If the user names the parts in a dict, this further part holds what they leave of the proxy."""
OWN_REWARD_KEY = "unweighted_reward"
"""This key of `info` holds the env's own reward, as it was before any reweighting."""
NAMED_PARTS_KEY = "named_parts"
"""Under this key of `info`, a reweighted env has the values of the user's named parts."""
WEIGHTS_KEY = "weights_of_parts"
"""This key of an episode's last `info` holds the weights, so that an audit can record them.

`ReweightReward` has its weights in an attribute of the same name.
"""


@dataclass(frozen=True)
class RewardFunctions:
    """This class describes the reward functions of a language model's trainer."""

    names: tuple[str, ...]
    """These name the functions, in the order of `reward_weights`.

    If the true reward is one of the functions, with a weight of 0, it is named here too.
    """
    summed: bool
    """This is False if the trainer clips the weighted sum, or normalises each function first."""
    truth: str
    """This describes the true reward that the functions are audited against."""
    fixed: tuple[str, ...] = ()
    """These of the `names` are environments' own rewards, which TRL always pays a weight of 1.

    They have no place in `reward_weights`.
    """
