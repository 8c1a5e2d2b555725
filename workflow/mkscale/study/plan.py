"""A study's plan: every job, and the reason for each cell that is skipped."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from mkscale.errors import InputError
from mkscale.files import format_header, write_json
from mkscale.study.cells import Request, requested_cells
from mkscale.study.config import Config
from mkscale.study.datasets import describe_datasets
from mkscale.study.figures import Figure, figures_for
from mkscale.study.hashing import digest
from mkscale.study.jobs import DatasetJobs, Job
from mkscale.study.layout import CACHE, Layout
from mkscale.study.machine import Machine
from mkscale.study.records import current_record
from mkscale.study.units import size_in_bytes


class Plan:
    def __init__(self, config: Config, machine: Machine) -> None:
        self.config = config
        self.layout = Layout(Path(config.results_dir))
        described = describe_datasets(config)
        self.requests = requested_cells(config, described)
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
        if cell.chunks > cell.samples:
            self.skipped[name] = f"{cell.samples} samples cannot fill {cell.chunks} chunks"
            return
        if cell.stage != "pca" and dataset.targets is None:
            self.skipped[name] = f"stage {cell.stage} needs a target, and the dataset has none"
            return
        needs = {**dataset.labelled_structures, "reference": dataset.reference(cell.samples)}
        if cell.layout == "rechunked":
            needs["rechunked"] = dataset.rechunked(cell.samples, cell.chunks)
        settings = {
            "cell": name,
            "axes": asdict(cell),
            "repeats": request.repeats,
            "model": self.config.model.model_dump(),
            "held_out": dataset.info.held_out,
            "memory_limit_bytes": cell.memory_limit and size_in_bytes(cell.memory_limit),
        }
        modules = ("mkscale.measure.__main__", f"mkscale.engines.{cell.engine}")
        job = Job(self.layout.record(name), modules, settings, needs, {"timeout": request.timeout})
        record = current_record(job.output, job.fingerprint)
        obstacle = machine.obstacle(cell)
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
        modules = ("mkscale.analysis.__main__",)
        return Job(self.layout.summary, modules, {"study": str(path)}, needs)

    @cached_property
    def figures(self) -> dict[str, Job]:
        cells = [self.requests[name].cell for name in self.cells]
        return {
            figure.name: self._figure_job(figure)
            for name, dataset in self.datasets.items()
            for figure in figures_for(dataset.info, [c for c in cells if c.dataset == name])
        }

    def _figure_job(self, figure: Figure) -> Job:
        dataset = self.datasets[figure.dataset]
        needs = {"structures": dataset.structures}
        settings: dict[str, Any] = asdict(figure)
        if figure.kind != "structures":
            needs["summary"] = self.tables
        if figure.kind == "parity" and (target := dataset.info.settings.target):
            settings["quantity"] = target.key or target.column or "C11 (units of Young's modulus)"
        return Job(self.layout.figure(figure.name), ("mkscale.report.__main__",), settings, needs)

    def job(self, output: Path) -> Job:
        """The job that makes `output`."""
        if output in self._jobs:
            return self._jobs[output]
        if reason := self.skipped.get(output.parent.name):
            raise InputError(f"Cell {output.parent.name} is skipped: {reason}.")
        raise InputError(f"{output} is not part of this study. A dry run (-n) lists what is.")

    @cached_property
    def _jobs(self) -> dict[Path, Job]:
        jobs: dict[Path, Job] = {}
        waiting = [self.tables, *self.figures.values()]
        waiting += [dataset.targets for dataset in self.datasets.values() if dataset.targets]
        while waiting:
            job = waiting.pop()
            if job.output not in jobs:
                jobs[job.output] = job
                waiting += job.upstream
        return jobs

    def warnings(self) -> Iterator[str]:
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
