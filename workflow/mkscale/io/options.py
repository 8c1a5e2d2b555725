"""How to read a source. Python, the command line and a study's config all give these options."""

import math
import os
import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

from mkscale.errors import InputError
from mkscale.io.formats import format_of
from mkscale.options import (
    GRID,
    NAME,
    NUMBER,
    Kind,
    OptionError,
    Options,
    as_list,
    option,
    parse_numbers,
)
from mkscale.spacing import Spacing

PIECE_VOXELS = 2**22  # about so many are read at a time
MOST_BYTES_AT_ONCE = 2**32
_MOST_KEYS_SHOWN = 20
_PICK = re.compile(r"(?:^|[,/]) *(channel|time) *= *(\d+)")

OTSU = "otsu"

Grid = tuple[int, ...]
Threshold = float | Sequence[float] | str  # one value, several, or OTSU
# The stored value of each phase; or each grain's phase, as a mapping or in a table.
Phases = Sequence[float] | Mapping[Any, Any] | str | os.PathLike[str]


def _parse_phases(text: str) -> list[float] | Path:
    """Read a list of numbers, or else the path of a table of grains."""
    try:
        return parse_numbers(text)
    except ValueError:
        # Unlike these, Path raises for an unknown ~user and for a text too long for a name.
        path = os.path.expanduser(text)  # noqa: PTH111
        if re.search(r"\.[A-Za-z]{2}", text) or os.path.isfile(path):  # noqa: PTH113
            return Path(path)
        raise


def _phases(value: Any) -> Phases:
    # A pandas Series with a named index, as `set_index("grain")` gives, is a mapping.
    return value.to_dict() if getattr(getattr(value, "index", None), "name", None) else value


def _parse_threshold(text: str) -> list[float] | str:
    with suppress(ValueError):
        return parse_numbers(text)
    return text


def _threshold(value: Any) -> Threshold:
    if isinstance(value, str) and value.lower() == OTSU:
        return OTSU
    with suppress(ValueError):
        values = list(map(NUMBER.check, as_list(value)))
        if 0 < len(values) < 256 and all(low < high for low, high in pairwise(values)):
            return values if len(values) > 1 else values[0]
    raise ValueError(f"must be a number, several rising ones, or {OTSU}, not {value!r}")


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
class Expected:
    """How a model's training samples were read. It decides only what the options leave open."""

    grid: Grid = ()
    flat: bool = False
    key: str | None = None
    dtype: str | None = None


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
    threshold: Threshold | None = option(
        None,
        Kind(_threshold, _parse_threshold, "VALUES"),
        "values above it become phase 1; several, such as 60,150, give more phases; otsu finds one",
    )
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
    # No user gives these two. They are what the caller of `open_source` knows.
    other_keys: Collection[str] = field(default=(), repr=False)  # arrays that hold something else
    expected: Expected = field(default=Expected(), repr=False)

    def check(self) -> None:
        if self.threshold is not None and self.phases is not None:
            raise OptionError("threshold", "and `phases` exclude each other. Give only one")

    def as_json(self) -> dict[str, Any]:
        """Return the options as a job gets them, from which `of` makes them again."""
        given = {name: getattr(self, name) for name in self.kinds()}
        plain = {name: list(v) if isinstance(v, tuple) else v for name, v in given.items()}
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

    @property
    def threshold_phases(self) -> int:
        """The number of phases that the `threshold` makes."""
        return len(self.threshold) + 1 if isinstance(self.threshold, list) else 2

    @property
    def structure_shape(self) -> Grid | None:
        """The `shape`, unless it only repeats the `tile`."""
        return None if self.shape == self.tile else self.shape

    @property
    def known_shape(self) -> Grid:
        """The `shape`, or else the grid that a model expects of an uncut structure."""
        return self.shape or (() if self.tile else self.expected.grid)

    def choose_key(self, path: Path, keys: Sequence[str], spare: Sequence[str] = ()) -> str:
        """Return which of a file's arrays to read. A `spare` one counts only if no other does."""
        found = self.fitting_keys(keys) or self.fitting_keys(spare)
        if len(found) == 1:
            remembered = self.key is None and _without_picks(self.expected.key)
            if remembered and not self._expected_keys(found):
                warnings.warn(
                    f"The model was fitted on the array '{self.expected.key}', but '{found[0]}' is "
                    "read in its place. If that holds the same phases, set `key` to it.",
                    stacklevel=2,
                )
            return found[0]
        if not (keys or spare):
            hint = f" {skipped} are not read." if (skipped := format_of(path).skips) else ""
            raise InputError(f"{path} holds no array of numbers.{hint}")
        shown = found or [*keys, *spare]
        more = ", among others" if len(shown) > _MOST_KEYS_SHOWN else ""
        problem = f"It has no key '{self.key}'. " if self.key and not found else ""
        raise InputError(
            f"{path} holds the arrays {shown[:_MOST_KEYS_SHOWN]}{more}. "
            f"{problem}Set `key` to one of them."
        )

    def fitting_keys(self, keys: Sequence[str]) -> list[str]:
        """Return those of a file's keys that may be the one that is wanted."""
        if self.key is not None:
            return keys_named(self.key, keys)
        taken = {name for other in self.other_keys for name in keys_named(other, keys)}
        found = [name for name in keys if name not in taken]
        return self._expected_keys(found) or found

    def _expected_keys(self, keys: Sequence[str]) -> list[str]:
        key = self.expected.key
        return keys_named(key, keys) or keys_named(_without_picks(key), keys)

    def refuse_key(self, path: Path) -> None:
        """Refuse a `key` for a file that is a single array."""
        if self.key is not None:
            raise InputError(f"{path} is a single array, so it has no key '{self.key}'.")

    def without_picks(self) -> Self:
        """Return the options with keys that only name an array, without channel=1 or time=0."""
        expected = replace(self.expected, key=_without_picks(self.expected.key))
        return replace(self, key=_without_picks(self.key), expected=expected)


def picks_in(key: str | None) -> dict[str, int]:
    """Return the position that a key picks on each axis, such as {"c": 1} for channel=1."""
    return {word[0]: int(number) for word, number in _PICK.findall(key or "")}


def _without_picks(key: str | None) -> str | None:
    return _PICK.sub("", key or "") or None


def keys_named(name: str | None, keys: Sequence[str]) -> list[str]:
    """Return the key whose whole path is `name`, or else those whose paths end in it."""
    if not name:
        return []
    name = name.strip("/")
    return [name] if name in keys else [key for key in keys if key.endswith(f"/{name}")]
