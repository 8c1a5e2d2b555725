"""A study's plan: every job, and the reason for each cell that is skipped."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from mkscale.config.site import Site
from mkscale.config.study import Config
from mkscale.config.units import size_in_bytes
from mkscale.errors import InputError
from mkscale.files import format_header, write_json
from mkscale.study import demands
from mkscale.study.axes import Cell
from mkscale.study.cells import Request, requested_cells
from mkscale.study.datasets import describe_datasets
from mkscale.study.figures import TASK_GRAPHS, Figure, figures_across, figures_for
from mkscale.study.hashing import asset_hash, digest
from mkscale.study.layout import CACHE, Layout
from mkscale.study.machine import Machine
from mkscale.study.recipes import DatasetJobs, Job
from mkscale.study.records import current_record

_QUANTITIES = {"stiffness": "C11 (units of Young's modulus)", "conductivity": "conductivity"}


class Plan:
    def __init__(self, config: Config, machine: Machine, site: Site | None = None) -> None:
        self.config, self.site = config, site
        self.layout = Layout(Path(config.results_dir))
        described = describe_datasets(config)
        self.requests = requested_cells(config, described, site.name if site else "local")
        self.datasets = {
            name: DatasetJobs(info, config.model, self.layout) for name, info in described.items()
        }
        self.cells: dict[str, Job] = {}
        self.skipped: dict[str, str] = {}
        # Measured while more cores or packages were at hand: in the study, but not to be run.
        self.kept: list[str] = []
        self._retried: set[Path] = set()
        for name, request in self.requests.items():
            self._plan_cell(name, request, machine)

    def _plan_cell(self, name: str, request: Request, machine: Machine) -> None:
        cell, dataset = request.cell, self.datasets[request.cell.dataset]
        if reason := _why_impossible(cell, has_targets=dataset.targets is not None):
            self.skipped[name] = reason
            return
        job = self._cell_job(request)
        record = current_record(job.output, job.fingerprint)
        # The machine that submits says nothing of the nodes, but they run its packages.
        obstacle = machine.missing_engine(cell) if self.site else machine.obstacle(cell)
        if obstacle and record is None:
            self.skipped[name] = obstacle
            return
        self.cells[name] = job
        if obstacle:
            self.kept.append(name)
        elif (
            record is not None
            and record["status"] == "timeout"
            and (request.timeout or math.inf) > record["timeout"]
        ):
            self._retried.add(job.output)

    def _cell_job(self, request: Request) -> Job:
        cell, dataset, config = request.cell, self.datasets[request.cell.dataset], self.config
        needs = {**dataset.labelled_structures, "reference": dataset.reference(cell.samples)}
        if cell.layout == "rechunked":
            needs["rechunked"] = dataset.rechunked(cell.samples, cell.chunks)
        limit = size_in_bytes(cell.memory_limit) if cell.memory_limit else None
        settings = {
            "cell": cell.name,
            "axes": asdict(cell),
            "repeats": request.repeats,
            "model": config.model.model_dump(),
            "held_out": dataset.info.held_out,
            "memory_limit_bytes": limit,
            "tls": config.tls,
            "trace": config.trace,
        }
        extras: dict[str, Any] = {"timeout": request.timeout, "dashboard": config.dashboard}
        extras["trace_folder"] = str(self.layout.trace(cell.name))
        settings["gpu_wrapper"] = wrapper = config.gpu_wrapper if cell.gpus else []
        report = str(self.layout.record(cell.name).with_name("{worker}"))
        extras["wrapper"] = [word.replace("{report}", report) for word in wrapper]
        if self.site and cell.nodes > 1:
            extras["launch"] = self.site.launch(cell.nodes, cell.cores_per_node, cell.gpus)
        # A limit of the cell's own gives a result, so the scheduler must not strike first.
        demand = demands.cell(cell, dataset.info, config.model, request.repeats)
        if limit:
            demand = replace(demand, memory_mb=demands.memory_above(limit, cell.workers_by_node[0]))
        if request.timeout:
            demand = replace(demand, minutes=demands.minutes_above(request.timeout))
        modules = (
            "mkscale.jobs.run_cell",
            "mkscale.measure.nodes.agent",
            "mkscale.measure.worker_process",
        )
        code = (*modules, f"mkscale.engines.{cell.engine}")
        return Job(self.layout.record(cell.name), code, settings, needs, extras, demand, cell)

    def is_outdated(self, job: Job) -> bool:
        """Whether the job's output exists, but is not what it would make now."""
        stamp = self.layout.stamp(job.output)
        current = stamp.is_file() and stamp.read_text() == job.fingerprint
        return job.output in self._retried or (job.output.exists() and not current)

    @cached_property
    def tables(self) -> Job:
        """Its input is a file, since the list of cells can outgrow a command line."""
        cells = [
            {
                "cell": name,
                "axes": asdict(request.cell),
                "sweeps": request.sweeps,
                "skipped": self.skipped.get(name),
                "fingerprint": self.cells[name].fingerprint if name in self.cells else None,
            }
            for name, request in self.requests.items()
        ]
        study = {"config": self.config.model_dump(), "cells": cells}
        path = CACHE / "studies" / f"{digest([format_header('study'), study])}.json"
        if not path.exists():
            write_json(path, "study", study)
        needs = {"records": list(self.cells.values())}
        modules = ("mkscale.jobs.aggregate",)
        return Job(self.layout.summary, modules, {"study": str(path)}, needs)

    @cached_property
    def figures(self) -> dict[str, Job]:
        cells = [self.requests[name].cell for name in self.cells]
        infos = {name: dataset.info for name, dataset in self.datasets.items()}
        own = [figures_for(i, [c for c in cells if c.dataset == name]) for name, i in infos.items()]
        return {
            figure.name: self._figure_job(figure)
            for figure in dict.fromkeys(chain(*own, figures_across(infos, cells)))
            if self.config.trace or figure.kind != "lost-time"
        }

    @cached_property
    def task_graphs(self) -> Job:
        return Job(self.layout.figure(TASK_GRAPHS), ("mkscale.jobs.task_graphs",), {})

    @cached_property
    def report(self) -> Job:
        figures = {**self.figures, TASK_GRAPHS: self.task_graphs}
        settings = {"figures": list(figures), "assets": asset_hash("report/page")}
        needs: dict[str, Job | list[Job]] = {"summary": self.tables, "figures": [*figures.values()]}
        return Job(self.layout.report, ("mkscale.jobs.page",), settings, needs)

    def _figure_job(self, figure: Figure) -> Job:
        settings: dict[str, Any] = asdict(figure)
        needs = {} if figure.kind == "structures" else {"summary": self.tables}
        if figure.dataset is None:
            settings["grids"] = {name: jobs.info.grid for name, jobs in self.datasets.items()}
        else:
            dataset = self.datasets[figure.dataset]
            needs["structures"] = dataset.structures
            if figure.kind == "parity" and (target := dataset.info.settings.target):
                named = target.key or target.column
                settings["quantity"] = named or _QUANTITIES[str(target.property)]
        return Job(self.layout.figure(figure.name), ("mkscale.jobs.plot",), settings, needs)

    def job(self, output: Path) -> Job:
        """The job that makes `output`."""
        if output in self.jobs:
            return self.jobs[output]
        if reason := self.skipped.get(output.parent.name):
            raise InputError(f"Cell {output.parent.name} is skipped: {reason}.")
        raise InputError(f"{output} is not part of this study. A dry run (-n) lists what is.")

    @cached_property
    def jobs(self) -> dict[Path, Job]:
        jobs: dict[Path, Job] = {}
        waiting = [self.report]
        waiting += [dataset.targets for dataset in self.datasets.values() if dataset.targets]
        while waiting:
            job = waiting.pop()
            if job.output not in jobs:
                jobs[job.output] = job
                waiting += job.upstream
        return jobs

    def warnings(self) -> Iterator[str]:
        yield from (jobs.info.doubt for jobs in self.datasets.values() if jobs.info.doubt)
        if self.skipped:
            reasons = Counter(self.skipped.values())
            lines = [f"  {count} × {reason}" for reason, count in reasons.items()]
            yield "\n".join(
                [f"{len(self.skipped)} of {len(self.requests)} cells are skipped:", *lines]
            )
        model = self.config.model
        terms = math.comb(model.n_components + model.degree, model.degree)
        cells = [self.requests[name].cell for name in self.cells]
        fewest = min((c.samples for c in cells if self.datasets[c.dataset].targets), default=terms)
        if fewest < terms:
            yield (
                f"{model.n_components} components at degree {model.degree} make {terms} terms, but "
                f"some cells have only {fewest} samples, so their fit is not determined."
            )


def _why_impossible(cell: Cell, *, has_targets: bool) -> str | None:
    """On any machine."""
    gpus = cell.gpus * cell.nodes
    if cell.chunks > cell.samples:
        return f"{cell.samples} samples cannot fill {cell.chunks} chunks"
    if cell.nodes > cell.workers:
        return f"{cell.nodes} nodes need at least {cell.nodes} workers"
    if gpus > cell.workers:
        return f"{gpus} GPUs need at least {gpus} workers"
    if gpus and cell.engine != "spectral":
        return f"engine {cell.engine} runs only on CPUs"
    if cell.stage != "pca" and not has_targets:
        return f"stage {cell.stage} needs a target, and the dataset has none"
    return None
