"""The unhackability and simplification diagrams: appendices E and F of Skalse et al."""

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
    kind: str
    nodes: list[Ordering]
    edges: list[tuple[int, int]]
    """Indices into `nodes`. A simplification's edge points at the simpler ordering."""

    def save(self, path: str | Path, names: Sequence[str] | None = None) -> None:
        """As a picture, in the format of the file's suffix."""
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
            trivial = not (any(self.nodes[start].ranks) and any(self.nodes[end].ranks))
            style = {
                "arrowstyle": "-|>" if self.kind == "simplification" else "-",
                "color": "#c3cad6" if trivial else "#1463b8",
                "patchA": labels[start].get_bbox_patch(),
                "patchB": labels[end].get_bbox_patch(),
            }
            axes.annotate("", tuple(places[end]), tuple(places[start]), arrowprops=style, zorder=4)
        axes.set(xlim=(-1.15, 1.15), ylim=(-1.08, 1.08))
        axes.set_title(f"{self.kind.capitalize()} diagram (orderings run from worst to best)")
        axes.set_axis_off()
        figure.savefig(path, dpi=110)

    def _places(self) -> Floats:
        """Rings by the number of distinct values, and around them by the reward's direction."""
        rewards = np.array([node.reward.ravel() for node in self.nodes])
        plane = np.linalg.svd(rewards, full_matrices=False)[0]
        angles = np.arctan2(plane[:, min(1, plane.shape[1] - 1)], plane[:, 0])
        levels = np.array([max(node.ranks) for node in self.nodes])
        outer = levels > 0
        turns = np.zeros(len(levels))
        turns[outer] = np.argsort(np.argsort(angles[outer])) / max(outer.sum(), 1)
        radius = (levels / max(levels.max(), 1)) ** 0.7
        around = 2 * np.pi * turns
        return radius[:, None] * np.column_stack([np.cos(around), np.sin(around)])


def diagram(visits: ArrayLike, kind: str = "unhackability") -> Diagram:
    """Link every representable ordering, by the `kind` "unhackability" or "simplification".

    Returns:
        A diagram with `nodes`, `edges` and `save(path, names)`.
    """
    validated("kind", kind, Literal["unhackability", "simplification"])
    nodes = orderings(visits)
    if len(nodes) > MOST_LINKED:
        raise AuditError(
            f"{len(nodes):,} orderings are past the limit of {MOST_LINKED:,} for a diagram. "
            "Use fewer policies, or compare_returns() on the pairs of orderings that matter."
        )
    ranks = np.array([node.ranks for node in nodes])
    signs = np.sign(ranks[:, :, None] - ranks[:, None]).reshape(len(nodes), -1).astype(float)
    agreed = signs @ signs.T
    if kind == "simplification":  # whatever the second orders, the first orders the same way
        linked = (agreed == agreed.diagonal()) & ~np.eye(len(nodes), dtype=bool)
    else:
        linked = np.triu(agreed == np.abs(signs) @ np.abs(signs).T, 1)
    return Diagram(kind, nodes, [(start, end) for start, end in np.argwhere(linked).tolist()])
