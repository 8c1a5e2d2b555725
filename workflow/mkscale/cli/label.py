"""The command `mkscale label`. Its work is in `labelling/run.py`."""

import math
import signal
import sys
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

from mkscale.cli import arguments, roughly, say
from mkscale.errors import InputError
from mkscale.io.options import ReadOptions
from mkscale.physics.properties import BOUNDARIES, PROPERTIES, VOIGT, PhaseIndex

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from mkscale.labelling.run import Labelling, Run
    from mkscale.labelling.table import LabelTable

DESCRIPTION = """\
Solve for a property of each sample, and write the table that `fit` takes.
It saves as it goes, and the same command resumes a run that was stopped."""
EXAMPLES = """\
examples:
  mkscale label scans/ --property stiffness --young 2.4,120 --poisson 0.35,0.2 -o stiffness.csv
  mkscale label scan.tif --tile 32,32,32 --property conductivity --conductivity 1,0 -o k.csv
  mkscale label scan.tif --tile 32,32,32 --tile 64,64,64 --property tortuosity --phase 0 -o tau.csv
"""
_CONSTANTS = {one.name: one for record in PROPERTIES.values() for one in record.constants}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=arguments.path, metavar="SOURCE", help=arguments.SOURCE)
    add("--property", choices=list(PROPERTIES), required=True, help="what to solve for")
    table = "the file to write"
    add("-o", "--output", type=arguments.path, required=True, metavar="CSV", help=table)
    fields = "also save each sample's local stress and strain, or flux, there, for ParaView"
    add("--fields", type=arguments.path, metavar="DIR", help=fields)
    figure = "with several tile sizes, the figure (default: beside CSV)"
    add("--plot", type=arguments.path, metavar="FILE", help=figure)
    arguments.add_within(parser, "the property, from several tile sizes,")
    arguments.add_force(parser)

    order = "Phases are numbered from 0 in the order of their stored values, or of --phases."
    add = parser.add_argument_group("materials", order).add_argument
    for name, constant in _CONSTANTS.items():
        users = " and ".join(one.name for one in PROPERTIES.values() if name in one.names)
        text = f"for {users}: {constant.help}"
        if constant.for_all is not None:
            text += f", or one for all (default: {constant.for_all:g})"
        if isinstance(constant, PhaseIndex):
            add(f"--{name}", type=arguments.numbers, action=arguments.Once, help=text)
        else:
            add(f"--{name}", type=arguments.numbers, metavar="A,B,...", help=text)

    fitting = "Then give `fit` the option --labelled-only."
    add = parser.add_argument_group("labelling only some samples", fitting).add_argument
    region = "only the tiles wholly inside these ranges of voxels along z, y, x, such as 0:128,:,:"
    add("--region", type=arguments.region, metavar="RANGES", help=region)
    some = "only a fixed random choice of N; a larger N includes it, and resumes the table"
    add("--samples", type=arguments.count, metavar="N", help=some)

    add = parser.add_argument_group("solving").add_argument
    axes = "load only these grid axes, counted from 0; axis 0 gives C11, k11 or tau1 (default: all)"
    add("--axis", type=arguments.wholes(0), action="extend", metavar="N[,N...]", help=axes)
    held = "faces suits a scan; auto takes it unless the samples continue across their faces"
    add("--boundary", choices=BOUNDARIES, help=f"{held} (default: auto)")
    add("--tol", type=arguments.number, metavar="SHARE", help="the relative error (default: 1e-4)")
    limit = "a sample that needs more iterations is marked as not converged (default: 10000)"
    add("--max-iter", type=arguments.count, metavar="N", help=limit)
    arguments.add_reading(parser, several_tiles=True)
    arguments.add_computing(parser)


def label(given: Namespace) -> int:
    import dask

    from mkscale.cli.computing import cluster_at, describe_place
    from mkscale.labelling.run import Labelling

    if given.within and len(set(map(tuple, given.tile or ()))) < 2:
        raise InputError("`within` is for comparing sizes. Give `tile` several times.")
    stated = {name: value for name, value in vars(given).items() if value is not None}
    as_given = ["region", "samples", "fields", "plot", "force", "device"]
    as_given += ["boundary", "tol", "max_iter"]
    scheduler = given.scheduler or dask.config.get("scheduler-address", None)
    labelling = Labelling(
        given.source,
        given.output,
        given.property,
        {name: stated[name] for name in _CONSTANTS if name in stated},
        ReadOptions.of(stated | {"tile": None}),
        tiles=given.tile or (),
        axes=given.axis,
        cluster=cluster_at(scheduler) if scheduler else None,
        **{name: stated[name] for name in as_given if name in stated},
    )
    _say_samples(labelling)
    with labelling.runs() as runs, _terminating_gently():
        for run in runs:
            _solve(run, describe_place(run.client, given.device))
            _say_results(run)
            if run.wanted.any() and run.table.converged.any():
                _say_grid_error(run)
    if labelling.outputs.plot:
        within = given.within or arguments.USUAL_WITHIN
        _compare_sizes([run.table for run in runs], within, given.output, labelling.outputs.plot)
    elif labelling.is_partial:
        say("Next", "Only some samples have a label, so give fit or score `labelled_only`.")
    return 0


def _say_samples(labelling: "Labelling") -> None:
    for source in labelling.sources:
        voxels = f"; voxels of {source.spacing}" if source.spacing else ""
        say("Samples", source.description + voxels)
    # A wrong order of the phases would give labels that look right.
    solver, phases = labelling.solver, labelling.phases
    for index, stored in enumerate(phases.meanings):
        roles = [one.describe(solver.constants[one.name], index) for one in solver.record.constants]
        place = stored if phases.grains else f"stored {stored}"
        say(f"Phase {index}", f"{place}: {', '.join(roles)}")
    boundary = solver.boundary
    if labelling.chose_boundary:
        verb = "seem to" if boundary == "periodic" else "do not"
        hint = "; for a scan, give `boundary` faces" if boundary == "periodic" else ""
        boundary += f", since the samples {verb} continue from one side to the opposite one{hint}"
    zeros = solver.record.zero_if_mirrored(solver.dims)
    if solver.boundary == "faces" and zeros and len(solver.cases) > 1:
        boundary += f"; as in a mirrored sample, entries such as {zeros[0]} are 0"
    say("Boundary", boundary)


def _solve(run: "Run", place: str) -> None:
    table, left = run.table, run.wanted.sum()
    if done := len(table.names) - left:
        say("Resumed", f"{done:,} of {len(table.names):,} samples are done already")
    if left:
        print(f"Solving on {place}...", file=sys.stderr, flush=True)
    try:
        run.solve()
    except KeyboardInterrupt:
        if not table.tried.any():
            raise
        sys.exit(
            f"Interrupted. {table.path} has {table.tried.sum():,} of {len(table.names):,} "
            "samples. The same command resumes it."
        )


def _say_results(run: "Run") -> None:
    from mkscale.io.listing import some

    table = run.table
    if table.converged.any():
        quantities, letters = table.quantities()[table.converged], "zyx"[-table.solver.dims :]
        for case, name in zip(table.solver.cases, _diagonal(table), strict=True):
            one, other = (letters[axis] for axis in VOIGT[case])
            direction = f"along {one}" if one == other else f"shear in {one}{other}"
            say(name, f"{direction}: {_in_words(quantities[name].to_numpy())}")
        # C11 is easily taken for the modulus of a tensile test.
        if "E1" in quantities:
            for axis, letter in enumerate(letters, 1):
                moduli = _in_words(quantities[f"E{axis}"].to_numpy())
                say(f"E{axis}", f"Young's modulus along {letter}: {moduli}")
        elif table.solver.record.name == "stiffness":
            say("", "That is with the sides held. For Young's modulus, leave out `axis`.")
    say("Saved", f"{table.path}, and the fields in {run.fields}" if run.fields else str(table.path))
    if failed := list(compress(table.names, ~table.converged)):
        warnings.warn(
            f"{len(failed):,} of {len(table.names):,} samples did not converge within "
            f"{table.solver.max_iter:,} iterations: {some(failed)}. Their rows have no "
            "values, and False under 'converged'. A higher `max_iter` solves only those again; "
            "if that does not help, raise `tol`.",
            stacklevel=1,
        )


def _say_grid_error(run: "Run") -> None:
    from mkscale.labelling.resolution import grid_error

    print("Solving a little again on a finer grid...", file=sys.stderr, flush=True)
    if not (found := grid_error(run.table, int(run.wanted.sum()))):
        say("Grid error", "unknown, since the pieces that were tried gave no value")
        return
    percent = max(100 * found.error, 0.1)
    error = f"roughly {percent:.{int(percent < 10)}f} %" if percent < 100 else "100 % or more"
    kind = "sample" if found.grid == run.table.source.grid else "crop"
    say(
        "Grid error",
        f"{error}, extrapolated from a change of {100 * found.change:.1f} % in {found.column} with "
        f"voxels of half the size ({found.pieces} {kind}{'s' if found.pieces > 1 else ''} of "
        f"{'×'.join(map(str, found.grid))})",
    )


def _compare_sizes(tables: list["LabelTable"], within: float, output: Path, plot: Path) -> None:
    from mkscale.csv_files import write_table
    from mkscale.io.outputs import FIGURE, TILE_SIZES
    from mkscale.labelling.sizes import compare_sizes
    from mkscale.plotting.structures import save_tile_sizes

    summary, names = compare_sizes(tables, within / 100), _diagonal(tables[0])
    for name in names:
        _say_error_bar(name, summary[summary["quantity"] == name], within)
    with TILE_SIZES.saving(output) as path:
        write_table(summary, path)
    with FIGURE.saving(plot) as path:
        save_tile_sizes(path, summary, names, tables[0].solver.record.name.capitalize())
    say("Saved", f"{output} and {plot}, with the mean and spread against size")


def _say_error_bar(name: str, rows: "pd.DataFrame", within: float) -> None:
    from mkscale.labelling.sizes import LEAST_TILES

    rows = rows[rows["samples"] >= LEAST_TILES]
    if rows.empty:
        say("Scan", f"{name} has no error bar, since no size has {LEAST_TILES} tiles with a value")
        return
    if math.isnan((last := rows.iloc[-1])["error"]):
        say("Scan", f"{name} varies so slowly that the scan is too small to tell its error")
        return
    tiles = f"{last['samples']:,} tiles of {last['tile'].replace('x', '×')}"
    say("Scan", f"{name} = {last['mean']:.4g} ± {last['error']:.2g} (standard error), from {tiles}")
    if last["size_needed"] > 0:
        size = f"{roughly(last['size_needed'])} voxels along {', '.join(last['along'])}"
        say("", f"an error of {within:g} % takes a scan of about {size}")
    shift = last["mean"] - rows["mean"].iloc[-2:].iloc[0]
    if abs(shift) > max(last["error"], 1e-3 * abs(last["mean"])):
        say("", f"the mean moved by {shift:+.2g} from the size before, which the error leaves out")


def _diagonal(table: "LabelTable") -> list[str]:
    return list(map(table.solver.record.diagonal, table.solver.cases))


def _in_words(values: "np.ndarray") -> str:
    parts, finite = [], values[values < math.inf]
    if len(finite) > 1:
        spread = (
            f"{finite.mean():.4g} ± {finite.std(ddof=1):.2g} (standard deviation of the samples)"
        )
        parts.append(f"{spread}, from {finite.min():.4g} to {finite.max():.4g}")
    elif len(finite):
        parts.append(f"{finite[0]:.5g}")
    if blocked := len(values) - len(finite):
        parts.append(f"inf in {blocked:,} of {len(values):,} samples, which no path crosses")
    return "; ".join(parts)


@contextmanager
def _terminating_gently() -> Iterator[None]:
    """Make a queue's SIGTERM save the work, as Ctrl-C does."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
