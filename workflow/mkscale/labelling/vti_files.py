"""Writing VTK's image data, which ParaView opens. It is XML followed by the bare values."""

import math
from collections.abc import Mapping, Sequence
from typing import BinaryIO

import numpy as np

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
