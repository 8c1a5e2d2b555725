"""The resources that each rule asks for, and all else that a site means for a workflow."""

import atexit
import logging
import math
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any, get_args

import snakemake_executor_plugin_slurm as slurm_plugin
from snakemake.logging import logger
from snakemake.resources import Resources
from snakemake.shell import shell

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
from mkscale.study.snakemake_api.execution import Job, is_ours, kind_of, on_interrupt, watch_log
from mkscale.study.snakemake_api.executor import tell_of_group
from mkscale.study.snakemake_api.invocation import CONDA_VARIABLE
from mkscale.study.snakemake_api.packs import TURNS, Packs

_CELL_RULES = ("run_cpu", "run_gpu")
LABEL_RULES = {"cpu": "label", "gpu": "label_gpu"}
_LEAST_MINUTES_IN_GROUP = 5
_MOST_CUTS_NAMED = 10
_PREPARING, _OTHERS = "data and checks", "your own rules"
# Shares of a GPU, and GPUs in --tres-per-task.
_OTHER_GPU_REQUEST = re.compile(r"\b(mps|shard):|tres-per-task=.*gpu")
_EXCLUSIVE_QSUB = re.compile(r"place=\S*excl|(-l ?|,)excl(usive)?(=(true|1))?(?![\w=])", re.I)
# The resources with which a user's rule settles its own GPUs, memory and cores.
_OF_RULES = ("gpu", "gres", "mem", "mem_mb", "mem_mb_per_cpu", "cpus_per_task", "cpus_per_gpu")
# Snakemake derives these, or a line of the preview gives them in its own words.
_UNSAID = {"cpus_per_task", "mpi", "slots", "tasks", "tasks_per_gpu", "tmpdir", "nodes", TURNS}
_UNSAID |= {"disk", "disk_mb", "disk_mib", "mem", "mem_mib", "_cores", "_nodes"}


class RuleResources:
    """The functions that a study's rules declare as their resources."""

    def __init__(self, workflow: Any, plan: Plan, site: Site | None, packs: Packs | None) -> None:
        self._workflow, self._plan, self._site, self._packs = workflow, plan, site, packs
        self.mem_mb, self.runtime = self._function("mem_mb"), self._function("runtime")
        self.nodes, self.gpu = self._function("nodes"), self._function("gpu")

    def of_site(self, rule: str) -> dict[str, Any]:
        """Return just the resources that the site has values for, as a rule's hide the defaults."""
        if not (site := self._site):
            return {}
        # The names depend on the override and on the GPUs, so each pair of those is tried.
        overrides = [{}, *(entry.changes for entry in site.overrides if entry.covers(rule))]
        is_cell, found = rule in _CELL_RULES, set[str]()
        counts = (0, 1) if rule == "check" else (int(rule.endswith("_gpu")),)
        for changes, gpus in product(overrides, counts):
            found |= set(site_resources(site, Demand(1, 1, gpus=gpus), changes, timed=is_cell))
        found -= {"mem_mb", "runtime"}  # Every rule declares these itself, and some declare more.
        found -= {"nodes", "gpu"} if is_cell or any(counts) else set()
        if is_cell and site.scheduler == "pbs":
            found.add("mpiprocs")
        names: dict[str, Any] = {name: self._function(name) for name in sorted(found)}
        if site.pack and rule in (*_CELL_RULES, "rechunk", "reference"):
            names[TURNS] = 1
        # The Slurm plugin would let a default of this kind replace our mem_mb.
        return {"mem_mb_per_cpu": None, **names} if site.scheduler == "slurm" else names

    def _function(self, name: str) -> Callable[..., Any]:
        def value(wildcards: Any, input: Any, attempt: int, threads: int, rulename: str) -> Any:
            items, learnt = tuple(wildcards.items()), self._learnt(wildcards.get("cell"))
            # A pack's next attempt has more time as it is, since its finished cells take none.
            is_kept = name == "runtime" and self._packs and self._packs.holds(wildcards)
            ours = self._resources(rulename, items, 1 if is_kept else attempt, threads, learnt)
            if name in ours and name != "slurm_extra":
                return ours[name]
            # Snakemake does not fall back on --default-resources where a function gives None.
            known = {"input": input, "attempt": attempt, "threads": threads, "rulename": rulename}
            formula = _defaults(self._workflow).get(name)
            default = formula.evaluate(wildcards, async_run=self._workflow.async_run, **known).value
            return " ".join(filter(None, [default, ours[name]])) if name in ours else default

        return value

    @cache  # noqa: B019 (there is one for each study, which lasts as long as the process)
    def _resources(
        self, rulename: str, items: tuple, attempt: int, threads: int, learnt: Usage | None
    ) -> Mapping[str, Any]:
        wildcards, site = dict(items), self._site or Site.of_executor("local", None)
        rule = self._name_in_site(self._workflow.get_rule(rulename), wildcards)
        settings = self._workflow.resource_settings
        is_cell, changes = rule in _CELL_RULES, self._overrides(rule, wildcards)
        demand = self._demand(rule, wildcards, learnt)
        if rule in LABEL_RULES.values() and (members := self._group_size(rulename)) > 1:
            share = site.max_walltime and site.max_walltime // members
            demand, site = _as_member(demand), site.model_copy(update={"max_walltime": share})
        demand = demands.fitted(demand, site, changes, attempt)
        # `--cores` caps threads, but a cell is never shrunk unless the user sets them.
        if not is_cell or rulename in settings.overwrite_threads:
            demand = replace(demand, cores=threads)
        memory = demand.memory_mb if site.request_memory else 0
        resources = {"mem_mb": memory, "runtime": demand.minutes, "nodes": demand.nodes}
        if demand.gpus:
            resources["gpu"] = demand.gpus
        if demand.ranks:
            resources["mpiprocs"] = demand.ranks
        if self._site:
            own = set(settings.overwrite_resources.get(rulename, {}))
            resources |= site_resources(site, demand, changes, own, timed=is_cell)
        return resources

    def _name_in_site(self, rule: Any, wildcards: Mapping[str, str]) -> str:
        """Return what the overrides of site.yaml call a rule, whatever a module has named it."""
        if (kind := str(kind_of(rule))) == "run_cell":
            return f"run_{self._plan.request(wildcards['cell']).cell.device}"
        if kind == "label":
            return LABEL_RULES[self._plan.dataset(wildcards["dataset"]).label_device]
        return "check" if kind == "check_node" else kind

    def _overrides(self, rule: str, wildcards: Mapping[str, str]) -> dict[str, Any]:
        cell = self._plan.request(wildcards["cell"]) if rule in _CELL_RULES else None
        axes = vars(cell.cell) | {"params": cell.values} if cell else None
        return self._site.overrides_for(rule, axes) if self._site else {}

    def _learnt(self, cell: str | None) -> Usage | None:
        # Snakemake asks for a job's resources anew once the cells that it waits for are done.
        plan = self._plan
        if not (self._site and cell in plan.smaller_cells):
            return None
        return learnt_usage(plan.requests[cell], plan.smaller_cells[cell], plan.layout)

    def _demand(self, rule: str, wildcards: Mapping[str, str], learnt: Usage | None) -> Demand:
        plan = self._plan
        if rule in _CELL_RULES:
            request = plan.request(wildcards["cell"])
            return demands.cell(request, plan.datasets.get(request.cell.dataset), learnt)
        if rule == "check":
            check = wildcards["check"]
            if check in plan.engine_checks:
                return demands.ENGINE_CHECK
            return demands.node_check(gpus=int(check.endswith("_gpu")))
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

    def fit_groups(self, rulename: str, device: str) -> None:
        """Make the groups of a label rule small enough for the site's max_walltime."""
        if (members := self._group_size(rulename)) == 1 or not (site := self._site):
            return
        changes = site.overrides_for(LABEL_RULES[device], None)
        infos = (info for info in self._plan.datasets.values() if info.label_device == device)
        demand = [_as_member(demands.labelling(info)) for info in infos]
        longest = changes.get("walltime") or max((one.minutes for one in demand), default=1)
        fitting = max(1, (site.max_walltime or members * longest) // longest)
        groups = self._workflow.group_settings
        size = {groups.overwrite_groups[rulename]: min(members, fitting)}
        groups.group_components = {**groups.group_components, **size}

    def expected(self, job: Job) -> tuple[str, float | None] | None:
        """Return the sweep of one of this study's jobs, and its expected seconds if known."""
        if not is_ours(job, self._plan.layout):
            return None
        wildcards = dict(job.wildcards.items())
        rule, cell = self._name_in_site(job.rule, wildcards), wildcards.get("cell")
        sweep = self._plan.requests[cell].sweeps[0] if cell else _PREPARING
        return sweep, self._demand(rule, wildcards, self._learnt(cell)).expected_seconds

    def cuts(self, job: Job) -> Iterator[str]:
        """Say where the site's caps leave one of this study's jobs less than its estimate."""
        if not (self._site and is_ours(job, self._plan.layout)):
            return
        wildcards = dict(job.wildcards.items())
        if (rule := self._name_in_site(job.rule, wildcards)) not in get_args(QueuedRule):
            return
        wanted = self._demand(rule, wildcards, self._learnt(wildcards.get("cell")))
        changes = self._overrides(rule, wildcards)
        got = demands.fitted(wanted, self._site, changes, 1)
        for key, resource, size, cap, unit, scale in (
            ("walltime", "runtime", wanted.minutes, got.minutes, "h", 60),
            ("memory", "mem_mb", wanted.memory_mb, got.memory_mb, "GB", 1024),
        ):
            # What an override, a flag or --set-resources gives is the user's own choice.
            if key not in changes and size > cap == job.resources.get(resource):
                estimate, most = (f"{value / scale:,.1f} {unit}" for value in (size, cap))
                yield f"{estimate}, cut to the max_{key} of {most}"


def _as_member(demand: Demand) -> Demand:
    """Leave out the time to start, since a group asks for its members' sum but starts only once."""
    minutes = max(_LEAST_MINUTES_IN_GROUP, demand.minutes - demands.START_MINUTES)
    return replace(demand, minutes=minutes)


def _defaults(workflow: Any) -> Any:
    return Resources.from_mapping(workflow.resource_settings.default_resources or {})


def site_resources(
    site: Site,
    demand: Demand,
    changes: Mapping[str, Any],
    own: Collection[str] = (),
    *,
    timed: bool = False,
) -> dict[str, Any]:
    """Return what site.yaml adds to a job's request, as the resources that its executor takes.

    `changes` are those of the site's overrides, and `own` names what --set-resources gives.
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


def apply_site(workflow: Any, site: Site, executor: str) -> None:
    """Give a whole workflow what the site says, once all rules are defined, the user's too."""
    for rule in workflow.rules:
        if kind_of(rule) == "run_cell" and rule.group and not isinstance(rule.group, Packs):
            raise InputError(
                f"Rule {rule.name} cannot be in a group: its cells would share one job, disturb "
                "each other's times, and ask for more than they need. Take it out of --groups, "
                "or of the profile's groups. To send fewer jobs, set pack in site.yaml."
            )
        if site.scheduler == "slurm":
            _apply_to_rule(workflow, rule, site)
    # Our executor runs the setup itself, at the top of each job's script.
    if workflow.remote_exec and site.setup and executor != "mkscale":
        noted = f"{CONDA_VARIABLE}=${{CONDA_PREFIX:-}}"
        # Snakemake has no public way to read the prefix that the user's Snakefile may have set.
        lines = [noted, *setup_lines(site.setup), shell._get_process_prefix()]
        shell.prefix("\n".join(lines).replace("{", "{{").replace("}", "}}"))
    if workflow.is_main_process and executor == "slurm" and workflow.non_local_exec:
        _prepare_slurm(workflow, site)


def _apply_to_rule(workflow: Any, rule: Any, site: Site) -> None:
    """Give a user's rule the site's account, queue and flags, where nothing else gives it any."""

    def is_given(name: str) -> bool:
        # The formulas that --default-resources adds by itself have no text.
        default = _defaults(workflow).get(name)
        return name in rule.resources and (
            default.raw is not None or rule.resources[name] != default
        )

    own = list(filter(is_given, _OF_RULES))
    given = workflow.resource_settings.overwrite_resources.get(rule.name, {})
    if not site.request_memory and "mem_mb" not in given:
        rule.resources["mem_mb"] = 0
        own = [name for name in own if name not in ("mem", "mem_mb")]
    if kind_of(rule):
        return
    gpus = int("gpu" in own or "gres" in own)
    named = {"slurm_account": site.account, "slurm_partition": site.queue_for(gpus)}
    flags = as_resources(filled_in(site.flags_for(gpus), 1, 1, gpus, 1000), own)
    for name, value in (named | flags).items():
        if value not in (None, "") and not is_given(name):
            rule.resources[name] = value


def _prepare_slurm(workflow: Any, site: Site) -> None:
    """Refuse a Slurm that does not answer, and mend what its plugin would get wrong."""
    slurm, query = Slurm(site), slurm_plugin.query_job_status
    report = slurm_plugin.Executor.report_job_error
    if fault := slurm.missing_commands() or slurm.silence():
        raise InputError(fault)

    async def corrected(*arguments: Any) -> tuple[dict[str, str] | None, float | None]:
        states, seconds = await query(*arguments)
        return states and slurm.for_the_plugin(states), seconds

    # The plugin cancels nothing if Ctrl-C comes while it is asking for the jobs' status.
    def cancel_by_name(record: logging.LogRecord) -> None:
        if (message := str(record.msg)).startswith("SLURM run ID: "):
            # At the exit, nothing more is being sent.
            on_interrupt(lambda: atexit.register(slurm.cancel_named, message.rpartition(" ")[2]))

    def report_error(executor: Any, failed: Any, msg: str = "", **more: Any) -> None:
        msg = slurm.over_limit(msg, executor.run_uuid) or msg
        if failed.job.is_group():
            tell_of_group(msg)
        report(executor, failed, msg, **more)

    slurm_plugin.Executor.report_job_error = report_error
    slurm_plugin.query_job_status = corrected  # It would wait for ever on some final states.
    watch_log(cancel_by_name)
    if not slurm.has_accounting:  # the plugin would never see a job end
        workflow.executor_settings.status_command = "squeue"
    if asks_for_all_memory(filled_in(site.all_flags, 1, 1, 1, 1)):
        # --mem=0 means all of a node's memory. The plugin leaves it out, and this fills it in.
        os.environ["SBATCH_MEM_PER_NODE"] = "0"


def site_warnings(workflow: Any, site: Site) -> Iterator[str]:
    """Yield what the user has asked for, and does not get."""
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


def show_requests(workflow: Any, site: Site, executor: str, asks: Iterable[RuleResources]) -> None:
    """End a dry run with what it would send, or start a run with the estimates that are cut."""
    sent, cuts = set(), []
    for job in workflow.dag.needrun_jobs():
        group = workflow.dag.get_job_group(job)
        # In a dry run every job calls itself local, and only this private set tells them apart.
        if group or not (job.rule.norun or job.rule.name in workflow._localrules):
            sent.add(group or job)
            name = ".".join([job.name, *job.wildcards])
            cuts += [f"  {name}: {cut}" for ask in asks for cut in ask.cuts(job)]
    cuts.sort()
    if not workflow.dryrun and (more := len(cuts[_MOST_CUTS_NAMED:])):
        cuts[_MOST_CUTS_NAMED:] = [f"  and {more} more, which a dry run (-n) lists"]
    if cuts:
        cuts.insert(
            0,
            "Warning: These jobs ask for less than their estimates, and so may be killed. "
            "Give them another queue under overrides in site.yaml, or make them smaller.",
        )
    if workflow.dryrun:  # which calls no handler at its end
        atexit.register(print, _preview(sent, site, executor, cuts, _core_hours(sent, site, asks)))
    elif cuts and workflow.non_local_exec:
        logger.warning("\n".join(cuts))


def _preview(jobs: set[Job], site: Site, executor: str, cuts: list[str], by_sweep: str) -> str:
    if not jobs:
        return f"Nothing would be sent to {site.name}."
    lines, hours, unknown = [], 0.0, 0
    for job in jobs:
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
    count = f"{len(jobs)} jobs" if len(jobs) > 1 else "1 job"
    total = f"{count} would be sent to {site.name}, asking for at most {hours:,.1f}"
    total += f" core-hours; {unknown} of them give no runtime." if unknown else " core-hours."
    return "\n" + "\n\n".join(
        filter(None, ["\n".join(sorted(lines)), "\n".join(cuts), by_sweep, total])
    )


def _core_hours(sent: set[Job], site: Site, asks: Iterable[RuleResources]) -> str:
    """Return a table of each sweep's expected core-hours, and of those that its jobs ask for."""
    hours: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for queued in sent:
        whole = order_of(queued, site)
        for job in queued if queued.is_group() else [queued]:
            sweep, seconds = next(
                filter(None, (ask.expected(job) for ask in asks)), (_OTHERS, None)
            )
            cores, minutes = whole.nodes * whole.cores, order_of(job, site).minutes
            expected = math.nan if seconds is None else cores * min(seconds / 60, minutes) / 60
            hours[sweep].append((expected, cores * minutes / 60))
    width = max(map(len, ["Core-hours", *hours]))
    lines = [f"{'Core-hours':<{width}}  {'expected':>9}  {'at most':>9}"]
    for name in [*sorted(hours), "all"]:
        rows = hours.get(name) or [row for rows in hours.values() for row in rows]
        sums = (
            f"{sum(column):,.2f}".replace("nan", "unknown") for column in zip(*rows, strict=True)
        )
        lines.append("  ".join([f"{name:<{width}}", *(f"{text:>9}" for text in sums)]))
    return "\n".join(lines)
