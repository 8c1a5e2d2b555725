"""The files that a source names, opened in natural order, and those that are passed over."""

import glob
import math
import os
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import partial
from itertools import pairwise
from pathlib import Path, PurePosixPath

import numpy as np

from mkscale.errors import InputError
from mkscale.io.formats import (
    ARRAY_FORMATS,
    EXPORT_FORMATS,
    READERS,
    SUFFIX_PATTERN,
    Reader,
    open_array,
    suffix_of,
)
from mkscale.io.formats.base import Index, SourceArray, Take, Turn, reading
from mkscale.io.formats.text import TEXT_SUFFIXES, starts_with_words
from mkscale.io.options import Choice, Grid
from mkscale.io.outputs import is_own_output
from mkscale.io.tiling import Arrangement, spelled
from mkscale.progress import with_progress
from mkscale.spacing import Spacing

# The natural order of names, in which s2 comes before s10, and whether it is beyond doubt.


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


_LITTER = ("thumbs.db", "desktop.ini", "__macosx")
_HEADERS = (".mhd", ".nhdr")


@dataclass
class Listing:
    """A file's name holds as much of its path as tells it from the others."""

    files: dict[str, Path] = field(default_factory=dict)
    arrays: dict[str, SourceArray] = field(default_factory=dict)
    passed_over: dict[Path, str] = field(default_factory=dict)  # with the reason

    def pass_over(self, name: str, reason: str) -> None:
        self.passed_over[self.files.pop(name)] = reason
        del self.arrays[name]


def is_lone(source: Path) -> bool:
    return source.is_file() or (source.is_dir() and suffix_of(source) == ".zarr")


def open_files(source: Path, choice: Choice, ignored: Collection[Path], *, lossy: bool) -> Listing:
    """Unless `lossy` files can be used, those beside others are passed over."""
    if is_lone(source):
        return Listing({source.name: source}, {source.name: open_array(source, choice)})
    found = _entries(source, ignored)
    passed_over = {path: reason for path in found if (reason := _why_unread(path))}
    files = [path for path in found if path not in passed_over]
    if not files:
        hint = " For files in its folders, give a pattern such as 'scans/*/*.tif'."
        raise InputError(
            f"{source} has no file of a known format ({' '.join(READERS)})."
            + (hint if any(path.is_dir() for path in found) else "")
        )
    arrays, refused, parts = _opened(files, choice)
    arrays = {path: array for path, array in arrays.items() if path.resolve() not in parts}
    if not all(map(_is_export, arrays)):
        for path, error in refused.items():
            passed_over[path] = str(error).replace(str(path), "it", 1).rstrip(".")
        passed_over |= _previews_and_copies(arrays, lossy)
    elif refused:
        raise next(iter(refused.values()))
    kept = [path for path in arrays if path not in passed_over]
    top = os.path.commonpath([path.absolute().parent for path in kept])
    named = {path.absolute().relative_to(top).as_posix(): path for path in kept}
    names = sorted(named, key=natural)
    return Listing(
        {name: named[name] for name in names},
        {name: arrays[named[name]] for name in names},
        {
            path: passed_over[path]
            for path in found
            if path in passed_over and path.resolve() not in parts
        },
    )


def _entries(source: Path, ignored: Collection[Path]) -> list[Path]:
    if source.is_dir():
        found = list(source.iterdir())
    elif glob.has_magic(str(source)):
        found = [Path(name) for name in glob.glob(str(source), recursive=True)]  # noqa: PTH207
    else:
        raise InputError(f"{source} does not exist. Paths start from the working folder.")
    unwanted = {path.resolve() for path in ignored}
    return [
        path
        for path in sorted(found, key=lambda path: natural(path.as_posix()))
        if path.resolve() not in unwanted
        and not path.name.startswith((".", "~$"))
        and not is_own_output(path)
        and path.name.lower() not in _LITTER
    ]


def _why_unread(path: Path) -> str | None:
    if path.is_dir():
        return None if is_lone(path) else "a folder"
    if suffix_of(path) not in READERS:
        return "of no known format"
    if suffix_of(path) in TEXT_SUFFIXES and starts_with_words(path):
        return "text that starts with words"
    return None


def _is_export(path: Path) -> bool:
    return suffix_of(path) in EXPORT_FORMATS


def _opened(
    files: list[Path], choice: Choice
) -> tuple[dict[Path, SourceArray], dict[Path, InputError], set[Path]]:
    """Headers go first, so that the data which they name is not opened by itself."""
    arrays, refused, parts = {}, {}, set[Path]()
    headers_first = sorted(files, key=lambda path: suffix_of(path) not in _HEADERS)
    for path in with_progress(headers_first, "Opening files"):
        if path.resolve() in parts:
            continue
        try:
            arrays[path] = open_array(path, choice)
        except InputError as error:
            if not _is_export(path):
                raise
            refused[path] = error
        else:
            whole = arrays[path]
            parts |= {part.resolve() for part in whole.parts if not _is_alike(part, whole, choice)}
    return arrays, refused, parts


def _is_alike(part: Path, whole: SourceArray, choice: Choice) -> bool:
    """An HDF5 file is still a structure of its own if another only links to all of it."""
    try:
        return suffix_of(part) in ARRAY_FORMATS and open_array(part, choice).shape == whole.shape
    except InputError:
        return False


def _previews_and_copies(arrays: dict[Path, SourceArray], lossy: bool) -> dict[Path, str]:
    """Where formats for export lie beside others, the files that are no further structures."""
    originals = {path.with_suffix("") for path in arrays if not _is_export(path)}
    grids = {array.grid for path, array in arrays.items() if not _is_export(path)}
    reasons, alike, odd = {}, list[Path](), list[Path]()
    for path, array in arrays.items():
        if _is_export(path) and path.with_name(path.name[: -len(suffix_of(path))]) in originals:
            reasons[path] = "named as a file of another format is"
        elif array.is_lossy and not lossy:
            reasons[path] = "JPEG, which needs `threshold`"
        else:
            (alike if array.grid in grids else odd).append(path)
    voxels = [sum(math.prod(arrays[path].shape) for path in group) for group in (odd, alike)]
    fewer = alike if len(odd) > len(alike) and voxels[0] > voxels[1] else odd
    return reasons | dict.fromkeys(fewer, "of another format and size than the rest")


def count_passed_over(passed_over: dict[Path, str]) -> str:
    by_reason: dict[str, list[str]] = {}
    for path, reason in passed_over.items():
        by_reason.setdefault(reason, []).append(path.name)
    groups = [f"{some(names)} ({reason})" for reason, names in by_reason.items()]
    count = f"{len(passed_over):,} {'file' if len(passed_over) == 1 else 'files'}"
    return f"{count}: {'; '.join(groups[:6])}"


# Folders of 2-D images, each as one volume.


def volumes_of(listing: Listing, depth: int | None) -> dict[str, SourceArray]:
    """Each is named after its folder. `depth` is how many slices the user says it has."""
    folders = defaultdict(list)
    for name in listing.arrays:
        folders[str(PurePosixPath(name).parent)].append(name)
    volumes = {}
    for folder, names in folders.items():
        for name in strays(names) if len(names) != depth else []:
            listing.pass_over(name, "not named as the slices are")
            names.remove(name)
        place = listing.files[names[0]].parent
        label = place.resolve().name if folder == "." else folder
        _check_order(str(place), [listing.files[name].name for name in names], depth)
        volumes[label] = _stacked(str(place), [listing.arrays[name] for name in names])
    return volumes


def strays(names: Sequence[str]) -> list[str]:
    """Scanners save a preview beside the numbered slices."""
    patterns = {name: re.sub("-?[0-9]+", "0", name.casefold()) for name in names}
    counts = Counter(patterns.values())
    if max(counts.values()) <= len(names) / 2 or len(names) == 1:
        return []
    return [name for name in names if counts[patterns[name]] == 1]


def _check_order(folder: str, names: list[str], depth: int | None) -> None:
    if dispute := disputed(names):
        raise InputError(
            f"The order of the slices in {folder} is unclear: {dispute}. Number them 1, 2, 3, …"
        )
    doubt = _doubt_of_order(names)
    if depth not in (None, len(names)):
        raise InputError(
            f"{folder} has {len(names)} slices, but `shape` or the model's grid says {depth}. "
            + (f"{doubt} " if doubt else "")
            + "Correct `shape`, cut them with `tile`, or choose the slices by a pattern."
        )
    if doubt and depth is None:
        raise InputError(
            f"{folder}: {doubt} Choose one scan's slices by a pattern, or if these are right, "
            f"give their number, {len(names)}, as the first of `shape`."
        )
    if doubt:
        warnings.warn(f"{folder}: {doubt} They are stacked as {some(names)}.", stacklevel=2)


def _doubt_of_order(names: list[str]) -> str | None:
    if len(names) < 2:
        return None
    if not (numbers := counters(names)):
        odd = f" Check {some(unlike)}." if (unlike := strays(names)) else ""
        return f"The slices' names are not one numbered series.{odd}"
    steps = [after - before for before, after in pairwise(numbers)]
    least = min(filter(None, steps), default=0)
    for index, step in enumerate(steps):
        if not step:
            return f"{names[index]} and {names[index + 1]} have the same number."
        if step > least:
            return f"A slice seems to be missing between {names[index]} and {names[index + 1]}."
    return None


def _stacked(folder: str, slices: list[SourceArray]) -> SourceArray:
    first = slices[0]
    for other in slices:
        if other.grid != first.grid or len(other.grid) != 2:
            raise InputError(
                f"{other.name} has the shape {other.shape}, but the first slice, {first.name}, has "
                f"{first.shape}. Choose the slices by a pattern."
            )
        if (
            first.spacing
            and other.spacing
            and not first.spacing.last(2).is_like(other.spacing.last(2))
        ):
            raise InputError(
                f"{other.name} has pixels of {other.spacing}, but the first slice, {first.name}, "
                f"has {first.spacing}. Choose one scan's slices by a pattern, or if the files are "
                "wrong about it, set `spacing`."
            )
    takes = [(one.name, one.take) for one in slices]
    return replace(
        first,
        name=folder,
        shape=(len(slices), *first.grid),
        dtype=np.result_type(*{one.dtype for one in slices}),
        take=partial(_take, takes, first.grid),
        chunks=None,
        axes="zyx",
        unwritten=next(
            (f"in {one.name}, {one.unwritten}" for one in slices if one.unwritten), None
        ),
        is_structure=True,
        is_image=True,
        is_matlab=False,
    )


def _take(slices: Sequence[tuple[str, Take]], grid: Grid, index: Index) -> np.ndarray:
    planes = []
    for name, take in slices[index[0]]:
        with reading(name):
            planes.append(np.array(take(()).reshape(grid)[index[1:]]))  # A map holds a file open.
    return np.stack(planes)


# What the files of one source must have in common, lest the same number mean two things.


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
