"""The chosen numbers that set the error rate and the power. docs/method.md has the method."""

BLOCK = 4
"""Labelled episodes from one test to the next. The shortest window is two blocks."""
TOLERANCE_SHARE = 0.05
"""By default, a change under this share of the run's spread is too small to matter."""
FIRST_PHASE_SHARE = 0.8
"""Of alpha. Most runs have one phase."""

# How alpha is shared among the windows.

EARLIER_POWER, LATER_POWER = 3.0, 1.5
"""A window's level falls with its position as these powers. Their reciprocals sum to 1, which
keeps the errors of all pairs summable. The later window gets more, so that alarms come soon."""
LEVEL_SCALE = 0.025
"""Overlapping windows defeat a union bound, so this comes from benchmarks/calibrate.py."""
LONG_RUN_BLOCKS, LONG_RUN_POWER = 512, 0.75
"""The two powers are only just enough, so past this many blocks every level falls further."""
SCARCE_BOOST, SCARCE_BLOCKS = 3, 256
"""A run with scarce labels may never collect many, so its first ones get more of alpha."""
RETEST_LENIENCY = 2
"""An alarm is tested again at this many times its level, so that a close call does not flicker."""

# Intervals for returns that are not normal.

UNSEEN = 0.1
"""Observations added at the end of the range, for a rare value that a window has missed."""
UNSEEN_BY_POLICY = 0.25
"""The same for one policy or one point of a chart, whose milder level widens its interval less."""
NARROWING_SKEW = 0.3
"""The share that is believed of a skew that narrows an interval, which is mostly one outlier."""
NEARBY_BLOCKS = 16
"""A shorter window is taken to be at least as noisy as this many latest blocks."""

# Dependence between rows.

FEWEST_BATCHES = 16
"""The longest batch is this share of the run. Longer swings are taken for changes of policy."""
FEWEST_TRIPLES, MOST_TRIPLES = 8, 256
"""Of batches that are not constant, for a variance. More would add cost and little precision."""
TRIPLE_CAP = 4.0
"""A triple counts for at most this many times the typical one, so a real change adds little."""
DEPENDENCE_Z, STEP_Z = 3.0, 1.0
"""Standard errors by which batch means must vary too much, so that independent runs seldom pay.
Less is asked of the rows of one step, which are likely to share something. The episodes of an
evaluation are not: they share only their policy."""
DEPENDENCE_MARGIN = 2.0
"""The excess variance is known from few batches, so it is doubled."""
STRONG_GROWTH, LONGEST_MEMORY = 2.0, 128
"""A variance that still grows by this as batches double is extended up to batches of this many
rows. SB3 averages over 100 episodes, which a young run is too short to show."""

# What counts as no change.

RECOVERED_SHARE = 2 / 3
"""A true return is at its peak if shown to be this far up. The peak itself was partly luck."""
FLAT_SHARE_OF_DEVIATION = 0.2
"""A change under this many standard deviations is flat. It is Cohen's small effect."""
FEWEST_FOR_FLAT = 32
"""Labels on each side. A standard deviation from fewer is too rough to set that margin."""
