"""How intervals are made and compared: by default, under declared bounds, or for an objective."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from proxy_audit.records.finding import Estimate
from proxy_audit.records.settings import Settings
from proxy_audit.stats.intervals import Floats, betting_reach, quantile, reach

TRUE, PROXY = 0, 1
SIGNALS = slice(2, None)


@dataclass(frozen=True)
class Moments:
    """Of samples, with the returns on the last axis. `m2` and `m3` are central sums."""

    count: Floats
    mean: Floats
    m2: Floats
    m3: Floats
    borrowed: Floats | None = None
    """Noise to add to `m2`, where a sample may have been quiet by luck."""

    @classmethod
    def of(cls, values: Floats) -> "Moments":
        deviations = values - (mean := values.mean(0))
        squares = deviations * deviations
        return cls(
            np.array([len(values)], float), mean, squares.sum(0), (squares * deviations).sum(0)
        )


class Gauge:
    def __init__(self, settings: Settings) -> None:
        self.scoring = settings.scoring
        self.width = 2 + (len(self.scoring.names) if self.scoring else 0)
        declared = {TRUE: settings.bounds, PROXY: settings.proxy_bounds}
        self.bounds = {column: pair for column, pair in declared.items() if pair}
        # Independent errors add in squares. An exact guarantee needs the plain sum, and so does
        # an objective, whose value jumps.
        self.combine = np.add if self.bounds or self.scoring else np.hypot

    def intervals(
        self,
        moments: Moments,
        level: ArrayLike,
        extremes: Floats,
        unseen: float,
        freedom: ArrayLike | None = None,
        gaps: tuple[Floats, Floats] | None = None,
    ) -> tuple[Floats, Floats, Floats]:
        """The values, and how far below and above each the real one may lie.

        `extremes` holds the lowest and then the highest returns seen, on its last axis but one.
        """
        n, mean = moments.count, moments.mean
        lowest, highest = extremes[..., 0, :], extremes[..., 1, :]
        below, above = gaps or (np.abs(mean - lowest), np.abs(highest - mean))
        z = quantile(np.divide(level, max(self.width - 2, 1)))
        both = reach(
            n,
            np.concatenate([moments.m2, moments.m2], -1),
            np.concatenate([-moments.m3, moments.m3], -1),
            np.concatenate([below, above], -1),
            z,
            n - 1 if freedom is None else freedom,
            unseen,
            0.0 if moments.borrowed is None else np.concatenate([moments.borrowed] * 2, -1),
        )
        down, up = both[..., : self.width], both[..., self.width :]
        if self.scoring:
            mean = np.broadcast_to(mean, down.shape).copy()
            signals, signs = mean[..., SIGNALS], np.array(self.scoring.signs)
            low, high = signals - down[..., SIGNALS], signals + up[..., SIGNALS]
            cases = np.where(signs > 0, low, high), signals, np.where(signs > 0, high, low)
            worst, value, best = (
                self.scoring.value(case, lowest[..., SIGNALS], highest[..., SIGNALS])
                for case in cases
            )
            mean[..., TRUE], down[..., TRUE], up[..., TRUE] = value, value - worst, best - value
        return mean, down, up

    def make_exact(self, moments: Moments, level: Floats, down: Floats, up: Floats) -> None:
        """Replace the reaches of each return whose bounds are declared."""
        for column, (low, high) in self.bounds.items():
            share = np.clip((moments.mean[:, column] - low) / (high - low), 0, 1)
            for side, mean in ((down, share), (up, 1 - share)):
                side[:, column] = (high - low) * betting_reach(moments.count[:, 0], mean, level)

    def estimates(self, returns: Floats, level: float, extremes: Floats) -> list[Estimate]:
        """For fresh episodes of one policy: an estimate for each return."""
        if len(returns) < 2:
            return [Estimate(mean, -np.inf, np.inf) for mean in returns[0].tolist()]
        cells = self.intervals(Moments.of(returns), level, widened(extremes, returns), unseen=1.0)
        return [
            Estimate(mean, mean - down, mean + up)
            for mean, down, up in np.transpose(cells).tolist()
        ]

    def lead(
        self, ahead: Floats, behind: Floats, column: int, level: float, extremes: Floats
    ) -> Estimate:
        """One policy's return less another's, on the same seeds."""
        extremes = widened(widened(extremes, ahead), behind)
        if self.scoring and column == TRUE:  # not a mean, so the pairing cannot be used
            a, b = (self.estimates(side, level / 2, extremes)[TRUE] for side in (ahead, behind))
            return Estimate(a.mean - b.mean, a.low - b.high, a.high - b.low)
        # Policies that agreed on every seed so far may differ on a rare one, by the whole range.
        width = extremes[1] - extremes[0]
        return self.estimates(ahead - behind, level, np.array([-width, width]))[column]


def widened(extremes: Floats, returns: Floats) -> Floats:
    return np.array(
        [np.minimum(extremes[0], returns.min(0)), np.maximum(extremes[1], returns.max(0))]
    )
