"""HDF5, with the conventions of DREAM.3D, Fiji, ilastik and MATLAB 7.3."""

import math
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mkscale.errors import InputError
from mkscale.io.formats.base import (
    Index,
    StoredArray,
    Unsuitable,
    by_axes,
    check_size,
    spacing_of,
    with_channels,
)
from mkscale.io.options import ReadOptions, picks_in
from mkscale.spacing import Spacing

_DREAM3D_GROUPS = ("DataContainers", "DataStructure", "VoxelDataContainer")


def open_hdf5(path: Path, options: ReadOptions) -> StoredArray:
    with _open(path) as file:
        dream3d = path.suffix.lower() == ".dream3d" or any(name in file for name in _DREAM3D_GROUPS)
        key = _chosen(path, file, options, dream3d)
        node, name = file[key], f"'{key}' in {path}"
        check_size(f"A chunk of {name}", node.chunks or (), node.dtype, "Save smaller chunks.")
        take = partial(_take, path.absolute(), key)
        array = StoredArray(name, node.shape, node.dtype, take, node.chunks)
        try:
            array = replace(array, parts=tuple(sorted(_parts_of(node) - {path.resolve()})))
        except LookupError as gap:
            array = replace(array, unwritten=str(gap))
        axes = with_channels(_labels(node), node.shape)
        if picks_in(options.key) and not (axes or options.fitting_keys([key])):
            raise InputError(f"{name} does not say what its axes are. Give `key` its name alone.")
        if "MATLAB_class" in node.attrs or path.suffix.lower() == ".mat":
            # MATLAB stores its axes in reverse.
            return replace(array.view(range(array.ndim)[::-1]), is_matlab=True)
        if dream3d and array.ndim == 4 and array.shape[-1] > 1:
            raise InputError(
                f"{name} has {array.shape[-1]} components. Set `key` to another array."
            )
        if dream3d:
            return replace(array, axes="zyx", spacing=_dream3d_spacing(node), is_structure=True)
        in_microns = np.ravel(node.attrs.get("element_size_um", []))[::-1]
        if in_microns.dtype.kind not in "uif":
            in_microns = in_microns[:0]
        sizes = {axis: (size, "µm") for axis, size in zip("xyz", in_microns, strict=False)}
        if axes:
            return by_axes(array, axes, options, sizes)
        shape = array.shape[:-1] if array.ndim > 3 and array.shape[-1] == 1 else array.shape
        lengths = dict(zip("xyz", shape[::-1], strict=False))
        return replace(array, spacing=spacing_of(sizes, lengths))


def read_by_size(path: Path, size: int, wanted: Callable[[str, np.dtype], bool]) -> dict[str, Any]:
    """Read the arrays of `size` values that are `wanted` for their key and type."""
    with _open(path) as file:
        nodes: dict[str, Any] = {}
        file.visititems(nodes.__setitem__)
        arrays = {key: node for key, node in nodes.items() if getattr(node, "size", None) == size}
        return {key: np.asarray(one[()]) for key, one in arrays.items() if wanted(key, one.dtype)}


def _chosen(path: Path, file: Any, options: ReadOptions, dream3d: bool) -> str:
    own: dict[str, Any] = {}
    file.visititems(own.__setitem__)
    keys = [key for key, node in own.items() if _holds_numbers(key, node)]
    if dream3d:  # Its other arrays describe grains, phases and the geometry.
        keys = [key for key in keys if own[key].ndim > 2] or keys
    for way in (options, options.without_picks()):  # An array may itself be called time=0.
        if way.fitting_keys(keys):
            return way.choose_key(path, keys)
    # Links may lead to many files, so they are followed only now that they are needed.
    linked = dict(_members(file, "", ()))
    spare = [
        key
        for key, node in linked.items()
        if key not in own and (node is None or _holds_numbers(key, node))
    ]
    if not options.key:  # Several links to one array count once.
        spare = list({linked[key] or key: key for key in spare}.values())
    key = options.choose_key(path, keys, spare)
    if linked[key] is None:
        link = file.get(key, getlink=True)
        target = f"{link.path} in {link.filename}" if hasattr(link, "filename") else link.path
        raise InputError(f"'{key}' in {path} is a link to {target}, which is missing. Copy it too.")
    return key


def _members(group: Any, prefix: str, above: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    """Yield all nodes, also behind links, which h5py's walk leaves out. A broken link is None."""
    for name in group:
        node = group.get(name)
        yield prefix + name, node
        if isinstance(node, h5py.Group) and node not in (*above, group):
            yield from _members(node, f"{prefix}{name}/", (*above, group))


def _holds_numbers(key: str, node: Any) -> bool:
    hidden = key.startswith("#") or node.attrs.get("MATLAB_class") in (b"char", "char")
    return bool(getattr(node, "shape", None)) and node.dtype.kind in "buif" and not hidden


def _labels(node: Any) -> list[str]:
    """Return the axes' labels, as ilastik or HDF5 itself keeps them."""
    tags = re.findall(r'"key": *"(\w)"', str(node.attrs.get("axistags")))
    return tags or list(np.ravel(node.attrs.get("DIMENSION_LABELS", [])))


def _dream3d_spacing(node: Any) -> Spacing | None:
    """Find the voxel's size, which each version keeps elsewhere, as x, y, z."""
    geometry = node.parent.parent
    places = [
        geometry.attrs.get("_SPACING"),
        *map(geometry.get, ["_SIMPL_GEOMETRY/SPACING", "SPACING"]),
    ]
    sizes = np.ravel(next((place for place in places if place is not None), []))
    stated = {axis: (size, None) for axis, size in zip("xyz", sizes, strict=False)}
    return spacing_of(stated, dict(zip("zyx", node.shape, strict=False)))


def _take(path: Path, key: str, index: Index) -> np.ndarray:
    with _open(path) as file:
        try:
            return file[key][index]
        except OSError:
            _require_filters(file[key])
            raise


def _open(path: Path) -> Any:
    return h5py.File(path, "r", locking=False)  # many cluster file systems have no locks


def _require_filters(dataset: Any) -> None:
    creation = dataset.id.get_create_plist()
    for number, *_ in map(creation.get_filter, range(creation.get_nfilters())):
        if not h5py.h5z.filter_avail(number):
            raise Unsuitable(
                f"its compression, filter {number}, needs a plugin. Run `pip install hdf5plugin`, "
                "and set HDF5_PLUGIN_PATH to that package's folder 'plugins'; or save it with gzip"
            )


def _parts_of(dataset: Any) -> set[Path]:
    """Return the files that hold a dataset's values, or raise a LookupError if some are missing.

    HDF5 itself would fill those in without a word.
    """
    parts = {Path(dataset.file.filename).resolve()}
    if dataset.is_virtual:
        return parts | _sources(dataset)
    if dataset.external:
        files = [(Path(os.fsdecode(name)), start, size) for name, start, size in dataset.external]
        held = [min(size, file.stat().st_size - start) for file, start, size in files]
        if sum(held) < dataset.nbytes:
            raise LookupError(f"{files[0][0]}, which holds its values, is cut short")
        return parts | {file.resolve() for file, *_ in files}
    if dataset.chunks:
        sides = zip(dataset.shape, dataset.chunks, strict=True)
        total = math.prod(math.ceil(size / side) for size, side in sides)
        if (missing := total - dataset.id.get_num_chunks()) > 0:
            raise LookupError(f"{missing:,} of its {total:,} chunks were never written")
    elif not dataset.id.get_storage_size():
        raise LookupError("its values were never written")
    return parts


def _sources(dataset: Any) -> set[Path]:
    """Return the files behind a virtual dataset, or raise a LookupError if they leave a gap."""
    own, parts, held = Path(dataset.file.filename), set(), 0
    filled = dataset.id.get_space()
    filled.select_none()
    for source in dataset.virtual_sources():
        name = Path(own.name if source.file_name == "." else source.file_name)
        # HDF5 looks in these places, in this order.
        places = [own.parent / name, own.parent / name.name, name]
        if not (path := next(filter(Path.is_file, places), None)):
            raise LookupError(f"its source {name} is missing")
        with _open(path) as file:
            if (inner := file.get(source.dset_name)) is None:
                raise LookupError(f"its source {name} has no '{source.dset_name}'")
            parts |= _parts_of(inner)
            held += min(source.vspace.get_select_npoints(), inner.size)
        _select_also(filled, source.vspace)
    if (covered := min(held, filled.get_select_npoints())) < dataset.size:
        raise LookupError(f"its sources hold {covered:,} of its {dataset.size:,} values")
    return parts


def _select_also(space: Any, other: Any) -> None:
    """Add to a selection. Sources may overlap, so their counts cannot simply be added."""
    if other.get_select_type() == h5py.h5s.SEL_ALL:
        space.select_all()
    elif other.is_regular_hyperslab():
        start, stride, count, block = other.get_regular_hyperslab()
        space.select_hyperslab(start, count, stride, block, h5py.h5s.SELECT_OR)
    else:
        for first, last in other.get_select_hyper_blocklist():
            space.select_hyperslab(tuple(first), tuple(last - first + 1), op=h5py.h5s.SELECT_OR)
