"""The end of a run: its summary, and after a failure the tables of what did finish."""

import os
import subprocess
from pathlib import Path
from typing import Any

from snakemake.logging import logger

from mkscale.snakemake_api import internals
from mkscale.snakemake_api.internals import Job
from mkscale.snakemake_api.interpreter import CONDA_VARIABLE
from mkscale.snakemake_api.last_lines import closing_summary
from mkscale.snakemake_api.reruns import DRAWING, kind_of, ours
from mkscale.study.layout import Layout
from mkscale.study.stamps import Stamps


def summarize(jobs: list[Job], layout: Layout) -> None:
    outputs = [Path(job.output[0]) for job in jobs if kind_of(job.rule) in DRAWING]
    if layout.summary in outputs and layout.summary.exists():
        logger.warning(closing_summary(layout, [path for path in outputs if path.exists()]))


def salvage(workflow: Any, jobs: list[Job], layout: Layout) -> None:
    """Snakemake builds nothing whose inputs have failed, so these commands are run here."""
    left = {job: kind_of(job.rule) for job in ours(internals.unfinished_jobs(workflow), layout)}
    cells = [job for job in jobs if kind_of(job.rule) in ("run_cell", "check_node")]
    tried = any(Path(path).exists() for job in cells for path in (*job.log, *job.output))
    if not tried or "aggregate" not in left.values():
        return
    logger.warning("A job failed. Building tables and figures from the cells that finished.")
    for job, kind in left.items():
        if kind not in DRAWING or (kind == "plot" and not all(map(os.path.exists, job.input))):
            continue
        if not _run_now(job, layout) and kind == "aggregate":
            return
    summarize(jobs, layout)


def _run_now(job: Job, layout: Layout) -> bool:
    Path(job.log[0]).parent.mkdir(parents=True, exist_ok=True)
    conda = {CONDA_VARIABLE: job.conda_env.address} if CONDA_VARIABLE in job.shellcmd else {}
    done = subprocess.run(["bash", "-c", job.shellcmd], env=os.environ | conda, check=False)
    Stamps(layout).remove(Path(job.output[0]))  # it was made from part of its inputs
    return done.returncode == 0
