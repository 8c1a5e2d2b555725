"""The figure of a fit's task graphs, taken from the engine's own calls on tiny samples."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mkscale.compute.host import Host
from mkscale.compute.placement import Placement, Step
from mkscale.model.pca_solver import FeatureMatrix, Wanted
from mkscale.model.two_point import Statistics
from mkscale.plotting.style import caption, look
from mkscale.study.report.panels import Results
from mkscale.synthesis import synthesize

_WORKERS = 4


class Node(NamedTuple):
    """One task in a graph."""

    kind: str
    parents: Sequence[int]  # earlier nodes whose results it takes
    layer: int


class _Recording(Placement):
    """A placement that runs each call at once, and notes the task that a cluster would have."""

    def __init__(self, x: np.ndarray, make_block: Step, *arguments: Any) -> None:
        blocks = [make_block(chunk, *arguments) for chunk in np.split(x, len(x) // 4)]
        parts = np.array_split(range(len(blocks)), min(_WORKERS, len(blocks)))
        super().__init__(blocks, [4] * len(blocks), [part.tolist() for part in parts])
        self.nodes = [Node("read and featurize", [], 0) for _ in blocks]
        self._results: list[Any] = list(blocks)

    def call(self, step: Step, *args: Any, near: int = 0) -> Any:
        given = [part for arg in args for part in (arg if isinstance(arg, list) else [arg])]
        parents = [i for i, result in enumerate(self._results) if any(result is g for g in given)]
        kind, last = step.__name__.replace("_", " "), self.nodes[-1]
        self.nodes.append(Node(kind, parents, last.layer + (kind != last.kind)))
        self._results.append(step(*args))
        return self._results[-1]


def pipeline_graph(chunks: int) -> list[Node]:
    """Return the tasks of the features, and of both passes of the PCA."""
    x = synthesize(4 * chunks, shape=(5, 5))
    statistics = Statistics.checked((5, 5), [(0, 0)], True, None)
    matrix = FeatureMatrix(x, statistics, Host(), placing=_Recording)
    matrix.from_sketch(Wanted(1, 1e-4, matrix.rounding_noise), 0)
    assert isinstance(matrix._on, _Recording)
    return matrix._on.nodes


def task_graphs(results: Results) -> Figure:
    """Draw the spectral engine's task graph for 1 and for 20 chunks."""
    graphs = {chunks: pipeline_graph(chunks) for chunks in (1, 20)}
    kinds = list(dict.fromkeys(node.kind for node in graphs[20]))
    figure = Figure((9, 7), layout="constrained")
    for axes, chunks in zip(figure.subplots(2, height_ratios=[1, 3]), graphs, strict=True):
        _draw_graph(axes, graphs[chunks], kinds)
        axes.set_title("1 chunk" if chunks == 1 else f"{chunks} chunks on {_WORKERS} workers")
    note = (
        "Results flow to the right, and pale ones stay in place. The client waits after "
        "featurize, describe and finish. Join gathers a sketch of the features, from which "
        "guess and correct find the components. From combine to project is one pass over all "
        "features; more follow only if these two fall short."
    )
    caption(figure, "Task graphs of the spectral engine's fit", [note])
    return figure


def _draw_graph(axes: Axes, nodes: Sequence[Node], kinds: Sequence[str]) -> None:
    """Draw the nodes in layers from left to right. `kinds` orders the colours."""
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
