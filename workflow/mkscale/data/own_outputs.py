"""How to tell what mkscale's commands wrote, since it may land among the structures."""

import re
from itertools import chain
from pathlib import Path

PLOT_ENDING = "-parity.png"  # of what `mkscale fit` draws
MAP_SUFFIXES = (".tif", ".tiff")
FIELD_MARK = "mkscale field"  # It stands in a comment at the head of the file, before a token.
MAP_MARK = "mkscale", "map"  # It is a key and its value in ImageJ's description.


def is_own_output(path: Path) -> bool:
    if path.is_dir():
        first = next(chain(path.glob("[!.]*.vti"), path.glob("[0-9]*x*/[!.]*.vti")), None)
        return bool(first and field_token(first))
    if path.suffix.lower() == ".png":
        return b"Software\0mkscale" in _head(path) or path.name.endswith(PLOT_ENDING)
    if path.suffix.lower() in MAP_SUFFIXES:
        return "\n{}={}\n".format(*MAP_MARK).encode() in _head(path, 1024)
    if path.suffix == ".vti":
        return bool(field_token(path))
    return progress_file(path).exists() and _head(path).startswith(b"sample,")


def progress_file(table: Path) -> Path:
    """Where `mkscale label` keeps what it needs to resume a table."""
    return table.with_name(f".{table.name}.mkscale")


def field_token(path: Path) -> str | None:
    """None unless `mkscale label` wrote this file of fields."""
    found = re.search(rf"<!-- {FIELD_MARK} (\w+) -->".encode(), _head(path))
    return found[1].decode() if found else None


def _head(path: Path, size: int = 200) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(size)
