"""NRRD, with the data after the header or in a file of its own."""

import bz2
import gzip
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import nrrd
import numpy as np

from mkscale.io.formats.base import (
    AxisSizes,
    Binary,
    Orientation,
    StoredArray,
    Unsuitable,
    at_once,
    by_axes,
    check_size,
    require_bytes,
    unzipped,
)
from mkscale.io.options import ReadOptions
from mkscale.io.tables import decode

_CODECS: dict[str, Any] = {"gzip": gzip.open, "gz": gzip.open, "bzip2": bz2.open, "bz2": bz2.open}
_TEXT = ("ascii", "text", "txt")
_KINDS = {"time": "t", "rgb-color": "s", "rgba-color": "s", "3-color": "s", "4-color": "s"}
_SPATIAL = ("domain", "space", "???", "none")
_FIELD_TYPES = {
    "centers": "string list",
    "spacedirections": "double matrix",
    "spaceunits": "quoted string list",
}
_SIGNS_IN_LPS = {
    **dict.fromkeys(["right-anterior-superior", "ras", "rast"], (-1, -1, 1)),
    **dict.fromkeys(["left-anterior-superior", "las", "last"], (1, -1, 1)),
}


def open_nrrd(path: Path, options: ReadOptions) -> StoredArray:
    options.without_picks().refuse_key(path)
    with path.open("rb") as file:
        fields, start = nrrd.read_header(_plain_lines(file), _FIELD_TYPES), file.tell()
    data = path
    if "datafile" in fields:
        data, start = path.parent / fields["datafile"], 0
        if not data.is_file():
            raise Unsuitable(
                f"its data, {fields['datafile']}, is missing or in several files. Copy that too, "
                "or save it as one .nrrd"
            )
    shape, dtype = tuple(map(int, fields["sizes"][::-1])), _dtype(fields)
    binary = Binary(data.absolute(), shape, dtype, fields.get("byteskip", 0))
    streams = binary.offset >= 0 and not fields.get("lineskip")
    if streams and fields["encoding"] == "raw":
        binary = replace(binary, offset=start + binary.offset)
        require_bytes(data, data.stat().st_size, binary.end, exactly=True)
        array = binary.as_array(str(path))
    elif streams and fields["encoding"] in _CODECS:
        unpacker = unzipped, start, _CODECS[fields["encoding"]]
        array = replace(binary, unpacker=unpacker).as_array(str(path))
    else:
        check_size(str(path), shape, dtype, "Save it with the encoding raw or gzip.")
        array = StoredArray(str(path), shape, dtype, at_once(_load, data, path.absolute()))
    axes = _axes(fields)
    array = replace(
        array, parts=() if data == path else (data,), orientation=_orientation(fields, axes)
    )
    return by_axes(array, axes[::-1], options, _sizes(fields, axes))


def _plain_lines(file: IO[bytes]) -> Iterator[str]:
    """Yield the header in the one spelling that pynrrd knows, and leave the file at the data.

    The fields' names lose their spaces. Given bytes, pynrrd would drop the µ of µm.
    """
    yield decode(file.readline())
    while line := file.readline().rstrip():
        name, _, value = decode(line).partition(":")
        if name.startswith("#") or value.startswith("="):  # a comment, or a program's own note
            continue
        name = name.lower().replace(" ", "").replace("centerings", "centers")
        if name not in ("datafile", "units", "spaceunits"):
            value = value.lower()
        if name == "spacedirections":
            value = " ".join(re.findall(r"\(.*?\)|none", "".join(value.split())))
        yield f"{name}: {value}"


def _dtype(fields: dict[str, Any]) -> np.dtype:
    """Return the values' type. pynrrd tells it only by reading data, so it is given none."""
    nothing = {"encoding": "raw", "dimension": 1, "sizes": np.array([0])}
    stated = {"endian": "little"} if fields["encoding"] in _TEXT else {}
    stated |= {field: fields[field] for field in ("type", "endian") if field in fields}
    return nrrd.read_data(stated | nothing, io.BytesIO()).dtype


def _axes(fields: dict[str, Any]) -> str:
    """Return the axes' letters, fastest first. One without a direction is not of the grid."""
    spatial, axes = iter("xyz"), ""
    for axis in range(fields["dimension"]):
        kind = fields["kinds"][axis] if "kinds" in fields else "domain"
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
        lengths, units = _spacings(fields), fields.get("units", [None] * len(axes))
    stated = zip(axes, lengths, units, strict=False)
    return {letter: (abs(length), unit) for letter, length, unit in stated}


def _spacings(fields: dict[str, Any]) -> np.ndarray:
    """Return each axis's stated spacing, or else its extent over its steps, or else NaN."""
    unstated = np.full(fields["dimension"], np.nan)
    extents = fields.get("axismaxs", unstated) - fields.get("axismins", unstated)
    # An axis ends at its outer samples if those are nodes, and by default half a cell beyond.
    on_nodes = np.array(fields.get("centers", "cell")) == "node"
    steps = np.maximum(np.where(on_nodes, fields["sizes"] - 1, fields["sizes"]), 1)
    spacings = fields.get("spacings", unstated)
    return np.where(np.isnan(spacings), extents / steps, spacings)


def _orientation(fields: dict[str, Any], axes: str) -> Orientation:
    if "spacedirections" not in fields:
        return Orientation()
    directions = fields["spacedirections"][[letter in "xyz" for letter in axes]]
    # All files count in one space, that of ITK, so that their flips can be compared.
    signs = _SIGNS_IN_LPS.get(fields.get("space", "").removesuffix("-time"))
    return Orientation.of(directions[:, :3] * signs[: directions.shape[1]] if signs else directions)


def _load(data: Path, header: Path) -> np.ndarray:
    with data.open("rb") as file:
        file.seek(-1, io.SEEK_END)
        cut_in_a_number = file.read().isalnum()
    with header.open("rb") as file:
        fields = nrrd.read_header(_plain_lines(file), _FIELD_TYPES)
        values = nrrd.read_data(fields, file, str(header), index_order="C")
    if cut_in_a_number and fields["encoding"] in _TEXT:
        raise ValueError("its last line has no end, so its last number may be cut short")
    return values
