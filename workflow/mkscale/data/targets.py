"""Measured targets: columns of a table, or arrays."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mkscale.data.agreement import warn_of_absent_chunks
from mkscale.data.formats import ARRAY_FORMATS, open_array, suffix_of
from mkscale.data.formats.base import SourceArray
from mkscale.data.formats.choice import Choice
from mkscale.data.named_arrays import table_with_names
from mkscale.data.numbers import number_in
from mkscale.data.ordering import counters, disputed, some
from mkscale.data.pairing import NoSuchSample, named_rows, paired_rows
from mkscale.data.sources import Source
from mkscale.data.tables import Row, Table, read_table
from mkscale.data.target_cells import Gaps, did_not_converge, target_in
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
