"""What a site means for the whole workflow, the user's own rules too."""

import atexit
import logging
import os
from collections.abc import Iterator
from typing import Any

from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent

from mkscale.config.site import Site, filled_in
from mkscale.errors import InputError
from mkscale.schedulers.setup import setup_lines
from mkscale.schedulers.slurm import Slurm, as_resources, asks_for_all_memory, left_to_the_plugin
from mkscale.snakemake_api import internals
from mkscale.snakemake_api.interpreter import CONDA_VARIABLE
from mkscale.snakemake_api.loading import stopping_on_errors
from mkscale.snakemake_api.preview import cuts, preview
from mkscale.snakemake_api.reruns import kind_of
from mkscale.snakemake_api.site_resources import site_resources
from mkscale.study.demands import Demand

# The resources with which a rule settles its own GPUs, memory and cores.
_OF_RULES = ("gpu", "gres", "mem", "mem_mb", "mem_mb_per_cpu", "cpus_per_task", "cpus_per_gpu")


def serve_workflow(workflow: Any, site: Site, executor: str) -> None:
    def when_all_rules_are_defined() -> None:
        with stopping_on_errors(workflow):
            _refuse_grouped_cells(workflow)
        if site.scheduler == "slurm":
            for rule in workflow.rules:
                _serve_rule(workflow, rule, site)
        # Our executor runs the setup itself, at the top of each job's script.
        if workflow.remote_exec and site.setup and executor != "mkscale":
            noted = f"{CONDA_VARIABLE}=${{CONDA_PREFIX:-}}"
            internals.start_commands_with([noted, *setup_lines(site.setup)])
        if workflow.is_main_process and executor == "slurm" and internals.sends_jobs(workflow):
            with stopping_on_errors(workflow):
                _reach_slurm(workflow, site)

    def when_jobs_are_counted(record: logging.LogRecord) -> None:
        is_count = getattr(record, "event", None) == LogEvent.RUN_INFO
        if is_count and internals.sends_jobs(workflow) and (lines := cuts(workflow, most=10)):
            logger.warning("\n".join(lines).strip())

    internals.before_building_graph(workflow, when_all_rules_are_defined)
    if workflow.is_main_process:
        if site.max_walltime or site.max_memory:
            internals.watch_log(when_jobs_are_counted)
        internals.after_dry_run(workflow, lambda: logger.warning(preview(workflow, site, executor)))
        for warning in _warnings(workflow, site):
            logger.warning(f"Warning: {warning}")


def _refuse_grouped_cells(workflow: Any) -> None:
    for rule in workflow.rules:
        if kind_of(rule) == "run_cell" and rule.group:
            raise InputError(
                f"Rule {rule.name} cannot be in a group: its cells would share one job, disturb "
                "each other's times, and ask for more than they need. Take it out of --groups, "
                "or of the profile's groups. To queue fewer jobs at once, lower --jobs."
            )


def _serve_rule(workflow: Any, rule: Any, site: Site) -> None:
    """A user's rule gets the site's account, queue and flags, where nothing else gives it any."""
    own = [name for name in _OF_RULES if internals.has_resource(rule, name)]
    given = workflow.resource_settings.overwrite_resources.get(rule.name, {})
    if not site.request_memory and "mem_mb" not in given:
        internals.set_resource(rule, "mem_mb", 0)
        own = [name for name in own if name not in ("mem", "mem_mb")]
    if kind_of(rule):
        return
    gpus = int("gpu" in own or "gres" in own)
    named = {"slurm_account": site.account, "slurm_partition": site.queue_for(gpus)}
    flags = as_resources(filled_in(site.flags_for(gpus), 1, 1, gpus, 1000), own)
    for name, value in (named | flags).items():
        if value not in (None, "") and not internals.has_resource(rule, name):
            internals.set_resource(rule, name, value)


def _reach_slurm(workflow: Any, site: Site) -> None:
    slurm = Slurm(site)
    if fault := slurm.missing_commands() or slurm.silence():
        raise InputError(fault)
    internals.correct_slurm_states(slurm.for_the_plugin)
    _cancel_by_name_after_ctrl_c(slurm)
    if not slurm.has_accounting:  # the plugin would never see a job end
        internals.follow_slurm_by_squeue(workflow)
    if asks_for_all_memory(filled_in(site.all_flags, 1, 1, 1, 1)):
        # --mem=0 means all of a node's memory. The plugin leaves it out, and this fills it in.
        os.environ["SBATCH_MEM_PER_NODE"] = "0"


def _cancel_by_name_after_ctrl_c(slurm: Slurm) -> None:
    """The plugin cancels nothing if Ctrl-C comes while it is asking for the jobs' status."""
    names: list[str] = []

    def notice(record: logging.LogRecord) -> None:
        if (message := str(record.msg)).startswith("SLURM run ID: "):
            names.append(message.rpartition(" ")[2])
        elif message.startswith("Terminating processes on") and names:
            atexit.register(slurm.cancel_named, names[0])  # by then nothing more is being sent

    internals.watch_log(notice)


def _warnings(workflow: Any, site: Site) -> Iterator[str]:
    """What the user asked for, and does not get."""
    settings = workflow.resource_settings
    ours = site_resources(site, Demand(1, 1), {}).keys() - {"slurm_extra"}
    if hidden := sorted(ours & set(settings.default_resources or {})):
        yield (
            f"site.yaml sets {' and '.join(hidden)}, so --default-resources does not reach the "
            "study's rules with it. Empty that key, or use --set-resources."
        )
    if "slots" in settings.overwrite_resource_scopes and "slots" not in settings.resources:
        yield "--resources replaces the profile's, so grouped jobs run side by side. Add slots=1."
    if site.scheduler == "slurm" and (
        lost := left_to_the_plugin(filled_in(site.all_flags, 1, 1, 1, 1))
    ):
        yield f"The Slurm plugin sets {' and '.join(lost)} itself. Remove that from site.yaml."
