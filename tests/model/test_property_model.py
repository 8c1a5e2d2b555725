import numpy as np
import pytest

from mkscale import PropertyModel, effective_conductivity, synthesize


@pytest.fixture(scope="module")
def labelled():
    x = synthesize(260, shape=(16, 15))
    return x, effective_conductivity(x, conductivity=[1, 9])


@pytest.mark.parametrize("unit", [1e-3, 1e9])
def test_the_targets_unit_does_not_matter(labelled, unit):
    x, y = labelled
    r2 = [
        PropertyModel(3, 4).fit(x[:200], factor * y[:200]).score(x[200:], factor * y[200:])
        for factor in (1, unit)
    ]
    assert r2[1] == pytest.approx(r2[0], abs=1e-9)


def test_warns_of_more_terms_than_samples():
    x = synthesize(400, shape=(12, 12))
    with pytest.warns(UserWarning, match="1001 terms.*400 samples"):
        model = PropertyModel(10, 4).fit(x, x.mean(axis=(1, 2)))
    assert np.isfinite(model.predict(x)).all()


@pytest.mark.parametrize(
    ("y", "message"),
    [(np.ones(39), "each of the 40"), ([1] * 39 + [np.nan], r"y\[39\]"), (["a"] * 40, "numbers")],
)
def test_refuses_wrong_targets(labelled, y, message):
    with pytest.raises(ValueError, match=message):
        PropertyModel(3, 4).fit(labelled[0][:40], y)


def test_reproduces_exact_results_on_real_data(plates_file):
    with np.load(plates_file) as data:
        x, y = data["x_data"], data["y_data"]
    model = PropertyModel(3, 4).fit(x[:400], y[:400])
    np.testing.assert_allclose(model.pca_.singular_values_, [170.3420, 6.136829, 3.590548], 1e-6)
    assert model.score(x[400:], y[400:]) == pytest.approx(0.97839, abs=1e-5)
