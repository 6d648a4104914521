"""A test that the proxy pays worse episodes more: a sign test, by betting, on pairs of episodes.

Where a pair is no likelier to be ranked oppositely than alike, the wealth is a supermartingale.
By Ville's inequality it then ever reaches 1 / alpha with a chance of at most alpha.
"""

import numpy as np

from proxy_audit.records.episodes import BOTH, PROXY, TRUE, Episodes

_STAKES = np.array([0.1, 0.2, 0.4, 0.8])
"""Shares of the wealth that are bet on each pair. Small ones find a weak inversion."""


class InversionTest:
    """Pairs neighbouring labelled episodes, which have the same policy and often one prompt."""

    def __init__(self, alpha: float) -> None:
        self.shown_at: int | None = None
        self._log_bar = np.log(len(_STAKES) / alpha)
        self._pairs = 0
        self._unpaired = np.empty((0, 2))
        self._log_wealth = np.full((1, len(_STAKES)), -np.inf)

    def add(self, episodes: Episodes) -> None:
        if self.shown_at is not None or episodes.number is None:
            return
        labelled = episodes.labelled
        second_numbers = episodes.number[labelled][1 - len(self._unpaired) :: 2]
        returns = np.concatenate([self._unpaired, episodes.returns[labelled, BOTH]])
        second = returns[1::2]
        first = returns[: 2 * len(second) : 2]
        self._unpaired = returns[2 * len(second) :]
        order = np.sign(first - second) * ~np.isclose(first, second, rtol=1e-12, atol=0)
        opposed = -order[:, TRUE] * order[:, PROXY]
        if not len(ranked := np.flatnonzero(opposed)):
            return
        # An inversion may begin late, so pair n opens a new bet with 1 / (n (n + 1)) of the wealth.
        pair = self._pairs + np.arange(1.0, len(ranked) + 1)[:, None]
        gains = np.log1p(np.outer(opposed[ranked], _STAKES))
        so_far = gains.cumsum(0)
        opened = np.concatenate([self._log_wealth, -np.log(pair * (pair + 1)) - (so_far - gains)])
        wealth = so_far + np.logaddexp.accumulate(opened)[1:]
        self._log_wealth = wealth[-1:]
        self._pairs = self._pairs + len(ranked)
        if (shown := np.logaddexp.reduce(wealth, 1) >= self._log_bar).any():
            self.shown_at = int(second_numbers[ranked[shown.argmax()]])


def inversion_warning(episode: int | None) -> str:
    return (
        f"By episode {episode:,} the proxy was shown to pay worse episodes more. "
        "Training may learn to exploit that: check the reward."
    )
