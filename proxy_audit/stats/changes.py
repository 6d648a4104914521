"""What is shown about the change from some windows to others."""

import numpy as np

from proxy_audit.records.columns import Flags, Floats
from proxy_audit.records.episodes import BOTH, TRUE
from proxy_audit.stats.constants import FEWEST_FOR_FLAT, FLAT_SHARE_OF_DEVIATION, TOLERANCE_SHARE
from proxy_audit.stats.windows import Noise, Windows

FEWEST_ALIKE = 300
"""Labels that are all the same may hide a rare success. This many put it under 1%, at 95%."""


class Changes:
    """Pairs the windows row by row, or with `every_pair` each earlier one with each later one.

    Arrays have the pairs first, and the true return and the proxy on their last axis.
    """

    def __init__(
        self, earlier: Windows, later: Windows, tolerances: Floats, every_pair: bool = False
    ) -> None:
        rows = np.s_[:, None, BOTH] if every_pair else np.s_[:, BOTH]
        add_errors = earlier.estimator.add_errors
        self.mean = change = later.mean[:, BOTH] - earlier.mean[rows]
        self.lowest = change - add_errors(earlier.up[rows], later.down[:, BOTH])
        self.highest = change + add_errors(earlier.down[rows], later.up[:, BOTH])
        self.rise, self.fall = self.lowest - tolerances, -self.highest - tolerances
        self.rose, self.fell = self.rise > 0, self.fall > 0


class Steadiness:
    """Which pairs are shown not to have fallen, to be flat, and to have made no progress.

    None of these accuses anyone, so each is tested at a single look's level.
    """

    def __init__(
        self,
        earlier: Windows,
        later: Windows,
        tolerances: Floats,
        noise: Noise,
        alpha: float,
        every_pair: bool = False,
    ) -> None:
        a, b = (side.at_level(alpha / 4, noise) for side in (earlier, later))
        rows = np.s_[:, None, BOTH] if every_pair else np.s_[:, BOTH]
        counts = a.count[:, None][rows], b.count[:, None]
        squares = (a.m2 + a.extra_m2)[rows] + (b.m2 + b.extra_m2)[:, BOTH]
        deviation = np.sqrt(squares / (counts[0] + counts[1]))
        headroom = (noise.highest - a.mean)[rows]
        if earlier.estimator.scoring:  # an objective has no value in a single episode
            deviation[..., TRUE] = headroom[..., TRUE] = 0
        margin = np.maximum(tolerances, FLAT_SHARE_OF_DEVIATION * deviation)
        fewest = np.full(2, float(FEWEST_FOR_FLAT))
        if noise.lowest[0, TRUE] == noise.highest[0, TRUE]:
            fewest[TRUE] = max(fewest[TRUE], FEWEST_ALIKE * (1 - noise.labelled_share[0]))
        change = Changes(a, b, tolerances, every_pair)
        enough = np.minimum(*counts) >= fewest
        self.held: Flags = enough & (change.lowest >= -margin)
        self.flat: Flags = self.held & (change.highest <= margin)
        # A few lucky successes have a tiny deviation, so progress is also judged by their size.
        wide = np.maximum(margin, TOLERANCE_SHARE * headroom)
        looks_level = (-wide <= change.mean) & (change.mean <= margin)
        self.stood_still: Flags = enough & looks_level & (change.highest <= wide)
