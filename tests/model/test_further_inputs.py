"""Numbers beside the structure, such as a temperature; and structures of different sizes."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import PolynomialFeatures

from mkscale import (
    PropertyModel,
    effective_conductivity,
    effective_stiffness,
    load_model,
    synthesize,
    tortuosity,
    two_point,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*no better than")

X = synthesize(200, shape=(16, 15), family="mixed")
K = effective_conductivity(X, conductivity=[1, 9])
TABLE = pd.DataFrame(
    np.random.default_rng(0).uniform(1, 2, (200, 2)) * [300, 1e9], columns=["T", "p"]
)
Y = K * TABLE["T"].to_numpy() / 300
BEST = {"features": "response", "regressor": "gp"}


@pytest.fixture(scope="module")
def fitted():
    return PropertyModel(**BEST).fit(X[:80], Y[:80], inputs=TABLE[:80])


def test_a_polynomial_takes_inputs_as_it_takes_scores():
    scores = PCA(2).fit(statistics := two_point(X).reshape(200, -1)[:100]).transform(statistics)
    terms = PolynomialFeatures(2).fit_transform(np.c_[scores, TABLE[:100] / [300, 1e9]])
    expected = LinearRegression().fit(terms, Y[:100]).predict(terms)
    model = PropertyModel(2, 2).fit(X[:100], Y[:100], inputs=TABLE[:100])
    np.testing.assert_allclose(model.predict(X[:100], inputs=TABLE[:100]), expected, 1e-3)


@pytest.mark.parametrize("settings", [{}, {"features": "response", "degree": 2}])
def test_an_input_is_used_whatever_its_unit(settings):
    model = PropertyModel(**settings).fit(X[:100], Y[:100], inputs=TABLE[:100])
    assert model.score(X[100:], Y[100:], inputs=TABLE[100:]) > 0.95


def test_inputs_are_saved_and_go_by_name_or_order_for_any_chunks(fitted, tmp_path):
    fitted.save(tmp_path / "k.model")
    expected, loaded = fitted.predict(X, inputs=TABLE), load_model(tmp_path / "k.model")
    lazy = da.from_array(X, chunks=((7, 100, 93), -1, -1))
    for inputs in TABLE[["p", "T"]].assign(name="a"), TABLE.to_numpy(), TABLE.to_dict("list"):
        np.testing.assert_allclose(loaded.predict(lazy, inputs=inputs).compute(), expected, 1e-6)
    same = fitted.predict(X[:2], inputs={"T": TABLE["T"][1], "p": TABLE["p"][1]})
    assert same[1] == pytest.approx(expected[1])


def test_an_input_beyond_its_range_is_extrapolated(fitted):
    assert not fitted.extrapolates(X[:80], inputs=TABLE[:80]).any()
    hot = TABLE[:3].assign(p=TABLE["p"][:3] * [1, 3, 1])
    assert fitted.extrapolates(X[:3], inputs=hot).tolist() == [False, True, False]


def test_the_baseline_has_the_inputs_too():
    y = X.mean(axis=(1, 2)) + TABLE["T"] / 300
    (scores,) = PropertyModel(1, 1).fit(X, y, inputs=TABLE["T"]).training_["scores"]
    assert scores["cross_validated_baseline"]["mae"] < 1e-9
    assert scores["standing"] == "no better"


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (None, "needs each sample's 'T' and 'p'"),
        (TABLE[["T"]], "needs each sample's 'p'"),
        (TABLE["T"].to_numpy(), "needs each sample's"),
        (TABLE[:5], "each of the 200"),
        (TABLE.assign(p="high"), "'p' must hold numbers"),
        (TABLE.assign(p=TABLE["p"].where(TABLE.index != 4)), "'p' is nan for sample 4"),
    ],
)
def test_a_missing_input_is_refused(fitted, inputs, message):
    for use in fitted.predict, fitted.predict_interval, fitted.extrapolates:
        with pytest.raises(ValueError, match=message):
            use(X, inputs=inputs)


def test_an_input_that_cannot_be_used_is_refused():
    with pytest.raises(ValueError, match="'T' is 20 for every sample"):
        PropertyModel().fit(X, Y, inputs={"T": 20})
    with pytest.raises(ValueError, match="fitted without `inputs`"):
        PropertyModel(1, 1).fit(X, Y).predict(X, inputs=TABLE)


def test_one_model_serves_a_contrast_that_it_has_not_seen():
    x, moduli = synthesize(300, shape=(16, 16)), np.repeat([2, 5, 12, 40, 100, 20], 50)
    parts = zip(np.split(x, 6), moduli[::50], strict=True)
    y = np.concatenate(
        [effective_stiffness(one, young=[1, e], poisson=[0.3] * 2) for one, e in parts]
    )
    model = PropertyModel(**BEST).fit(x[:250], y[:250], inputs={"E": moduli[:250]})
    assert abs(model.predict(x[250:], inputs={"E": 20}) - y[250:]).mean() < 0.04 * y[250:].mean()


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    "settings", [{"features": "response", "degree": 1}, {"cutoff": 3, "degree": 2}]
)
def test_sizes_may_differ_since_a_repeated_sample_has_the_same_features(settings, lazy):
    x = [np.tile(one, (1 + n % 2, 1 + n % 3)) for n, one in enumerate(X[:40])]
    x, given = list(map(da.from_array, x)) if lazy else x, {"inputs": TABLE[:40]}
    expected = PropertyModel(**settings).fit(X[:40], Y[:40], **given).predict(X[:40], **given)
    found = PropertyModel(**settings).fit(x, Y[:40], **given).predict(x, **given)
    np.testing.assert_allclose(found, expected, 2e-3)


def test_what_needs_a_common_grid_refuses_several():
    x = [X[0], X[1, :9], X[2], X[3]]
    with pytest.raises(ValueError, match="need a `cutoff`"):
        PropertyModel(1, 1).fit(x, Y[:4])
    with pytest.raises(ValueError, match="largest cutoff is 4"):
        PropertyModel(1, 1, cutoff=5).fit(x, Y[:4])
    with pytest.raises(ValueError, match="Pass each alone"):
        effective_conductivity(x, conductivity=[1, 2])


def test_a_tortuosity_is_infinite_where_no_path_crosses():
    tau = tortuosity(X, phase=0, axis=1)
    with pytest.raises(ValueError, match="give `tortuosity`"):
        PropertyModel(**BEST).fit(X, tau)
    model = PropertyModel(**BEST).fit(X[tau < np.inf], tau[tau < np.inf], tortuosity=(0, 1))
    for values in model.predict(X), *model.predict_interval(X):
        np.testing.assert_array_equal(np.isinf(values), np.isinf(tau))
