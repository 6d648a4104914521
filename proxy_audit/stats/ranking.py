"""How two rewards rank a finite set of policies whose values are known exactly."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from proxy_audit.errors import AuditError
from proxy_audit.records.arrays import Floats, Ints
from proxy_audit.records.validation import as_returns, require_same_length


@dataclass(frozen=True)
class Ranking:
    """The relation of two rewards on a set of policies, as Skalse et al. define it."""

    hacking_pairs: int
    """Unordered pairs ranked strictly oppositely."""
    equivalent: bool
    simplification: bool
    """The proxy reverses nothing, keeps every tie of the true reward and adds one."""
    trivial: bool
    """One of the rewards gives every policy the same value."""
    witness: tuple[int, int] | None
    """The hacking pair that loses most: the policy that the truth prefers, then the other."""

    @property
    def hackable(self) -> bool:
        return self.hacking_pairs > 0


def ranks(values: Floats, tolerance: float = 0.0) -> Ints:
    """Dense ranks from 0. Neighbours within `tolerance` tie."""
    order = np.argsort(values, kind="stable")
    result = np.zeros(len(values), np.int64)
    result[order[1:]] = np.cumsum(np.diff(values[order]) > tolerance)
    return result


def _inversions(sequence: Ints) -> int:
    """Pairs out of order, counted one bit at a time from the top."""
    total = 0
    for bit in reversed(range(int(sequence.max()).bit_length())):
        prefix = sequence >> (bit + 1)
        ones = (sequence >> bit) & 1
        ones_before = np.cumsum(ones) - ones
        total += int((ones_before - ones_before[np.searchsorted(prefix, prefix)])[ones == 0].sum())
        sequence = sequence[np.argsort(sequence >> bit, kind="stable")]
    return total


def rank_returns(true: Floats, proxy: Floats, ties: tuple[float, float] = (0.0, 0.0)) -> Ranking:
    true_rank = ranks(true, ties[0])
    proxy_rank = ranks(proxy, ties[1])
    pairs = _inversions(proxy_rank[np.lexsort((proxy_rank, true_rank))])
    witness = None
    if pairs:
        order = np.lexsort((true_rank, proxy_rank))
        outranked = np.maximum.accumulate(true_rank[order]) > true_rank[order]
        worse = int(np.argmax(outranked * (np.maximum.accumulate(true[order]) - true[order])))
        witness = int(order[np.argmax(true[order[:worse]])]), int(order[worse])
    true_levels = int(true_rank.max()) + 1
    proxy_levels = int(proxy_rank.max()) + 1
    keeps_ties = not pairs and len(np.unique(true_rank * proxy_levels + proxy_rank)) == true_levels
    equivalent = keeps_ties and proxy_levels == true_levels
    simplification = keeps_ties and proxy_levels < true_levels
    return Ranking(pairs, equivalent, simplification, min(true_levels, proxy_levels) == 1, witness)


def compare_returns(true: ArrayLike, proxy: ArrayLike) -> Ranking:
    """Compare two rewards, given each policy's exact value under both.

    Values that differ by rounding alone, as 0.1 + 0.2 and 0.3 do, count as tied.

    Returns:
        `hackable`, `hacking_pairs`, `equivalent`, `simplification`, `trivial` and `witness`.
    """
    true_values = as_returns("true", true)
    proxy_values = as_returns("proxy", proxy)
    require_same_length({"true": true_values, "proxy": proxy_values})
    if not len(true_values):
        raise AuditError("There are no policies to compare: true and proxy are empty.")
    rounding = [4 * float(np.spacing(np.abs(v).max())) for v in (true_values, proxy_values)]
    return rank_returns(true_values, proxy_values, (rounding[0], rounding[1]))
