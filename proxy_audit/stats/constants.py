"""This module holds the chosen numbers that set the false-alarm rate and the power of the tests.

docs/method.md explains the method, and benchmarks/error_rates/calibrate.py shows how each number
affects the error rates.

A measurement is one data point on a policy: an episode, the episodes of one step, or an
evaluation's mean. A window is a stretch of consecutive measurements. A ramp is a curve that is
level, falls in a straight line, and is level again. Alpha is the allowed chance of a false alarm.
"""

# These numbers say which changes are too small to matter.

TOLERANCE_SHARE = 0.05
"""By default, a change of a return is ignored if it is under this share of the return's scale.

The scale is the best policy's lead over the worst, or the absolute value of the best policy's
return if that is less. The largest change that is ignored is called the tolerance.
"""
LARGEST_TOLERANCE = 5.5
"""By default, the largest ignored change is at most this many standard deviations of a return."""
FLAT_SHARE_OF_DEVIATION = 0.2
"""A mean return counts as flat if it changes by under this many standard deviations.

The standard deviation is that of one episode's return. Cohen calls such a change a small effect.
"""
RECOVERED_SHARE = 2 / 3
"""A true return has recovered once it has regained this share of a fall.

It need not regain the whole fall, because the peak was partly luck.
"""
RECENT_SHARE = 0.25
"""The last policy is judged on this final share of a run's steps."""
UNTRAINED_SHARE = 0.05
"""A policy counts as untrained during this share of a run's steps, at the run's start.

In a dip at the start, so does one that has made only this share of the proxy's gain.
"""

# These numbers say how alpha is shared among the tests.

FIRST_PHASE_SHARE = 0.8
"""A run's first phase, which lasts until the reward or task changes, gets this share of alpha.

The share is large because most runs have only one phase.
"""
WINDOW_LEVEL = 0.012
"""A window that covers the whole run so far is tested at this share of alpha."""
WINDOW_POWER = 2
"""A window that is 1/j of the run so far is tested at alpha * WINDOW_LEVEL / j**WINDOW_POWER.

Short windows get less of alpha, because a run has more of them.
"""
RAMP_LEVEL = 0.15
"""The test for a fall in a short curve, which fits a ramp, gets this share of alpha."""
RAMP_LENGTH = 8
"""A curve of up to this many points is tested at the full `RAMP_LEVEL`, a longer one at less."""
INTERIM_SHARE = 0.05
"""While a run is still training, a ramp is tested at this share of its final significance level.

The test is repeated as the data grow, and every repeat is another chance of a false alarm.
"""

# These numbers apply to runs that have only a few measurements.

FEWEST_MEANS = 6
"""It takes this many measurements to estimate the chance variation between checkpoints."""
FEW = 32
"""A sample of up to this size counts as small.

In particular, so few measurements cannot show how noisy each part of a run is.
"""
ASSUMED_WOBBLE = 0.25
"""A checkpoint's mean return is assumed to vary by chance, by this many standard deviations.

The standard deviation is that of one episode's return. The assumption is used only where the run is
too short to measure how much checkpoints vary.
"""
DEGREES_PER_HIGH_VALUE = 4
"""A ramp's t-test has at most this many degrees of freedom per value before the fall's midpoint.

One lucky mean can pass for a peak, so a peak that rests on few values needs a stricter test.
"""

# These numbers apply to runs in which the same tasks recur at each step.

PAIRED_LEVEL = 0.15
"""A fall must also show task by task, in a paired test at this share of alpha."""
PAIRED_DEGREES = 3
"""A ramp's t-test gains up to this many degrees of freedom if the tasks' luck explains its scatter.

The gain ends at `RAMP_LENGTH` means. More would give over alpha false alarms where checkpoints vary
about five times as much as that luck.
"""

# These numbers govern the estimate of the noise.

NEARBY = 64
"""A window is taken to be at least as noisy as this many measurements on each side of it."""
UNSEEN = 0.25
"""A confidence interval is widened for a rare extreme value that its sample may have missed.

That value is given this weight, where a real observation has a weight of 1.
"""
ODD_FACTOR = 3
"""An outlier's distance from its neighbours must be this many times that of any other value."""
FEWEST_LABELS = 64
"""Where few episodes have a true return, a fall needs this many true returns after the peak.

A sample of this size seldom misses a large reward that comes once in twenty episodes.
"""
FEWEST_BATCHES = 8
"""To measure how correlated its measurements are, a run is cut into at least this many batches.

A swing of the return that outlasts the longest batch is taken for a change of the policy, and not
for noise.
"""
DEPENDENCE_Z = 2
"""This sets how much evidence it takes to treat neighbouring measurements as correlated.

The variance of the means of batches of measurements has to exceed what independent measurements
would give, by this many standard errors. That margin keeps most runs of independent episodes from
getting wider confidence intervals.
"""
DEPENDENCE_MARGIN = 3
"""The estimated variance of noise shared by neighbouring measurements is multiplied by this.

The margin is needed because the estimate rests on only a few batches.
"""
LONGEST_MEMORY = 128
"""A logged rolling mean is assumed to cover at most this many episodes. SB3's covers 100."""
