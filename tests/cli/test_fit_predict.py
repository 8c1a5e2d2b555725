"""Fitting the classic polynomial, and predicting with it."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from distributed import get_task_stream
from PIL import Image
from sklearn.metrics import mean_absolute_error, r2_score

from clusters import local_cluster
from commands import numbers, run, run_undrawn
from mkscale import PropertyModel, effective_conductivity, load_model, synthesize
from mkscale.shuffling import shuffled_order
from mkscale.study.measure.cluster import address_of
from mkscale.study.measure.network import Access

X = synthesize(100, shape=(16, 15))
Y = effective_conductivity(X, conductivity=[1, 9])
FIT = ["fit", "scans", "--targets", "lab.csv", "--column", "k", "-o", "k.model", "--components=3"]
PREDICT = ["predict", "k.model", "new", "-o", "out.csv"]


def save_images(folder, images, names=None):
    Path(folder).mkdir()
    for name, image in zip(names or range(1, len(images) + 1), images, strict=True):
        Image.fromarray(image.astype(np.uint8)).save(f"{folder}/{name}.png")


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared") / "scans"
    save_images(folder, 255 * X, [f"s{number}" for number in range(100)])
    return folder


@pytest.fixture
def mkscale(folder, scans):
    shutil.copytree(scans, "scans", copy_function=os.link)
    table = pd.DataFrame({"Name": [f"s{number}" for number in range(100)], "K": Y})
    table[::-1].to_csv("lab.csv", sep=";", decimal=",", index=False)
    return run_undrawn


def test_fit_scores_on_unseen_samples_and_saves_a_model_of_all(mkscale):
    output = run(*FIT)
    training, test = np.split(shuffled_order(100), [80])
    unseen = PropertyModel(3, 4).fit(X[training], Y[training]).predict(X[test])
    expected = [r2_score(Y[test], unseen), mean_absolute_error(Y[test], unseen)]
    assert numbers(output, "Held out") == pytest.approx(expected, 2e-3)
    fractions = X.mean(axis=(1, 2))
    curves = [np.polynomial.Polynomial.fit(fractions[training], Y[training], n) for n in range(5)]
    scores = [r2_score(Y[test], curve(fractions[test])) for curve in curves]
    assert abs(numbers(output, "Baseline")[0] - np.array(scores)).min() < 1e-4
    assert Path("k-parity.png").read_bytes().startswith(b"\x89PNG")
    model = load_model("k.model")
    np.testing.assert_allclose(model.predict(X), PropertyModel(3, 4).fit(X, Y).predict(X), 1e-4)
    assert model.phases_ == [0, 255]
    assert (model.training_["source"], model.training_["names"][10]) == ("scans", "s10.png")


def test_a_name_that_is_no_utf_8_is_spelled_out(mkscale):
    mkscale(*FIT)
    save_images("new", 255 * X[:2], ["a", os.fsdecode(b"\xff")])
    mkscale(*PREDICT)
    assert pd.read_csv("out.csv")["sample"].tolist() == ["a.png", r"\udcff.png"]


def test_cross_validation_finds_a_known_form(mkscale):
    noise = np.random.default_rng(0).normal(0, 1e-3, 100)
    pd.DataFrame({"k": (X == 0).mean(axis=(1, 2)) ** 2 + noise}).to_csv("lab.csv")
    assert "by cross-validation" in mkscale(*FIT[:-1], "--cv")
    assert load_model("k.model").degree == 1
    assert "no better than the volume fraction" in mkscale(*FIT, "--degree", "0")


def test_few_samples_get_a_smaller_model(mkscale):
    pd.DataFrame({"k": Y[:10]}).to_csv("lab.csv")
    assert "degree 1" in mkscale("fit", "scans/s?.png", *FIT[2:])


def test_predict_remembers_the_phases_and_flags_what_is_new(mkscale):
    mkscale(*FIT)
    stripes = np.indices(X.shape[1:]).sum(axis=0) % 2
    new = np.array([np.ones_like(stripes), stripes, *X])
    save_images("new", 255 * new, ["=all solid", "chequered", *(f"s{n}" for n in range(100))])
    mkscale(*PREDICT)
    table = pd.read_csv("out.csv")
    assert list(table) == ["sample", "prediction", "extrapolated", "low", "high"]
    assert table["sample"][:3].tolist() == ["'=all solid.png", "chequered.png", "s0.png"]
    assert table["extrapolated"].tolist() == [True, True] + [False] * 100
    np.testing.assert_allclose(table["prediction"], load_model("k.model").predict(new), 1e-6)
    ends = load_model("k.model").predict_interval(new)
    np.testing.assert_allclose(table[["low", "high"]].T, ends, 1e-6)
    mkscale("predict", "k.model", "new/=all solid.png", "-o", "one.csv")
    assert pd.read_csv("one.csv")["prediction"][0] == pytest.approx(table["prediction"][0], 1e-4)


def test_predict_remembers_the_threshold_and_the_key(mkscale):
    grey = 100 * X + np.random.default_rng(0).uniform(0, 90, X.shape)
    np.savez("grey.npz", x=grey, y=Y)
    pd.DataFrame({"k": Y}).to_csv("lab.csv")
    mkscale("fit", "grey.npz", *FIT[2:], "--key=x", "--shape=16,15", "--threshold=95")
    mkscale("predict", "k.model", "grey.npz", "-o", "out.csv")
    expected = PropertyModel(3, 4).fit(X, Y).predict(X)
    np.testing.assert_allclose(pd.read_csv("out.csv")["prediction"], expected, 1e-4)


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (255 * X[:2, 1:], [], "grid 15,15, but the model was fitted on the grid 16,15"),
        (np.zeros((1, 32, 32)), [], "--tile 16,15"),
        (128 * X[:2], [], r"1\.png holds the value 128.*\[0, 255\].*--phases"),
        (X[:2], ["--phases=0,1,2"], "gives 3 phases, but the model has 2"),
        (X[:2], ["-o", "new/1.png"], "cannot be a .png"),
        (X[:2], ["-o", "k.model"], "would overwrite"),
    ],
)
def test_predict_refuses(mkscale, images, options, message):
    PropertyModel(3, 4).fit(X, Y, phases=[0, 255]).save("k.model")
    save_images("new", images)
    Path("out.csv").write_text("earlier")
    with pytest.raises(SystemExit, match=message):
        mkscale(*PREDICT, *options, "--force")
    assert Path("out.csv").read_text() == "earlier"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--components=10", "--degree=4"], "1001 terms.*80 training samples"),
        (["--cutoff=8"], "largest cutoff is 7"),
        (["--correlations", "0,2"], "--correlations names phase 2"),
        (["--threshold=300"], "no values above 300 in scans"),
        (["--holdout=1"], "--holdout must"),
        (["--memory-limit=lots"], "--memory-limit must"),
        (["--column=modulus"], "no column 'modulus' beside 'k'. It has name, k"),
        (["--column=K"], "--column names 'K' twice"),
        (["--features=response", "--cutoff=3"], "--cutoff is for --features two_point"),
        (["--features=response", "--regressor=gp"], "Remove --components"),
        (["--regressor=gp", "--degree=2"], "--degree is for --regressor polynomial"),
        (["--holdout-by=region"], "needs 3 layers of tiles"),
        (["--html=page.txt"], "--html must end in .html"),
        (["--scheduler=missing.json"], "No Dask scheduler answers at missing.json"),
        (["-o", "lab.csv"], "would overwrite"),
        (["-o", "scans/s1.png"], "would overwrite"),
        (["-o", "scans"], "is a folder"),
        (["-o", "lab.csv/model"], "would overwrite|cannot be written"),
    ],
)
def test_fit_refuses(mkscale, options, message):
    with pytest.raises(SystemExit, match=message):
        mkscale(*FIT, *options)
    assert not Path("k.model").exists()


def test_fit_replaces_a_model_of_any_name_but_no_other_table(mkscale):
    Path("other.csv").write_text("k\n1\n")
    with pytest.raises(SystemExit, match=r"other\.csv exists"):
        mkscale(*FIT, "-o", "other.csv")
    assert Path("other.csv").read_text() == "k\n1\n"
    for components in (2, 1):
        mkscale(*FIT, "-o", "k.npz", f"--components={components}")
    assert load_model("k.npz").n_components == 1
    with pytest.raises(SystemExit, match=r"comes first: mkscale predict k\.npz scans"):
        mkscale("predict", "scans", "k.npz", "-o", "out.csv")


def test_predict_takes_rows_for_flat_samples_only_if_fit_did(mkscale):
    np.save("flat.npy", 255 * X.reshape(100, -1))
    mkscale(*FIT)
    with pytest.raises(SystemExit, match=r"--tile 16,15.*--shape 16,15"):
        mkscale("predict", "k.model", "flat.npy", "-o", "out.csv")
    pd.DataFrame({"k": Y}).to_csv("lab.csv")
    mkscale("fit", "flat.npy", "--shape=16,15", *FIT[2:])
    assert "100 samples" in mkscale("predict", "k.model", "flat.npy", "-o", "out.csv")
    with pytest.raises(SystemExit, match=r"lab\.csv exists"):
        mkscale("predict", "k.model", "flat.npy", "-o", "lab.csv")


def test_fit_and_predict_use_a_running_cluster(mkscale, tmp_path):
    alone = numbers(mkscale(*FIT), "Held out")
    with local_cluster(2, 1, None, tmp_path, Access(tls=False)) as client:
        for command, task in ((FIT, "featurize"), ([*PREDICT[:2], "scans", "-oout"], "estimates")):
            with get_task_stream(client) as stream:
                output = mkscale(*command, "--scheduler", address_of(client))
            assert any(task in str(done["key"]) for done in stream.data)
            assert command is not FIT or numbers(output, "Held out") == pytest.approx(alone, 1e-3)
