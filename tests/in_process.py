"""A study's jobs without Snakemake, for tests of what the jobs do."""

import json
import sys
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path

from mkscale.compute.machine import Gpus
from mkscale.study import recipes
from mkscale.study.cell_list import CellList
from mkscale.study.cells import slug
from mkscale.study.config import Config
from mkscale.study.datasets import describe_datasets
from mkscale.study.jobs.runner import run_stamped
from mkscale.study.layout import Layout
from mkscale.study.machine import Machine
from mkscale.study.plan import Plan
from mkscale.study.provenance import Stamps

_WORK = {"rechunk": "rechunk_prefix", "reference": "write_reference", "targets": "collect_targets"}


@dataclass
class Job:
    name: str
    layout: Layout
    output: Path
    recipe: recipes.Recipe
    needs: dict = field(default_factory=dict)  # lists of jobs, by the input's name
    cell: object = None

    @property
    def inputs(self):
        return {name: [job.output for job in jobs] for name, jobs in self.needs.items() if jobs}

    @property
    def spec(self):
        inputs = {name: list(map(str, paths)) for name, paths in self.inputs.items()}
        given = json.loads(json.dumps(self.recipe.settings | (self.recipe.options or {})))
        return given | {"inputs": inputs, "results": str(self.layout.root)}

    def command(self, **outputs):
        words = [
            sys.executable,
            "-m",
            f"mkscale.study.jobs.{self.name}",
            *map(json.dumps, self.recipe),
        ]
        for name, paths in (self.inputs | {name: [path] for name, path in outputs.items()}).items():
            words += [f"--{name}", *map(str, paths)]
        return words

    def prepare(self):
        """Make its inputs."""
        for job in (job for jobs in self.needs.values() for job in jobs):
            if not job.output.exists():
                job.run()

    def run(self):
        self.prepare()
        work = getattr(
            import_module(f"mkscale.study.jobs.{self.name}"), _WORK.get(self.name, self.name)
        )
        recipe = json.loads(json.dumps(self.recipe))
        run_stamped(work, self.layout, *recipe, self.inputs, [self.output])

    def stamp(self):
        stamps, inputs = Stamps(self.layout), [p for paths in self.inputs.values() for p in paths]
        stamps.write(self.output, stamps.new(self.recipe.settings, self.recipe.code, inputs))


class Study:
    def __init__(self, config, cores=64, missing=(), site=None, gpus=0):
        self.config, self.site = Config.parse(config), site
        self.layout = Layout(Path(self.config.results_dir))
        found = partial(Gpus, [{"compute_mode": "default"}] * gpus)
        machine = Machine(cores, frozenset(missing), found)
        self.datasets = describe_datasets(self.config, self.layout)
        place = (site.name, machine.missing_engine) if site else ("local", machine.obstacle)
        self.plan = Plan(self.config, self.layout, self.datasets, *place)
        self.cells = {name: self._cell(self.plan.requests[name]) for name in self.plan.cells}

    def cell_list(self, **options):
        return CellList(self.plan, **options)

    def warnings(self):
        return [*self.plan.warnings(), *self.cell_list().warnings()]

    def structures(self, dataset):
        info = self.datasets[dataset]
        name = "synthesize" if info.settings.synthesize else "ingest"
        output = self.layout.structures(slug(dataset))
        return Job(name, self.layout, output, recipes.structures(info))

    def labels(self, dataset):
        info, needs = self.datasets[dataset], {"structures": [self.structures(dataset)]}
        return [
            Job("label", self.layout, self.layout.labels(slug(dataset), part), recipe, needs)
            for part in range(len(info.label_starts))
            for recipe in [recipes.label(info, part)]
        ]

    def targets(self, dataset):
        needs = {"structures": [self.structures(dataset)], "labels": self.labels(dataset)}
        recipe = recipes.targets(self.datasets[dataset])
        return Job("targets", self.layout, self.layout.targets(slug(dataset)), recipe, needs)

    def tables(self, **options):
        cell_list = self.cell_list(**options)
        recipe = recipes.tables(cell_list.digest, cell_list.file, lenient=cell_list.lenient)
        return Job("aggregate", self.layout, self.layout.summary, recipe)

    @property
    def figures(self):
        return {
            name: Job(
                "plot",
                self.layout,
                self.layout.figure(name),
                recipes.figure(figure, self.datasets),
                {"structures": [self.structures(figure.dataset)] if figure.dataset else []},
            )
            for name, figure in self.cell_list().figures.items()
        }

    @property
    def report(self):
        return Job("page", self.layout, self.layout.report, recipes.page(list(self.figures)))

    def _cell(self, request):
        cell, layout = request.cell, self.layout
        if not cell.dataset:
            recipe = recipes.cell(request, self.plan, self.site)
            return Job("run_cell", layout, layout.record(cell.name), recipe, {}, cell)
        info, name = self.datasets[cell.dataset], slug(cell.dataset)
        store = {"structures": [self.structures(cell.dataset)]}
        needs = store | {"targets": [self.targets(cell.dataset)] if info.settings.target else []}
        recipe = recipes.reference(info, request.reference, cell.samples)
        path = layout.reference(name, cell.samples, request.variant)
        reference = Job("reference", layout, path, recipe, needs)
        needs = dict(store) if cell.stage == "label" else needs | {"reference": [reference]}
        if cell.layout == "rechunked":
            sizes = cell.samples, cell.chunks
            copy = layout.rechunked(name, *sizes)
            needs["rechunked"] = [Job("rechunk", layout, copy, recipes.rechunk(*sizes), store)]
        recipe = recipes.cell(request, self.plan, self.site)
        return Job("run_cell", layout, layout.record(cell.name), recipe, needs, cell)
