"""Every kind of figure, and which figures a study has data for.

Planning reads this module, so it only names the drawers and imports none of them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, Literal, NamedTuple, TypeAlias

from mkscale.study.cells import AXES, COMMAND, FITTING, Cell, slug

# That of study/plan.py, which needs packages that the drawing jobs' environments lack.
Plan: TypeAlias = Any

TASK_GRAPHS = "task-graphs"


class Scope(NamedTuple):
    """The part of a study that one figure would show."""

    plan: Plan
    dataset: str | None
    stage: str | None
    cells: Sequence[Cell]


class Kind(NamedTuple):
    """The declaration of a kind of figure."""

    drawer: str  # a function under report/figures/, from `Results` to a Matplotlib figure
    section: str  # of the page
    per: Literal["dataset and stage", "dataset", "stage", "study"]  # what has one such figure
    has_data: Callable[[Scope], object]
    caption: str
    in_view: bool = False  # whether the page shows the first such figure unfolded
    true_colours: bool = False  # whether a dark theme must leave its colours as they are
    reads_tables: bool = True


@dataclass(frozen=True)
class Figure:
    """One figure of a study."""

    kind: str
    dataset: str | None
    stage: str | None = None
    with_pymks: bool = False  # whether it draws from PyMKS itself

    @property
    def name(self) -> str:
        return "_".join(filter(None, [self.kind, self.dataset and slug(self.dataset), self.stage]))


def planned_figures(plan: Plan, cells: Sequence[Cell]) -> dict[str, Figure]:
    """Return the figures that have data, by name, given the `cells` that will have a record."""
    figures = [
        Figure(name, scope.dataset, scope.stage, name == TASK_GRAPHS and plan.has_pymks)
        for per, scope in _scopes(plan, cells)
        for name, kind in KINDS.items()
        if kind.per == per and kind.has_data(scope)
    ]
    return {figure.name: figure for figure in figures}


def declaration_of(figure: str) -> Kind:
    """Return the declaration of the figure of this name."""
    return KINDS[figure.partition("_")[0]]


def _scopes(plan: Plan, cells: Sequence[Cell]) -> Iterator[tuple[str, Scope]]:
    for dataset in [*plan.datasets, None]:
        own = [cell for cell in cells if dataset in (None, cell.dataset)]
        yield "dataset" if dataset else "study", Scope(plan, dataset, None, own)
        for stage in dict.fromkeys(cell.stage for cell in own):
            scope = Scope(plan, dataset, stage, [cell for cell in own if cell.stage == stage])
            if stage == COMMAND:  # Commands have no dataset, and count as one of their own.
                yield from (("dataset and stage", scope), ("dataset", scope))
            else:
                yield "dataset and stage" if dataset else "stage", scope


def _groups(cells: Iterable[Cell], *free: str) -> Iterable[list[Cell]]:
    """Group the cells that agree on every axis but the `free` ones."""
    groups = defaultdict(list)
    others = attrgetter(*(axis for axis in [*AXES, "site", "params"] if axis not in free))
    for cell in cells:
        groups[str(others(cell))].append(cell)
    return groups.values()


def _differ(cells: Iterable[Cell], *axes: str, ignoring: Sequence[str] = ()) -> bool:
    """Return whether some cells differ in each of these axes, and in no other that counts."""
    return any(
        all(len({str(getattr(cell, axis)) for cell in group}) > 1 for axis in axes)
        for group in _groups(cells, *axes, *ignoring)
    )


def _varying(*axes: str, ignoring: Sequence[str] = ()) -> Callable[[Scope], bool]:
    return lambda scope: _differ(scope.cells, *axes, ignoring=ignoring)


def _varying_by_gpu(axis: str) -> Callable[[Scope], bool]:
    """Return the rule that GPU cells differ in their GPUs in all, or in the workers of each GPU."""

    def by_gpu(cell: Cell) -> Cell:
        gpus = cell.gpus * cell.nodes
        return replace(cell, gpus=gpus, nodes=1, workers=cell.workers / gpus)  # type: ignore[arg-type]

    return lambda scope: _differ((by_gpu(cell) for cell in scope.cells if cell.gpus), axis)


def _series(scope: Scope) -> Iterable[list[Cell]]:
    return _groups(scope.cells, "samples", "chunks", "workers", "nodes")


def _scaling(size: Callable[[Cell], float]) -> Callable[[Scope], bool]:
    """Return the rule that a series has several counts of workers at one `size`."""
    return lambda scope: any(
        len(set(map(size, cells))) < len({(size(cell), cell.workers) for cell in cells})
        for cells in _series(scope)
    )


def _has_several_models(scope: Scope) -> bool:
    models = {(cell.engine, str(cell.params), cell.samples) for cell in scope.cells}
    return scope.stage in ("fit", "predict") and len(models) > 1


def _has_several_grids(scope: Scope) -> bool:
    grids = {info.grid for info in scope.plan.datasets.values()}
    return len(grids) > 1 and _differ(scope.cells, "dataset")


def _has_several_widths(scope: Scope) -> bool:
    def width(cell: Cell) -> tuple[object, object]:
        return scope.plan.datasets[cell.dataset].voxels, str((cell.params or {}).get("cutoff"))

    groups = (cells for cells in _groups(scope.cells, "workers") if len(cells) > 1)
    return scope.stage == "pca" and len({width(cells[0]) for cells in groups}) > 1


def _fits(scope: Scope) -> bool:
    return any(cell.stage in FITTING for cell in scope.cells)


def _has_scores(scope: Scope) -> object:
    return _fits(scope) and scope.plan.has_pca and scope.plan.datasets[str(scope.dataset)].held_out


def _has_target(scope: Scope) -> object:
    return _fits(scope) and scope.plan.datasets[str(scope.dataset)].settings.target


# Each entry is a name, and then the fields of `Kind`. The page shows the figures in this order.
# fmt: off
KINDS = {
    "model": Kind("scaling.scaling_model", "request", "dataset and stage",
        lambda scope: any(len(cells) > 2 for cells in _series(scope)),
        "The forecast behind the advice, over the measurements."),
    "strong-scaling": Kind("scaling.strong_scaling", "workers", "dataset and stage",
        _scaling(lambda cell: cell.samples),
        "Time and efficiency as more cores share the same work.", in_view=True),
    "speedup-gpus": Kind("scaling.speedup_by_gpus", "workers", "dataset and stage",
        _varying_by_gpu("gpus"), "How much faster more GPUs made the same work.", in_view=True),
    "chunks-per-worker": Kind("scaling.time_against_ratio", "workers", "dataset and stage",
        _varying("chunks"), "How many chunks for each worker were fastest.", in_view=True),
    "weak-scaling": Kind("scaling.weak_scaling", "workers", "dataset and stage",
        _scaling(lambda cell: cell.samples / cell.workers),
        "Time and efficiency as the work grows with the cores."),
    "speedup-workers": Kind("scaling.speedup_by_workers", "workers", "dataset and stage",
        _varying("workers"), "How much faster more workers were, at equal chunks."),
    "speedup-best": Kind("scaling.best_speedup_by_workers", "workers", "dataset and stage",
        lambda scope: scope.stage == "pca" and _differ(scope.cells, "workers"),
        "The same, by the best of each trial's repeats."),
    "speedup-shape": Kind("scaling.speedup_by_shape", "workers", "stage", _has_several_widths,
        "What more workers gained, against the samples and the features of each."),
    "speedup-sharing": Kind("scaling.speedup_by_sharing", "workers", "dataset and stage",
        _varying_by_gpu("workers"), "Whether several workers on one GPU helped."),
    "speedup-chunks": Kind("scaling.speedup_by_chunks", "workers", "dataset and stage",
        _varying("chunks"), "How the number of chunks changed the speed, on the same workers."),
    "time-grid": Kind("scaling.time_grid", "workers", "dataset and stage",
        _varying("chunks", "workers"),
        "The median time of each combination of chunks and workers.", true_colours=True),
    "memory-chunks": Kind("scaling.memory_against_chunks", "workers", "dataset and stage",
        _varying("chunks"), "The peak memory of all processes, against the number of chunks."),
    "accuracy-chunks": Kind("scaling.accuracy_against_chunks", "workers", "dataset and stage",
        lambda scope: _fits(scope) and _differ(scope.cells, "chunks"),
        "Whether the number of chunks changed the answer."),
    "devices": Kind("engines.cpu_against_gpu", "workers", "dataset",
        _varying("device", ignoring=["gpus"]),
        "CPUs against GPUs, with the same settings."),
    "layouts": Kind("engines.stored_against_rechunked", "workers", "dataset", _varying("layout"),
        "The cost of rechunking inside the run, against reading a rechunked copy."),
    "shapes": Kind("engines.cost_against_shape", "workers", "stage", _has_several_grids,
        "What a voxel cost on each dataset's grid, with the same settings."),
    "engines": Kind("engines.engine_against_engine", "pipelines", "dataset",
        _varying("engine", ignoring=["params"]),
        "The engines' times and other measures, on equal settings.", in_view=True),
    "trade-offs": Kind("engines.error_against_time", "pipelines", "dataset and stage",
        _has_several_models,
        "Error against time. Nothing beats a ringed one in both.", in_view=True),
    "params": Kind("engines.cost_against_params", "pipelines", "dataset and stage",
        _varying("params"),
        "What each param did to the time and the other measures.", in_view=True),
    "parity": Kind("samples.parity", "pipelines", "dataset", _has_target,
        "Predictions for the held-out samples, against their true values.", in_view=True),
    "scores": Kind("samples.scores", "pipelines", "dataset", _has_scores,
        "The held-out samples on the first principal components."),
    "lost-time": Kind("lost_time.lost_time", "traces", "dataset and stage",
        lambda scope: scope.plan.config.trace and scope.dataset,
        "What the workers' threads did in a traced run, and the main cause of any loss."),
    "copying": Kind("lost_time.copying_against_computing", "traces", "dataset and stage",
        lambda scope: any(cell.gpus for cell in scope.cells),
        "The time that GPU workers spent copying and computing."),
    TASK_GRAPHS: Kind("task_graphs.task_graphs", "traces", "study",
        lambda scope: scope.plan.has_pca,
        "The tasks of a fit, for 1 and for 20 chunks.", reads_tables=False),
    "structures": Kind("samples.structures", "provenance", "dataset",
        lambda scope: scope.dataset,
        "Sections through samples of the dataset.", true_colours=True, reads_tables=False),
}
# fmt: on
