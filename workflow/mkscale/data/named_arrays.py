"""An array of targets as a table, if an array beside it says which sample each belongs to."""

from pathlib import Path
from typing import Any

import numpy as np

from mkscale.data.formats import READERS, suffix_of
from mkscale.data.formats.base import SourceArray, reading
from mkscale.data.formats.hdf5_storage import open_file
from mkscale.data.pairing import may_name_samples
from mkscale.data.tables import Row, Table, folded


def table_with_names(path: Path, targets: SourceArray, column: str) -> Table | None:
    if len(targets.grid) != 1:
        return None
    with reading(str(path)):
        beside = _naming_arrays(path)
    columns = {
        name: [cell.decode() if isinstance(cell, bytes) else str(cell) for cell in cells.flat]
        for name, cells in beside.items()
        if cells.size == targets.grid[0] and name != folded(column)
    }
    if not columns:
        return None
    columns[folded(column)] = [f"{value:.17e}" for value in targets.rows(0, targets.shape[0]).flat]
    rows = enumerate(zip(*columns.values(), strict=True))
    return Table(path, list(columns), [Row(f"entry {n}", list(row)) for n, row in rows], None)


def _naming_arrays(path: Path) -> dict[str, np.ndarray]:
    if suffix_of(path) == ".npz":
        with np.load(path, allow_pickle=False) as file:
            return {folded(key): file[key] for key in file if may_name_samples(folded(key))}
    if READERS[suffix_of(path)] is not READERS[".h5"]:
        return {}
    with open_file(path) as file:
        nodes: dict[str, Any] = {}
        file.visititems(nodes.__setitem__)
        by_name = {folded(key.rpartition("/")[2]): node for key, node in nodes.items()}
        return {
            name: node[:]
            for name, node in by_name.items()
            if may_name_samples(name) and getattr(node, "ndim", 0) == 1
        }
