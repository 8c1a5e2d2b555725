"""MetaImage. ITK reads the header, but not the data.

ITK would take any % in a file's name for a series, and return stray memory for missing data.
"""

import math
import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mkscale.io.formats.base import (
    CHUNK_BYTES,
    Binary,
    Index,
    Orientation,
    StoredArray,
    Take,
    Unsuitable,
    by_axes,
    padded,
    require_bytes,
)
from mkscale.io.options import ReadOptions

_LAST_FIELD = re.compile(rb"^ElementDataFile *= *(.*?)\s*?(\n|\Z)", re.MULTILINE)
_MOST_HEADER_BYTES = 2**20


def open_metaimage(path: Path, options: ReadOptions) -> StoredArray:
    options.without_picks().refuse_key(path)
    header, files, start = _where_the_data_is(path)
    for file in files:
        if not file.is_file():
            raise ValueError(f"its data file {file} is missing")
    reader, dtype = _read_by_itk(path)
    shape = (*reader.GetSize()[::-1], reader.GetNumberOfComponents())
    order = b"BinaryDataByteOrderMSB"
    order = order if order in header else b"ElementByteOrderMSB"
    dtype = dtype.newbyteorder(">" if _is_set(header, order) else "<")
    if re.search(rb"BinaryData *[=:] *[Ff0]", header):
        raise Unsuitable("its data is text. Save it as binary")
    take: Take
    if _is_set(header, b"CompressedData"):
        if len(files) > 1:
            raise Unsuitable("its data is compressed in several files. Save it as one .mha")
        take = Binary(files[0].absolute(), shape, dtype, unpacker=(_inflated, start))
    elif len(files) == 1:
        take = _placed(Binary(files[0].absolute(), shape, dtype, start), header)
    elif len(files) == math.prod(shape[:-3]):
        slices = [_placed(Binary(file.absolute(), shape[-3:], dtype), header) for file in files]
        take = partial(_take_slices, slices, shape)
    else:
        raise ValueError(f"it names {len(files)} files for {math.prod(shape[:-3])} slices")
    orientation = Orientation.of(np.reshape(reader.GetDirection(), (reader.GetDimension(), -1)).T)
    parts = tuple(file for file in files if file != path)
    array = StoredArray(str(path), shape, dtype, take, parts=parts, orientation=orientation)
    sizes = {
        axis: (abs(size), None) for axis, size in zip("xyz", reader.GetSpacing(), strict=False)
    }
    return by_axes(array, "??zyx"[-reader.GetDimension() :] + "c", options, sizes)


def _is_set(header: bytes, field: bytes) -> bool:
    return bool(re.search(field + rb" *[=:] *[Tt1]", header))


def _placed(binary: Binary, header: bytes) -> Binary:
    """Return the values after HeaderSize bytes, or if that is -1, at the end of their file."""
    stated = re.search(rb"HeaderSize *[=:] *(-?\d+)", header)
    skipped, size = int(stated[1]) if stated else 0, binary.path.stat().st_size
    if skipped < 0:
        skipped = size - (binary.end - binary.offset)
    binary = replace(binary, offset=max(binary.offset, skipped))
    require_bytes(binary.path, size, binary.end, exactly=True)
    return binary


def _take_slices(slices: list[Binary], shape: tuple[int, ...], index: Index) -> np.ndarray:
    index = padded(index, len(shape))
    numbers = np.arange(len(slices)).reshape(shape[:-3])[index[:-3]]
    # Each is copied, since a map holds its file open.
    planes = np.array([np.array(slices[number](index[-3:])) for number in numbers.flat])
    return planes.reshape(*numbers.shape, *planes.shape[1:])


def _where_the_data_is(path: Path) -> tuple[bytes, list[Path], int]:
    """Return the header, the files of data and where it starts in them. ITK tells none."""
    with path.open("rb") as file:
        text = file.read(_MOST_HEADER_BYTES)
    if not (field := _LAST_FIELD.search(text)):
        raise ValueError("its header has no ElementDataFile")
    header, value = text[: field.start()], field[1].decode()
    if value.upper() == "LOCAL":
        return header, [path], field.end()
    names = [value]
    if re.fullmatch(r"LIST( +\d+D?)?", value, re.IGNORECASE):
        names = [line.strip() for line in text[field.end() :].decode().splitlines() if line.strip()]
    elif series := re.fullmatch(r"(.*%.*?) +(\d+) +(\d+)(?: +(\d+))?", value):
        numbers = range(int(series[2]), int(series[3]) + 1, int(series[4] or 1))
        names = [series[1] % number for number in numbers]
    return header, [path.parent / name for name in names], 0


def _read_by_itk(path: Path) -> tuple[Any, np.dtype]:
    """Return ITK's reader once it has read the header, and the type of the values."""
    import SimpleITK  # It is large, and workers load this module too.

    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("MetaImageIO")
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
    except RuntimeError:  # Its words are about ITK's source, not about the file.
        raise ValueError("its header is damaged") from None
    return reader, SimpleITK.GetArrayFromImage(SimpleITK.Image([1, 1], reader.GetPixelID())).dtype


def _inflated(path: Path, start: int) -> Iterator[bytes]:
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # with the header of zlib or of gzip
    with path.open("rb") as file:
        file.seek(start)
        while not inflater.eof:
            packed = inflater.unconsumed_tail or file.read(CHUNK_BYTES)
            if not ((unpacked := inflater.decompress(packed, CHUNK_BYTES)) or packed):
                raise ValueError("its data is cut short")
            yield unpacked
