"""Which figures a study has data for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

from mkscale.study.axes import AXES, Cell, slug
from mkscale.study.datasets import DatasetInfo

# Each needs cells that differ in these axes and agree on all others.
_COMPARISONS = {
    "speedup-workers": ("workers",),
    "speedup-chunks": ("chunks",),
    "chunks-per-worker": ("chunks",),
    "memory-chunks": ("chunks",),
    "accuracy-chunks": ("chunks",),
    "time-grid": ("chunks", "workers"),
    "params": ("params",),
}


@dataclass(frozen=True)
class Figure:
    kind: str
    dataset: str | None
    stage: str | None = None

    @property
    def name(self) -> str:
        return "_".join(filter(None, [self.kind, self.dataset and slug(self.dataset), self.stage]))


def figures_for(dataset: DatasetInfo, cells: Sequence[Cell]) -> Iterator[Figure]:
    """`cells` are those of the dataset that will have a record."""
    yield Figure("structures", dataset.name)
    for stage in dict.fromkeys(cell.stage for cell in cells):
        of_stage = [cell for cell in cells if cell.stage == stage]
        for kind, axes in _COMPARISONS.items():
            if _vary(of_stage, axes):
                yield Figure(kind, dataset.name, stage)
        yield from (Figure(kind, dataset.name, stage) for kind in _scaling_kinds(of_stage))
        models = {(cell.engine, str(cell.params), cell.samples) for cell in of_stage}
        if stage != "pca" and len(models) > 1:
            yield Figure("trade-offs", dataset.name, stage)
        yield Figure("lost-time", dataset.name, stage)
        if on_gpus := [cell for cell in of_stage if cell.gpus]:
            yield Figure("copying", dataset.name, stage)
            for kind, axis in {"speedup-gpus": "gpus", "speedup-sharing": "workers"}.items():
                if _vary(list(map(_by_gpu, on_gpus)), (axis,)):
                    yield Figure(kind, dataset.name, stage)
    if _vary([replace(cell, gpus=0) for cell in cells], ("device",)):
        yield Figure("devices", dataset.name)
    if _vary([replace(cell, params=None) for cell in cells], ("engine",)):
        yield Figure("engines", dataset.name)
    if _vary(cells, ("layout",)):
        yield Figure("layouts", dataset.name)
    if cells and dataset.held_out:
        yield Figure("scores", dataset.name)
    if cells and dataset.settings.target:
        yield Figure("parity", dataset.name)


def figures_across(datasets: Mapping[str, DatasetInfo], cells: Sequence[Cell]) -> Iterator[Figure]:
    """Those that compare datasets."""
    if len({info.grid for info in datasets.values()}) > 1:
        for stage in dict.fromkeys(cell.stage for cell in cells):
            if _vary([cell for cell in cells if cell.stage == stage], ("dataset",)):
                yield Figure("shapes", None, stage)


def _scaling_kinds(cells: Sequence[Cell]) -> Iterator[str]:
    for group in _groups(cells, ("samples", "chunks", "workers", "nodes")):
        strong: set[tuple[float, int]] = {(cell.samples, cell.workers) for cell in group}
        weak = {(samples / workers, workers) for samples, workers in strong}
        for kind, points in {"strong-scaling": strong, "weak-scaling": weak}.items():
            if len(dict(points)) < len(points):  # one size with several counts of workers
                yield kind
        if len(group) > 2:
            yield "model"


def _by_gpu(cell: Cell) -> Cell:
    """With the GPUs of all nodes, and the workers of each GPU."""
    gpus = cell.gpus * cell.nodes
    return replace(cell, gpus=gpus, nodes=1, workers=cell.workers / gpus)  # type: ignore[arg-type]


def _vary(cells: Sequence[Cell], axes: tuple[str, ...]) -> bool:
    return any(
        all(len({str(getattr(cell, axis)) for cell in group}) > 1 for axis in axes)
        for group in _groups(cells, axes)
    )


def _groups(cells: Sequence[Cell], free: tuple[str, ...]) -> Iterable[list[Cell]]:
    """Of the cells that agree on all other axes."""
    groups = defaultdict(list)
    others = attrgetter(*(axis for axis in [*AXES, "site", "params"] if axis not in free))
    for cell in cells:
        groups[str(others(cell))].append(cell)
    return groups.values()


# Every kind of figure: what draws it, and its caption.


TASK_GRAPHS = "task-graphs"

# The module in mkscale.study.report, its function, and what that takes before the results.
DRAWERS = {
    "structures": ("samples", "structures"),
    "speedup-workers": ("scaling", "speedup_against", "workers"),
    "speedup-chunks": ("scaling", "speedup_against", "chunks"),
    "speedup-gpus": ("scaling", "speedup_by_gpu", "gpus"),
    "speedup-sharing": ("scaling", "speedup_by_gpu", "workers"),
    "strong-scaling": ("scaling", "scaling", "strong"),
    "weak-scaling": ("scaling", "scaling", "weak"),
    "model": ("scaling", "model_over_measurements"),
    "chunks-per-worker": ("chunks", "time_against_ratio"),
    "memory-chunks": ("chunks", "memory_against_chunks"),
    "accuracy-chunks": ("chunks", "accuracy_against_chunks"),
    "time-grid": ("chunks", "time_grid"),
    "layouts": ("engines", "stored_against_rechunked"),
    "devices": ("engines", "cpu_against_gpu"),
    "engines": ("engines", "engine_against_engine"),
    "params": ("engines", "cost_against_params"),
    "trade-offs": ("engines", "error_against_time"),
    "shapes": ("engines", "cost_against_shape"),
    "lost-time": ("lost_time", "lost_time"),
    "copying": ("lost_time", "copying_against_computing"),
    "scores": ("samples", "scores"),
    "parity": ("samples", "parity"),
}
_CAPTIONS = {
    "structures": "Sections through samples of the dataset.",
    "speedup-workers": "How much faster more workers made the same work, beside the ideal.",
    "speedup-chunks": "How the number of chunks changed the speed, on the same workers.",
    "speedup-gpus": "How much faster more GPUs made the same work.",
    "speedup-sharing": "Whether several workers on one GPU helped.",
    "strong-scaling": "Time and efficiency as more cores share the same work.",
    "weak-scaling": "Time and efficiency as the work grows with the cores.",
    "model": "The scaling model behind the advice, over the measurements.",
    "chunks-per-worker": "How many chunks for each worker were fastest.",
    "memory-chunks": "The peak memory of all processes, against the number of chunks.",
    "accuracy-chunks": "Whether the number of chunks changed the answer.",
    "time-grid": "The median time of each combination of chunks and workers.",
    "layouts": "The cost of rechunking inside the run, against reading a rechunked copy.",
    "devices": "CPU cells against GPU cells with the same settings.",
    "engines": "The engines' time, memory and accuracy, on equal settings.",
    "params": "What each param did to the time, the memory and the error.",
    "trade-offs": "Error against time. No cell beats a ringed one in both.",
    "shapes": "What a voxel cost on each dataset's grid, with the same settings.",
    "lost-time": "What the workers' threads did in a traced run, and the main cause of any loss.",
    "copying": "The time that GPU workers spent copying and computing.",
    "scores": "The held-out samples on the first principal components.",
    "parity": "Predictions for the held-out samples, against their true values.",
    TASK_GRAPHS: "The tasks of a fit, for 1 and for 20 chunks.",
}


def caption_of(figure: str) -> str:
    return _CAPTIONS[figure.partition("_")[0]]
