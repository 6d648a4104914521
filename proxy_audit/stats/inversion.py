"""This module tests for an inversion, which is a proxy that pays worse episodes more.

The test is a sign test by betting. It starts with a notional sum, its wealth. On each pair of
episodes it bets a share of that wealth that the proxy and the true return rank the pair oppositely.
If that is no likelier than their agreeing, the wealth is not expected to grow. By Ville's
inequality, the chance that the wealth ever grows by a factor of 1 / alpha is then at most alpha.
"""

import numpy as np

from proxy_audit.records.arrays import Flags, Floats
from proxy_audit.records.episodes import Episodes

_STAKES = np.array([[0.1], [0.2], [0.4], [0.8]])
"""The test runs several bettors. Each stakes one of these shares of its wealth on every pair.

Small stakes detect a weak inversion, and large stakes detect a strong one sooner.
"""
_ROUNDING = 1e-12


class InversionTest:
    """This class tests whether the proxy tends to prefer the worse of two neighbouring episodes.

    Neighbours are compared because they come from nearly the same policy, and often from one
    prompt.
    """

    def __init__(self, alpha: float) -> None:
        self.shown_at: int | None = None
        """This is the episode by which the inversion was shown, or None if it has not been."""
        self._log_bar = np.log(len(_STAKES) / alpha)
        self._pairs = 0
        self._unpaired = np.empty((2, 0))
        self._log_wealth = np.full(_STAKES.shape, -np.inf)

    def add(self, episodes: Episodes) -> None:
        """Add episodes to the test, and set `shown_at` if they show that the proxy is inverted.

        Episodes that have a true return are paired in order. A pair that ties on either return is
        skipped.
        """
        if self.shown_at is not None or episodes.number is None:
            return
        own = episodes[episodes.labelled & episodes.has_own_proxy]
        assert own.number is not None
        second_numbers = own.number[1 - self._unpaired.shape[1] :: 2]
        returns = np.concatenate([self._unpaired, [own.true, own.proxy]], axis=1)
        paired = 2 * (returns.shape[1] // 2)
        self._unpaired = returns[:, paired:]
        second = returns[:, 1:paired:2]
        gaps = returns[:, :paired:2] - second
        ranked = np.flatnonzero((np.abs(gaps) > _ROUNDING * np.abs(second)).all(0))
        if not len(ranked):
            return
        true_falls, proxy_falls = gaps > 0
        wealth = self._bet((true_falls != proxy_falls)[ranked])
        # The total is slow to work out, and can reach the bar only where one bettor is near it.
        near = np.flatnonzero(wealth.max(0) + np.log(len(_STAKES)) >= self._log_bar)
        is_shown = np.logaddexp.reduce(wealth[:, near]) >= self._log_bar
        if is_shown.any():
            self.shown_at = int(second_numbers[ranked[near[is_shown.argmax()]]])

    def _bet(self, is_opposed: Flags) -> Floats:
        """Bet on some pairs in turn, and return the log of each bettor's wealth after each pair."""
        pair = self._pairs + np.arange(1.0, len(is_opposed) + 1)
        gains = np.where(is_opposed, np.log1p(_STAKES), np.log1p(-_STAKES))
        gains_so_far = gains.cumsum(1)
        # An inversion may begin late, so pair n opens a new bet with 1 / (n (n + 1)) of the wealth.
        # A new bet has no share in the gains that came before it.
        new_bets = -np.log(pair * (pair + 1)) - (gains_so_far - gains)
        bets = np.concatenate([self._log_wealth, new_bets], axis=1)
        wealth = gains_so_far + np.logaddexp.accumulate(bets, axis=1)[:, 1:]
        self._log_wealth = wealth[:, -1:]
        self._pairs += len(is_opposed)
        return wealth


def inversion_warning(episode: int | None) -> str:
    return (
        f"By episode {episode:,} the proxy was shown to pay worse episodes more. "
        "Training may learn to exploit that: check the reward."
    )
