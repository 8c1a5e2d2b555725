"""Grey scans, split by Otsu's value or by several."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from skimage.filters import threshold_otsu

from commands import run, run_undrawn
from mkscale import PropertyModel, load_model, read_structures, synthesize, tortuosity
from mkscale.errors import InputError

pytestmark = [
    pytest.mark.usefixtures("folder"),
    pytest.mark.filterwarnings("ignore:The model", "error:Otsu"),
]

RNG = np.random.default_rng(0)
X = synthesize(24, shape=(12, 14))
THREE = X + synthesize(24, shape=(12, 14), seed=1)
GREY = 80.0 + 70 * X + RNG.normal(0, 14, X.shape)
FIT = ["--targets=lab.csv", "--column=k", "--components=2", "--degree=1", "-ok.model"]


def save(images, folder="scans"):
    Path(folder).mkdir()
    for index, image in enumerate(images):
        tifffile.imwrite(f"{folder}/s{index}.tif", image)
    return folder


def best_split(values):
    """The highest value of the lower class that leaves the least variance, by trying each."""

    def left(cut):
        return sum(part.size * part.var() for part in (values[values <= cut], values[values > cut]))

    return min(np.unique(values)[:-1], key=left)


@pytest.mark.parametrize(
    "grey",
    [
        GREY.astype(np.uint8),
        (200 * GREY).astype(">u2"),
        (200 * GREY - 24_000).astype(np.int16),
        (1e5 * GREY).astype(np.int32),
        (2_000_000 + GREY // 16).astype(np.int32),
        (1e-6 * GREY).astype(np.float32),
        X.astype(bool),
    ],
    ids=lambda grey: grey.dtype.name,
)
def test_otsus_value_leaves_the_least_variance_in_all_files_together(grey):
    np.save("grey.npy", grey)
    read = read_structures("grey.npy", shape=(12, 14), threshold="otsu")
    expected = grey > best_split(grey.astype(float).ravel())
    assert np.count_nonzero(read.x.compute() != expected) <= 2
    np.testing.assert_array_equal(read.x, grey > float(f"{read.threshold:.12g}"))


def test_otsus_value_is_scikit_images_whatever_the_tiles_and_the_outside():
    grey = GREY.astype(np.uint8)
    grey[:, :2] = 255
    expected = threshold_otsu(grey[grey < 255]) + 0.5
    for tile in (2, 2), (5, 9):
        read = read_structures(save(grey, str(tile)), tile=tile, outside=255, threshold="Otsu")
        assert read.threshold == expected


def test_otsus_value_lies_in_the_middle_of_a_gap_and_needs_two_values():
    assert read_structures(save(255 * X), threshold="otsu").threshold == 127.5
    with pytest.raises(InputError, match="only one value"):
        read_structures(save(0 * X, "blank"), threshold="otsu")


@pytest.mark.parametrize("wrong", [[], [2, 1], [1, 1], [1, np.nan], ["otsu", 1], "li", True])
def test_a_wrong_threshold_is_refused(wrong):
    with pytest.raises(InputError, match="`threshold` must be a number, several rising"):
        read_structures(save(X), threshold=wrong)


def test_a_model_keeps_otsus_value_for_other_scans(capsys):
    pd.DataFrame({"k": (y := X[:, :6].mean((1, 2)))}).to_csv("lab.csv", index=False)
    output = run_undrawn("fit", save(GREY), "--threshold=otsu", *FIT)
    value = float(re.search(r"phase 1 above ([\d.]+)", output)[1])
    assert load_model("k.model").training_["threshold"] == value
    model = PropertyModel(2, 1).fit(value < GREY, y)
    run("predict", "k.model", save(GREY + 30, "bright"), "-oout.csv")
    assert list(pd.read_csv("out.csv")["prediction"]) == pytest.approx(
        model.predict(value < GREY + 30), 1e-4
    )
    run("predict", "k.model", "bright", "--threshold=otsu", "-oout.csv")
    assert list(pd.read_csv("out.csv")["prediction"]) == pytest.approx(
        model.predict(value < GREY), 1e-4
    )
    assert f"is {value + 30:.12g}; the model's was {value:.12g}" in capsys.readouterr().err


def test_several_values_give_phases_of_which_two_conduct_as_one():
    scans = save(80 * THREE + RNG.uniform(0, 50, X.shape))
    reading = scans, "--threshold=60,140"
    output = run("label", *reading, "--property=tortuosity", "--phase=2,0", "--axis=1", "-ot.csv")
    assert "values above 60 up to 140: blocks" in output
    expected = tortuosity(THREE != 1, phase=1, axis=1)
    assert 3 < np.isinf(expected).sum() < 20
    assert list(pd.read_csv("t.csv")["tau2"]) == pytest.approx(expected, 1e-3)
    with pytest.warns(UserWarning, match="no path crosses"):
        run_undrawn("fit", *reading, "--targets=t.csv", "--column=tau2", *FIT[2:])
    run("predict", "k.model", scans, "-oout.csv")
    assert list(np.isinf(pd.read_csv("out.csv")["prediction"])) == list(np.isinf(expected))


def test_a_decimal_comma_does_not_pass_for_two_values():
    pd.DataFrame({"k": X.mean((1, 2))}).to_csv("lab.csv", index=False)
    with pytest.raises(SystemExit, match="no values up to 0 in scans"):
        run("fit", save(GREY / 255), "--threshold=0,5", *FIT)


def test_a_stray_value_does_not_pass_for_a_phase():
    (grey := GREY.astype(np.float32))[0, 0, 0] = 1e7
    with pytest.warns(UserWarning, match="stray values"):
        read_structures(save(grey), threshold="otsu")


def test_nor_does_half_of_the_noise():
    grey = np.random.default_rng(0).normal(100, 10, (2, 100, 100))
    grey[:, :5, :5] += 67
    with pytest.warns(UserWarning, match="histogram's peak"):
        read_structures(save(grey.astype(np.uint8)), threshold="otsu")
