"""What the files of one source must have in common, lest the same number mean two things."""

import warnings
from collections import defaultdict
from collections.abc import Collection, Sequence

from mkscale.data.arrangement import Arrangement, spelled
from mkscale.data.formats import READERS, Reader, suffix_of
from mkscale.data.formats.base import SourceArray
from mkscale.data.formats.turns import Turn
from mkscale.data.listing import Listing
from mkscale.data.ordering import some
from mkscale.errors import InputError
from mkscale.spacing import Spacing


def require_one_grid(arrangements: Sequence[Arrangement]) -> None:
    first = arrangements[0]
    for other in arrangements:
        if other.grid != first.grid:
            raise InputError(
                f"{other.array.name} has the grid {spelled(other.grid)}, but {first.array.name} "
                f"has {spelled(first.grid)}. Choose files by a pattern, or set `tile`."
            )


def warn_of_mixed_values(arrays: Collection[SourceArray]) -> None:
    looks = {array.inverted: array.name for array in arrays}
    if len(looks) > 1:
        warnings.warn(
            f"Of {' and '.join(looks.values())}, only one is shown with 0 as white. Their stored "
            "values are used, so check that those mean the same phases.",
            stacklevel=2,
        )
    depths = {_depth(array): array.name for array in arrays if array.is_image}
    if len(depths) > 1:
        warnings.warn(
            f"{' and '.join(f'{name} has {depth}' for depth, name in depths.items())}. "
            "Their stored values are used, so check that those are on one scale.",
            stacklevel=2,
        )


def warn_of_absent_chunks(arrays: Collection[SourceArray]) -> None:
    if sparse := [array for array in arrays if array.absent_chunks]:
        count = sum(array.absent_chunks for array in sparse)
        warnings.warn(
            f"{count:,} {'chunk has' if count == 1 else 'chunks have'} no data in "
            f"{some([array.name for array in sparse])}. zarr leaves out a chunk that holds only "
            "the fill value, so that value is read there. If a copy or a save was cut short, "
            "repeat it.",
            stacklevel=2,
        )


def _depth(image: SourceArray) -> str:
    dtype = image.dtype if image.colour_dtype is None else image.colour_dtype
    kind = {"i": " with a sign", "f": " in floating point"}.get(dtype.kind, "")
    return "1 bit" if dtype.kind == "b" else f"{8 * dtype.itemsize} bits{kind}"


def warn_of_turns(listing: Listing) -> None:
    """A flip that a format's files share is only their writer's convention, and moves no axis."""
    by_format: dict[Reader, dict[Turn, str]] = defaultdict(dict)
    for name, array in listing.arrays.items():
        if array.turn:
            by_format[READERS[suffix_of(listing.files[name])]].setdefault(array.turn, array.name)
    for names in by_format.values():
        turns = sorted(names, key=lambda turn: turn.only_flips)
        if len(turns) > 1 or not turns[0].only_flips:
            stated = ", but ".join(f"{names[turn]} states {turn}" for turn in turns[:2])
            warnings.warn(
                f"{stated}. The voxels are read as stored, so check that each axis is the "
                "direction that the targets or the model mean. If not, resample the scan as it "
                "should lie.",
                stacklevel=2,
            )


def common_spacing(arrangements: Sequence[Arrangement], axes: int) -> Spacing | None:
    """Of the last `axes` axes. If the voxels differ in size, only their proportions are known."""
    spacings = {one.array.name: one.spacing(axes) for one in arrangements}
    stated = [(name, spacing) for name, spacing in spacings.items() if spacing]
    if not stated:
        if flat := arrangements[0].spacing(2):
            warnings.warn(
                f"{arrangements[0].array.name} states pixels of {flat}, but no depth, so its "
                "voxels are taken for cubes. Set `spacing` to their size along z, y and x.",
                stacklevel=2,
            )
        return None
    first_name, first = stated[0]
    for name, other in stated:
        if not other.has_shape_of(first):
            raise InputError(
                f"{name} has voxels of {other}, but {first_name} has {first}. Resample them to "
                "one shape, or if the files are wrong about it, set `spacing`."
            )
    if len(stated) < len(spacings) and not first.is_cubic:
        unstated = next(name for name, spacing in spacings.items() if not spacing)
        warnings.warn(
            f"{unstated} states no voxel size, so it is taken to have that of {first_name}, "
            f"{first}. If it has, set `spacing` to say so.",
            stacklevel=2,
        )
    for name, other in stated:
        if not other.has_size_of(first):
            warnings.warn(
                f"{name} has voxels of {other}, but {first_name} has {first}. Statistics count "
                "in voxels, so resample them to one size.",
                stacklevel=2,
            )
            return first.proportions
    return first
