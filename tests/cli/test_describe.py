"""`mkscale describe`, `mkscale.describe`, and the error bars of `label`'s tile sizes."""

import re
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import tifffile

import saving
from commands import run, run_undrawn
from mkscale import describe, load_model, synthesize
from mkscale.errors import InputError
from random_fields import random_structure

pytestmark = [
    pytest.mark.usefixtures("folder"),
    pytest.mark.filterwarnings("error", "ignore:The model"),
]

X = synthesize(20, shape=(20, 24))
VOLUME = synthesize(2, shape=(12, 14, 16)).sum(axis=0).astype(np.uint8)


def described(*arguments):
    output = run("describe", *arguments, "-o", "out.csv")
    return pd.read_csv("out.csv"), output


def assert_same(table, expected):
    pd.testing.assert_frame_equal(table[expected.columns], expected, check_dtype=False)


def test_a_scan_is_described_in_its_own_unit_and_drawn():
    saving.imagej("scan.tif", 100 * VOLUME, (30, 10, 10))
    table, output = described("scan.tif", "--plot=scan.svg")
    assert table.loc[0, ["sample", "unit"]].tolist() == ["scan.tif", "nm"]
    assert list(table.filter(regex=r"^fraction\d$").iloc[0]) == pytest.approx(
        np.bincount(VOLUME.ravel()) / VOLUME.size
    )
    in_voxels = describe(VOLUME[None], spacing=(3, 1, 1))
    for name, factor in {"area": 0.1, "line": 0.01, "size": 10, "path": 1, "clusters": 1}.items():
        assert_same(table, factor * in_voxels.filter(regex=f"^{name}"))
    assert f"per nm: {table['area01'][0]:.4g} for 0–1" in output
    assert "the image is too small to tell its error" in output
    assert "Local thickness (nm)" in Path("scan.svg").read_text()


def test_each_file_is_measured_with_its_own_voxels_and_size():
    Path("scans").mkdir()
    saving.imagej("scans/a.tif", VOLUME, (500, 500, 500))
    metadata = {"spacing": 2, "unit": "um", "axes": "ZYX"}
    tifffile.imwrite(
        "scans/b.tif", VOLUME[:9], imagej=True, resolution=(0.5, 0.5), metadata=metadata
    )
    with pytest.warns(UserWarning, match="A model counts in voxels"):
        table, _ = described("scans")
    each = [describe(VOLUME[None], spacing=500), describe(VOLUME[None, :9], spacing=2000)]
    assert_same(table, pd.concat(each, ignore_index=True))


def test_it_says_how_large_an_image_would_reach_an_error():
    np.save("a.npy", random_structure(np.random.default_rng(0), (100, 200), 1))
    for options, wanted in ((), 0.01), (("--within=5%",), 0.05):
        table, output = described("a.npy", *options)
        factor = table["fraction1_error"][0] / (wanted * table["fraction1"][0])
        sides = re.findall(r"about (\d+)×(\d+)", output)[1]
        assert list(map(int, sides)) == pytest.approx([100 * factor, 200 * factor], 0.05)


def test_a_core_is_described_whole_or_in_tiles(blank_figures):
    x = synthesize(1, shape=(16, 30, 30))[0]
    inside = np.broadcast_to(np.hypot(*(np.indices((30, 30)) - 14.5)) < 13, x.shape)
    np.save("core.npy", np.pad(np.where(inside, x + 1, 0), [(2, 3), (0, 0), (0, 0)]))
    table, _ = described("core.npy", "--shape=21,30,30", "--outside=0", "--plot=core.png")
    assert_same(table, describe(np.where(inside, x, 7)[None], outside=7))
    found, whole = table.iloc[0], describe(x[None]).iloc[0]
    assert found["fraction1"] == pytest.approx(x[inside].mean())
    assert found["area01"] == pytest.approx(whole["area01"], 0.1)  # Its surface is no interface.
    assert found["path1_1"] == pytest.approx(whole["path1_1"], 0.1)
    table, _ = described("core.npy", "--tile=7,10,10", "--outside=0")
    assert table["sample"].tolist() == ["core.npy@7_10_10"]
    assert_same(table, describe(x[None, 5:12, 10:20, 10:20]))


def test_the_table_gives_targets_and_inputs_even_from_within_the_folder():
    Path("scans").mkdir()
    for index, one in enumerate(X):
        tifffile.imwrite(f"scans/s{index}.tif", 255 * one)
    for _ in range(2):
        run("describe", "scans", "-o", "scans/d.csv")
    table = pd.read_csv("scans/d.csv")
    assert_same(table, describe(X))
    table[::-1].to_csv("reversed.csv", index=False)
    fit = ["--column=area01", "--input=clusters1", "--components=1", "--degree=1", "-om.model"]
    output = run_undrawn("fit", "scans", "--targets=reversed.csv", *fit)
    assert f"s0.tif = {table['area01'][0]:g}" in output
    assert load_model("m.model").training_["inputs"] == ["clusters1"]
    run("predict", "m.model", "scans", "--inputs=scans/d.csv", "-op.csv")


def test_threads_processes_and_blocks_give_one_table(monkeypatch):
    expected = describe(X[:5])
    assert_same(describe(da.from_array(X[:5], chunks=(2, 7, 24))), expected)
    assert_same(describe([X[0], X[1, :9]])[:1], expected[:1])
    np.save("x.npy", X[:5])
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr("mkscale.compute.machine.processes_pay", lambda *_: True)
    assert_same(described("x.npy", "--shape=20,24")[0], expected)
    monkeypatch.setattr("mkscale.compute.machine.LARGE_VOXELS", 1)
    assert_same(describe(X[:5]), expected)


def test_a_sample_may_lack_phases_or_be_one_voxel_thin():
    found = describe(np.stack([0 * VOLUME, VOLUME])[:, :1]).iloc[0]
    expected = {"fraction0": 1, "area01": 0, "line012": 0, "clusters0": 1, "clusters2": 0}
    expected |= {"path0_1": 1, "path0_3": 1, "percolating2_1": 0, "path2_1": np.inf}
    assert dict(found[list(expected)]) == expected
    assert found.filter(like="size").isna().all()


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (255 * X, {}, "256 phases"),
        (1000 * X.astype(int), {}, "1001 phases"),
        (X / 2, {}, "phase indices"),
        (X[0], {}, r"x\[None\]"),
        (X, {"spacing": (1, 2, 3)}, "`spacing` gives 3 sizes"),
        (X, {"spacing": (1, 200)}, "100 times as long"),
        (X, {"outside": -1}, "`outside`"),
        (0 * X, {"outside": 0}, "`outside` marks every voxel"),
    ],
)
def test_wrong_arguments_are_refused(x, options, message):
    with pytest.raises(InputError, match=message):
        describe(x, **options)


def test_a_users_file_and_a_sample_that_cannot_fit_are_refused_before_any_reading(monkeypatch):
    np.save("grey.npy", np.random.default_rng(0).random((1000, 1000)))  # Reading it would fail.
    Path("mine.csv").write_text("a,b\n")
    for output, message in ("mine.csv", "exists"), ("a.xlsx", "a.csv"), ("grey.npy", "grey.csv"):
        with pytest.raises(SystemExit, match=message):
            run("describe", "grey.npy", "-o", output)
    monkeypatch.setattr("mkscale.compute.machine.free_memory", lambda: 10**7)
    with pytest.raises(SystemExit, match=r"needs about 0.06 GB.*only 0.01 GB.*--tile"):
        described("grey.npy")


def compared(scan, *options):
    np.save("a.npy", scan)
    solving = "--property=conductivity", "--conductivity=1,1.1", "--axis=0", "-osizes.csv"
    output = run("label", "a.npy", *solving, *options)
    return pd.read_csv("sizes.csv").set_index(["tile", "quantity"]), output


def test_tile_sizes_give_the_scans_error_bar_and_the_fractions(blank_figures):
    scan = random_structure(np.random.default_rng(0), (96, 96), 1.5)
    table, output = compared(scan, "--tile=16,16", "--tile=32,32", "--tile=48,48", "--within=0.05")
    fraction, k = table.loc["32x32", "fraction1"], table.loc["32x32", "k11"]
    expected = describe(scan[None]).loc[0, ["fraction1", "fraction1_error"]]
    assert list(fraction[["mean", "error"]]) == pytest.approx(list(expected), 0.1)
    assert k["error"] == pytest.approx(0.1 * fraction["error"], 0.1)
    assert k["size_needed"] == pytest.approx(96 * k["error"] / (0.0005 * k["mean"]))
    assert table.loc["48x48", "error"].isna().all()
    assert f"± {k['error']:.2g} (standard error), from 9 tiles of 32×32" in output
    assert (
        f"0.05 % takes a scan of about {float(f'{k.size_needed:.2g}'):.0f} voxels along y, x"
        in output
    )
    with pytest.raises(SystemExit, match="--within is for comparing sizes"):
        compared(scan, "--tile=16,16", "--within=2")


def test_a_graded_scan_is_too_small_to_tell(blank_figures):
    scan = random_structure(np.random.default_rng(0), (68, 68), 20)
    _, output = compared(scan, "--tile=17,17", "--tile=22,22")
    assert "too small to tell" in output


def test_tiles_along_parallel_fibres_count_once(blank_figures):
    section = random_structure(np.random.default_rng(0), (64, 64), 1)
    table, output = compared(np.stack([section] * 32), "--tile=16,32,32", "--tile=32,32,32")
    found, expected = table.loc["16x32x32", "fraction1"], describe(section[None]).iloc[0]
    assert found["error"] == pytest.approx(expected["fraction1_error"], 0.15)
    assert found["size_needed"] == pytest.approx(64 * found["error"] / (0.01 * found["mean"]))
    assert "voxels along y, x" in output


def test_a_path_is_a_target_where_one_crosses_and_no_input_unless_all_do():
    np.save("x.npy", X)
    table, _ = described("x.npy", "--shape=20,24")
    fit = ["fit", "x.npy", "--shape=20,24", "--targets=out.csv", "--components=1", "--degree=1"]
    with pytest.warns(UserWarning, match="left out. 'percolating1_1' is 0 there"):
        run_undrawn(*fit, "--column=path1_1", "-om.model")
    assert load_model("m.model").training_["samples"] == np.isfinite(table["path1_1"]).sum()
    with pytest.raises(SystemExit, match="Use 'percolating1_1'"):
        run(*fit, "--column=area01", "--input=path1_1", "-om.model")


def test_a_file_without_a_voxel_size_does_not_borrow_one():
    Path("scans").mkdir()
    saving.imagej("scans/a.tif", VOLUME, (5, 5, 5))
    tifffile.imwrite("scans/b.tif", VOLUME)
    with pytest.raises(SystemExit, match=r"b\.tif states no voxel size"):
        described("scans")


def test_straight_paths_cross_a_core_with_a_tilted_end_either_way():
    z, y, x = np.indices((30, 21, 21))
    core = np.where((np.hypot(y - 10, x - 10) < 10) & (z > y / 5), 0, 9)
    found = describe(core[None], outside=9).iloc[0]
    assert list(found.filter(regex="^(percolating|path)0")) == pytest.approx([1] * 6, 0.01)


@pytest.mark.parametrize("option", ["--threshold=1", "--tile=2,2"])
def test_a_repeated_option_is_not_dropped(option, capsys):
    with pytest.raises(SystemExit):
        described("a.npy", option, option)
    assert "given twice" in capsys.readouterr().err
