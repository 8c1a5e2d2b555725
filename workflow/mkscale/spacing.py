"""The size of a voxel, as files state it and as people type it."""

import math
import re
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, Self

from mkscale.errors import InputError

_METRES = {"m": 1, "cm": 1e-2, "mm": 1e-3, "µm": 1e-6, "nm": 1e-9, "Å": 1e-10, "pm": 1e-12}
_METRES["inch"] = 0.0254
_SPELLINGS = {
    **{unit.casefold(): unit for unit in _METRES},
    **{"meter": "m", "centimeter": "cm", "millimeter": "mm", "nanometer": "nm", "picometer": "pm"},
    **dict.fromkeys(["um", "micron", "micrometer"], "µm"),
    **{"angstrom": "Å", "in": "inch"},
}
# ImageJ escapes µ as Java does, and tifffile may escape that backslash again.
_ESCAPE = re.compile(r"\\u(?:005Cu)?([0-9A-F]{4})", re.IGNORECASE)
_NO_UNITS = ("", "pixel", "px", "voxel", "unknown", "none", "-")
_LENGTH = re.compile(r"(\d*\.?\d+(?:[eE][-+]?\d+)?)\.?[\s,]*([^\W\d]*)[\s,]*")
# Scanners round what they state, and a fit cannot tell voxels that are this much alike.
_TOLERANCE = 0.01

Sizes = Sequence[float] | float | str  # as an option gives them


class Spacing(tuple[float, ...]):
    """A voxel's size along each grid axis, in `unit`, which is None if it is not known."""

    unit: str | None

    def __new__(cls, sizes: Iterable[float], unit: str | None = None) -> Self:
        spacing = super().__new__(cls, map(float, sizes))
        spacing.unit = unit
        return spacing

    def __str__(self) -> str:
        return f"{'×'.join(f'{size:.9g}' for size in self)} {self.unit or ''}".strip()

    @classmethod
    def given(cls, value: Any) -> Self:
        """Read an option, such as 0.5, (50, 10, 10), "50,10,10 nm" or ["1um", "500nm"]."""
        if isinstance(value, cls):
            return value
        listed = isinstance(value, Iterable) and not isinstance(value, str)
        text = ",".join(map(str, value)) if listed else str(value)
        text = re.sub("[x×]", ",", text.strip("()[] "))
        lengths = _LENGTH.findall(text)
        sizes = [float(size) for size, _ in lengths]
        units = [_unit(unit or lengths[-1][1]) for _, unit in lengths]
        known = set(units) == {None} or set(units) <= set(_METRES)
        if _LENGTH.sub("", text) or not (known and 1 <= len(sizes) <= 3 and _are_lengths(sizes)):
            raise InputError(
                f"`spacing` must be one to three sizes above 0, such as 0.5um or 50,10,10nm, "
                f"not {value!r}. The units are {', '.join(_METRES)}."
            )
        return cls(_in_last_unit(sizes, units), units[-1])

    @classmethod
    def stated(cls, sizes: Sequence[float], units: Sequence[str | None]) -> Self | None:
        """Read a file's sizes and units. Sizes of 1 with no unit are only a writer's default."""
        named = [_unit(unit or "") for unit in units]
        if not _are_lengths(sizes) or (set(sizes) <= {1} and not any(named)):
            return None
        if len(set(named)) > 1 and not set(named) <= set(_METRES):
            return None
        # Headers hold float32 or fractions, whose further digits are rounding.
        return cls([float(f"{size:.7g}") for size in _in_last_unit(sizes, named)], named[-1])

    def for_grid(self, axes: int) -> "Spacing":
        """Return a size for each of the axes. One size stands for all."""
        if len(self) not in (1, axes):
            raise InputError(
                f"`spacing` gives {len(self)} sizes, but the grid has {axes} axes. "
                "Give one for each, in the order z, y, x, or one for all."
            )
        return Spacing(list(self) * (axes // len(self)), self.unit)

    def last(self, axes: int) -> "Spacing":
        return Spacing(self[-axes:], self.unit)

    @property
    def proportions(self) -> "Spacing":
        return Spacing(size / min(self) for size in self)

    @property
    def is_cubic(self) -> bool:
        return math.isclose(min(self), max(self), rel_tol=_TOLERANCE)

    def in_unit_of(self, other: "Spacing") -> "Spacing":
        """Return the sizes in the other's unit. They stay as they are unless both are known."""
        units = [*[self.unit] * len(self), other.unit]
        return Spacing(_in_last_unit([*self, 1], units)[:-1], other.unit)

    def is_like(self, other: "Spacing") -> bool:
        return self.has_shape_of(other) and self.has_size_of(other)

    def has_shape_of(self, other: "Spacing") -> bool:
        return Spacing(ours / theirs for ours, theirs in zip(self, other, strict=True)).is_cubic

    def has_size_of(self, other: "Spacing") -> bool:
        """Compare the last sizes, which are taken to be in one unit unless both are known."""
        ours, _ = _in_last_unit([self[-1], other[-1]], [self.unit, other.unit])
        return math.isclose(ours, other[-1], rel_tol=_TOLERANCE)


def _unit(text: str) -> str | None:
    text = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text)
    word = text.strip().casefold().replace("metre", "meter").removesuffix("s")
    return None if word in _NO_UNITS else _SPELLINGS.get(word, text)


def _are_lengths(sizes: Sequence[float]) -> bool:
    return all(0 < size < math.inf for size in sizes)


def _in_last_unit(sizes: Sequence[float], units: Sequence[str | None]) -> list[float]:
    if len(set(units)) == 1 or not set(units) <= set(_METRES):
        return list(sizes)
    metres = [_METRES[str(unit)] for unit in units]
    converted = (size * unit / metres[-1] for size, unit in zip(sizes, metres, strict=True))
    return [float(f"{size:.12g}") for size in converted]


def check_voxels(fitted: Spacing | None, found: Spacing | None, subject: str) -> None:
    """Refuse voxels of another shape than a model was fitted on, and warn of a doubtful size.

    Statistics count in voxels, so another shape is another structure to the model.
    """
    if fitted and found:
        both = f"{subject} has voxels of {found}, but the model was fitted on {fitted}"
        if not found.has_shape_of(fitted):
            raise InputError(
                f"{both}, which is another aspect ratio. Resample it, or fit a model on such "
                "voxels. If that size is wrong, correct it with `spacing`."
            )
        if not found.has_size_of(fitted):
            problem = f"{both}. The predictions hold only if the property does not depend on scale."
            warnings.warn(problem, stacklevel=3)
    elif fitted and not fitted.is_cubic:
        warnings.warn(
            f"{subject} states no voxel size, and the model was fitted on {fitted}, which are not "
            "cubes. Give the size in `spacing`, so that it can be checked.",
            stacklevel=3,
        )
    elif found and not found.is_cubic:
        warnings.warn(
            f"{subject} has voxels of {found}, which are not cubes, and the model does not know "
            "the spacing that it was fitted on. Its predictions hold only for that aspect ratio.",
            stacklevel=3,
        )
