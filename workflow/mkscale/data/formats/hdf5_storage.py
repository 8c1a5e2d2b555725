"""Where an HDF5 dataset's values lie. Those that are not there, HDF5 fills in without a word."""

import math
import os
from pathlib import Path
from typing import Any

from mkscale.data.formats.base import Unsuitable


def open_file(path: Path) -> Any:
    import h5py

    return h5py.File(path, "r", locking=False)  # many cluster file systems have no locks


def require_filters(dataset: Any) -> None:
    from h5py import h5z

    creation = dataset.id.get_create_plist()
    for number, *_ in map(creation.get_filter, range(creation.get_nfilters())):
        if not h5z.filter_avail(number):
            raise Unsuitable(
                f"its compression, filter {number}, needs a plugin. Run `pip install hdf5plugin`, "
                "and set HDF5_PLUGIN_PATH to that package's folder 'plugins'; or save it with gzip"
            )


def parts_of(dataset: Any) -> set[Path]:
    """The files that hold its values. A `LookupError` says which values none holds."""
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
        counts = (
            -(-size // side) for size, side in zip(dataset.shape, dataset.chunks, strict=True)
        )
        if (missing := (total := math.prod(counts)) - dataset.id.get_num_chunks()) > 0:
            raise LookupError(f"{missing:,} of its {total:,} chunks were never written")
    elif not dataset.id.get_storage_size():
        raise LookupError("its values were never written")
    return parts


def _sources(dataset: Any) -> set[Path]:
    own, parts, held = Path(dataset.file.filename), set(), 0
    filled = dataset.id.get_space()
    filled.select_none()
    for source in dataset.virtual_sources():
        name = Path(own.name if source.file_name == "." else source.file_name)
        # HDF5 looks in these places, in this order.
        places = [own.parent / name, own.parent / name.name, name]
        if not (path := next(filter(Path.is_file, places), None)):
            raise LookupError(f"its source {name} is missing")
        with open_file(path) as file:
            if (inner := file.get(source.dset_name)) is None:
                raise LookupError(f"its source {name} has no '{source.dset_name}'")
            parts |= parts_of(inner)
            held += min(source.vspace.get_select_npoints(), inner.size)
        _select_also(filled, source.vspace)
    if (covered := min(held, filled.get_select_npoints())) < dataset.size:
        raise LookupError(f"its sources hold {covered:,} of its {dataset.size:,} values")
    return parts


def _select_also(space: Any, other: Any) -> None:
    """Sources may overlap, so their counts cannot simply be added."""
    from h5py import h5s

    if other.get_select_type() == h5s.SEL_ALL:
        space.select_all()
    elif other.is_regular_hyperslab():
        start, stride, count, block = other.get_regular_hyperslab()
        space.select_hyperslab(start, count, stride, block, h5s.SELECT_OR)
    else:
        for first, last in other.get_select_hyper_blocklist():
            space.select_hyperslab(tuple(first), tuple(last - first + 1), op=h5s.SELECT_OR)
