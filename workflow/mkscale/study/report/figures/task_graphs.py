"""The figure of a fit's task graphs, taken from the engine's own calls on tiny samples."""

from collections.abc import Sequence
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.core import get_deps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from mkscale.compute.host import Host
from mkscale.compute.placement import Placement, Step
from mkscale.model.pca_solver import FeatureMatrix, Wanted
from mkscale.model.spec import ModelSpec
from mkscale.model.two_point import Statistics
from mkscale.plotting.style import caption, look
from mkscale.study.machine import Machine
from mkscale.study.report.panels import Results, phrase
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
    matrix.from_sketch(Wanted(1, 1e-4, 0), np.random.RandomState(0))
    assert isinstance(matrix._on, _Recording)
    return matrix._on.nodes


def pymks_graph(chunks: int) -> list[Node]:
    """Return the tasks that Dask would run for the statistics, the PCA and the scores of PyMKS."""
    from mkscale.study.engines.pymks import PymksEngine

    nodes: list[Node] = []

    def record(graph: Any, keys: Any, **_: Any) -> Any:
        tasks = graph.__dask_graph__()
        needs, places = get_deps(tasks)[0], dict[Any, int]()
        start = 1 + max((node.layer for node in nodes), default=-1)  # The last graph has ended.
        for key in TopologicalSorter(needs).static_order():
            parents = [places[parent] for parent in needs[key]]
            layer = max((nodes[parent].layer + 1 for parent in parents), default=start)
            places[key] = len(nodes)
            nodes.append(Node("task", parents, layer))
        return dask.get(tasks, keys)

    # It has more features than the randomized PCA has vectors, as real samples do.
    x = da.from_array(synthesize(30 * chunks, shape=(7, 7)), (30, -1, -1))
    engine = PymksEngine(vars(ModelSpec()), 2)
    with dask.config.set(scheduler=record):
        engine.fit_pca(engine.statistics(x))
        engine.scores.compute()
    return nodes


def task_graphs(results: Results) -> Figure:
    """Draw the task graphs for 1 and for 20 chunks: the spectral engine's, and those of PyMKS."""
    with_pymks = results.spec["with_pymks"] and "pymks" not in Machine.here().missing_engines
    figure = Figure((16 if with_pymks else 9, 7), layout="constrained")
    rows = figure.subplots(2, 1 + with_pymks, height_ratios=[1, 3], squeeze=False)
    looks: dict[str, int] = {}
    for (ours, *theirs), chunks in zip(rows, (1, 20), strict=True):
        _draw_graph(ours, nodes := pipeline_graph(chunks), looks)
        workers = f" on {_WORKERS} workers" if chunks > 1 else ""
        ours.set_title(f"spectral, {phrase('chunks', chunks)}{workers}: {len(nodes)} tasks")
        for axes in theirs:
            _draw_graph(axes, nodes := pymks_graph(chunks), {})
            axes.set_title(f"PyMKS, {phrase('chunks', chunks)}: {len(nodes):,} tasks")
    notes = [
        "Results flow to the right. In spectral, pale ones stay in place, and the main process "
        "waits after featurize, describe and verify. Join builds a sketch of the features, from "
        "which guess and correct find the components. The two combines and extend each read all "
        "features; more passes follow only if verify finds that these fall short.",
        "PyMKS runs two graphs, for the PCA and then for the scores." if with_pymks else "",
    ]
    caption(figure, "Task graphs of the statistics and the PCA", notes)
    return figure


def _draw_graph(axes: Axes, nodes: Sequence[Node], looks: dict[str, int]) -> None:
    """Draw the nodes in layers from left to right. `looks` keeps each kind's colour for all."""
    layers = np.array([node.layer for node in nodes])
    heights = np.zeros(len(nodes))
    for layer in np.unique(layers):
        members = np.flatnonzero(layers == layer)
        heights[members] = 1 - (np.arange(len(members)) + 0.5) / len(members)
    ease, is_one_row = np.linspace(0, 1, 30), len(set(layers)) == len(nodes)
    curves, colours = [], []
    for index, node in enumerate(nodes):
        for parent in node.parents:
            skips = node.layer - layers[parent] > 1
            x = layers[parent] + (node.layer - layers[parent]) * ease
            y = heights[parent] + (heights[index] - heights[parent]) * ease**2 * (3 - 2 * ease)
            # It goes around the nodes between. In a single row, longer edges rise higher.
            rise = (node.layer - layers[parent]) / len(nodes) / 2 if is_one_row else 0.09
            curves.append(np.column_stack([x, y + (rise * np.sin(np.pi * ease) if skips else 0)]))
            colours.append((0, 0, 0, 0.2 if layers[parent] == 0 or len(nodes) > 200 else 0.65))
    axes.add_collection(LineCollection(curves, colors=colours, linewidths=0.6))
    kinds = [node.kind for node in nodes]
    is_named = len(set(kinds)) > 1
    for kind in dict.fromkeys(kinds):
        own, style = np.equal(kinds, kind), look(looks.setdefault(kind, len(looks)))
        axes.scatter(layers[own], heights[own], s=42 if is_named else 8, zorder=3, **style)
    names = {node.layer: node.kind for node in nodes if is_named}
    axes.set_xticks(
        list(names), list(names.values()), rotation=30, ha="right", rotation_mode="anchor"
    )
    axes.set(yticks=[], ylim=(-0.03, 1.06))
    axes.spines[["left", "bottom"]].set_visible(False)
