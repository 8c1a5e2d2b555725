"""What each rule asks for: our estimates, and what site.yaml adds to them."""

import atexit
import logging
import os
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any, get_args

from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent

from mkscale.errors import InputError
from mkscale.study import resources as demands
from mkscale.study.plan import Plan
from mkscale.study.resources import Demand, Usage, learnt_usage
from mkscale.study.schedulers.slurm import (
    Slurm,
    as_resources,
    asks_for_all_memory,
    left_to_the_plugin,
)
from mkscale.study.schedulers.submission import SCHEDULERS, Submission, order_of, setup_lines
from mkscale.study.site import QueuedRule, Site, filled_in
from mkscale.study.snakemake_api import internals
from mkscale.study.snakemake_api.internals import studies_of, submissions
from mkscale.study.snakemake_api.invocation import CONDA_VARIABLE, stopping_on_errors
from mkscale.study.snakemake_api.reruns import kind_of, ours

# What site.yaml adds to a job's request, as the resources that its executor takes.


# Shares of a GPU, and GPUs in --tres-per-task.
_OTHER_GPU_REQUEST = re.compile(r"\b(mps|shard):|tres-per-task=.*gpu")
_EXCLUSIVE_QSUB = re.compile(r"place=\S*excl|(-l ?|,)excl(usive)?(=(true|1))?(?![\w=])", re.I)


def site_resources(
    site: Site,
    demand: Demand,
    changes: Mapping[str, Any],
    own: Collection[str] = (),
    *,
    timed: bool = False,
) -> dict[str, Any]:
    """`changes` are those of the site's overrides, and `own` names what --set-resources gives.

    Only what is `timed` needs a node to itself.
    """
    queue = changes.get("queue") or site.queue_for(demand.gpus)
    flags = site.flags_for(demand.gpus, changes.get("flags"))
    resources: dict[str, Any] = {"cpus_per_task": demand.cores} if timed else {}
    if site.scheduler == "slurm":
        named = {"slurm_account": site.account, "slurm_partition": queue}
        resources |= {name: value for name, value in named.items() if value}
        return resources | _slurm_resources(site, demand, flags, own, timed)
    named = {"account": site.account, "queue": queue, "exclusive": int(timed and site.exclusive)}
    resources |= {name: value for name, value in named.items() if value}
    return resources | ({"qsub_extra": shlex.join(flags)} if flags or "flags" in changes else {})


def _slurm_resources(
    site: Site, demand: Demand, flags: list[str], own: Collection[str], timed: bool
) -> dict[str, Any]:
    flags = filled_in(flags, demand.nodes, demand.cores, demand.gpus, demand.memory_mb)
    resources: dict[str, Any] = {}
    if timed:
        # Without the key `mpi`, the plugin would confine the cell in a step of its own.
        resources |= {"mpi": "srun" if demand.nodes > 1 else "", "tasks": demand.nodes}
        hinted = any(flag.startswith(("--hint", "--threads-per-core")) for flag in flags)
        if not (hinted or {"SLURM_HINT", "SBATCH_HINT"} & os.environ.keys()):
            flags.append("--threads-per-core=1")  # a worker gets a core, not a hardware thread
        if site.exclusive:
            flags.append("--exclusive")
    if demand.gpus:
        # The plugin's `gpu` counts those of all nodes, and does not spread them evenly.
        resources |= {"gpu": None, "tasks_per_gpu": 0}
        if site.request_gpus:
            resources["gres"] = None  # a default could be a second request
            if not any(_OTHER_GPU_REQUEST.search(flag) for flag in flags):
                flags.insert(0, f"--gres=gpu:{demand.gpus}")  # the site's own request replaces it
        if "cpus_per_gpu" in own:
            resources["cpus_per_task"] = None  # which the plugin would prefer
    return resources | as_resources(flags, own, gpus=demand.gpus, nodes=demand.nodes)


def is_exclusive(site: Site | None, resources: Mapping[str, Any]) -> bool | None:
    """Say whether a job's resources ask for whole nodes. Without a known scheduler, return None."""
    if not site or str(site.scheduler) == "unknown":
        return None
    if site.scheduler == "slurm":  # --exclusive=user still shares nodes among one's own jobs
        return "--exclusive" in str(resources.get("slurm_extra")).split()
    by_flag = _EXCLUSIVE_QSUB.search(str(resources.get("qsub_extra")))
    return bool(resources.get("exclusive") or by_flag)


_CELL_RULES = ("run_cpu", "run_gpu")
# What the rules declare themselves.
_DECLARED = {"check": ("gpu",), "run_cpu": ("nodes",), "run_gpu": ("nodes", "gpu")}
_LEAST_MINUTES_IN_GROUP = 5


class RuleResources:
    """Its public methods make the functions that a rule declares as its resources."""

    def __init__(self, workflow: Any, plan: Plan, site: Site | None) -> None:
        self._workflow, self._plan, self._site = workflow, plan, site

    def memory(self, rule: str) -> Callable[..., Any]:
        return self._function(rule, "mem_mb")

    def minutes(self, rule: str) -> Callable[..., Any]:
        return self._function(rule, "runtime")

    def nodes(self, rule: str) -> Callable[..., Any]:
        return self._function(rule, "nodes")

    def gpus(self, rule: str) -> Callable[..., Any]:
        return self._function(rule, "gpu")

    def of_site(self, rule: str) -> dict[str, Any]:
        """Only those that the site has a value for, since a rule's resource hides the default."""
        if not (site := self._site):
            return {}
        # The names depend on the override and on the GPUs, so each pair of those is tried.
        overrides = [{}, *(entry.changes for entry in site.overrides if entry.covers(rule))]
        found: set[str] = set()
        for changes, gpus in product(overrides, {"check": (0, 1), "run_gpu": (1,)}.get(rule, (0,))):
            found |= set(
                site_resources(site, Demand(1, 1, gpus=gpus), changes, timed=rule in _CELL_RULES)
            )
        found -= {"mem_mb", "runtime", *_DECLARED.get(rule, ())}
        names = {name: self._function(rule, name) for name in sorted(found)}
        # The Slurm plugin would let a default of this kind replace our mem_mb.
        return {"mem_mb_per_cpu": None, **names} if site.scheduler == "slurm" else names

    def _function(self, rule: str, name: str) -> Callable[..., Any]:
        def value(wildcards: Any, input: Any, attempt: int, threads: int, rulename: str) -> Any:
            known = {"input": input, "attempt": attempt, "threads": threads, "rulename": rulename}
            items, learnt = tuple(wildcards.items()), self._learnt(wildcards.get("cell"))
            ours = self._resources(rule, items, attempt, threads, rulename, learnt)
            if name in ours and name != "slurm_extra":
                return ours[name]
            default = internals.default_resource(self._workflow, name, wildcards, **known)
            return " ".join(filter(None, [default, ours[name]])) if name in ours else default

        return value

    def _learnt(self, cell: str | None) -> Usage | None:
        """Snakemake asks for a job's resources anew once the cells that it waits for are done."""
        plan = self._plan
        if not (self._site and cell in plan.teachers):
            return None
        return learnt_usage(plan.requests[cell], plan.teachers[cell], plan.layout)

    @cache  # noqa: B019 (there is one for each study, which lasts as long as the process)
    def _resources(
        self,
        rule: str,
        items: tuple,
        attempt: int,
        threads: int,
        rulename: str,
        learnt: Usage | None,
    ) -> Mapping[str, Any]:
        wildcards, site = dict(items), self._site or Site.of_executor("local", None)
        settings = self._workflow.resource_settings
        is_cell, changes = rule in _CELL_RULES, self._changes(rule, wildcards)
        demand = self._demand(rule, wildcards, learnt)
        if rule == "label" and (members := self._group_size(rulename)) > 1:
            share = site.max_walltime and site.max_walltime // members
            demand, site = _as_member(demand), site.model_copy(update={"max_walltime": share})
        demand = demands.fitted(demand, site, changes, attempt)
        # `--cores` caps threads, but a cell is never shrunk unless the user sets them.
        if not is_cell or rulename in settings.overwrite_threads:
            demand = replace(demand, cores=threads)
        resources: dict[str, Any] = {
            "mem_mb": demand.memory_mb if site.request_memory else 0,
            "runtime": demand.minutes,
            "nodes": demand.nodes,
            "gpu": demand.gpus or None,
        }
        if self._site and rule != "tables":
            own = set(settings.overwrite_resources.get(rulename, {}))
            resources |= site_resources(site, demand, changes, own, timed=is_cell)
        return resources

    def cuts(self, job: Any) -> Iterator[str]:
        """Say where the site's caps leave a job less than its estimate."""
        site, wildcards, rule = self._site, dict(job.wildcards.items()), kind_of(job.rule)
        if rule == "run_cell":
            rule = f"run_{self._plan.request(wildcards['cell']).cell.device}"
        rule = "check" if rule == "check_node" else rule
        if not (site and rule and rule in get_args(QueuedRule)):
            return
        wanted = self._demand(rule, wildcards, self._learnt(wildcards.get("cell")))
        changes = self._changes(rule, wildcards)
        got = demands.fitted(wanted, site, changes, 1)
        for key, resource, size, cap, unit, scale in (
            ("walltime", "runtime", wanted.minutes, got.minutes, "h", 60),
            ("memory", "mem_mb", wanted.memory_mb, got.memory_mb, "GB", 1024),
        ):
            # What an override, a flag or --set-resources gives is the user's own choice.
            if key not in changes and size > cap == job.resources.get(resource):
                estimate, most = (f"{value / scale:,.1f} {unit}" for value in (size, cap))
                yield f"{estimate}, cut to the max_{key} of {most}"

    def _changes(self, rule: str, wildcards: Mapping[str, str]) -> dict[str, Any]:
        """Return what the site's overrides set for a job."""
        if not self._site or rule == "tables":
            return {}
        cell = self._plan.request(wildcards["cell"]) if rule in _CELL_RULES else None
        axes = vars(cell.cell) | {"params": cell.pipeline.values} if cell else None
        return self._site.overrides_for(rule, axes)

    def _demand(self, rule: str, wildcards: Mapping[str, str], learnt: Usage | None) -> Demand:
        plan = self._plan
        if rule in _CELL_RULES:
            request = plan.request(wildcards["cell"])
            return demands.cell(request, plan.datasets[request.cell.dataset], learnt)
        if rule == "check":
            check = wildcards["check"]
            if check in plan.engine_checks:
                return demands.ENGINE_CHECK
            return demands.node_check(gpus=int(check.endswith("_gpu")))
        if rule == "tables":
            return demands.TABLES
        info = plan.dataset(wildcards["dataset"])
        if rule == "rechunk":
            return demands.rechunking(info, int(wildcards["samples"]), int(wildcards["chunks"]))
        if rule == "reference":
            model = plan.reference_model(wildcards["variant"])
            return demands.reference(info, model, int(wildcards["samples"]))
        of_dataset = {"synthesize": demands.synthesis, "ingest": demands.ingestion}
        return of_dataset.get(rule, demands.labelling)(info)

    def _group_size(self, rulename: str) -> int:
        groups = self._workflow.group_settings
        if not (self._site and groups and rulename in groups.overwrite_groups):
            return 1
        return int(groups.group_components.get(groups.overwrite_groups[rulename], 1))

    def fit_groups(self, rulename: str) -> None:
        """Make the groups of the label rule small enough for the site's max_walltime."""
        if (members := self._group_size(rulename)) == 1 or not (site := self._site):
            return
        changes = site.overrides_for("label", None)
        demand = [_as_member(demands.labelling(info)) for info in self._plan.datasets.values()]
        longest = changes.get("walltime") or max(one.minutes for one in demand)
        fitting = max(1, (site.max_walltime or members * longest) // longest)
        internals.set_group_size(self._workflow, rulename, min(members, fitting))


def _as_member(demand: Demand) -> Demand:
    """A group asks for the sum of its members' minutes, but starts only once."""
    minutes = max(_LEAST_MINUTES_IN_GROUP, demand.minutes - demands.START_MINUTES)
    return replace(demand, minutes=minutes)


# What a run would send to a cluster, as a dry run shows it.


# Snakemake derives these, or the line gives them in its own words.
_UNSAID = {"cpus_per_task", "mpi", "slots", "tasks", "tasks_per_gpu", "tmpdir", "nodes"}
_UNSAID |= {"disk", "disk_mb", "disk_mib", "mem", "mem_mib", "_cores", "_nodes"}


def preview(workflow: Any, site: Site, executor: str) -> str:
    lines, hours, unknown = [], 0.0, 0
    for job in submissions(workflow):
        order = order_of(job, site)
        hours += order.nodes * order.cores * order.minutes / 60
        unknown += not order.minutes
        if executor == "mkscale":
            lines.append(shlex.join(Submission.of(job, SCHEDULERS[site.scheduler](site)).command))
            continue
        asked = {"nodes": order.nodes, "cores": order.cores}
        asked |= {
            key: value for key, value in job.resources.items() if value and key not in _UNSAID
        }
        lines.append(
            f"{order.name}: {' '.join(f'{k}={shlex.quote(str(v))}' for k, v in asked.items())}"
        )
    if not lines:
        return f"Nothing would be sent to {site.name}."
    total = f"{len(lines)} jobs would be sent to {site.name}, asking for at most {hours:,.1f}"
    more = f"; {unknown} of them give no runtime" if unknown else ""
    return "\n".join(["", *sorted(lines), *cuts(workflow), f"\n{total} core-hours{more}."])


def cuts(workflow: Any, most: int | None = None) -> list[str]:
    """Return the lines of a warning that names the due jobs whose estimates the site has cut."""
    jobs = [job for sent in submissions(workflow) for job in (sent if sent.is_group() else [sent])]
    lines = sorted(
        f"  {'.'.join([job.name, *job.wildcards])}: {cut}"
        for study in dict.fromkeys(studies_of(workflow))
        for job in ours(jobs, study.layout)
        for cut in study.ask.cuts(job)
    )
    if most and len(lines) > most:
        lines[most:] = [f"  and {len(lines) - most} more, which a dry run (-n) lists"]
    warning = (
        "\nWarning: These jobs ask for less than their estimates, and so may be killed. "
        "Give them another queue under overrides in site.yaml, or make them smaller."
    )
    return [warning, *lines] if lines else []


# What a site means for the whole workflow, the user's own rules too.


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
