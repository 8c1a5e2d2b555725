"""A study, in the forms that its rules take."""

import gc
import json
import re
import sys
from collections.abc import Callable, Iterator
from functools import cached_property, wraps
from pathlib import Path
from typing import Any

from snakemake.logging import logger

from mkscale.config.site import Site
from mkscale.schedulers.setup import setup_lines
from mkscale.snakemake_api import internals
from mkscale.snakemake_api.interpreter import CONDA_VARIABLE, python_command
from mkscale.snakemake_api.invocation import Handover, Invocation
from mkscale.snakemake_api.loading import load_config, stopping_on_errors
from mkscale.snakemake_api.node_checks import NodeChecks
from mkscale.snakemake_api.preview import preview
from mkscale.snakemake_api.reruns import heeds_changes
from mkscale.snakemake_api.resources import Requests, serve_users_rules, warnings_of
from mkscale.snakemake_api.run import Run
from mkscale.study.axes import Cell, slug
from mkscale.study.cells import Request
from mkscale.study.datasets import DatasetInfo
from mkscale.study.figures import Figure
from mkscale.study.layout import Layout, node_check
from mkscale.study.machine import Machine, batch_cores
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
        self.plan = Plan(config, layout, datasets, name, self._obstacle)
        self.ask = Requests(workflow, self.plan, self.site)
        self.checks = NodeChecks(self.plan, invocation, conda=self._conda)
        self.handover = Handover(invocation, datasets, layout)
        if first and self.site:
            self._serve_all_rules(self.site)
        if workflow.is_main_process:
            self.run = Run(workflow, invocation, layout, self.handover)
            prepare = self.guarded(self._prepare)
            internals.before_deciding_what_runs(workflow, prepare)
            self._warned = False

    @cached_property
    def roster(self) -> Roster:
        """A run whose named targets include no cell may draw from a cluster's records."""
        given = internals.given_arguments()
        targets = given.targets if given and not self.site else []
        is_timed = re.compile(r"(^|_)(all|whole_study)$|(^|/)cells/[^/]+/")
        may_redraw = bool(targets) and not any(map(is_timed.search, targets))
        lenient = bool(given) and not heeds_changes(given)
        return Roster(self.plan, may_redraw=may_redraw, lenient=lenient)

    def python(self, wildcards: Any, output: Any) -> str:
        """Snakemake does not track a param that takes `output`, so a new path reruns nothing."""
        in_job = self._workflow.remote_exec and self.site
        python = (in_job and self.site and self.site.python) or sys.executable
        return python_command(None if self._conda else python, self.layout)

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

    def awaited_check(self, wildcards: Any) -> list[Path]:
        """A check that is due would make Snakemake time again whatever depends on it."""
        if not (name := self.cell(wildcards).cell.check):
            return []
        is_needed = self._workflow.is_main_process and not self.roster.is_timed(wildcards.cell)
        return [node_check(name)] if name in self.checks.passed or is_needed else []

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
        on_gpu = r"[\w-]+_w\d+(?:_threads-\d+)?_device-gpu(?:_[a-z_]+-[a-zA-Z0-9]+)*(?![\w-])"
        kept = self.roster.kept if self._workflow.is_main_process else []
        spared = "".join(f"(?!{name}/)" for name in kept if name in self.plan.requests)
        return rf"{spared}(?{'=' if device == 'gpu' else '!'}{on_gpu}){start}[\w-]+"

    def _obstacle(self, cell: Cell) -> str | None:
        if not self._workflow.is_main_process:
            return None  # the run that sent this job has judged that
        if not self.site:
            return self._machine.obstacle(cell)
        # The machine that submits says nothing of the nodes, but they run its packages.
        if cell.nodes > 1 and not self.site.spans_nodes:
            return f"needs {cell.nodes} nodes, and so a site.yaml that names its scheduler"
        limit = min(
            filter(None, [self._cores, self._workflow.resource_settings.max_threads]), default=None
        )
        if (
            self._invocation.executor not in ("slurm", "mkscale")
            and limit
            and limit < cell.cores_per_node
        ):
            return f"needs {cell.cores_per_node} cores, but --cores or --max-threads is {limit}"
        return self._machine.missing_engine(cell)

    @cached_property
    def _cores(self) -> int | None:
        """Snakemake gives a bare dry run or lint one core, but they should preview a real run."""
        given = internals.given_arguments()
        unset = given and not (given.cores or (given.jobs and not self.site))
        return None if unset else self._workflow.resource_settings.cores

    @cached_property
    def _machine(self) -> Machine:
        cores = min(filter(None, [self._cores, *batch_cores()]), default=None)
        return Machine.here(cores, other_python=self._conda or bool(self.site and self.site.python))

    def _prepare(self, jobs: list[Any]) -> None:
        if not self._warned:
            self._warned = True
            for warning in self._warnings():
                logger.warning(f"Warning: {warning}")
        self.run.prepare(jobs)

    def _warnings(self) -> Iterator[str]:
        yield from self.plan.warnings()
        yield from self.roster.warnings()
        if self.site:
            yield from warnings_of(self._workflow, self.site)
            if self.plan.config.site not in (None, self.site.name):
                yield f"site.yaml names the site {self.site.name}, so the config's site does not."

    def _serve_all_rules(self, site: Site) -> None:
        """What a site means for every rule of the workflow, the user's own too."""
        workflow, executor = self._workflow, str(self._invocation.executor)

        def when_all_are_defined() -> None:
            if site.scheduler == "slurm":
                serve_users_rules(workflow, site)
            # Our executor runs the setup itself, at the top of each job's script.
            if workflow.remote_exec and site.setup and executor != "mkscale":
                noted = f"{CONDA_VARIABLE}=${{CONDA_PREFIX:-}}"
                internals.start_commands_with([noted, *setup_lines(site.setup)])

        internals.before_building_graph(workflow, self.guarded(when_all_are_defined))
        if workflow.is_main_process:
            if not self._cores:
                internals.lift_core_limit(workflow)
            internals.after_dry_run(
                workflow, lambda: logger.warning(preview(workflow, site, executor))
            )
