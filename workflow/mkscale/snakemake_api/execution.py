"""One run of a study: its jobs as Snakemake finds them, and the events while they run."""

import logging
from pathlib import Path
from typing import Any

from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent

from mkscale.logs import last_error, last_traceback
from mkscale.snakemake_api import ending, internals
from mkscale.snakemake_api.causes import full_disk, note_cause
from mkscale.snakemake_api.internals import Job
from mkscale.snakemake_api.invocation import Handover
from mkscale.snakemake_api.reruns import DRAWING, UNSTAMPED, Reruns, in_brief, kind_of, ours
from mkscale.study.layout import Layout
from mkscale.study.locks import claim_results


class Run:
    def __init__(self, workflow: Any, layout: Layout, handover: Handover) -> None:
        self._workflow, self._layout = workflow, layout
        self._handover: Handover | None = handover
        self._reruns = Reruns(workflow, layout)
        self._jobs: dict[str, Job] = {}  # by their logs
        self._reasons: dict[Job, str] = {}
        self._group_outputs: list[str] = []
        self._shown: set[str] = set()
        self._interrupted = False
        internals.watch_log(self._notice)

    def prepare(self, jobs: list[Job]) -> None:
        """Called with the graph's jobs, before Snakemake decides which of them run."""
        jobs = ours(jobs, self._layout)
        self._jobs |= {str(job.log[0]): job for job in jobs}
        if self._handover and internals.runs_jobs(self._workflow):
            outputs = (Path(output) for job in jobs for output in job.output)
            self._handover.write(alone=claim_results(self._layout, outputs))
            self._handover = None
        judged = {job: self._reruns.judge(job) for job in jobs if kind_of(job.rule) != "check_node"}
        self._reasons |= {job: in_brief(reasons) for job, reasons in judged.items() if reasons}
        # Tables that were built after a failure have no stamp, which is no news.
        news = [
            reason
            for job, reasons in judged.items()
            for reason in reasons
            if reason != UNSTAMPED or kind_of(job.rule) not in DRAWING
        ]
        if news:
            said = (
                "--touch accepts these changes"
                if self._workflow.touch
                else "Some results are outdated"
            )
            logger.warning(f"{said}: {in_brief(news)}.")

    def _notice(self, record: logging.LogRecord) -> None:
        event, fields = getattr(record, "event", None), vars(record)
        job = self._jobs.get(str(next(iter(fields.get("log") or []), "")))
        if event == LogEvent.GROUP_ERROR:
            self._group_outputs = fields["aux_logs"]
        elif event == LogEvent.JOB_INFO and job:
            # Snakemake would print all of the params, before and after.
            if reason := self._reasons.get(job):
                fields["reason"] = reason
            if internals.sends_jobs(self._workflow):
                Path(job.log[0]).unlink(missing_ok=True)  # a job that never starts would leave it
        elif event == LogEvent.JOB_ERROR and job:
            if problem := full_disk(self._layout.root):
                logger.error(f"Error: {problem}")
            elif not job.is_local:
                outputs = fields["log"][1:] or (self._group_outputs if job.group else [])
                note_cause(fields["rule_msg"] or "", Path(job.log[0]), list(map(Path, outputs)))
            self._show_engine_fault(job)
        elif str(record.msg).startswith(("Terminating processes on", "Will exit after")):
            self._interrupted = True  # Snakemake calls `onerror` then too

    def _show_engine_fault(self, job: Job) -> None:
        """Snakemake only names the log, where a user would have to look for their own mistake."""
        log = Path(job.log[0])
        is_check = kind_of(job.rule) == "check_node" and "--engine=" in job.params.options
        traceback, error = last_traceback(log), last_error(log)
        said = "\n".join(filter(None, [traceback, f"Error: {error}"]))
        if (traceback or (is_check and error)) and said not in self._shown:
            self._shown.add(said)
            logger.error(said, extra={"shown_log": str(log)})

    def summarize(self) -> None:
        ending.summarize(list(self._jobs.values()), self._layout)

    def salvage(self) -> None:
        if not self._interrupted:
            ending.salvage(self._workflow, list(self._jobs.values()), self._layout)
