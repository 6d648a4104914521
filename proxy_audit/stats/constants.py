"""This module holds the chosen numbers that set the false-alarm rate and the power of the tests.

docs/method.md explains the method, and benchmarks/error_rates/calibrate.py shows what each number
buys.

A measurement is one data point on a policy: an episode, the episodes of one step, or an
evaluation's mean. A window is a stretch of consecutive measurements. A ramp is a curve that is
level, falls in a straight line, and is level again. Alpha is the allowed chance of a false alarm.
"""

# These numbers say which changes are too small to matter.

TOLERANCE_SHARE = 0.05
"""By default, a change of a return is ignored if it is under this share of the return's scale.

The scale is the best policy's lead over the worst, or the size of the best return if that is less.
"""
LARGEST_TOLERANCE = 5.5
"""The default tolerance is at most this many standard deviations, however large the return is."""
FLAT_SHARE_OF_DEVIATION = 0.2
"""A change of under this many standard deviations counts as flat. Cohen calls it a small effect."""
RECOVERED_SHARE = 2 / 3
"""A true return has recovered once it has regained this share of a fall.

It need not regain the whole fall, because the peak was partly luck.
"""
RECENT_SHARE = 0.25
"""The last policy is judged on this final share of a run's steps."""
UNTRAINED_SHARE = 0.05
"""A policy counts as untrained during this share of a run's steps, at the run's start."""

# These numbers say how alpha is shared among the tests.

FIRST_PHASE_SHARE = 0.8
"""A run's first phase gets this share of alpha, because most runs never change reward or task."""
WINDOW_LEVEL = 0.012
"""A window that covers the whole run so far is tested at this share of alpha."""
WINDOW_POWER = 2
"""A window that is 1/j of the run so far is tested at alpha * WINDOW_LEVEL / j**WINDOW_POWER.

Short windows get less of alpha, because a run has more of them.
"""
RAMP_LEVEL = 0.15
"""The test for a fall in a short curve, which fits a ramp, gets this share of alpha."""
RAMP_LENGTH = 8
"""A curve of up to this many means gets the whole of `RAMP_LEVEL`. A longer curve gets less."""
INTERIM_SHARE = 0.05
"""While a run is still training, a ramp is tested at this share of its final significance level.

The test is repeated as the data grow, and every repeat is another chance of a false alarm.
"""

# These numbers apply to runs that have only a few measurements.

FEWEST_MEANS = 6
"""It takes this many means to estimate how much checkpoints vary from one to the next."""
FEW = 32
"""A sample of up to this size counts as small.

In particular, so few measurements cannot show how noisy each part of a run is.
"""
ASSUMED_WOBBLE = 0.25
"""Checkpoints are assumed to vary by this share of their episodes' standard deviation.

The assumption is used only where the run is too short to measure that variation.
"""
DEGREES_PER_HIGH_VALUE = 4
"""A ramp's t-test has at most this many degrees of freedom for each value in its upper half.

One lucky mean can pass for a peak, so a peak that rests on few values needs a stricter test.
"""

# These numbers govern the estimate of the noise.

NEARBY = 64
"""A window is taken to be at least as noisy as this many measurements on each side of it."""
UNSEEN = 0.25
"""A confidence interval allows for this fraction of one extreme value that its sample missed."""
ODD_FACTOR = 3
"""An outlier has to stand out from its two neighbours this many times as far as any other value."""
FEWEST_LABELS = 64
"""Where few episodes have a true return, a fall needs this many true returns after the peak.

A sample of this size seldom misses a large reward that comes once in twenty episodes.
"""
FEWEST_BATCHES = 8
"""To measure the noise that neighbouring rows share, a run is cut into at least this many batches.

A swing that outlasts the longest batch is taken for a change of the policy.
"""
DEPENDENCE_Z = 2
"""Rows count as correlated if their batch means vary more than those of independent rows would.

The excess has to be this many standard errors. That margin keeps most runs of independent episodes
from getting wider confidence intervals.
"""
DEPENDENCE_MARGIN = 3
"""The estimated variance of the noise that neighbouring rows share is multiplied by this.

The margin is needed because the estimate rests on only a few batches.
"""
LONGEST_MEMORY = 128
"""A smoothed series is assumed to average over at most this many episodes. SB3 averages 100."""
