"""What `fit` and `predict` make of voxel sizes, polarity, cores, grains and doubtful labels."""

import warnings
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr

import saving
from commands import run
from mkscale import PropertyModel, effective_conductivity, load_model, synthesize

pytestmark = [
    pytest.mark.usefixtures("folder", "blank_figures"),
    pytest.mark.filterwarnings("error::UserWarning"),
]

X = synthesize(20, shape=(12, 14))
Y = effective_conductivity(X, conductivity=[1, 9])
SMALL = ["--components=2", "--degree=2", "-o", "k.model"]
EXPECTED = PropertyModel(2, 2).fit(X, Y).predict(X)


def fit(source, *options, y=Y):
    pd.DataFrame({"k": y}).to_csv("lab.csv", index=False)
    return run("fit", source, "--targets=lab.csv", "--column=k", *SMALL, *options)


def predict(source, *options):
    run("predict", "k.model", source, "-o", "out.csv", *options)
    return pd.read_csv("out.csv")["prediction"].to_numpy()


def save(folder, write, suffix=".tif"):
    Path(folder).mkdir()
    for index, sample in enumerate(X):
        write(f"{folder}/s{index}{suffix}", 255 * sample)
    return folder


def with_pixels(folder, spacing):
    return save(folder, lambda path, x: saving.imagej(path, x, spacing))


def test_a_model_is_held_to_its_voxels():
    assert "voxels of 50×10 nm" in fit(with_pixels("known", (50, 10)))
    assert (load_model("k.model").spacing_, load_model("k.model").spacing_.unit) == ((50, 10), "nm")
    same = save("in-microns", lambda path, x: saving.ome_tiff(path, x, (0.05, 0.01)))
    np.testing.assert_allclose(predict(same), EXPECTED, 1e-4)
    with pytest.raises(SystemExit, match=r"10×10 nm.*50×10 nm, which is another aspect ratio"):
        predict(with_pixels("square", (10, 10)))
    with pytest.warns(UserWarning, match="only if the property does not depend on scale"):
        predict(with_pixels("coarse", (100, 20)))
    with pytest.warns(UserWarning, match="states no voxel size"):
        predict(save("bare", tifffile.imwrite))
    np.testing.assert_allclose(predict("bare", "--spacing=50,10nm"), EXPECTED, 1e-4)
    fit("bare")
    with pytest.warns(UserWarning, match="50×10 nm, which are not cubes"):
        predict("known")


def test_the_same_pictures_saved_with_0_as_white():
    fit(save("black", tifffile.imwrite))
    save("white", lambda path, x: tifffile.imwrite(path, 255 - x, photometric="miniswhite"))
    with pytest.warns(UserWarning, match="phases are swapped, so give `phases` 255,0"):
        predict("white")
    np.testing.assert_allclose(predict("white", "--phases=255,0"), EXPECTED, 1e-4)
    with pytest.warns(UserWarning, match="shown with 0 as white"):
        fit("white")
    predict("white")
    with pytest.warns(UserWarning, match="0 as black, but the model's files had 0 as white"):
        predict("black")
    PropertyModel(2, 2).fit(X, Y, phases=[0, 255]).save("k.model")  # It cannot know which it had.
    with pytest.warns(UserWarning, match="Its stored values are used"):
        predict("white")


def test_a_model_remembers_the_type_of_raw_files():
    save("raw", lambda path, x: x.astype(">u2").tofile(path), ".raw")
    fit("raw", "--shape=12,14", "--dtype=>u2")
    np.testing.assert_allclose(predict("raw/s1.raw"), EXPECTED[1], 1e-4)


def test_a_threshold_that_would_swap_the_models_phases():
    fit(save("scans", tifffile.imwrite), "--phases=0,255")
    np.testing.assert_allclose(predict("scans", "--threshold=100"), EXPECTED, 1e-4)
    fit("scans", "--phases=255,0")
    with pytest.warns(UserWarning, match=r"model's are \[255, 0\], with the higher first"):
        predict("scans", "--threshold=100")


def test_a_model_remembers_the_outside():
    strip = np.concatenate([np.full((12, 14), np.nan), *X])
    np.save("strip.npy", strip)
    output = fit("strip.npy", "--tile=12,14", "--outside=NaN")
    assert "20 samples of 12×14 (1 more touch the outside)" in output
    np.testing.assert_allclose(predict("strip.npy", "--tile=12,14"), EXPECTED, 1e-4)
    assert pd.read_csv("out.csv")["sample"][0] == "strip.npy@12_0"


def test_new_scans_may_mark_their_outside_otherwise():
    strip = np.concatenate([np.full((12, 14), 9), *X])
    np.save("strip.npy", strip)
    fit("strip.npy", "--tile=12,14", "--outside=9", "--threshold=0.5")
    output = run("predict", "k.model", "strip.npy", "--tile=12,14", "-o", "out.csv")
    assert "As for the model, the value 9 marks the outside" in output
    np.save("other.npy", np.where(strip == 9, 7, strip))
    with pytest.warns(UserWarning, match="No sample of other.npy holds the value 9"):
        predict("other.npy", "--tile=12,14")
    np.testing.assert_allclose(predict("other.npy", "--tile=12,14", "--outside=7"), EXPECTED, 1e-4)
    np.save("cut.npy", X)
    np.testing.assert_allclose(predict("cut.npy"), EXPECTED, 1e-4)


def test_another_array_than_the_models_gets_a_warning():
    np.savez("old.npz", pores=X, solid=1 - X)
    fit("old.npz", "--shape=12,14", "--key=pores")
    np.save("bare.npy", X)
    np.savez("same.npz", pores=X)
    np.savez("other.npz", solid=X)
    with pytest.warns(UserWarning, match="the array 'pores', but 'solid' is read in its place"):
        predict("other.npz")
    for arguments in (["bare.npy"], ["same.npz"], ["other.npz", "--key=solid"]):
        np.testing.assert_allclose(predict(*arguments), EXPECTED, 1e-4)


def test_a_model_finds_its_labels_in_an_ome_zarr_again():
    saving.ome_zarr("a.zarr", 1 - X[:, None], axes="tzyx")
    saving.ome_zarr("a.zarr/labels/pores", np.stack([1 - X, X], 1)[:, :, None], axes="tczyx")
    zarr.open_group("a.zarr/labels")
    fit("a.zarr", "--key=labels/pores,channel=1", "--shape=12,14")
    np.testing.assert_allclose(predict("a.zarr"), EXPECTED, 1e-4)


def test_new_grains_need_their_own_table():
    grains = 2 * np.arange(X.size).reshape(X.shape) % 100 + X
    np.save("grains.npy", grains)
    pd.DataFrame({"grain": range(100), "phase": ["iron", "pore"] * 50}).to_csv("table.csv")
    fit("grains.npy", "--shape=12,14", "--phases=table.csv")
    with pytest.raises(SystemExit, match=r"fitted on grain numbers\. Give --phases"):
        predict("grains.npy")
    np.testing.assert_allclose(predict("grains.npy", "--phases=table.csv"), EXPECTED, 1e-4)
    np.save("pores.npy", np.full((12, 14), 5))
    Path("one.csv").write_text("grain,phase\n5,Pore\n")
    expected = load_model("k.model").predict(np.ones((1, 12, 14)))
    np.testing.assert_allclose(predict("pores.npy", "--phases=one.csv"), expected, 1e-4)


def test_targets_beside_the_structures():
    with h5py.File("data.h5", "w") as file:
        file["x"], file["labels/k"] = X, Y[:, None]
    output = run("fit", "data.h5", "--shape=12,14", "--targets=data.h5", "--column=k", *SMALL)
    assert f"0 = {Y[0]:.6g}, 1 = {Y[1]:.6g}" in output
    np.testing.assert_allclose(predict("data.h5"), EXPECTED, 1e-4)


def test_shuffled_labels_are_suspected():
    np.save("x.npy", x := synthesize(60, shape=(12, 14)))
    y = effective_conductivity(x, conductivity=[1, 9])
    with warnings.catch_warnings(record=True, action="always") as warned:
        for seed in range(5):
            fit("x.npy", "--shape=12,14", y=np.random.default_rng(seed).permutation(y))
    # One of these shuffles follows the volume fraction by chance, with a correlation of 0.4.
    assert sum("labels may be mispaired" in str(one.message) for one in warned) == 4


def test_labels_that_only_the_model_can_predict_are_not_suspected():
    x = synthesize(60, shape=(24, 24), volume_fraction=(0.5, 0.5))
    np.save("x.npy", x[:, None])
    roughness = (x != np.roll(x, 1, axis=1)).mean(axis=(1, 2))
    assert "Held out  R² 0.9" in fit("x.npy", "--cutoff=1", y=roughness)


def test_names_in_a_pandas_index_pair_files_that_have_no_order():
    save("scans", tifffile.imwrite)
    Path("scans/s0.tif").rename("scans/zero.tif")
    names = ["zero", *(f"s{index}" for index in range(1, len(X)))]
    pd.DataFrame({"k": Y}, names)[::-1].to_csv("lab.csv")
    output = run("fit", "scans", "--targets=lab.csv", "--column=k", *SMALL)
    assert "paired by the column without a header" in output
    np.testing.assert_allclose(predict("scans"), np.roll(EXPECTED, -1), 1e-4)


def test_a_list_of_phases_is_never_taken_for_a_file(capsys):
    np.save("x.npy", X)
    info, many = ["info", "x.npy", "--shape=12,14"], ",".join(map(str, range(100)))
    Path("1,0").touch()
    assert "phase 0: value 1" in run(*info, "--phases=1,0")
    assert "phase 99: value 99" in run(*info, f"--phases={many}")
    for typo in f"{many},x", "~1":
        with pytest.raises(SystemExit):
            run(*info, f"--phases={typo}")
        assert "must be a number" in capsys.readouterr().err
