"""The command `mkscale describe`. Its work is in `describing.py`."""

import math
from argparse import ArgumentParser, Namespace
from itertools import combinations
from statistics import fmean
from typing import TYPE_CHECKING

from mkscale.cli import arguments, roughly, say
from mkscale.io.options import ReadOptions

if TYPE_CHECKING:
    from mkscale.describing import Findings

DESCRIPTION = """\
Measure each sample's volume fractions with their error bars, interface areas, triple lines,
sizes, clusters and paths. The table's columns can be targets or inputs for `fit`."""
EXAMPLES = """\
examples:
  mkscale describe scan.tif --spacing 0.4um -o scan.csv --plot scan.pdf
  mkscale describe micrographs/ --threshold otsu -o micrographs.csv
  mkscale describe core.raw --shape 400,400,400 --threshold 60,150 --outside 255 -o core.csv
"""
_MOST_SHOWN = 6  # of the interfaces or lines


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=arguments.path, metavar="SOURCE", help=arguments.SOURCE)
    table = "the file to write"
    add("-o", "--output", type=arguments.path, required=True, metavar="CSV", help=table)
    figure = "draw the first sample's slices, sizes and statistics, as .png, .pdf or .svg"
    add("--plot", **arguments.FILE, help=figure)
    arguments.add_within(parser, "a fraction")
    arguments.add_force(parser)
    arguments.add_reading(parser)


def describe(given: Namespace) -> int:
    from mkscale.describing import Describing
    from mkscale.io.listing import some
    from mkscale.io.outputs import FIGURE

    options = ReadOptions.of(vars(given))
    work = Describing(given.source, options, given.output, given.plot, given.force)
    source, meanings = work.source, work.phases.meanings
    voxels = f"; voxels of {some(work.spacings)}" if source.spacing else ""
    say("Samples", source.description + voxels)
    found = work.run()
    if source.samples > 1:
        say("", "The figures below are their means, and an error is that of one sample.")
    for phase, meaning in enumerate(meanings):
        _say_fraction(found, phase, meaning, given.within or arguments.USUAL_WITHIN)
        _say_shape(found, phase, work.plural_unit, len(source.grid))
    _say_interfaces(found, len(meanings), work.unit, len(source.grid))
    say("Saved", str(given.output))
    if given.plot:
        from mkscale.plotting.description import save_description

        with FIGURE.saving(given.plot) as path:
            save_description(path, next(work.samples()), found.first, work.plural_unit, meanings)
        say("Saved", f"{given.plot}, of {source.names[0]}")
    return 0


def _say_fraction(found: "Findings", phase: int, meaning: str, within: float) -> None:
    fraction, count = found.table[f"fraction{phase}"].mean(), len(found.table)
    pairs = zip(found.error_bars, found.grids, strict=True)
    known = [(bars[phase], grid) for bars, grid in pairs if bars[phase].error > 0]
    start = f"{meaning}: {100 * fraction:.4g}"
    # Where most samples cannot tell, the rest are those that look better than they are.
    if len(known) < count / 2:
        subject = "the image is" if count == 1 else "the samples are"
        reason = f"; {subject} too small to tell its error" if 0 < fraction < 1 else ""
        say(f"Phase {phase}", f"{start} %{reason}")
        return
    error = math.sqrt(fmean(bar.error**2 for bar, _ in known))
    others = f"; too small to tell: {count - len(known):,} of them" if len(known) < count else ""
    say(f"Phase {phase}", f"{start} ± {100 * error:.2g} % (standard error){others}")
    grids = [bar.grid_for(fraction * within / 100, grid) for bar, grid in known]
    typical = sorted(grids, key=math.prod)[len(grids) // 2]
    size = "×".join(map(roughly, typical))
    say("", f"an error of {within:g} % of that fraction takes an image of about {size}")


def _say_shape(found: "Findings", phase: int, units: str, dims: int) -> None:
    means = found.table.mean()
    if not means[f"fraction{phase}"]:
        return
    low, median, high = means.filter(regex=f"^size{phase}_")
    if median > 0:
        say("", f"size {median:.3g} {units} (d50), from {low:.3g} (d10) to {high:.3g} (d90)")
    say("", f"clusters: {round(means[f'clusters{phase}'], 1):,.10g}")
    for axis, letter in enumerate("zyx"[-dims:], 1):
        share, paths = means[f"percolating{phase}_{axis}"], found.table[f"path{phase}_{axis}"]
        text = "no path crosses"
        if share > 0:
            path = paths[paths < math.inf].mean()
            text = f"{100 * share:.1f} % percolates, by paths {path:.3f} times the straight one"
        say("", f"along {letter}: {text}")


def _say_interfaces(found: "Findings", phases: int, unit: str, dims: int) -> None:
    labels = ("Areas", "Lines") if dims == 3 else ("Lengths", "Points")
    for label, name, count, power in zip(labels, ("area", "line"), (2, 3), ("", "²"), strict=True):
        values = {
            "–".join(meeting): found.table[name + "".join(meeting)].mean()
            for meeting in combinations(map(str, range(phases)), count)
        }
        largest = sorted(values, key=values.__getitem__, reverse=True)[:_MOST_SHOWN]
        if parts := [f"{values[one]:.4g} for {one}" for one in values if one in largest]:
            more = "; more are in the table" if len(values) > len(parts) else ""
            say(label, f"per {unit}{power}: {', '.join(parts)}{more}")
