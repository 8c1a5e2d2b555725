"""Packs: jobs of one shape that run in turn within one job of a queue, as a group of Snakemake's.

Snakemake removes the outputs of every member when one fails. So each keeps spare copies of its
own, from which jobs/runner.py and the run put them back.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mkscale.study.plan import Plan
from mkscale.study.snakemake_api.execution import Job, is_ours

TURNS = "turns"  # a resource of which a job has one, so that its members cannot overlap
# A pack asks for the sum of its members' walltimes and for the most memory. All else must agree.
_MAY_DIFFER = ("runtime", "mem", "mem_mb", "mem_mib", "disk", "disk_mb", "disk_mib", "tmpdir")


@dataclass
class _Pack:
    minutes: int = 0
    jobs: list[Job] = field(default_factory=list)


class Packs:
    """The packs of one study, each of at most `minutes`."""

    def __init__(self, workflow: Any, plan: Plan, minutes: int) -> None:
        self._workflow, self._plan, self._minutes = workflow, plan, minutes
        self._groups: dict[frozenset[Any], str | None] = {}  # by a job's wildcards

    def __call__(self, wildcards: Any) -> str | None:
        """Return a job's group. Snakemake asks for that once it knows which jobs are due."""
        if (key := _key(wildcards)) not in self._groups:
            self._pack_due_jobs()
        return self._groups.get(key)

    def holds(self, wildcards: Any) -> bool:
        return bool(self._groups.get(_key(wildcards)))

    def _pack_due_jobs(self) -> None:
        alike = defaultdict(list)
        for job in self._workflow.dag.needrun_jobs():
            if job.rule.group is self and _key(job.wildcards) not in self._groups:
                self._groups[_key(job.wildcards)] = None
                if self._can_share(job):
                    alike[self._shape(job)].append(job)
        settings = self._workflow.group_settings
        sizes = settings.group_components = dict(settings.group_components)
        for pack in (pack for jobs in alike.values() for pack in self._filled(jobs)):
            if len(pack.jobs) > 1:
                sizes[name := f"pack{len(sizes)}"] = len(pack.jobs)
                self._groups |= {_key(job.wildcards): name for job in pack.jobs}

    def _can_share(self, job: Job) -> bool:
        layout = self._plan.layout
        if not (is_ours(job, layout) and isinstance(job.resources.get("runtime"), int)):
            return False
        # A job that has failed may do so again, and take its pack with it or keep that waiting.
        paths = (Path(path) for path in (job.output[0], *job.input))
        if any(layout.has_failed(path) for path in paths if path.is_relative_to(layout.root)):
            return False
        # A cell that waits for a smaller one learns its request only then.
        return job.resources.runtime > 0 and not job.input.get("smaller_cells")

    def _shape(self, job: Job) -> str:
        """Return what the members of a pack share. Each dataset's wait only for its own data."""
        cell = job.wildcards.get("cell")
        dataset = self._plan.requests[cell].cell.dataset if cell else job.wildcards.dataset
        asked = {name: value for name, value in job.resources.items() if name not in _MAY_DIFFER}
        return repr([bool(cell), dataset, sorted(asked.items())])

    def _filled(self, jobs: list[Job]) -> list[_Pack]:
        """Put each job into the first pack with room. Those of like memory come together."""
        packs: list[_Pack] = []
        for job in sorted(jobs, key=lambda job: (-job.resources.get("mem_mb", 0), job.log[0])):
            minutes = job.resources.runtime
            if not (pack := next((p for p in packs if p.minutes + minutes <= self._minutes), None)):
                packs.append(pack := _Pack())
            pack.minutes += minutes
            pack.jobs.append(job)
        return packs


def _key(wildcards: Any) -> frozenset[Any]:
    return frozenset(wildcards.items())
