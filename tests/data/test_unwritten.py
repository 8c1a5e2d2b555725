"""Data that lies elsewhere, or nowhere: links, virtual datasets, and chunks never written."""

from pathlib import Path

import h5py
import pytest
import zarr

import saving
from mkscale import read_structures
from mkscale.errors import InputError
from oracles import random_structures
from saving import assert_reads

pytestmark = pytest.mark.usefixtures("folder")

X = random_structures(4, (5, 6, 7))


@pytest.mark.parametrize(
    ("chunks", "written", "message"),
    [
        ((1, 5, 6, 7), 3, "1 of its 4 chunks were never written"),
        ((3, 5, 6, 4), 3, "2 of its 4 chunks"),
        (None, 0, "its values were never written"),
    ],
)
def test_hdf5_that_was_not_written(chunks, written, message):
    with h5py.File("a.h5", "w") as file:
        dataset = file.create_dataset("x", X.shape, "u1", chunks=chunks)
        if written:
            dataset[:written] = X[:written]
    with pytest.raises(InputError, match=message):
        read_structures("a.h5", phases=[0, 1])


def save_virtual(parts=4):
    Path("data").mkdir()
    layout = h5py.VirtualLayout(X.shape, "u1")
    for index in range(parts):
        with h5py.File(f"data/{index}.h5", "w") as file:
            file["x"] = X[index]
        layout[index] = h5py.VirtualSource(f"{index}.h5", "x", X.shape[1:])
    with h5py.File("data/all.h5", "w") as file:
        file.create_virtual_dataset("x", layout)


@pytest.mark.parametrize("fault", ["is missing", "has no 'x'", "never written", "sources hold"])
def test_a_virtual_dataset_needs_all_of_its_sources(fault):
    save_virtual()
    assert_reads("data/all.h5", X)
    with h5py.File("data/2.h5", "w") as file:
        if fault == "never written":
            file.create_dataset("x", X.shape[1:], "u1")
        elif fault == "sources hold":
            file["x"] = X[2, :3]
    if fault == "is missing":
        Path("data/2.h5").unlink()
    with pytest.raises(InputError, match=fault):
        read_structures("data/all.h5")


def test_a_virtual_dataset_with_a_hole():
    save_virtual(parts=3)
    with pytest.raises(InputError, match="sources hold 630 of its 840 values"):
        read_structures("data/all.h5")


def test_sources_that_overlap_do_not_hide_a_hole():
    saving.hdf5("part.h5", X[:2])
    layout = h5py.VirtualLayout(X.shape, "u1")
    for start in (0, 1):
        layout[start : start + 2] = h5py.VirtualSource("part.h5", "scan/x", X[:2].shape)
    with h5py.File("all.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    with pytest.raises(InputError, match="sources hold 630 of its 840 values"):
        read_structures("all.h5")


def test_hdf5_whose_values_are_in_a_raw_file():
    X.tofile("values.bin")
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", X.shape, "u1", external=[("values.bin", 0, X.nbytes)])
    assert_reads("a.h5", X)
    X[:3].tofile("values.bin")
    with pytest.raises(InputError, match=r"values\.bin, which holds its values, is cut short"):
        read_structures("a.h5")


def test_hdf5_links():
    Path("data").mkdir()
    with h5py.File("data/real.h5", "w") as file:
        file["entry/x"] = X
        file["latest"] = h5py.SoftLink("/entry/x")
        file["entry/loop"] = h5py.SoftLink("/entry")
    with h5py.File("data/master.h5", "w") as file:
        file["scan"] = h5py.ExternalLink("real.h5", "/entry")
        file["alias"] = h5py.SoftLink("/scan/x")
    for name, keys in {"real": [None, "latest"], "master": [None, "alias", "scan/x"]}.items():
        for key in keys:
            assert_reads(f"data/{name}.h5", X, key=key)
    Path("data/real.h5").unlink()
    with pytest.raises(InputError, match=r"link to /entry in real\.h5, which is missing"):
        read_structures("data/master.h5", key="scan")


@pytest.mark.parametrize("dtype", ["uint8", "float32", "bool"])
def test_a_shard_that_lacks_a_chunk(dtype):
    stored = (113 * X).astype(dtype)
    array = zarr.create_array(
        "a.zarr", shape=X.shape, dtype=dtype, chunks=(1, 5, 6, 7), shards=X.shape
    )
    array[:3] = stored[:3]
    with pytest.raises(InputError, match="A chunk is missing from a shard"):
        read_structures("a.zarr")
    array[3] = stored[3]
    assert_reads("a.zarr", X)
