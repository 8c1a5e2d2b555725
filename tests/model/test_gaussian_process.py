import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

from mkscale.model.gaussian_process import Covariance, GaussianProcess, misfit
from mkscale.model.regression import Warp
from mkscale.model.spec import ModelSpec

pytestmark = pytest.mark.filterwarnings("error")


def fit(inputs, y):
    return GaussianProcess.fit(inputs, y, ModelSpec(regressor="gp"))


def truth(inputs):
    """The last two inputs have no say."""
    return np.sin(2 * inputs[:, 0]) + inputs[:, 1] ** 2 - 1


def drawn(count, noise=0.05, seed=0):
    rng = np.random.default_rng(seed)
    inputs = rng.uniform(-1.5, 1.5, (count, 4))
    return inputs, truth(inputs) + noise * rng.normal(size=count)


def test_it_predicts_as_scikit_learn_does_with_the_same_kernel():
    (inputs, y), new = drawn(80), 1.2 * drawn(30, seed=1)[0]
    ours = fit(inputs, y)
    standard, new_standard = ((values - inputs.mean(0)) / inputs.std(0) for values in (inputs, new))
    kernel, noise = Matern(ours.covariance.lengths, nu=2.5), ours.covariance.noise_at
    theirs = GaussianProcessRegressor(kernel, alpha=noise(standard), optimizer=None)
    mean, deviation = theirs.fit(standard, y - y.mean()).predict(new_standard, return_std=True)
    np.testing.assert_allclose(ours(new), mean + y.mean(), atol=1e-6)
    expected = ours.amplitude * np.sqrt(deviation**2 + noise(new_standard))
    np.testing.assert_allclose(ours.deviation(new), expected, 1e-4)


def test_the_likelihood_is_the_normal_density_and_has_its_gradient():
    inputs, y = drawn(30)
    y = np.exp(y)

    def unpacked(parameters):
        return Covariance(np.exp(parameters[:4]), parameters[4:9]), Warp(
            np.exp(parameters[9]), knee=y.max()
        )

    def by_scipy(parameters):
        covariance, warp = unpacked(parameters)
        matrix = Matern(covariance.lengths, nu=2.5)(inputs) + np.diag(covariance.noise_at(inputs))
        centred = warp(y) - warp(y).mean()
        amplitude = centred @ np.linalg.solve(matrix, centred) / len(y)
        density = multivariate_normal(cov=amplitude * matrix).logpdf(centred) - warp(y).sum()
        return -density - len(y) / 2 * np.log(2 * np.pi * np.e)

    point = np.random.default_rng(0).normal(size=10) / 2 - 3 * (np.arange(10) == 4)
    value, gradient = misfit(*unpacked(point), inputs, y)
    assert value == pytest.approx(by_scipy(point))
    np.testing.assert_allclose(gradient, approx_fprime(point, by_scipy, 1e-7), atol=1e-4)


def test_it_finds_the_inputs_that_matter_and_where_the_noise_is():
    inputs, y = drawn(300, noise=0)
    y += 0.05 * np.exp(inputs[:, 2]) * np.random.default_rng(5).normal(size=300)
    fitted, new = fit(inputs, y), drawn(200, seed=1)[0]
    assert fitted.covariance.lengths[2:].min() > 5 * fitted.covariance.lengths[:2].max()
    assert abs(fitted(new) - truth(new)).mean() < 0.02
    ratios = fitted.deviation(new) / (0.05 * np.exp(new[:, 2]))
    assert 0.7 < np.quantile(ratios, 0.1) < np.quantile(ratios, 0.9) < 1.6


def test_a_sparse_fit_learns_from_all_samples(monkeypatch):
    monkeypatch.setattr("mkscale.model.gaussian_process.MOST_ANCHORS", 100)
    (inputs, y), new = drawn(6000, noise=0.3), drawn(300, seed=1)[0]
    order = np.argsort(inputs[:, 0])  # Its anchors must not be the first few.
    sparse = fit(inputs[order], y[order])
    few = fit(inputs[:100], y[:100])
    assert len(sparse.anchors) == 100
    errors = [abs(fitted(new) - truth(new)).mean() for fitted in (sparse, few)]
    assert errors[0] < min(0.025, errors[1] / 3)


@pytest.mark.parametrize("unit", [1e-15, 1e12])
def test_positive_targets_stay_positive_in_any_unit(unit):
    (inputs, y), new = drawn(100), 3 * drawn(200, seed=1)[0]
    steep = np.maximum(y, 0) + 1e-4
    plain, scaled = (fit(inputs, k * steep).predict(new) for k in (1, unit))
    assert scaled.min() > 0
    np.testing.assert_allclose(scaled / unit, plain, 0.05, 0.01)


def test_zeros_do_not_turn_the_other_targets_into_noise():
    (inputs, y), new = drawn(200, noise=0), drawn(200, seed=1)[0]
    found = fit(inputs, np.maximum(y, 0)).predict(new)
    assert found.min() == 0
    assert abs(found - np.maximum(truth(new), 0)).mean() < 0.03


@pytest.mark.parametrize("value", [0, -2, 3])
def test_equal_targets_and_equal_inputs_give_that_target(value):
    inputs = drawn(20)[0]
    for fitted_on in inputs, np.ones_like(inputs), inputs[:1]:
        fitted = fit(fitted_on, np.full(len(fitted_on), float(value)))
        np.testing.assert_allclose(fitted.predict(inputs), value, atol=1e-9)
