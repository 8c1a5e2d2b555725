"""The local stress or flux of each sample, in a file of its own."""

import hashlib
import json
import math
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from mkscale.files import replacing
from mkscale.io.outputs import FIELD_MARK, field_token
from mkscale.physics.solver import Solver

# Writing VTK's image data, which ParaView opens. It is XML followed by the bare values.


_TYPES = {"u1": "UInt8", "<f4": "Float32"}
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


class VtiWriter:
    """Each array's place is fixed at the start, so none has to wait in memory for another."""

    def __init__(
        self,
        file: BinaryIO,
        grid: Sequence[int],
        origin: Sequence[float],
        spacing: Sequence[float],
        arrays: Mapping[str, tuple[str, int]],
        note: str,
    ) -> None:
        """`arrays` has each one's NumPy type and number of components, by a name that is plain.

        `origin` and `spacing` are in the order z, y, x, as the grid's axes are.
        """
        self._file, self._arrays = file, arrays
        sizes, offsets, tags, end = {}, {}, [], 0
        for name, (dtype, components) in arrays.items():
            sizes[name] = math.prod(grid) * components * np.dtype(dtype).itemsize
            tags.append(
                f'<DataArray Name="{name}" type="{_TYPES[dtype]}" '
                f'NumberOfComponents="{components}" format="appended" offset="{end}"/>'
            )
            offsets[name], end = end, end + 8 + sizes[name]
        head = _HEAD.format(
            note=note,
            extent=" ".join(f"0 {cells}" for cells in [*grid[::-1], 0][:3]),
            origin=" ".join(map(str, origin[::-1])),
            spacing=" ".join(map(str, spacing[::-1])),
            arrays="\n".join(tags),
        )
        start, self._places = file.write(head.encode()), {}
        for name, offset in offsets.items():
            file.seek(start + offset)
            file.write(sizes[name].to_bytes(8, "little"))
            self._places[name] = file.tell()
        file.seek(start + end)
        file.write(b"\n</AppendedData>\n</VTKFile>\n")

    def write(self, name: str, components: Sequence[np.ndarray]) -> None:
        self._file.seek(self._places[name])
        for layers in zip(*components, strict=True):
            self._file.write(np.stack(layers, axis=-1).astype(self._arrays[name][0]).tobytes())


_LONGEST_NAME = 180  # in bytes, which leaves room for the name of a partial file


@dataclass(frozen=True)
class FieldFile:
    path: Path
    token: str  # It tells a file of this sample and these settings from any other.
    origin: tuple[float, ...]  # along z, y and x
    spacing: tuple[float, ...]

    @contextmanager
    def writing(
        self, solver: Solver, structure: np.ndarray
    ) -> Iterator[Callable[[int, np.ndarray], None]]:
        """Yield a watcher's `field`. The file appears only if the block ends well."""
        names = [solver.field_name(case) for case in solver.cases]
        arrays = {"phase": ("u1", 1)} | dict.fromkeys(names, ("<f4", solver.field_components))
        note = f"{FIELD_MARK} {self.token}"
        with replacing(self.path) as partial, partial.open("wb") as file:
            writer = VtiWriter(file, structure.shape, self.origin, self.spacing, arrays, note)
            writer.write("phase", [structure])

            def write(index: int, field: np.ndarray) -> None:
                writer.write(names[index], solver.field_for_vtk(field, structure))

            yield write


def field_file(
    folder: Path, name: str, spacing: tuple[float, ...], made_from: object, *, is_tile: bool
) -> FieldFile:
    """A tile lies at its place in the scan, so that ParaView shows several side by side."""
    sizes = (min(spacing), *spacing)[-3:]
    corner = [0, 0, 0, *(map(int, name.rpartition("@")[2].split("_")) if is_tile else [])][-3:]
    origin = tuple(index * size for index, size in zip(corner, sizes, strict=True))
    token = _digest([made_from, origin, sizes])
    return FieldFile(folder.absolute() / f"{_safe(name)}.vti", token, origin, sizes)


def are_current(files: list[FieldFile]) -> np.ndarray:
    """Whether each file is already written."""
    tokens = [field_token(file.path) for file in files]
    current = np.array([token == file.token for file, token in zip(files, tokens, strict=True)])
    if stale := sum(map(bool, tokens)) - current.sum():
        warnings.warn(
            f"{files[0].path.parent} holds {stale:,} fields of other settings or data, which "
            "are replaced as their samples are solved.",
            stacklevel=2,
        )
    return current


def _safe(name: str) -> str:
    """A name that has to change gets a digest, so that no two samples share a file."""
    plain = re.sub(r"^[.-]|[^\w.@+ -]", "_", name).encode()[:_LONGEST_NAME].decode(errors="ignore")
    return name if plain == name else f"{plain}~{_digest(name)[:8]}"


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]
