"""A study, in the forms that its rules take."""

import gc
import json
import shlex
import shutil
import sys
import sysconfig
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, wraps
from pathlib import Path
from typing import Any

from snakemake.logging import logger

from mkscale.compute.machine import batch_cores
from mkscale.study.axes import BUILT_IN, Cell, slug
from mkscale.study.cells import Request
from mkscale.study.config import Engine
from mkscale.study.datasets import DatasetInfo
from mkscale.study.engine_files import conda_file
from mkscale.study.figures import Figure
from mkscale.study.layout import Layout
from mkscale.study.machine import Machine
from mkscale.study.plan import Plan
from mkscale.study.provenance import digest
from mkscale.study.recipes import Recipe
from mkscale.study.roster import Roster
from mkscale.study.schema import ConfigError
from mkscale.study.snakemake_api import internals
from mkscale.study.snakemake_api.execution import Run
from mkscale.study.snakemake_api.invocation import (
    Handover,
    Invocation,
    load_config,
    python_command,
    stopping_on_errors,
)
from mkscale.study.snakemake_api.reruns import kind_of
from mkscale.study.snakemake_api.resources import RuleResources, serve_workflow

# The checks that cells wait for: of a cluster's nodes, and of the config's engines.


_MOST_TRIED = 100  # sets of params, which must fit on a command line


class NodeChecks:
    """A pass counts until the site, the engines or the installed packages change."""

    def __init__(self, plan: Plan, invocation: Invocation, *, conda: bool) -> None:
        cells, site = [request.cell for request in plan.requests.values()], invocation.site
        self._common = []
        if site and any(cell.nodes > 1 for cell in cells):
            self._common += [f"--launcher={program}" for program in site.launcher[:1]]
            self._common += [f"--interface={site.interface}"] if site.interface else []
        self._engines = {check: _trial(name, plan) for check, name in plan.engine_checks.items()}
        installed = sorted(path.name for path in Path(sysconfig.get_path("purelib")).glob("*-info"))
        state = [invocation.given_site, conda, installed, self._common]
        self.token = invocation.check_token or digest([*state, self._engines, plan.engine_settings])
        names = {*self._engines, *(cell.check for cell in cells if cell.check)}
        self.passed = {name for name in names if plan.layout.check(name, self.token).exists()}
        # No rule makes the file of a check that has passed, so that it is never due.
        spared = "" if invocation.is_job else "".join(rf"(?!{name}\.)" for name in self.passed)
        self.pattern = rf"{spared}[\w-]+_(?:spectral|pymks|gpu|engine-[\w-]+)"

    def options(self, check: str) -> str:
        engine = [f"--engine={self._engines[check]}"] if check in self._engines else []
        return shlex.join([*self._common, *engine])


def _trial(name: str, plan: Plan) -> str:
    """What the check tries of an engine, as JSON."""
    requests = (plan.requests[cell] for cell in plan.cells)
    params = {json.dumps(r.pipeline.values): None for r in requests if r.cell.engine == name}
    tried = list(map(json.loads, list(params)[:_MOST_TRIED]))
    return json.dumps({"name": name, "factory": plan.config.engines[name].factory, "params": tried})


# Why a run cannot time a cell.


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


RecipeOf = Callable[[Any], Recipe]


def open_study(workflow: Any, config: dict[str, Any]) -> "Study":
    gc.set_threshold(100_000)  # a large graph is millions of objects, and hardly any garbage
    studies = internals.studies_of(workflow)
    with stopping_on_errors(workflow):
        load_config(workflow, config)
        if workflow.is_main_process:
            invocation = Invocation.of_arguments(config)
        else:
            invocation = Invocation.of_parent(len(studies))
        paths = Layout(Path(invocation.config.results_dir))
        layout = Layout(internals.with_module_prefix(workflow, paths.root))
        # Each `use rule` reads a module's Snakefile again.
        same = (
            s for s in studies if (s.layout.root, s.plan.config) == (layout.root, invocation.config)
        )
        study = next(same, None) or Study(workflow, invocation, paths, layout, first=not studies)
        if workflow.is_main_process:
            study.handover.announce(len(studies))
    studies.append(study)
    return study


class Study:
    """`paths` are as rules name them. `layout` has them as they are on disk, after any prefix."""

    def __init__(
        self, workflow: Any, invocation: Invocation, paths: Layout, layout: Layout, *, first: bool
    ) -> None:
        self._workflow, self._invocation = workflow, invocation
        self.paths, self.layout, self.site = paths, layout, invocation.site
        methods = workflow.deployment_settings.deployment_method
        self._conda = any(method.name == "CONDA" for method in methods)
        config, datasets = invocation.config, invocation.datasets(layout)
        name = self.site.name if self.site else "local"
        obstacle = obstacles(workflow, invocation, conda=self._conda)
        self.plan = Plan(config, layout, datasets, name, obstacle)
        self.ask = RuleResources(workflow, self.plan, self.site)
        self.checks = NodeChecks(self.plan, invocation, conda=self._conda)
        if first and self.site:
            serve_workflow(workflow, self.site, str(invocation.executor))
        if workflow.is_main_process:
            self.handover = Handover(invocation, self.plan, self.checks.token)
            self.run = Run(workflow, layout, self.handover)
            internals.before_deciding_what_runs(workflow, self.guarded(self._prepare))
            for warning in [
                *self.plan.warnings(),
                *self.roster.warnings(),
                *self._unknown_engines(),
            ]:
                logger.warning(f"Warning: {warning}")

    @cached_property
    def roster(self) -> Roster:
        run = self._invocation
        return Roster(self.plan, may_redraw=run.may_redraw, lenient=run.lenient)

    def python(self, wildcards: Any, output: Any) -> str:
        """Snakemake does not track a param that takes `output`, so a new path reruns nothing."""
        in_job = self._workflow.remote_exec and self.site
        usual = (in_job and self.site and self.site.python) or sys.executable
        engine = self._engine(wildcards)
        own = engine.python if engine else None
        return python_command(own or (None if self._conda else usual), self.layout)

    def own_environment(self, wildcards: Any) -> str | None:
        """The conda environment of the engine that a cell or a check is of, if it has one."""
        engine = self._engine(wildcards)
        return str(conda_file(engine) or engine.conda) if engine and engine.conda else None

    def needs_pymks(self, wildcards: Any) -> bool:
        if engine := self._engine(wildcards):
            return engine.factory == "pymks"
        return wildcards.check.endswith("_pymks")

    def _engine(self, wildcards: Any) -> Engine | None:
        if wildcards.get("cell"):
            return self.cell(wildcards).pipeline.engine
        name = self.plan.engine_checks.get(wildcards.get("check"))
        return self.plan.config.engines[name] if name else None

    def settings_of(self, recipe: RecipeOf) -> Callable[..., str]:
        return lambda wildcards: json.dumps(self.guarded(recipe)(wildcards).settings)

    def code_of(self, recipe: RecipeOf) -> Callable[..., str]:
        return lambda wildcards: json.dumps(self.guarded(recipe)(wildcards).code)

    def options_of(self, recipe: RecipeOf) -> Callable[..., str]:
        """Like `python`, this is not tracked."""
        return lambda wildcards, output: json.dumps(self.guarded(recipe)(wildcards).options)

    def cell(self, wildcards: Any) -> Request:
        return self.guarded(self.plan.request)(wildcards.cell)

    def dataset(self, wildcards: Any) -> DatasetInfo:
        return self.guarded(self.plan.dataset)(wildcards.dataset)

    def figure(self, wildcards: Any) -> Figure:
        return self.guarded(self.roster.figure)(wildcards.figure)

    def awaited(self, wildcards: Any) -> list[Path]:
        """The checks that a cell must pass first, and the smaller cell that it learns from.

        One of these that is due would make Snakemake time again whatever depends on it.
        """
        cell, checks = self.cell(wildcards).cell, self.checks
        names = self.plan.checks_of(cell)
        teachers = self.plan.teachers.get(cell.name, [])[:1] if self.site else []
        if not (names or teachers):
            return []
        is_due = self._workflow.is_main_process and not self.roster.is_current(cell.name)
        return [
            *(self.paths.check(n, checks.token) for n in names if is_due or n in checks.passed),
            *(self.paths.record(teacher.cell.name) for teacher in teachers if is_due),
        ]

    def threads(self, wildcards: Any) -> int:
        """Locally a cell takes all cores, so that it runs alone."""
        if self.site:
            return self.cell(wildcards).cell.cores_per_node
        return int(self._workflow.resource_settings.cores or 1)

    def guarded(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """It ends the run with its message alone if the user has asked for something wrong."""

        @wraps(function)
        def call(*arguments: Any) -> Any:
            with stopping_on_errors(self._workflow):
                return function(*arguments)

        return call

    def datasets_pattern(self, *, synthetic: bool) -> str:
        """A regular expression for the datasets that are, or are not, synthesised."""
        infos = self.plan.datasets.values()
        names = [slug(info.name) for info in infos if bool(info.settings.synthesize) == synthetic]
        return "|".join(names) or "(?!)"

    def cells_pattern(self, device: str) -> str:
        """This site's cells, but for those whose records are kept, which no rule may replace."""
        datasets = "|".join(map(slug, self.plan.datasets))
        start = rf"{slug(self.plan.site, 'site')}_(?:{datasets})_(?:pca|fit|predict)_"
        later = r"(?:_[a-z_]+-[a-zA-Z0-9]+)*(?:_param_[\w-]+)?"
        on_gpu = rf"[\w-]+_w\d+(?:_threads-\d+)?_device-gpu{later}(?![\w-])"
        kept = self.roster.kept if self._workflow.is_main_process else []
        spared = "".join(f"(?!{name}/)" for name in kept if name in self.plan.requests)
        return rf"{spared}(?{'=' if device == 'gpu' else '!'}{on_gpu}){start}[\w-]+"

    def _unknown_engines(self) -> Iterator[str]:
        """A site serves many studies, so an engine that this one lacks is no error."""
        matched = [entry.cells for entry in self.site.overrides if entry.cells] if self.site else []
        named = {name for cells in matched for name in cells.engine}
        for name in sorted(named - {*BUILT_IN, *self.plan.config.engines}):
            yield f"An override in site.yaml names the engine {name}, which this study lacks."

    def _prepare(self, jobs: list[Any]) -> None:
        if self.site:
            for rule in {job.rule for job in jobs if kind_of(job.rule) == "label"}:
                self.ask.fit_groups(rule.name)
        self.run.prepare(jobs)
