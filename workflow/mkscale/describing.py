"""The work of `mkscale describe`: from files to a table of descriptors."""

import math
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from mkscale.compute import machine
from mkscale.csv_files import write_table
from mkscale.descriptors.description import Description, Sample, describe_each, threads_for
from mkscale.descriptors.error_bars import ErrorBar
from mkscale.errors import InputError
from mkscale.files import printable
from mkscale.io.options import ReadOptions
from mkscale.io.outputs import DESCRIPTORS, FIGURE, check_outputs, require_csv
from mkscale.io.phases import is_outside
from mkscale.io.source import open_source, within_specimen
from mkscale.spacing import Spacing


class Findings(NamedTuple):
    """The descriptors of a source's samples."""

    table: pd.DataFrame  # of numbers alone
    error_bars: list[list[ErrorBar]]  # for each sample and phase
    grids: list[tuple[int, ...]]  # of each sample
    first: Description


class Describing:
    """A source and its outputs. Making it refuses whatever would stop the work."""

    def __init__(
        self, path: Path, options: ReadOptions, output: Path, plot: Path | None, force: bool
    ) -> None:
        require_csv(output)
        source = open_source(path, options, ignored=[output])
        check_outputs([(output, DESCRIPTORS), (plot, FIGURE)], source.inputs, force=force)
        self._output, self._threads = output, threads_for(source.grid)
        self.source = within_specimen(source, masked=not source.tile)
        self.phases = self.source.phase_map
        # Each file is measured with its own voxels, in the unit of the first.
        scans = [] if options.spacing else source.scans
        stated = {scan.label: own for scan in scans if (own := scan.spacing(len(source.grid)))}
        spacing = next(iter(stated.values()), source.spacing)
        if stated and len(stated) < len(scans):
            lacking = next(scan.label for scan in scans if scan.label not in stated)
            raise InputError(
                f"{lacking} states no voxel size, but {next(iter(stated))} has {spacing}. Give "
                "`spacing` for all, or describe them apart."
            )
        counted = "unit" if spacing else "voxel" if len(source.grid) == 3 else "pixel"
        self.unit = (spacing and spacing.unit) or counted
        self.plural_unit = (spacing and spacing.unit) or f"{counted}s"
        self._usual = spacing or Spacing([1] * len(source.grid))
        self._by_file = {label: own.in_unit_of(self._usual) for label, own in stated.items()}
        self.spacings = list(dict.fromkeys(map(str, self._by_file.values() or [self._usual])))

    def samples(self) -> Iterator[Sample]:
        source, count = self.source, max(2, len(self.phases.values))
        for piece in source.pieces:
            if source.tile or (outside := source.options.outside) is None:
                structures = source.indices(piece, self.phases)
            else:
                inside = ~is_outside(piece.read(), outside)
                structures = np.full(inside.shape, count, np.uint8)
                structures[inside] = self.phases.indices(piece, outside)
            spacing = self._by_file.get(piece.scan.label, self._usual)
            yield from (Sample(structure, count, spacing) for structure in structures)

    def run(self) -> Findings:
        """Describe the samples, and save their table."""
        source, threads = self.source, self._threads
        pays = threads > 1 and machine.processes_pay(
            "solves", source.samples, math.prod(source.grid)
        )
        rows, error_bars, grids, first = [], [], [], None
        with machine.helped_by_processes(threads) if pays else nullcontext():
            for one in describe_each(self.samples(), source.samples, source.grid, threads):
                first = first or one
                rows.append(list(one.row.values()))
                error_bars.append(one.error_bars)
                grids.append(one.grid)
        assert first
        table = pd.DataFrame(rows, columns=list(first.row))
        fractions = table.filter(regex=r"^fraction\d+$").to_numpy()
        if complaint := self.phases.complaint_if_empty(fractions, source.name):
            warnings.warn(complaint, stacklevel=1)
        saved = table.assign(unit=self.unit)
        saved.insert(0, "sample", list(map(printable, source.names)))
        with DESCRIPTORS.saving(self._output) as partial:
            write_table(saved, partial)
        return Findings(table, error_bars, grids, first)
