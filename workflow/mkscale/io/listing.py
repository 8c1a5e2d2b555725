"""The files of a source: which are read and in what order, and whether they agree."""

import glob
import math
import os
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial
from itertools import pairwise
from pathlib import Path, PurePosixPath
from statistics import mode

import numpy as np

from mkscale.errors import InputError
from mkscale.io.formats import SUFFIXES, Format, format_of, holds_arrays, suffix_of
from mkscale.io.formats.base import Index, Orientation, StoredArray, Take, open_array, reading
from mkscale.io.formats.text import starts_with_words
from mkscale.io.options import Grid, ReadOptions
from mkscale.io.outputs import is_own_output
from mkscale.io.tiling import Scan, as_structure, spelled
from mkscale.progress import with_progress
from mkscale.spacing import Spacing

SUFFIX_PATTERN = f"({'|'.join(map(re.escape, SUFFIXES))})"
_SUFFIX = re.compile(f"(?i){SUFFIX_PATTERN}$")  # A folder run.2 has none.
_WHOLE = r"[0-9]+"
_DECIMAL = r"[0-9]+(?:[.,p][0-9]+)?(?:e[-+]?[0-9]{1,2}(?![0-9]))?"
_SIGNED = rf"(?:(?<![^ _=(/])-)?{_DECIMAL}"  # The dash of scan-1 only separates.
_LITTER = ("thumbs.db", "desktop.ini", "__macosx")


def is_lone(source: Path) -> bool:
    """Tell one file, or one store such as zarr's, from a folder or pattern of several."""
    return source.is_file() or (source.is_dir() and bool(format_of(source).folder))


def open_files(
    source: Path, options: ReadOptions, ignored: Collection[Path]
) -> tuple[dict[str, StoredArray], dict[Path, str]]:
    """Return a source's arrays by name in natural order, and why other files are passed over."""
    if is_lone(source):
        arrays, passed_over = {source.name: open_array(source, options)}, dict[Path, str]()
    else:
        arrays, passed_over = _open_several(source, options, [*ignored, options.grain_table])
    if options.dtype and not any(format_of(array.path).bare for array in arrays.values()):
        bare = " and ".join(suffix for suffix, kind in SUFFIXES.items() if kind.bare)
        raise InputError(
            f"`dtype` is for {bare} files, but {source} states its own type. Remove it."
        )
    return arrays, passed_over


def _open_several(
    source: Path, options: ReadOptions, ignored: Collection[Path | None]
) -> tuple[dict[str, StoredArray], dict[Path, str]]:
    found = _entries(source, ignored)
    reasons = {path: reason for path in found if (reason := _why_unread(path))}
    files = [path for path in found if path not in reasons]
    if not files:
        hint = " For files in its folders, give a pattern such as 'scans/*/*.tif'."
        raise InputError(
            f"{source} has no file of a known format ({' '.join(SUFFIXES)})."
            + (hint if any(path.is_dir() for path in found) else "")
        )
    arrays, refused, parts = _open_each(files, options)
    arrays = {path: array for path, array in arrays.items() if path.resolve() not in parts}
    # A file of an export format is a structure, or an error, only where no other format is.
    if not all(format_of(path).export for path in arrays):
        for path, error in refused.items():
            reasons[path] = str(error).replace(str(path), "it", 1).rstrip(".")
        reasons |= _previews_and_copies(arrays, options)
    elif refused:
        raise next(iter(refused.values()))
    kept = [path for path in arrays if path not in reasons]
    top = os.path.commonpath([path.absolute().parent for path in kept])
    named = {path.absolute().relative_to(top).as_posix(): arrays[path] for path in kept}
    unread = [path for path in found if path in reasons and path.resolve() not in parts]
    passed_over = {path: reasons[path] for path in unread}
    return {name: named[name] for name in sorted(named, key=_natural_key)}, passed_over


def _entries(source: Path, ignored: Collection[Path | None]) -> list[Path]:
    if source.is_dir():
        found = list(source.iterdir())
    elif glob.has_magic(str(source)):
        found = [Path(name) for name in glob.glob(str(source), recursive=True)]  # noqa: PTH207
    else:
        raise InputError(f"{source} does not exist. Paths start from the working folder.")
    unwanted = {path.resolve() for path in ignored if path}
    return [
        path
        for path in sorted(found, key=lambda path: _natural_key(path.as_posix()))
        if path.resolve() not in unwanted
        and not path.name.startswith((".", "~$"))
        and not is_own_output(path)
        and path.name.lower() not in _LITTER
    ]


def _why_unread(path: Path) -> str | None:
    if path.is_dir():
        return None if is_lone(path) else "a folder"
    if not (kind := format_of(path)).reader:
        return "of no known format"
    if kind.holds == "text" and starts_with_words(path):
        return "text that starts with words"
    return None


def _open_each(
    files: list[Path], options: ReadOptions
) -> tuple[dict[Path, StoredArray], dict[Path, InputError], set[Path]]:
    """Return the arrays, the errors of export formats, and the files that hold others' data."""
    arrays, refused, parts = {}, {}, set[Path]()
    # Headers go first, so that the data which they name is not opened by itself.
    headers_first = sorted(files, key=lambda path: suffix_of(path) != format_of(path).header)
    for path in with_progress(headers_first, "Opening files"):
        if path.resolve() in parts:
            continue
        try:
            arrays[path] = open_array(path, options)
        except InputError as error:
            if not format_of(path).export:
                raise
            refused[path] = error
        else:
            whole = arrays[path]
            parts |= {part.resolve() for part in whole.parts if not _is_alike(part, whole, options)}
    return arrays, refused, parts


def _is_alike(part: Path, whole: StoredArray, options: ReadOptions) -> bool:
    """Tell whether a file is a structure of its own, since `whole` only links to all of it."""
    try:
        return holds_arrays(part) and open_array(part, options).shape == whole.shape
    except InputError:
        return False


def _previews_and_copies(arrays: dict[Path, StoredArray], options: ReadOptions) -> dict[Path, str]:
    """Return the files that are no further structures, where export formats lie beside others."""
    originals = [path for path in arrays if not format_of(path).export]
    stems = {path.with_suffix("") for path in originals}
    grids = {arrays[path].grid for path in originals}
    reasons, alike, odd = {}, list[Path](), list[Path]()
    for path, array in arrays.items():
        kind = format_of(path)
        if kind.export and path.with_name(path.name[: -len(suffix_of(path))]) in stems:
            reasons[path] = "named as a file of another format is"
        elif kind.lossy and options.threshold is None:
            reasons[path] = f"{kind.name}, which needs `threshold`"
        else:
            (alike if array.grid in grids else odd).append(path)
    # The files of another size are the scan itself if they are more, and hold more voxels.
    voxels = [sum(math.prod(arrays[path].shape) for path in group) for group in (odd, alike)]
    fewer = alike if len(odd) > len(alike) and voxels[0] > voxels[1] else odd
    return reasons | dict.fromkeys(fewer, "of another format and size than the rest")


def count_passed_over(passed_over: dict[Path, str]) -> str:
    """Return the number of files that are passed over, and their names by reason."""
    by_reason = defaultdict(list)
    for path, reason in passed_over.items():
        by_reason[reason].append(path.name)
    groups = [f"{some(names)} ({reason})" for reason, names in by_reason.items()]
    count = f"{len(passed_over):,} {'file' if len(passed_over) == 1 else 'files'}"
    return f"{count}: {'; '.join(groups[:6])}"


def stack_slices(
    arrays: dict[str, StoredArray], passed_over: dict[Path, str], options: ReadOptions
) -> dict[str, StoredArray]:
    """Return each folder's images as one volume if the options ask for depth, or else `arrays`.

    A stray file among the slices moves from `arrays` to `passed_over`.
    """
    usual = mode(array.grid for array in arrays.values())
    typical = next(array for array in arrays.values() if array.grid == usual)
    shape = options.structure_shape
    if not (shape or options.tile) and options.expected.grid[1:] == usual:
        shape = options.expected.grid
    asks_for_depth = len(shape or options.tile or ()) == 3
    if len(usual) != 2 or not asks_for_depth or (shape and as_structure("", typical, shape)):
        return arrays
    depth, folders, volumes = shape[0] if shape else None, defaultdict(list), {}
    for name in arrays:
        folders[str(PurePosixPath(name).parent)].append(name)
    for folder, names in folders.items():
        if len(names) != depth:
            for name in strays(names):
                passed_over[arrays.pop(name).path] = "not named as the slices are"
        slices = [arrays[name] for name in names if name in arrays]
        place = slices[0].path.parent
        _check_order(place, [one.path.name for one in slices], depth)
        volumes[place.resolve().name if folder == "." else folder] = _stacked(place, slices)
    return volumes


def strays(names: Sequence[str]) -> list[str]:
    """Return the names that are unlike most, as a scanner's preview is beside its slices."""
    patterns = {name: re.sub("-?[0-9]+", "0", name.casefold()) for name in names}
    counts = Counter(patterns.values())
    if max(counts.values()) <= len(names) / 2 or len(names) == 1:
        return []
    return [name for name in names if counts[patterns[name]] == 1]


def _check_order(folder: Path, names: list[str], depth: int | None) -> None:
    """Refuse slices that are not one series, or warn if the stated `depth` is their number."""
    if dispute := order_dispute(names):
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
    if not (numbers := series_numbers(names)):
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


def _stacked(folder: Path, slices: list[StoredArray]) -> StoredArray:
    first = slices[0]
    pixel = first.spacing.last(2) if first.spacing else None
    for other in slices:
        if other.grid != first.grid or len(other.grid) != 2:
            raise InputError(
                f"{other.name} has the shape {other.shape}, but the first slice, {first.name}, has "
                f"{first.shape}. Choose the slices by a pattern."
            )
        if pixel and other.spacing and not pixel.is_like(other.spacing.last(2)):
            raise InputError(
                f"{other.name} has pixels of {other.spacing}, but the first slice, {first.name}, "
                f"has {first.spacing}. Choose one scan's slices by a pattern, or if the files are "
                "wrong about it, set `spacing`."
            )
    takes = [(one.name, one.take) for one in slices]
    gaps = (f"in {one.name}, {one.unwritten}" for one in slices if one.unwritten)
    return replace(
        first,
        name=str(folder),
        shape=(len(slices), *first.grid),
        dtype=np.result_type(*{one.dtype for one in slices}),
        take=partial(_take, takes, first.grid),
        chunks=None,
        axes="zyx",
        unwritten=next(gaps, None),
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


def require_alike(scans: Sequence[Scan], trait: Callable[[Grid], object]) -> None:
    """Refuse scans whose grids differ in a trait, such as their number of axes."""
    first = scans[0]
    for other in scans:
        if trait(other.grid) != trait(first.grid):
            raise InputError(
                f"{other.array.name} has the grid {spelled(other.grid)}, but {first.array.name} "
                f"has {spelled(first.grid)}. Choose files by a pattern, or set `tile`."
            )


def warn_of_doubtful_values(arrays: Collection[StoredArray], options: ReadOptions) -> None:
    """Warn where a stored value or an axis may not mean what the user takes it to mean."""
    looks = {array.inverted: array.name for array in arrays}
    if len(looks) > 1:
        warnings.warn(
            f"Of {' and '.join(looks.values())}, only one is shown with 0 as white. Their stored "
            "values are used, so check that those mean the same phases.",
            stacklevel=2,
        )
    depths = {_bit_depth(array): array.name for array in arrays if array.is_image}
    if len(depths) > 1:
        warnings.warn(
            f"{' and '.join(f'{name} has {depth}' for depth, name in depths.items())}. "
            "Their stored values are used, so check that those are on one scale.",
            stacklevel=2,
        )
    warn_of_absent_chunks(arrays)
    _warn_of_orientations(arrays)
    calibrated = [array.name for array in arrays if array.is_calibrated]
    if calibrated and options.threshold is not None:
        warnings.warn(
            f"ImageJ shows calibrated values for {calibrated[0]}, but `threshold` applies to the "
            "stored ones, which it shows in brackets. For signed 16 bits, those are 32,768 higher.",
            stacklevel=2,
        )


def warn_of_absent_chunks(arrays: Collection[StoredArray]) -> None:
    """Warn of chunks that are read as the fill value, though they may have been lost."""
    if sparse := [array for array in arrays if array.absent_chunks]:
        count = sum(array.absent_chunks for array in sparse)
        warnings.warn(
            f"{count:,} {'chunk has' if count == 1 else 'chunks have'} no data in "
            f"{some([array.name for array in sparse])}. zarr leaves out a chunk that holds only "
            "the fill value, so that value is read there. If a copy or a save was cut short, "
            "repeat it.",
            stacklevel=2,
        )


def _bit_depth(image: StoredArray) -> str:
    dtype = image.dtype if image.colour_dtype is None else image.colour_dtype
    kind = {"i": " with a sign", "f": " in floating point"}.get(dtype.kind, "")
    return "1 bit" if dtype.kind == "b" else f"{8 * dtype.itemsize} bits{kind}"


def _warn_of_orientations(arrays: Collection[StoredArray]) -> None:
    by_format: dict[Format, dict[Orientation, str]] = defaultdict(dict)
    for array in arrays:
        if array.orientation:
            by_format[format_of(array.path)].setdefault(array.orientation, array.name)
    for names in by_format.values():
        found = sorted(names, key=lambda orientation: orientation.only_flips)
        # A flip that a format's files share is only their writer's convention, and moves no axis.
        if len(found) > 1 or not found[0].only_flips:
            stated = ", but ".join(f"{names[one]} states {one}" for one in found[:2])
            warnings.warn(
                f"{stated}. The voxels are read as stored, so check that each axis is the "
                "direction that the targets or the model mean. If not, resample the scan as it "
                "should lie.",
                stacklevel=2,
            )


def common_spacing(scans: Sequence[Scan], axes: int) -> Spacing | None:
    """Return the spacing of the last `axes` axes, or only its proportions if the sizes differ."""
    spacings = {one.array.name: one.spacing(axes) for one in scans}
    stated = [(name, spacing) for name, spacing in spacings.items() if spacing]
    if not stated:
        if flat := scans[0].spacing(2):
            warnings.warn(
                f"{scans[0].array.name} states pixels of {flat}, but no depth, so its "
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
                f"{name} has voxels of {other}, but {first_name} has {first}. A model counts "
                "in voxels, so for one, resample them to one size.",
                stacklevel=2,
            )
            return first.proportions
    return first


def _natural_key(
    name: str, number: str = _WHOLE, *, keep_case: bool = False
) -> tuple[list[str | Decimal], str]:
    """Return the key by which s2 sorts before s10."""
    stem = _SUFFIX.sub("", name)
    parts = re.split(f"({number})", stem if keep_case else stem.casefold())
    parts[1::2] = [Decimal(re.sub("[,p]", ".", digits)) for digits in parts[1::2]]
    return parts, name


def order_dispute(names: Sequence[str]) -> str | None:
    """Say where another fair way to sort the names would differ from their natural order."""
    # A dash that only some names have before a number is a sign, as in T-5 and T5.
    unsigned = [re.sub(_DECIMAL, "0", name.casefold()) for name in names]
    signed = len({name.replace("-0", "0") for name in unsigned}) < len(set(unsigned))
    others = {
        "as decimal numbers": partial(_natural_key, number=_DECIMAL),
        "as signed numbers": partial(_natural_key, number=f"-?{_DECIMAL}" if signed else _SIGNED),
        "with capitals first": partial(_natural_key, keep_case=True),
    }
    for way, key in others.items():
        for ours, theirs in zip(names, sorted(names, key=key), strict=True):
            if ours != theirs:
                return f"{ours} comes before {theirs} by name, but after it when sorted {way}"
    return None


def series_numbers(names: Sequence[str]) -> list[Decimal] | None:
    """Return each name's number, or None unless the names are one numbered series."""
    found = []
    for number in (_WHOLE, _SIGNED):
        parts = [_natural_key(name, number)[0] for name in names]
        if len(set(map(len, parts))) == 1:
            varying = [group for group in zip(*parts, strict=True) if len(set(group)) > 1]
            numeric = varying and all(isinstance(group[0], Decimal) for group in varying)
            if numeric and (len(varying) == 1 or len(set(varying[0])) == len(names)):
                found.append(varying)
    return list(map(Decimal, min(found, key=len)[0])) if found else None


def some(names: Sequence[object], most: int = 5) -> str:
    """Return the first few names as text, with a count of the rest."""
    shown = ", ".join(map(str, names[:most]))
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown
