"""Whether an array is one structure or a stack of them, which its shape alone may not say."""

import math
from dataclasses import dataclass

from mkscale.data.arrangement import Arrangement, spelled
from mkscale.data.formats.base import SourceArray, squeezed
from mkscale.data.options import Grid
from mkscale.errors import InputError


@dataclass(frozen=True)
class Expected:
    """How a model's training samples were read. It decides only what the options leave open."""

    grid: Grid
    flat: bool = False
    key: str | None = None
    dtype: str | None = None


class VolumeOrStack(InputError):
    """A lone 3-D array is either, unless `shape` or `tile` says which."""

    def __init__(self, array: SourceArray) -> None:
        self.volume, last = array.shape, _counts_last(array)
        self.image, count = (
            (array.shape[:-1], array.shape[-1]) if last else (array.shape[1:], array.shape[0])
        )
        super().__init__(
            f"{array.name} has the shape {array.shape}, so it could be one volume or a stack of "
            f"{count} images. Set `shape` to {spelled(self.image)} for images, or to "
            f"{spelled(array.shape)} for one volume; or cut it into samples with `tile`."
        )

    def __reduce__(self) -> tuple[type[InputError], tuple[str]]:
        return InputError, (str(self),)


def arranged(
    label: str,
    array: SourceArray,
    shape: Grid | None,
    tile: Grid | None,
    expected: Expected | None,
    *,
    lone: bool,
) -> Arrangement:
    one = as_one(label, array, shape)
    if shape:
        found = _either(label, array, shape) if lone else one
    elif not lone or array.is_structure:
        found = one
    elif expected and not tile and (fit := _either(label, array, expected.grid, expected.flat)):
        found = fit
    elif array.ndim == 3 and 1 not in array.shape and not tile:
        if not expected:
            raise VolumeOrStack(array)
        found = one if len(expected.grid) == 3 else _as_stack(label, array, None)
    elif array.ndim == 4 and array.shape[-1] > 1 and _counts_last(array):
        raise InputError(
            f"{array.name} has the shape {array.shape}, so its samples could lie along the last "
            f"axis or the first. Set `shape` to {spelled(array.shape[:-1])} or "
            f"{spelled(array.shape[1:])}."
        )
    else:
        found = _as_stack(label, array, None) if array.ndim > 3 and array.shape[0] > 1 else one
    if found:
        return found
    start = f"{array.name} has the shape {array.shape}"
    among = "" if lone else " Each of several files is one structure, or one slice of a volume."
    if shape:
        raise InputError(
            f"{start}, so its samples cannot have the shape {list(shape)}. Correct `shape`.{among}"
        )
    raise InputError(f"{start}, which is no 2-D or 3-D grid. If it is flat, set `shape`.{among}")


def as_one(label: str, array: SourceArray, shape: Grid | None) -> Arrangement | None:
    if shape is None:
        return Arrangement(label, array, array.grid, False) if len(array.grid) in (2, 3) else None
    ways = [squeezed(shape), (math.prod(shape),)]
    if array.is_structure and not array.is_image:  # Text has the slices one below the other.
        ways.append((math.prod(shape[:-1]), shape[-1]))
    return Arrangement(label, array, shape, False) if array.grid in ways else None


def _as_stack(
    label: str, array: SourceArray, shape: Grid | None, flat: bool = True
) -> Arrangement | None:
    if shape is None:
        grid = squeezed(array.shape[1:])
        return Arrangement(label, array, grid, True) if len(grid) in (2, 3) else None
    ways = [array]
    if array.is_matlab:  # Its users tend to count samples on the last axis.
        ways.append(array.transposed([array.ndim - 1, *range(array.ndim - 1)]))
    for way in ways:
        row = squeezed(way.shape[1:])
        if row == squeezed(shape) or (flat and not array.is_image and row == (math.prod(shape),)):
            return Arrangement(label, way, shape, True)
    return None


def _either(label: str, array: SourceArray, shape: Grid, flat: bool = True) -> Arrangement | None:
    return as_one(label, array, shape) or _as_stack(label, array, shape, flat)


def _counts_last(array: SourceArray) -> bool:
    """Whether it looks like MATLAB's habit: square or cubic samples, counted on the last axis."""
    return array.is_matlab and len(set(array.shape[:-1])) == 1 and len(set(array.shape)) > 1
