"""Measured targets: columns of a table, or arrays."""

import math
import re
import warnings
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from mkscale.errors import InputError
from mkscale.io.formats import ARRAY_FORMATS, READERS, open_array, suffix_of
from mkscale.io.formats.base import SourceArray, reading
from mkscale.io.formats.hdf5 import open_file
from mkscale.io.formats.numpy import npy_header
from mkscale.io.listing import counters, disputed, some, warn_of_absent_chunks
from mkscale.io.options import Choice
from mkscale.io.pairing import NoSuchSample, may_name_samples, named_rows, paired_rows
from mkscale.io.source import Source
from mkscale.io.tables import WORKBOOK_SUFFIXES, Row, Table, folded, number_in, read_table

# An array of targets as a table, if an array beside it says which sample each belongs to.


def table_with_names(path: Path, targets: SourceArray, column: str) -> Table | None:
    if len(targets.grid) != 1:
        return None
    with reading(str(path)):
        if suffix_of(path) == ".npz":
            beside = _in_npz(path, targets.grid[0])
        elif READERS[suffix_of(path)] is READERS[".h5"]:
            beside = _in_hdf5(path, targets.grid[0], column)
        else:
            return None
    columns = [(name, list(map(_text, cells.flat))) for name, cells in beside]
    columns = [(name, cells) for name, cells in columns if name != _header(column)]
    if not columns:
        return None
    values = [f"{value:.17e}" for value in targets.rows(0, targets.shape[0]).flat]
    header, cells = zip(*columns, (folded(column), values), strict=True)
    rows = [Row(f"entry {n}", list(row)) for n, row in enumerate(zip(*cells, strict=True))]
    return Table(path, list(header), rows, None)


def _in_npz(path: Path, count: int) -> list[tuple[str, np.ndarray]]:
    found = []
    with zipfile.ZipFile(path) as archive:
        for member in (name for name in archive.namelist() if name.endswith(".npy")):
            name = _header(member.removesuffix(".npy"))
            shape, _, dtype = npy_header(archive.open(member))
            if math.prod(shape) != count or not _may_name(name, dtype):
                continue
            if dtype.hasobject:
                warnings.warn(
                    f"'{name}' in {path} is a pickle, so it is not read and pairs no targets. "
                    "If it holds the samples' names, save it with .astype(str).",
                    stacklevel=2,
                )
            else:
                found.append((name, np.lib.format.read_array(archive.open(member))))
    return found


def _in_hdf5(path: Path, count: int, column: str) -> list[tuple[str, np.ndarray]]:
    """Those in the targets' own group, or else in any that has no such targets of its own."""
    with open_file(path) as file:
        nodes: dict[str, Any] = {}
        file.visititems(nodes.__setitem__)
        arrays = [key for key, node in nodes.items() if getattr(node, "size", None) == count]
        keys = [key for key in arrays if _may_name(_header(key), nodes[key].dtype)]
        own = {_group(key) for key in Choice(column).found_in(arrays)}
        taken = {_group(key) for key in arrays if _header(key) == _header(column)}
        near = [key for key in keys if _group(key) in own and _header(key) != _header(column)]
        chosen = near or [key for key in keys if _group(key) not in taken]
        return [(_header(key), np.asarray(nodes[key][()])) for key in chosen]


def _may_name(header: str, dtype: np.dtype) -> bool:
    return dtype.kind in "SUO" or may_name_samples(header)


def _header(key: str) -> str:
    return folded(PurePosixPath(key).name)


def _group(key: str) -> PurePosixPath:
    return PurePosixPath(key).parent


def _text(cell: object) -> str:
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)


# The target in one cell of a table, or why there is none.


_NO_VALUE = ("", "nan", "na", "n/a", "#n/a")  # as NumPy, R, people and spreadsheets write it


@dataclass(frozen=True)
class Gaps:
    """Which samples may lack a target, and get NaN."""

    unconverged: bool = False
    unlabelled: bool = False
    way_out: str = ""  # how to allow the unlabelled ones, if the user can

    def admit(self, problem: str) -> None:
        """A sample has no label, which is an error unless that is allowed."""
        if not self.unlabelled:
            raise InputError(problem + self.way_out)


def did_not_converge(table: Table, row: Row) -> bool:
    return table.is_of_labels and row[table.position("converged")].lower() == "false"


def target_in(table: Table, row: Row, column: str, gaps: Gaps, value: float) -> float:
    """Return the `value` that was read from a cell, or explain why it is no target."""
    if (gaps.unconverged or gaps.unlabelled) and did_not_converge(table, row):
        return math.nan
    path, text = table.path, row[table.position(column)]
    if math.isnan(value):
        found = f"holds {text!r}" if text else "is empty"
        if not text and path.suffix.lower() in WORKBOOK_SUFFIXES:
            found += ", or a formula with no saved result"
        remedy = _why_unlabelled(table, row, folded(column)) or "Write a plain number there."
        problem = f"{path}, {row.place}: '{column}' {found}. {remedy}"
        is_blocked = text.lower() == "inf" and folded(column).startswith("tau")
        if not (text.lower() in _NO_VALUE or is_blocked):
            raise InputError(problem)
        gaps.admit(problem)
        if is_blocked:
            warnings.warn(
                f"Samples that no path crosses have no '{column}' in {path}, and are left out. So "
                "the model cannot know of such samples. The diffusivity is 0 there, and needs none "
                "left out.",
                stacklevel=1,
            )
    return value


def _why_unlabelled(table: Table, row: Row, column: str) -> str | None:
    """The reason and the remedy, if the table is one that `mkscale label` wrote."""
    if not table.is_of_labels:
        return None
    converged = row[table.position("converged")].lower()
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

    @property
    def indices(self) -> list[int]:
        """Of those that are kept."""
        return [i for i in range(len(self.names)) if self.kept is None or self.kept[i]]

    @property
    def is_stack(self) -> bool:
        return not self.files and self.names[0].isdigit()


@dataclass(frozen=True)
class Fractions:
    """The volume fractions that a table of labels states, which tell what was solved."""

    table: Table
    rows: Sequence[Row | None]  # for each sample

    def require_same(self, found: np.ndarray) -> None:
        """Refuse samples whose fractions are other. Their phases may be in any order."""
        header = self.table.header
        columns = [at for at, name in enumerate(header) if re.fullmatch(r"fraction\d+", name)]
        texts = [[row[at] if row else "" for at in columns] for row in self.rows]
        stated = np.vectorize(number_in)(texts)
        # A spreadsheet may have rounded them.
        decimals = np.vectorize(lambda text: len(re.sub(r"^\d*[.,]?|[eE].*", "", text)))(texts)
        slack = (0.51 * 10.0**-decimals).clip(1e-6, 0.0051)
        for own in found.T[found.any(axis=0)]:
            wrong = min((abs(stated - own[:, None]) > slack).T, key=np.count_nonzero)
            if first := self.rows[wrong.argmax()] if wrong.any() else None:
                raise InputError(
                    f"{self.table.path} holds labels of other data: its 'fraction' columns "
                    f"disagree with {wrong.sum():,} of the {len(own):,} samples, as in "
                    f"{first.place}. Read them with the `threshold` and `phases` that they were "
                    "labelled with, or label them again. If you have changed those columns, "
                    "delete them."
                )


@dataclass(frozen=True)
class Targets:
    values: np.ndarray  # with a row for each sample that is kept
    first_pairs: str
    paired_by: str | None  # the name column; without one, they pair by order
    parts: tuple[Path, ...]  # other files that were read
    unconverged: np.ndarray  # for each sample, whether that is why its values are NaN
    fractions: Fractions | None


def holds_arrays(path: Path) -> bool:
    return suffix_of(path) in ARRAY_FORMATS


def read_targets(path: Path, column: str, samples: Samples, *, gaps: bool = False) -> Targets:
    """One target for each sample that is kept, as a study needs."""
    targets = _read(path, [column], samples, Gaps(unconverged=gaps))
    return replace(targets, values=targets.values[:, 0])


def read_columns(
    path: Path,
    columns: Sequence[str],
    samples: Samples,
    *,
    gaps: bool = False,
    labelled_only: bool = False,
) -> Targets:
    """Targets shaped (samples, columns).

    With `gaps`, a label that did not converge is NaN. With `labelled_only`, so is any that is
    missing.
    """
    way_out = " To use just the samples that have a label, set `labelled_only`."
    targets = _read(path, columns, samples, Gaps(gaps, labelled_only, way_out))
    for column, values in zip(columns, targets.values.T, strict=True):
        if np.isnan(values).all() and not targets.unconverged.any():
            raise InputError(f"{path} has no value of '{column}' for any sample. Add some.")
    return targets


class _Found(NamedTuple):
    values: np.ndarray  # shaped (samples, columns)
    paired_by: str | None
    unconverged: np.ndarray
    fractions: Fractions | None = None


def _read(path: Path, columns: Sequence[str], samples: Samples, gaps: Gaps) -> Targets:
    if holds_arrays(path):
        arrays = _open_arrays(path, columns)
        warn_of_absent_chunks([array for _, array in arrays])
        found = [_from_array(path, array, column, samples, gaps) for column, array in arrays]
    else:
        arrays, found = [], [_from_table(read_table(path, *columns), columns, samples, gaps)]
    values = np.hstack([one.values for one in found])
    pairs = _first_pairs([samples.names[index] for index in samples.indices], values)
    by_order = any(one.paired_by is None for one in found)
    if by_order and len(samples.files) > 1:
        _check_order(path, samples.files, pairs)
    parts = tuple(dict.fromkeys(part for _, array in arrays for part in array.parts))
    paired_by = None if by_order else found[0].paired_by
    return Targets(values, pairs, paired_by, parts, found[0].unconverged, found[0].fractions)


def _first_pairs(names: Sequence[str], values: np.ndarray) -> str:
    rows = np.flatnonzero(~np.isnan(values).all(axis=1))
    pairs = [f"{names[row]} = {' / '.join(f'{y:.6g}' for y in values[row])}" for row in rows[:3]]
    return ", ".join([*pairs, "…"] if len(rows) > 3 else pairs)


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


def _open_arrays(path: Path, columns: Sequence[str]) -> list[tuple[str, SourceArray]]:
    is_single = suffix_of(path) == ".npy"
    if is_single and len(columns) > 1:
        raise InputError(
            f"{path} is a single array, so it cannot hold {some(columns)}. Save them in an .npz "
            "file or a table, each under its name."
        )
    return [(name, open_array(path, Choice(None if is_single else name))) for name in columns]


def _from_array(
    path: Path, array: SourceArray, column: str, samples: Samples, gaps: Gaps
) -> _Found:
    # In the structures' own file, each target is in its sample's row.
    if samples.path != path.resolve() and (table := table_with_names(path, array, column)):
        return _from_table(table, [column], samples, gaps)
    kept = np.array(samples.indices)
    if array.grid not in ((len(samples.names),), (len(kept),)):
        problem = f"{array.name} has the shape {array.shape}, "
        problem += f"but must hold one number for each of the {len(kept)} samples."
        if gaps.way_out:
            problem += " Give NaN for those without a label, and set `labelled_only`."
        raise InputError(problem)
    values = array.rows(0, array.shape[0]).astype(np.float64).ravel()
    rows = kept if len(values) == len(samples.names) else np.arange(len(values))
    for index in rows[~np.isfinite(values[rows])]:
        problem = f"{array.name} holds {values[index]} for sample {index}. Correct it."
        if np.isinf(values[index]):
            raise InputError(problem)
        gaps.admit(problem)
    return _Found(values[rows, None], None, np.zeros(len(rows), bool))


def _from_table(table: Table, columns: Sequence[str], samples: Samples, gaps: Gaps) -> _Found:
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
                target_in(table, row, column, gaps, number)
                for column, number in zip(columns, numbers[row.place], strict=True)
            ]
            unconverged[place] = did_not_converge(table, row)
    has_fractions = table.is_of_labels or {"sample", "fraction0", "fraction1"} <= {*table.header}
    fractions = Fractions(table, paired) if has_fractions else None
    return _Found(values, paired_by, unconverged, fractions)


def _rows_by_sample(
    table: Table, columns: Sequence[str], samples: Samples, gaps: Gaps
) -> tuple[dict[int, Row], str | None]:
    """Only a table of all samples, or of all that are kept, may pair by order."""
    targets, kept = list(map(table.position, columns)), samples.indices
    for row in table.rows[:1] if len(table.rows) not in (len(samples.names), len(kept)) else []:
        for column in columns:  # A row of units is best named before it upsets the count.
            value = number_in(row[table.position(column)])
            target_in(table, row, column, Gaps(unlabelled=True), value)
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
    if gaps.way_out:
        remedy += "; or name each row's sample in a column 'sample'"
        if not gaps.unlabelled:
            remedy += ", and set `labelled_only` if only some have a label"
    elif not samples.is_stack:
        remedy += ", or add a column 'name'"
    raise InputError(
        f"{table.path} has {len(table.rows)} rows of '{table.header[targets[0]]}', but there are "
        f"{len(kept)} samples. {remedy}."
    )
