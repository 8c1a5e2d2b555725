"""`mkscale predict` with a stride, or to a map."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile

from commands import run
from mkscale import PropertyModel, load_model, synthesize

pytestmark = [pytest.mark.usefixtures("folder")]


def scan_and_model(shape, grid):
    x = synthesize(30, shape=grid)
    PropertyModel(n_components=2, degree=1).fit(x, x.reshape(30, -1).mean(axis=1)).save("m.model")
    tifffile.imwrite("scan.tif", scan := np.asarray(synthesize(1, shape=shape)[0], np.uint8))
    return scan


def first_channel(path):
    with tifffile.TiffFile(path) as file:
        planes = np.array([page.asarray() for page in file.pages])
        return planes[:: file.imagej_metadata.get("channels", 1)]


@pytest.mark.parametrize(
    ("shape", "grid", "stride", "counts"),
    [
        ((13, 14, 17), (6, 6, 5), "3,4,7", (3, 3, 2)),
        ((13, 14, 17), (6, 6, 5), None, (2, 2, 3)),
        ((20, 23), (8, 7), "5", (1, 3, 4)),
        ((5, 20, 23), (8, 7), "5", (5, 3, 4)),
    ],
)
def test_the_table_and_the_map_hold_each_tiles_prediction(shape, grid, stride, counts):
    scan = scan_and_model(shape, grid)
    options = ["--stride", stride] if stride else []
    run("predict", "m.model", "scan.tif", "-o", "map.TIFF", *options)
    tile = ["--tile", ",".join(map(str, grid))]
    run("predict", "m.model", "scan.tif", "-o", "out.csv", *(options or tile))
    table, axes = pd.read_csv("out.csv"), list("zyx"[-len(shape) :])
    assert list(table)[-len(shape) :] == axes
    sides = (1, *grid)[-len(shape) :]
    tiles = [scan[tuple(map(slice, at, at + sides))].reshape(grid) for at in table[axes].to_numpy()]
    expected = load_model("m.model").predict(np.array(tiles))
    assert table["prediction"].to_numpy() == pytest.approx(expected)
    assert first_channel("map.TIFF") == pytest.approx(expected.reshape(counts), rel=1e-6)


def test_tiles_that_touch_the_outside_are_nan():
    scan = scan_and_model((16, 16), (8, 8))
    scan[5, 13:] = 9
    tifffile.imwrite("scan.tif", scan)
    run("predict", "m.model", "scan.tif", "-o", "map.tif", "--stride=4", "--outside=9")
    assert np.argwhere(np.isnan(first_channel("map.tif")[0])).tolist() == [[0, 2], [1, 2]]


def test_a_map_among_the_slices_is_not_read_as_one():
    scan = scan_and_model((8, 12, 12), (6, 6, 6))
    Path("slices").mkdir()
    for number, image in enumerate(scan):
        tifffile.imwrite(f"slices/s{number}.tif", image)
    command = "predict", "m.model", "slices", "-o", "slices/s8.tif"
    assert run(*command) == run(*command)


@pytest.mark.parametrize(
    ("source", "output", "message"),
    [
        ("scan.tif", "out.PNG", r"cannot be a \.png file.*out\.csv.*out\.tif"),
        ("scan.tif", "out.npy", "cannot be a"),
        ("scan.tif", "out.nii.gz", r"out\.csv"),
        ("scan.tif", "scan2.tif", "scan2.tif exists, and is no map"),
        ("flat.npy", "map.tif", "flat samples.*--shape to 20,64"),
        ("scan*.tif", "map.tif", "one scan.*2 structures.*--shape to 2,16,16"),
    ],
)
def test_a_wrong_output_is_refused(source, output, message):
    tifffile.imwrite("scan2.tif", scan_and_model((16, 16), (8, 8)))
    np.save("flat.npy", np.zeros((20, 64), np.uint8))
    with pytest.raises(SystemExit, match=message):
        run("predict", "m.model", source, "-o", output)


@pytest.mark.parametrize("shape", [(16, 16), (16, 5, 16)])
def test_a_scan_that_holds_no_tile_of_the_models_grid_is_refused(shape):
    scan_and_model(shape, (6, 6, 6))
    command = "predict", "m.model", "scan.tif", "-o", "map.tif"
    with pytest.raises(SystemExit, match=r"the model's grid 6,6,6\. Give a larger 3-D scan"):
        run(*command)
    with pytest.raises(SystemExit, match="--tile does not fit"):
        run(*command, "--tile=6,6,6")
