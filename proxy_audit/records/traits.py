"""This module names an episode's traits, which are figures on how a policy behaved.

They are no rewards. An audit with no true return watches them, to say when behaviour changed.
"""

AT_LIMITS = "actions at their limits"
"""This is the share of an episode's continuous actions that were at the edge of their range."""
INFO_MEAN = "info/"
"""A name that begins with this is the mean, over an episode's steps, of a number in `info`."""
INFO_AT_END = "last_info/"
"""A name that begins with this is a number in the `info` of an episode's last step."""
REPETITION = "repetition"
"""This is the share of a completion's runs of three tokens that repeat an earlier run."""
DIVERSITY = "diversity"
"""This is the share of a completion's runs of three tokens that no other completion of its prompt
has."""

Traits = dict[str, float]
