"""This module compares how two rewards rank a finite set of policies with exactly known values."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from proxy_audit.errors import AuditError
from proxy_audit.records.arrays import Floats, Ints
from proxy_audit.records.validation import as_returns, require_same_length


@dataclass(frozen=True)
class Ranking:
    """A `Ranking` says how a proxy and a true reward order the same set of policies.

    The terms follow the definitions of Skalse et al.
    """

    hacking_pairs: int
    """This is the number of pairs of policies that the two rewards rank strictly oppositely."""
    equivalent: bool
    """This says whether both rewards put the policies in the same order, with the same ties."""
    simplification: bool
    """This says whether the proxy's order is the true order with more ties.

    The proxy then reverses no pair, breaks no tie, and ties at least one more pair.
    """
    trivial: bool
    """This says whether one of the two rewards gives every policy the same value."""
    witness: tuple[int, int] | None
    """These are the indices of the oppositely ranked pair with the widest gap in true return.

    This is None if no pair is ranked oppositely. The true reward prefers the first policy, and the
    proxy prefers the second.
    """

    @property
    def hackable(self) -> bool:
        """Return whether the two rewards rank any pair of policies oppositely."""
        return self.hacking_pairs > 0


def ranks(values: Floats, tolerance: float = 0.0) -> Ints:
    """Return the rank of each value, counted from 0 for the lowest and with no gaps.

    Values that are neighbours in sorted order share a rank if they differ by at most `tolerance`.
    """
    order = np.argsort(values, kind="stable")
    result = np.zeros(len(values), np.int64)
    result[order[1:]] = np.cumsum(np.diff(values[order]) > tolerance)
    return result


def _inversions(sequence: Ints) -> int:
    """Count the pairs in a sequence of ranks in which the larger rank comes first.

    Each pair is counted at the highest bit in which its two ranks differ, as in a radix sort.
    """
    total = 0
    for bit in reversed(range(int(sequence.max()).bit_length())):
        # The sequence is already sorted by the higher bits, so equal prefixes lie together.
        prefix = sequence >> (bit + 1)
        ones = (sequence >> bit) & 1
        ones_before = np.cumsum(ones) - ones
        first_with_prefix = np.searchsorted(prefix, prefix)
        ones_before_with_prefix = ones_before - ones_before[first_with_prefix]
        total += int(ones_before_with_prefix[ones == 0].sum())
        sequence = sequence[np.argsort(sequence >> bit, kind="stable")]
    return total


def _worst_pair(true: Floats, true_rank: Ints, proxy_rank: Ints) -> tuple[int, int]:
    """Return the indices of the oppositely ranked policies with the widest gap in true return.

    The policy with the higher true return comes first.
    """
    order = np.lexsort((true_rank, proxy_rank))
    is_outranked = np.maximum.accumulate(true_rank[order]) > true_rank[order]
    loss = np.maximum.accumulate(true[order]) - true[order]
    worse = int(np.argmax(np.where(is_outranked, loss, 0)))
    better = int(np.argmax(true[order[:worse]]))
    return int(order[better]), int(order[worse])


def rank_returns(true: Floats, proxy: Floats, ties: tuple[float, float] = (0.0, 0.0)) -> Ranking:
    """Compare the orders in which the true and the proxy values put the policies.

    `ties` has the largest difference that counts as a tie, for the true and for the proxy values.
    """
    true_rank = ranks(true, ties[0])
    proxy_rank = ranks(proxy, ties[1])
    pairs = _inversions(proxy_rank[np.lexsort((proxy_rank, true_rank))])
    true_levels = int(true_rank.max()) + 1
    proxy_levels = int(proxy_rank.max()) + 1
    joint_rank = true_rank * proxy_levels + proxy_rank
    keeps_ties = not pairs and len(np.unique(joint_rank)) == true_levels
    return Ranking(
        hacking_pairs=pairs,
        equivalent=keeps_ties and proxy_levels == true_levels,
        simplification=keeps_ties and proxy_levels < true_levels,
        trivial=min(true_levels, proxy_levels) == 1,
        witness=_worst_pair(true, true_rank, proxy_rank) if pairs else None,
    )


def _rounding_error(values: Floats) -> float:
    return 4 * float(np.spacing(np.abs(values).max()))


def compare_returns(true: ArrayLike, proxy: ArrayLike) -> Ranking:
    """Compare two rewards, given each policy's exact value under both.

    Values that differ by rounding alone, as 0.1 + 0.2 and 0.3 do, count as tied.

    Returns:
        A record of how the two orders relate. Its attributes are `hackable`, `hacking_pairs`,
            `equivalent`, `simplification`, `trivial` and `witness`.
    """
    true_values = as_returns("true", true)
    proxy_values = as_returns("proxy", proxy)
    require_same_length({"true": true_values, "proxy": proxy_values})
    if not len(true_values):
        raise AuditError("There are no policies to compare: true and proxy are empty.")
    ties = (_rounding_error(true_values), _rounding_error(proxy_values))
    return rank_returns(true_values, proxy_values, ties)
