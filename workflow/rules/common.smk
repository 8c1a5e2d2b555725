import re
import shlex
import sys
from pathlib import Path

# A clone runs its own code, whichever mkscale is installed.
SOURCES = Path(str(workflow.current_basedir)).parent
if SOURCES.joinpath("mkscale").is_dir():
    sys.path.insert(0, str(SOURCES))

from mkscale.study import recipes
from mkscale.study.cells import FITTING, slug
from mkscale.study.figures import KINDS, TASK_GRAPHS, declaration_of
from mkscale.study.snakemake_api.resources import LABEL_RULES
from mkscale.study.snakemake_api.study import open_study

# STUDY gives the rules their params and patterns, PLAN holds the cells and datasets, PATHS names
# the files, and ASK has the functions that estimate each job's resources.
STUDY = open_study(workflow, config)
PLAN, PATHS, ASK = STUDY.plan, STUDY.paths, STUDY.ask
RESULTS = PATHS.root

# Each of these ends the run with a plain message if a target names what the study lacks.
cell_named = STUDY.guarded(PLAN.request)
dataset_named = STUDY.guarded(PLAN.dataset)
figure_named = STUDY.guarded(lambda name: STUDY.cell_list.figure(name))


# A run tells its jobs through this which site and config they are for.
envvars:
    "MKSCALE_RUNS",


# What each job reads.


def source_files(wildcards):
    """List a user's files, whose content is a setting, so that dates and names do not count."""
    dataset = dataset_named(wildcards.dataset)
    files = [*dataset.files.values(), *dataset.parts]
    STUDY.overlook(files, STUDY.layout.structures(wildcards.dataset), structures_recipe(wildcards))
    return [local(ancient(path)) for path in files]


def target_table(wildcards):
    target = dataset_named(wildcards.dataset).settings.target
    if not (target and target.table):
        return []
    output = STUDY.layout.targets(wildcards.dataset)
    STUDY.overlook([target.table], output, targets_recipe(wildcards))
    return [local(ancient(target.table))]


def label_parts(wildcards):
    parts = range(len(dataset_named(wildcards.dataset).label_starts))
    return [PATHS.labels(wildcards.dataset, part) for part in parts]


def dataset_targets(wildcards):
    has_targets = dataset_named(wildcards.dataset).settings.target
    return PATHS.targets(wildcards.dataset) if has_targets else []


def cell_inputs(wildcards):
    request = cell_named(wildcards.cell)
    cell = request.cell
    dataset, fits = slug(cell.dataset), cell.stage in FITTING
    has_targets = fits and PLAN.datasets[cell.dataset].settings.target
    rechunked = PATHS.rechunked(dataset, cell.samples, cell.chunks)
    checks, smaller_cells = STUDY.awaited(cell)
    on_disk = [STUDY.layout.root / path.relative_to(RESULTS) for path in checks + smaller_cells]
    STUDY.overlook(on_disk, STUDY.layout.record(cell.name), cell_recipe(wildcards))
    return {
        "structures": PATHS.structures(dataset) if cell.dataset else [],
        "rechunked": rechunked if cell.dataset and cell.layout == "rechunked" else [],
        "targets": PATHS.targets(dataset) if has_targets else [],
        "reference": PATHS.reference(dataset, cell.samples, request.variant) if fits else [],
        "checks": [ancient(str(path)) for path in checks],
        "smaller_cells": smaller_cells,
    }


def cell_records(wildcards):
    """List the records that this run is to make, and those of other sites."""
    return [PATHS.record(cell) for cell in [*STUDY.cell_list.awaited, *STUDY.cell_list.kept]]


def figure_inputs(wildcards):
    dataset = figure_named(wildcards.figure).dataset
    return {
        "summary": PATHS.summary if declaration_of(wildcards.figure).reads_tables else [],
        "structures": PATHS.structures(slug(dataset)) if dataset else [],
    }


def figure_files(wildcards, suffix="png"):
    return [PATHS.figure(name, suffix) for name in STUDY.cell_list.figures]


def everything(wildcards):
    """List the records too, since Snakemake would not make a deleted one for its own sake."""
    figures = [*figure_files(wildcards), *figure_files(wildcards, "pdf")]
    records = [] if workflow.dag_settings.batch else cell_records(wildcards)
    return list(map(str, [*records, *PATHS.tables, *figures, PATHS.report]))


# What shapes each job's result.


def structures_recipe(wildcards):
    return recipes.structures(dataset_named(wildcards.dataset))


def label_recipe(wildcards):
    return recipes.label(dataset_named(wildcards.dataset), int(wildcards.part))


def targets_recipe(wildcards):
    return recipes.targets(dataset_named(wildcards.dataset))


def rechunk_recipe(wildcards):
    return recipes.rechunk(int(wildcards.samples), int(wildcards.chunks))


def reference_recipe(wildcards):
    model = PLAN.reference_model(wildcards.variant)
    return recipes.reference(dataset_named(wildcards.dataset), model, int(wildcards.samples))


def cell_recipe(wildcards):
    return recipes.cell(cell_named(wildcards.cell), PLAN, STUDY.site)


def figure_recipe(wildcards):
    return recipes.figure(figure_named(wildcards.get("figure", TASK_GRAPHS)), PLAN.datasets)
