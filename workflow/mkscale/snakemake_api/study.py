"""A study, in the forms that its rules take."""

import gc
import json
import sys
from collections.abc import Callable, Iterator
from functools import cached_property, wraps
from pathlib import Path
from typing import Any

from snakemake.logging import logger

from mkscale.config.engines import Engine
from mkscale.factory_names import BUILT_IN
from mkscale.snakemake_api import internals
from mkscale.snakemake_api.execution import Run
from mkscale.snakemake_api.interpreter import python_command
from mkscale.snakemake_api.invocation import Handover, Invocation
from mkscale.snakemake_api.loading import load_config, stopping_on_errors
from mkscale.snakemake_api.node_checks import NodeChecks
from mkscale.snakemake_api.obstacles import obstacles
from mkscale.snakemake_api.on_cluster import serve_workflow
from mkscale.snakemake_api.reruns import kind_of
from mkscale.snakemake_api.resources import RuleResources
from mkscale.study.axes import slug
from mkscale.study.cells import Request
from mkscale.study.datasets import DatasetInfo
from mkscale.study.engine_files import conda_file
from mkscale.study.figures import Figure
from mkscale.study.layout import Layout
from mkscale.study.plan import Plan
from mkscale.study.recipes import Recipe
from mkscale.study.roster import Roster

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
