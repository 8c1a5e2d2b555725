"""How to read a source. Python, the command line and a study's config all give these options."""

import math
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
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
