"""Every use of Snakemake's private parts, for what it has no public way to do.

pyproject.toml bounds its version, and tests/snakemake_api/test_internals.py tries the general
ones. The tests of the profiles and on Slurm try the rest.
"""

import io
import logging
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import chdir, redirect_stderr, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import snakemake_executor_plugin_slurm as slurm_plugin
from snakemake.cli import parse_args
from snakemake.logging import logger
from snakemake.shell import shell
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

from snakemake_executor_plugin_mkscale import STARTED_IN

Job: TypeAlias = Any


@cache
def given_arguments() -> Namespace | None:
    """With those of the profiles, which a Snakefile cannot see. None under Snakemake's API."""
    if "snakemake" not in Path(sys.argv[0]).parts[-2:]:
        return None
    with redirect_stderr(io.StringIO()), suppress(SystemExit), chdir(STARTED_IN):
        return Namespace(**vars(parse_args(sys.argv[1:])[1]))
    return None


def hand_over_to_slurm(workflow: Any, log: Any) -> Any:
    """The official plugin's executor, with whatever options of that plugin were given."""
    plugin, given = ExecutorPluginRegistry().get_plugin("slurm"), given_arguments()
    settings = plugin.get_settings(given) if given else plugin.settings_cls()
    settings.pass_command_as_script = True
    # What `follow_slurm_by_squeue` has set is on our own settings.
    settings.status_command = getattr(
        workflow.executor_settings, "status_command", settings.status_command
    )
    workflow.executor_settings = settings
    return plugin.executor(workflow, log)


def follow_slurm_by_squeue(workflow: Any) -> None:
    workflow.executor_settings.status_command = "squeue"


def correct_slurm_states(correct: Callable[[dict[str, str]], dict[str, str]]) -> None:
    """Pass each answer on the jobs' states through `correct`, before the plugin reads it."""
    query = slurm_plugin.query_job_status

    async def corrected(*arguments: Any) -> tuple[dict[str, str] | None, float | None]:
        states, seconds = await query(*arguments)
        return states and correct(states), seconds

    slurm_plugin.query_job_status = corrected


def studies_of(workflow: Any) -> list[Any]:
    """One list for a workflow and all of its modules, which do not share their globals."""
    return vars(workflow).setdefault("mkscale_studies", [])


def with_module_prefix(workflow: Any, path: Path) -> Path:
    return Path(workflow.modifier.modify_path(f"{path}/"))


def before_building_graph(workflow: Any, call: Callable[[], None]) -> None:
    """By then every rule is defined, the user's own too."""
    build = workflow._build_dag

    def call_and_build() -> None:
        call()
        build()

    workflow._build_dag = call_and_build


def before_deciding_what_runs(workflow: Any, prepare: Callable[[list[Job]], None]) -> None:
    """`prepare` gets the graph's jobs, inputs first, and any that a checkpoint adds later."""

    def install() -> None:
        decide, seen = workflow.dag.update_needrun, set()

        async def prepare_and_decide(**options: Any) -> None:
            jobs = [job for level in workflow.dag.toposorted() for job in level if job not in seen]
            seen.update(jobs)
            prepare(jobs)
            await decide(**options)

        workflow.dag.update_needrun = prepare_and_decide

    before_building_graph(workflow, install)


def after_dry_run(workflow: Any, call: Callable[[], None]) -> None:
    """Snakemake calls no handler, and no executor but its own, in a dry run."""
    execute = workflow.execute

    def execute_and_call(*arguments: Any, **options: Any) -> None:
        execute(*arguments, **options)
        if workflow.dryrun:
            call()

    workflow.execute = execute_and_call


def runs_jobs(workflow: Any) -> bool:
    """Whether this is no dry run, report or listing. It is known once the graph is built."""
    return workflow.executor_plugin is not None and not workflow.dryrun


def sends_jobs(workflow: Any) -> bool:
    return runs_jobs(workflow) and workflow.non_local_exec


def force(workflow: Any, job: Job) -> None:
    workflow.dag.forcefiles.add(str(job.output[0]))


def notes_differ(workflow: Any, job: Job) -> bool:
    """Whether Snakemake's metadata says that the job last ran with other params or inputs."""
    notes = workflow.persistence
    if not notes.has_metadata(job) or notes.has_outdated_metadata(job):
        return False
    return bool(notes.params_changed(job)) or any(notes.input_changed(job))


def forget_notes(workflow: Any, job: Job) -> None:
    workflow.persistence.cleanup(job)


def unfinished_jobs(workflow: Any) -> list[Job]:
    due = set(workflow.dag.needrun_jobs())
    return [job for level in workflow.dag.toposorted() for job in level if job in due]


def submissions(workflow: Any) -> Iterator[Job]:
    """The due jobs and groups that are not local. In a dry run, every job calls itself local."""
    groups, due = workflow.dag._group, workflow.dag.needrun_jobs(exclude_finished=False)
    for job in dict.fromkeys(groups.get(job, job) for job in due):
        if job.is_group() or not (job.rule.norun or job.rule.name in workflow._localrules):
            yield job


def lift_core_limit(workflow: Any) -> None:
    """A dry run gets one core, and would show every job with one thread."""
    workflow.global_resources["_cores"] = None


def set_group_size(workflow: Any, rulename: str, members: int) -> None:
    groups = workflow.group_settings
    groups.group_components = {
        **groups.group_components,
        groups.overwrite_groups[rulename]: members,
    }


def set_resource(rule: Any, name: str, value: object) -> None:
    rule.resources[name] = value


def has_resource(rule: Any, name: str) -> bool:
    """Return whether the user gave it, unlike the formulas that --default-resources adds."""
    default = rule.workflow.resource_settings._parsed_default_resources.get(name)
    return name in rule.resources and not (default.raw is None and rule.resources[name] == default)


def default_resource(workflow: Any, name: str, wildcards: Any, **known: Any) -> Any:
    """What --default-resources gives a job, which a rule's own function cannot fall back on."""
    default = workflow.resource_settings._parsed_default_resources.get(name)
    return default.evaluate(wildcards, async_run=workflow.async_run, **known).value


def start_commands_with(lines: list[str]) -> None:
    """Before any prefix that the user's Snakefile has set."""
    shell._process_prefix = "\n".join([*lines, shell._get_process_prefix()])


def watch_log(watcher: Callable[[logging.LogRecord], None]) -> None:
    """It sees, and may change, each of Snakemake's events before any handler does."""

    def watch_and_keep(record: logging.LogRecord) -> bool:
        watcher(record)
        return True

    logger.addFilter(watch_and_keep)
