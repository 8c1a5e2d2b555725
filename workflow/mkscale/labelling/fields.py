"""The local fields of each sample, in a file of VTK's image data that ParaView opens."""

import hashlib
import json
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from mkscale.files import replacing
from mkscale.io.outputs import FIELD_MARK, field_token
from mkscale.physics.solver import Solver

if TYPE_CHECKING:
    from mkscale.labelling.table import LabelTable

_LONGEST_NAME = 180  # in bytes, which leaves room for the name of a partial file
_SIZE_BYTES = 8
_ARRAY = '<DataArray Name="{}" type="{}" NumberOfComponents="{}" format="appended" offset="{}"/>'
# A file is this XML, followed by each array's size and bare values.
_HEAD = """\
<?xml version="1.0"?>
<!-- {note} -->
<VTKFile type="ImageData" version="1.0" byte_order="LittleEndian" header_type="UInt64">
<ImageData WholeExtent="{extent}" Origin="{origin}" Spacing="{spacing}">
<Piece Extent="{extent}">
<CellData>
{arrays}
</CellData>
</Piece>
</ImageData>
<AppendedData encoding="raw">
_"""


@dataclass(frozen=True)
class FieldFile:
    """The file for one sample's fields."""

    path: Path
    token: str  # It tells a file of this sample and these settings from any other.
    origin: tuple[float, ...]  # along z, y and x
    spacing: tuple[float, ...]

    @contextmanager
    def writing(
        self, solver: Solver, structure: np.ndarray
    ) -> Iterator[Callable[[int, np.ndarray], None]]:
        """Yield a watcher's `field`, which takes the load cases in their order.

        The file appears only if the block ends well.
        """
        with replacing(self.path) as partial, partial.open("wb") as file:
            file.write(self._head(solver, structure.shape).encode())
            _write_array(file, [structure], "u1")

            def write(_: int, field: np.ndarray) -> None:
                for components in solver.fields_for_vtk(field, structure):
                    _write_array(file, components, "<f4")

            yield write
            file.write(b"\n</AppendedData>\n</VTKFile>\n")

    def _head(self, solver: Solver, grid: Sequence[int]) -> str:
        voxels, components = math.prod(grid), solver.field_components
        arrays = [_ARRAY.format("phase", "UInt8", 1, 0)]
        for index, name in enumerate(chain(*map(solver.field_names, solver.cases))):
            offset = _SIZE_BYTES + voxels + index * (_SIZE_BYTES + 4 * components * voxels)
            arrays.append(_ARRAY.format(name, "Float32", components, offset))
        return _HEAD.format(
            note=f"{FIELD_MARK} {self.token}",
            extent=" ".join(f"0 {cells}" for cells in [*grid[::-1], 0][:3]),
            origin=" ".join(map(str, self.origin[::-1])),
            spacing=" ".join(map(str, self.spacing[::-1])),
            arrays="\n".join(arrays),
        )


def _write_array(file: BinaryIO, components: Sequence[np.ndarray], dtype: str) -> None:
    size = len(components) * components[0].size * np.dtype(dtype).itemsize
    file.write(size.to_bytes(_SIZE_BYTES, "little"))
    for layers in zip(*components, strict=True):
        file.write(np.stack(layers, axis=-1).astype(dtype).tobytes())


def field_files(table: "LabelTable", folder: Path) -> list[FieldFile]:
    """Return the file of each row. A tile lies at its place, so ParaView can show several."""
    spacing, settings, files = table.source.spacing or [1.0] * 3, table.settings, []
    sizes = (min(spacing), *spacing)[-3:]
    for name, digest in zip(table.names, table.digests, strict=True):
        place = name.rpartition("@")[2].split("_") if table.source.tile else []
        corner = [0, 0, 0, *map(int, place)][-3:]
        origin = tuple(index * size for index, size in zip(corner, sizes, strict=True))
        token = _digest([[settings, digest], origin, sizes])
        files.append(FieldFile(folder.absolute() / f"{_safe(name)}.vti", token, origin, sizes))
    return files


def are_current(files: list[FieldFile]) -> np.ndarray:
    """Return whether each file is already written, and warn of those that will be replaced."""
    tokens = [field_token(file.path) for file in files]
    current = np.array([token == file.token for file, token in zip(files, tokens, strict=True)])
    if stale := sum(map(bool, tokens)) - current.sum():
        warnings.warn(
            f"{files[0].path.parent} holds {stale:,} fields of other settings, data or versions, "
            "which are replaced as their samples are solved.",
            stacklevel=2,
        )
    return current


def _safe(name: str) -> str:
    """Return a safe file name. One that has to change gets a digest, to stay unique."""
    plain = re.sub(r"^[.-]|[^\w.@+ -]", "_", name).encode()[:_LONGEST_NAME].decode(errors="ignore")
    return name if plain == name else f"{plain}~{_digest(name)[:8]}"


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]
