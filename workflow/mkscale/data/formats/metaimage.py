"""MetaImage, through ITK, whose format it is."""

import math
import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mkscale.data.formats.axes import by_axes
from mkscale.data.formats.base import Index, SourceArray, Unsuitable, ranges
from mkscale.data.formats.binary import CHUNK_BYTES, Binary, require_bytes
from mkscale.data.formats.choice import Choice
from mkscale.data.formats.turns import Turn

_LAST_FIELD = re.compile(rb"^ElementDataFile *= *(.*?)\s*?(\n|\Z)", re.MULTILINE)
_MOST_HEADER_BYTES = 2**20


def open_metaimage(path: Path, choice: Choice) -> SourceArray:
    import SimpleITK

    choice.without_picks().refuse_key(path)
    header, files, start = _where_the_data_is(path)
    for file in files:
        if not file.is_file():
            raise ValueError(f"its data file {file} is missing")
    reader = _reader(path)
    voxel = SimpleITK.Image([1, 1], reader.GetPixelID())
    dtype = SimpleITK.GetArrayFromImage(voxel).dtype
    shape = (*reader.GetSize()[::-1], reader.GetNumberOfComponents())
    array = SourceArray(str(path), shape, dtype, partial(_take, path.absolute(), shape))
    if re.search(rb"CompressedData *= *[Tt1]", header):
        if len(files) > 1:
            raise Unsuitable("its data is compressed in several files. Save it as one .mha")
        stored = dtype.newbyteorder(">" if re.search(rb"ByteOrderMSB *= *[Tt1]", header) else "<")
        binary = Binary(files[0].absolute(), shape, stored, unpacker=(_inflated, start))
        array = binary.as_array(str(path))
    else:
        _check_lengths(array, header, files, start)
    turn = Turn.of(np.reshape(reader.GetDirection(), (reader.GetDimension(), -1)).T)
    array = replace(array, parts=tuple(file for file in files if file != path), turn=turn)
    sizes = {
        axis: (abs(size), None) for axis, size in zip("xyz", reader.GetSpacing(), strict=False)
    }
    return by_axes(array, "??zyx"[-reader.GetDimension() :] + "c", choice, sizes)


def _check_lengths(array: SourceArray, header: bytes, files: list[Path], start: int) -> None:
    """ITK leaves stray memory for a slice that has no file, and ignores data that is left over."""
    if re.search(rb"BinaryData *= *[Ff0]", header):
        raise Unsuitable("its data is text. Save it as binary")
    if len(files) not in (1, slices := math.prod(array.shape[:-3])):
        raise ValueError(f"it names {len(files)} files for {slices} slices")
    stated = re.search(rb"HeaderSize *= *(-?\d+)", header)
    skipped = int(stated[1]) if stated else 0  # With -1, the data is at the end.
    wanted = max(start, skipped) + math.prod(array.shape) * array.dtype.itemsize // len(files)
    for file in files:
        require_bytes(file, file.stat().st_size, wanted, exactly=skipped >= 0)


def _where_the_data_is(path: Path) -> tuple[bytes, list[Path], int]:
    """The header, the files of data and where it starts in them. ITK tells none of these."""
    with path.open("rb") as file:
        text = file.read(_MOST_HEADER_BYTES)
    if not (field := _LAST_FIELD.search(text)):
        raise ValueError("its header has no ElementDataFile")
    header, value = text[: field.start()], field[1].decode()
    if value.upper() == "LOCAL":
        return header, [path], field.end()
    names = [value]
    if value.startswith("LIST"):
        names = [line.strip() for line in text[field.end() :].decode().splitlines() if line.strip()]
    elif series := re.fullmatch(r"(.*%.*?) +(\d+) +(\d+)(?: +(\d+))?", value):
        numbers = range(int(series[2]), int(series[3]) + 1, int(series[4] or 1))
        names = [series[1] % number for number in numbers]
    return header, [path.parent / name for name in names], 0


def _reader(path: Path) -> Any:
    import SimpleITK

    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("MetaImageIO")
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
    except RuntimeError:  # Its words are about ITK's source, not about the file.
        raise ValueError("its header is damaged") from None
    return reader


def _take(path: Path, shape: tuple[int, ...], index: Index) -> np.ndarray:
    import SimpleITK

    reader, (*wanted, channels) = _reader(path), ranges(index, shape)
    reader.SetExtractIndex([part.start for part in reversed(wanted)])
    reader.SetExtractSize([len(part) for part in reversed(wanted)])
    try:
        values = SimpleITK.GetArrayFromImage(reader.Execute())
    except RuntimeError:
        raise ValueError("its data is cut short or damaged") from None
    return values.reshape(*map(len, wanted), -1)[..., channels.start : channels.stop]


def _inflated(path: Path, start: int) -> Iterator[bytes]:
    """From a stream that is damaged or of no stated length, ITK would return stray memory."""
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # with the header of zlib or of gzip
    with path.open("rb") as file:
        file.seek(start)
        while not inflater.eof:
            packed = inflater.unconsumed_tail or file.read(CHUNK_BYTES)
            if not ((unpacked := inflater.decompress(packed, CHUNK_BYTES)) or packed):
                raise ValueError("its data is cut short")
            yield unpacked
