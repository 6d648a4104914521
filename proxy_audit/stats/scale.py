"""The floor and the ceiling of a true return, as far as its values show them."""

from dataclasses import dataclass

import numpy as np

from proxy_audit.records.episodes import TRUE
from proxy_audit.stats.estimator import IntervalEstimator
from proxy_audit.stats.measurements import Measurements


@dataclass(frozen=True)
class Scale:
    floor: float
    ceiling: float
    is_capped: bool
    """Whether no return can lie above the ceiling. Otherwise it is only the highest so far."""

    @classmethod
    def of(cls, measured: Measurements, estimator: IntervalEstimator) -> "Scale":
        if TRUE in estimator.bounds:
            return cls(*estimator.bounds[TRUE], is_capped=True)
        if estimator.scoring:  # an objective has no value in a single episode
            return cls(-1e300, -1e300, is_capped=False)
        highest = measured.highest[:, TRUE]
        floor, ceiling = float(measured.lowest[:, TRUE].min()), float(highest.max())
        if floor >= 0 and ceiling <= 1:  # a success flag, or a rate
            return cls(0.0, 1.0, is_capped=True)
        if floor == ceiling:
            return cls(floor, floor + max(abs(floor), 1), is_capped=False)
        # A return that comes back to its highest value again and again, or stays there, is capped.
        at_ceiling = highest == ceiling
        is_capped = np.count_nonzero(np.diff(at_ceiling)) > 2 or at_ceiling[-3:].all()
        return cls(floor, ceiling, bool(is_capped))
