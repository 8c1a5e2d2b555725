"""zarr arrays and groups, of format 2 or 3, and OME-Zarr's images within them."""

import math
import operator
import os
import posixpath
import re
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from mkscale.errors import InputError
from mkscale.files import format_header
from mkscale.io.formats import SUFFIXES
from mkscale.io.formats.base import (
    AxisSizes,
    Index,
    StoredArray,
    by_axes,
    check_size,
    require_bytes,
    with_channels,
)
from mkscale.io.options import ReadOptions, keys_named, picks_in

_AXIS_TYPES = {"time": "t", "channel": "c"}


def open_zarr(path: Path, options: ReadOptions) -> StoredArray:
    node: Any = zarr.open(path.absolute(), mode="r")
    name, place = str(path), path.absolute()
    if isinstance(node, zarr.Group):
        key = _chosen(path, node, options)
        node, name, place = node[key], f"'{key}' in {path}", place / key
    check_size(f"A chunk of {name}", node.chunks, node.dtype, "Save it in smaller chunks.")
    take, absent = partial(_take, node, place), _count_absent(name, node, place)
    array = StoredArray(name, node.shape, node.dtype, take, node.chunks, absent_chunks=absent)
    labels = getattr(node.metadata, "dimension_names", None) or node.attrs.get("_ARRAY_DIMENSIONS")
    axes = with_channels(labels or (), node.shape)
    image = _image_above(place) or ((axes, {}) if axes else None)
    if not image and picks_in(options.key) and not options.fitting_keys([place.as_posix()]):
        raise InputError(f"{name} does not say what its axes are. Give `key` its name alone.")
    if name == str(path):
        (options.without_picks() if image else options).refuse_key(path)
    return by_axes(array, image[0][-array.ndim :], options, image[1]) if image else array


def _chosen(path: Path, root: Any, options: ReadOptions) -> str:
    """Choose an array. An OME image stands for its finest level, and its group can name it."""
    with warnings.catch_warnings(action="ignore"):  # zarr warns of each note among the arrays.
        nodes = {"": root, **dict(root.members(max_depth=None))}
    finest, coarser = {}, []
    for name, node in nodes.items():
        for image in _multiscales(node):
            finest[name], *rest = (posixpath.join(name, one["path"]) for one in image["datasets"])
            coarser += rest
    keys = sorted(key for key, node in nodes.items() if hasattr(node, "shape"))
    if not finest and options.fitting_keys(keys):  # An array may itself be called time=0.
        return options.choose_key(path, keys)
    options = options.without_picks()
    wanted = options.key or options.expected.key
    groups = keys_named(wanted, list(finest)) if wanted not in keys else []
    if len(groups) == 1:
        return finest[groups[0]]
    if lost := sorted(set(finest.values()) - set(keys)):
        raise InputError(f"{path} lacks '{lost[0]}', the finest level of its image. Copy it again.")
    return options.choose_key(path, [key for key in keys if key not in coarser], coarser)


def _multiscales(node: Any) -> list[dict[str, Any]]:
    """Return a group's OME images. Other programs use these names for other things."""
    notes = node.attrs["ome"] if isinstance(node.attrs.get("ome"), dict) else node.attrs
    images = notes.get("multiscales") or []
    return [image for image in images if isinstance(image, dict) and "datasets" in image]


def _image_above(place: Path) -> tuple[str, AxisSizes] | None:
    """Return the axes and voxel sizes of an array, if a group above lists it as a level."""
    for folder in filter(_is_zarr, place.parents[:2]):
        for image in _multiscales(zarr.open(folder, mode="r")):
            for level in image["datasets"]:
                if folder / level["path"] == place:
                    return _described(image, level)
    return None


def _described(image: dict[str, Any], level: dict[str, Any]) -> tuple[str, AxisSizes]:
    # Early versions list only names, or always have all five axes.
    listed = [{"name": a} if isinstance(a, str) else a for a in image.get("axes", "tczyx")]
    letters = _letters(listed)
    steps = [step for part in (image, level) for step in part.get("coordinateTransformations", [])]
    scales = [step["scale"] for step in steps if "scale" in step]
    scale = np.prod([np.ones(len(listed)), *scales], axis=0)
    sizes = zip(scale.tolist(), [axis.get("unit") for axis in listed], strict=True)
    return "".join(letters), dict(zip(letters, sizes, strict=True))


def _letters(axes: list[dict[str, Any]]) -> list[str]:
    """Return the axes' letters. A type counts before a name, and space may have any names."""
    letters, space = [], []
    for number, axis in enumerate(axes):
        name, kind = axis["name"].lower(), axis.get("type", "")
        known = list("zyx" if kind == "space" else "tczyx")
        letters.append(_AXIS_TYPES.get(kind, name if name in known else "?"))
        if kind == "space" or letters[-1] in "zyx":
            space.append(number)
    space.sort(key=lambda number: "?zyx".index(letters[number]))
    for number, letter in zip(reversed(space), "xyz", strict=False):
        letters[number] = letter
    return letters


def _count_absent(name: str, array: Any, place: Path) -> int:
    """Count the chunks that zarr left out, and refuse the array if they must have been lost."""
    stored = set(_stored_chunks(array, place))
    if not (absent := array.nchunks - len(stored)):
        return 0
    problem = f"{name} is not whole: {absent:,} of its {array.nchunks:,} chunks are missing"
    if _is_own_store(place.parent):
        raise InputError(f"{problem}, though mkscale writes all. Copy or make it again.")
    fill = array.fill_value or 0  # Format 2 may state none.
    for position in sorted(stored):
        starts = np.multiply(position, array.chunks)
        values = array[tuple(map(slice, starts.tolist(), (starts + array.chunks).tolist()))]
        if (np.isnan(values) if fill != fill else values == fill).any():
            return absent
    raise InputError(
        f"{problem}, and their fill value {fill} occurs nowhere else. Copy it again, or if they "
        "do hold that value, save it with config={'write_empty_chunks': True}."
    )


def _is_zarr(folder: Path) -> bool:
    return any((folder / name).exists() for name in SUFFIXES[".zarr"].folder.split())


def _is_own_store(folder: Path) -> bool:
    own = format_header("structures")["format"]
    return _is_zarr(folder) and zarr.open(folder, mode="r").attrs.get("format") == own


def _stored_chunks(array: Any, place: Path) -> Iterator[tuple[int, ...]]:
    """Yield the chunks' positions. The files are listed, since a header may claim any number."""
    counts = array.cdata_shape
    for folder, _, names in os.walk(place, followlinks=True):
        for file in (Path(folder, name) for name in names):
            key = file.relative_to(place).as_posix()
            position = tuple(map(int, re.findall(r"\d+", key)))
            if len(position) != array.ndim or key != array.metadata.encode_chunk_key(position):
                continue
            file.stat()  # A broken link is an error, though zarr would fill it in.
            inner = _chunks_in_shard(array, file, position) if array.shards else [position]
            yield from (one for one in inner if all(map(operator.lt, one, counts)))


def _chunks_in_shard(array: Any, file: Path, position: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Read a shard's index, which has an offset and a length for each chunk, or all bits set."""
    counts = np.floor_divide(array.shards, array.chunks).tolist()
    layout = array.metadata.codecs[0].to_dict()["configuration"]
    size = 16 * math.prod(counts)
    checksum = 4 if any(codec["name"] == "crc32c" for codec in layout["index_codecs"]) else 0
    start = 0 if layout["index_location"] == "start" else file.stat().st_size - size - checksum
    require_bytes(file, file.stat().st_size, size + checksum)
    offsets = np.fromfile(file, "i8", size // 8, offset=start)[::2].reshape(counts)
    return list(map(tuple, (np.argwhere(offsets != -1) + np.multiply(position, counts)).tolist()))


def _take(array: Any, place: Path, index: Index) -> np.ndarray:
    place.stat()  # zarr would read an array that has since been removed as its fill value.
    return np.asarray(array[index])
