"""`mkscale compare`."""

import json
from argparse import ArgumentParser, Namespace

import numpy as np
import pandas as pd

from mkscale.cli import arguments
from mkscale.errors import InputError
from mkscale.study.analysis.comparison import REGRESSIONS, compared, matching_keys
from mkscale.study.analysis.scaling import SIZES
from mkscale.study.analysis.timings import as_far_as_shared, read_timings
from mkscale.study.records import CONFIDENCE

DESCRIPTION = """\
Match the cells of two studies, and give each ratio of times an interval.
The exit status is 1 if a cell is slower, less accurate or no longer finishes, and 2
for bad input."""


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("old", type=arguments.path, metavar="OLDarguments.RUNS_CSV", help=arguments.RUNS)
    add("new", type=arguments.path, metavar="NEWarguments.RUNS_CSV", help="likewise")
    least = "smaller changes are not flagged, however sure (default: %(default)s)"
    add("--threshold", type=arguments.per_cent, default=10, metavar="PER_CENT", help=least)
    arguments.add_where(parser)
    add("--json", action="store_true", help="print JSON, with null for what cannot be known")


_NUMBERS = ["seconds_old", "seconds_new", "ratio", "ratio_low", "ratio_high", "memory_ratio"]


def compare(given: Namespace) -> int:
    old, new = (read_timings(path, dict(given.where)) for path in (given.old, given.new))
    old, new = as_far_as_shared(given.old, old, new), as_far_as_shared(given.new, new, old)
    keys, cells = matching_keys(old, new), compared(old, new, given.threshold / 100)
    shown = cells[cells["ratio"].notna() | cells["findings"].map(bool)]
    if shown.empty:
        apart = [name for name in keys if not old[name].isin(new[name]).any()]
        raise InputError(
            f"{given.old} and {given.new} have no timed cell in common. Cells must agree on "
            f"{', '.join(apart or keys)}{', and none do' * bool(apart)}."
        )
    regressed = bool(shown["findings"].explode().isin(REGRESSIONS).any())
    unmatched = len(cells) - len(shown)
    if given.json:
        rows = json.loads(shown[[*keys, *_NUMBERS, "findings"]].to_json(orient="records"))
        print(json.dumps({"regressed": regressed, "unmatched": unmatched, "cells": rows}, indent=1))
    else:
        print(_table(shown, keys), "", *_conclusions(shown, unmatched, given.threshold), sep="\n")
    return int(regressed)


def _table(cells: pd.DataFrame, keys: list[str]) -> str:
    names = [name for name in keys if name in SIZES or cells[name].nunique(dropna=False) > 1]

    def text(column: str, form: str) -> pd.Series:
        return cells[column].map(lambda value: "-" if pd.isna(value) else format(value, form))

    is_tie = cells["ratio_low"].notna() & ~cells["findings"].map(bool)
    columns = {
        "old s": text("seconds_old", ".4g"),
        "new s": text("seconds_new", ".4g"),
        "new/old": text("ratio", ".2f"),
        "low": text("ratio_low", ".2f"),
        "high": text("ratio_high", ".2f"),
        "memory": text("memory_ratio", ".2f"),
        "finding": cells["findings"].map(", ".join).where(~is_tie, "tie"),
    }
    return cells[names].fillna("-").assign(**columns).to_string(index=False)


def _conclusions(cells: pd.DataFrame, unmatched: int, threshold: float) -> list[str]:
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
        f"Overall, new/old is {np.exp(np.log(judged['ratio']).mean()):.2f} (geometric mean).",
        f"The intervals hold together with {CONFIDENCE:.0%} confidence. A typical cell must be "
        f"{smallest:.0%} slower to be flagged.",
    ]
