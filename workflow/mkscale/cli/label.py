"""`mkscale label`."""

import math
import os
import signal
import sys
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from mkscale.cli import arguments
from mkscale.cli.computing import cluster_at, describe_place, local_cores, scheduler_named
from mkscale.cli.outputs import check_outputs, say
from mkscale.compute.devices import Cuda
from mkscale.csv_files import write_table
from mkscale.errors import InputError
from mkscale.files import overlaps, unless_in_use
from mkscale.io.formats import READERS, suffix_of
from mkscale.io.listing import some
from mkscale.io.options import Grid, Reading
from mkscale.io.outputs import FIGURE, TILE_SIZES, Kind
from mkscale.io.phases import PhaseMap
from mkscale.io.source import Source, open_source, within_specimen
from mkscale.labelling.run import Campaign
from mkscale.labelling.table import (
    LABELS,
    Inventory,
    LabelTable,
    some_of,
    summarize,
    tile_name,
    within_region,
)
from mkscale.physics.properties import MATERIAL_KEYS, PROPERTIES, diagonal, phase_index
from mkscale.physics.solver import Solver

DESCRIPTION = """\
Solve for a property of each sample, and write the table that `fit` takes.
It saves as it goes, and the same command resumes a run that was stopped."""
EXAMPLES = """\
examples:
  mkscale label scans/ --property stiffness --young 2.4,120 --poisson 0.35,0.2 -o stiffness.csv
  mkscale label scan.tif --tile 32,32,32 --property conductivity --conductivity 1,0 -o k.csv
  mkscale label scan.tif --tile 32,32,32 --tile 64,64,64 --property tortuosity --phase 0 -o tau.csv
"""


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=arguments.path, metavar="SOURCE", help=arguments.SOURCE)
    add("--property", choices=list(MATERIAL_KEYS), required=True, help="what to solve for")
    add(
        "-o",
        "--output",
        type=arguments.path,
        required=True,
        metavar="CSV",
        help="the file to write",
    )
    fields = "also save each sample's local stress or flux there, for ParaView"
    add("--fields", type=arguments.path, metavar="DIR", help=fields)
    figure = "with several tile sizes, the figure (default: beside CSV)"
    add("--plot", type=arguments.path, metavar="FILE", help=figure)
    arguments.add_force(parser)

    order = "Phases are numbered from 0 in the order of their stored values, or of --phases."
    add = parser.add_argument_group("materials", order).add_argument
    each: dict[str, Any] = {"type": arguments.numbers, "metavar": "A,B,..."}
    add("--young", **each, help="for stiffness: each phase's Young's modulus; 0 for a void")
    add("--poisson", **each, help="each phase's Poisson's ratio, or one for all (default: 0.3)")
    add("--conductivity", **each, help="for conductivity: that of each phase; 0 for an insulator")
    add(
        "--phase",
        type=arguments.number,
        metavar="N",
        help="for tortuosity: the phase that conducts",
    )

    fitting = "Then give `fit` the option --labelled-only."
    add = parser.add_argument_group("labelling only some samples", fitting).add_argument
    region = "only the tiles wholly inside these ranges of voxels along z, y, x, such as 0:128,:,:"
    add("--region", type=arguments.region, metavar="RANGES", help=region)
    some = "only a fixed random choice of N; a larger N includes it, and resumes the table"
    add("--samples", type=arguments.count, metavar="N", help=some)

    add = parser.add_argument_group("solving").add_argument
    axes = "load only these grid axes, counted from 0; axis 0 gives C11, k11 or tau1 (default: all)"
    add("--axis", type=arguments.wholes(0), action="extend", metavar="N[,N...]", help=axes)
    add("--tol", type=arguments.number, metavar="SHARE", help="the relative error (default: 1e-4)")
    limit = "a sample that needs more iterations is marked as not converged (default: 10000)"
    add("--max-iter", type=arguments.count, metavar="N", help=limit)
    arguments.add_reading(parser, several_tiles=True)
    arguments.add_computing(parser)


# What `mkscale label` writes, and what it says of that.


# A table with such a name would be taken for something other than CSV.
_NOT_CSV = {".xls", ".xlsx", ".xlsm", ".ods", *READERS} - {".csv", ".txt", ".dat"}


class Outputs:
    """With several tile sizes, each has its own table and fields, and the output sums them up."""

    def __init__(self, given: Namespace, tiles: Sequence[Grid]) -> None:
        self._output: Path = given.output
        self._fields: Path | None = given.fields
        self._sizes = tiles if len(tiles) > 1 else []
        if suffix_of(self._output) in _NOT_CSV:
            raise InputError(f"The output is CSV, so name it {self._output.with_suffix('.csv')}.")
        if given.plot and not self._sizes:
            raise InputError("`plot` draws the property against size. Give `tile` several times.")
        self.plot = (given.plot or self._output.with_suffix(".png")) if self._sizes else None
        self._force = given.force

    def table(self, grid: Grid) -> Path:
        stem = f"{self._output.stem}-{tile_name(grid)}"
        return self._output.with_stem(stem) if self._sizes else self._output

    def fields(self, grid: Grid) -> Path | None:
        return self._fields / tile_name(grid) if self._fields and self._sizes else self._fields

    @property
    def _tables(self) -> list[Path]:
        return list(map(self.table, self._sizes)) or [self._output]

    @property
    def paths(self) -> list[Path]:
        """What is no part of the source, even in its folder. Our pictures carry a mark."""
        return [self._output, *self._tables, *filter(None, [self._fields])]

    def check(self, inputs: list[Path | None]) -> None:
        files: list[tuple[Path | None, Kind]] = [(table, LABELS) for table in self._tables]
        if self._sizes:
            files += [(self._output, TILE_SIZES), (self.plot, FIGURE)]
        check_outputs(files, inputs, force=self._force)
        if not (fields := self._fields):
            return
        for path in filter(None, [*inputs, *dict(files)]):
            if overlaps(fields, path) and fields.resolve() not in path.resolve().parents:
                raise InputError(f"`fields` {fields} would overwrite {path}. Name another folder.")
        folder = next(path for path in [fields, *fields.absolute().parents] if path.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"`fields` cannot be written in {folder}. Name another folder.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other commands out of the tables."""
        with ExitStack() as locks:
            for table in self._tables:
                if not locks.enter_context(unless_in_use(table.with_name(f".{table.name}.lock"))):
                    raise InputError(
                        f"{table} is in use by another mkscale label. Wait for it, or name "
                        "another output."
                    )
            yield


def report_table(table: LabelTable, fields: Path | None) -> None:
    quantities = table.quantities()[table.converged]
    for name in _diagonal(table) if len(quantities) else []:
        say(name, _in_words(quantities[name].to_numpy()))
    say("Saved", f"{table.path}, and the fields in {fields}" if fields else str(table.path))
    if failed := list(compress(table.names, ~table.converged)):
        warnings.warn(
            f"{len(failed):,} of {len(table.names):,} samples did not converge within "
            f"{table.solver.max_iter:,} iterations: {some(failed)}. Their rows have no "
            "values, and False under 'converged'. A higher `max_iter` solves only those again; "
            "if that does not help, raise `tol`.",
            stacklevel=1,
        )


def report_sizes(tables: list[LabelTable], output: Path, plot: Path) -> None:
    from mkscale.plotting.structures import save_tile_sizes

    summary = summarize(tables)
    with TILE_SIZES.saving(output) as path:
        write_table(summary, path)
    with FIGURE.saving(plot) as path:
        save_tile_sizes(
            path, summary, _diagonal(tables[0]), tables[0].solver.record.name.capitalize()
        )
    say("Saved", f"{output} and {plot}, with the mean and spread against size")


def _diagonal(table: LabelTable) -> list[str]:
    return [diagonal(table.solver.record.name, case) for case in table.solver.cases]


def _in_words(values: np.ndarray) -> str:
    parts, finite = [], values[np.isfinite(values)]
    if len(finite) > 1:
        spread = f"{finite.mean():.4g} ± {finite.std(ddof=1):.2g}"
        parts.append(f"{spread}, from {finite.min():.4g} to {finite.max():.4g}")
    elif len(finite):
        parts.append(f"{finite[0]:.5g}")
    if blocked := len(values) - len(finite):
        parts.append(f"inf in {blocked:,} of {len(values):,} samples, which no path crosses")
    return "; ".join(parts)


# From the options of `mkscale label` to the constants of each phase.


_POISSON = 0.3  # as in a study
_SYMBOLS = {"young": "E", "poisson": "nu", "conductivity": "k"}
_EXAMPLES = {"young": "2.4,120", "conductivity": "1,0", "phase": "0"}


def check_material_options(given: Namespace) -> None:
    """What can be told without reading the source."""
    for property, keys in MATERIAL_KEYS.items():
        for key in keys:
            if property != given.property and getattr(given, key) is not None:
                raise InputError(
                    f"`{key}` is for `property` {property}, not {given.property}. Remove it."
                )
    if getattr(given, key := MATERIAL_KEYS[given.property][0]) is None:
        raise InputError(
            f"`property` {given.property} needs `{key}`, as in `{key}` {_EXAMPLES[key]}. "
            "mkscale info lists the phases."
        )


def material_of(given: Namespace, phases: PhaseMap) -> dict[str, Any]:
    if given.property == "tortuosity":
        return {"phase": phase_index(given.phase, phases.values)}
    material, count = {}, len(phases.values)
    for key in MATERIAL_KEYS[given.property]:
        listed = getattr(given, key) or [_POISSON]
        material[key] = listed * count if key == "poisson" and len(listed) == 1 else listed
        if len(material[key]) != count:
            may_lack = len(listed) > count and given.threshold is None and given.phases is None
            hint = " If these files lack a phase, list all in `phases`." if may_lack else ""
            raise InputError(
                f"`{key}` lists {len(listed)} {'value' if len(listed) == 1 else 'values'}, but "
                f"{given.source} has {count} {'phase' if count == 1 else 'phases'}: "
                f"{some(_stored(phases), 16)}. Give one for each, in that order.{hint}"
            )
    return material


def describe_material(material: dict[str, Any], phases: PhaseMap) -> list[str]:
    """A line for each phase, since a wrong order would give labels that look right."""
    lines = []
    for index, stored in enumerate(_stored(phases)):
        if "phase" in material:
            role = "conducts" if index == material["phase"] else "blocks"
        else:
            role = ", ".join(f"{_SYMBOLS[key]} = {own[index]:g}" for key, own in material.items())
        lines.append(f"{'' if phases.grains else 'stored value '}{stored}: {role}")
    return lines


def _stored(phases: PhaseMap) -> list[str]:
    if phases.threshold is not None:
        return [f"up to {phases.threshold:g}", f"above {phases.threshold:g}"]
    return list(map(str, phases.values))


def label(given: Namespace) -> int:
    check_material_options(given)
    gpu = Cuda() if given.device == "gpu" else None
    if gpu and not scheduler_named(given.scheduler):
        with gpu.working():  # Any fault of the GPU shows before the samples are read.
            pass
    tiles = _tiles(given)
    outputs = Outputs(given, tiles)
    reading = Reading.of(vars(given) | {"tile": None})
    wholes = _sources(given.source, reading, tiles, outputs.paths)
    outputs.check([reading.grain_table, *wholes[0].paths])
    sources = [_chosen(whole, given) for whole in wholes]
    phases = _phases(
        wholes, reading
    )  # The chosen samples may lack one, which would shift the rest.
    solver = _problem(given, sources[0], phases)
    for source in sources:
        voxels = f"; voxels of {source.spacing}" if source.spacing else ""
        say("Samples", source.description + voxels)
    for index, line in enumerate(describe_material(solver.constants, phases)):
        say(f"Phase {index}", line)

    with outputs.locked():
        campaigns = []
        for source in sources:
            inventory = _inventory(source, phases)
            table = LabelTable(outputs.table(source.grid), solver, inventory, force=given.force)
            campaigns.append(Campaign(table, outputs.fields(source.grid), gpu, force=given.force))
        with cluster_at(given.scheduler) as client, threadpool_limits(1), _terminating_gently():
            for campaign in campaigns:
                campaign.require_memory(client)
            for campaign in campaigns:
                _run(campaign, client, given.device)
                report_table(campaign.table, outputs.fields(campaign.table.inventory.source.grid))
    if outputs.plot:
        report_sizes([campaign.table for campaign in campaigns], given.output, outputs.plot)
    elif sources[0].samples < wholes[0].samples:
        say("Next", "Only some samples have a label, so give fit or score `labelled_only`.")
    return 0


def _tiles(given: Namespace) -> list[Grid]:
    tiles = sorted(dict.fromkeys(map(tuple, given.tile or [])), key=math.prod)
    if len(set(map(len, tiles))) > 1:
        raise InputError("`tile` gives both 2-D and 3-D sizes, which cannot be compared.")
    if given.region and not tiles:
        raise InputError("`region` chooses among the tiles of a scan. Give `tile` too.")
    return tiles


def _sources(path: Path, reading: Reading, tiles: list[Grid], ignored: list[Path]) -> list[Source]:
    readings = [replace(reading, tile=tile) for tile in tiles] or [reading]
    return [within_specimen(open_source(path, r, ignored=ignored), r.outside) for r in readings]


def _chosen(source: Source, given: Namespace) -> Source:
    if given.region:
        source = within_region(source, given.region)
    return some_of(source, given.samples) if given.samples else source


def _phases(sources: list[Source], reading: Reading) -> PhaseMap:
    """Tiles of one size may hold a value that those of another leave out."""
    if reading.threshold is not None or reading.phases is not None:
        return PhaseMap.of(sources[0], reading)
    return PhaseMap(sorted({v for source in sources for v in PhaseMap.of(source, reading).values}))


def _problem(given: Namespace, source: Source, phases: PhaseMap) -> Solver:
    dims = len(source.grid)
    settings = {"spacing": source.spacing, "tol": given.tol, "max_iter": given.max_iter}
    settings = {name: value for name, value in settings.items() if value is not None}
    return PROPERTIES[given.property].solver(
        dims, material_of(given, phases), axes=given.axis, **settings
    )


def _inventory(source: Source, phases: PhaseMap) -> Inventory:
    inventory = Inventory.of(source, phases)
    if phases.threshold is not None and not inventory.fractions.any(axis=0).all():
        side = "above" if inventory.fractions[0, 1] else "at or below"
        part = f"what is chosen of {source.name}" if source.left_out else source.name
        warnings.warn(
            f"All of {part} is {side} {phases.threshold:g}. Check `threshold`.", stacklevel=1
        )
    return inventory


def _run(campaign: Campaign, client: Any, device: str) -> None:
    table, left = campaign.table, np.count_nonzero(campaign.wanted)
    if done := len(table.names) - left:
        say("Resumed", f"{done:,} of {len(table.names):,} samples are done already")
    if left:
        print(f"Solving on {describe_place(client, device)}...", file=sys.stderr, flush=True)
    try:
        campaign.run(client, local_cores())
    except KeyboardInterrupt:
        if not table.tried.any():
            raise
        sys.exit(
            f"Interrupted. {table.path} has {np.count_nonzero(table.tried):,} of "
            f"{len(table.names):,} samples. The same command resumes it."
        )
    if table.was_edited:
        raise InputError(
            f"{table.path} has changed during the run, and was left as it is. Move it, and run "
            "again to write the labels. Nothing that was solved is solved again."
        )


@contextmanager
def _terminating_gently() -> Iterator[None]:
    """A queue's SIGTERM saves the work, as Ctrl-C does."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
