"""One run of a study: holding its results against their stamps, its failures, and its end.

Snakemake decides what runs, from the params that it has noted in .snakemake. A run adds the few
jobs that no param can show to be due, and stops where those notes would let an old result stand.
"""

import atexit
import csv
import json
import logging
import math
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import textwrap
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from snakemake.io import IOFile
from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent

from mkscale.errors import InputError
from mkscale.files import last_error, last_traceback, read_json, tail
from mkscale.study.cells import slug
from mkscale.study.layout import Layout, claim_results, restore_spares
from mkscale.study.plan import Plan
from mkscale.study.provenance import Stamps
from mkscale.study.recipes import Recipe
from mkscale.study.records import read_record, read_study
from mkscale.study.schedulers.base import limit_passed
from mkscale.study.schedulers.slurm import PREEMPTED_FOR_GOOD
from mkscale.study.snakemake_api.invocation import (
    CONDA_VARIABLE,
    Handover,
    given_arguments,
    is_lenient,
)

Job: TypeAlias = Any  # of Snakemake

PACKED = ("run_cell", "rechunk", "reference")  # the kinds of job that a site may pack
_DRAWING = ("aggregate", "plot", "page")
_UNSTAMPED = "made by an earlier release, or without a stamp"
_UNCHECKED = (
    "Error: The results may be outdated: mkscale checks them when Snakemake logs its decision, and "
    "nothing was logged. Leave its logger at the level INFO, or install Snakemake 9.27."
)
_MOST_NAMED = 3
_WIDTH = 90
_SLURM_STATES = {
    "CANCELLED": "was cancelled",
    "NODE_FAIL": "lost a node",
    "BOOT_FAIL": "lost a node",
    "DEADLINE": "missed its deadline",
    PREEMPTED_FOR_GOOD: "was preempted, and not requeued. Run again, or add --retries",
}


def kind_of(rule: Any) -> str | None:
    """Return which module of study/jobs/ a rule runs, under any name. A user's rule runs none."""
    return rule.params.get("mkscale_job")


def is_ours(job: Job, layout: Layout) -> bool:
    """Return whether a job is of the study in `layout`, since a workflow may hold several."""
    return bool(kind_of(job.rule)) and Path(job.log[0]).is_relative_to(layout.root)


def watch_log(watcher: Callable[[logging.LogRecord], None]) -> None:
    """Show each record of Snakemake's log to `watcher` first, which may mark it as `withdrawn`."""

    def watch(record: logging.LogRecord) -> bool:
        watcher(record)
        return "withdrawn" not in vars(record)

    logger.addFilter(watch)


class Once:
    """A call that is made when Snakemake first logs anything while `is_ready()` holds.

    Its own handlers would not do: it calls none of a module, nor in a dry run or an idle one.
    """

    def __init__(self, is_ready: Callable[[], bool], call: Callable[[], None]) -> None:
        self._is_ready, self._waiting, self._thread = is_ready, [call], threading.get_ident()
        watch_log(lambda record: self.call_if_due())

    def call_if_due(self) -> None:
        if self._waiting and threading.get_ident() == self._thread and self._is_ready():
            self._waiting.pop()()

    def fail_if_missed(self) -> None:
        """Turn the exit into a failure if Snakemake never logged, so that nothing was checked."""
        if self._waiting and self._is_ready():
            print(_UNCHECKED, file=sys.stderr, flush=True)
            os._exit(1)


def on_interrupt(call: Callable[[], object]) -> None:
    """Call `call` on Ctrl-C or SIGTERM, before Snakemake deals with the signal."""

    def handle(previous: Callable[..., None], *arguments: Any) -> None:
        call()
        previous(*arguments)

    is_main = threading.current_thread() is threading.main_thread()
    for number in (signal.SIGINT, signal.SIGTERM):
        if is_main and callable(previous := signal.getsignal(number)):
            signal.signal(number, partial(handle, previous))


class Run:
    """A run of one study, in the process that the user started."""

    def __init__(self, workflow: Any, plan: Plan, handover: Handover) -> None:
        self._workflow, self._plan, self.handover = workflow, plan, handover
        self._layout, self._stamps = plan.layout, Stamps(plan.layout)
        self._jobs: dict[str, Job] = {}  # by their logs, with inputs first
        self._graph_size = 0
        self._reasons: dict[Path, list[str]] = {}  # why each output is outdated
        self._group_outputs: list[str] = []
        self._group_message = ""
        self._explained: set[str] = set()  # Snakemake repeats each failure at the end.
        self._shown: set[str] = set()
        self._interrupted = threading.Event()

    def add_due_jobs(self, drawings: Mapping[Path, Recipe]) -> None:
        """Tell Snakemake of the outputs that are due although their params may be the same."""
        if self._workflow.touch:
            return
        # Snakemake sees nothing if an input was made again with the same bytes, as a header is.
        for output in self._layout.derived():
            if (stamp := self._stamps.read(output)) and (made := self._stamps.remade_inputs(stamp)):
                self._reasons[output] = made
        for cell in self._plan.cells:
            if reason := self._reason_to_retry(cell):
                self._reasons[self._layout.record(cell)] = [reason]
        # Tables and figures cost little, and Snakemake knows nothing of those that `salvage` made.
        due, lenient = list(self._reasons), is_lenient(self._workflow.dag_settings)
        for output, recipe in drawings.items():
            if self._changes(output, recipe) and not (lenient and self._stamps.read(output)):
                due.append(output)
        if self._tables_have_replaced_records():
            due.append(self._layout.summary)
        self._workflow.dag.forcefiles.update(map(str, due))

    def _reason_to_retry(self, cell: str) -> str | None:
        if not (path := self._layout.record(cell)).exists():
            return None
        try:
            record = read_record(path)
        except InputError as error:
            return str(error)
        timeout = self._plan.requests[cell].timeout or math.inf
        is_higher = record["status"] == "timeout" and timeout > record["timeout"]
        return "timeout is higher" if is_higher else None

    def _tables_have_replaced_records(self) -> bool:
        # Snakemake goes by the files' dates, which a copy of the results does not keep.
        with suppress(InputError):
            for entry in read_study(self._layout.study)["cells"]:
                used, path = entry["fingerprint"], self._layout.record(entry["cell"])
                if used and path.exists() and read_record(path)["fingerprint"] != used:
                    return True
        return False

    def _changes(self, output: Path, recipe: Recipe) -> list[str]:
        """Say how an output differs from what its recipe would make.

        One that was deleted still counts by its stamp, since what was made from it may remain.
        """
        if stamp := self._stamps.read(output):
            return stamp.changes(recipe.settings, recipe.code)
        return [_UNSTAMPED] if output.exists() else []

    def overlook(self, inputs: Iterable[str | Path], output: Path, recipe: Recipe) -> None:
        """Keep a current output from running again only because these inputs have other names."""
        notes, file = self._workflow.persistence, IOFile(str(output))
        if not (noted := notes.input(file)) or not (stamp := self._stamps.read(output)):
            return
        expected = {*map(Path, inputs), *(self._layout.root / name for name in stamp.inputs)}
        if set(map(Path, noted)) != expected and not self._changes(output, recipe):
            notes.cleanup_metadata(file)  # as --cleanup-metadata does; `_judge` notes it afresh

    def start(self) -> None:
        """Claim the results and review them, once Snakemake has decided what runs."""
        if not self._workflow.dryrun:
            jobs = [job for job in self._workflow.dag.jobs if is_ours(job, self._layout)]
            outputs = (Path(output) for job in jobs for output in job.output)
            self.handover.write(alone=claim_results(self._layout, outputs))
        self._review()
        if not self._workflow.dryrun:
            for job in self._due_in_packs():  # A spare of an earlier run must not stand in for it.
                shutil.rmtree(self._layout.spares(Path(job.output[0])), ignore_errors=True)
            atexit.register(self._restore_spares)
        watch_log(self._notice)
        on_interrupt(self._interrupted.set)  # Snakemake calls `onerror` then too.

    def _due_in_packs(self) -> list[Job]:
        jobs = (job for job in self._jobs.values() if kind_of(job.rule) in PACKED)
        return [job for job in jobs if self._workflow.dag.needrun(job)]

    def _restore_spares(self) -> None:
        """Put back the outputs that Snakemake has removed for the failure of their pack."""
        for job in self._due_in_packs():
            restore_spares(self._layout, list(map(Path, job.output)))

    def _review(self) -> None:
        """Hold each job that is new in the graph against its stamp. A checkpoint may add some."""
        workflow, dag = self._workflow, self._workflow.dag
        if len(dag.jobs) == self._graph_size:
            return
        self._graph_size = len(dag.jobs)
        ours = [job for level in dag.toposorted() for job in level if is_ours(job, self._layout)]
        new = [job for job in ours if job.log[0] not in self._jobs]
        self._jobs |= {str(job.log[0]): job for job in new}
        outdated = {job: reasons for job in new if (reasons := self._judge(job))}
        allowed = workflow.dag_settings.allowed_rules or {job.rule.name for job in outdated}
        kept = [job for job in outdated if not dag.needrun(job) and job.rule.name in allowed]
        if kept and not workflow.touch:
            self._refuse(kept)
        if not (outdated or workflow.touch) and any(map(self._is_only_redated, new)):
            self._stop(
                f"The results in {self._layout.root} are current, but a copy has changed their "
                "dates, so Snakemake would make them again. To keep them, run once with --touch. "
                "To replace them, add --forceall."
            )
        news = [reason for reasons in outdated.values() for reason in reasons]
        if news and workflow.touch:
            logger.warning(f"--touch accepts these changes: {_in_brief(news)}.")
        elif news:
            logger.warning(f"Some results are outdated: {_in_brief(news)}.")

    def _judge(self, job: Job) -> list[str]:
        """Return the reasons why a job's output is outdated, and accept them under --touch."""
        workflow, output = self._workflow, Path(job.output[0])
        if kind_of(job.rule) == "check_node" or not (output.exists() or self._stamps.read(output)):
            return []
        recipe = Recipe(json.loads(job.params.settings), json.loads(job.params.code))
        changes = [_reworded(change, job) for change in self._changes(output, recipe)]
        if kind_of(job.rule) in _DRAWING and changes == [_UNSTAMPED]:
            return []  # It is drawn again anyway, so that is no news and nothing to accept.
        if workflow.touch:
            self._accept(job, recipe)
        is_current = workflow.touch or not (changes or workflow.dag.needrun(job))
        if is_current and output.exists() and not workflow.persistence.has_metadata(job):
            workflow.async_run(workflow.persistence.finished(job))  # so that it sees a change
        if changes and (workflow.touch or not is_lenient(workflow.dag_settings)):
            self._reasons[output] = [*changes, *self._reasons.get(output, [])]
        return self._reasons.get(output, [])

    def _is_only_redated(self, job: Job) -> bool:
        """Return whether a job that Snakemake has no notes on is due only for its inputs' dates."""
        workflow = self._workflow
        if kind_of(job.rule) in _DRAWING or not self._stamps.read(Path(job.output[0])):
            return False
        reason = workflow.dag.reason(job)
        is_due_anyway = reason.forced or reason.missing_output or reason.updated_input_run
        is_dated = reason.updated_input and not is_due_anyway
        return bool(is_dated) and not workflow.persistence.has_metadata(job)

    def _accept(self, job: Job, recipe: Recipe) -> None:
        """Stamp an output as if it had been made just now."""
        output = Path(job.output[0])
        stamp = self._stamps.new(recipe.settings, recipe.code, map(Path, job.input))
        if earlier := self._stamps.read(output):
            # What was made from this output, on any site, is still made from it.
            inputs = {name: made for name, made in stamp.inputs.items() if name in earlier.inputs}
            stamp = replace(stamp, inputs=inputs, fingerprint=earlier.fingerprint)
        if stamp != earlier:
            self._stamps.write(output, stamp)

    def _refuse(self, outdated: list[Job]) -> None:
        """End the run with the command that redoes these jobs, which Snakemake takes as done."""
        dag, outputs = self._workflow.dag, {job.output[0] for job in outdated}
        current = {job.rule for job in set(self._jobs.values()) - {*outdated, *dag.needrun_jobs()}}
        first = [job for job in outdated if outputs.isdisjoint(job.input)]  # The others follow.
        forced = {job.output[0] if job.rule in current else job.rule.name for job in first}
        forced |= set(self._workflow.dag_settings.forcerun)
        command = _command_that_forces(sorted(map(str, forced)))
        reasons = _in_brief(why for job in first for why in self._reasons[Path(job.output[0])])
        self._stop(
            f"Some results are outdated ({reasons}), but Snakemake would keep them, since "
            "its notes in .snakemake are lost or are of other results. If the change is harmless, "
            f"run once with --touch. To make them again, run:\n{command}"
        )

    def _stop(self, problem: str) -> None:
        print(f"Error: {problem}", file=sys.stderr)  # which --quiet does not hide
        self._interrupted.set()  # so that nothing is salvaged
        sys.exit(1)

    def _notice(self, record: logging.LogRecord) -> None:
        event, fields = getattr(record, "event", None), vars(record)
        if event == LogEvent.JOB_INFO:
            self._review()
        job = self._jobs.get(str(next(iter(fields.get("log") or []), "")))
        if "of_group" in fields:
            self._group_message = fields["of_group"]
        elif event == LogEvent.GROUP_ERROR:
            self._group_outputs = fields["aux_logs"]
        elif event == LogEvent.JOB_INFO and job:
            self._explained.discard(str(job.log[0]))
            # Snakemake would print all of the params, before and after.
            if reasons := self._reasons.get(Path(job.output[0])):
                fields["reason"] = _in_brief(reasons)
            if self._workflow.non_local_exec:
                Path(job.log[0]).unlink(missing_ok=True)  # a job that never starts would leave it
        elif event == LogEvent.JOB_ERROR and job:
            if self._layout.has_spare(Path(job.output[0])):  # Only its pack has failed.
                fields["withdrawn"] = True
            elif str(job.log[0]) not in self._explained:
                message = self._group_message if job.group else fields["rule_msg"]
                self._explained.add(str(job.log[0]))
                self._explain_failure(job, message or "", fields["log"][1:])

    def _explain_failure(self, job: Job, message: str, outputs: list[str]) -> None:
        log, root = Path(job.log[0]), self._layout.root
        # A job cannot tell of a full disk itself, since its log is on the same one.
        if root.exists() and shutil.disk_usage(root).free < 2**20:
            logger.error(
                f"Error: {root}: No space left on device. Free some, or change results_dir."
            )
        elif not job.is_local:
            outputs = outputs or (self._group_outputs if job.group else [])
            log_failure_reason(message, log, list(map(Path, outputs)))
        # Snakemake only names the log, where a user would have to look for their engine's fault.
        is_check = kind_of(job.rule) == "check_node" and "--engine=" in job.params.options
        traceback, error = last_traceback(log), last_error(log)
        said = "\n".join(filter(None, [traceback, f"Error: {error}"]))
        if (traceback or (is_check and error)) and said not in self._shown:
            self._shown.add(said)
            logger.error(said, extra={"shown_log": str(log)})

    def salvage(self) -> None:
        """Build tables and figures after a failure, which Snakemake would leave unbuilt."""
        self._restore_spares()
        jobs, due = self._jobs.values(), set(self._workflow.dag.needrun_jobs())
        left = {job: kind_of(job.rule) for job in jobs if job in due}
        cells = [job for job in jobs if kind_of(job.rule) in ("run_cell", "check_node")]
        tried = any(Path(path).exists() for job in cells for path in (*job.log, *job.output))
        if self._interrupted.is_set() or not tried or "aggregate" not in left.values():
            return
        logger.warning("A job failed. Building tables and figures from the cells that finished.")
        for job, kind in left.items():
            if kind not in _DRAWING or (kind == "plot" and not all(map(os.path.exists, job.input))):
                continue
            Path(job.log[0]).parent.mkdir(parents=True, exist_ok=True)
            conda = (
                {CONDA_VARIABLE: job.conda_env.address} if CONDA_VARIABLE in job.shellcmd else {}
            )
            done = subprocess.run(["bash", "-c", job.shellcmd], env=os.environ | conda, check=False)
            self._stamps.remove(Path(job.output[0]))  # It was made from part of its inputs.
            if done.returncode and kind == "aggregate":
                return
        self.summarize()

    def summarize(self) -> None:
        """Print the closing summary, if the tables were among the targets."""
        self._review()
        drawn = [job for job in self._jobs.values() if kind_of(job.rule) in _DRAWING]
        made = [path for job in drawn if (path := Path(job.output[0])).exists()]
        # Tables without a stamp that --touch has left may be of an earlier release.
        is_old = self._workflow.touch and not self._stamps.read(self._layout.summary)
        if self._layout.summary in made and not is_old:
            logger.warning(closing_summary(self._layout, made))


def _command_that_forces(names: list[str]) -> str:
    """Return what the user typed, with --forcerun for these rules and files."""
    if not given_arguments():  # A program calls Snakemake's API, and may take no such option.
        return f"the same program, with DAGSettings(forcerun={names})"
    # A script was typed without the interpreter that runs it.
    is_script = any(os.access(word, os.X_OK) for word in sys.orig_argv[1:2])
    typed = sys.orig_argv[1:] if is_script else sys.orig_argv
    end = typed.index("--") if "--" in typed else len(typed)
    return shlex.join([*typed[:end], "--forcerun", *names, *typed[end:]])


def _reworded(change: str, job: Job) -> str:
    """Name the user's file that a changed hash stands for."""
    if change != "content changed":
        return change.removeprefix("made_with.files.").removeprefix("made_with.")
    return f"the content of {_in_brief(job.input.get('source') or job.input.table)} changed"


def _in_brief(items: Iterable[str]) -> str:
    named = list(dict.fromkeys(items))
    if len(named) > _MOST_NAMED:
        named[_MOST_NAMED:] = [f"and {len(named) - _MOST_NAMED} more"]
    return "; ".join(named)


def log_failure_reason(message: str, log: Path, outputs: list[Path]) -> None:
    """End a failed job's log with the reason, where users and the tables look for it.

    `message` is the executor's, and `outputs` hold what the scheduler wrote.
    """
    reason = _failure_reason(message.partition("For further error")[0].strip(), log, outputs)
    if reason and reason != last_error(log):
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("a", encoding="utf-8") as file:
            print(f"Error: {reason}", file=file)


def _failure_reason(message: str, log: Path, outputs: list[Path]) -> str | None:
    """Return the scheduler's reason if it ended the job, or else the job's own."""
    slurm = re.match(r"SLURM-job '(\S+)' failed.*? status is: '(\w+)'", message)
    title = f"Slurm job {slurm[1]}" if slurm else "The job"
    is_ours = re.match(r"(PBS|Grid Engine|The) job ", message)
    if is_ours and "failed with exit status" not in message:
        return message
    if limit := limit_passed(" ".join([message, *map(tail, outputs)])):
        return f"{title} {limit}."
    if slurm and slurm[2] in _SLURM_STATES:
        return f"{title} {_SLURM_STATES[slurm[2]]}."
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


def closing_summary(layout: Layout, made: Sequence[Path]) -> str:
    """Return the few lines that end a run, which has `made` these figures and this report."""
    with layout.summary.open(newline="", encoding="utf-8") as file:
        cells = list(csv.DictReader(file))
    counts = Counter(cell["status"] for cell in cells)
    timed = [cell for cell in cells if cell["status"] == "ok"]
    lines = [("Cells", ", ".join(f"{count} {status}" for status, count in counts.items()))]
    found, command = _conclusions(layout) if timed else ([], None)
    lines += found
    scored = [cell for cell in timed if cell["r2"]]
    lines += [("Warning", text) for text in _mispairing(scored, layout)]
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


def _mispairing(scored: list[dict[str, str]], layout: Layout) -> Iterator[str]:
    """Warn of each dataset whose measured targets neither a model nor the fractions predict."""
    from mkscale.model.doubts import MISPAIRED, may_be_mispaired  # which imports NumPy

    for dataset in dict.fromkeys(cell["dataset"] for cell in scored):
        best = max(float(cell["r2"]) for cell in scored if cell["dataset"] == dataset)
        file = layout.targets(slug(dataset))
        targets = read_json(file, "targets") if file.exists() else {}
        baseline = targets.get("volume_fraction_r2")
        if baseline is not None and may_be_mispaired(max(baseline, best), len(targets["values"])):
            doubt = MISPAIRED.format(f"the targets of {dataset}")
            yield f"{doubt} The log of the rule targets shows the first pairs."


def _conclusions(layout: Layout) -> tuple[list[tuple[str, str]], str]:
    """Return the report's first conclusions, and the command that advises on its first model."""
    from mkscale.csv_files import read_table
    from mkscale.study.analysis.advice import advise_command
    from mkscale.study.analysis.conclusions import conclusions  # It would slow every dry run.
    from mkscale.study.analysis.scaling import models_of
    from mkscale.study.analysis.timings import read_results

    summary, models = read_results(layout.summary), models_of(read_table(layout.runs))
    lines = []
    for topic, found in conclusions(summary, models).items():
        if first := next(found, None):
            details = textwrap.wrap(f"{first.evidence} {first.sureness}", _WIDTH)
            lines += [(topic, first.answer), *(("", line) for line in details)]
    timed = summary[summary["status"] == "ok"]
    settings = models[0].settings if models else timed.iloc[0].dropna().to_dict()
    return lines, advise_command(layout.runs, settings, summary)
