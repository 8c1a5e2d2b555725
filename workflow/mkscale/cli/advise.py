"""`mkscale advise`."""

import json
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import asdict, fields
from typing import Any

from mkscale.cli import arguments
from mkscale.errors import InputError
from mkscale.study.analysis import advice as wording
from mkscale.study.analysis.advice import Advice, Question, advice_for
from mkscale.study.analysis.columns import counted, setting_in_words
from mkscale.study.analysis.scaling import ScalingModel, series_settings
from mkscale.study.analysis.timings import narrowed, read_timings
from mkscale.study.units import duration_in_seconds, size_in_bytes

DESCRIPTION = """\
Fit a scaling model to measured runs, and choose the settings left open.
The exit status is 1 if the runs cannot answer, or no setting meets the limits."""
EXAMPLES = """\
examples:
  mkscale advise results/runs.csv --samples 50000
  mkscale advise results/runs.csv --samples 50000 --deadline 2m --max-memory 64GB
  mkscale advise results/runs.csv --samples 50000 --workers 48 --stage predict --json
"""


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    count: dict[str, Any] = {"type": arguments.count, "metavar": "N"}
    add("runs", type=arguments.path, metavar="RUNS_CSV", help=arguments.RUNS)
    add("--samples", **count, required=True, help="the size to forecast")
    add("--chunks", **count, help="default: the best")
    add("--workers", **count, help="default: the best of the range that was measured")
    add("--json", action="store_true", help="print JSON, with null for what cannot be known")
    add = parser.add_argument_group("limits").add_argument
    cheapest = "such as 90s or 2h; chooses the fewest core-hours, not the least time"
    add("--deadline", type=arguments.in_units(duration_in_seconds), metavar="TIME", help=cheapest)
    add("--max-cores", **count, help="of all nodes together")
    memory = arguments.in_units(size_in_bytes)
    add("--max-memory", type=memory, metavar="SIZE", help="likewise, as in 64GB")
    add("--cores-per-node", **count, help="more workers than fit on a node are spread over several")
    group = parser.add_argument_group("which runs, where the table has several kinds")
    for name, default in {"stage": "fit", "engine": "spectral", "device": "cpu"}.items():
        group.add_argument(f"--{name}", help=f"default: {default}")
    group.add_argument("--dataset")
    arguments.add_where(group)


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
