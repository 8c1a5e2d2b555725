"""`mkscale advise`: the workers, chunks and queue request for a number of samples."""

import json
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import asdict, fields
from typing import Any

from mkscale.cli import arguments
from mkscale.units import duration_in_seconds, size_in_bytes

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
    from mkscale.study.analysis.advice import Question, advice_for, advice_in_words, remarks
    from mkscale.study.analysis.scaling import ScalingModel
    from mkscale.study.analysis.timings import read_series

    chosen = {name: getattr(given, name) for name in ("dataset", "stage", "engine", "device")}
    where = {name: value for name, value in chosen.items() if value} | dict(given.where)
    question = Question(**{field.name: getattr(given, field.name) for field in fields(Question)})
    advice = advice_for(ScalingModel(read_series(given.runs, where)), question)
    if given.json:
        print(json.dumps(asdict(advice), indent=1))
    if advice.seconds is None:
        print(remarks(advice), file=sys.stderr)
        return 1
    if not given.json:
        aim = "Cheapest in time" if given.deadline else "Advised"
        rows = advice_in_words(advice, "Setting" if given.chunks and given.workers else aim)
        table = [f"{label:<18}{text}" for label, text in rows.items()]
        paragraphs = ["\n".join(lines or []) for lines in (table, advice.slurm, advice.pbs)]
        print(*filter(None, [*paragraphs, remarks(advice)]), sep="\n\n")
    return 0
