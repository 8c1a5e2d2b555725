"""The files that a source names, opened in natural order, and those that are passed over."""

import glob
import math
import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from mkscale.data.formats import ARRAY_FORMATS, EXPORT_FORMATS, READERS, open_array, suffix_of
from mkscale.data.formats.base import SourceArray
from mkscale.data.formats.choice import Choice
from mkscale.data.formats.text import TEXT_SUFFIXES, starts_with_words
from mkscale.data.ordering import natural, some
from mkscale.data.own_outputs import is_own_output
from mkscale.errors import InputError
from mkscale.progress import with_progress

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
