"""An array of targets as a table, if an array beside it says which sample each belongs to."""

import math
import warnings
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from mkscale.data.formats import READERS, suffix_of
from mkscale.data.formats.base import SourceArray, reading
from mkscale.data.formats.choice import Choice
from mkscale.data.formats.hdf5_storage import open_file
from mkscale.data.formats.numpy_files import npy_header
from mkscale.data.pairing import may_name_samples
from mkscale.data.tables import Row, Table, folded


def table_with_names(path: Path, targets: SourceArray, column: str) -> Table | None:
    if len(targets.grid) != 1:
        return None
    with reading(str(path)):
        if suffix_of(path) == ".npz":
            beside = _in_npz(path, targets.grid[0])
        elif READERS[suffix_of(path)] is READERS[".h5"]:
            beside = _in_hdf5(path, targets.grid[0], column)
        else:
            return None
    columns = [(name, list(map(_text, cells.flat))) for name, cells in beside]
    columns = [(name, cells) for name, cells in columns if name != _header(column)]
    if not columns:
        return None
    values = [f"{value:.17e}" for value in targets.rows(0, targets.shape[0]).flat]
    header, cells = zip(*columns, (folded(column), values), strict=True)
    rows = [Row(f"entry {n}", list(row)) for n, row in enumerate(zip(*cells, strict=True))]
    return Table(path, list(header), rows, None)


def _in_npz(path: Path, count: int) -> list[tuple[str, np.ndarray]]:
    found = []
    with zipfile.ZipFile(path) as archive:
        for member in (name for name in archive.namelist() if name.endswith(".npy")):
            name = _header(member.removesuffix(".npy"))
            shape, _, dtype = npy_header(archive.open(member))
            if math.prod(shape) != count or not _may_name(name, dtype):
                continue
            if dtype.hasobject:
                warnings.warn(
                    f"'{name}' in {path} is a pickle, so it is not read and pairs no targets. "
                    "If it holds the samples' names, save it with .astype(str).",
                    stacklevel=2,
                )
            else:
                found.append((name, np.lib.format.read_array(archive.open(member))))
    return found


def _in_hdf5(path: Path, count: int, column: str) -> list[tuple[str, np.ndarray]]:
    """Those in the targets' own group, or else in any that has no such targets of its own."""
    with open_file(path) as file:
        nodes: dict[str, Any] = {}
        file.visititems(nodes.__setitem__)
        arrays = [key for key, node in nodes.items() if getattr(node, "size", None) == count]
        keys = [key for key in arrays if _may_name(_header(key), nodes[key].dtype)]
        own = {_group(key) for key in Choice(column).found_in(arrays)}
        taken = {_group(key) for key in arrays if _header(key) == _header(column)}
        near = [key for key in keys if _group(key) in own and _header(key) != _header(column)]
        chosen = near or [key for key in keys if _group(key) not in taken]
        return [(_header(key), np.asarray(nodes[key][()])) for key in chosen]


def _may_name(header: str, dtype: np.dtype) -> bool:
    return dtype.kind in "SUO" or may_name_samples(header)


def _header(key: str) -> str:
    return folded(PurePosixPath(key).name)


def _group(key: str) -> PurePosixPath:
    return PurePosixPath(key).parent


def _text(cell: object) -> str:
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
