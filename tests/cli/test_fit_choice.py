"""`mkscale fit` left to choose, its ways of holding out, and `mkscale score`."""

import itertools
import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import tifffile
from sklearn.metrics import mean_absolute_error, r2_score

from commands import numbers, run, run_undrawn
from mkscale import (
    PropertyModel,
    conductivity_tensor,
    effective_conductivity,
    load_model,
    read_structures,
    synthesize,
)
from mkscale.shuffling import shuffled_order
from studies import ROOT

pytestmark = pytest.mark.usefixtures("files")

X = synthesize(150, shape=(16, 15), family="mixed")
TENSORS = conductivity_tensor(X, conductivity=[1, 30])
K = pd.DataFrame({"kx": TENSORS[:, 0, 0], "ky": TENSORS[:, 1, 1], "kxy": TENSORS[:, 0, 1]})
BEST = PropertyModel(features="response", regressor="gp")
FIT = ["fit", "x.npy", "--shape=16,15", "--targets=k.csv", "-o", "k.model"]
SCORE = ["score", "k.model", "new.npy", "--targets=new.csv"]
QUICK = ["--features=response", "--components=3", "--degree=1"]


@pytest.fixture
def files(folder):
    for name, table, rows in ("x", "k", slice(100)), ("new", "new", slice(100, None)):
        np.save(f"{name}.npy", X[rows])
        K[rows].to_csv(f"{table}.csv", index=False)


def scores(measured, predicted):
    return pytest.approx(
        [r2_score(measured, predicted), mean_absolute_error(measured, predicted)], 2e-3
    )


def test_it_chooses_says_so_and_scores_on_samples_that_had_no_say():
    output = run(*FIT, "--column=kx", "--html=k.html")
    assert re.search(r"response features, Gaussian process; the best of \d+ by cross-val", output)
    training, test = np.split(shuffled_order(100), [80])
    unseen = BEST.fit(X[training], K["kx"][training]).predict(X[test])
    assert numbers(output, "Held out") == scores(K["kx"][test], unseen)
    assert len(re.findall(r"\(likely [\d.]+ to [\d.]+\)", output)) == 3
    expected = BEST.fit(X[:100], K["kx"][:100]).predict(X[100:])
    np.testing.assert_allclose(load_model("k.model").predict(X[100:]), expected, 1e-3)
    page = Path("k.html").read_text()
    worst = test[np.argmax(abs(unseen - K["kx"][test]))]
    assert f">{worst}<" in page
    assert "Gaussian process (chosen)" in page
    np.testing.assert_allclose(
        PropertyModel().fit(X[:100], K["kx"][:100]).predict(X[100:]), expected, 1e-3
    )
    assert "Gaussian process" in run("info", "k.model")


def test_it_finds_the_cutoff_of_a_target_that_only_statistics_can_see():
    pairs = (X[:100] == 0) & (np.roll(X[:100], (4, 5), (1, 2)) == 0)
    pd.DataFrame({"pairs": pairs.mean(axis=(1, 2))}).to_csv("k.csv")
    run_undrawn(*FIT, "--column=pairs")
    model = load_model("k.model")
    assert (model.features, model.cutoff in (5, None)) == ("two_point", True)


@pytest.mark.parametrize("samples", [6, 7, 12])
def test_its_own_choice_keeps_positive_targets_positive_however_few(samples):
    np.save("x.npy", X[:samples])
    pd.DataFrame({"k": np.maximum(X[:samples].mean(axis=(1, 2)) - 0.25, 0.01)}).to_csv("k.csv")
    (run if samples == 6 else run_undrawn)(*FIT, "--column=k")
    np.save("thin.npy", synthesize(20, shape=(16, 15), volume_fraction=(0, 0.1)))
    run("predict", "k.model", "thin.npy", "-o", "out.csv")
    assert (pd.read_csv("out.csv")[["prediction", "low"]] > 0).all(axis=None)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--cutoff=3"], {"features": "two_point", "cutoff": 3}),
        (["--regressor=gp", "--components=4"], {"regressor": "gp", "n_components": 4}),
        (["--regressor=polynomial"], {"features": "response", "logarithm": False}),
        (["--features=response", "--degree=2"], {"regressor": "polynomial", "degree": 2}),
        (["--degree=2"], {"features": "two_point", "n_components": 3, "cutoff": None}),
    ],
)
def test_it_chooses_only_what_is_left_open(options, expected):
    run_undrawn(*FIT, "--column=kx", *options)
    assert load_model("k.model").get_params().items() >= expected.items()


def test_several_columns_from_the_structures_own_file():
    with h5py.File("data.h5", "w") as file:
        file.update({"x": X[:100], "kx": K["kx"][:100], "kxy": K["kxy"][:100]})
    data = ["data.h5", "--targets=data.h5"]
    run("fit", *data, *FIT[-2:], "--shape=16,15", "--column=kxy", "--column=kx", *QUICK)
    run("predict", "k.model", "data.h5", "-o", "out.csv")
    table = pd.read_csv("out.csv")
    for name in "kx", "kxy":
        alone = PropertyModel(3, 1, features="response").fit(X[:100], K[name][:100])
        np.testing.assert_allclose(table[f"prediction_{name}"], alone.predict(X[:100]), atol=1e-4)
        assert (table[f"low_{name}"] < table[f"prediction_{name}"]).all()
    with pytest.warns(UserWarning, match="trained on 100 of these 100"):
        assert run("score", "k.model", *data).count("Score") == 2


@pytest.mark.parametrize("columns", [("ky", "kx"), ("KY", "across"), ("across", "along")])
def test_score_pairs_columns_with_targets_by_name_and_then_by_order(columns):
    run_undrawn(*FIT, "--column=kx", "--column=ky", *QUICK)
    K[100:].assign(across=K["kx"], along=K["ky"]).to_csv("new.csv", index=False)
    output = run(*SCORE, *(f"--column={name}" for name in columns))
    predicted = load_model("k.model").predict(X[100:])
    for index, part in enumerate(output.split("\nTarget ")[1:]):
        assert numbers(part, "Score") == scores(K.iloc[100:, index], predicted[:, index])
    assert output.count("\nTarget ") == 2
    assert ("'across', against the model's 'kx'" in output) == ("across" in columns)


@pytest.fixture
def scan():
    """It has 10 by 4 tiles, of which every seventh has no label."""
    tifffile.imwrite("scan.tif", np.block([[*row] for row in X[:40].reshape(10, 4, 16, 15)]))
    tiles = read_structures("scan.tif", tile=(16, 15))
    table = pd.DataFrame({"sample": tiles.names, "k": K["kx"][:40]})
    table[table.index % 7 > 0][::-1].to_csv("some.csv", index=False)
    return [
        "fit",
        "scan.tif",
        "--tile=16,15",
        "--targets=some.csv",
        "--column=k",
        *FIT[-2:],
        *QUICK,
    ]


def test_the_labelled_tiles_alone_with_a_region_held_out(scan):
    with pytest.raises(SystemExit, match="--labelled-only"):
        run_undrawn(*scan)
    output = run_undrawn(*scan, "--labelled-only", "--holdout=0.2")
    assert "the 7 samples from y = 128 on" in output
    labelled = np.flatnonzero(np.arange(40) % 7)
    training, test = labelled[labelled < 32], labelled[labelled >= 32]
    model = PropertyModel(3, 1, features="response").fit(X[training], K["kx"][training])
    assert numbers(output, "Held out") == scores(K["kx"][test], model.predict(X[test]))

    run("predict", "k.model", "scan.tif", "-o", "map.tif", "--plot=map.png")
    expected = load_model("k.model").predict(X[:40]).reshape(10, 4)
    np.testing.assert_allclose(tifffile.imread("map.tif"), expected, 1e-5)
    assert Path("map.png").read_bytes().startswith(b"\x89PNG")
    run("predict", "k.model", "scan.tif", "-o", "map.tif", "--level=0.5")
    ends = load_model("k.model").predict_interval(X[:40], 0.5)
    np.testing.assert_allclose(tifffile.imread("map.tif")[1:].reshape(2, -1), ends, 1e-5)


def test_holding_out_files_exposes_tiles_that_flatter_one_another():
    """Each file repeats one tile but for a few voxels, and its label is chance."""
    Path("scans").mkdir()
    for number in range(20):
        tiles = [X[number] ^ (np.arange(240).reshape(16, 15) < odd) for odd in range(5)]
        tifffile.imwrite(f"scans/{number}.tif", np.hstack(tiles))
    pd.DataFrame({"k": np.random.default_rng(0).normal(size=20).repeat(5)}).to_csv("k.csv")
    fit = ["fit", "scans", "--tile=16,15", *FIT[3:], "--column=k", "--features=response"]
    output = run_undrawn(*fit, "--regressor=gp", "--holdout-by=sample")
    assert numbers(output, "Held out")[0] > 0.9
    assert "--holdout-by" in output
    with pytest.warns(UserWarning, match="mispaired"):
        output = run_undrawn(*fit, "--regressor=gp")
    assert "the 20 samples of 4 of 20 files" in output
    assert max(numbers(output, label)[0] for label in ("Held out", "Folds")) < 0.3


def test_score_on_new_labels_and_another_grid(recwarn):
    BEST.fit(X[:100], K[["kx"]][:100]).save("k.model")
    x = synthesize(30, shape=(20, 24), family="mixed", seed=1)
    y = effective_conductivity(x, conductivity=[1, 30])
    np.save("new.npy", x)
    pd.DataFrame({"measured": y}).to_csv("new.csv")
    with pytest.raises(SystemExit, match="no column 'kx'"):
        run(*SCORE)
    with pytest.raises(SystemExit, match="Give --column some of those names"):
        run(*SCORE, "--column=measured", "--column=other")
    output = run(*SCORE, "--column=measured", "--level=0.5", "--plot=check.png")
    assert numbers(output, "Score") == scores(y, BEST.predict(x))
    low, high = BEST.predict_interval(x, 0.5)
    assert f"50 % intervals hold {np.sum((low <= y) & (y <= high))} of 30" in output
    assert Path("check.png").exists()
    assert not [one for one in recwarn if one.category is UserWarning]


def test_processes_give_the_same_predictions(monkeypatch):
    BEST.fit(X[:60], K["kx"][:60]).save("k.model")
    monkeypatch.setattr("mkscale.cli.computing.processes_pay", lambda *_: True)
    monkeypatch.setattr("mkscale.cli.computing.workers_that_fit", lambda: 2)
    expected = BEST.predict(X[100:])
    monkeypatch.setattr("mkscale.model.response.Moments", None)  # So this process cannot help.
    monkeypatch.setattr("mkscale.model.response._kept_tools", None)
    run("predict", "k.model", "new.npy", "-o", "out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv")["prediction"], expected, 1e-6)


def test_a_weak_model_warns_wherever_it_is_used():
    weak = "no better than the volume fraction"
    assert weak in run_undrawn(*FIT, "--column=kx", "--degree=0")
    assert weak in run("info", "k.model")
    for use in (
        lambda: run(*SCORE),
        lambda: run("predict", "k.model", "new.npy", "-o", "out.csv"),
        lambda: load_model("k.model").predict(X),
    ):
        with pytest.warns(UserWarning, match=weak):
            use()


def test_a_polynomials_negative_predictions_are_flagged():
    run_undrawn(*FIT, "--column=kx", "--components=1", "--degree=1")
    np.save("thin.npy", synthesize(5, shape=(16, 15), volume_fraction=(0, 0.05)))
    with pytest.warns(UserWarning, match="5 of 5 predictions are negative"):
        run("predict", "k.model", "thin.npy", "-o", "out.csv")


def test_a_gaussian_process_flags_a_pattern_that_it_has_not_seen():
    blobs = synthesize(100, shape=(16, 15))[::3]
    BEST.fit(blobs, effective_conductivity(blobs, conductivity=[1, 30])).save("k.model")
    stripes = np.indices((16, 15))[0] % 8 < 4
    np.save("new.npy", [stripes, *blobs])
    run("predict", "k.model", "new.npy", "-o", "out.csv")
    assert pd.read_csv("out.csv")["extrapolated"].tolist() == [True] + [False] * len(blobs)


def test_a_model_of_format_1_predicts_and_scores_without_intervals():
    shutil.copy(ROOT / "tests/model/format-1.model", "k.model")
    np.save("new.npy", x := X[:50, :7, :8])
    with pytest.warns(UserWarning, match="low and high are empty"):
        run("predict", "k.model", "new.npy", "-o", "out.csv")
    table = pd.read_csv("out.csv")
    np.testing.assert_allclose(table["prediction"], load_model("k.model").predict(x))
    assert table[["low", "high"]].isna().all(axis=None)
    assert "intervals" not in run(*SCORE, "--column=kx", "--plot=check.png")
    with pytest.raises(SystemExit, match="without intervals"):
        run(*SCORE, "--column=kx", "--level=0.5")


def test_few_electrode_tiles_give_a_sound_model(data_folder):
    x = read_structures(data_folder / "electrode.tiff", tile=(32, 32, 32)).x[:96].compute()
    np.save("x.npy", x)
    pd.DataFrame({"k": effective_conductivity(x, conductivity=[1, 0, 0])}).to_csv("k.csv")
    assert numbers(run_undrawn("fit", "x.npy", *FIT[3:], "--column=k"), "Held out")[0] > 0.99


def test_samples_that_differ_only_at_long_shifts_need_no_option(recwarn):
    """Two equal squares have the same volume fraction and the same short statistics anywhere."""
    x = np.zeros((30, 20, 20), np.uint8)
    for number, sample in enumerate(x):
        down, across = 6 + number % 5, number // 5
        sample[:4, :4] = sample[down : down + 4, across : across + 4] = 1
    np.save("x.npy", x)
    pd.DataFrame({"k": effective_conductivity(x, conductivity=[1, 30], tol=1e-6)}).to_csv("k.csv")
    assert (
        numbers(run_undrawn("fit", "x.npy", "--shape=20,20", *FIT[3:], "--column=k"), "Folds")[0]
        > 0.99
    )
    assert not [one for one in recwarn if "mispaired" in str(one.message)]


@pytest.mark.parametrize("tiles", list(itertools.permutations([1, 3, 8])))
@pytest.mark.filterwarnings("ignore")
def test_files_of_very_few_tiles_are_scored_on_all(tiles):
    Path("scans").mkdir()
    for number, rows in enumerate(np.split(X[:12], np.cumsum(tiles)[:-1])):
        tifffile.imwrite(f"scans/{number}.tif", np.hstack(rows))
    K[:12].to_csv("k.csv", index=False)
    fit = ["fit", "scans", "--tile=16,15", *FIT[3:], "--column=kx", "--holdout-by=file"]
    assert "on 12 samples" in run_undrawn(*fit)


def test_copies_stay_together_however_they_are_turned():
    np.save("x.npy", np.r_[X[:20], X[:20, ::-1], np.roll(X[:20], 3, axis=2)])
    pd.concat([K[:20]] * 3).to_csv("k.csv", index=False)
    output = run_undrawn(*FIT, "--column=kx", "--features=response", "--regressor=gp")
    assert "40 copies" in output
    assert numbers(output, "Held out")[1] > 0.1


def test_a_lone_array_of_another_grid_may_be_several_samples():
    BEST.fit(X[:30], K["kx"][:30]).save("k.model")
    np.save("flat.npy", synthesize(20, shape=(10, 10)).reshape(20, -1))
    with pytest.warns(UserWarning, match="one sample with the grid 20,100"):
        run("predict", "k.model", "flat.npy", "-o", "out.csv")
    assert "20 samples" in run("predict", "k.model", "flat.npy", "--shape=10,10", "-o", "out.csv")
