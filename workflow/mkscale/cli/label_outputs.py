"""What `mkscale label` writes, and what it says of that."""

import os
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import compress
from pathlib import Path

import numpy as np

from mkscale.cli.outputs import check_outputs, say
from mkscale.csv_files import write_table
from mkscale.data.formats import READERS, suffix_of
from mkscale.data.options import Grid
from mkscale.data.ordering import some
from mkscale.data.own_outputs import FIGURE, TILE_SIZES, Kind
from mkscale.errors import InputError
from mkscale.files import overlaps, unless_in_use
from mkscale.labelling.table import LABELS, LabelTable
from mkscale.labelling.tile_sizes import summarize, tile_name
from mkscale.quantities import diagonal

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
            f"{table.problem.solver.max_iter:,} iterations: {some(failed)}. Their rows have no "
            "values, and False under 'converged'. A higher `max_iter` solves only those again; "
            "if that does not help, raise `tol`.",
            stacklevel=1,
        )


def report_sizes(tables: list[LabelTable], output: Path, plot: Path) -> None:
    from mkscale.report.representative import save_tile_sizes

    summary = summarize(tables)
    with TILE_SIZES.saving(output) as path:
        write_table(summary, path)
    with FIGURE.saving(plot) as path:
        save_tile_sizes(path, summary, _diagonal(tables[0]), tables[0].problem.name.capitalize())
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
