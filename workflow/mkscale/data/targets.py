"""Measured targets: a column of a table, or an array."""

import math
import warnings
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mkscale.data.formats import ARRAY_FORMATS, open_array, suffix_of
from mkscale.data.formats.base import SourceArray
from mkscale.data.formats.choice import Choice
from mkscale.data.named_arrays import table_with_names
from mkscale.data.ordering import counters, disputed
from mkscale.data.pairing import paired_rows
from mkscale.data.sources import Source
from mkscale.data.tables import (
    WORKBOOK_SUFFIXES,
    Row,
    Table,
    folded,
    number_in,
    read_table,
    refuse_ambiguous_marks,
)
from mkscale.errors import InputError


class Samples(NamedTuple):
    """What targets are paired with."""

    names: Sequence[str]
    files: Sequence[str] = ()  # or folders, that they come from; an array's samples have none
    kept: np.ndarray | None = None  # Those that are dropped may have a target too, or not.
    path: Path | None = None  # of their source

    @classmethod
    def of(cls, source: Source) -> "Samples":
        files = [one.label for one in source.arrangements if not one.stacked]
        return cls(source.all_names, files, source.kept, Path(source.name).resolve())

    @classmethod
    def numbered(cls, count: int) -> "Samples":
        return cls(list(map(str, range(count))))


class Targets(NamedTuple):
    values: np.ndarray
    first_pairs: str
    paired_by: str | None  # the name column; without one, they pair by order
    parts: tuple[Path, ...] = ()  # other files that were read


def holds_arrays(path: Path) -> bool:
    return suffix_of(path) in ARRAY_FORMATS


def read_targets(path: Path, column: str, samples: Samples, *, gaps: bool = False) -> Targets:
    """A target for each sample that is kept. With `gaps`, a label that did not converge is NaN."""
    kept = np.ones(len(samples.names), bool) if samples.kept is None else samples.kept
    parts: tuple[Path, ...] = ()
    if holds_arrays(path):
        array = open_array(path, Choice(None if suffix_of(path) == ".npy" else column))
        parts = array.parts
        # In the structures' own file, each target is in its sample's row.
        table = None if samples.path == path.resolve() else table_with_names(path, array, column)
        if table:
            values, paired_by = _from_table(table, column, samples, kept, gaps)
        else:
            values, paired_by = _from_array(array, kept), None
    else:
        values, paired_by = _from_table(read_table(path, column), column, samples, kept, gaps)
    pairs = _first_pairs(list(compress(samples.names, kept)), values)
    if paired_by is None and len(samples.files) > 1:
        _check_order(path, samples.files, pairs)
    return Targets(values, pairs, paired_by, parts)


def _first_pairs(names: Sequence[str], values: np.ndarray) -> str:
    pairs = [f"{name} = {value:.6g}" for name, value in zip(names[:3], values, strict=False)]
    return ", ".join([*pairs, "…"] if len(names) > 3 else pairs)


def _check_order(path: Path, files: Sequence[str], pairs: str) -> None:
    """Tiles and the samples of an array have one order, but files have the user's."""
    remedy = "Give the targets in a table with the column 'name', which holds each file's name."
    if dispute := disputed(files):
        raise InputError(f"{path} cannot be paired with the files by order: {dispute}. {remedy}")
    if not counters(files):
        warnings.warn(
            f"The files are not one numbered series, so {path} is paired with them in the order "
            f"of their names: {pairs}. Check that. {remedy}",
            stacklevel=2,
        )


def _from_array(array: SourceArray, kept: np.ndarray) -> np.ndarray:
    if array.grid not in ((len(kept),), (kept.sum(),)):
        raise InputError(
            f"{array.name} has the shape {array.shape}, "
            f"but must hold one number for each of the {kept.sum()} samples."
        )
    values = array.rows(0, array.shape[0]).astype(np.float64).ravel()
    rows = np.flatnonzero(kept) if len(values) == len(kept) else np.arange(len(values))
    for index in rows[~np.isfinite(values[rows])]:
        raise InputError(f"{array.name} holds {values[index]} for sample {index}. Correct it.")
    return values[rows]


def _from_table(
    table: Table, column: str, samples: Samples, kept: np.ndarray, gaps: bool
) -> tuple[np.ndarray, str | None]:
    names, stack = samples.names, not samples.files and samples.names[0].isdigit()
    position = table.header.index(folded(column))
    refuse_ambiguous_marks(table, position)
    if len(table.rows) == len(names) and not kept.all():
        rows, paired_by = paired_rows(table, names, position, stack)
        rows = list(compress(rows, kept))
    else:
        for row in table.rows:  # A row of units is best named before it upsets the count.
            _number(table, row, column, gaps)
        rows, paired_by = paired_rows(table, list(compress(names, kept)), position, stack)
    values = [_number(table, row, column, gaps) for row in rows]
    return np.array(values), paired_by


def _number(table: Table, row: Row, column: str, gaps: bool) -> float:
    if gaps and table.is_of_labels and row[table.header.index("converged")].lower() == "false":
        return math.nan
    path, text = table.path, row[table.header.index(folded(column))]
    if math.isnan(value := number_in(text)):
        unsaved = ", or a formula with no saved result" * (path.suffix.lower() in WORKBOOK_SUFFIXES)
        found = f"holds {text!r}" if text else f"is empty{unsaved}"
        remedy = _why_unlabelled(table, row, folded(column)) or "Write a plain number there."
        raise InputError(f"{path}, {row.place}: '{column}' {found}. {remedy}")
    return value


def _why_unlabelled(table: Table, row: Row, column: str) -> str | None:
    """The reason and the remedy, if the table is one that `mkscale label` wrote."""
    if not table.is_of_labels:
        return None
    converged = row[table.header.index("converged")].lower()
    if not converged:
        return "The table is unfinished. Run the same mkscale label command again to resume it."
    if converged == "false":
        return "That sample did not converge. Run mkscale label again with a higher --max-iter."
    if column.startswith("tau"):
        other = column.replace("tau", "diffusivity")
        return f"No path crosses that sample. Fit '{other}', which is 0 there, or use larger tiles."
    if column.startswith("nu"):
        return "That sample is not held together along an axis. Fit a modulus, or use larger tiles."
    return None
