"""The arguments of the commands that work on files. Importing this loads nothing heavy."""

import argparse
from typing import Any

from mkscale.cli import arguments
from mkscale.cli.arguments import SOURCE, add_force, add_reading
from mkscale.study.units import duration_in_seconds, size_in_bytes

_INFO_EXAMPLES = """\
examples:
  mkscale info scans/
  mkscale info slices/ --shape 900,1024,1024 --threshold 100 --plot look.png
  mkscale info core.raw --shape 400,400,400 --dtype uint16 --tile 50,50,50 --outside 65535
  mkscale info modulus.model
"""
_RUNS = "a study's runs.csv, or any table with the columns samples, chunks, workers and seconds"
_ADVISE_EXAMPLES = """\
examples:
  mkscale advise results/runs.csv --samples 50000
  mkscale advise results/runs.csv --samples 50000 --deadline 2m --max-memory 64GB
  mkscale advise results/runs.csv --samples 50000 --workers 48 --stage predict --json
"""


def add_info(commands: Any) -> None:
    parser = commands.add_parser(
        "info",
        help="show what would be read from your files, or what a model was trained on",
        description="Show the samples, axes, spacing and phases that `fit` would read with these\n"
        "options, and the files it would pass over. For a model, show its training and scores.",
        epilog=_INFO_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("path", type=arguments.path, metavar="PATH", help=f"a model; or {SOURCE}")
    picture = "draw three slices, as .png, .pdf or .svg"
    parser.add_argument("-o", "--plot", type=arguments.path, metavar="FILE", help=picture)
    add_force(parser)
    add_reading(parser)


def add_trace(commands: Any) -> None:
    parser = commands.add_parser(
        "trace",
        help="say where a Dask computation's time went",
        description="Analyse what mkscale.trace(client) saved, or a cell's trace folder.",
    )
    add = parser.add_argument
    tasks = "with the columns key, kind, worker, resource, start, end and depends_on; or its folder"
    add("tasks", type=arguments.path, metavar="TASKS_CSV", help=tasks)
    add("--json", action="store_true", help="print JSON")
    add("--html", type=arguments.path, metavar="FILE", help="also draw it, in an interactive page")
    add("--beside", type=arguments.path, metavar="TASKS_CSV", help="a second run for that page")
    add("--chrome", type=arguments.path, metavar="FILE", help="also export it as JSON for Perfetto")
    add_force(parser)


def add_advise(commands: Any) -> None:
    parser = commands.add_parser(
        "advise",
        help="forecast time and memory, and say what to request",
        description="Fit a scaling model to measured runs, and choose the settings left open.\n"
        "The exit status is 1 if the runs cannot answer, or no setting meets the limits.",
        epilog=_ADVISE_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, count = parser.add_argument, {"type": arguments.count, "metavar": "N"}
    add("runs", type=arguments.path, metavar="RUNS_CSV", help=_RUNS)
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
    _add_where(group)


def add_compare(commands: Any) -> None:
    parser = commands.add_parser(
        "compare",
        help="find slow-downs and lost accuracy between two studies",
        description="Match the cells of two studies, and give each ratio of times an interval. "
        "The exit status is 1 if a cell is slower, less accurate or no longer finishes, and 2 "
        "for bad input.",
    )
    add = parser.add_argument
    add("old", type=arguments.path, metavar="OLD_RUNS_CSV", help=_RUNS)
    add("new", type=arguments.path, metavar="NEW_RUNS_CSV", help="likewise")
    least = "smaller changes are not flagged, however sure (default: %(default)s)"
    add("--threshold", type=arguments.per_cent, default=10, metavar="PER_CENT", help=least)
    _add_where(parser)
    add("--json", action="store_true", help="print JSON, with null for what cannot be known")


def _add_where(parser: Any) -> None:
    rows = "use only the rows with this value, such as layout=stored; can be repeated"
    parser.add_argument(
        "--where",
        type=arguments.condition,
        action="append",
        default=[],
        metavar="COLUMN=VALUE",
        help=rows,
    )
