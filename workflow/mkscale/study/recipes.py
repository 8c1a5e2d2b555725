"""What shapes each job's result: its settings and its code. A change of either reruns the job.

Options are passed to a job too, but shape no result.
"""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from mkscale.physics.properties import MATERIAL_KEYS
from mkscale.study.axes import module_of, slug
from mkscale.study.cells import Request
from mkscale.study.config import READING_KEYS, Model, Target
from mkscale.study.datasets import DatasetInfo
from mkscale.study.figures import TASK_GRAPHS, Figure
from mkscale.study.layout import Layout
from mkscale.study.plan import Plan, not_in_study
from mkscale.study.provenance import Code, Settings, code_of, digest
from mkscale.study.site import Site
from mkscale.study.units import size_in_bytes

# The folders and files whose code shapes each kind of result.
_STORE = ("io/store.py", "compute/packing.py")
_READING = ("io/", "spacing.py", "compute/packing.py")
_SOLVERS = ("physics/", "compute/", "spacing.py")
_TIMING = ("study/jobs/run_cell.py", "study/measure/", "study/engines/base.py", "tracing/", *_STORE)
_ENGINES = {
    "study.engines.spectral": ("study/engines/spectral.py", "model/", "compute/"),
    "study.engines.pymks": ("study/engines/pymks.py",),
    "study.engines.own": ("study/engines/own.py",),
}
_TABLES = ("study/jobs/aggregate.py", "study/analysis/", "study/records.py")
_REPORT = ("study/report/", "study/analysis/", "plotting/")


class Recipe(NamedTuple):
    settings: Settings
    code: Code
    options: dict[str, Any] | None = None


def structures(info: DatasetInfo) -> Recipe:
    dataset = info.settings
    if dataset.synthesize:
        return Recipe(
            dataset.synthesize.model_dump(),
            code_of("study/jobs/synthesize.py", "synthesis.py", *_STORE),
        )
    settings = dataset.model_dump(include={"key", "tile", "threshold", "phases"})
    # These count only if they are set, so that a store made without them stays current.
    settings |= dataset.model_dump(include={"dtype", "outside"}, exclude_none=True)
    settings |= {"shape": info.shape, "content": info.content}
    return Recipe(settings, code_of("study/jobs/ingest.py", *_READING), _reading_options(info))


def label(info: DatasetInfo, part: int) -> Recipe:
    if not (target := info.settings.target) or part >= len(starts := info.label_starts):
        raise not_in_study(f"Part {part} of the labels of {info.name}")
    settings = _solving(target, info)
    settings["rows"] = [starts[part], min(starts[part] + starts.step, info.samples)]
    code = code_of("study/jobs/label.py", "labelling/", *_SOLVERS, *_STORE)
    return Recipe(settings, code)


def targets(info: DatasetInfo) -> Recipe:
    if not (target := info.settings.target):
        raise not_in_study(f"A target of {info.name}")
    settings: Settings = {"target_key": target.key, "column": target.column}
    if target.property:
        settings["parts"] = len(info.label_starts)
        return Recipe(settings, code_of("study/jobs/targets.py"))
    if info.table_content:
        settings["content"] = info.table_content
    if target.table:
        settings["files"] = digest(list(info.files)) if info.files else None
    return Recipe(
        settings,
        code_of("study/jobs/targets.py", "study/jobs/ingest.py", *_READING),
        _reading_options(info),
    )


def rechunk(samples: int, chunks: int) -> Recipe:
    return Recipe({"samples": samples, "chunks": chunks}, code_of("study/jobs/rechunk.py", *_STORE))


def reference(info: DatasetInfo, model: Model, samples: int) -> Recipe:
    settings = {"samples": samples, "held_out": info.held_out, "model": dict(vars(model))}
    return Recipe(settings, code_of("study/jobs/reference.py", *_STORE))


def cell_settings(request: Request, plan: Plan) -> Settings:
    """They cover the data too, so that a record can be judged without its inputs."""
    cell, pipeline, config = request.cell, request.pipeline, plan.config
    info = plan.datasets[cell.dataset]
    target = info.settings.target
    dataset: Settings = {"structures": structures(info).settings}
    if target:
        dataset["target"] = _solving(target, info) if target.property else targets(info).settings
    if info.spacing and not pipeline.has_pca:  # Two-point statistics count in voxels.
        dataset["spacing"] = info.spacing
    settings = {
        "cell": cell.name,
        "axes": asdict(cell),
        "dataset": dataset,
        "repeats": request.repeats,
        "model": pipeline.settings,
        "held_out": info.held_out,
        "memory_limit_bytes": size_in_bytes(cell.memory_limit) if cell.memory_limit else None,
        "tls": config.tls,
        "trace": config.trace,
        "gpu_wrapper": config.gpu_wrapper if cell.gpus else [],
    }
    if cell.engine in plan.engine_settings:
        settings["made_with"] = plan.engine_settings[cell.engine]
    if request.repeat_until:
        settings["repeat_until"] = request.repeat_until.model_dump()
    return settings


def cell(request: Request, plan: Plan, site: Site | None) -> Recipe:
    cell, pipeline, config, layout = request.cell, request.pipeline, plan.config, plan.layout
    settings = cell_settings(request, plan)
    report = str(layout.record(cell.name).with_name("{worker}"))
    options: dict[str, Any] = {
        "expected": _expected_inputs(request, settings, layout),
        "factory": pipeline.engine.factory,
        "timeout": request.timeout,
        "dashboard": config.dashboard,
        "trace_folder": str(layout.trace(cell.name)),
        "wrapper": [word.replace("{report}", report) for word in settings["gpu_wrapper"]],
    }
    if site and cell.nodes > 1:
        options["launch"] = site.launch(cell.nodes, cell.cores_per_node, cell.gpus)
    solvers = _SOLVERS if pipeline.model.features == "response" else ()
    engine = _ENGINES[module_of(pipeline.engine.factory)]
    return Recipe(settings, code_of(*_TIMING, *engine, *solvers), options)


def tables(roster_digest: str, roster_file: Path, *, lenient: bool) -> Recipe:
    options = {"roster": str(roster_file), "lenient": lenient}
    code = code_of(*_TABLES)
    return Recipe({"the config or the list of cells": roster_digest}, code, options)


def figure(figure: Figure, datasets: Mapping[str, DatasetInfo]) -> Recipe:
    settings: Settings = asdict(figure)
    if figure.dataset is None:
        settings["grids"] = {name: info.grid for name, info in datasets.items()}
    elif figure.kind == "parity" and (target := datasets[figure.dataset].settings.target):
        settings["quantity"] = target.key or target.column or _quantity(target)
    return Recipe(settings, code_of("study/jobs/plot.py", *_REPORT))


def task_graphs(plan: Plan) -> Recipe:
    if not plan.has_pca:
        raise not_in_study(f"Figure {TASK_GRAPHS}")
    return Recipe({}, code_of("study/jobs/task_graphs.py", "model/", *_REPORT))


def page(figures: list[str]) -> Recipe:
    return Recipe({"figures": figures}, code_of("study/jobs/page.py", *_REPORT))


def _expected_inputs(request: Request, settings: Settings, layout: Layout) -> dict[str, Settings]:
    """A record claims these settings, and so its inputs must have them."""
    cell, pipeline = request.cell, request.pipeline
    name, dataset = slug(cell.dataset), settings["dataset"]
    reference = {"held_out": settings["held_out"], "model": dict(vars(pipeline.reference))}
    expected = {
        layout.structures(name): dataset["structures"],
        layout.reference(name, cell.samples, pipeline.variant): reference,
    }
    if target := dataset.get("target"):
        expected[layout.labels(name, 0) if "property" in target else layout.targets(name)] = target
    return {str(path): wanted for path, wanted in expected.items()}


def _solving(target: Target, info: DatasetInfo) -> Settings:
    material = target.model_dump(include=set(MATERIAL_KEYS[str(target.property)]))
    material |= {"component": target.component} if target.component else {"axis": target.axis}
    if info.spacing:
        material["spacing"] = info.spacing
    return {"property": target.property, "material": material}


def _quantity(target: Target) -> str:
    """The target's name on the axis of a figure."""
    if target.property == "stiffness" and not target.quantity().startswith("nu"):
        return f"{target.quantity()} (units of Young's modulus)"
    return target.component or str(target.property)


def _reading_options(info: DatasetInfo) -> dict[str, Any]:
    dataset, target = info.settings, info.settings.target
    return dataset.model_dump(include={"source", *READING_KEYS}) | {
        "shape": info.shape,
        "other_keys": dataset.target_keys,
        "table": target.table if target else None,
    }
