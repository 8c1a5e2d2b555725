"""What each rule asks for: our estimates, and what site.yaml adds to them."""

import os
import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from mkscale.config.site import Site, filled_in
from mkscale.schedulers.slurm import Resources, as_resources, left_to_the_plugin
from mkscale.snakemake_api import internals
from mkscale.study import demands
from mkscale.study.demands import Demand
from mkscale.study.plan import Plan

_CELL_RULES = ("run_cpu", "run_gpu")
# What the rules declare themselves.
_DECLARED = {"check": ("gpu",), "run_cpu": ("nodes",), "run_gpu": ("nodes", "gpu")}
_LEAST_MINUTES_IN_GROUP = 5


class Requests:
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
        overrides = [{}, *(entry.changes for entry in site.overrides if entry.covers(rule))]
        gpus = {"check": (0, 1), "run_gpu": (1,)}.get(rule, (0,))
        names = {
            name: self._function(rule, name)
            for changes in overrides
            for demand in (Demand(1, 1, nodes=2, gpus=count) for count in gpus)
            for name in site_resources(site, demand, changes, timed=rule in _CELL_RULES)
            if name not in ("mem_mb", "runtime", *_DECLARED.get(rule, ()))
        }
        # The Slurm plugin would let a default of this kind replace our mem_mb.
        return {"mem_mb_per_cpu": None, **names} if site.scheduler == "slurm" else names

    def _function(self, rule: str, name: str) -> Callable[..., Any]:
        def value(wildcards: Any, input: Any, attempt: int, threads: int, rulename: str) -> Any:
            known = {"input": input, "attempt": attempt, "threads": threads, "rulename": rulename}
            ours = self._resources(rule, tuple(wildcards.items()), attempt, threads, rulename)
            if name in ours and name != "slurm_extra":
                return ours[name]
            default = internals.default_resource(self._workflow, name, wildcards, **known)
            return " ".join(filter(None, [default, ours[name]])) if name in ours else default

        return value

    @cache  # noqa: B019 (there is one for each study, which lasts as long as the process)
    def _resources(
        self, rule: str, items: tuple, attempt: int, threads: int, rulename: str
    ) -> Mapping[str, Any]:
        wildcards, site = dict(items), self._site or Site.of_executor("local", None)
        settings = self._workflow.resource_settings
        cell = self._plan.request(wildcards["cell"]).cell if rule in _CELL_RULES else None
        changes = {} if rule == "tables" else site.overrides_for(rule, vars(cell) if cell else None)
        demand = self._demand(rule, wildcards)
        if members := self._group_size(rulename):
            demand, site = _as_member(demand, site, members)
        demand = demands.fitted(demand, site, changes, attempt)
        # `--cores` caps threads, but a cell is never shrunk unless the user sets them.
        if not cell or rulename in settings.overwrite_threads:
            demand = replace(demand, cores=threads)
        resources: dict[str, Any] = {
            "mem_mb": demand.memory_mb if site.request_memory else 0,
            "runtime": demand.minutes,
            "nodes": demand.nodes,
            "gpu": demand.gpus or None,
        }
        if self._site and rule != "tables":
            resources |= site_resources(site, demand, changes, timed=cell is not None)
        if "gpu" in settings.overwrite_resources.get(rulename, {}):
            resources["gres"] = None
        return resources

    def _demand(self, rule: str, wildcards: Mapping[str, str]) -> Demand:
        plan, model = self._plan, self._plan.config.model
        if rule in _CELL_RULES:
            request = plan.request(wildcards["cell"])
            return demands.cell(request, plan.datasets[request.cell.dataset], model)
        if rule == "check":
            return demands.node_check(gpus=int(wildcards["check"].endswith("_gpu")))
        if rule == "tables":
            return demands.TABLES
        info = plan.dataset(wildcards["dataset"])
        if rule == "rechunk":
            return demands.rechunking(info, int(wildcards["samples"]), int(wildcards["chunks"]))
        if rule == "reference":
            return demands.reference(info, model, int(wildcards["samples"]))
        of_dataset = {"synthesize": demands.synthesis, "ingest": demands.ingestion}
        return of_dataset.get(rule, demands.labelling)(info)

    def _group_size(self, rulename: str) -> int:
        groups = self._workflow.group_settings
        if not (self._site and groups and rulename in groups.overwrite_groups):
            return 0
        return int(groups.group_components.get(groups.overwrite_groups[rulename], 1))


def _as_member(demand: Demand, site: Site, members: int) -> tuple[Demand, Site]:
    """A group asks for the sum of its members' minutes, but starts only once."""
    if members > 1:
        minutes = max(_LEAST_MINUTES_IN_GROUP, demand.minutes - demands.START_MINUTES)
        demand = replace(demand, minutes=minutes)
    if site.max_walltime:
        site = site.model_copy(update={"max_walltime": max(1, site.max_walltime // members)})
    return demand, site


def site_resources(
    site: Site, demand: Demand, changes: Mapping[str, Any], *, timed: bool = False
) -> dict[str, Any]:
    """`changes` are those of the site's overrides. Only what is `timed` needs a node to itself."""
    queue = changes.get("queue") or site.queue_for(demand.gpus)
    flags = site.flags_for(demand.gpus, changes.get("flags"))
    resources: dict[str, Any] = {"cpus_per_task": demand.cores} if timed else {}
    if site.scheduler == "slurm":
        named = {"slurm_account": site.account, "slurm_partition": queue}
        resources |= {name: value for name, value in named.items() if value}
        return resources | _slurm_resources(site, demand, flags, timed)
    named = {"account": site.account, "queue": queue, "exclusive": int(timed and site.exclusive)}
    resources |= {name: value for name, value in named.items() if value}
    return resources | ({"qsub_extra": shlex.join(flags)} if flags or "flags" in changes else {})


def _slurm_resources(site: Site, demand: Demand, flags: list[str], timed: bool) -> dict[str, Any]:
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
    given: Resources = as_resources(flags)
    if demand.gpus:
        # The plugin's `gpu` counts those of all nodes, and does not spread them evenly.
        resources |= {"gpu": None, "tasks_per_gpu": 0}
        if site.request_gpus and "gpu" not in given:
            resources["gres"] = f"gpu:{demand.gpus}"
    return resources | given


def serve_users_rules(workflow: Any, site: Site) -> None:
    """Give them the site's account, queue and flags, unless they or the defaults have their own."""
    for rule in workflow.rules:
        given = workflow.resource_settings.overwrite_resources.get(rule.name, {})
        if not site.request_memory and "mem_mb" not in given:
            internals.set_resource(rule, "mem_mb", 0)
        if "-m mkscale.jobs." in (rule.shellcmd or ""):
            continue
        gpus = int(any(internals.has_resource(rule, name) for name in ("gpu", "gres")))
        flags = filled_in(site.flags, 1, 1, gpus, 1000)
        named = {"slurm_account": site.account, "slurm_partition": site.queue_for(gpus)}
        for name, value in (named | as_resources(flags)).items():
            if value and not internals.has_resource(rule, name):
                internals.set_resource(rule, name, value)


def warnings_of(workflow: Any, site: Site) -> Iterator[str]:
    """What the user asked for, and does not get."""
    defaults = workflow.resource_settings.default_resources or {}
    ours = site_resources(site, Demand(1, 1), {}).keys() - {"slurm_extra"}
    if hidden := sorted(ours & defaults.keys()):
        yield (
            f"site.yaml sets {' and '.join(hidden)}, so --default-resources does not reach the "
            "study's rules with it. Empty that key, or use --set-resources."
        )
    flags = [*site.flags, *site.gpu_flags, *(f for o in site.overrides for f in o.flags or [])]
    if site.scheduler == "slurm" and (lost := left_to_the_plugin(filled_in(flags, 1, 1, 1, 1))):
        yield f"The Slurm plugin sets {' and '.join(lost)} itself. Remove that from site.yaml."
