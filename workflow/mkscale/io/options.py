"""How to read a source. Python, the command line and a study's config all give these options."""

import math
import os
import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mkscale.errors import InputError
from mkscale.options import GRID, NAME, NUMBER, Kind, OptionError, Options, option, parse_numbers
from mkscale.spacing import Spacing

Grid = tuple[int, ...]
# The stored value of each phase; or each grain's phase, as a mapping or in a table.
Phases = Sequence[float] | Mapping[Any, Any] | str | os.PathLike[str]


def _parse_phases(text: str) -> list[float] | Path:
    path = Path(text).expanduser()
    return path if re.search(r"\.[A-Za-z]{2}", text) or path.is_file() else parse_numbers(text)


def _phases(value: Any) -> Phases:
    # A pandas Series with a named index, as `set_index("grain")` gives, is a mapping.
    return value.to_dict() if getattr(getattr(value, "index", None), "name", None) else value


def _dtype(value: Any) -> str:
    import numpy as np  # `--help` loads this module, and should be quick.

    # NumPy takes these C names for 64 bits, which is seldom what a scanner's log means.
    if str(value) not in ("float", "int", "uint", "long"):
        with suppress(TypeError, ValueError, SyntaxError):
            if np.dtype(value).kind in "buif":
                return str(np.dtype(value))
    raise ValueError(
        f"must be a type with its size, such as uint16 or float32, not {value!r}. "
        "For big-endian 16 bits, write '>u2'"
    )


def _or_nan(convert: Callable[[Any], float]) -> Callable[[Any], float]:
    return lambda value: math.nan if str(value).lower() in ("nan", ".nan") else convert(value)


@dataclass(frozen=True)
class ReadOptions(Options):
    """How to read a source. Each field is an argument, a flag and a key of a dataset."""

    key: str | None = option(None, NAME, "the array, in a file that holds several; or channel=N")
    shape: Grid | None = option(
        None,
        GRID,
        "one structure's grid: for a stack of images, a folder of slices, .raw or flat rows",
    )
    tile: Grid | None = option(None, GRID, "cut each structure into samples of this shape")
    threshold: float | None = option(None, NUMBER, "values above it become phase 1")
    phases: Phases | None = option(
        None,
        Kind(_phases, _parse_phases, "VALUES"),
        "the stored value of each phase, such as 0,255; or a table of grain and phase",
    )
    spacing: Spacing | None = option(
        None,
        Kind(Spacing.given, metavar="SIZES"),
        "the voxel's size along z, y and x, such as 50,10,10nm (default: the file's)",
    )
    dtype: str | None = option(
        None,
        Kind(_dtype, metavar="TYPE"),
        "of a .raw file, such as uint16 or '>u2' (default: uint8)",
    )
    outside: float | None = option(
        None,
        Kind(_or_nan(NUMBER.check), _or_nan(NUMBER.parse)),
        "the stored value that marks what is not specimen; tiles that touch it are dropped",
    )

    def check(self) -> None:
        if self.threshold is not None and self.phases is not None:
            raise OptionError("threshold", "and `phases` exclude each other. Give only one")

    def as_json(self) -> dict[str, Any]:
        """Return the options as a job gets them, from which `of` makes them again."""
        plain = {name: list(v) if isinstance(v, tuple) else v for name, v in vars(self).items()}
        if isinstance(self.phases, Mapping):
            plain["phases"] = {str(grain): str(phase) for grain, phase in self.phases.items()}
        elif self.grain_table:
            plain["phases"] = str(self.grain_table)
        if self.spacing:
            plain["spacing"] = str(self.spacing)
        if self.outside is not None and math.isnan(self.outside):
            plain["outside"] = "nan"
        return plain

    @property
    def grain_table(self) -> Path | None:
        is_path = isinstance(self.phases, str | os.PathLike)
        return Path(str(self.phases)).expanduser() if is_path else None


Reading = ReadOptions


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
