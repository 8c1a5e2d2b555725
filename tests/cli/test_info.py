import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile

import saving
from commands import run
from mkscale import PropertyModel, synthesize
from mkscale.io.inspection import first_slices
from mkscale.io.options import ReadOptions
from mkscale.io.source import survey

pytestmark = pytest.mark.usefixtures("folder")

X = synthesize(12, shape=(8, 10, 12))


def shares(output):
    return [float(share) / 100 for share in re.findall(r"([\d.]+)%  phase", output)]


def test_it_shows_what_would_be_read():
    Path("scans").mkdir()
    for index, sample in enumerate(X):
        saving.imagej(f"scans/s{index}.tif", 255 * sample, (50, 10, 10))
    Path("scans/notes.docx").write_text("Dry.")
    output = run("info", "scans", "--plot", "scans/look.png")
    for fact in ["12 samples of 8×10×12: s0.tif", "z, y, x", "50×10×10 nm", "1 file: notes.docx"]:
        assert fact in output
    assert shares(output) == pytest.approx([1 - X.mean(), X.mean()], abs=1e-4)
    assert "phase 1: value 255" in output
    assert Path("scans/look.png").read_bytes().startswith(b"\x89PNG")


def test_shares_are_of_the_tiles_that_are_kept():
    core = X[0].copy()
    core[:, 0, 0] = 9
    core.tofile("core.raw")
    options = ["--shape=8,10,12", "--tile=8,10,5", "--outside=9", "--spacing=2um", "-olook.pdf"]
    output = run("info", "core.raw", *options)
    assert "1 sample of 8×10×5 (1 more touch the outside; the tiles leave out 16.7%" in output
    assert shares(output)[1] == pytest.approx(core[..., 5:10].mean(), abs=1e-4)
    assert "2×2×2 µm" in output
    with pytest.warns(UserWarning, match="The shares are of all the specimen"):
        output = run("info", "core.raw", "--shape=8,10,12", "--outside=9")
    assert shares(output)[1] == pytest.approx(core[core != 9].mean(), abs=1e-4)


def test_what_fit_would_refuse_is_shown_with_the_option_that_it_needs(monkeypatch):
    monkeypatch.setattr("mkscale.io.source._MOST_SAMPLE_VOXELS", 100)
    np.save("grey.npy", np.random.default_rng(0).random((8, 10, 12)))
    with pytest.warns(UserWarning, match="one volume or a stack|smaller samples with") as warned:
        output = run("info", "grey.npy", "--plot", "look.png")
    assert len(warned) == 2
    assert "grey levels rather than phases. Set --threshold" in output
    assert Path("look.png").exists()


@pytest.mark.parametrize("stored", [X[0], X])
def test_the_slices_go_through_the_middle_of_the_first_volume(stored, monkeypatch):
    monkeypatch.setattr("mkscale.io.tiling.PIECE_VOXELS", 400)
    tifffile.imwrite("a.tif", 7 * stored)
    source = survey(Path("a.tif"), ReadOptions.of({"spacing": (3, 2, 1)}))
    slices = first_slices(source, source.phase_map)
    for one, plane in zip(slices, [X[0, 4], X[0, :, 5], X[0, :, :, 6]], strict=True):
        np.testing.assert_array_equal(one.values, plane)
    assert [one.extent for one in slices] == [(20, 12), (24, 12), (24, 20)]


@pytest.mark.usefixtures("blank_figures")
def test_a_model():
    y = X.mean(axis=(1, 2, 3))
    np.savez("data.npz", x=255 * X, y=y)
    fitted = run("fit", "data.npz", "--targets=data.npz", "--column=y", "--spacing=3um", "-omine")
    output = run("info", "mine")
    for fact in ["12 samples of 8×10×12 from data.npz", "3×3×3 µm", "0, 255", "'y' in data.npz"]:
        assert fact in output
    assert set(re.findall("^(?:Held out|Baseline).*", fitted, re.MULTILINE)) < {*output.split("\n")}
    PropertyModel(1, 1).fit(X, y).save("bare.model")
    assert "in cross-validation of 12" in run("info", "bare.model")
    with pytest.raises(SystemExit, match="--tile is for structures"):
        run("info", "mine", "--tile=2,2")
    Path("bare.model").write_bytes(Path("mine").read_bytes()[:500])
    with pytest.raises(SystemExit, match="is damaged"):
        run("info", "bare.model")


@pytest.mark.usefixtures("blank_figures")
def test_its_picture_neither_replaces_a_scan_nor_becomes_one():
    for index in range(2):
        saving.IMAGES["grey.png"](f"s{index}.png", X[index, 0])
    with pytest.raises(SystemExit, match="would overwrite"):
        run("info", ".", "-o", "s1.png")
    for _ in range(2):
        assert "2 samples" in run("info", ".", "-o", "look.png")


def test_negative_values_are_no_options():
    np.save("a.npy", np.where(np.arange(12) < 6, X[0, 0] - 1.0, np.finfo("f4").min).astype("f4"))
    output = run("info", "a.npy", "--phases", "-1,0", "--outside", "-3.4028235e+38", "--tile=5,6")
    assert "2 samples" in output


def test_what_cannot_be_described_is_explained():
    np.save("zero.npy", np.zeros((8, 8), int))
    with pytest.warns(UserWarning, match="touches"), pytest.raises(SystemExit, match="every voxel"):
        run("info", "zero.npy", "--outside=0")
    np.savez("a.npz", x=X)
    Path("a.npz").write_bytes(Path("a.npz").read_bytes().replace(b"PK\1\2", b"??\1\2"))
    with pytest.raises(SystemExit, match=r"a\.npz cannot be read"):
        run("info", "a.npz")


def test_a_core_too_large_to_read_at_once_is_described(monkeypatch):
    monkeypatch.setattr("mkscale.io.source._MOST_SAMPLE_VOXELS", 200)
    monkeypatch.setattr("mkscale.io.formats.base.MOST_BYTES_AT_ONCE", 400)
    monkeypatch.setattr("mkscale.io.tiling.PIECE_VOXELS", 200)
    core = X[0].copy()
    core[:, 0, 0] = 9
    core.tofile("core.raw")
    with pytest.warns(UserWarning, match="smaller samples"):
        output = run("info", "core.raw", "--shape=8,10,12", "--outside=9")
    assert shares(output)[1] == pytest.approx(core[core != 9].mean(), abs=1e-4)


def test_the_shape_that_it_advises_for_slices_is_right():
    for scan, volume in zip("ab", X, strict=False):
        Path(scan).mkdir()
        for index, plane in enumerate(volume):
            saving.IMAGES["grey.png"](f"{scan}/s{index}.png", plane)
    shape = re.findall(r"--shape ([\d,]+\d)", run("info", "*/*.png"))[0]
    assert "2 samples of 8×10×12" in run("info", "*/*.png", "--shape", shape)


def test_the_shape_that_it_suggests_leaves_out_a_preview_of_the_slices_size():
    Path("scan").mkdir()
    for name, image in zip([*map("rec{}".format, range(7)), "preview"], X[0], strict=True):
        tifffile.imwrite(f"scan/{name}.tif", image)
    assert "--shape 7,10,12" in run("info", "scan")
    assert "preview.tif (not named as the slices are)" in run("info", "scan", "--shape=7,10,12")
    with pytest.warns(UserWarning, match=r"Check preview\.tif"):
        survey(Path("scan"), ReadOptions(shape=(8, 10, 12)))


def test_an_archive_whose_list_of_files_is_damaged():
    np.savez("a.npz", x=X)
    damaged = bytearray(Path("a.npz").read_bytes())
    damaged[damaged.rindex(b"PK\1\2") + 6] = 255  # It now needs an unknown version of zip.
    Path("a.npz").write_bytes(damaged)
    with pytest.raises(SystemExit, match=r"a\.npz cannot be read"):
        run("info", "a.npz")


def test_its_help_loads_no_numpy_and_structures_no_scikit_learn():
    np.save("a.npy", X)
    code = """
import contextlib, sys
from mkscale.cli.main import main

for argument, heavy in [("--help", "numpy"), ("a.npy", "sklearn")]:
    sys.argv[1:] = ["info", argument]
    with contextlib.suppress(SystemExit):
        main()
    assert heavy not in sys.modules
"""
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "DREAM.3D" in output
    assert shares(output)[1] == pytest.approx(X.mean(), abs=1e-4)
