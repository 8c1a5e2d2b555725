import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

import saving
from commands import run
from in_process import Study
from mkscale import effective_conductivity, effective_stiffness
from mkscale.errors import InputError
from mkscale.files import read_json
from mkscale.io.store import Store
from mkscale.study import recipes
from oracles import random_structures
from studies import small_study

pytestmark = pytest.mark.usefixtures("folder")

X = random_structures(75, (6, 7))
X3 = random_structures(75, (6, 7), phases=3)
Y = np.arange(75) / 4


def ingested(**dataset):
    """The structures and targets that a study stores, back in the source's order."""
    study = Study(small_study({"stage": "pca", "layout": "stored"}, dataset=dataset))
    next(iter(study.cells.values())).prepare()
    store = Store(study.layout.structures("small").parent)
    back = np.argsort(store.column("sample"))
    targets = study.layout.targets("small")
    values = np.array(read_json(targets, "targets")["values"])[back] if targets.exists() else None
    return store.read(0, len(store))[back], values


def save_zarr(path, version, **arrays):
    group = zarr.create_group(path, zarr_format=version)
    for name, array in arrays.items():
        group.create_array(name, data=array, chunks=(16, *array.shape[1:]))


@pytest.mark.parametrize(
    ("source", "save"),
    [
        ("a.npz", lambda path: np.savez(path, x=X, y=Y)),
        ("a.npz", lambda path: np.savez_compressed(path, x=np.asfortranarray(X), y=Y[:, None])),
        ("a.zarr", lambda path: save_zarr(path, 2, x=X.reshape(75, -1).astype(float), y=Y)),
        ("a.zarr", lambda path: save_zarr(path, 3, x=X, y=Y)),
    ],
)
def test_structures_stay_paired_with_their_targets(source, save):
    save(source)
    x, y = ingested(source=source, shape=[6, 7], target={"key": "y"})
    np.testing.assert_array_equal(x, X)
    np.testing.assert_array_equal(y, Y)


def test_targets_from_a_table():
    np.save("a.npy", X)
    Path("t.csv").write_text("\n".join(["modulus", *map(str, Y)]))
    _, y = ingested(source="a.npy", target={"table": "t.csv", "column": "modulus"})
    np.testing.assert_array_equal(y, Y)


def test_labels_of_other_data_are_refused():
    np.save("a.npy", X)
    run("label", "a.npy", "--shape=6,7", "--property=conductivity", "--conductivity=1,9", "-ot.csv")
    target = {"table": "t.csv", "column": "k11"}
    _, y = ingested(source="a.npy", target=target)
    np.testing.assert_allclose(y, effective_conductivity(X, conductivity=[1, 9]), 1e-4)
    np.save("a.npy", X[::-1])
    shutil.rmtree("results")
    with pytest.raises(InputError, match="labels of other data"):
        ingested(source="a.npy", target=target)


@pytest.mark.parametrize("source", ["scans", "scans/s*.png"])
def test_a_folder_pairs_with_a_table_by_name(source):
    Path("scans").mkdir()
    for index, sample in enumerate(X):
        Image.fromarray(sample * 255).save(f"scans/s{index}.png")
    rows = [f"{Y[index]},s{index}" for index in reversed(range(75))]
    Path("scans/t.csv").write_text("\n".join(["modulus,file", *rows]))
    x, y = ingested(source=source, target={"table": "scans/t.csv", "column": "modulus"})
    np.testing.assert_array_equal(x, X)
    np.testing.assert_array_equal(y, Y)


def test_tiles_of_a_volume_get_conductivity_labels():
    tiles = random_structures(75, (5, 5, 5), phases=3)
    tifffile.imwrite("a.tif", 85 * tiles.reshape(-1, 5, 5))
    material = {"conductivity": [0, 1, 9], "axis": 2}
    x, y = ingested(source="a.tif", tile=[5, 5, 5], target={"property": "conductivity", **material})
    np.testing.assert_array_equal(x, tiles)
    np.testing.assert_allclose(y, effective_conductivity(tiles, **material), 1e-6)


def test_labels_are_solved_on_the_files_voxels_or_on_those_of_the_config():
    tiles, material = random_structures(75, (4, 4, 4)), {"conductivity": [1, 9]}
    saving.by_itk(compressed=False)("a.mhd", tiles.reshape(-1, 4, 4), (50, 10, 10))
    dataset = {
        "source": "a.mhd",
        "tile": [4] * 3,
        "target": {"property": "conductivity"} | material,
    }
    for options, spacing in [({}, (5, 1, 1)), ({"spacing": "1,2,3 um"}, (1, 2, 3))]:
        _, y = ingested(**dataset, **options)
        np.testing.assert_allclose(y, effective_conductivity(tiles, spacing=spacing, **material))
        shutil.rmtree("results")


@pytest.mark.parametrize("table", [False, True])
def test_a_raw_core_of_grains_with_targets_in_an_array(table):
    grains = np.concatenate([np.full((1, 6, 7), np.nan), 10 * X + X3])
    grains.astype("f4").tofile("core.raw")
    phases = {grain: grain // 10 for grain in (0, 1, 2, 10, 11, 12)}
    Path("t.csv").write_text("\n".join(["grain,phase", *(f"{a},{b}" for a, b in phases.items())]))
    np.savez("y.npz", k=[np.nan, *Y])
    x, y = ingested(
        **{"source": "core.raw", "shape": [76, 6, 7], "tile": [6, 7], "dtype": "float32"},
        outside=float("nan"),
        phases="t.csv" if table else phases,
        target={"table": "y.npz", "column": "k"},
    )
    np.testing.assert_array_equal(x, X)
    np.testing.assert_array_equal(y, Y)


def test_every_plan_warns_that_the_outside_is_a_phase_too():
    images = np.ones((80, 6, 7), np.uint8)
    images[:5, 3, 3], images[:, 0, 0] = 0, 2
    np.save("a.npy", images)
    dataset = {"source": "a.npy", "tile": [6, 7], "outside": 0}
    for _ in ("a first look", "from the cache"):
        warned = "".join(Study(small_study({"stage": "pca"}, dataset=dataset)).warnings())
        assert "also lies within the specimen in 5 of the samples" in warned


def test_the_data_behind_a_header_or_a_table_is_part_of_the_settings():
    def settings():
        dataset = {"source": "a.mhd", "shape": [6, 7], "phases": "t.csv"}
        study = Study(small_study({"stage": "pca"}, dataset=dataset))
        return recipes.structures(study.plan.datasets["small"]).settings

    saving.by_itk(compressed=False)("a.mhd", X)
    Path("t.csv").write_text("grain,phase\n0,0\n1,1")
    first = settings()
    (1 - X).tofile("a.raw")
    second = settings()
    Path("t.csv").write_text("grain,phase\n0,1\n1,0\n")
    assert first != second != settings()


def test_measured_targets_say_how_well_the_volume_fraction_predicts_them():
    y = X.mean(axis=(1, 2)) ** 2
    for targets, (low, high) in [(y, (0.999, 1.001)), (np.roll(y, 1), (-0.1, 0.1))]:
        np.savez("a.npz", x=X, y=targets)
        ingested(source="a.npz", shape=[6, 7], target={"key": "y"})
        (file,) = Path("results").rglob("targets.json")
        assert low < read_json(file, "targets")["volume_fraction_r2"] < high
        shutil.rmtree("results")


def test_targets_behind_a_link_are_part_of_the_settings():
    def settings(y):
        saving.hdf5("lab.h5", y)
        dataset = {"source": "a.h5", "shape": [6, 7], "target": {"key": "y"}}
        study = Study(small_study({"stage": "pca"}, dataset=dataset))
        return recipes.targets(study.plan.datasets["small"]).settings

    with h5py.File("a.h5", "w") as file:
        file["x"], file["y"] = X, h5py.ExternalLink("lab.h5", "scan/x")
    assert settings(Y) != settings(np.sqrt(Y))


def test_a_study_shows_what_is_doubtful_before_any_job():
    Path("scans").mkdir()
    for index, sample in enumerate(X):
        np.save(f"scans/{chr(97 + index // 26)}{chr(97 + index % 26)}.npy", sample)
    Path("scans/notes.docx").touch()
    Path("t.csv").write_text("\n".join(["k", *map(str, Y)]))
    dataset = {"source": "scans", "target": {"table": "t.csv", "column": "k"}}
    warned = "".join(Study(small_study({"stage": "pca"}, dataset=dataset)).warnings())
    assert "datasets.small: Passed over 1 file: notes.docx" in warned
    assert "aa.npy = 0, ab.npy = 0.25" in warned


def test_a_study_says_that_it_takes_a_3d_array_for_images():
    np.save("a.npy", X)
    for options, count in (({}, 1), ({"shape": [6, 7]}, 0)):
        study = Study(small_study({"stage": "pca"}, dataset={"source": "a.npy", **options}))
        assert "".join(study.warnings()).count("Set `shape` to 6,7") == count


def test_labels_from_many_jobs_stay_paired(monkeypatch):
    monkeypatch.setattr("mkscale.study.datasets._MOST_LABELS", 7)
    np.save("a.npy", X)
    material = {"young": [1, 9], "poisson": [0.2, 0.3], "axis": 1}
    _, y = ingested(source="a.npy", target={"property": "stiffness", **material})
    np.testing.assert_allclose(y, effective_stiffness(X, **material), 1e-6)


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (X * 255, {}, X),
        (X + 1, {}, X),
        (X3 * 85, {}, X3),
        (X.astype(bool), {}, X),
        (X.astype(">f4") / 3 - 1, {}, X),
        (X + np.random.default_rng(0).uniform(0, 0.4, X.shape), {"threshold": 0.5}, X),
        (X3 * 85, {"phases": [170, 85, 0]}, 2 - X3),
        (X + np.random.default_rng(0).uniform(0, 0.4, X.shape), {"threshold": "otsu"}, X),
        (X3 * 85, {"threshold": [40, 120]}, X3),
    ],
)
def test_stored_values_become_phase_indices(stored, options, expected):
    np.save("a.npy", stored)
    np.testing.assert_array_equal(ingested(source="a.npy", **options)[0], expected)


@pytest.mark.parametrize(
    ("stored", "options", "message"),
    [
        (np.arange(X.size).reshape(X.shape) % 256, {}, "256 distinct values.*threshold"),
        (np.where(X, np.nan, 0), {}, "NaN.*threshold"),
        (np.where(X, np.nan, 0), {"threshold": 0.5}, "NaN"),
        (X3, {"phases": [0, 1]}, "value 2"),
        (X.reshape(75, -1), {}, "set `shape`"),
        (X, {"shape": [7, 6]}, r"cannot have the shape \[7, 6\]"),
        (X, {"key": "x"}, "single array"),
        (X.astype(str), {}, "holds no numbers"),
        (X[:1].repeat(75, 0), {}, "rank 0"),
    ],
)
def test_a_wrong_array_is_explained(stored, options, message):
    np.save("a.npy", stored)
    with pytest.raises(InputError, match=message):
        ingested(source="a.npy", **options)


@pytest.mark.parametrize(("key", "message"), [(None, "Set `key`"), ("z", "no key 'z'")])
def test_the_arrays_are_listed_when_the_key_is_unclear(key, message):
    np.savez("a.npz", x=X, y=Y)
    with pytest.raises(InputError, match=rf"\['x', 'y'\].*{message}"):
        ingested(source="a.npz", key=key)


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
@pytest.mark.parametrize("kept", [0, 500])
def test_a_cut_file_is_refused(name, save, kept):
    save(name, X)
    Path(name).write_bytes(Path(name).read_bytes()[:kept])
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        ingested(source=name)


@pytest.mark.parametrize(("version", "chunk"), [(2, "x/1.0.0"), (3, "x/c/1/0/0")])
def test_a_missing_source_chunk_is_an_error(version, chunk):
    save_zarr("a.zarr", version, x=X + 1)
    Path("a.zarr", chunk).unlink()
    with pytest.raises(InputError, match="missing"):
        ingested(source="a.zarr")


def test_a_source_that_the_study_would_overwrite_is_refused():
    save_zarr("results/datasets/small/structures.zarr", 3, x=X)
    with pytest.raises(InputError, match="which the study overwrites"):
        ingested(source="results/datasets/small/structures.zarr")
