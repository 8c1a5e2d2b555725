import tracemalloc
from pathlib import Path

import dask
import numpy as np
import pytest
import tifffile

from mkscale import read_structures
from mkscale.errors import InputError
from mkscale.io.options import ReadOptions
from mkscale.io.source import read_source
from oracles import random_structures

pytestmark = pytest.mark.usefixtures("folder")

X = random_structures(11, (5, 6, 7))


@pytest.fixture
def scans():
    Path("scans [new]").mkdir()
    for index, sample in enumerate(X):
        tifffile.imwrite(f"scans [new]/{'sS'[index % 2]}{index + 1}.tif", sample * 255)
    return Path("scans [new]")


def test_a_folder_comes_in_natural_order_without_its_other_files(scans):
    for name in ("._s1.tif", "Thumbs.db", "README.txt", "labels.csv", "model-parity.png"):
        (scans / name).write_text("name,y\ns1,1\n")
    with pytest.warns(UserWarning, match="Passed over 2 files: labels.csv, README.txt"):
        read = read_structures(scans)
    assert [name.lower() for name in read.names] == [f"s{number}.tif" for number in range(1, 12)]
    np.testing.assert_array_equal(read.x, X)


def test_a_pattern_names_files_by_what_tells_them_apart():
    for index, name in enumerate(["run2/x.npy", "run10/x.npy"]):
        Path(name).parent.mkdir()
        np.save(name, X[index])
    read = read_structures("run*/x.npy")
    assert read.names == ["run2/x.npy", "run10/x.npy"]
    np.testing.assert_array_equal(read.x, X[:2])


def test_phases_are_those_of_the_whole_dataset():
    for name, value in (("a", np.float32(0.3)), ("b", 0.1), ("c", 0.3)):
        np.save(name, np.full((2, 2), value))
    read = read_structures(".")
    assert (read.phases, read.x[:, 0, 0].compute().tolist()) == ([0.1, 0.3], [1, 0, 1])


@pytest.mark.parametrize("seed", range(12))
def test_each_tile_is_what_its_name_says(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr("mkscale.io.tiling.PIECE_VOXELS", int(rng.integers(1, 400)))
    tile = rng.integers(2, 5, 2 + seed % 2)
    stored = {name: rng.integers(0, 3, rng.integers(4, 12, 3)) for name in ("a.npy", "b.npy")}
    for name, volume in stored.items():
        np.save(name, volume)
    read, sides = read_structures(".", tile=tile), np.array([1, *tile][-3:])
    assert len(set(read.names)) == sum(np.prod(v.shape // sides) for v in stored.values())
    for name, sample in zip(read.names, read.x.compute(), strict=True):
        file, corner = name.split("@")
        start = np.array(corner.split("_"), int)
        expected = stored[file][tuple(map(slice, start, start + sides))]
        np.testing.assert_array_equal(sample, expected.reshape(tile))


def test_a_source_is_checked_before_its_voxels_are_read_and_finds_its_phases_when_asked():
    np.save("a.npy", [[9, 0, 1, 1], [0, 0, 1, 1]])

    def check(source):
        assert (source.samples, source.inputs) == (2, [Path("a.npy")])
        np.save("a.npy", [[0, 0, 9, 1], [0, 0, 1, 1]])

    source = read_source(Path("a.npy"), ReadOptions(tile=(2, 2), outside=9), check=check)
    assert source.names == ["a.npy@0_0"]
    np.save("a.npy", [[3, 5, 9, 1], [3, 3, 1, 1]])
    assert source.phase_map.values == [3, 5]


def test_a_large_file_streams():
    np.lib.format.open_memmap("a.npy", "w+", np.uint8, (200, 100, 100, 100))[7, 0, 0, 0] = 9
    read_structures("a.npy", phases=[0, 9]).x[0].compute()  # imports are not to count
    tracemalloc.start()
    with dask.config.set(scheduler="sync"):
        assert read_structures("a.npy").x.max(axis=(1, 2, 3)).compute().nonzero() == ([7],)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e7


@pytest.mark.parametrize("client", [2], indirect=True)
def test_workers_read_the_files_themselves(client, scans):
    np.testing.assert_array_equal(read_structures(scans).x.compute(), X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (6, 7)}, "Each of several files is one structure"),
        ({"tile": (6, 6, 6)}, "`tile` does not fit into the grid 5,6,7"),
        ({"tile": 4}, "two or three positive whole numbers"),
        ({"phases": [0, 0]}, "different numbers"),
        ({"phases": [0, 1], "threshold": 1}, "exclude each other"),
        ({"threshold": "high"}, "must be a number"),
    ],
)
def test_a_wrong_option(scans, options, message):
    with pytest.raises(InputError, match=message):
        read_structures(scans, **options)


def test_a_wrong_source(scans):
    np.save(scans / "s12.npy", X[0, 1])
    for source, message in [
        (scans, r"s12\.npy has the grid 6,7, but .*s1\.tif has 5,6,7"),
        ("nothing", "does not exist"),
        ("*.png", "no file of a known format"),
        (".", "give a pattern"),
    ]:
        with pytest.raises(InputError, match=message):
            read_structures(source)


def test_a_list_of_files_is_refused_with_the_way_to_give_several():
    with pytest.raises(InputError, match=r"one path or pattern.*not \['a.tif', 'b.tif'\]"):
        read_structures(["a.tif", "b.tif"])
