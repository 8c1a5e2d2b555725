import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

from commands import run
from mkscale import PropertyModel, effective_conductivity, load_model, synthesize
from oracles import random_structures

pytestmark = [
    pytest.mark.usefixtures("folder"),
    pytest.mark.filterwarnings("ignore:The model is no better"),
]

X = random_structures(40, (7, 8), phases=3)
Y = (X == 1).mean(axis=(1, 2)) ** 2
TWO = np.column_stack([Y, effective_conductivity(X, conductivity=[1, 2, 5]) - 2])


@pytest.fixture(scope="module")
def fitted():
    return PropertyModel(2, 2).fit(X, Y)


@pytest.fixture
def saved(fitted):
    fitted.save("model")
    return Path("model")


@pytest.mark.parametrize(
    "options", [{}, {"correlations": ((0, 1), (2, 2))}, {"cutoff": np.int64(2), "periodic": False}]
)
def test_a_loaded_model_is_the_same_model(options):
    model = PropertyModel(2, 3, **options).fit(X, Y, phases=[0, 85, 170.5])
    model.save("a.model")
    loaded = load_model("a.model")
    assert loaded.get_params() == model.get_params()
    assert (loaded.phases_, loaded.training_["samples"]) == ([0, 85, 170.5], 40)
    assert set(vars(loaded.pca_)) == set(vars(model.pca_))
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    np.testing.assert_array_equal(loaded.pca_.components_, model.pca_.components_)
    np.testing.assert_array_equal(clone(loaded).fit(X, Y).predict(X), model.predict(X))


def test_a_file_of_format_1_still_predicts():
    """It holds PropertyModel(2, 2) fitted on X and Y, so a refit is the answer."""
    stored = load_model(Path(__file__).with_name("format-1.model"))
    np.testing.assert_allclose(stored.predict(X), PropertyModel(2, 2).fit(X, Y).predict(X), 1e-3)


def test_a_file_of_format_1_has_no_intervals_even_if_it_is_saved_again():
    (stored := load_model(Path(__file__).with_name("format-1.model"))).save("again.model")
    np.testing.assert_array_equal(load_model("again.model").predict(X), stored.predict(X))
    with pytest.raises(ValueError, match="Fit it again"):
        load_model("again.model").predict_interval(X)


@pytest.mark.parametrize("features", ["two_point", "response"])
@pytest.mark.parametrize("design", [{"regressor": "gp"}, {"degree": 2, "logarithm": True}])
def test_every_design_is_saved_whole_and_without_pickles(features, design):
    model = PropertyModel(features=features, **design).fit(X, TWO, spacing=(1, 2))
    model.save("a.model")
    with np.load("a.model", allow_pickle=False) as file:
        assert all(array.dtype.kind in "fu" for array in file.values())
    loaded, new = load_model("a.model"), random_structures(5, (7, 8), phases=3, seed=1)
    assert (loaded.get_params(), loaded.training_) == (model.get_params(), model.training_)
    np.testing.assert_array_equal(loaded.predict(new), model.predict(new))
    np.testing.assert_array_equal(loaded.predict_interval(new), model.predict_interval(new))


def test_a_file_of_format_2_still_predicts():
    """It holds a Gaussian process in response features, fitted on X and TWO."""
    stored, new = load_model(Path(__file__).with_name("format-2.model")), np.tile(X, (1, 2, 1))
    np.testing.assert_allclose(stored.predict(new), TWO, atol=2e-3)
    low, high = stored.predict_interval(new)
    assert ((low < TWO) & (high > TWO)).all()


def test_a_file_of_format_2_stays_periodic_on_scans():
    stored = load_model(Path(__file__).with_name("format-2.model"))
    cut = 2 * (np.indices((1, 20, 20))[1] > np.indices((1, 20, 20))[2])
    assert stored.boundary_ == clone(stored).boundary == "periodic"
    np.testing.assert_allclose(stored.predict(cut), stored.predict(np.roll(cut, 7, 1)), 1e-4)


def test_a_model_keeps_the_boundary_that_its_training_samples_chose():
    x = synthesize(40, shape=(36, 36))[:, :12, :12]
    y = effective_conductivity(x, conductivity=[1, 20])
    (model := PropertyModel(features="response", regressor="gp").fit(x, y)).save("a.model")
    loaded, periodic = load_model("a.model"), synthesize(20, shape=(12, 12))
    assert model.boundary_ == loaded.boundary_ == "faces"
    errors = {
        boundary: loaded.predict(periodic)
        - effective_conductivity(periodic, conductivity=[1, 20], boundary=boundary)
        for boundary in ("faces", "periodic")
    }
    assert abs(errors["faces"]).mean() < abs(errors["periodic"]).mean() / 2


def rewrite(path, header=None, **changes):
    with np.load(path, allow_pickle=False) as file:
        arrays = dict(file)
    text = json.dumps(json.loads(arrays["header"].tobytes()) | (header or {}))
    with path.open("wb") as file:
        np.savez(file, **arrays | changes | {"header": np.frombuffer(text.encode(), np.uint8)})


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda path: rewrite(path, {"format_version": 4}), "version 4.*Upgrade"),
        (lambda path: rewrite(path, {"format": "other"}), "not an mkscale model"),
        (lambda path: rewrite(path, coefficients=np.zeros(3)), "coefficients does not fit"),
        (lambda path: rewrite(path, {"target_shape": [2]}), "targets do not fit"),
        (lambda path: rewrite(path, {"training": {"scores": [1]}}), "damaged"),
        (lambda path: rewrite(path, scale=np.zeros(2)), "scale does not fit"),
        (lambda path: rewrite(path, scale=np.array([{}, {}])), "allow_pickle"),
        (lambda path: path.write_bytes(path.read_bytes()[:3000]), "damaged"),
        (lambda path: path.write_bytes(b""), "not an mkscale model"),
        (Path.unlink, "cannot be read"),
    ],
)
def test_a_wrong_file_is_explained(saved, harm, message):
    harm(saved)
    with pytest.raises(ValueError, match=message):
        load_model(saved)


def replace_array(path, content, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression, compresslevel=1) as archive:
        for name, own in members.items():
            archive.writestr(name, content(own) if name == "scale.npy" else own)


@pytest.mark.parametrize("shape", [b"(999999999999,), }", b"(1,), }", b"(2,,,, }", b"(2,), '''"])
def test_a_damaged_header_of_an_array(saved, shape):
    replace_array(saved, lambda own: own.replace(b"(2,), }".ljust(20), shape.ljust(20)))
    with pytest.raises(SystemExit, match="damaged"):
        run("info", str(saved))


def test_a_model_may_be_compressed_but_only_up_to_a_limit(saved):
    expected = load_model(saved).predict(X)
    replace_array(saved, bytes, zipfile.ZIP_DEFLATED)
    np.testing.assert_array_equal(load_model(saved).predict(X), expected)
    np.save(large := io.BytesIO(), np.zeros(65 * 2**17))
    replace_array(saved, lambda _: large.getvalue(), zipfile.ZIP_DEFLATED)
    with pytest.raises(ValueError, match="65 MiB, but the limit"):
        load_model(saved)


def test_an_unknown_phase_is_refused(saved):
    with pytest.raises(ValueError, match="index 170, but the model knows only 0 to 2"):
        load_model(saved).predict(85 * X)
