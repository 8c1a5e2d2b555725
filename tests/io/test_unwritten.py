"""Data that lies elsewhere, or nowhere: links, virtual datasets, and chunks never written."""

import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr

import saving
from commands import run
from mkscale import PropertyModel, read_structures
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


LAYOUTS = {
    "format 2": {"zarr_format": 2},
    "format 2 in folders": {
        "zarr_format": 2,
        "chunk_key_encoding": {"name": "v2", "separator": "/"},
    },
    "format 3": {},
    "shards": {"shards": (3, 5, 6, 8)},
    "shards that start with the index": {
        "shards": {"shape": (2, 5, 6, 4), "index_location": "start"}
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_chunks_that_zarr_left_out_are_read_and_counted(layout):
    x = X.copy()
    x[0, ..., 4:] = x[3] = 0
    zarr.create_array("a.zarr", data=x, chunks=(1, 5, 6, 4), **LAYOUTS[layout])
    with pytest.warns(UserWarning, match="^3 chunks"):
        assert_reads("a.zarr", x)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_fill_value_that_occurs_nowhere_else_is_lost_data(layout):
    array = zarr.create_array(
        "a.zarr", shape=X.shape, dtype="u1", chunks=(1, 5, 6, 4), **LAYOUTS[layout]
    )
    array[:3] = X[:3] + 1  # The chunks at the edge are padded with the fill value.
    with pytest.raises(InputError, match="2 of its 8 chunks are missing"):
        read_structures("a.zarr")
    array[3] = X[3] + 1
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert_reads("a.zarr", X)


@pytest.mark.parametrize(("fill", "dtype"), [(np.nan, "f4"), (True, "bool"), (7, "u1")])
def test_any_fill_value_may_mark_the_outside(fill, dtype):
    x = np.zeros((8, 8), dtype)
    x[3:] = fill
    zarr.create_array("a.zarr", data=x, chunks=(2, 8), fill_value=fill)
    with pytest.warns(UserWarning, match="^2 chunks"):
        assert_reads("a.zarr", np.zeros((1, 3, 8)), tile=(3, 8), outside=float(fill))


def test_a_folder_of_sparse_arrays_gets_one_warning():
    x = np.pad(X[:, 0], [(0, 0), (6, 0), (0, 0)])
    for number, image in enumerate(x):
        zarr.create_array(f"{number}.zarr", data=image, chunks=(6, 7))
    with pytest.warns(UserWarning, match="^4 chunks") as caught:
        assert_reads(".", x)
    assert len(caught) == 1


def test_chunks_that_the_targets_lack_are_counted_too():
    PropertyModel(1, 1).fit(X, np.arange(4.0)).save("a.model")
    np.save("x.npy", X)
    zarr.create_group("y.zarr").create_array("y", data=np.array([0, 0, 0, 1.0]), chunks=(2,))
    with pytest.warns(UserWarning, match="^1 chunk has no data in 'y'"):
        run("score", "a.model", "x.npy", "--targets", "y.zarr")


def test_a_zarr_array_that_is_gone_or_links_to_nothing():
    zarr.create_array("a.zarr", data=X, chunks=(1, 5, 6, 7))
    lazy = read_structures("a.zarr").x
    Path("a.zarr").rename("b.zarr")
    with pytest.raises(InputError, match="No such file"):
        lazy.compute()
    Path("b.zarr/c/1/0/0/0").unlink()
    Path("b.zarr/c/1/0/0/0").symlink_to("not fetched")
    with pytest.raises(InputError, match="No such file"):
        read_structures("b.zarr")


def test_a_store_of_our_own_must_have_every_chunk():
    group = zarr.create_group("a.zarr", attributes={"format": "mkscale-structures"})
    group.create_array("x", data=X, chunks=(1, 5, 6, 7))
    Path("a.zarr/x/c/1/0/0/0").unlink()
    with pytest.raises(InputError, match="1 of its 4 chunks"):
        read_structures("a.zarr")
