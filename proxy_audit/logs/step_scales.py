"""This module checks that two series which were logged apart count the same kind of step."""

from proxy_audit.errors import AuditError
from proxy_audit.records.arrays import Floats

_MOST_TIMES_LONGER = 2
"""A truth may go on this many times as far as the proxy, whose log may be from a checkpoint."""
_LEAST_SHARE_COVERED = 0.25
"""A truth that ends within this share of the training is taken to count something coarser."""
_SHARE_COVERED_WITHOUT_WARNING = 0.75


def require_same_scale(
    proxy_source: str, proxy_steps: Floats, true_source: str, true_steps: Floats
) -> None:
    """Raise an error if the steps plainly count different things, such as epochs and updates."""
    if not is_same_scale(proxy_steps, true_steps):
        raise AuditError(
            f"{proxy_source} and {true_source} cannot be joined, because they do not seem to count "
            f"the same kind of step: {_span(proxy_steps)} in the first, and {_span(true_steps)} in "
            "the second. Give both a column of the same steps, and name it with --step. If they do "
            "count alike, keep only the rows of the stretch that both cover."
        )


def is_same_scale(proxy_steps: Floats, other_steps: Floats) -> bool:
    """Return whether another series ends at a step that fits the proxy's steps."""
    return _LEAST_SHARE_COVERED <= _share_covered(proxy_steps, other_steps) <= _MOST_TIMES_LONGER


def coverage_warnings(
    proxy_source: str, proxy_steps: Floats, true_source: str, true_steps: Floats
) -> list[str]:
    """Return a warning if one series ends well before the other, and otherwise none."""
    share = _share_covered(proxy_steps, true_steps)
    if _SHARE_COVERED_WITHOUT_WARNING <= share <= 1 / _SHARE_COVERED_WITHOUT_WARNING:
        return []
    return [
        f"{proxy_source} has the steps {_span(proxy_steps)}, and {true_source} has "
        f"{_span(true_steps)}. The verdict is on the stretch that both cover. Check that they "
        "count the same kind of step."
    ]


def _share_covered(proxy_steps: Floats, other_steps: Floats) -> float:
    """Return where the other series ends: 0 at the proxy's first step, and 1 at its last."""
    first = proxy_steps.min()
    return float((other_steps.max() - first) / (proxy_steps.max() - first or 1))


def _span(steps: Floats) -> str:
    return f"{steps.min():,.12g} to {steps.max():,.12g}"
