"""What `mkscale predict` writes: a table, or a map."""

from pathlib import Path

import numpy as np

from mkscale.data.formats import READERS, suffix_of
from mkscale.data.formats.text import TEXT_SUFFIXES
from mkscale.data.maps import require_mappable
from mkscale.data.own_outputs import MAP_SUFFIXES, is_own_output
from mkscale.data.sources import Source
from mkscale.errors import InputError

_WORKBOOKS = {".xls", ".xlsx", ".xlsm", ".ods"}
_PICTURES_AND_ARRAYS = {*READERS, ".gif", ".webp", ".svg", ".pdf", ".eps", ".vtk", ".mrc", ".nc"}


def is_map(output: Path) -> bool:
    return output.suffix.lower() in MAP_SUFFIXES


def check_output_kind(output: Path, source: Source) -> None:
    """Its suffix must say what it will hold."""
    suffix = suffix_of(output)
    table, image = (f"{str(output)[: -len(suffix)]}.{end}" for end in ("csv", "tif"))
    if is_map(output):
        if output.exists() and output.stat().st_size and not is_own_output(output):
            raise InputError(f"The map would overwrite {output}, which is no map. Name another.")
        require_mappable(source)
    elif suffix in _WORKBOOKS:
        raise InputError(f"The output is CSV, so name it {output.with_suffix('.csv')}.")
    elif suffix in _PICTURES_AND_ARRAYS and suffix not in TEXT_SUFFIXES:
        raise InputError(
            f"The output cannot be a {suffix} file. Name it {table} for a table, or {image} for "
            "a map."
        )


def positions(source: Source) -> dict[str, np.ndarray]:
    """The columns of each tile's first voxel. Whole structures have none."""
    if not source.tile:
        return {}
    return dict(zip("zyx"[-source.corners.shape[1] :], source.corners.T, strict=True))
