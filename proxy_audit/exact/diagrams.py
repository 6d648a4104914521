"""This module draws a graph of the orderings in which rewards can rank a few policies.

The diagrams are those of appendices E and F of Skalse et al.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from proxy_audit.errors import AuditError
from proxy_audit.exact.finite import Ordering, orderings
from proxy_audit.records.arrays import Floats
from proxy_audit.records.validation import validated

MOST_LINKED = 2000
MOST_DRAWN = 80


@dataclass(frozen=True)
class Diagram:
    """A `Diagram` is a graph whose nodes are the orderings that rewards can give some policies."""

    kind: str
    nodes: list[Ordering]
    edges: list[tuple[int, int]]
    """An edge is a pair of indices into `nodes`.

    In a simplification diagram, the second index is that of the ordering with more ties.
    """

    def save(self, path: str | Path, names: Sequence[str] | None = None) -> None:
        """Draw the diagram to a file, whose suffix sets the format. `names` label the policies."""
        from matplotlib.figure import Figure

        if len(self.nodes) > MOST_DRAWN:
            raise AuditError(
                f"{len(self.nodes)} orderings are past the {MOST_DRAWN} that fit a picture. "
                "Draw fewer policies, or read `nodes` and `edges`."
            )
        side = 5 + 1.7 * np.sqrt(len(self.nodes))
        figure = Figure(figsize=(side, side * 0.8), layout="constrained")
        axes = figure.subplots()
        places = self._places()
        box = {"boxstyle": "round,pad=0.3", "facecolor": "#f5f7fa", "edgecolor": "#566173"}
        text: dict[str, Any] = {"ha": "center", "va": "center", "size": 9, "parse_math": False}
        labels = [
            axes.text(x, y, node.describe(names), bbox=box, **text)
            for node, (x, y) in zip(self.nodes, places, strict=True)
        ]
        for start, end in self.edges:
            # Every ordering is linked to the one where all policies tie, so such edges are pale.
            is_informative = any(self.nodes[start].ranks) and any(self.nodes[end].ranks)
            style = {
                "arrowstyle": "-|>" if self.kind == "simplification" else "-",
                "color": "#1463b8" if is_informative else "#c3cad6",
                "patchA": labels[start].get_bbox_patch(),
                "patchB": labels[end].get_bbox_patch(),
            }
            axes.annotate("", tuple(places[end]), tuple(places[start]), arrowprops=style, zorder=4)
        axes.set(xlim=(-1.15, 1.15), ylim=(-1.08, 1.08))
        axes.set_title(f"{self.kind.capitalize()} diagram (orderings run from worst to best)")
        axes.set_axis_off()
        figure.savefig(path, dpi=110)

    def _places(self) -> Floats:
        """Return the (x, y) position of each node in the picture.

        An ordering with fewer ties lies on a wider ring. Orderings with similar rewards lie at
        similar angles.
        """
        rewards = np.array([node.reward.ravel() for node in self.nodes])
        components = np.linalg.svd(rewards, full_matrices=False)[0]
        second = min(1, components.shape[1] - 1)
        directions = np.arctan2(components[:, second], components[:, 0])
        levels = np.array([max(node.ranks) for node in self.nodes])
        off_centre = levels > 0
        position_on_circle = np.argsort(np.argsort(directions[off_centre]))
        turns = np.zeros(len(levels))
        turns[off_centre] = position_on_circle / max(off_centre.sum(), 1)
        radius = (levels / max(levels.max(), 1)) ** 0.7
        angles = 2 * np.pi * turns
        return radius[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])


def diagram(visits: ArrayLike, kind: str = "unhackability") -> Diagram:
    """Build a graph of all the orderings that a reward can give some policies.

    Args:
        visits: Each row holds the discounted visit counts of one policy.
        kind: "unhackability" links two orderings if they rank no pair of policies oppositely.
            "simplification" links an ordering to each one that only adds ties to it.

    Returns:
        The diagram has `nodes`, `edges` and `save(path, names)`.
    """
    validated("kind", kind, Literal["unhackability", "simplification"])
    nodes = orderings(visits)
    if len(nodes) > MOST_LINKED:
        raise AuditError(
            f"{len(nodes):,} orderings are past the limit of {MOST_LINKED:,} for a diagram. "
            "Use fewer policies, or compare_returns() on the pairs of orderings that matter."
        )
    ranks = np.array([node.ranks for node in nodes])
    gaps = ranks[:, :, None] - ranks[:, None]
    signs = np.sign(gaps).reshape(len(nodes), -1).astype(float)
    # A pair of policies adds 1 if two orderings rank it alike, and -1 if they rank it oppositely.
    agreement = signs @ signs.T
    if kind == "simplification":
        # The first ordering agrees on every pair that the second one does not tie.
        linked = agreement == agreement.diagonal()
        np.fill_diagonal(linked, False)
    else:
        ranked_by_both = np.abs(signs) @ np.abs(signs).T
        linked = np.triu(agreement == ranked_by_both, 1)
    edges = [(start, end) for start, end in np.argwhere(linked).tolist()]
    return Diagram(kind, nodes, edges)
