"""A lab's folder: few specimens of different sizes, and a spreadsheet with a temperature."""

import html
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from sklearn.metrics import mean_absolute_error, r2_score

from commands import numbers, run, run_undrawn
from mkscale import (
    PropertyModel,
    effective_conductivity,
    load_model,
    read_structures,
    synthesize,
    tortuosity,
)

pytestmark = [
    pytest.mark.usefixtures("lab"),
    pytest.mark.filterwarnings("ignore:.*(no better|trained on)"),
]

X = [synthesize(20, shape=(16 + n % 3, 18 - n % 2), family="mixed")[n] for n in range(20)]
K = np.concatenate([effective_conductivity(one[None], conductivity=[1, 30]) for one in X])
T = np.random.default_rng(0).uniform(300, 600, 20).round(1)
LAB = pd.DataFrame({"name": [f"s{n}" for n in range(20)], "k": K * T / 300, "cold": K, "T": T})
FIT = ["fit", "scans", "--targets=lab.csv", "--column=k", "--input=T", "-o", "k.model"]
PREDICT = ["predict", "k.model", "scans", "-o", "out.csv"]
QUICK = ["--features=response", "--components=2", "--degree=1"]


@pytest.fixture
def lab(folder):
    Path("scans").mkdir()
    for number, one in enumerate(X):
        tifffile.imwrite(f"scans/s{number}.tif", 255 * one)
    LAB[::-1].to_csv("lab.csv", index=False)


def test_the_command_and_python_choose_score_and_predict_alike():
    output = run_undrawn(*FIT)
    model = PropertyModel().fit(read_structures("scans").x, LAB["k"], inputs=LAB[["T"]])
    saved = pd.read_csv("k-held-out.csv")
    assert saved["sample"].tolist() == [f"s{n}.tif" for n in range(20)]
    np.testing.assert_allclose(saved.iloc[:, 2:], model.held_out_.iloc[:, 2:], 1e-3)
    expected = [score(LAB["k"], saved["prediction"]) for score in (r2_score, mean_absolute_error)]
    assert numbers(output, "Held out") == pytest.approx(expected, 2e-3)
    assert "input 'T'" in output
    new = LAB.assign(T=T + np.r_[400, [0] * 19])
    new.sample(frac=1, random_state=0).to_excel("new.xlsx", index=False)
    run(*PREDICT, "--inputs=new.xlsx")
    table = pd.read_csv("out.csv")
    np.testing.assert_allclose(table["prediction"], model.predict(X, inputs=new), 1e-3)
    np.testing.assert_allclose(
        table[["low", "high"]].T, model.predict_interval(X, inputs=new), 1e-3
    )
    assert table["extrapolated"].tolist() == model.extrapolates(X, inputs=new).tolist()
    assert table["extrapolated"][0]


def test_a_holdout_that_is_asked_for_is_honoured():
    assert "holding out 5 samples" in run_undrawn(*FIT, *QUICK, "--holdout=0.25")


def test_score_takes_one_of_several_targets_and_inputs_from_either_table():
    run_undrawn(*FIT, "--column=cold", *QUICK)
    predicted = load_model("k.model").predict(X, inputs=LAB)[:, 1]
    LAB[["name", "cold"]].to_csv("bare.csv", index=False)
    for tables in ["--targets=lab.csv"], ["--targets=bare.csv", "--inputs=lab.csv"]:
        output = run("score", "k.model", "scans", "--column=cold", *tables)
        assert output.count("Score") == 1
        assert numbers(output, "Score")[0] == pytest.approx(r2_score(K, predicted), abs=1e-3)
    with pytest.raises(SystemExit, match="no column 'T'"):
        run("score", "k.model", "scans", "--column=cold", "--targets=bare.csv")


def test_a_map_takes_one_row_of_inputs_for_its_scan():
    run_undrawn(*FIT, *QUICK)
    tifffile.imwrite("wide.tif", 255 * np.hstack([X[0], X[6]]))
    Path("hot.csv").write_text("T\n500\n")
    run("predict", "k.model", "wide.tif", "--tile=16,18", "--inputs=hot.csv", "-o", "map.tif")
    expected = load_model("k.model").predict([X[0], X[6]], inputs={"T": 500})
    np.testing.assert_allclose(tifffile.imread("map.tif").ravel(), expected, 1e-5)


def test_inputs_may_come_from_a_master_table_or_be_one_for_all():
    run_undrawn(*FIT, *QUICK)
    model = load_model("k.model")
    Path("hot.csv").write_text("T\n500\n")
    for source, options, rows, inputs in [
        ("scans", ["--inputs=hot.csv"], slice(None), {"T": 500}),
        ("scans/s1?.tif", ["--inputs=lab.csv"], slice(10, 20), LAB[10:]),
        ("scans/s1.tif", ["--inputs=lab.csv"], slice(1, 2), LAB[1:2]),
        ("scans/s6.tif", ["--inputs=lab.csv", "--tile=16,18"], slice(6, 7), LAB[6:7]),
    ]:
        run("predict", "k.model", source, *options, "-o", "out.csv")
        expected = model.predict(X[rows], inputs=inputs)
        np.testing.assert_allclose(pd.read_csv("out.csv")["prediction"], expected, 1e-5)


def test_inputs_pair_with_names_that_are_partly_numbers_and_with_the_scans_of_tiles():
    run_undrawn(*FIT, *QUICK)
    Path("new").mkdir()
    x, names, heats = [X[0], X[6], X[12]], ["101", "102", "102b"], [350, 450, 550]
    for name, one in zip(names, x, strict=True):
        tifffile.imwrite(f"new/{name}.tif", 255 * np.hstack([one, one]))
    # Six rows, as there are six tiles.
    table = {"file": [*names, "a", "b", "c"], "T": 2 * heats, "by": "lab@example.org"}
    pd.DataFrame(table)[::-1].to_csv("new.csv", index=False)
    model, command = load_model("k.model"), ["predict", "k.model", "new", "--inputs=new.csv"]
    wide = model.predict([np.hstack([one, one]) for one in x], inputs={"T": heats})
    tiled = model.predict(x, inputs={"T": heats}).repeat(2)
    for options, expected in ([], wide), (["--tile=16,18"], tiled):
        run(*command, *options, "-o", "out.csv")
        np.testing.assert_allclose(pd.read_csv("out.csv")["prediction"], expected, 1e-5)


def test_a_missing_input_is_an_error():
    run_undrawn(*FIT, *QUICK)
    LAB.assign(T=LAB["T"].where(LAB.index != 3)).to_csv("lab.csv", index=False)
    for command in FIT, [*FIT, "--labelled-only"], [*PREDICT, "--inputs=lab.csv"]:
        with pytest.raises(SystemExit, match=r"no 'T' for s3\.tif"):
            run(*command)
    with pytest.raises(SystemExit, match=r"'T'\. Give --inputs"):
        run(*PREDICT)
    with pytest.raises(SystemExit, match="name 'K' twice"):
        run(*FIT, "--input=K")
    with pytest.raises(SystemExit, match="would overwrite"):
        run(*PREDICT, "--inputs=lab.csv", "-o", "lab.csv", "--force")


def test_the_page_has_every_warning_and_the_command_and_keeps_names_as_they_are():
    table = LAB.assign(
        k=LAB["k"] * np.where(LAB.index == 4, 10, 1), cold=LAB["cold"].where(LAB.index != 9)
    )
    table.rename(columns={"k": "`E` or `tile`"}).to_csv("lab.csv", index=False)
    options = ["--column=`E` or `tile`", "--column=cold", "--labelled-only", "--html=k.html"]
    with pytest.warns(UserWarning, match="lack some|Check that value") as warned:
        output = run_undrawn(*FIT[:3], *FIT[4:], *options, "--features=response", "--regressor=gp")
    page = html.unescape(Path("k.html").read_text())
    assert "for s4.tif (lab.csv, line 6)" in page
    assert [str(one.message) in page for one in warned] == [True, True]
    assert "Targets   '`E` or `tile`'" in output
    assert "mkscale fit scans --targets=lab.csv" in page


def test_a_table_of_the_users_is_not_replaced_by_the_held_out_predictions():
    Path("k-held-out.csv").write_text("mine\n")
    with pytest.raises(SystemExit, match=r"k-held-out\.csv exists"):
        run(*FIT)


def test_specimens_of_different_sizes_are_labelled_each_as_if_alone():
    output = run("label", "scans", "--property=conductivity", "--conductivity=1,30", "-o", "k.csv")
    assert "20 samples of 16×17 to 18×18" in output
    np.testing.assert_allclose(pd.read_csv("k.csv")["k11"], K, 1e-3)
    assert "16×17 to 18×18" in run("info", "scans")
    run_undrawn(
        "fit", "scans", "--targets=k.csv", "--column=k11", "-ok.model", "--cutoff=3", "--degree=1"
    )
    run(*PREDICT)
    expected = PropertyModel(3, 1, cutoff=3).fit(X, K).predict(X)
    np.testing.assert_allclose(pd.read_csv("out.csv")["prediction"], expected, atol=0.01)


def test_a_model_that_needs_one_grid_refuses_several():
    with pytest.raises(SystemExit, match="need a --cutoff"):
        run(*FIT, "--degree=1")
    PropertyModel(1, 1).fit(X[::6], K[::6], phases=[0, 255]).save("k.model")
    with pytest.raises(SystemExit, match="fitted on the grid 16,18"):
        run(*PREDICT)
    tifffile.imwrite("scans/s20.tif", np.zeros((5, 6, 7), np.uint8))
    with pytest.raises(SystemExit, match="has the grid 5,6,7"):
        run("info", "scans")


@pytest.mark.parametrize(("phase", "order"), [(0, "0,255"), (1, "0,255"), (1, "255,0")])
def test_a_model_of_the_tortuosity_gives_inf_where_no_path_crosses(phase, order):
    run("label", "scans", "--property=tortuosity", f"--phase={phase}", "-o", "tau.csv")
    with pytest.warns(UserWarning, match="no path crosses"):
        run_undrawn(
            "fit",
            "scans",
            "--targets=tau.csv",
            "--column=tau2",
            "-ok.model",
            f"--phases={order}",
            *QUICK,
        )
    run(*PREDICT)
    blocked = [np.isinf(tortuosity(one[None], phase=phase, axis=1)[0]) for one in X]
    assert any(blocked)
    assert np.isinf(pd.read_csv("out.csv")["prediction"]).tolist() == blocked


@pytest.mark.parametrize(("files", "expected"), [(1, "layers along x"), (3, "whole files")])
def test_tiles_are_held_out_together_by_default(files, expected):
    tiles = synthesize(24, shape=(12, 12)).reshape(files, 2, -1, 12, 12)
    Path("large").mkdir()
    for number, scan in enumerate(tiles):
        tifffile.imwrite(f"large/{number}.tif", np.block([[*row] for row in scan]))
    pd.DataFrame({"k": tiles.mean(axis=(3, 4)).ravel()}).to_csv("k.csv")
    assert expected in run_undrawn(
        "fit", "large", "--tile=12,12", "--targets=k.csv", "--column=k", "-ok.model", *QUICK
    )
    groups = read_structures("large", tile=(12, 12)).groups
    assert np.bincount(groups).tolist() == ([2] * 12 if files == 1 else [8] * 3)


@pytest.mark.parametrize("widths", [[40], [8] * 5, [38, 1, 1]])
def test_the_command_and_python_hold_out_the_same_tiles_even_of_uneven_files(widths):
    tiles = synthesize(120, shape=(10, 10), family="mixed")
    Path("large").mkdir()
    for number, part in enumerate(np.split(tiles.reshape(40, 30, 10), np.cumsum(widths)[:-1])):
        tifffile.imwrite(f"large/{number}.tif", np.hstack(part))
    scan = read_structures("large", tile=(10, 10))
    y = effective_conductivity(scan.x, conductivity=[1, 9]).compute()
    pd.DataFrame({"sample": scan.names, "k": y}).to_csv("k.csv")
    run_undrawn("fit", "large", "--tile=10,10", "--targets=k.csv", "--column=k", "-ok.model")
    expected, found = (
        PropertyModel().fit(scan.x, y, groups=scan.groups).held_out_,
        pd.read_csv("k-held-out.csv"),
    )
    assert found["sample"].tolist() == [scan.names[row] for row in expected["sample"]]
    assert len(found) == 24
    np.testing.assert_allclose(found["prediction"], expected["prediction"], 1e-3)


def test_a_name_that_is_no_utf_8_is_spelled_out():
    Path("scans/s0.tif").rename(os.fsdecode(b"scans/s0 \xe9.tif"))
    run(*FIT, *QUICK, "--html=k.html")
    assert pd.read_csv("k-held-out.csv")["sample"][0] == r"s0 \udce9.tif"
