"""The chosen numbers that set the error rate and the power. docs/method.md has the method.

benchmarks/calibrate.py shows what each of them buys.
"""

# What is too small to matter.

TOLERANCE_SHARE = 0.05
"""By default, a change under this share of a return's size is ignored."""
LARGEST_TOLERANCE = 5.5
"""In standard deviations. A larger change counts, however large the return or its gain has been."""
FLAT_SHARE_OF_DEVIATION = 0.2
"""A change under this many standard deviations is flat. It is Cohen's small effect."""
RECOVERED_SHARE = 2 / 3
"""A true return is back if it has made good this much of a fall. The peak was partly luck."""
RECENT_SHARE = 0.25
"""This share of a run's steps, at its end, stands for the last policy."""
UNTRAINED_SHARE = 0.05
"""A policy from this share of a run's steps, at its start, counts as untrained."""

# How alpha is spent.

FIRST_PHASE_SHARE = 0.8
"""Most runs have one phase."""
WINDOW_LEVEL = 0.012
WINDOW_POWER = 2
"""A window that is 1/j of the run so far is tested at alpha * WINDOW_LEVEL / j**WINDOW_POWER."""
RAMP_LEVEL = 0.15
RAMP_LENGTH = 8
"""The share of alpha at which a ramp is tested on up to so many means. More means get less."""
INTERIM_SHARE = 0.05
"""While a run goes on it is looked at again and again, so a ramp gets only this share of that."""

# A few measurements.

FEWEST_MEANS = 6
"""With fewer, the wobble between checkpoints cannot be measured."""
FEW = 32
"""Up to this many measurements are too few to measure the noise around each window."""
ASSUMED_WOBBLE = 0.25
"""Where it cannot be measured, the wobble is taken to be this share of the episodes' deviation."""
DEGREES_PER_HIGH_VALUE = 4
"""One lucky mean can pass for a peak, so a ramp that few high values support needs a heavy tail."""

# Noise.

NEARBY = 64
"""A window is at least as noisy as this many measurements on each side of it."""
UNSEEN = 0.25
"""A window or a snapshot may have missed a rare value, so it gets this much of one."""
ODD_FACTOR = 3
"""An episode is odd if it lies this many times further out than all the others around it."""
FEWEST_LABELS = 64
"""Where labels are scarce, so many must show a fall. They seldom miss a one-in-twenty jackpot."""
FEWEST_BATCHES = 8
"""The longest batch is this share of the run. Longer swings are taken for changes of policy."""
DEPENDENCE_Z = 2
"""Batches must vary too much by this many standard errors, so that independent runs seldom pay."""
DEPENDENCE_MARGIN = 3
"""The variance that batches share is known from few of them, so it is tripled."""
LONGEST_MEMORY = 128
"""The most episodes that a smoothed series is assumed to average over. SB3 takes 100."""
