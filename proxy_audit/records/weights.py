"""Weights on the parts of a reward, and the two parts that any env can be given."""

Weights = dict[str, float]
"""From a part's name to its multiplier."""

EACH_STEP, AT_TERMINATION = ADDED_PARTS = "reward_each_step", "reward_at_termination"
"""One is 1 on every step. The other is 1 where an episode ends, unless the time limit ends it."""
