"""What `mkscale label` writes, and what `mkscale fit` makes of it."""

import json
import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile

from commands import run
from mkscale import conductivity_tensor, load_model, stiffness_tensor, synthesize
from mkscale.io.options import ReadOptions
from mkscale.io.source import open_source, read_source
from mkscale.io.targets import Samples, read_targets
from mkscale.physics.properties import STIFFNESS
from oracles import finite_element_stiffness

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.filterwarnings("error::UserWarning")]

X = synthesize(8, shape=(7, 9))
HEAT = ["--property=conductivity", "--conductivity=1,9"]
ELASTIC = ["--property=stiffness", "--young=2,30"]
PORES = ["--property=tortuosity", "--phase=0"]


def label(*options, x=X, source="x.npy"):
    if source == "x.npy":
        np.save(source, x)
        options = *options, "--shape", ",".join(map(str, x.shape[1:]))
    printed = run("label", source, "-o", "out.csv", *options)
    return pd.read_csv("out.csv"), printed


def test_youngs_modulus_is_printed_beside_the_stiffness():
    solid = np.zeros((1, 4, 4, 4), np.uint8)
    solid[0, :2] = 1
    options = "--property=stiffness", "--young=70,70"
    printed = label(*options, x=solid)[1]
    assert float(re.search(r"E3 +Young's modulus along x: (\S+)", printed)[1]) == pytest.approx(70)
    assert "leave out --axis" in label(*options, "--axis=0", "--force", x=solid)[1]


@pytest.mark.parametrize("grid", [(7, 9), (5, 7, 5)])
def test_stiffness_has_the_tensor_its_constants_and_bounds_around_them(grid):
    x = synthesize(2, shape=grid)
    table, printed = label(*ELASTIC, "--poisson=0.2", "--tol=1e-13", x=85 * x)
    assert "Phase 1   stored value 85: E = 30, nu = 0.2" in printed
    tensors = stiffness_tensor(x, young=[2, 30], poisson=[0.2, 0.2], tol=1e-13)
    digits = "126" if len(grid) == 2 else "123456"
    rows, columns = np.triu_indices(len(digits))
    names = [f"C{digits[i]}{digits[j]}" for i, j in zip(rows, columns, strict=True)]
    assert list(table)[: len(names) + 1] == ["sample", *names]
    assert set(STIFFNESS.components(len(grid))) < set(table)
    np.testing.assert_allclose(table[names], tensors[:, rows, columns], atol=1e-6)
    compliance = np.linalg.inv(tensors)
    np.testing.assert_allclose(table["E2"], 1 / compliance[:, 1, 1])
    np.testing.assert_allclose(table["G12"], 1 / compliance[:, -1, -1])
    np.testing.assert_allclose(table["nu21"], -compliance[:, 0, 1] / compliance[:, 1, 1])
    np.testing.assert_allclose(table["fraction1"], x.reshape(2, -1).mean(axis=1))
    for name in ("bulk", "shear"):
        order = [name + end for end in ("_reuss", "_hs_lower", "", "_hs_upper", "_voigt")]
        assert (np.diff(table[order]) > 0).all()


@pytest.mark.parametrize("poisson", [0.495, 0.49999])
def test_solid_rubber_has_its_modulus_though_a_void_is_listed(poisson):
    options = "--young=2,0", f"--poisson={poisson}", "--phases=0,1", "--tol=1e-2"
    table, _ = label(ELASTIC[0], *options, x=np.zeros((1, 3, 4, 5), "u1"))
    np.testing.assert_allclose(table.loc[0, ["E1", "E3", "nu12"]].tolist(), [2, 2, poisson], 1e-2)


@pytest.mark.parametrize("grid", [(9, 11), (5, 5, 5)])
@pytest.mark.parametrize(
    ("young", "poisson", "tol"),
    [
        ([2, 20], [0.3, 0.3], 1e-4),
        ([2, 20], [0.4999, 0.4999], 1e-4),
        ([2, 20], [0.49999, 0.49999], 1e-2),
        ([1, 100], [0.499, 0.2], 1e-3),
        ([1, 300], [0.45, 0.2], 1e-3),
        ([2, 20], [-0.99, -0.99], 1e-3),
        ([2, 0], [0.495, 0.3], 1e-2),
    ],
)
def test_every_derived_column_meets_tol(grid, young, poisson, tol):
    x, dims = (np.random.default_rng(0).random((2, *grid)) < 0.15).astype("u1"), len(grid)
    constants = {"young": young, "poisson": poisson}
    options = [f"--{name}={values[0]},{values[1]}" for name, values in constants.items()]
    table, _ = label(ELASTIC[0], *options, f"--tol={tol}", x=x)
    for structure, (_, row) in zip(x, table.iterrows(), strict=True):
        exact = finite_element_stiffness(structure, young, poisson)
        compliance = np.linalg.inv(exact)
        moduli = row.filter(regex=r"^[EG]\d").tolist()
        np.testing.assert_allclose(moduli, 1 / compliance.diagonal(), tol)
        assert row["nu12"] == pytest.approx(-compliance[0, 1] / compliance[0, 0], abs=tol)
        bulk, weights = exact[:dims, :dims].mean(), np.where(np.arange(len(exact)) < dims, 1, 2)
        shear = (weights @ exact.diagonal() - dims * bulk) / (dims * (dims + 1) - 2)
        np.testing.assert_allclose([row["bulk"], row["shear"]], [bulk, shear], tol)


def test_a_strain_that_is_free_has_the_modulus_zero():
    stripes = (np.indices((1, 9, 9)).sum(axis=0) % 9 < 4).astype("u1")
    table, _ = label(ELASTIC[0], "--young=2,0", "--poisson=0.45", x=stripes)
    assert table.loc[0, ["E1", "E2", "G12", "converged"]].tolist() == [0, 0, 0, True]
    assert table["C11"][0] > 0.1


def make_old(version, change=lambda results: results):
    """Rewrite the progress file as an earlier release wrote it."""
    with np.load(".out.csv.mkscale") as archive:
        saved = dict(archive)
    header = json.loads(saved["header"].tobytes()) | {"format_version": version}
    del header["settings"]["boundary"]
    saved |= {"header": np.frombuffer(json.dumps(header).encode(), "u1")}
    with Path(".out.csv.mkscale").open("wb") as file:
        np.savez(file, **saved | {"results": change(saved["results"])})


SCAN = synthesize(30, shape=(36, 36))[:, :12, :12]


@pytest.mark.parametrize(
    ("options", "x", "refusal"),
    [
        (HEAT, X, None),
        (PORES, SCAN, None),
        (HEAT, SCAN, r"--boundary periodic, not faces.*give --boundary periodic"),
        ([*HEAT, "--boundary=periodic"], SCAN, None),
        ([*HEAT, "--conductivity=1,100"], X, None),
        ([*HEAT, "--conductivity=1,101"], X, r"earlier mkscale.*another output"),
        ([*ELASTIC, "--young=0,1", "--boundary=periodic"], X, r"earlier mkscale.*--force"),
    ],
)
def test_a_table_of_format_2_is_resumed_only_where_the_values_are_the_same(options, x, refusal):
    label(*options, *([] if options is PORES else ["--boundary=periodic"]), "--samples=3", x=x)
    make_old(2)
    before = {name: Path(name).read_bytes() for name in ("out.csv", ".out.csv.mkscale")}
    if not refusal:
        assert "samples are done already" in label(*options, x=x)[1]
        return
    with pytest.raises(SystemExit, match=refusal):
        label(*options, x=x)
    assert before == {name: Path(name).read_bytes() for name in before}
    assert "done already" not in label(*options, "--force", x=x)[1]


@pytest.mark.parametrize(("x", "boundary"), [(X, "periodic"), (SCAN, "faces")])
def test_it_says_and_records_the_boundary_of_the_whole_source(x, boundary):
    table, printed = label(*HEAT, "--samples=1", x=x)
    assert re.search(rf"Boundary +{boundary}, since", printed)
    assert table["boundary"].tolist() == [boundary]
    table, printed = label(*HEAT, x=x)
    expected = conductivity_tensor(x, conductivity=[1, 9], boundary=boundary)
    np.testing.assert_allclose(table["k22"], expected[:, 1, 1])
    assert re.search(r"k11 +along y: .* ± .*standard deviation", printed)
    assert re.search(r"k22 +along x", printed)


@pytest.mark.parametrize(
    ("labelled", "given", "expected"),
    [
        ("auto", [], "faces"),
        ("periodic", [], "periodic"),
        ("periodic", ["--boundary=faces"], "faces"),
    ],
)
def test_a_fit_takes_the_boundary_of_its_labels(labelled, given, expected):
    label(*HEAT, f"--boundary={labelled}", x=SCAN)
    options = "--shape=12,12", "--features=response", "--regressor=gp", *given
    run("fit", "x.npy", "--targets=out.csv", "--column=k11", *options, "-o", "k.model")
    assert load_model("k.model").boundary_ == expected
    assert f"boundary {expected}" in run("info", "k.model")


@pytest.mark.parametrize("contrast", [4, 30, 100, 10_000])
def test_the_grids_error_covers_that_of_a_checkerboard(contrast):
    board = (np.indices((1, 64, 64)) // 32).sum(axis=0) % 2
    table, printed = label(*HEAT, f"--conductivity=1,{contrast}", x=board)
    error = 100 * abs(table["k11"][0] / contrast**0.5 - 1)  # Dykhne's value is exact.
    said = re.search(r"Grid error +(?:roughly ([\d.]+) %|100 % or more)", printed)[1]
    assert error <= float(said) <= 2 * error + 0.2 if contrast <= 100 else said is None


def test_the_grids_error_comes_from_a_crop_that_holds_the_scarce_phase():
    x = np.ones((1, 64, 40, 40), np.uint8)
    x[:, 5], x[:, 5, 4::8, 4::8] = 0, 1
    table, printed = label(*HEAT, "--conductivity=0,1", "--axis=0", x=x)
    finer = np.kron(x[..., :8, :8], np.ones((1, 4, 4, 4), bool))
    error = 100 * (table["k11"][0] / conductivity_tensor(finer, conductivity=[0, 1])[0, 0, 0] - 1)
    said = re.search(r"Grid error roughly ([\d.]+) %.* k11 .*1 crop of 24×24×24", printed)[1]
    assert 3 < error < float(said) < 4 * error


def test_a_sample_that_nothing_crosses_has_no_known_grid_error():
    _, printed = label(*PORES, "--axis=0", x=(np.indices((1, 9, 9))[1] == 4).astype("u1"))
    assert "Grid error unknown" in printed


def test_a_score_warns_of_labels_under_another_boundary():
    reading = "x.npy", "--shape=12,12", "--targets=out.csv"
    label(*HEAT, x=SCAN)
    run("fit", *reading, "--column=k11", "--features=response", "--regressor=gp", "-o", "k.model")
    label(*HEAT, "--boundary=periodic", "--force", x=SCAN[::-1, ::-1])
    with warnings.catch_warnings(record=True, action="always") as caught:
        run("score", "k.model", *reading)
    assert any("`boundary` periodic" in str(one.message) for one in caught)


def test_labels_of_format_1_are_kept_but_for_those_that_miss_tol():
    x = np.stack([np.zeros_like(X[0]), np.ones_like(X[0])])
    options = ELASTIC[0], "--young=2,20", "--poisson=0.3,0.4999"
    first, _ = label(*options, x=x)
    make_old(1, lambda results: results * [[[1]], [[1.0001]]])
    again, printed = label(*options, x=x)
    assert "1 of 2 samples are done" in printed
    pd.testing.assert_frame_equal(again, first)


def test_axes_limit_the_entries_and_leave_out_what_needs_all():
    layers = np.indices((1, 4, 3, 3))[1] % 2
    table, _ = label(*ELASTIC, "--axis=2", "--axis=0", x=layers)
    solved = [name for name in table if name in STIFFNESS.components(3)]
    assert solved == ["C11", "C13", "C15", "C33", "C35", "C55"]
    assert table["C55"][0] == pytest.approx(2 / (2.6 / 2 + 2.6 / 30), 1e-4)


def test_conductivity_uses_the_files_voxels():
    metadata = {"axes": "YX", "unit": "um"}
    image = X[0].astype(np.uint8)
    tifffile.imwrite("a.tif", image, imagej=True, resolution=(1, 0.25), metadata=metadata)
    table, _ = label(*HEAT, source="a.tif")
    (tensor,) = conductivity_tensor(X[:1], conductivity=[1, 9], spacing=(4, 1))
    expected = [*tensor[0], tensor[1, 1], tensor.trace() / 2]
    np.testing.assert_allclose(table.loc[0, ["k11", "k12", "k22", "k_mean"]].tolist(), expected)


def test_straight_channels_have_the_tortuosity_one_and_fit_explains_the_blocked():
    channels = np.array([np.indices((5, 9))[1] >= width for width in range(1, 9)])
    table, printed = label(*PORES, x=channels)
    np.testing.assert_allclose(table[["tau1", "tau2"]], [[1, np.inf]] * 8, 1e-4)
    np.testing.assert_allclose(table["diffusivity1"], np.arange(1, 9) / 9, 1e-4)
    assert not table["diffusivity2"].any()
    assert "inf in 8 of 8 samples" in printed
    advice = pytest.warns(UserWarning, match="no path crosses.*'diffusivity2' is 0")
    with advice, pytest.raises(SystemExit, match="no value of 'tau2'"):
        run("fit", "x.npy", "--shape=5,9", "--targets=out.csv", "--column=tau2", "-o", "m")


def test_fit_takes_the_table_from_among_the_scans_whatever_their_names():
    Path("scans").mkdir()
    names = ["=1+1", "-5", "@a", 'a,"b"', "é;<&", "7", "x" * 230, os.fsdecode(b"\xff")]
    for name, structure in zip(names, X, strict=True):
        np.save(f"scans/{name}.npy", structure)
    for output in ("scans/k.csv", "scans/again.csv", "scans/k.csv"):
        run("label", "scans", *HEAT, "-o", output, "--fields=scans/fields")
    assert len(list(Path("scans/fields").iterdir())) == 8
    assert "\n'=1+1.npy," in Path("scans/k.csv").read_text()
    source = open_source(Path("scans"), ReadOptions())
    found = read_targets(Path("scans/k.csv"), "k22", Samples.of(source)).values
    order = [names.index(name.removesuffix(".npy")) for name in source.names]
    np.testing.assert_allclose(found, conductivity_tensor(X, conductivity=[1, 9])[order, 1, 1])


@pytest.mark.parametrize("dropped", [0, 3])
def test_a_numbered_stack_stays_paired_when_samples_touch_the_outside(dropped):
    x = X.copy()
    x[dropped, 0], x[1], x[2] = 9, 0, 1
    np.savez("x.npz", x=x, other=X)
    with pytest.warns(UserWarning, match="touch the outside"):
        label(*HEAT, "--key=x", "--shape=7,9", "--outside=9", source="x.npz")
    with pytest.warns(UserWarning, match="touch the outside"):
        source = read_source(Path("x.npz"), ReadOptions("x", (7, 9), outside=9))
    expected = conductivity_tensor(np.delete(x, dropped, 0), conductivity=[1, 9])[:, 0, 0]
    found = read_targets(Path("out.csv"), "k11", Samples.of(source)).values
    np.testing.assert_allclose(found, expected)


def test_several_tile_sizes_give_the_mean_and_spread_of_each():
    image = synthesize(1, shape=(12, 12))
    table, _ = label(*HEAT, "--tile=6,6", "--tile=4,4", x=image)
    for side, row in zip((4, 6), table[table["quantity"] == "k22"].itertuples(), strict=True):
        tiles = image.reshape(-1, side, 12 // side, side).swapaxes(1, 2).reshape(-1, side, side)
        values = conductivity_tensor(tiles, conductivity=[1, 9], boundary="faces")[:, 1, 1]
        expected = side, len(values), values.mean(), values.std(ddof=1)
        assert (row.size, row.samples, row.mean, row.std) == pytest.approx(expected)
        np.testing.assert_allclose(pd.read_csv(f"out-{side}x{side}.csv")["k22"], values)
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(SystemExit, match=r"out\.csv compares tile sizes"):
        run("fit", "x.npy", "--tile=4,4", "--targets=out.csv", "--column=k11", "-o", "k.model")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--property=stiffness"], "--property stiffness needs --young"),
        ([*HEAT, "--poisson=0.3"], "--poisson is for --property stiffness"),
        ([*ELASTIC, "--phase=0"], "--phase is for --property tortuosity"),
        ([*ELASTIC, "--young=1"], "--young lists 1 value, but x.npy has 2 phases: 0, 85"),
        ([*ELASTIC, "--poisson=.1,.2,.3"], "--poisson lists 3 values.*list all in --phases"),
        ([*ELASTIC, "--young=-1,2"], "--young must be positive"),
        ([PORES[0], "--phase=85"], "--phase is 85.*For the stored value 85, give 1"),
        ([PORES[0], "--phase=2"], "numbered 0 to 1. They are stored as 0, 85"),
        (
            [*PORES, "--boundary=periodic"],
            "--boundary must be 'auto' or 'faces' for the tortuosity",
        ),
        ([*HEAT, "--axis=2"], "--axis is 2, but the grid has only the axes 0 to 1"),
        ([*HEAT, "--tol=2"], "--tol must lie between 0 and 1"),
        ([*HEAT, "--phases=0,1"], "holds the value 85"),
        ([*HEAT, "--plot=a.png"], "Give --tile several times"),
        ([*HEAT, "--tile=2,2", "--tile=2,2,2"], "both 2-D and 3-D"),
        ([*HEAT, "-o", "a.xlsx"], "name it a.csv"),
        ([*HEAT, "-o", "a.tsv"], "name it a.csv"),
        ([*HEAT, "-o", "lab.csv"], "lab.csv exists, and is no table of labels"),
        ([*HEAT, "-o", "lab.csv", "--tile=3,3", "--tile=4,4"], "no table of tile sizes"),
        ([*HEAT, "-o", "3.npy.csv", "--tile=3,3", "--tile=4,4"], "is no figure"),
        ([*HEAT, "--fields=x.npy"], "would overwrite x.npy"),
        ([*HEAT, "--fields=lab.csv/a"], "--fields cannot be written in"),
        ([*HEAT, "--fields=."], "3.vti exists"),
        ([*HEAT, "--scheduler=missing.json"], "No Dask scheduler answers"),
        ([*HEAT, "--scheduler=missing.json", "--phases=0,1"], "holds the value 85"),
    ],
)
def test_refuses_before_any_work(options, message):
    own = {"lab.csv", "3.vti", "3.npy.png"}
    for name in own:
        Path(name).write_text("sample,k\n0,1\n")
    with pytest.raises(SystemExit, match=message):
        label(*options, x=85 * X)
    assert {path.name for path in Path().iterdir()} == {"x.npy", *own}
    assert {Path(name).read_text() for name in own} == {"sample,k\n0,1\n"}


def test_the_help_has_each_propertys_constants_and_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "mkscale", "label", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert {"--young", "--poisson", "--conductivity", "--phase"} < set(done.stdout.split())
    loaded = set(done.stderr.split())
    assert "mkscale.physics.properties" in loaded
    assert not {"dask", "llvmlite", "numpy", "pandas", "scipy"} & loaded
