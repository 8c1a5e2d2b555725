"""What a `PropertyModel` promises with any features and any regressor."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import PolynomialFeatures

from mkscale import (
    PropertyModel,
    ResponseFeatures,
    TwoPointPCA,
    conductivity_tensor,
    effective_conductivity,
    read_structures,
    synthesize,
    two_point,
)
from oracles import random_structures

X = synthesize(1200, shape=(16, 17), family="mixed")
TENSORS = conductivity_tensor(X, conductivity=[1, 50])
Y = TENSORS[:, 0, 0]
BEST = {"features": "response", "regressor": "gp"}
DESIGNS = [
    {"n_components": 4, "degree": 2, "cutoff": 3},
    {"n_components": 4, "degree": 2, "logarithm": True},
    {"n_components": 6, "regressor": "gp", "cutoff": 3},
    {"n_components": 4, "degree": 2, "features": "response"},
    BEST,
]


def error(model, x, y):
    return abs(model.predict(x) - y).mean() / abs(y).mean()


@pytest.mark.filterwarnings("ignore:.*are negative")
@pytest.mark.parametrize("design", DESIGNS)
def test_intervals_hold_their_share_of_new_samples(design):
    model = PropertyModel(**design).fit(X[:200], Y[:200])
    predicted, wider = model.predict(X[200:]), (-np.inf, np.inf)
    for level in 0.999, 0.9, 0.5:
        low, high = model.predict_interval(X[200:], level)
        assert (
            (wider[0] <= low) & (low < predicted) & (predicted < high) & (high < wider[1])
        ).all()
        assert np.mean((low <= Y[200:]) & (Y[200:] <= high)) == pytest.approx(level, abs=0.07)
        wider = low, high


def test_intervals_are_not_fooled_by_a_fit_that_passes_through_its_samples():
    noisy = Y + np.random.default_rng(0).normal(size=len(Y))
    with pytest.warns(UserWarning, match="no better than the volume fraction"):
        low, high = PropertyModel(4, 3).fit(X[:60], noisy[:60]).predict_interval(X[200:])
    assert np.mean((low <= noisy[200:]) & (noisy[200:] <= high)) > 0.8


def test_response_features_see_what_two_point_statistics_miss(data_folder):
    x = read_structures(data_folder / "electrode.tiff", tile=(31, 31, 31)).x[::3].compute()
    y = effective_conductivity(x, conductivity=[1, 0, 0])
    best, classic = (PropertyModel(**design).fit(x[:120], y[:120]) for design in (BEST, DESIGNS[0]))
    assert error(best, x[120:], y[120:]) < min(0.02, error(classic, x[120:], y[120:]) / 4)


def test_the_spacing_reaches_the_features():
    y = effective_conductivity(X[:200], conductivity=[1, 50], spacing=(1, 4))
    told, untold = (PropertyModel(**BEST).fit(X[:100], y[:100], spacing=s) for s in ((1, 4), None))
    assert error(told, X[100:200], y[100:]) < error(untold, X[100:200], y[100:]) / 2


def test_a_polynomial_in_response_features_takes_partial_least_squares():
    features = ResponseFeatures().fit_transform(X[:150])
    scores = PLSRegression(3).fit(features[:100], Y[:100]).transform(features)
    terms = PolynomialFeatures(2).fit_transform(scores)
    expected = LinearRegression().fit(terms[:100], Y[:100]).predict(terms[100:])
    model = PropertyModel(3, 2, features="response").fit(X[:100], Y[:100])
    np.testing.assert_allclose(model.predict(X[100:150]), expected, atol=1e-3)


@pytest.mark.filterwarnings("ignore:.*(no better|are negative)")
@pytest.mark.parametrize("design", [DESIGNS[0], BEST])
def test_several_targets_are_each_as_if_alone(design):
    whole = PropertyModel(**design).fit(X[:60], TENSORS[:60])
    lazy = da.from_array(X[60:80], chunks=(7, -1, -1))
    found = np.array(da.compute(whole.predict(lazy), *whole.predict_interval(lazy)))
    assert found.shape == (3, 20, 2, 2)
    for i, j in (0, 1), (1, 1):
        alone = PropertyModel(**design).fit(X[:60], TENSORS[:60, i, j, None])
        expected = [alone.predict(X[60:80]), *alone.predict_interval(X[60:80])]
        np.testing.assert_allclose(found[..., i, j], expected, atol=1e-3)
    table = pd.DataFrame({"k11": Y, "k22": TENSORS[:, 1, 1]})
    named = PropertyModel(**design).fit(X[:60], table[:60])
    assert [scores["name"] for scores in named.training_["scores"]] == ["k11", "k22"]
    np.testing.assert_allclose(named.predict(X[60:80])[:, 1], found[0, :, 1, 1], atol=1e-3)
    assert named.score(X[60:200], table[60:200]) > 0.5


def test_only_the_plain_polynomial_turns_positive_targets_negative_and_it_says_so():
    x = synthesize(400, shape=(16, 17), family="mixed", seed=1, volume_fraction=(0, 1))
    with pytest.warns(UserWarning, match=r"of 400 predictions are negative"):
        assert PropertyModel(3, 1).fit(X[:200], Y[:200]).predict(x).min() < 0
    for design in DESIGNS[1], DESIGNS[2], BEST:
        model = PropertyModel(**design).fit(X[:100], Y[:100])
        assert min(model.predict(x).min(), model.predict_interval(x, 0.99)[0].min()) > 0


@pytest.mark.parametrize("design", [DESIGNS[0], DESIGNS[2], BEST])
def test_a_repeated_sample_has_the_same_prediction(design):
    model = PropertyModel(**design).fit(X[:100], Y[:100])
    larger = np.tile(X[:10], (1, 3, 2))
    np.testing.assert_allclose(model.predict(larger), model.predict(X[:10]), 1e-3)
    np.testing.assert_allclose(model.predict_interval(larger), model.predict_interval(X[:10]), 1e-3)


@pytest.mark.parametrize("periodic", [True, False])
@pytest.mark.parametrize(("fitted", "used"), [((7, 7), (9, 12)), ((9, 12), (7, 7))])
def test_a_pca_with_a_cutoff_projects_the_statistics_of_any_grid(fitted, used, periodic):
    """A window that fills the grid is kept in other coordinates."""
    settings = {"cutoff": 3, "correlations": [(0, 0), (0, 1)], "periodic": periodic}
    pca, x = TwoPointPCA(**settings).fit(random_structures(20, fitted)), random_structures(4, used)
    expected = (two_point(x, **settings).reshape(4, -1) - pca.mean_) @ pca.components_.T
    np.testing.assert_allclose(pca.transform(x), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("design", "grid", "message"),
    [
        ({}, (16, 18), r"fitted on \(16, 17\).*response features"),
        ({"cutoff": 3}, (6, 30), "at least 7 voxels"),
        ({"cutoff": 3}, (8, 8, 8), "2-D samples"),
    ],
)
def test_a_grid_that_the_features_do_not_fit_is_refused(design, grid, message):
    with pytest.raises(ValueError, match=message):
        PropertyModel(2, 1, **design).fit(X[:50], Y[:50]).predict(random_structures(2, grid))


def test_a_model_that_loses_to_the_volume_fraction_warns_whenever_it_is_used(recwarn):
    PropertyModel(**BEST).fit(X[:60], Y[:60]).predict(X[:2])
    assert not recwarn.list
    weak = PropertyModel(1, 0).fit(X[:60], Y[:60])
    for use in weak.predict, weak.predict_interval:
        with pytest.warns(UserWarning, match="no better than the volume fraction"):
            use(X[:2])


@pytest.mark.parametrize(
    ("design", "message"),
    [
        ({"n_components": 12, "degree": 12}, "2704156 terms.*60 samples"),
        ({"features": "responses"}, "features` must be 'two_point' or 'response'"),
        ({"regressor": "GP"}, "regressor` must be 'polynomial' or 'gp'"),
    ],
)
def test_refuses(design, message):
    with pytest.raises(ValueError, match=message):
        PropertyModel(**design).fit(X[:60], Y[:60])


@pytest.mark.filterwarnings("ignore:The model is no better")
@pytest.mark.parametrize("steps", ["many", 20])
def test_an_unused_setting_may_have_any_value(steps):
    with pytest.warns(UserWarning, match="no use for steps"):
        model = PropertyModel(2, 2, steps=steps).fit(X[:60], Y[:60])
    expected = PropertyModel(2, 2).fit(X[:60], Y[:60]).predict(X[:3])
    np.testing.assert_array_equal(model.predict(X[:3]), expected)


@pytest.mark.parametrize("level", [0, 1, 90, "high"])
def test_a_level_is_a_share(level):
    with pytest.raises(ValueError, match=r"such as 0\.9"):
        PropertyModel(**DESIGNS[0]).fit(X[:200], Y[:200]).predict_interval(X[:2], level)


def test_a_setting_that_has_no_effect_is_named():
    with pytest.warns(UserWarning, match="no use for cutoff or degree"):
        PropertyModel(degree=2, cutoff=3, **BEST).fit(X[:10], Y[:10])


def test_copies_of_the_samples_do_not_narrow_the_intervals():
    copies = np.concatenate([X[:80], X[:80], np.roll(X[:80], 3, axis=1)])
    low, high = PropertyModel(**BEST).fit(copies, np.tile(Y[:80], 3)).predict_interval(X[200:])
    assert np.mean((low <= Y[200:]) & (Y[200:] <= high)) > 0.8


def test_a_void_that_barely_conducts_is_as_good_as_none():
    errors = []
    for void in 0, 1e-6:
        y = effective_conductivity(X[:300], conductivity=[1, void])
        model = PropertyModel(**BEST).fit(X[:150], y[:150])
        errors.append(error(model, X[150:300], y[150:]))
        assert model.predict_interval(X[150:300])[1].max() < 2 * y.max()
    assert errors[1] < 1.2 * errors[0]


def test_targets_over_many_decades_keep_their_relative_accuracy():
    y = (Y[:300] / Y.max()) ** 3
    predicted = PropertyModel(**BEST).fit(X[:150], y[:150]).predict(X[150:300])
    assert np.quantile(abs(np.log(predicted / y[150:])), 0.9) < 0.3


def test_response_features_need_varied_samples_and_indices_from_0():
    with pytest.raises(ValueError, match="identical response features"):
        PropertyModel(**BEST).fit([np.roll(X[0], n, 0) for n in range(10)], Y[:10])
    with pytest.warns(UserWarning, match="no phase 0"):
        PropertyModel(**BEST).fit(X[:10] + 1, Y[:10])


@pytest.mark.filterwarnings("ignore:The model is no better")
@pytest.mark.parametrize("y", [[0, 0, 0, 1], [1, 2, -3, 4], [1e-9, 1, 1e9, 1]])
@pytest.mark.parametrize("design", [{"degree": 1, "logarithm": True}, {"regressor": "gp"}])
def test_the_fewest_samples_give_finite_intervals_as_the_plots_need(design, y):
    low, high = PropertyModel(1, **design).fit(X[:4], y).predict_interval(X[:30])
    assert np.isfinite([low, high]).all()
