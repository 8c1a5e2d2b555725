"""Measured targets, read from the columns of a table or from arrays, and paired with samples."""

import math
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path, PurePosixPath
from posixpath import dirname
from typing import NamedTuple

import numpy as np

from mkscale.errors import InputError
from mkscale.io.formats import format_of, holds_arrays, load_function
from mkscale.io.formats.base import StoredArray, open_array, reading
from mkscale.io.listing import order_dispute, series_numbers, some, warn_of_absent_chunks
from mkscale.io.options import ReadOptions, keys_named
from mkscale.io.pairing import NoSuchSample, SampleFinder, may_name_samples, named_rows, paired_rows
from mkscale.io.source import Source
from mkscale.io.tables import WORKBOOK_SUFFIXES, Table, TableRow, folded, number_in, read_table

_NO_VALUE = ("", "nan", "na", "n/a", "#n/a")  # as NumPy, R, people and spreadsheets write it


class Samples(NamedTuple):
    """The samples that targets are paired with."""

    names: Sequence[str]
    files: Sequence[str] = ()  # or folders, that they come from; an array's samples have none
    kept: np.ndarray | None = None  # Those that are dropped may have a target too, or not.
    path: Path | None = None  # of their source

    @classmethod
    def of(cls, source: Source) -> "Samples":
        files = [scan.label for scan in source.scans if not scan.stacked]
        return cls(source.all_names, files, source.kept, Path(source.name).resolve())

    @classmethod
    def numbered(cls, count: int) -> "Samples":
        return cls(list(map(str, range(count))))

    @property
    def indices(self) -> list[int]:
        """The indices of the samples that are kept."""
        return [i for i in range(len(self.names)) if self.kept is None or self.kept[i]]

    @property
    def is_stack(self) -> bool:
        return not self.files and self.names[0].isdigit()


@dataclass(frozen=True)
class Fractions:
    """The volume fractions that a table of labels states, which tell what was solved."""

    table: Table
    rows: Sequence[TableRow | None]  # for each sample

    def require_same(self, found: np.ndarray) -> None:
        """Refuse samples that have other fractions. Their phases may be in any order."""
        header = self.table.header
        columns = [at for at, name in enumerate(header) if re.fullmatch(r"fraction\d+", name)]
        texts = [[row[at] if row else "" for at in columns] for row in self.rows]
        stated = np.vectorize(number_in)(texts)
        # A spreadsheet may have rounded them.
        decimals = np.vectorize(lambda text: len(re.sub(r"^\d*[.,]?|[eE].*", "", text)))(texts)
        slack = (0.51 * 10.0**-decimals).clip(1e-6, 0.0051)
        for own in found.T[found.any(axis=0)]:  # Each phase is held to the column that fits best.
            wrong = min((abs(stated - own[:, None]) > slack).T, key=np.count_nonzero)
            if wrong.any() and (first := self.rows[wrong.argmax()]):
                raise InputError(
                    f"{self.table.path} holds labels of other data: its 'fraction' columns "
                    f"disagree with {wrong.sum():,} of the {len(own):,} samples, as in "
                    f"{first.place}. Read them with the `threshold` and `phases` that they were "
                    "labelled with, or label them again. If you have changed those columns, "
                    "delete them."
                )


@dataclass(frozen=True)
class Targets:
    """The targets of the samples that are kept, and how they were paired."""

    values: np.ndarray  # with a row for each sample
    paired_by: str | None  # the name column; without one, they pair by order
    unconverged: np.ndarray  # for each sample, whether that is why its values are NaN
    fractions: Fractions | None = None
    boundary: str = "auto"  # under which `mkscale label` solved for them
    first_pairs: str = ""
    places: Sequence[str] = ()  # of each sample's row in a table
    parts: tuple[Path, ...] = ()  # other files that were read


def read_targets(path: Path, column: str, samples: Samples) -> Targets:
    """Read one target for each sample that is kept, as a study needs."""
    targets = _read(path, [column], samples, _Gaps())
    return replace(targets, values=targets.values[:, 0])


def read_columns(
    path: Path,
    columns: Sequence[str],
    samples: Samples,
    inputs: Sequence[str] = (),
    *,
    gaps: bool = False,
    labelled_only: bool = False,
) -> Targets:
    """Read a row for each sample: its targets, and then its `inputs`, which are NaN if missing.

    With `gaps`, a label that did not converge, or a tortuosity without a path, is NaN. With
    `labelled_only`, so is any that is missing.
    """
    allowed = _Gaps(gaps, labelled_only, has_option=True, inputs=inputs)
    targets = _read(path, [*columns, *inputs], samples, allowed)
    for column, values in zip(columns, targets.values.T, strict=False):
        if np.isnan(values).all() and not targets.unconverged.any():
            raise InputError(f"{path} has no value of '{column}' for any sample. Add some.")
    return targets


@dataclass(frozen=True)
class _Gaps:
    """The kinds of samples that may lack a target, and get NaN."""

    unconverged: bool = False
    unlabelled: bool = False
    has_option: bool = False  # whether the user can set `labelled_only`, unlike in a study
    inputs: Sequence[str] = ()  # the columns whose gaps the caller explains

    def admit(self, problem: str, column: str | None = None) -> None:
        """Raise the problem of a sample without a label, unless that is allowed."""
        if not (self.unlabelled or column in self.inputs):
            way_out = " To use just the samples that have a label, set `labelled_only`."
            raise InputError(problem + way_out if self.has_option else problem)


def read_inputs(path: Path, columns: Sequence[str], source: Source) -> np.ndarray:
    """Read each sample's further inputs, which are NaN if missing.

    A table may have a row for each sample, for each scan of some tiles, or with no other column,
    one for all. Rows that name other files are passed over.
    """
    samples, gaps = Samples.of(source), _Gaps(inputs=columns)
    if holds_arrays(path):
        return _read(path, columns, samples, gaps).values
    table, rows = read_table(path, *columns), np.arange(source.samples)
    named = _rows_naming(table, samples)
    if len(table.rows) == 1 and len(list(filter(None, table.header))) == len(columns):
        samples, rows = Samples.numbered(1), 0 * rows
    elif source.tile and not any("@" in cell for cell in named.values()):
        scans = Samples.of(replace(source.tiled(None), kept=None))
        named = _rows_naming(table, scans)
        if named or len(table.rows) not in (source.samples, len(samples.names)):
            samples, rows = scans, source.origins
    table = replace(table, rows=[table.rows[index] for index in named] or table.rows)
    targets = _from_table(table, columns, samples, gaps)
    if targets.paired_by is None and len(samples.files) > 1:
        _check_order(path, samples.files, _first_pairs(samples.files, targets.values))
    return targets.values[rows]


def complete_inputs(
    table: Path, names: Sequence[str], values: np.ndarray, samples: Sequence[str]
) -> dict[str, np.ndarray]:
    """Return each input's column by its name, or refuse a gap."""
    for name, column in zip(names, values.T, strict=True):
        if lacking := list(compress(samples, np.isnan(column))):
            raise InputError(
                f"{table} has no '{name}' for {some(lacking)}, but it is an input. Fill it in, or "
                "remove the sample."
            )
    return dict(zip(names, values.T, strict=True))


def _rows_naming(table: Table, samples: Samples) -> dict[int, str]:
    """Return the cells that name a sample, by row. A column of only numbers names none."""
    find = SampleFinder(samples.names)
    for position in range(len(table.header)):
        cells = [row[position] for row in table.rows]
        found = {index: cell for index, cell in enumerate(cells) if find(cell)}
        if any(math.isnan(number_in(cell)) for cell in found.values()):
            return found
    return {}


def _read(path: Path, columns: Sequence[str], samples: Samples, gaps: _Gaps) -> Targets:
    if holds_arrays(path):
        arrays = _open_arrays(path, columns)
        warn_of_absent_chunks(arrays)
        found = [_from_array(*pair, samples, gaps) for pair in zip(arrays, columns, strict=True)]
    else:
        arrays, found = [], [_from_table(read_table(path, *columns), columns, samples, gaps)]
    values = np.hstack([one.values for one in found])
    shown = values[:, : len(columns) - len(gaps.inputs) or None]
    pairs = _first_pairs([samples.names[index] for index in samples.indices], shown)
    by_order = any(one.paired_by is None for one in found)
    if by_order and len(samples.files) > 1:
        _check_order(path, samples.files, pairs)
    parts = tuple(dict.fromkeys(part for array in arrays for part in array.parts))
    paired_by = None if by_order else found[0].paired_by
    return replace(found[0], values=values, paired_by=paired_by, first_pairs=pairs, parts=parts)


def _first_pairs(names: Sequence[str], values: np.ndarray) -> str:
    rows = np.flatnonzero(~np.isnan(values).all(axis=1))
    pairs = [f"{names[row]} = {' / '.join(f'{y:.6g}' for y in values[row])}" for row in rows[:3]]
    return ", ".join([*pairs, "…"] if len(rows) > 3 else pairs)


def _check_order(path: Path, files: Sequence[str], pairs: str) -> None:
    """Refuse or warn of files whose order is doubtful. Tiles and stacks have only one."""
    remedy = "Give the targets in a table with the column 'name', which holds each file's name."
    if dispute := order_dispute(files):
        raise InputError(f"{path} cannot be paired with the files by order: {dispute}. {remedy}")
    if not series_numbers(files):
        warnings.warn(
            f"The files are not one numbered series, so {path} is paired with them in the order "
            f"of their names: {pairs}. Check that. {remedy}",
            stacklevel=2,
        )


def _open_arrays(path: Path, columns: Sequence[str]) -> list[StoredArray]:
    is_single = format_of(path).holds == "array"
    if is_single and len(columns) > 1:
        raise InputError(
            f"{path} is a single array, so it cannot hold {some(columns)}. Save them in an .npz "
            "file or a table, each under its name."
        )
    return [open_array(path, ReadOptions(key=None if is_single else name)) for name in columns]


def _from_array(array: StoredArray, column: str, samples: Samples, gaps: _Gaps) -> Targets:
    # In the structures' own file, each target is in its sample's row.
    if samples.path != array.path.resolve() and (table := _with_names(array, column)):
        return _from_table(table, [column], samples, gaps)
    kept = np.array(samples.indices)
    if array.grid not in ((len(samples.names),), (len(kept),)):
        problem = f"{array.name} has the shape {array.shape}, "
        problem += f"but must hold one number for each of the {len(kept)} samples."
        if gaps.has_option:
            problem += " Give NaN for those without a label, and set `labelled_only`."
        raise InputError(problem)
    values = array.rows(0, array.shape[0]).astype(np.float64).ravel()
    rows = kept if len(values) == len(samples.names) else np.arange(len(values))
    for index in rows[~np.isfinite(values[rows])]:
        problem = f"{array.name} holds {values[index]} for sample {index}. Correct it."
        if np.isinf(values[index]):
            raise InputError(problem)
        gaps.admit(problem, column)
    return Targets(values[rows, None], None, np.zeros(len(rows), bool))


def _with_names(targets: StoredArray, column: str) -> Table | None:
    """Return an array of targets as a table, if arrays beside it may name their samples."""
    path, title = targets.path, _title(column)
    if len(targets.grid) != 1 or not (reader := format_of(path).names):
        return None

    def wanted(key: str, dtype: np.dtype) -> bool:
        return dtype.kind in "SUO" or may_name_samples(_title(key)) or _title(key) == title

    with reading(str(path)):
        arrays = load_function(reader)(path, targets.grid[0], wanted)
    # Names in the targets' own group count, or else in any that has no such targets of its own.
    own = set(map(dirname, keys_named(column, list(arrays))))
    taken = {dirname(key) for key in arrays if _title(key) == title}
    keys = [key for key in arrays if dirname(key) in own and _title(key) != title]
    if not (keys := keys or [key for key in arrays if dirname(key) not in taken]):
        return None
    names = [map(_text, arrays[key].flat) for key in keys]
    values = [f"{value:.17e}" for value in targets.rows(0, targets.shape[0]).flat]
    entries = zip(*names, values, strict=True)
    rows = [TableRow(f"entry {number}", list(cells)) for number, cells in enumerate(entries)]
    return Table(path, [*map(_title, keys), folded(column)], rows, None)


def _title(key: str) -> str:
    return folded(PurePosixPath(key).name)


def _text(cell: object) -> str:
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)


def _from_table(table: Table, columns: Sequence[str], samples: Samples, gaps: _Gaps) -> Targets:
    plain = [table.numbers(table.position(column)) for column in columns]
    numbers = {
        row.place: list(map(number_in, texts))
        for row, *texts in zip(table.rows, *plain, strict=True)
    }
    rows, paired_by = _rows_by_sample(table, columns, samples, gaps)
    if missing := [samples.names[index] for index in samples.indices if index not in rows]:
        gaps.admit(
            f"{table.path} has no row for {some(missing)}. Add one, or leave the sample out."
        )
    values = np.full((len(samples.indices), len(columns)), np.nan)
    unconverged = np.zeros(len(values), bool)
    paired = list(map(rows.get, samples.indices))
    for place, row in enumerate(paired):
        if row:
            values[place] = [
                _target_in(table, row, column, gaps, number)
                for column, number in zip(columns, numbers[row.place], strict=True)
            ]
            unconverged[place] = _did_not_converge(table, row)
    fractions = Fractions(table, paired) if table.has_fractions else None
    places = [row.place if row else "" for row in paired]
    return Targets(values, paired_by, unconverged, fractions, _boundary_of(table), places=places)


def _boundary_of(table: Table) -> str:
    if not table.is_of_labels:
        return "auto"
    if "boundary" not in table.header:  # Earlier releases had one for each property.
        return "faces" if any(name.startswith("tau") for name in table.header) else "periodic"
    stated = {folded(row[table.position("boundary")]) for row in table.rows}
    return stated.pop() if stated in ({"periodic"}, {"faces"}) else "auto"


def _rows_by_sample(
    table: Table, columns: Sequence[str], samples: Samples, gaps: _Gaps
) -> tuple[dict[int, TableRow], str | None]:
    """Pair the rows. Only a table of all samples, or of all that are kept, may pair by order."""
    targets, kept = list(map(table.position, columns)), samples.indices
    if table.rows and len(table.rows) not in (len(samples.names), len(kept)):
        row = table.rows[0]
        for column in columns:  # A row of units is best named before it upsets the count.
            value = number_in(row[table.position(column)])
            _target_in(table, row, column, _Gaps(unlabelled=True), value)
    if len(table.rows) == len(samples.names):
        return paired_rows(table, samples.names, targets, samples.is_stack)
    if len(table.rows) == len(kept) and not table.is_of_labels:
        with suppress(NoSuchSample):
            names = [samples.names[index] for index in kept]
            rows, paired_by = paired_rows(table, names, targets, samples.is_stack)
            return {kept[place]: row for place, row in rows.items()}, paired_by
    rows, paired_by = named_rows(table, samples.names, targets, samples.is_stack)
    if paired_by is not None:
        return rows, paired_by
    remedy = "Give one row for each sample, in their order"
    if gaps.has_option:
        remedy += "; or name each row's sample in a column 'sample'"
        if not gaps.unlabelled:
            remedy += ", and set `labelled_only` if only some have a label"
    elif not samples.is_stack:
        remedy += ", or add a column 'name'"
    raise InputError(
        f"{table.path} has {len(table.rows)} rows of '{table.header[targets[0]]}', but there are "
        f"{len(kept)} samples. {remedy}."
    )


def _did_not_converge(table: Table, row: TableRow) -> bool:
    return table.is_of_labels and row[table.position("converged")].lower() == "false"


def _target_in(table: Table, row: TableRow, column: str, gaps: _Gaps, value: float) -> float:
    """Return the `value` that was read from a cell, or explain why it is no target."""
    if (gaps.unconverged or gaps.unlabelled) and _did_not_converge(table, row):
        return math.nan
    path, text = table.path, row[table.position(column)]
    if math.isnan(value):
        found = f"holds {text!r}" if text else "is empty"
        if not text and path.suffix.lower() in WORKBOOK_SUFFIXES:
            found += ", or a formula with no saved result"
        remedy = _why_unlabelled(table, row, folded(column)) or "Write a plain number there."
        if column in gaps.inputs:
            remedy += " For categories, give each a column of 0 and 1."
        problem = f"{path}, {row.place}: '{column}' {found}. {remedy}"
        crossing = _zero_if_blocked(folded(column))
        is_blocked = text.lower() == "inf" and crossing and column not in gaps.inputs
        if not (text.lower() in _NO_VALUE or is_blocked):
            raise InputError(problem)
        if not (is_blocked and gaps.unconverged and table.has_fractions):
            gaps.admit(problem, column)
        if is_blocked:
            warnings.warn(
                f"Samples that no path crosses have an infinite '{column}' in {path}, and are "
                f"left out. '{crossing}' is 0 there, and needs none left out.",
                stacklevel=1,
            )
    return value


def _zero_if_blocked(column: str) -> str | None:
    """Return the column that is 0 where this one is infinite, since no path crosses."""
    other = re.sub(r"^path(?=\d+_\d$)", "percolating", re.sub("^tau", "diffusivity", column))
    return other if other != column else None


def _why_unlabelled(table: Table, row: TableRow, column: str) -> str | None:
    """Return the reason and the remedy, if mkscale's own table has no value there."""
    if row[table.position(column)].lower() == "inf" and (other := _zero_if_blocked(column)):
        return f"No path crosses that sample. Use '{other}', which is 0 there, or larger tiles."
    if not table.is_of_labels:
        return None
    converged = row[table.position("converged")].lower()
    if not converged:
        return "The table is unfinished. Run the same mkscale label command again to resume it."
    if converged == "false":
        return "That sample did not converge. Run mkscale label again with a higher --max-iter."
    if column.startswith("nu"):
        return "That sample is not held together along an axis. Fit a modulus, or use larger tiles."
    return None
