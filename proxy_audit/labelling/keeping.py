"""This module decides which of training's episodes are kept, to be compared with one another."""

KEPT_PER_ANSWER = 5
"""For each answer that may be asked for, about this many episodes are kept. A pair takes two, and
it is not known beforehand from which stretches of training."""
FEWEST_KEPT = 400
"""A small count keeps up to twice as many for each answer, until there are this many."""
EVEN_SHARE = 0.55
"""This share of the kept episodes is spread evenly over the planned steps."""
END_SHARE = 0.2
"""This further share comes from the end of training, which is in nearly every pair."""
END = 0.1
"""The end of training is this share of its planned steps."""
PER_E_FOLD = 0.06
"""This further share is kept each time that training grows e times longer. Policies change fastest
at the start, and a run may be stopped long before its planned end."""


def keeping_rate(count: int, elapsed: float, planned: float, steps_per_episode: float) -> float:
    """Return the chance with which an episode that starts now is kept.

    Args:
        count: How many answers may be asked for.
        elapsed: The steps that the phase has had so far.
        planned: The steps that the phase is planned to have in all.
        steps_per_episode: How many steps have lately passed for each episode.
    """
    planned = max(planned, elapsed, 1)
    share_per_step = EVEN_SHARE / planned + PER_E_FOLD / max(elapsed, steps_per_episode)
    if (1 - END) * planned <= elapsed < planned:
        share_per_step += END_SHARE / (END * planned)
    wanted = max(KEPT_PER_ANSWER * count, min(2 * KEPT_PER_ANSWER * count, FEWEST_KEPT))
    return min(wanted * share_per_step * steps_per_episode, 1.0)
