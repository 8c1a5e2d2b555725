"""Tables, text and numbers as people save them: with titles, in any encoding, with any marks."""

import csv
import io
import math
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from mkscale.errors import InputError, unreadable
from mkscale.io.formats.base import chunks_of, reading

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_MOST_BYTES = 2**28
_MOST_CELLS = 20_000_000  # with those that only pad a row up to its last
_MOST_ELEMENTS = 2_500_000
_MOST_SHEET_ROWS = 2**20
# Below its table of grains, DREAM.3D lists each one's neighbours under this header.
_DREAM3D_LISTS = ("Feature_ID", "NumNeighbors")
# Latin-1 takes the five bytes that cp1252 lacks, so that a foreign remark spoils no numbers.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_CELL = r"(?<![^\t])[-+]?{}(?![^\t])"  # Tabs part the numbers in a line.
_WHOLE = re.compile(_CELL.format(r"\d+"))
_DECIMAL = re.compile(_CELL.format(r"\d*([,.])\d+(?:[eE][+-]?\d+)?"))
_DOUBTFUL = re.compile(_CELL.format(r"[1-9]\d{0,2}([,.])\d{3}"))  # as 1,500
# As 1 500, 1,500,000 or 1.500,25, which have only one reading.
_GROUPED = re.compile(
    _CELL.format(
        r"[1-9]\d{0,2}(?![,.]\d{3}(?![,.]))([,.' \xa0\u202f])\d{3}(\1\d{3})*((?!\1)[,.]\d+)?"
    )
)


class NoSuchColumn(InputError):
    """A column that is missing, for which a caller may try another name."""


@dataclass(frozen=True)
class TableRow:
    """A row of a table. Indexing gives a cell's text, which is empty past the row's end."""

    place: str  # such as "line 3"
    cells: list[str]

    def __getitem__(self, position: int) -> str:
        return self.cells[position].strip() if position < len(self.cells) else ""


@dataclass(frozen=True)
class Table:
    """The rows of a table under its header, as text."""

    path: Path
    titles: list[str]
    rows: list[TableRow]
    delimiter: str | None  # a workbook has none

    @cached_property
    def header(self) -> list[str]:
        """The titles, folded."""
        return list(map(folded, self.titles))

    @property
    def is_of_labels(self) -> bool:
        """Whether `mkscale label` wrote the table."""
        return {"sample", "fraction0", "converged"} <= set(self.header)

    @property
    def has_fractions(self) -> bool:
        """Whether it states its samples' fractions, as those of `label` and `describe` do."""
        return self.is_of_labels or {"sample", "fraction0", "fraction1"} <= set(self.header)

    def position(self, column: str) -> int:
        return self.header.index(folded(column))

    def numbers(self, position: int, *, counts: bool = False) -> list[str]:
        """Return a column's cells in plain form, or refuse a number that has two readings."""
        # A workbook's numbers have no spelling, so its text says nothing of other columns.
        cells = (cell.strip() for row in self.rows for cell in row.cells if self.delimiter)
        return in_plain_form(
            [row[position] for row in self.rows],
            lambda index: f"{self.path}, {self.rows[index].place}",
            beside=cells,
            semicolons=self.delimiter == ";" and len(self.header) > 1,
            counts=counts,
        )


def folded(text: str) -> str:
    """Return text without differences of case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold()


def read_table(path: Path, column: str, *others: str) -> Table:
    """Read a CSV, TSV or xlsx table whose header has `column` and the `others`."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Paths start from the working folder.")
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path} is over {_MOST_BYTES // 2**20} MiB. Keep only two columns.")
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path} cannot be read. Save it as .xlsx or CSV.")
    workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
    grids = list(_sheets(path) if workbook else _splittings(path))
    if any(grid.rows and grid.rows[0].cells[:3] == ["tile", "size", "quantity"] for grid in grids):
        raise InputError(
            f"{path} compares tile sizes, and holds no labels. Those of each size are beside it, "
            f"with names such as {path.stem}-32x32x32{path.suffix}."
        )
    found = [table for grid in grids if (table := _under_header(grid, column))]
    if not found:
        rows = [row for grid in grids for row in grid.rows[:10]]
        widest = max(rows, key=lambda row: sum(map(bool, row.cells)), default=TableRow("", []))
        seen = f"It has {', '.join(filter(None, widest.cells))[:300]}." if rows else "It is empty."
        raise NoSuchColumn(f"{path} has no column '{column}'. {seen}")
    if workbook:
        found = [table for table in found if table.rows] or found[:1]
        if len(found) > 1:
            raise InputError(f"{path} has the column '{column}' on several sheets. Keep it on one.")
    # The right delimiter is the one that gives the most columns.
    table = max(found, key=lambda table: sum(map(bool, table.header)))
    for name in (column, *others):
        if folded(name) not in table.header:
            seen = ", ".join(filter(None, table.header))[:300]
            raise NoSuchColumn(f"{path} has no column '{name}' beside '{column}'. It has {seen}.")
        if table.header.count(folded(name)) > 1:
            raise InputError(f"{path} has the column '{name}' twice. Rename one.")
    for row in table.rows:
        if table.delimiter and any(cell.strip() for cell in row.cells[len(table.header) :]):
            raise InputError(
                f"{path}, {row.place} has more cells than the header. "
                f"Put quotes around any value that contains {table.delimiter!r}."
            )
    return table


def _under_header(grid: Table, column: str) -> Table | None:
    """Find the header among a grid's rows: the one with `column`, though a title may have it."""
    rows, wanted = grid.rows, folded(column)
    headers = [index for index, row in enumerate(rows[:100]) if wanted in map(folded, row.cells)]
    if not headers:
        return None

    def has_number_below(index: int) -> bool:
        position = list(map(folded, rows[index].cells)).index(wanted)
        below = "".join(row[position] for row in rows[index + 1 : index + 2])
        return bool(re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?", below))

    widest = max(headers, key=lambda index: sum(map(bool, rows[index].cells)))
    index = next(filter(has_number_below, headers), widest)
    body = takewhile(lambda row: (row[0], row[1]) != _DREAM3D_LISTS, rows[index + 1 :])
    return Table(grid.path, rows[index].cells, list(body), grid.delimiter)


def _splittings(path: Path) -> Iterator[Table]:
    """Yield all rows of a text file, with no header yet, as each delimiter would split them."""
    text = read_text(path)
    for delimiter in ";\t,|":
        lines = io.StringIO(text, newline="")
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [
                TableRow(f"line {reader.line_num}", row) for row in reader if "".join(row).strip()
            ]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}. Check quotes.") from None
        yield Table(path, [], rows, delimiter)


def _check_workbook_size(path: Path) -> None:
    """Count a workbook's XML elements, which is far quicker than openpyxl's reading of them."""
    size = elements = 0
    with zipfile.ZipFile(path) as archive:
        for name in (name for name in archive.namelist() if name.endswith(".xml")):
            for chunk in chunks_of(archive.open(name)):
                size += len(chunk)
                elements += chunk.count(b"<") - chunk.count(b"</")
                if size > _MOST_BYTES or elements > _MOST_ELEMENTS:
                    raise InputError(
                        f"{path} is past the limit for a workbook: {_MOST_BYTES // 2**20} MiB or "
                        f"{_MOST_ELEMENTS:,} elements of XML, which is about a million cells, "
                        "empty ones too. Save the sheet as CSV."
                    )


def _sheets(path: Path) -> Iterator[Table]:
    import openpyxl

    cells = 0
    with reading(str(path)), warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        _check_workbook_size(path)
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # some programs declare too few rows
            rows = []
            for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
                if number > _MOST_SHEET_ROWS:
                    raise ValueError(f"a sheet goes past Excel's last row, {_MOST_SHEET_ROWS:,}")
                if (cells := cells + len(values)) > _MOST_CELLS:
                    raise InputError(f"{path} has over {_MOST_CELLS:,} cells. Keep two columns.")
                texts = ["" if value is None else str(value) for value in values]
                if "".join(texts).strip():
                    rows.append(TableRow(f"sheet '{sheet.title}', row {number}", texts))
            yield Table(path, [], rows, None)


def number_in(text: str) -> float:
    """Read a number with a decimal point or comma. Anything else, or infinity, gives NaN."""
    (plain,), _ = _ungrouped([text])
    plain = plain.replace(",", ".")
    return float(plain) if _NUMBER.fullmatch(plain) and math.isfinite(float(plain)) else math.nan


def in_plain_form(
    texts: Iterable[str],
    place: Callable[[int], str],
    *,
    beside: Iterable[str] = (),
    semicolons: bool = False,
    counts: bool = False,
) -> list[str]:
    """Rewrite the cells of a column, or the lines of a grid, with decimal points and no grouping.

    The mark in 1,500 or 2.000 is for thousands if other `texts` are grouped with it. It is for
    decimals if the other numbers use it so: those in `texts`, or else the cells `beside` them. If
    they use the other mark, `counts` are in thousands. If they use none, a point is for decimals,
    and between `semicolons` a comma too, unless whole numbers make that doubtful. All else is
    refused, with the `place` of that text.
    """
    texts, grouping = _ungrouped(texts)
    marks = {mark for mark in ",." if any(mark in text for text in texts)}
    others, grouping_beside = _ungrouped(beside if marks else [])
    if not marks or (marks == {"."} and not (others or grouping or semicolons)):
        return texts  # Most grids are so, and may be huge.
    # `decimal` gets the marks that are known to be for decimals.
    own = _decimal_marks(texts, grouping)
    if len(shown := own or _decimal_marks(others, grouping_beside)) == 1:
        decimal = shown
    elif own or len(marks) > 1:
        decimal = set()
    elif not semicolons:
        decimal = {"."}
    else:
        # Beside plain whole numbers, 8.000 is how a German spreadsheet writes 8000.
        has_whole = any(map(_WHOLE.search, others if counts else texts))
        decimal = set() if has_whole and (counts or "." in marks) else marks
    for index, text in enumerate(texts):
        for found in _DOUBTFUL.finditer(text):
            if found[1] in decimal:
                continue
            if not (decimal and (counts or grouping)):
                raise InputError(
                    f"{place(index)}: the {found[1]!r} in {found[0]!r} could mark decimals or "
                    "thousands. Write decimal points, and no other separator."
                )
            texts[index] = text.replace(found[1], "")
    return [text.replace(",", ".") for text in texts]


def _ungrouped(texts: Iterable[str]) -> tuple[list[str], set[str]]:
    """Remove the marks that can only group thousands, and return which of , and . did so."""
    grouping = set()

    def without_mark(found: re.Match[str]) -> str:
        grouping.add(found[1])
        return found[0].replace(found[1], "")

    plain = [_GROUPED.sub(without_mark, text.replace("\N{MINUS SIGN}", "-")) for text in texts]
    return plain, grouping & {",", "."}


def _decimal_marks(texts: Iterable[str], grouping: set[str]) -> set[str]:
    """Return the decimal marks of the numbers that can be read in only one way."""
    seen = {mark for text in texts for mark in _DECIMAL.findall(_DOUBTFUL.sub("", text))}
    return seen | {"," if mark == "." else "." for mark in grouping}


def read_text(path: Path) -> str:
    """Return a file's text, with plain minus signs and spaces."""
    try:
        text = decode(path.read_bytes())
    except OSError as error:
        raise unreadable(path, error) from None
    if "\0" in text:
        raise InputError(f"{path} is not text. Save it as CSV in UTF-8.")
    return text.replace("\N{MINUS SIGN}", "-").replace("\N{NO-BREAK SPACE}", " ")


def decode(content: bytes) -> str:
    """Decode with the first encoding that fits. Guessing by looks garbles short tables."""
    no_guessing: dict[str, Any] = {"steps": 1, "chunk_size": 0, "preemptive_behaviour": False}
    return str(from_bytes(content, cp_isolation=_ENCODINGS, **no_guessing).best())
