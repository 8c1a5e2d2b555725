"""A study's params, patterns and environments, for its rules. `open_study` is the start."""

import atexit
import gc
import json
import shlex
import shutil
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from snakemake.logging import logger

from mkscale.compute.machine import batch_cores
from mkscale.study import recipes
from mkscale.study.cell_list import CellList
from mkscale.study.cells import BUILT_IN, COMMAND, Cell, slug
from mkscale.study.config import Engine
from mkscale.study.layout import Layout
from mkscale.study.machine import Machine
from mkscale.study.plan import Plan, conda_file
from mkscale.study.provenance import digest
from mkscale.study.recipes import Recipe
from mkscale.study.schema import ConfigError
from mkscale.study.snakemake_api.execution import PACKED, Once, Run, is_ours, kind_of
from mkscale.study.snakemake_api.invocation import (
    Handover,
    Invocation,
    given_arguments,
    load_config,
    python_command,
    stopping_on_errors,
)
from mkscale.study.snakemake_api.packs import TURNS, Packs
from mkscale.study.snakemake_api.resources import (
    RuleResources,
    apply_site,
    is_exclusive,
    show_requests,
    site_warnings,
)

_MOST_TRIED = 100  # sets of params in the check of an engine, which must fit on a command line
# The studies of each workflow, by its id. A workflow's modules do not share their globals.
_STUDIES: dict[int, list["Study"]] = defaultdict(list)


def open_study(workflow: Any, config: dict[str, Any]) -> "Study":
    """Plan the study that a Snakefile's config describes, or end the run with what is wrong."""
    gc.set_threshold(100_000)  # a large graph is millions of objects, and hardly any garbage
    studies = _STUDIES[id(workflow)]
    with stopping_on_errors(workflow):
        load_config(workflow, config)
        if workflow.is_main_process:
            invocation = Invocation.of_arguments(config)
        else:
            invocation = Invocation.of_parent(len(studies))
        paths = Layout(Path(invocation.config.results_dir))
        layout = Layout(Path(workflow.modifier.modify_path(f"{paths.root}/")))
        # Each `use rule` reads a module's Snakefile again.
        same = (
            s for s in studies if (s.layout.root, s.plan.config) == (layout.root, invocation.config)
        )
        study = next(same, None) or Study(workflow, invocation, paths, layout)
        if workflow.is_main_process:
            study.run.handover.announce(len(studies))
    studies.append(study)
    return study


class Study:
    """A study's plan, and the functions from which its rules get their params and patterns.

    `paths` are as rules name them. `layout` has them as they are on disk, after a module's prefix.
    """

    def __init__(
        self, workflow: Any, invocation: Invocation, paths: Layout, layout: Layout
    ) -> None:
        self._workflow, self._invocation = workflow, invocation
        self.paths, self.layout, self.site = paths, layout, invocation.site
        methods = workflow.deployment_settings.deployment_method
        self._conda = any(method.name == "CONDA" for method in methods)
        # The first study of a workflow looks after the site, for all rules.
        self._shared_site = None if _STUDIES[id(workflow)] else self.site
        name = self.site.name if self.site else "local"
        datasets = invocation.datasets(layout)
        self.plan = Plan(invocation.config, layout, datasets, name, self._reason_to_skip)
        if self.site and workflow.is_main_process and not self._given_cores:
            workflow.register_resource("_cores", None)  # A dry run would cap threads at its one.
        self.pack = self._packs()
        self.ask = RuleResources(workflow, self.plan, self.site, self.pack)
        self.checks = NodeChecks(self.plan, invocation, conda=self._conda)
        self._hooks = [Once(lambda: workflow.dag is not None, self.guarded(self._before_graph))]
        if workflow.is_main_process:
            self.run = Run(workflow, self.plan, Handover(invocation, self.plan, self.checks.token))
            start = Once(lambda: workflow.scheduler is not None, self.guarded(self._before_jobs))
            self._hooks.append(start)
            atexit.register(start.fail_if_missed)
            for warning in self._warnings():
                logger.warning(f"Warning: {warning}")

    def _packs(self) -> Packs | None:
        """Return the `group` of the rules that the site packs. Within a job, there is none."""
        workflow = self._workflow
        if not (self.site and self.site.pack):
            return None
        workflow.register_resource(TURNS, 1)
        workflow.resource_scopes[TURNS] = "local"
        return Packs(workflow, self.plan, self.site.pack) if workflow.is_main_process else None

    def _before_graph(self) -> None:
        workflow, layout = self._workflow, self.layout
        if self._shared_site:
            apply_site(workflow, self._shared_site, str(self._invocation.executor))
        if not workflow.is_main_process:
            rules = (workflow.get_rule(job.rulename) for job in workflow.dag_settings.target_jobs)
            if all(kind_of(rule) in PACKED for rule in rules):
                workflow.execution_settings.keep_going = True  # Snakemake does not pass it on.
            return
        for rule in workflow.rules:
            if kind_of(rule) == "label":
                # A module may have renamed the rule.
                on_gpu = rule.wildcard_constraints["dataset"] == self.labels_pattern("gpu")
                self.ask.fit_groups(rule.name, "gpu" if on_gpu else "cpu")
        drawings = {
            layout.figure(name): recipes.figure(figure, self.plan.datasets)
            for name, figure in self.cell_list.figures.items()
        }
        drawings[layout.summary] = self.tables_recipe()
        drawings[layout.report] = recipes.page(list(self.cell_list.figures))
        self.run.add_due_jobs(drawings)

    def _before_jobs(self) -> None:
        self._require_gpu_for_labels()
        self.run.start()
        if self._shared_site:
            asks = {study.ask for study in _STUDIES[id(self._workflow)]}
            show_requests(self._workflow, self._shared_site, str(self._invocation.executor), asks)

    def _require_gpu_for_labels(self) -> None:
        """Refuse labels that are due on a GPU if the run has none. Stored ones need none."""
        due = [] if self._workflow.touch else self._workflow.dag.needrun_jobs()
        jobs = (job for job in due if kind_of(job.rule) == "label" and is_ours(job, self.layout))
        infos = (self.plan.dataset(job.wildcards.dataset) for job in jobs)
        if not (name := next((info.name for info in infos if info.label_device == "gpu"), None)):
            return
        key = f"datasets.{name}.target.device is gpu"
        if self.site and not self.site.gives_gpus("label_gpu"):
            raise ConfigError(
                f"{key}, but nothing in site.yaml asks for a GPU. "
                "Give gpu_queue or gpu_flags there, or set device to cpu."
            )
        # Only a conda environment's own job can tell whether its CuPy finds a GPU.
        if not (self.site or self._conda) and (problem := self._machine.gpus().problem):
            raise ConfigError(
                f"{key}, but {problem}. Run where there is a GPU and CuPy, such as "
                "under a cluster's --profile, or set device to cpu."
            )

    @cached_property
    def cell_list(self) -> CellList:
        run = self._invocation
        return CellList(self.plan, may_redraw=run.may_redraw, lenient=run.lenient)

    def tables_recipe(self) -> Recipe:
        return recipes.tables(
            self.cell_list.digest, self.cell_list.file, lenient=self.cell_list.lenient
        )

    def guarded(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return `function`, made to end the run with just the message of a user's mistake."""
        return stopping_on_errors(self._workflow)(function)

    def params(self, job: str, recipe_of: Callable[[Any], Recipe]) -> dict[str, Any]:
        """Return the params of a rule that runs a module of study/jobs/ with this recipe.

        A change of `settings` or `code` reruns a job. Snakemake does not track a param that takes
        `output` or `resources`, so another Python, option or request in `command` reruns nothing.
        """
        recipe_of = self.guarded(recipe_of)

        def command(wildcards: Any, output: Any, resources: Any) -> str:
            settings, code, options = recipe_of(wildcards)
            if job == "run_cell":
                options = {**(options or {}), "exclusive": is_exclusive(self.site, resources)}
            if job in PACKED and self.site and self.site.pack:
                options = {**(options or {}), "packed": True}
            arguments = shlex.join(map(json.dumps, [settings, code, options]))
            return f"{self.python(wildcards, output)} -m mkscale.study.jobs.{job} {arguments}"

        return {
            "mkscale_job": job,
            "settings": lambda wildcards: json.dumps(recipe_of(wildcards).settings),
            "code": lambda wildcards: json.dumps(recipe_of(wildcards).code),
            "command": command,
        }

    def python(self, wildcards: Any, output: Any) -> str:
        """Return the start of a job's command, as a param that Snakemake does not track."""
        for hook in self._hooks:  # so that no job starts without them, whatever Snakemake logs
            hook.call_if_due()
        on_node = self.site.python if self.site and self._workflow.remote_exec else None
        usual = None if self._conda else on_node or sys.executable
        engine = self._engine(wildcards.get("cell") or wildcards.get("check"))
        return python_command((engine and engine.python) or usual, self.layout)

    def environment(self, names: list[str], usual: str) -> str | Callable[[Any], str]:
        """Return the conda environment of a rule that runs these cells or checks.

        It is a function only where they differ, as --containerize refuses an idle rule's function.
        """
        found = {name: self._environment(name, usual) for name in names}
        if len(set(found.values())) > 1:
            return lambda wildcards: found.get(wildcards[0], usual)
        return next(iter(found.values()), usual)

    def _environment(self, name: str, usual: str) -> str:
        if engine := self._engine(name):
            if engine.conda:
                return str(conda_file(engine) or engine.conda)
            kind = engine.kind
        else:
            kind = name.rpartition("_")[2]  # A node's check ends in an engine's name, or in gpu.
        return usual.replace("cpu", kind) if kind in ("pymks", "gpu") else usual

    def _engine(self, name: str | None) -> Engine | None:
        """Return the engine of a cell, or of a check that tries one."""
        if name in self.plan.requests:
            return self.plan.requests[name].engine
        checked = self.plan.engine_checks.get(str(name))
        return self.plan.config.engines[checked] if checked else None

    def threads(self, wildcards: Any) -> int:
        """Return a cell's cores. A local job takes them all, so that it runs alone."""
        if self.site:
            return self.plan.requests[wildcards.cell].cell.cores_per_node
        return int(self._workflow.resource_settings.cores or 1)

    def awaited(self, cell: Cell) -> tuple[list[Path], list[Path]]:
        """Return the checks that a cell must pass first, and any smaller cell that it learns from.

        A current cell waits for none that is due, or Snakemake would time it again.
        """
        names, checks = self.plan.checks_of(cell), self.checks
        smaller = self.plan.smaller_cells.get(cell.name, [])[:1] if self.site else []
        may_wait = (names or smaller) and self._workflow.is_main_process
        if not may_wait or self.cell_list.is_current(cell.name):
            names, smaller = [name for name in names if name in checks.passed], []
        records = [self.paths.record(request.cell.name) for request in smaller]
        return [self.paths.check(name, checks.token) for name in names], records

    def overlook(self, inputs: list[Any], output: Path, recipe: Recipe) -> None:
        """Rerun nothing only because these inputs are renamed. `output` has a module's prefix."""
        if self._workflow.is_main_process:
            self.run.overlook(inputs, output, recipe)

    def datasets_pattern(self, *, synthetic: bool) -> str:
        """Return a regular expression for the datasets that are, or are not, synthesised."""
        infos = self.plan.datasets.values()
        names = [slug(info.name) for info in infos if bool(info.settings.synthesize) == synthetic]
        return "|".join(names) or "(?!)"

    def labels_pattern(self, device: str) -> str:
        """Return a regular expression for the datasets whose labels that device solves."""
        infos = self.plan.datasets.values()
        return "|".join(slug(info.name) for info in infos if info.label_device == device) or "(?!)"

    def cells_on(self, device: str) -> list[str]:
        return [name for name in self.plan.cells if self.plan.requests[name].cell.device == device]

    def cells_pattern(self, device: str) -> str:
        """Return a regular expression for this site's cells, less those whose records are kept."""
        plan = self.plan
        kept = plan.requests.keys() & (
            self.cell_list.kept if self._workflow.is_main_process else []
        )
        on_gpu = {name for name, request in plan.requests.items() if request.cell.device == "gpu"}
        if device == "gpu":
            return "|".join(sorted(on_gpu - kept)) or "(?!)"
        # It takes in the cells that the study lacks, so that such a target gets a plain message.
        others = "".join(f"(?!{name}/)" for name in sorted(kept | on_gpu))
        work = f"(?:{'|'.join(map(slug, plan.datasets))})_(?:pca|fit|predict|label)|{COMMAND}"
        return rf"{others}{slug(plan.site, 'site')}_(?:{work})_[\w-]+"

    def _reason_to_skip(self, cell: Cell) -> str | None:
        run, site = self._invocation, self.site
        if run.skipped is not None:  # The run that sent this job has judged that.
            return run.skipped.get(cell.name)
        engine = run.config.engines.get(cell.engine)
        if engine and engine.conda and not self._conda:
            return f"engine {cell.engine} has a conda environment, and so needs --sdm conda"
        # A cluster's nodes may have a Python that this machine lacks.
        if engine and engine.python and not site and not shutil.which(engine.python):
            raise ConfigError(
                f"engines.{cell.engine}.python names {engine.python}, which is no program. "
                "Give the path of an environment's bin/python."
            )
        if engine and not (engine.python or engine.conda):  # It needs what its factory needs here.
            cell = replace(cell, engine=engine.factory)
        if not site:
            return self._machine.obstacle(cell)
        if cell.nodes > 1 and not site.spans_nodes:
            return f"needs {cell.nodes} nodes, and so a site.yaml that names its scheduler"
        limits = [self._given_cores, self._workflow.resource_settings.max_threads]
        limit = min(filter(None, limits), default=cell.cores_per_node)
        # These two executors take cpus_per_task, which neither option caps.
        if limit < cell.cores_per_node and run.executor not in ("slurm", "mkscale"):
            return f"needs {cell.cores_per_node} cores, but --cores or --max-threads is {limit}"
        # The machine that submits says nothing of the nodes, but they run its packages.
        return self._machine.missing_engine(cell)

    @cached_property
    def _given_cores(self) -> int | None:
        # Snakemake gives a bare dry run or lint one core, but they should preview a real run.
        given = given_arguments()
        is_given = not given or given.cores or (given.jobs and not self.site)
        return self._workflow.resource_settings.cores if is_given else None

    @cached_property
    def _machine(self) -> Machine:
        cores = min(filter(None, [self._given_cores, *batch_cores()]), default=None)
        return Machine.here(cores, other_python=self._conda or bool(self.site and self.site.python))

    def _warnings(self) -> Iterator[str]:
        if self._shared_site:
            yield from site_warnings(self._workflow, self._shared_site)
        yield from self.plan.warnings()
        yield from self.cell_list.warnings()
        # A site serves many studies, so an engine that this one lacks is no error.
        overrides = self.site.overrides if self.site else []
        named = {name for entry in overrides if entry.cells for name in entry.cells.engine}
        for name in sorted(named - {*BUILT_IN, *self.plan.config.engines}):
            yield f"An override in site.yaml names the engine {name}, which this study lacks."


class NodeChecks:
    """The checks that cells wait for: of a cluster's nodes, and of the config's engines.

    A pass counts until the `token` changes, with the site, the engines or the installed packages.
    """

    def __init__(self, plan: Plan, invocation: Invocation, *, conda: bool) -> None:
        cells, site = [request.cell for request in plan.requests.values()], invocation.site
        common = []
        if site and any(cell.nodes > 1 for cell in cells):
            common += [f"--launcher={program}" for program in site.launcher[:1]]
            common += [f"--interface={site.interface}"] if site.interface else []
        engines = plan.engine_checks
        tried = {check: [*common, f"--engine={_trial(engines[check], plan)}"] for check in engines}
        self.options = {cell.check: common for cell in cells if cell.check} | tried
        installed = sorted(path.name for path in Path(sysconfig.get_path("purelib")).glob("*-info"))
        files = [plan.engine_settings[name] for name in engines.values()]
        state = [invocation.given_site, conda, installed, common, tried, files]
        self.token = invocation.check_token or digest(state)
        self.passed = {n for n in self.options if plan.layout.check(n, self.token).exists()}
        # No rule makes the file of a check that has passed, so that it is never due.
        self.open = [name for name in self.options if invocation.is_job or name not in self.passed]


def _trial(name: str, plan: Plan) -> str:
    """Return what the check of an engine tries, as JSON."""
    requests = [r for r in map(plan.requests.__getitem__, plan.cells) if r.cell.engine == name]
    if (engine := plan.config.engines[name]).command:
        programs = sorted({request.words[0] for request in requests})
        return json.dumps({"name": name, "programs": programs[:_MOST_TRIED]})
    params = dict.fromkeys(json.dumps(request.values) for request in requests)
    tried = list(map(json.loads, list(params)[:_MOST_TRIED]))
    return json.dumps({"name": name, "factory": engine.factory, "params": tried})
