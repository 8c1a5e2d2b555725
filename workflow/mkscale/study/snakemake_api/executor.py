"""The executor `mkscale`, which runs any workflow and knows nothing of studies."""

import asyncio
import os
import shlex
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from snakemake.logging import logger
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor

from mkscale.errors import InputError
from mkscale.study.schedulers.dispatcher import Dispatcher
from mkscale.study.schedulers.submission import SCHEDULERS, Submission, order_of
from mkscale.study.site import Site, read_site
from snakemake_executor_plugin_mkscale import STARTED_IN

_STEP_SECONDS = 0.5


def site_file(given: str | Path) -> Path:
    """Return the path that --mkscale-site gives, as seen from the working folder."""
    return Path(os.path.relpath(STARTED_IN / given))


def qsub_site(given: str | Path | None) -> Site:
    """Read the site that --mkscale-site names, and refuse one that this executor cannot serve."""
    if not given:
        raise InputError(
            "The executor mkscale needs a site. Use --profile with profiles/pbs or profiles/sge."
        )
    if (site := read_site(site_file(given))).scheduler == "slurm":
        raise InputError(
            f"{site_file(given)} is for Slurm. In the profile, replace `executor: mkscale` by the "
            "lines `executor: slurm` and `slurm-pass-command-as-script: true`."
        )
    return site


def tell_of_group(message: str) -> None:
    """Log why a group has failed. Snakemake drops an executor's message if it is on a group."""
    logger.error(message.partition("    sbatch call:")[0].strip(), extra={"of_group": message})


class QsubExecutor(RemoteExecutor):
    """An executor that sends each job to PBS or Grid Engine."""

    def __init__(self, workflow: Any, logger: Any) -> None:
        try:
            site = qsub_site(workflow.executor_settings.site)
        except InputError as error:
            raise WorkflowError(str(error)) from None
        self._scheduler = SCHEDULERS[site.scheduler](site)
        if missing := self._scheduler.missing_commands():
            raise WorkflowError(missing)
        if workflow.remote_execution_settings.immediate_submit:
            raise WorkflowError(
                "The executor mkscale cannot send all jobs at once. Drop that option."
            )
        interval = workflow.remote_execution_settings.seconds_between_status_checks
        self._dispatcher = Dispatcher(self._scheduler, interval, logger.warning)
        self._errors: dict[str, str | None] = {}  # of the jobs that have ended, by token
        self._summary = ""
        super().__init__(workflow, logger)

    def run_job(self, job: Any) -> None:
        submission = Submission.of(job, self._scheduler, self._command(job))
        self._dispatcher.add(submission)
        self.report_job_submission(SubmittedJobInfo(job, aux={"submission": submission}))

    def _command(self, job: Any) -> str:
        python = self.get_python_executable()
        before, _, arguments = self.format_job_exec(job).partition(f"{python} -m snakemake ")
        # Snakemake puts some paths in double quotes, where the shell would expand a $.
        words = [python, "-m", "snakemake", *shlex.split(arguments)]
        # PBS need not confine a job, and a group's members would spread over the whole node.
        cores = order_of(job, self._scheduler.site).cores
        words[words.index("--cores") + 1] = str(cores)
        return before + shlex.join(words)

    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        try:
            outcomes = self._dispatcher.step()
        except Exception:  # Snakemake would stop without cancelling
            self._dispatcher.cancel()
            raise
        self._errors |= {outcome.submission.token: outcome.error for outcome in outcomes}
        for active in active_jobs:
            submission = active.aux["submission"]
            if submission.token not in self._errors:
                yield active
            elif error := self._errors.pop(submission.token):
                if active.job.is_group():
                    tell_of_group(error)
                self.report_job_error(active, f"{error} ", aux_logs=[str(submission.output_file)])
            else:
                for path in (submission.script_file, submission.output_file):
                    path.unlink(missing_ok=True)
                self.report_job_success(active)
        if active_jobs and (summary := self._dispatcher.summary()) != self._summary:
            self._summary = summary
            self.logger.info(summary, extra={"queue": summary})

    def cancel_jobs(self, active_jobs: list[Any]) -> None:
        self._dispatcher.cancel()  # that list is empty while a status check is under way

    async def sleep(self) -> None:
        await asyncio.sleep(_STEP_SECONDS)
