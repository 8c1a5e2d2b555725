"""Brings Snakemake's view of what is outdated in line with the stamps.

Snakemake reruns a job whose params have changed, but it keeps its notes in .snakemake, which may
be lost or be of other results. The stamps lie with the results, so they decide.
"""

import json
import math
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from mkscale.errors import InputError
from mkscale.files import read_json
from mkscale.study.layout import Layout
from mkscale.study.provenance import Stamp, Stamps
from mkscale.study.snakemake_api import internals
from mkscale.study.snakemake_api.internals import Job
from mkscale.study.upgrade import upgraded_stamp

DRAWING = ("aggregate", "plot", "task_graphs", "page")
UNSTAMPED = "made by an earlier release, or without a stamp"
_MOST_NAMED = 3


def kind_of(rule: Any) -> str | None:
    """Which of our jobs a rule runs, whatever name a module has given it."""
    found = re.search(r"-m mkscale\.study\.jobs\.(\w+)", rule.shellcmd or "")
    return found[1] if found else None


def ours(jobs: Iterable[Job], layout: Layout) -> list[Job]:
    return [
        job for job in jobs if kind_of(job.rule) and Path(job.log[0]).is_relative_to(layout.root)
    ]


def heeds_changes(settings: Any) -> bool:
    """Whether --rerun-triggers lets a change of settings or code rerun a job."""
    return any(trigger.name == "PARAMS" for trigger in settings.rerun_triggers)


class Reruns:
    def __init__(self, workflow: Any, layout: Layout) -> None:
        self._workflow, self._stamps = workflow, Stamps(layout)

    def judge(self, job: Job) -> list[str]:
        """Returns why the job is outdated, and sees to it that it then runs."""
        workflow, output = self._workflow, Path(job.output[0])
        if not output.exists():
            return []
        settings, code = json.loads(job.params.settings), json.loads(job.params.code)
        stamp = self._stamps.read(output) or self._upgraded(job, settings, code)
        if stamp:
            changes = stamp.changed_settings(settings) + stamp.changed_code(code)
            remade = self._stamps.remade_inputs(stamp)
        else:
            changes, remade = [UNSTAMPED], []
        changes = [self._with_file(change, job) for change in changes]
        if workflow.touch:
            if changes or remade:
                self._accept(job, stamp, settings, code)
            return changes
        heeded = heeds_changes(workflow.dag_settings)
        reasons = [*(changes if heeded else []), *remade, *self._higher_timeout(job)]
        # Snakemake's notes are overruled only where they disagree with the stamp.
        would_rerun = heeded and internals.notes_differ(workflow, job)
        if reasons and not would_rerun:
            internals.force(workflow, job)
        if would_rerun and not reasons:
            internals.forget_notes(workflow, job)
        return reasons

    def _upgraded(self, job: Job, settings: Any, code: Any) -> Stamp | None:
        output, inputs = Path(job.output[0]), list(map(Path, job.input))
        stamp = upgraded_stamp(self._stamps, str(kind_of(job.rule)), output, inputs, settings, code)
        if stamp and internals.runs_jobs(self._workflow):
            self._stamps.write(output, stamp)
        elif stamp:
            self._stamps.assume(output, stamp)
        return stamp

    def _accept(self, job: Job, earlier: Stamp | None, settings: Any, code: Any) -> None:
        stamp = self._stamps.new(settings, code, map(Path, job.input))
        if earlier:
            # What was made from this output, on any site, is still made from it.
            inputs = {name: made for name, made in stamp.inputs.items() if name in earlier.inputs}
            stamp = replace(stamp, inputs=inputs, fingerprint=earlier.fingerprint)
        self._stamps.write(Path(job.output[0]), stamp)

    def _with_file(self, change: str, job: Job) -> str:
        if change != "content changed":
            return change.removeprefix("made_with.files.").removeprefix("made_with.")
        return f"the content of {in_brief(job.input.get('source') or job.input.table)} changed"

    def _higher_timeout(self, job: Job) -> list[str]:
        """A cell that ran out of time is tried again once it is given more."""
        if kind_of(job.rule) != "run_cell":
            return []
        try:
            record = read_json(Path(job.output[0]), "record")
        except InputError as error:
            return [str(error)]
        timeout = json.loads(job.params.options)["timeout"] or math.inf
        if record["status"] == "timeout" and timeout > record["timeout"]:
            return ["timeout is higher"]
        return []


def in_brief(items: Iterable[str]) -> str:
    first = list(dict.fromkeys(items))
    more = [f"and {len(first) - _MOST_NAMED} more"] if len(first) > _MOST_NAMED else []
    return "; ".join([*first[:_MOST_NAMED], *more])
