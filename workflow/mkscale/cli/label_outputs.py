"""What `mkscale label` writes, and what it says of that."""

import os
import warnings
from argparse import Namespace
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import numpy as np

from mkscale.cli.outputs import check_outputs, check_plot_name, say
from mkscale.csv_files import write_table
from mkscale.data.formats import READERS, suffix_of
from mkscale.data.options import Grid
from mkscale.data.ordering import some
from mkscale.data.own_outputs import is_own_output
from mkscale.errors import InputError
from mkscale.files import overlaps
from mkscale.labelling.table import LabelTable
from mkscale.labelling.tile_sizes import require_replaceable, summarize, tile_name
from mkscale.quantities import diagonal

# A table with such a name would be taken for something other than CSV.
_NOT_CSV = {".xls", ".xlsx", ".xlsm", ".ods", *READERS} - {".csv", ".txt", ".dat"}


class Outputs:
    """With several tile sizes, each has its own table and fields, and the output sums them up."""

    def __init__(self, given: Namespace, tiles: Sequence[Grid]) -> None:
        self._output: Path = given.output
        self._fields: Path | None = given.fields
        self._sizes = tiles if len(tiles) > 1 else []
        if self._output.exists() and not self._output.is_file():
            raise InputError(f"The output {self._output} is a folder or a device. Name a file.")
        if suffix_of(self._output) in _NOT_CSV:
            raise InputError(f"The output is CSV, so name it {self._output.with_suffix('.csv')}.")
        if given.plot and not self._sizes:
            raise InputError("`plot` draws the property against size. Give `tile` several times.")
        self.plot: Path | None = None
        if self._sizes:
            self.plot = given.plot or self._output.with_suffix(".png")
            check_plot_name(self.plot)
        self._is_plot_named = bool(given.plot)

    def table(self, grid: Grid) -> Path:
        stem = f"{self._output.stem}-{tile_name(grid)}"
        return self._output.with_stem(stem) if self._sizes else self._output

    def fields(self, grid: Grid) -> Path | None:
        return self._fields / tile_name(grid) if self._fields and self._sizes else self._fields

    @property
    def _files(self) -> list[Path]:
        return [self._output, *map(self.table, self._sizes), *filter(None, [self.plot])]

    @property
    def paths(self) -> list[Path]:
        """What is no part of the source, even in its folder. Our pictures carry a mark."""
        return [self._output, *map(self.table, self._sizes), *filter(None, [self._fields])]

    def check(self, inputs: list[Path | None]) -> None:
        check_outputs(self._files, inputs)
        if self.plot:
            require_replaceable(self._output)
            if self.plot.exists() and not (self._is_plot_named or is_own_output(self.plot)):
                raise InputError(f"The figure would overwrite {self.plot}. Name it with `plot`.")
        if not (fields := self._fields):
            return
        for path in filter(None, [*inputs, *self._files]):
            if overlaps(fields, path) and fields.resolve() not in path.resolve().parents:
                raise InputError(f"`fields` {fields} would overwrite {path}. Name another folder.")
        folder = next(path for path in [fields, *fields.absolute().parents] if path.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"`fields` cannot be written in {folder}. Name another folder.")


def report_table(table: LabelTable, fields: Path | None) -> None:
    quantities = table.quantities()[table.converged]
    for name in _diagonal(table) if len(quantities) else []:
        say(name, _in_words(quantities[name].to_numpy()))
    say("Saved", f"{table.path}, and the fields in {fields}" if fields else str(table.path))
    if failed := list(compress(table.names, ~table.converged)):
        warnings.warn(
            f"{len(failed):,} of {len(table.names):,} samples did not converge within "
            f"{table.problem.solver.max_iter:,} iterations: {some(failed)}. Their rows have no "
            "values, and False under 'converged'. A higher `max_iter` solves only those again; "
            "if that does not help, raise `tol`.",
            stacklevel=1,
        )


def report_sizes(tables: list[LabelTable], output: Path, plot: Path) -> None:
    from mkscale.report.representative import save_tile_sizes

    write_table(summary := summarize(tables), output)
    save_tile_sizes(plot, summary, _diagonal(tables[0]), tables[0].problem.name.capitalize())
    say("Saved", f"{output} and {plot}, with the mean and spread against size")


def _diagonal(table: LabelTable) -> list[str]:
    return [diagonal(table.problem.name, case) for case in table.problem.cases]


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
