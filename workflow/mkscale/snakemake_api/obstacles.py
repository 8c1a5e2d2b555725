"""Why a run cannot time a cell."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from mkscale.compute.cores import batch_cores
from mkscale.config.schema import ConfigError
from mkscale.snakemake_api import internals
from mkscale.snakemake_api.invocation import Invocation
from mkscale.study.axes import Cell
from mkscale.study.machine import Machine


def obstacles(workflow: Any, run: Invocation, *, conda: bool) -> Callable[[Cell], str | None]:
    if (skipped := run.skipped) is not None:  # the run that sent this job has judged that
        return lambda cell: skipped.get(cell.name)
    of_place = _of_place(workflow, run, conda=conda)

    def obstacle(cell: Cell) -> str | None:
        engine = run.config.engines.get(cell.engine)
        if engine and engine.conda and not conda:
            return f"engine {cell.engine} has a conda environment, and so needs --sdm conda"
        # A cluster's nodes may have a Python that this machine lacks.
        if engine and engine.python and not run.site and not shutil.which(engine.python):
            raise ConfigError(
                f"engines.{cell.engine}.python names {engine.python}, which is no program. "
                "Give the path of an environment's bin/python."
            )
        if engine and not (engine.python or engine.conda):  # It needs what its factory needs here.
            cell = replace(cell, engine=engine.factory)
        return of_place(cell)

    return obstacle


def _of_place(workflow: Any, run: Invocation, *, conda: bool) -> Callable[[Cell], str | None]:
    site, given, settings = run.site, internals.given_arguments(), workflow.resource_settings
    # Snakemake gives a bare dry run or lint one core, but they should preview a real run.
    cores = settings.cores if not given or given.cores or (given.jobs and not site) else None
    machine = Machine.here(
        min(filter(None, [cores, *batch_cores()]), default=None),
        other_python=conda or bool(site and site.python),
    )
    if not site:
        return machine.obstacle
    if not cores:
        internals.lift_core_limit(workflow)
    # These two executors take cpus_per_task, which neither option caps.
    limits = [] if run.executor in ("slurm", "mkscale") else [cores, settings.max_threads]
    limit = min(filter(None, limits), default=None)

    def on_site(cell: Cell) -> str | None:
        if cell.nodes > 1 and not site.spans_nodes:
            return f"needs {cell.nodes} nodes, and so a site.yaml that names its scheduler"
        if limit and limit < cell.cores_per_node:
            return f"needs {cell.cores_per_node} cores, but --cores or --max-threads is {limit}"
        # The machine that submits says nothing of the nodes, but they run its packages.
        return machine.missing_engine(cell)

    return on_site
