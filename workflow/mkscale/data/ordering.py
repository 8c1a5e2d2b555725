"""The natural order of names, in which s2 comes before s10, and whether it is beyond doubt."""

import re
from collections.abc import Sequence
from decimal import Decimal
from functools import partial

from mkscale.data.formats import SUFFIX_PATTERN

_SUFFIX = re.compile(f"(?i){SUFFIX_PATTERN}$")  # A folder run.2 has none.
_WHOLE = r"[0-9]+"
_DECIMAL = r"[0-9]+(?:[.,p][0-9]+)?(?:e[-+]?[0-9]{1,2}(?![0-9]))?"
_SIGNED = rf"(?:(?<![^ _=(/])-)?{_DECIMAL}"  # The dash of scan-1 only separates.


def natural(
    name: str, number: str = _WHOLE, *, keep_case: bool = False
) -> tuple[list[str | Decimal], str]:
    stem = _SUFFIX.sub("", name)
    parts = re.split(f"({number})", stem if keep_case else stem.casefold())
    return [_value(part) if index % 2 else part for index, part in enumerate(parts)], name


def _value(number: str) -> Decimal:
    return Decimal(re.sub("[,p]", ".", number))


def disputed(names: Sequence[str]) -> str | None:
    """Where another fair way to sort them would differ from their natural order."""
    # A dash that only some names have before a number is a sign, as in T-5 and T5.
    unsigned = [re.sub(_DECIMAL, "0", name.casefold()) for name in names]
    signed = len({name.replace("-0", "0") for name in unsigned}) < len(set(unsigned))
    others = {
        "as decimal numbers": partial(natural, number=_DECIMAL),
        "as signed numbers": partial(natural, number=f"-?{_DECIMAL}" if signed else _SIGNED),
        "with capitals first": partial(natural, keep_case=True),
    }
    for way, key in others.items():
        for ours, theirs in zip(names, sorted(names, key=key), strict=True):
            if ours != theirs:
                return f"{ours} comes before {theirs} by name, but after it when sorted {way}"
    return None


def counters(names: Sequence[str]) -> list[Decimal] | None:
    """Each name's number, if they differ only in numbers, of which the first tells them apart."""
    found = []
    for number in (_WHOLE, _SIGNED):
        parts = [natural(name, number)[0] for name in names]
        if len(set(map(len, parts))) == 1:
            varying = [group for group in zip(*parts, strict=True) if len(set(group)) > 1]
            numeric = varying and all(isinstance(group[0], Decimal) for group in varying)
            if numeric and (len(varying) == 1 or len(set(varying[0])) == len(names)):
                found.append(varying)
    return list(map(Decimal, min(found, key=len)[0])) if found else None


def some(names: Sequence[object], most: int = 5) -> str:
    shown = ", ".join(map(str, names[:most]))
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown
