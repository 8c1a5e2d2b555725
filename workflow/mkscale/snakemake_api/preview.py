"""From Snakemake's jobs to a scheduler's, and back.

A job runs its rule's command directly. Starting Snakemake on the node would plan the whole study
again, from a config that may have changed while the job waited.
"""

import shlex
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from snakemake.deployment.conda import Conda
from snakemake.logging import logger

from mkscale.config.site import Site
from mkscale.schedulers.check import node_check
from mkscale.schedulers.dispatcher import Dispatcher
from mkscale.schedulers.submission import Submission, order_for, scheduler_for
from mkscale.snakemake_api.interpreter import python_prefix
from mkscale.study.hashing import digest
from mkscale.study.layout import CACHE
from mkscale.study.plan import Plan

_LONGEST_NAME = 200  # PBS takes 230
_MOST_SCRIPTS = 500  # that a dry run writes; more would take long on a shared file system


class Queue:
    def __init__(self, workflow: Any, plan: Plan, site: Site, *, conda: bool) -> None:
        self._workflow, self._plan, self._site, self._conda = workflow, plan, site, conda
        self._scheduler = scheduler_for(site)
        self._prefix = python_prefix(conda=conda, python=site.python)
        # Studies in one folder have jobs of the same name.
        self._folder = CACHE / "jobs" / digest([site.name, str(plan.layout.root)])[:8]
        self._checks: dict[tuple[str, ...], Submission] = {}
        self._jobs: dict[str, Any] = {}
        self._ended: dict[Any, str | None] = {}
        self._summary = ""

    def open(self) -> None:
        if missing := self._scheduler.missing_commands():
            sys.exit(f"Error: {missing}")
        self._dispatcher = Dispatcher(self._scheduler, self._folder, logger.warning)

    def add(self, job: Any) -> None:
        submission = self._submission(job)
        if not self._dispatcher.was_sent_before(submission):  # or it may be writing its log
            self._workflow.async_run(job.prepare())
        self._jobs[submission.order.name] = job
        self._dispatcher.add(submission)

    def ended(self, jobs: Iterable[Any]) -> dict[Any, str | None]:
        """Those of `jobs` that have ended, each with its error or None."""
        try:
            outcomes = self._dispatcher.step()
        except Exception:  # Snakemake would stop without cancelling
            self.cancel()
            raise
        for outcome in outcomes:
            self._ended[self._jobs.pop(outcome.submission.order.name)] = outcome.error
        if self._jobs and (summary := self._dispatcher.summary()) != self._summary:
            self._summary = summary
            logger.info(summary, extra={"queue": summary})
        return {job: self._ended.pop(job) for job in jobs if job in self._ended}

    def cancel(self) -> None:
        self._dispatcher.cancel()

    def preview(self) -> str:
        """What a run would submit. The scripts are written, so that they can be read."""
        wanted = self._workflow.dag.needrun_jobs(exclude_finished=False)
        # In a dry run, every job calls itself local.
        heavy = {str(output) for output, job in self._plan.jobs.items() if job.demand}
        jobs = [self._submission(job) for job in wanted if heavy.intersection(job.output)]
        checks = [check for check in self._checks.values() if not check.passed_file.exists()]
        submissions = sorted([*checks, *jobs], key=lambda submission: submission.order.name)
        if not submissions:
            return f"Nothing would be sent to {self._scheduler.title}."
        example = next((s for s in submissions if s.check), submissions[-1])  # a cell, if any
        for submission in submissions if len(submissions) <= _MOST_SCRIPTS else [example]:
            submission.write_script()
        hours = sum(s.order.demand.core_hours for s in submissions)
        return "\n".join(
            [
                f"\nEach job's script is like this one, {example.script_file}:\n",
                *(f"    {line}" for line in example.script.splitlines()),
                f"\n{len(submissions)} jobs would be sent to {self._scheduler.title}, "
                f"asking for at most {hours:,.1f} core-hours:\n",
                *(shlex.join(submission.command) for submission in submissions),
            ]
        )

    def _submission(self, job: Any) -> Submission:
        planned = self._plan.job(Path(job.output[0]))
        assert planned.demand is not None  # cheap rules are local
        demand = self._site.fitted(planned.demand, job.rule.name, planned.cell, job.attempt)
        given = self._workflow.resource_settings.overwrite_resources.get(job.rule.name, {})
        if {"mem", "mem_mb", "mem_mib"}.intersection(given):  # by --set-resources
            demand = replace(demand, memory_mb=job.resources["mem_mb"])
        if "runtime" in given:
            demand = replace(demand, minutes=job.resources["runtime"])
        name = ".".join([job.rule.name, *job.wildcards])
        if len(name) > _LONGEST_NAME:
            name = f"{name[: _LONGEST_NAME - 17]}.{digest(name)}"
        prefix = self._prefix
        if self._conda:
            prefix = Conda().shellcmd(job.conda_env.address, prefix)
        check = None
        if cell := planned.cell:
            if (key := (cell.engine, cell.device, prefix)) not in self._checks:
                self._checks[key] = node_check(
                    self._scheduler, cell.engine, prefix, self._folder, gpu=bool(cell.gpus)
                )
            check = self._checks[key]
        order = order_for(self._site, name, job.rule.name, demand, planned.cell)
        threads = f"export OMP_NUM_THREADS={demand.cores} OPENBLAS_NUM_THREADS={demand.cores}"
        work = "\n".join([threads, prefix.removesuffix("; "), job.shellcmd])
        return Submission(self._scheduler, order, work, Path(job.log[0]), self._folder, check)
