"""What each rule asks for: our estimates, and what site.yaml adds to them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any, get_args

from mkscale.config.site import QueuedRule, Site
from mkscale.snakemake_api import internals
from mkscale.snakemake_api.reruns import kind_of
from mkscale.snakemake_api.site_resources import site_resources
from mkscale.study import demands
from mkscale.study.demands import Demand
from mkscale.study.learning import Usage, learnt_usage
from mkscale.study.plan import Plan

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
