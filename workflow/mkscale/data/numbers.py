"""Numbers as people write them in tables of targets and timings, and in grids."""

import math
import re
from collections.abc import Callable, Iterable, Sequence

from mkscale.errors import InputError

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_DECIMAL = re.compile(r"(?<!\S)[-+\N{MINUS SIGN}]?\d*([,.])\d+(?:[eE][+-]?\d+)?(?!\S)")
_DOUBTFUL = re.compile(r"(?<!\S)[-+\N{MINUS SIGN}]?[1-9]\d{0,2}([,.])\d{3}(?!\S)")  # as 1,500
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.'\s])\d{3}(\1\d{3})*")


def number_in(text: str) -> float:
    """Read a number with a decimal point or comma. Anything else, or infinity, gives NaN."""
    plain = _with_point(text)
    return float(plain) if _NUMBER.fullmatch(plain) and math.isfinite(float(plain)) else math.nan


def in_plain_form(
    texts: Sequence[str],
    place: Callable[[int], str],
    *,
    beside: Iterable[str] = (),
    semicolons: bool = False,
    counts: bool = False,
) -> list[str]:
    """Rewrite the cells of a column, or the lines of a grid, with decimal points and no grouping.

    The mark in 1,500 or 2.000 is for decimals if the other numbers use it so: those in `texts`,
    or else the cells `beside` them. If they use the other mark, `counts` are in thousands. If they
    use none, a point is for decimals, and between `semicolons` a comma too. All else is refused,
    with the `place` of that text.
    """
    marks = {mark for mark in ",." if any(mark in text for text in texts)}
    others = [cell for cell in beside if _is_number(cell)] if marks else []
    if marks <= {"."} and not (others or counts):
        return list(map(_with_point, texts))  # Most grids are so, and may be huge.
    if len(shown := _decimal_marks(texts) or _decimal_marks(others)) == 1:
        decimal = shown
    elif len(marks) > 1 or (semicolons and counts and any(map(str.isdigit, others))):
        decimal = set()  # Beside plain whole numbers, 8.000 may well be a count of thousands.
    else:
        decimal = {",", "."} if semicolons else {"."}
    plain = []
    for index, text in enumerate(texts):
        doubtful = [found for found in _DOUBTFUL.finditer(text) if found[1] not in decimal]
        if doubtful and not (counts and decimal):
            raise InputError(
                f"{place(index)}: the {doubtful[0][1]!r} in {doubtful[0][0]!r} could mark decimals "
                "or thousands. Write decimal points, and no other separator."
            )
        is_grouped = counts and _GROUPED.fullmatch(text) and (doubtful or not _is_number(text))
        plain.append(re.sub(r"\D", "", text) if is_grouped else _with_point(text))
    return plain


def _is_number(text: str) -> bool:
    return not math.isnan(number_in(text))


def _decimal_marks(texts: Iterable[str]) -> set[str]:
    """The marks in the numbers that can be read in only one way."""
    return {mark for text in texts for mark in _DECIMAL.findall(_DOUBTFUL.sub("", text))}


def _with_point(text: str) -> str:
    return text.replace(",", ".").replace("\N{MINUS SIGN}", "-")
