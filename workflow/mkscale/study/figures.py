"""Which figures a study has data for."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mkscale.study.axes import AXES, Cell, slug
from mkscale.study.datasets import DatasetInfo

# Each needs cells that differ in these axes and agree on all others.
_COMPARISONS = {
    "speedup-workers": ("workers",),
    "speedup-chunks": ("chunks",),
    "memory-chunks": ("chunks",),
    "accuracy-chunks": ("chunks",),
    "time-grid": ("chunks", "workers"),
}


@dataclass(frozen=True)
class Figure:
    kind: str
    dataset: str
    stage: str | None = None

    @property
    def name(self) -> str:
        return "_".join(filter(None, [self.kind, slug(self.dataset), self.stage]))


def figures_for(dataset: DatasetInfo, cells: Sequence[Cell]) -> Iterator[Figure]:
    """`cells` are those of the dataset that will have a record."""
    yield Figure("structures", dataset.name)
    for stage in dict.fromkeys(cell.stage for cell in cells):
        of_stage = [cell for cell in cells if cell.stage == stage]
        for kind, axes in _COMPARISONS.items():
            if _vary(of_stage, axes):
                yield Figure(kind, dataset.name, stage)
    if _vary(cells, ("engine",)):
        yield Figure("engines", dataset.name)
    if cells and dataset.held_out:
        yield Figure("scores", dataset.name)
    if cells and dataset.settings.target:
        yield Figure("parity", dataset.name)


def _vary(cells: Sequence[Cell], axes: tuple[str, ...]) -> bool:
    groups = defaultdict(list)
    for cell in cells:
        groups[tuple(getattr(cell, axis) for axis in AXES if axis not in axes)].append(cell)
    return any(
        all(len({getattr(cell, axis) for cell in group}) > 1 for axis in axes)
        for group in groups.values()
    )
