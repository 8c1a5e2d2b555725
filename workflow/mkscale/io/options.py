"""How to read a source. Python, the command line and a study's config all give these options."""

import math
import os
import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self

import numpy as np

from mkscale.errors import InputError
from mkscale.spacing import Spacing

Grid = tuple[int, ...]
# The stored value of each phase; or each grain's phase, as a mapping or in a table.
Phases = Sequence[float] | Mapping[Any, Any] | str | os.PathLike[str]


@dataclass(frozen=True)
class Reading:
    key: str | None = None
    shape: Grid | None = None
    tile: Grid | None = None
    threshold: float | None = None
    phases: Phases | None = None
    spacing: Spacing | None = None
    dtype: str | None = None
    outside: float | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Checks the options among `given`, which may hold other things too."""
        options = {field.name: given.get(field.name) for field in fields(cls)}
        options = {name: value for name, value in options.items() if value is not None}
        if {"threshold", "phases"} <= options.keys():
            raise InputError("`threshold` and `phases` exclude each other. Give only one.")
        for name in options.keys() & _CHECKS.keys():
            options[name] = _CHECKS[name](name, options[name])
        return cls(**options)

    @property
    def grain_table(self) -> Path | None:
        is_path = isinstance(self.phases, str | os.PathLike)
        return Path(str(self.phases)).expanduser() if is_path else None


def _grid(name: str, grid: Any) -> Grid:
    sizes = tuple(grid) if isinstance(grid, Collection) else ()
    if len(sizes) not in (2, 3) or not all(isinstance(n, Integral) and int(n) > 0 for n in sizes):
        raise InputError(f"`{name}` must be two or three positive whole numbers, not {grid!r}.")
    return tuple(map(int, sizes))


def _number(name: str, value: Any) -> float:
    if name == "outside" and str(value).lower() == "nan":
        return math.nan
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise InputError(f"`{name}` must be a number, not {value!r}.")
    return float(value)


def _phases(_name: str, value: Any) -> Phases:
    """A pandas Series with a named index, as `set_index("grain")` gives, is a mapping."""
    return value.to_dict() if getattr(getattr(value, "index", None), "name", None) else value


def _dtype(name: str, value: Any) -> str:
    # NumPy takes these C names for 64 bits, which is seldom what a scanner's log means.
    if str(value) not in ("float", "int", "uint", "long"):
        with suppress(TypeError, ValueError, SyntaxError):
            if np.dtype(value).kind in "buif":
                return str(np.dtype(value))
    raise InputError(
        f"`{name}` must be a type with its size, such as uint16 or float32, not {value!r}. "
        "For big-endian 16 bits, write '>u2'."
    )


_CHECKS: dict[str, Any] = {
    "key": lambda _, value: str(value),
    "shape": _grid,
    "tile": _grid,
    "threshold": _number,
    "phases": _phases,
    "spacing": lambda _, value: Spacing.given(value),
    "dtype": _dtype,
    "outside": _number,
}


# What the user has said of the array that is wanted from a file.


_MOST_KEYS_SHOWN = 20
_PICK = re.compile(r"(?:^|[,/]) *(channel|time) *= *(\d+)")


@dataclass(frozen=True)
class Choice:
    key: str | None = None
    others: Collection[str] = ()  # known to hold something else
    fallback: str | None = None  # taken, if it is there, where a key would be needed
    shape: tuple[int, ...] | None = None
    usual_shape: tuple[int, ...] | None = None  # taken where a shape would be needed
    dtype: str | None = None

    def among(self, path: Path, keys: Sequence[str], spare: Sequence[str] = ()) -> str:
        """A `spare` array, such as a link or a coarser copy, counts only if no other does."""
        found = self.found_in(keys) or self.found_in(spare)
        if len(found) == 1:
            if self.key is None and self.without_picks().fallback and not self._usual(found):
                warnings.warn(
                    f"The model was fitted on the array '{self.fallback}', but '{found[0]}' is "
                    "read in its place. If that holds the same phases, set `key` to it.",
                    stacklevel=2,
                )
            return found[0]
        if not (keys or spare):
            is_matlab = path.suffix.lower() == ".mat"
            hint = " Cells, structs and sparse arrays are not read." * is_matlab
            raise InputError(f"{path} holds no array of numbers.{hint}")
        shown = found or [*keys, *spare]
        more = ", among others" if len(shown) > _MOST_KEYS_SHOWN else ""
        problem = f"It has no key '{self.key}'. " if self.key and not found else ""
        raise InputError(
            f"{path} holds the arrays {shown[:_MOST_KEYS_SHOWN]}{more}. "
            f"{problem}Set `key` to one of them."
        )

    def found_in(self, keys: Sequence[str]) -> list[str]:
        if self.key is not None:
            return _named(self.key, keys)
        taken = {name for other in self.others for name in _named(other, keys)}
        found = [name for name in keys if name not in taken]
        return self._usual(found) or found

    def _usual(self, keys: Sequence[str]) -> list[str]:
        whole, array = self.fallback, self.without_picks().fallback
        return (whole and _named(whole, keys)) or (_named(array, keys) if array else [])

    def refuse_key(self, path: Path) -> None:
        if self.key is not None:
            raise InputError(f"{path} is a single array, so it has no key '{self.key}'.")

    def without_picks(self) -> "Choice":
        """In a file that states its axes, a key may end in channel=1 or time=0."""
        key, fallback = (_PICK.sub("", text or "") or None for text in (self.key, self.fallback))
        return replace(self, key=key, fallback=fallback)


def picks_in(key: str | None) -> dict[str, int]:
    """The position that a key asks for on each axis, by the axis's letter."""
    return {word[0]: int(number) for word, number in _PICK.findall(key or "")}


def _named(key: str, keys: Sequence[str]) -> list[str]:
    """By its whole path, or else by the end of it."""
    key = key.strip("/")
    return [key] if key in keys else [name for name in keys if name.endswith(f"/{key}")]
