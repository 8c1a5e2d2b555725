"""NRRD, with the data after the header or in a file of its own."""

import bz2
import gzip
import io
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mkscale.data.formats.axes import AxisSizes, by_axes
from mkscale.data.formats.base import SourceArray, Unsuitable, at_once, check_size
from mkscale.data.formats.binary import Binary, chunks_of, require_bytes
from mkscale.data.formats.choice import Choice
from mkscale.data.formats.turns import Turn

_CODECS: dict[str, Any] = {"gzip": gzip.open, "gz": gzip.open, "bzip2": bz2.open, "bz2": bz2.open}
_TEXT = ("ascii", "text", "txt")
_KINDS = {"time": "t", "rgb-color": "s", "rgba-color": "s", "3-color": "s", "4-color": "s"}
_SPATIAL = ("domain", "space", "???", "none")
_SIGNS_IN_LPS = {
    **dict.fromkeys(["right-anterior-superior", "ras", "rast"], (-1, -1, 1)),
    **dict.fromkeys(["left-anterior-superior", "las", "last"], (1, -1, 1)),
}


def open_nrrd(path: Path, choice: Choice) -> SourceArray:
    import nrrd

    choice.without_picks().refuse_key(path)
    with path.open("rb") as file:
        header, start = nrrd.read_header(file), file.tell()
    # Some fields have two spellings.
    fields = {name.replace(" ", ""): value for name, value in header.items()}
    data = path
    if "datafile" in fields:
        data, start = path.parent / fields["datafile"], 0
        if not data.is_file():
            raise Unsuitable(
                f"its data, {fields['datafile']}, is missing or in several files. Copy that too, "
                "or save it as one .nrrd"
            )
    shape, dtype = tuple(map(int, header["sizes"][::-1])), _dtype(header)
    binary = Binary(data.absolute(), shape, dtype, fields.get("byteskip", 0))
    streams = binary.offset >= 0 and not fields.get("lineskip")
    if streams and header["encoding"] == "raw":
        binary = replace(binary, offset=start + binary.offset)
        require_bytes(data, data.stat().st_size, binary.end, exactly=True)
        array = binary.as_array(str(path))
    elif streams and header["encoding"] in _CODECS:
        array = replace(binary, unpacker=(_stream, start, header["encoding"])).as_array(str(path))
    else:
        check_size(str(path), shape, dtype, "Save it with the encoding raw or gzip.")
        array = SourceArray(str(path), shape, dtype, at_once(_load, data, path.absolute()))
    axes = _axes(fields)
    array = replace(array, parts=() if data == path else (data,), turn=_turn(fields, axes))
    return by_axes(array, axes[::-1], choice, _sizes(fields, axes))


def _dtype(header: dict[str, Any]) -> np.dtype:
    """pynrrd tells a type only by reading data, so it is given none."""
    import nrrd

    nothing = {"encoding": "raw", "dimension": 1, "sizes": np.array([0])}
    stated = {"endian": "little"} if header["encoding"].lower() in _TEXT else {}
    stated |= {field: header[field] for field in ("type", "endian") if field in header}
    return nrrd.read_data(stated | nothing, io.BytesIO()).dtype


def _axes(fields: dict[str, Any]) -> str:
    """The fastest axis comes first. One that has no direction in space is no part of the grid."""
    spatial, axes = iter("xyz"), ""
    for axis in range(fields["dimension"]):
        kind = fields["kinds"][axis].lower() if "kinds" in fields else "domain"
        directions = fields.get("spacedirections")
        if kind in _SPATIAL and (directions is None or not np.isnan(directions[axis]).all()):
            axes += next(spatial, "?")
        else:
            axes += _KINDS.get(kind, "c")
    return axes


def _sizes(fields: dict[str, Any], axes: str) -> AxisSizes:
    if "spacedirections" in fields:
        directions = fields["spacedirections"]
        lengths = np.linalg.norm(directions, axis=1)
        # The units are those of space, along whose axes the grid's may lie in any order.
        in_space = dict(enumerate(fields.get("spaceunits", [])))
        units = [in_space.get(along, in_space.get(0)) for along in abs(directions).argmax(axis=1)]
    else:
        lengths, units = fields.get("spacings", []), fields.get("units", [None] * len(axes))
    stated = zip(axes, lengths, units, strict=False)
    return {letter: (abs(length), unit) for letter, length, unit in stated}


def _turn(fields: dict[str, Any], axes: str) -> Turn:
    if "spacedirections" not in fields:
        return Turn()
    directions = fields["spacedirections"][[letter in "xyz" for letter in axes]]
    # All files count in one space, that of ITK, so that their flips can be compared.
    signs = _SIGNS_IN_LPS.get(fields.get("space", "").lower().removesuffix("-time"))
    return Turn.of(directions[:, :3] * signs[: directions.shape[1]] if signs else directions)


def _stream(path: Path, start: int, encoding: str) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(start)
        yield from chunks_of(_CODECS[encoding](file))


def _load(data: Path, header: Path) -> np.ndarray:
    import nrrd

    with data.open("rb") as file:
        file.seek(-1, io.SEEK_END)
        cut_in_a_number = file.read().isalnum()
    values, fields = nrrd.read(str(header), index_order="C")
    if cut_in_a_number and fields["encoding"].lower() in _TEXT:
        raise ValueError("its last line has no end, so its last number may be cut short")
    return values
