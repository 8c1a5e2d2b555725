"""Pairing the rows of a table with the samples: by name, by number or by order."""

import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from mkscale.errors import InputError
from mkscale.files import printable
from mkscale.io.listing import SUFFIX_PATTERN, some
from mkscale.io.tables import Table, TableRow, folded

_COUNTER = r"(id|no\.?|nr\.?|number|index|#)"
_THING = r"(file|image|scan|sample|structure|specimen|tile|slice)s?"
_NAME_HEADER = re.compile(rf"{_THING}[ _-]?((name|path|file|{_COUNTER})s?)?|(file)?names?|paths?")
_COUNTER_HEADER = re.compile(rf"{_COUNTER}|label|(unnamed: 0)?")
_WHOLE = re.compile(r"0*([0-9]{1,18})(?:[.,]0+)?")  # a spreadsheet drops the zeros of 007
_SUFFIX = re.compile(f"{SUFFIX_PATTERN}(?=@|$)")
_CORNER = re.compile(r"@(\d+(_\d+){1,2})$")  # ends the name of a tile
_UNLIKELY = 1e-4


def may_name_samples(header: str) -> bool:
    """Tell whether a header, such as 'file' or 'id', suggests a column of samples' names."""
    return bool(_NAME_HEADER.fullmatch(header) or re.fullmatch(f"{_COUNTER}s?", header))


class NoSuchSample(InputError):
    """A row that names no sample, perhaps because that sample was dropped."""


def paired_rows(
    table: Table, names: Sequence[str], targets: Collection[int], stack: bool
) -> tuple[dict[int, TableRow], str | None]:
    """Pair a table that has a row for each sample. Return the rows, and the header that pairs them.

    Without a column of names, the header is None and they pair by order. The samples of a `stack`
    have no names, only their places in it.
    """
    columns = _columns(table, names, targets, stack)
    if column := _column_of_names(columns, stack) or _column_of_numbers(table, columns, stack):
        return _by_name(table, column), column.header
    for column in columns:
        if column.says_names and column.is_numeric:
            _warn_if_out_of_step(table, column)
    return dict(enumerate(table.rows)), None


def named_rows(
    table: Table, names: Sequence[str], targets: Collection[int], stack: bool
) -> tuple[dict[int, TableRow], str | None]:
    """Pair a table of only some samples as `paired_rows` does, but never by order."""
    columns = _columns(table, names, targets, stack) if table.rows else []
    # Among many numbered samples, a few whole numbers of any meaning would find some.
    columns = [c for c in columns if not c.is_numeric or may_name_samples(c.header)]
    column = _column_of_names(columns, stack) or _column_of_numbers(table, columns, stack)
    # Here 1, 2, 3 under 'sample' cannot stand for an order, so they are names.
    column = column or next((c for c in columns if c.says_names and c.share_named), None)
    if not column:
        return {}, None
    rows = _by_name(table, column)
    if stack and column.names != names and len(names) - 1 not in rows:
        raise InputError(
            f"{table.path}: the numbers in '{column.header}' could count the samples from 0 or "
            f"from 1. Add a row for sample 0 if they count from 0, or else for {len(names)}. Its "
            "other cells may be empty."
        )
    _warn_if_of_larger_tiles(table, names, rows)
    return rows, column.header


def _warn_if_of_larger_tiles(table: Table, names: Sequence[str], named: Collection[int]) -> None:
    # A tile is named by its corner alone, which a tile of half its size has too.
    endings = [_CORNER.search(name) for name in names]
    if not all(endings):
        return
    corners = np.array([["0", *found[1].split("_")][-3:] for found in endings if found], int)
    ours = corners[list(named)]
    steps, our_steps = np.gcd.reduce(corners), np.gcd.reduce(ours)
    varying = np.ptp(ours, axis=0) > 0
    chance = np.prod(steps[varying] / our_steps[varying]) ** len(ours)
    if chance < _UNLIKELY:
        warnings.warn(
            f"{table.path} names only tiles that are {our_steps[varying].max()} voxels apart, so "
            "its labels may be those of larger tiles. Check that `tile` is the one they are for.",
            stacklevel=2,
        )


def _columns(
    table: Table, names: Sequence[str], targets: Collection[int], stack: bool
) -> list["_Column"]:
    finder, columns = SampleFinder(names), []
    from_one = SampleFinder([str(int(name) + 1) for name in names]) if stack else finder
    for position, header in enumerate(table.header):
        # A table of labels has dozens of columns, which take long to try and name nothing.
        if position not in targets and (header == "sample" or not table.is_of_labels):
            cells = [row[position] for row in table.rows]
            stems = set(map(_stem, cells))
            from_zero = "0" in stems or stems == set(names) or table.is_of_labels
            find = finder if from_zero else from_one
            columns.append(_Column(header, cells, find.names, [find(cell) for cell in cells]))
    return columns


class SampleFinder:
    """A search for the samples that a cell may mean: s3, S3.tif and 3 all find s3_mask.tif."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._exact = {printable(name): [index] for index, name in enumerate(names)}
        self._whole: dict[str, list[int]] = defaultdict(list)
        self._partial: dict[str, list[int]] = defaultdict(list)
        stems = [_stem(folded(name)) for name in names]
        for index, (stem, number) in enumerate(zip(stems, _own_numbers(stems), strict=True)):
            for spelling in {folded(names[index]), stem}:
                self._whole[spelling].append(index)
            for spelling in {number, *(stem[: end.start()] for end in re.finditer("[_. -]", stem))}:
                self._partial[spelling].append(index)

    def __call__(self, text: str) -> list[int]:
        parts = folded(text).replace("\\", "/").split("/")
        endings = ["/".join(parts[start:]) for start in range(len(parts))]
        # Our own tables put a quote before a name that a spreadsheet would run as a formula.
        ways = [self._exact.get(text), self._exact.get(text.removeprefix("'"))]
        ways += map(self._whole.get, [*endings, *map(_stem, endings)])
        ways.append(self._partial.get(_stem(parts[-1])) if text else None)
        return next(filter(None, ways), [])


def _stem(name: str) -> str:
    stem = _SUFFIX.sub("", name)
    return whole[1] if (whole := _WHOLE.fullmatch(stem)) else stem


def _own_numbers(stems: list[str]) -> list[str]:
    """Return the one number in which the names differ, or empty texts if there is not just one."""
    numbers = [tuple(map(_stem, re.findall("[0-9]+", stem))) for stem in stems]
    alike = len(set(map(len, numbers))) == 1
    varying = [group for group in zip(*numbers, strict=False) if alike and len(set(group)) > 1]
    return list(varying[0]) if len(varying) == 1 else [""] * len(stems)


@dataclass(frozen=True)
class _Column:
    """A column of a table, seen as a list of samples' names."""

    header: str
    cells: list[str]
    names: Sequence[str]  # of the samples, which in a stack may count from 1
    found: list[list[int]]  # the samples that each cell may mean

    @property
    def says_names(self) -> bool:
        return bool(_NAME_HEADER.fullmatch(self.header))

    @property
    def is_numeric(self) -> bool:
        return all(_WHOLE.fullmatch(cell) for cell in self.cells if cell)

    @property
    def counts_rows(self) -> bool:
        """Whether its numbers run 0, 1, 2, … or 1, 2, 3, …"""
        count = [str(number) for number in range(len(self.cells) + 1)]
        return list(map(_stem, self.cells)) in (count[:-1], count[1:])

    @property
    def share_named(self) -> float:
        """The share of the samples, or of the rows if fewer, that its cells name beyond doubt."""
        named = {found[0] for found in self.found if len(found) == 1}
        return len(named) / min(len(self.cells), len(self.names))


def _column_of_names(columns: list[_Column], stack: bool) -> _Column | None:
    worded = [column for column in columns if not column.is_numeric]
    likely = [c for c in worded if c.share_named >= 0.5 and (c.says_names or not stack)]
    return max(likely, key=lambda column: (column.share_named, column.says_names), default=None)


def _column_of_numbers(table: Table, columns: list[_Column], stack: bool) -> _Column | None:
    """Return the column that numbers the samples, or else one whose header says it names them."""
    # Numbers may as well count the rows, or be measurements, so the header has a say.
    numeric = [c for c in columns if c.is_numeric and any(c.cells) and not c.counts_rows]
    named = [column for column in numeric if column.says_names and column.share_named]
    counters = [c for c in numeric if _COUNTER_HEADER.fullmatch(c.header) and c.share_named > 0.7]
    chosen = named or counters
    doubtful = chosen or [column for column in numeric if column.share_named == 1]
    if doubtful and (not chosen or any(column.cells != chosen[0].cells for column in chosen)):
        raise InputError(
            f"{table.path}: the numbers in {some([repr(column.header) for column in doubtful])} "
            "could say which sample each row is. Call the one that does 'sample', and remove "
            "any other."
        )
    # Names that fit no file are a mistake, unless the samples have none.
    unfit = [c for c in columns if c.says_names and any(c.cells) and not stack]
    unfit = [c for c in unfit if not (c.is_numeric and c.counts_rows)]
    return next(iter(chosen or unfit), None)


def _warn_if_out_of_step(table: Table, column: _Column) -> None:
    # Numbers 1 to N are taken to count the rows, but the files' own may have a gap.
    names = column.names
    for index, (cell, found) in enumerate(zip(column.cells, column.found, strict=True)):
        if len(found) == 1 and found != [index]:
            warnings.warn(
                f"{table.path} is paired by order, since '{column.header}' only counts its rows. "
                f"So {column.header} {cell} goes with {names[index]}, not {names[found[0]]}. "
                "Check that, or add a column 'name' with each sample's name.",
                stacklevel=2,
            )
            return


def _by_name(table: Table, column: _Column) -> dict[int, TableRow]:
    paired: dict[int, TableRow] = {}
    for row, cell, found in zip(table.rows, column.cells, column.found, strict=True):
        start, names = f"{table.path}, {row.place}", column.names
        if not found:
            if any(column.found):
                remedy = "Correct or remove that row"
            elif _CORNER.search(cell) and "@" not in names[0]:
                remedy = "That names a tile, so give the `tile` that the table was made with"
            else:
                remedy = "No row fits, so use those names"
            raise NoSuchSample(
                f"{start}: '{column.header}' holds {cell!r}, but no sample has "
                f"that name. The samples are {some(names)}. {remedy}."
            )
        if len(found) > 1:
            either = some([names[index] for index in found])
            raise InputError(f"{start}: {cell!r} could be {either}. Give the whole name.")
        if found[0] in paired:
            earlier = paired[found[0]].place
            raise InputError(f"{start} repeats the name {cell!r} of {earlier}. Keep one.")
        paired[found[0]] = row
    return paired
