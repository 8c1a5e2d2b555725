"""Task graphs in layers from left to right, with no Graphviz."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from mkscale.report.style import look


class Node(NamedTuple):
    kind: str
    parents: Sequence[int]  # earlier nodes whose results it takes
    layer: int


def draw_graph(axes: Axes, nodes: Sequence[Node], kinds: Sequence[str]) -> None:
    """`kinds` orders the colours."""
    layers = np.array([node.layer for node in nodes])
    heights = np.zeros(len(nodes))
    for layer in np.unique(layers):
        members = np.flatnonzero(layers == layer)
        heights[members] = 1 - (np.arange(len(members)) + 0.5) / len(members)
    ease, is_one_row = np.linspace(0, 1, 30), len(set(layers)) == len(nodes)
    for index, node in enumerate(nodes):
        for parent in node.parents:
            skips = node.layer - layers[parent] > 1
            x = layers[parent] + (node.layer - layers[parent]) * ease
            y = heights[parent] + (heights[index] - heights[parent]) * ease**2 * (3 - 2 * ease)
            # It goes around the nodes between. In a single row, longer edges rise higher.
            rise = (node.layer - layers[parent]) / len(nodes) / 2 if is_one_row else 0.09
            bow = rise * np.sin(np.pi * ease) if skips else 0
            pale = layers[parent] == 0
            axes.plot(x, y + bow, color="0.8" if pale else "0.35", lw=0.6, zorder=2 - pale)
    for index, kind in enumerate(kinds):
        own = [node.kind == kind for node in nodes]
        axes.scatter(layers[own], heights[own], s=42, zorder=3, **look(index))
    names = {node.layer: node.kind for node in nodes}
    axes.set_xticks(
        list(names), list(names.values()), rotation=30, ha="right", rotation_mode="anchor"
    )
    axes.set(yticks=[], ylim=(-0.03, 1.06))
    axes.spines[["left", "bottom"]].set_visible(False)
