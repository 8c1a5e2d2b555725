"""Text and numbers as editors and spreadsheets save them."""

import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from mkscale.errors import InputError

# Numbers as people write them in tables of targets and timings, and in grids.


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


# Text in the encodings that editors and spreadsheets save.


# Latin-1 takes the five bytes that cp1252 lacks, so that a foreign remark spoils no numbers.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]


def read_text(path: Path) -> str:
    try:
        text = decode(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if "\0" in text:
        raise InputError(f"{path} is not text. Save it as CSV in UTF-8.")
    return text.replace("\N{MINUS SIGN}", "-").replace("\N{NO-BREAK SPACE}", " ")


def decode(content: bytes) -> str:
    """The first encoding that fits wins. Judging samples by their looks garbles short tables."""
    no_guessing: dict[str, Any] = {"steps": 1, "chunk_size": 0, "preemptive_behaviour": False}
    return str(from_bytes(content, cp_isolation=_ENCODINGS, **no_guessing).best())
