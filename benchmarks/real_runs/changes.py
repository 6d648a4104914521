import pandas as pd

from benchmarks.support.runs import STRETCHES

NEAR = 0.1


def fall_of(episodes: pd.DataFrame) -> tuple[int, int]:
    """Return the steps at which a run's fall began and ended, as its true returns show.

    The fall runs from the last twentieth of the run that is near the peak, to the first after it
    that is near the lowest. Near means within a tenth of the fall.
    """
    width = (episodes.start_step.max() + 1) / STRETCHES
    means = episodes.groupby(episodes.start_step // width).true_return.mean()
    lowest_ahead = means[::-1].cummin()[::-1]
    peak = (means - lowest_ahead).idxmax()
    bottom = means.loc[peak:].idxmin()
    falling = means.loc[peak:bottom]
    progress = (means[peak] - falling) / (means[peak] - means[bottom])
    first = progress.index[progress <= NEAR][-1]
    last = progress.index[(progress >= 1 - NEAR) & (progress.index > first)][0]
    return int(first * width), int((last + 1) * width)
