"""`mkscale advise`."""

import json
import sys
from argparse import Namespace
from dataclasses import asdict, fields

from mkscale.errors import InputError
from mkscale.study.analysis import advice as wording
from mkscale.study.analysis.advice import Advice, Question, advice_for
from mkscale.study.analysis.columns import counted, setting_in_words
from mkscale.study.analysis.scaling import ScalingModel, series_settings
from mkscale.study.analysis.timings import narrowed, read_timings


def advise(given: Namespace) -> int:
    chosen = {name: getattr(given, name) for name in ("dataset", "stage", "engine", "device")}
    where = {name: value for name, value in chosen.items() if value} | dict(given.where)
    runs = read_timings(given.runs, where)
    if (timed := runs[runs["status"] == "ok"]).empty:
        raise InputError(f"{given.runs} has no such run with seconds and the status 'ok'.")
    shared = series_settings(timed)
    timed = narrowed(given.runs, timed, shared)
    model = ScalingModel(runs.merge(timed[shared].head(1)))
    question = Question(**{field.name: getattr(given, field.name) for field in fields(Question)})
    advice = advice_for(model, question)
    remarks = advice.notes + ["Run these cells next:"] * bool(advice.run_next)
    remarks += wording.next_cells(advice)
    if given.json:
        print(json.dumps(asdict(advice), indent=1))
    if advice.seconds is None:
        print("\n".join(remarks), file=sys.stderr)
        return 1
    if not given.json:
        print("\n\n".join(filter(None, [*_paragraphs(advice, question), "\n".join(remarks)])))
    return 0


def _paragraphs(advice: Advice, question: Question) -> list[str]:
    aim = "Cheapest in time" if question.deadline else "Fastest"
    rows = {
        "For": ", ".join(
            filter(None, [counted(advice.samples, "samples"), wording.subject(advice.settings)])
        ),
        "Setting" if question.chunks and question.workers else aim: setting_in_words(vars(advice)),
        **wording.forecast_rows(advice),
    }
    table = "\n".join(f"{label:<18}{text}" for label, text in rows.items())
    return [table, "\n".join(advice.slurm or []), "\n".join(advice.pbs or [])]
