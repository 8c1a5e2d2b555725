"""The outputs of mkscale's commands. Only these may be replaced, and none is read as a structure.

An output is known by the checksum in a hidden file beside it, which also shows an edit. Without
that file, as after a copy, it is known by a mark in its first bytes.
"""

import hashlib
import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from mkscale.errors import InputError
from mkscale.files import overlaps, replacing
from mkscale.io.formats import SUFFIXES, TEXT_SUFFIXES, suffix_of

PLOT_ENDING, HELD_OUT_ENDING = "-parity.png", "-held-out.csv"  # of what goes beside a model
_PLOT_SUFFIXES = (".png", ".pdf", ".svg")
_NOT_CSV = {".xls", ".xlsx", ".xlsm", ".ods", *SUFFIXES} - {".csv", ".txt", ".dat"}
MAP_SUFFIXES = (".tif", ".tiff")
FIELD_MARK = "mkscale field"  # It stands in a comment at the head of the file, before a token.
MAP_MARK = "mkscale", "map"  # It is a key and its value in ImageJ's description.


@dataclass(frozen=True)
class OutputKind:
    """A kind of output, such as a map. `mark` is a pattern that is found in its first bytes."""

    name: str
    mark: str = "(?!)"

    def is_marked(self, path: Path) -> bool:
        return bool(re.search(self.mark.encode(), _head(path)))

    def checksums(self, path: Path) -> list[str]:
        """Return what the checksum of `path` may be, if it was written as this kind."""
        with suppress(FileNotFoundError):
            name, *checksums = _checksum_file(path).read_text(errors="replace").split("\n")
            if name == self.name:
                return checksums
        return []

    def require_replaceable(self, path: Path) -> None:
        """Refuse a file at `path`, unless it is empty or an unedited output of this kind."""
        if not (path.exists() and path.stat().st_size):
            return
        if checksums := self.checksums(path):
            if checksum(path) not in checksums:
                raise InputError(
                    f"{path} has changed since mkscale wrote it, and the changes would be lost. "
                    "Move it, name another output, or give `force` to overwrite it."
                )
        elif not self.is_marked(path):
            raise InputError(
                f"{path} exists, and is no {self.name} that mkscale is known to have written. "
                "Name another output, or give `force` to overwrite it."
            )

    @contextmanager
    def saving(self, path: Path) -> Iterator[Path]:
        """Yield where to write the file for `path`, and keep its checksum."""
        with replacing(path) as partial:
            yield partial
            # A kill may come between the two files, so the old output stays known too.
            lines = [self.name, checksum(partial), *self.checksums(path)[:1]]
            with replacing(_checksum_file(path)) as note:
                note.write_text("\n".join(lines))


class _Model(OutputKind):
    def is_marked(self, path: Path) -> bool:
        try:
            with zipfile.ZipFile(path) as archive:
                return {"header.npy", "limits.npy"} <= set(archive.namelist())
        except Exception:  # Damage raises many kinds.
            return False


# Nobody edits a model, and fields are many, so these two are known by their marks alone.
MODEL = _Model("model")
FIELD = OutputKind("file of fields", rf"<!-- {FIELD_MARK} (\w+) -->")
FIGURE = OutputKind("figure", r"Software\0mkscale")
MAP = OutputKind("map", r"\n{}={}\n".format(*MAP_MARK))
PREDICTIONS = OutputKind(
    "table of predictions",
    r"\Asample,(prediction[^,]*,)+extrapolated(,low[^,]*,high[^,\n]*)*(,[zyx])*\n",
)
HELD_OUT = OutputKind("table of held-out predictions", r"\Asample,target,measured,prediction,")
TILE_SIZES = OutputKind(
    "table of tile sizes", r"\Atile,size,quantity,samples,left_out,mean,std,spread[,\n]"
)
DESCRIPTORS = OutputKind("table of descriptors", r"\Asample,fraction0,fraction0_error,")
FIT_PAGE = OutputKind("page of a fit", r'href="data:,">\n<title>Model ')
TRACE_PAGE = OutputKind("page of a trace", r'initial-scale=1">\n<title>Trace of ')
CHROME_TRACE = OutputKind(
    "trace", r'\A{"traceEvents": \[{"ph": "M", "name": "process_name", "pid": 1,'
)


def check_outputs(
    outputs: Sequence[tuple[Path | None, OutputKind]], inputs: Sequence[Path | None], *, force: bool
) -> None:
    """Refuse a bad output before the work starts, so that a mistake costs no time and no file."""
    taken = list(filter(None, inputs))
    for output, kind in outputs:
        if not output:
            continue
        if kind is FIGURE and output.suffix.lower() not in _PLOT_SUFFIXES:
            raise InputError(f"`plot` must end in {' or '.join(_PLOT_SUFFIXES)}, unlike {output}.")
        if output.exists() and not output.is_file():
            raise InputError(f"The output {output} is a folder or a device. Name a file.")
        for other in taken:
            if overlaps(output, other):
                raise InputError(f"The output {output} would overwrite {other}. Name another.")
        folder = next(parent for parent in output.absolute().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"The output {output} cannot be written in {folder}. Name another.")
        if not force:
            kind.require_replaceable(output)
        taken.append(output)


def require_csv(output: Path) -> None:
    """Refuse a name by which a table would be taken for something other than CSV."""
    if suffix_of(output) in _NOT_CSV:
        raise InputError(f"The output is CSV, so name it {output.with_suffix('.csv')}.")


def is_model(path: Path) -> bool:
    """Return whether a file is meant as a model, even if it is damaged."""
    return path.suffix == ".model" or MODEL.is_marked(path)


def is_own_output(path: Path) -> bool:
    """Tell whether a command wrote this file or folder, which is then no structure."""
    if path.is_dir():
        first = next(chain(path.glob("[!.]*.vti"), path.glob("[0-9]*x*/[!.]*.vti")), None)
        return bool(first and FIELD.is_marked(first))
    if path.suffix.lower() == ".png":
        return FIGURE.is_marked(path) or path.name.endswith(PLOT_ENDING)
    if path.suffix.lower() in MAP_SUFFIXES:
        return MAP.is_marked(path)
    if path.suffix == ".vti":
        return FIELD.is_marked(path)
    if path.name.endswith(HELD_OUT_ENDING):
        return HELD_OUT.is_marked(path)
    if suffix_of(path) in TEXT_SUFFIXES and DESCRIPTORS.is_marked(path):
        return True
    return progress_file(path).exists() and _head(path).startswith(b"sample,")


def progress_file(table: Path) -> Path:
    """Return where `mkscale label` keeps what it needs to resume a table."""
    return table.with_name(f".{table.name}.mkscale")


def field_token(path: Path) -> str | None:
    """Return the token in a file of fields, or None unless `mkscale label` wrote the file."""
    found = re.search(FIELD.mark.encode(), _head(path))
    return found[1].decode() if found else None


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _checksum_file(path: Path) -> Path:
    return path.with_name(f".{path.name}.checksum")


def _head(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(1024)
