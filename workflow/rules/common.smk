import json
import sys
from pathlib import Path

# A clone runs its own code, whichever mkscale is installed.
SOURCES = Path(str(workflow.current_basedir)).parent
if SOURCES.joinpath("mkscale").is_dir():
    sys.path.insert(0, str(SOURCES))

from mkscale.study.snakemake_api.resources import is_exclusive
from mkscale.study.snakemake_api.study import open_study
from mkscale.study import recipes
from mkscale.study.axes import slug
from mkscale.study.figures import DRAWERS, TASK_GRAPHS, caption_of

STUDY = open_study(workflow, config)
PATHS, PLAN, ASK = STUDY.paths, STUDY.plan, STUDY.ask


# A run tells its jobs through this which site and config they are for.
envvars:
    "MKSCALE_RUNS",


# What each job reads.


def source_files(wildcards):
    """Their content is among the job's settings, so their dates do not count."""
    dataset = STUDY.dataset(wildcards)
    return [local(ancient(path)) for path in [*dataset.files.values(), *dataset.parts]]


def target_table(wildcards):
    target = STUDY.dataset(wildcards).settings.target
    return [local(ancient(target.table))] if target and target.table else []


def label_parts(wildcards):
    parts = range(len(STUDY.dataset(wildcards).label_starts))
    return [PATHS.labels(wildcards.dataset, part) for part in parts]


def dataset_targets(wildcards):
    has_targets = STUDY.dataset(wildcards).settings.target
    return PATHS.targets(wildcards.dataset) if has_targets else []


def cell_data(wildcards):
    request = STUDY.cell(wildcards)
    cell = request.cell
    dataset, has_targets = slug(cell.dataset), PLAN.datasets[cell.dataset].settings.target
    rechunked = PATHS.rechunked(dataset, cell.samples, cell.chunks)
    return {
        "structures": PATHS.structures(dataset),
        "rechunked": rechunked if cell.layout == "rechunked" else [],
        "targets": PATHS.targets(dataset) if has_targets else [],
        "reference": PATHS.reference(dataset, cell.samples, request.pipeline.variant),
    }


def awaited_files(wildcards):
    return [ancient(str(path)) for path in STUDY.awaited(wildcards)]


def cell_records(wildcards):
    """Those that this run is to make, and those of other sites."""
    return [PATHS.record(cell) for cell in [*STUDY.roster.awaited, *STUDY.roster.kept]]


def figure_tables(wildcards):
    return [] if STUDY.figure(wildcards).kind == "structures" else PATHS.summary


def figure_structures(wildcards):
    dataset = STUDY.figure(wildcards).dataset
    return PATHS.structures(slug(dataset)) if dataset else []


def figure_files(wildcards, suffix="png"):
    return [PATHS.figure(name, suffix) for name in STUDY.roster.figure_names]


def everything(wildcards):
    """Records too, since Snakemake would not make a deleted one for its own sake."""
    figures = [*figure_files(wildcards), *figure_files(wildcards, "pdf")]
    return list(map(str, [*cell_records(wildcards), *PATHS.tables, *figures, PATHS.report]))


# What shapes each job's result.


def structures_recipe(wildcards):
    return recipes.structures(STUDY.dataset(wildcards))


def label_recipe(wildcards):
    return recipes.label(STUDY.dataset(wildcards), int(wildcards.part))


def targets_recipe(wildcards):
    return recipes.targets(STUDY.dataset(wildcards))


def rechunk_recipe(wildcards):
    return recipes.rechunk(int(wildcards.samples), int(wildcards.chunks))


def reference_recipe(wildcards):
    model = PLAN.reference_model(wildcards.variant)
    return recipes.reference(STUDY.dataset(wildcards), model, int(wildcards.samples))


def cell_recipe(wildcards):
    return recipes.cell(STUDY.cell(wildcards), PLAN, STUDY.site)


def cell_options(wildcards, resources):
    """Snakemake does not track a param that takes `resources`, so a new request reruns nothing."""
    options = STUDY.guarded(cell_recipe)(wildcards).options
    return json.dumps({**options, "exclusive": is_exclusive(STUDY.site, resources)})


def tables_recipe(wildcards):
    return recipes.tables(STUDY.roster.digest, STUDY.roster.file, lenient=STUDY.roster.lenient)


def figure_recipe(wildcards):
    return recipes.figure(STUDY.figure(wildcards), PLAN.datasets)


def graphs_recipe(wildcards):
    return recipes.task_graphs(PLAN)


def page_recipe(wildcards):
    return recipes.page(STUDY.roster.figure_names)


# Which conda environment a job has.


def cell_environment(wildcards):
    usual = "../../envs/pymks.yaml" if STUDY.needs_pymks(wildcards) else "../../envs/cpu.yaml"
    return STUDY.own_environment(wildcards) or usual


def gpu_environment(wildcards):
    return STUDY.own_environment(wildcards) or "../../envs/gpu.yaml"


def check_environment(wildcards):
    is_gpu = wildcards.check.endswith("_gpu") and wildcards.check not in PLAN.engine_checks
    return gpu_environment(wildcards) if is_gpu else cell_environment(wildcards)
