"""One run of a study: its jobs as Snakemake finds them, and the events while they run."""

import csv
import logging
import os
import re
import shutil
import subprocess
import textwrap
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent

from mkscale.files import last_error, last_traceback, read_json, tail
from mkscale.study.axes import slug
from mkscale.study.layout import Layout, claim_results
from mkscale.study.provenance import Stamps
from mkscale.study.schedulers.base import limit_passed
from mkscale.study.schedulers.slurm import PREEMPTED_FOR_GOOD
from mkscale.study.snakemake_api import internals
from mkscale.study.snakemake_api.internals import Job
from mkscale.study.snakemake_api.invocation import CONDA_VARIABLE, Handover
from mkscale.study.snakemake_api.reruns import DRAWING, UNSTAMPED, Reruns, in_brief, kind_of, ours

# The few lines that end a run.


_WIDTH = 90
_CHANCE_R2, _CHANCE_HELD_OUT_R2 = 0.25, 0.5
_MISPAIRED = (
    "Not even the volume fraction predicts the targets of {}, so they may be mispaired with the "
    "samples. The log of the rule targets shows the first pairs."
)


def closing_summary(layout: Layout, made: Sequence[Path]) -> str:
    """`made` has the figures and the report that this run was asked for, and that exist."""
    with layout.summary.open(newline="", encoding="utf-8") as file:
        cells = list(csv.DictReader(file))
    counts = Counter(cell["status"] for cell in cells)
    timed = [cell for cell in cells if cell["status"] == "ok"]
    lines = [("Cells", ", ".join(f"{count} {status}" for status, count in counts.items()))]
    found, command = _conclusions(layout) if timed else ([], None)
    lines += found
    scored = [cell for cell in timed if cell["r2"]]
    lines += [("Warning", _MISPAIRED.format(name)) for name in _unpredictable(scored, layout)]
    flags = Counter(f"{cell['engine']}: {cell['flag']}" for cell in timed if cell["flag"])
    lines += [("Flagged", f"{count} × {flag}") for flag, count in flags.items()]
    failed = [cell for cell in cells if cell["status"] == "failed"]
    lines += [("Failed", f"{cell['cell']}: {cell['reason']}") for cell in failed[:5]]
    lines.append(("Tables", f"{layout.summary}, {layout.runs}"))
    if drawn := sum(path.parent == layout.figures for path in made):
        lines.append(("Figures", f"{layout.figures}/ ({drawn}, each as PNG and PDF)"))
    if layout.report in made:
        lines.append(("Report", str(layout.report)))
    if command:
        lines.append(("Next", f"{command} N"))
    return "\n".join(["", *(f"{label:<9} {text}" for label, text in lines), ""])


def _unpredictable(scored: list[dict[str, str]], layout: Layout) -> list[str]:
    """The datasets with measured targets that neither a model nor the volume fraction predicts."""
    good = {cell["dataset"] for cell in scored if float(cell["r2"]) >= _CHANCE_HELD_OUT_R2}
    files = {c["dataset"]: layout.targets(slug(c["dataset"])) for c in scored}
    return [
        dataset
        for dataset, file in files.items()
        if dataset not in good
        and file.exists()
        and read_json(file, "targets").get("volume_fraction_r2", 1) < _CHANCE_R2
    ]


def _conclusions(layout: Layout) -> tuple[list[tuple[str, str]], str]:
    """The report's first ones, and the command that advises on its first model."""
    from mkscale.csv_files import read_table
    from mkscale.study.analysis.advice import advise_command
    from mkscale.study.analysis.conclusions import conclusions  # It would slow every dry run.
    from mkscale.study.analysis.scaling import models_of

    summary, models = read_table(layout.summary), models_of(read_table(layout.runs))
    lines = []
    for topic, found in conclusions(summary, models).items():
        if first := next(found, None):
            details = textwrap.wrap(f"{first.evidence} {first.sureness}", _WIDTH)
            lines += [(topic, first.answer), *(("", line) for line in details)]
    timed = summary[summary["status"] == "ok"]
    settings = models[0].settings if models else timed.iloc[0].dropna().to_dict()
    return lines, advise_command(layout.runs, settings, summary)


# The end of a run: its summary, and after a failure the tables of what did finish.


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


# Why a job failed on a cluster, written to the end of its log, where users and the tables look.


_SLURM_ENDINGS = {
    "CANCELLED": "was cancelled",
    "NODE_FAIL": "lost a node",
    "BOOT_FAIL": "lost a node",
    "DEADLINE": "missed its deadline",
    PREEMPTED_FOR_GOOD: "was preempted, and not requeued. Run again, or add --retries",
}


def note_cause(message: str, log: Path, outputs: list[Path]) -> None:
    """`message` is the executor's, and `outputs` hold what the scheduler wrote."""
    cause = cause_of(message.partition("For further error")[0].strip(), log, outputs)
    if cause and cause != last_error(log):
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("a", encoding="utf-8") as file:
            print(f"Error: {cause}", file=file)


def cause_of(message: str, log: Path, outputs: list[Path]) -> str | None:
    """The scheduler's if it ended the job, or else the job's own."""
    slurm = re.match(r"SLURM-job '(\S+)' failed.*? status is: '(\w+)'", message)
    title = f"Slurm job {slurm[1]}" if slurm else "The job"
    is_ours = re.match(r"(PBS|Grid Engine|The) job ", message)
    if is_ours and "failed with exit status" not in message:
        return message
    if limit := limit_passed(" ".join([message, *map(tail, outputs)])):
        return f"{title} {limit}."
    if slurm and slurm[2] in _SLURM_ENDINGS:
        return f"{title} {_SLURM_ENDINGS[slurm[2]]}."
    # Snakemake drops the message of a group.
    if not message and any("DUE TO PREEMPTION" in tail(output) for output in outputs):
        return f"{title} {_SLURM_ENDINGS[PREEMPTED_FOR_GOOD]}."
    if refusal := re.match(
        r"SLURM sbatch failed. The error message was '(.*?)'\.\n", message, re.S
    ):
        return f"The job was refused: {' '.join(refusal[1].split())}."
    if own := next(filter(None, map(last_error, [log, *outputs])), None):
        return own
    if not (message or outputs):
        return None
    said = " ".join(message.split()) if message and not slurm else f"{title} failed."
    lines = (tail(log) or "".join(map(tail, outputs))).splitlines()
    return f"{said} Its last line: {lines[-1].strip()[:300]}" if lines else said


def full_disk(folder: Path) -> str | None:
    """A job cannot say so itself, since its log is on the same disk."""
    if folder.exists() and shutil.disk_usage(folder).free < 2**20:
        return f"{folder}: No space left on device. Free some, or change results_dir."
    return None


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
        summarize(list(self._jobs.values()), self._layout)

    def salvage(self) -> None:
        if not self._interrupted:
            salvage(self._workflow, list(self._jobs.values()), self._layout)
