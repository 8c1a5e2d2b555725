"""One run of a study: what happens before its jobs start, while they run, and after."""

import logging
import os
import subprocess
from pathlib import Path
from typing import Any

from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent

from mkscale.errors import InputError
from mkscale.schedulers.slurm import Slurm
from mkscale.snakemake_api import internals
from mkscale.snakemake_api.causes import full_disk, note_cause
from mkscale.snakemake_api.closing import closing_summary
from mkscale.snakemake_api.internals import Job
from mkscale.snakemake_api.interpreter import CONDA_VARIABLE
from mkscale.snakemake_api.invocation import Handover, Invocation
from mkscale.snakemake_api.reruns import UNSTAMPED, Reruns, kind_of, listed, ours
from mkscale.study.layout import Layout
from mkscale.study.locks import claim_results
from mkscale.study.stamps import Stamps

_DRAWING = ("aggregate", "plot", "task_graphs", "page")


class Run:
    def __init__(
        self, workflow: Any, invocation: Invocation, layout: Layout, handover: Handover
    ) -> None:
        self._workflow, self._invocation, self._layout = workflow, invocation, layout
        self._handover: Handover | None = handover
        self._reruns = Reruns(workflow, layout)
        self._jobs: dict[str, Job] = {}  # by their logs
        self._reasons: dict[Job, str] = {}
        self._group_outputs: list[str] = []
        self._interrupted = False
        internals.watch_log(self._notice)

    def prepare(self, jobs: list[Job]) -> None:
        """Called with the graph's jobs, before Snakemake decides which of them run."""
        jobs = ours(jobs, self._layout)
        self._jobs |= {str(job.log[0]): job for job in jobs}
        if self._handover and internals.runs_jobs(self._workflow):
            self._handover.write(alone=claim_results(self._layout))
            self._handover = None
            self._reach_slurm()
        judged = {job: self._reruns.judge(job) for job in jobs if kind_of(job) != "check_node"}
        self._reasons |= {job: listed(reasons) for job, reasons in judged.items() if reasons}
        # Tables that were built after a failure have no stamp, which is no news.
        news = [
            reason
            for job, reasons in judged.items()
            for reason in reasons
            if reason != UNSTAMPED or kind_of(job) not in _DRAWING
        ]
        if news:
            logger.warning(f"Some results are outdated: {listed(news)}.")

    def _reach_slurm(self) -> None:
        site = self._invocation.site
        if site and self._invocation.executor == "slurm" and not self._workflow.touch:
            if missing := Slurm(site).missing_commands():
                raise InputError(missing)
            internals.let_slurm_see_cancellations()
            if not Slurm(site).has_accounting():  # the plugin would never see a job end
                internals.follow_slurm_by_squeue(self._workflow)

    def _notice(self, record: logging.LogRecord) -> None:
        event, fields = getattr(record, "event", None), vars(record)
        job = self._jobs.get(str(next(iter(fields.get("log") or []), "")))
        if event == LogEvent.GROUP_ERROR:
            self._group_outputs = fields["aux_logs"]
        elif event == LogEvent.JOB_INFO and job:
            # Snakemake would print all of the params, before and after.
            if reason := self._reasons.get(job):
                fields["reason"] = reason
            if (
                self._invocation.site
                and internals.runs_jobs(self._workflow)
                and not self._workflow.touch
            ):
                Path(job.log[0]).unlink(missing_ok=True)  # a job that never starts would leave it
        elif event == LogEvent.JOB_ERROR and job:
            if problem := full_disk(self._layout.root):
                logger.error(f"Error: {problem}")
            elif not job.is_local:
                outputs = fields["log"][1:] or (self._group_outputs if job.group else [])
                note_cause(fields["rule_msg"] or "", Path(job.log[0]), list(map(Path, outputs)))
        elif str(record.msg).startswith(("Terminating processes on", "Will exit after")):
            self._interrupted = True  # Snakemake calls `onerror` then too

    def summarize(self) -> None:
        drawn = [job for job in self._jobs.values() if kind_of(job) in _DRAWING]
        if self._layout.summary.exists() and "aggregate" in map(kind_of, drawn):
            outputs = [Path(job.output[0]) for job in drawn]
            logger.warning(closing_summary(self._layout, [p for p in outputs if p.exists()]))

    def salvage(self) -> None:
        """After a failure, build the tables and figures from the records that exist."""
        left = ours(internals.unfinished_jobs(self._workflow), self._layout)
        tried = any(
            Path(path).exists()
            for job in self._jobs.values()
            if kind_of(job) in ("run_cell", "check_node")
            for path in (job.log[0], *job.output[1:])
        )
        if self._interrupted or not tried or "aggregate" not in map(kind_of, left):
            return
        logger.warning("A job failed. Building tables and figures from the cells that finished.")
        for job in (job for job in left if kind_of(job) in _DRAWING):
            is_ready = kind_of(job) != "plot" or all(map(os.path.exists, job.input))
            if is_ready and not self._run_now(job) and kind_of(job) == "aggregate":
                return
        self.summarize()

    def _run_now(self, job: Job) -> bool:
        Path(job.log[0]).parent.mkdir(parents=True, exist_ok=True)
        conda = {CONDA_VARIABLE: job.conda_env.address} if CONDA_VARIABLE in job.shellcmd else {}
        done = subprocess.run(["bash", "-c", job.shellcmd], env=os.environ | conda, check=False)
        Stamps(self._layout).remove(Path(job.output[0]))  # it was made from part of its inputs
        return done.returncode == 0
