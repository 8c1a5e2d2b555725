"""What shapes each job's result: its settings and its code. A change of either reruns the job."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from mkscale.model.spec import ModelSpec
from mkscale.physics.properties import PROPERTIES
from mkscale.study.cells import FITTING, slug
from mkscale.study.config import Target
from mkscale.study.datasets import DatasetInfo
from mkscale.study.figures import TASK_GRAPHS, Figure
from mkscale.study.layout import Layout
from mkscale.study.plan import Plan, Request, not_in_study
from mkscale.study.provenance import Code, Settings, code_of, digest
from mkscale.study.site import Site
from mkscale.units import size_in_bytes

_ARRAYS = "compute/arrays.py compute/dask_internals.py"
_STORE = "io/__init__.py io/store.py compute/packing.py shuffling.py"
_READERS = "io/ compute/packing.py csv_files.py options.py shuffling.py spacing.py"
_SOLVERS = "physics/ compute/ options.py spacing.py"
_RECORDS = "study/records.py study/cells.py csv_files.py"
_MEASURING = f"""study/measure/ study/engines/base.py study/machine.py tracing/ compute/__init__.py
    {_ARRAYS} compute/machine.py compute/stopwatch.py"""
_REPORT = f"""study/report/ study/analysis/ study/figures.py units.py plotting/__init__.py
    plotting/style.py {_RECORDS}"""

# The folders and files that shape each job's result, besides its own module in study/jobs/.
CODE = {
    "synthesize": f"synthesis.py {_STORE}",
    "ingest": _READERS,
    "label": f"study/engines/solver.py {_SOLVERS} {_STORE}",
    "targets": "",
    "rechunk": _STORE,
    "reference": f"study/machine.py {_STORE}",
    "run_cell": f"{_MEASURING} {_RECORDS} {_STORE}",
    "aggregate": f"study/analysis/ {_RECORDS}",
    "plot": f"{_REPORT} {_STORE}",
    "page": _REPORT,
    # These count only for the jobs that use them.
    "measured targets": f"study/jobs/ingest.py {_READERS} {_ARRAYS}",
    "spectral": "study/engines/spectral.py model/ compute/ options.py spacing.py",
    "pymks": "study/engines/pymks.py",
    "own": "study/engines/own.py",
    "command": "",
    "solvers": f"study/engines/solver.py {_SOLVERS}",
    "task graphs": "model/ compute/ synthesis.py study/engines/pymks.py",
}


class Recipe(NamedTuple):
    """A job's arguments: the settings and code that shape its result, and options that do not."""

    settings: Settings
    code: Code
    options: dict[str, Any] | None = None


def _code(job: str, *more: str) -> Code:
    places = [place for name in (job, *more) for place in CODE[name].split()]
    return code_of(f"study/jobs/{job}.py", *places)


def structures(info: DatasetInfo) -> Recipe:
    if synthesis := info.settings.synthesize:
        return Recipe(synthesis.model_dump(), _code("synthesize"))
    settings = info.settings.reading.as_json() | {"shape": info.shape, "content": info.content}
    del settings["spacing"]  # A store holds only voxels.
    if isinstance(settings["phases"], list):  # 255 and 255.0 are the same setting.
        settings["phases"] = list(map(float, settings["phases"]))
    return Recipe(settings, _code("ingest"), _reading_options(info))


def label(info: DatasetInfo, part: int) -> Recipe:
    if not (target := info.settings.target) or part >= len(starts := info.label_starts):
        raise not_in_study(f"Part {part} of the labels of {info.name}")
    rows = [starts[part], min(starts[part] + starts.step, info.samples)]
    on_gpu = {"device": "gpu"} if target.device == "gpu" else {}
    return Recipe(_solving(target, info) | {"rows": rows} | on_gpu, _code("label"))


def targets(info: DatasetInfo) -> Recipe:
    if not (target := info.settings.target):
        raise not_in_study(f"A target of {info.name}")
    settings: Settings = {"target_key": target.key, "column": target.column}
    if target.property:
        return Recipe(settings | {"parts": len(info.label_starts)}, _code("targets"))
    settings["content"] = info.table_content
    settings["files"] = digest(list(info.files)) if target.table and info.files else None
    return Recipe(settings, _code("targets", "measured targets"), _reading_options(info))


def rechunk(samples: int, chunks: int) -> Recipe:
    return Recipe({"samples": samples, "chunks": chunks}, _code("rechunk"))


def reference(info: DatasetInfo, model: ModelSpec, samples: int) -> Recipe:
    settings = {"samples": samples, "held_out": info.held_out, "model": asdict(model)}
    return Recipe(settings, _code("reference"))


def cell(request: Request, plan: Plan, site: Site | None) -> Recipe:
    """Return a cell's recipe. Its settings and options together are the `spec` in measure/."""
    cell, factory, layout = request.cell, request.engine.factory, plan.layout
    settings = cell_settings(request, plan)
    report = str(layout.record(cell.name).with_name("{worker}"))
    options: dict[str, Any] = {
        "expected": _expected_inputs(request, settings, layout),
        "factory": factory,
        "timeout": request.timeout,
        "dashboard": plan.config.dashboard,
        "trace_folder": str(layout.trace(cell.name)),
        "wrapper": [word.replace("{report}", report) for word in settings["gpu_wrapper"]],
    }
    if site and cell.nodes > 1:
        options["launch"] = site.launch(cell.nodes, cell.cores_per_node, cell.gpus)
    if request.engine.command:
        options["words"] = request.words
    used = ["solvers" if cell.stage == "label" else request.engine.kind]
    if request.model.features == "response" and cell.stage in FITTING:
        used.append("solvers")
    return Recipe(settings, _code("run_cell", *used), options)


def cell_settings(request: Request, plan: Plan) -> Settings:
    """Return a cell's settings with its data's, so that a record can be judged without inputs."""
    cell, config = request.cell, plan.config
    dataset: Settings = {}
    if info := plan.datasets.get(cell.dataset):
        dataset = {"structures": structures(info).settings, "target": None}
        if target := info.settings.target:
            dataset["target"] = (
                _solving(target, info) if target.property else targets(info).settings
            )
        # Two-point statistics count in voxels.
        dataset["spacing"] = None if request.has_pca else info.spacing
    return {
        "cell": cell.name,
        "axes": asdict(cell),
        "dataset": dataset,
        "repeats": request.repeats,
        "repeat_until": request.repeat_until and request.repeat_until.model_dump(),
        "model": request.model_settings,
        "made_with": plan.engine_settings[cell.engine],
        "held_out": info.held_out if info and cell.stage in FITTING else 0,
        "memory_limit_bytes": size_in_bytes(cell.memory_limit) if cell.memory_limit else None,
        "tls": config.tls,
        "trace": config.trace,
        "gpu_wrapper": config.gpu_wrapper if cell.gpus else [],
    }


def tables(cell_list_digest: str, cell_list_file: Path, *, lenient: bool) -> Recipe:
    options = {"cell_list": str(cell_list_file), "lenient": lenient}
    return Recipe(
        {"the config or the list of cells": cell_list_digest}, _code("aggregate"), options
    )


def figure(figure: Figure, datasets: Mapping[str, DatasetInfo]) -> Recipe:
    settings: Settings = asdict(figure)
    if figure.kind == TASK_GRAPHS:
        return Recipe(settings, _code("plot", "task graphs"))
    if figure.dataset is None:
        settings["grids"] = {name: info.grid for name, info in datasets.items()}
    elif figure.kind == "parity" and (target := datasets[figure.dataset].settings.target):
        settings["quantity"] = target.key or target.column or _axis_label(target)
    return Recipe(settings, _code("plot"))


def page(figures: list[str]) -> Recipe:
    return Recipe({"figures": figures}, _code("page"))


def _expected_inputs(request: Request, settings: Settings, layout: Layout) -> dict[str, Settings]:
    """Return the settings that a cell's record claims of its inputs, which they must have."""
    cell = request.cell
    name, dataset = slug(cell.dataset), settings["dataset"]
    expected = {layout.structures(name): dataset["structures"]} if dataset else {}
    if cell.stage in FITTING:
        reference = {"held_out": settings["held_out"], "model": asdict(request.reference)}
        expected[layout.reference(name, cell.samples, request.variant)] = reference
        if target := dataset["target"]:
            is_solved = "property" in target
            expected[layout.labels(name, 0) if is_solved else layout.targets(name)] = target
    return {str(path): wanted for path, wanted in expected.items()}


def _solving(target: Target, info: DatasetInfo) -> Settings:
    """Return the settings of a solved target, which all of its label jobs share."""
    constants = PROPERTIES[str(target.property)].constants
    material = {constant.name: getattr(target, constant.name) for constant in constants}
    material |= {"component": target.component, "axis": None if target.component else target.axis}
    material |= {"spacing": info.spacing, "boundary": info.settings.boundary}
    return {"property": target.property, "material": material}


def _axis_label(target: Target) -> str:
    if unit := PROPERTIES[str(target.property)].unit(target.quantity()):
        return f"{target.quantity()} ({unit})"
    return target.component or str(target.property)


def _reading_options(info: DatasetInfo) -> dict[str, Any]:
    dataset, target = info.settings, info.settings.target
    return dataset.reading.as_json() | {
        "source": dataset.source,
        "shape": info.shape,
        "other_keys": dataset.target_keys,
        "table": target.table if target else None,
    }
