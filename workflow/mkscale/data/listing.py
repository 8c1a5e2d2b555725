"""The files that a source names, opened in natural order, and those that are passed over."""

import glob
import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from mkscale.data.formats import EXPORT_FORMATS, READERS, open_array, suffix_of
from mkscale.data.formats.base import SourceArray
from mkscale.data.formats.choice import Choice
from mkscale.data.formats.text import TEXT_SUFFIXES, starts_with_words
from mkscale.data.ordering import natural, some
from mkscale.errors import InputError
from mkscale.progress import with_progress

PLOT_ENDING = "-parity.png"  # of what `mkscale fit` draws, which may land among the structures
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
    arrays: dict[Path, SourceArray] = {}
    parts: set[Path] = set()
    originals: dict[Path, tuple[int, ...]] = {}  # their grids, by their paths without a suffix
    for path in with_progress(sorted(files, key=_turn), "Opening files"):
        if path.resolve() in parts:
            continue
        if suffix_of(path) not in EXPORT_FORMATS or not originals:
            arrays[path] = open_array(path, choice)
        elif isinstance(opened := _beside_originals(path, choice, originals, lossy), str):
            passed_over[path] = opened
            continue
        else:
            arrays[path] = opened
        parts |= {part.resolve() for part in arrays[path].parts}
        if suffix_of(path) not in EXPORT_FORMATS:
            originals[path.with_suffix("")] = arrays[path].grid
    kept = [path for path in arrays if path.resolve() not in parts]
    top = os.path.commonpath([path.absolute().parent for path in kept])
    named = {path.absolute().relative_to(top).as_posix(): path for path in kept}
    names = sorted(named, key=natural)
    return Listing(
        {name: named[name] for name in names},
        {name: arrays[named[name]] for name in names},
        {path: why for path, why in passed_over.items() if path.resolve() not in parts},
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
        and not path.name.endswith(PLOT_ENDING)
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


def _turn(path: Path) -> int:
    """A header goes before the data that it names, and an original before what may be its copy."""
    suffix = suffix_of(path)
    if suffix == ".dat":  # It may be text, or a header's data.
        return 2
    return 0 if suffix not in EXPORT_FORMATS else 1 if suffix in _HEADERS else 3


def _beside_originals(
    path: Path, choice: Choice, originals: dict[Path, tuple[int, ...]], lossy: bool
) -> SourceArray | str:
    """A file in a format for exports, or the reason why it is no further structure."""
    if path.with_name(path.name[: -len(suffix_of(path))]) in originals:
        return "named as a file of another format is"
    try:
        array = open_array(path, choice)
    except InputError as error:
        return str(error).replace(str(path), "it", 1).rstrip(".")
    if array.is_lossy and not lossy:
        return "JPEG, which needs `threshold`"
    if array.grid != choice.shape and array.grid not in originals.values():
        return "of another format and size than the rest"
    return array


def count_passed_over(passed_over: dict[Path, str]) -> str:
    by_reason: dict[str, list[str]] = {}
    for path, reason in passed_over.items():
        by_reason.setdefault(reason, []).append(path.name)
    groups = [f"{some(names)} ({reason})" for reason, names in by_reason.items()]
    count = f"{len(passed_over):,} {'file' if len(passed_over) == 1 else 'files'}"
    return f"{count}: {'; '.join(groups[:6])}"
