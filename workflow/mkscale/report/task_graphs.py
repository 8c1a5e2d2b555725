"""The graphs come from the engine's own calls, on a few tiny samples."""

from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from mkscale.compute.devices import Host
from mkscale.compute.placement import Placement, Step
from mkscale.data.synthesis import synthesize
from mkscale.model.krylov import Wanted
from mkscale.model.matrix import FeatureMatrix
from mkscale.model.statistics import Statistics
from mkscale.report.graph import Node, draw_graph
from mkscale.report.style import RC_PARAMS, caption, save
from mkscale.study.spec import Spec

_WORKERS = 4


class _Noting(Placement):
    """Runs each call at once, and notes the task that a cluster would have had."""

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
    """Of the features and both passes of PCA."""
    x = synthesize(4 * chunks, shape=(5, 5))
    statistics = Statistics.checked((5, 5), [(0, 0)], True, None)
    matrix = FeatureMatrix(x, statistics, Host(), placing=_Noting)
    matrix.from_sketch(Wanted(1, 1e-4, matrix.rounding_noise), 0)
    assert isinstance(matrix._on, _Noting)
    return matrix._on.nodes


def draw_task_graphs(spec: Spec, png: Path, pdf: Path) -> None:
    """Draw the spectral engine's task graph for 1 and for 20 chunks."""
    graphs = {chunks: pipeline_graph(chunks) for chunks in (1, 20)}
    kinds = list(dict.fromkeys(node.kind for node in graphs[20]))
    with matplotlib.rc_context(RC_PARAMS):
        figure = Figure((9, 7), layout="constrained")
        for axes, chunks in zip(figure.subplots(2, height_ratios=[1, 3]), graphs, strict=True):
            draw_graph(axes, graphs[chunks], kinds)
            axes.set_title("1 chunk" if chunks == 1 else f"{chunks} chunks on {_WORKERS} workers")
        note = (
            "Results flow to the right, and pale ones stay in place. The client waits after "
            "featurize, describe and finish. Join gathers a sketch of the features, from which "
            "guess and correct find the components. From combine to project is one pass over all "
            "features; more follow only if these two fall short."
        )
        caption(figure, "Task graphs of the spectral engine's fit", [note])
        save(figure, png, pdf)
