"""`mkscale compare`: the ratios of two studies' times, cell by cell."""

import json
from argparse import ArgumentParser, Namespace
from statistics import geometric_mean
from typing import TYPE_CHECKING

from mkscale.cli import arguments

if TYPE_CHECKING:
    from mkscale.study.analysis.comparison import Comparison

DESCRIPTION = """\
Match the cells of two studies, and give each ratio of times an interval.
The exit status is 1 if a cell is slower, less accurate or no longer finishes, and 2
for bad input."""
# Each column's title and format in the printed table.
_NUMBERS = {
    "seconds_old": ("old s", "{:.4g}"),
    "seconds_new": ("new s", "{:.4g}"),
    "ratio": ("new/old", "{:.2f}"),
    "ratio_low": ("low", "{:.2f}"),
    "ratio_high": ("high", "{:.2f}"),
    "memory_ratio": ("memory", "{:.2f}"),
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("old", type=arguments.path, metavar="OLD_RUNS_CSV", help=arguments.RUNS)
    add("new", type=arguments.path, metavar="NEW_RUNS_CSV", help="likewise")
    least = "smaller changes are not flagged, however sure (default: %(default)s)"
    add("--threshold", type=arguments.per_cent, default=10, metavar="PER_CENT", help=least)
    arguments.add_where(parser)
    add("--json", action="store_true", help="print JSON, with null for what cannot be known")


def compare(given: Namespace) -> int:
    from mkscale.study.analysis.comparison import compare_tables

    found = compare_tables(given.old, given.new, dict(given.where), given.threshold / 100)
    if given.json:
        cells = found.cells[[*found.keys, *_NUMBERS, "findings"]]
        rows = json.loads(cells.to_json(orient="records"))
        content = {"regressed": found.regressed, "unmatched": found.unmatched, "cells": rows}
        print(json.dumps(content, indent=1))
    else:
        print(_table(found), "", *_conclusions(found, given.threshold), sep="\n")
    return int(found.regressed)


def _table(found: "Comparison") -> str:
    from mkscale.study.analysis.columns import SIZES, varied

    cells = found.cells
    names = [name for name in found.keys if name in SIZES or varied(cells, [name])]
    table = cells[names].assign(
        **{
            title: cells[name].map(form.format, na_action="ignore").astype(object)
            for name, (title, form) in _NUMBERS.items()
        }
    )
    is_tie = cells["ratio_low"].notna() & ~cells["findings"].map(bool)
    table["finding"] = cells["findings"].map(", ".join).where(~is_tie, "tie")
    return table.fillna("-").to_string(index=False)


def _conclusions(comparison: "Comparison", threshold: float) -> list[str]:
    from mkscale.study.records import CONFIDENCE

    cells, unmatched = comparison.cells, comparison.unmatched
    counts = cells["findings"].explode().value_counts().to_dict()
    disturbed = counts.pop("disturbed", 0)
    found = ", ".join(f"{count} {finding}" for finding, count in counts.items())
    judged = cells.dropna(subset="ratio_high")
    nothing = "none" if len(judged) > disturbed else "unknown"
    lines = [f"Cells compared: {len(cells)}. Changes: {found or nothing}."]
    if disturbed:
        lines.append(
            f"Cells that other work disturbed: {disturbed}. A change that it may explain does not "
            "count. Time them again on an idle machine."
        )
    if unmatched:
        lines.append(f"Cells left out, as they are not timed in both: {unmatched}.")
    if judged.empty:
        return [*lines, "Without repeats or more cells, the noise is unknown: no time was judged."]
    smallest = max(threshold / 100, (judged["ratio"] / judged["ratio_low"]).median() - 1)
    return [
        *lines,
        f"Overall, new/old is {geometric_mean(judged['ratio']):.2f} (geometric mean).",
        f"The intervals hold together with {CONFIDENCE:.0%} confidence. A typical cell must be "
        f"{smallest:.0%} slower to be flagged.",
    ]
