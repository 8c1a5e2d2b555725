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
