"""Grids of numbers in text files: one row on each line."""

import csv
import re
from pathlib import Path

import numpy as np

from mkscale.errors import InputError
from mkscale.io.formats.base import StoredArray, at_once, decoded
from mkscale.io.options import ReadOptions
from mkscale.io.tables import decode, in_plain_form, read_text

_MOST_BYTES = 2**28
_COMMENT = re.compile(r"%|#(?!N/A|[A-Z/0]+[!?])")  # #DIV/0! is a spreadsheet's error


def open_text(path: Path, options: ReadOptions) -> StoredArray:
    options.refuse_key(path)
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path} is over {_MOST_BYTES // 2**20} MiB of text. Save it as .npy.")
    grid = decoded(_load, path.absolute())
    return StoredArray(str(path), grid.shape, grid.dtype, at_once(_load, path), is_structure=True)


def starts_with_words(path: Path) -> bool:
    """Tell a table of targets or a note, which may lie among the structures, from a grid."""
    with path.open("rb") as file:
        head = file.read(2**12) + file.readline(2**16)
    lines = _lines(decode(head + bytes(len(head) % 2)))  # A line's end has two bytes in UTF-16.
    return bool(lines) and bool(re.search(r"[^\W\d]{2}", re.sub("(?i)nan|inf", "", lines[0][1])))


def _lines(text: str) -> list[tuple[int, str]]:
    stripped = (line.replace('"', "").strip().rstrip(",; \t") for line in text.splitlines())
    return [(n, line) for n, line in enumerate(stripped, 1) if line and not _COMMENT.match(line)]


def _load(path: Path) -> np.ndarray:
    text = read_text(path)
    if re.search(r'"-?\d+,\d+",|,"-?\d+,\d+"', text):  # decimal commas between commas
        text = "\n".join(map("\t".join, csv.reader(text.splitlines())))
    lines = _lines(text)
    if not lines:
        raise ValueError("it holds no numbers")
    first = lines[0][1]
    # Beside another separator, a comma marks decimals.
    spaced = re.search(r"\d +[-\d]", first) is not None
    separator = next((mark for mark in ";\t" if mark in first), None if spaced else ",")
    plain = in_plain_form(
        ("\t".join(map(str.strip, line.split(separator))) for _, line in lines),
        lambda index: f"{path}, line {lines[index][0]}",
        semicolons=separator == ";",
    )
    rows: list[np.ndarray] = []
    for (number, _), line in zip(lines, plain, strict=True):
        cells = line.split("\t")
        try:
            rows.append(np.array(cells, np.float64))
        except ValueError as error:
            raise InputError(
                f"{path}, line {number} holds {str(error).rpartition(': ')[2][:60]}, which is no "
                "number. A grid has only numbers; start any other line with #."
            ) from None
        if len(cells) != len(rows[0]):
            raise InputError(
                f"{path}, line {number} has {len(cells)} numbers, but line {lines[0][0]} has "
                f"{len(rows[0])}. Is the file cut short?"
            )
    if len(rows[0]) > 3 and (rows[0] == np.arange(len(rows[0]))).all():
        raise InputError(f"{path} starts with a row of column numbers. Save it without a header.")
    return np.stack(rows)
