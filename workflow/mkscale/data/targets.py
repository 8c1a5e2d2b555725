"""Measured targets: an array beside the structures, or a column of a text table."""

import codecs
import csv
import io
import math
import re
from pathlib import Path

import numpy as np

from mkscale.data.sources import open_array
from mkscale.errors import InputError

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")

Row = tuple[int, list[str]]  # with its line number


def read_array_targets(path: Path, key: str, samples: int) -> np.ndarray:
    array = open_array(path, key)
    if array.shape not in ((samples,), (samples, 1)):
        raise InputError(
            f"{array.name} has the shape {array.shape}, "
            f"but must hold one number for each of the {samples} samples."
        )
    values = array.read(0, samples).astype(np.float64).ravel()
    for index in np.flatnonzero(~np.isfinite(values)):
        raise InputError(f"{array.name} holds {values[index]} for sample {index}. Correct it.")
    return values


def read_table_targets(path: Path, column: str, samples: int) -> np.ndarray:
    """The named column, paired with the samples by order."""
    delimiter, header, rows = _find_table(path, _text(path), column)
    position = [_folded(name) for name in header].index(_folded(column))
    cells = []
    for line, row in rows:
        if any(cell.strip() for cell in row[len(header) :]):
            raise InputError(
                f"{path}, line {line} has more cells than the header. "
                f"Put quotes around any value that contains {delimiter!r}."
            )
        cells.append((line, row[position].strip() if position < len(row) else ""))
    _refuse_ambiguous_commas(path, cells, semicolons=delimiter == ";" and len(header) > 1)
    values = [_number(path, line, column, text) for line, text in cells]
    if len(values) != samples:
        raise InputError(
            f"{path} has {len(values)} rows of '{column}', but there are {samples} samples. "
            "Give one row for each sample, in their order."
        )
    return np.array(values)


def _text(path: Path) -> str:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", errors="replace")
    if b"\0" in content:
        raise InputError(f"{path} is not a text table. Save it as CSV in UTF-8.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", errors="replace")


def _find_table(path: Path, text: str, column: str) -> tuple[str, list[str], list[Row]]:
    """The delimiter, the header and the rows below it.

    The header is the widest row that has `column` as a cell, since a title may have it too.
    """
    candidates = []
    for delimiter in ";\t,|":
        lines = io.StringIO(text, newline="")
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, row) for row in reader if any(map(str.strip, row))]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}. Check quotes.") from None
        candidates += [
            (delimiter, row, rows[index + 1 :])
            for index, (_, row) in enumerate(rows)
            if _folded(column) in map(_folded, row)
        ]
    if not candidates:
        first = text.strip().splitlines()[0][:200] if text.strip() else ""
        raise InputError(f"{path} has no column '{column}'. Its first line is {first!r}.")
    delimiter, header, rows = max(candidates, key=lambda found: sum(map(bool, found[1])))
    if list(map(_folded, header)).count(_folded(column)) > 1:
        raise InputError(f"{path} has the column '{column}' twice. Rename one.")
    return delimiter, header, rows


def _folded(name: str) -> str:
    return " ".join(name.split()).casefold()


def _refuse_ambiguous_commas(path: Path, cells: list[tuple[int, str]], semicolons: bool) -> None:
    """A comma marks decimals if semicolons or another value say so, and no value has a point."""
    with_comma = [(line, text) for line, text in cells if "," in text]
    doubtful = [(line, text) for line, text in with_comma if _THOUSANDS.fullmatch(text)]
    evidence = semicolons or len(doubtful) < len(with_comma)
    if doubtful and (not evidence or any("." in text for _, text in cells)):
        line, text = doubtful[0]
        raise InputError(
            f"{path}, line {line}: the comma in {text!r} could mark decimals or thousands. "
            "Write decimal points and no thousands separators."
        )


def _number(path: Path, line: int, column: str, text: str) -> float:
    plain = text.replace(",", ".").replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(plain) or not math.isfinite(float(plain)):
        found = f"holds {text!r}" if text else "is empty"
        raise InputError(f"{path}, line {line}: '{column}' {found}. Write a plain number there.")
    return float(plain)
