import dask.array as da
import numpy as np
import pytest
from distributed import get_task_stream
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from mkscale import PropertyModel, effective_stiffness, synthesize
from mkscale.io.store import even_rows
from oracles import dense_pca, fourier_statistics


@pytest.fixture(scope="module")
def labelled():
    x = synthesize(260, shape=(16, 15))
    return x, effective_stiffness(x, young=[2.4, 120], poisson=[0.3, 0.3])


@pytest.fixture(scope="module")
def exact(labelled):
    """Singular values, and predictions for the last 60 samples, from scikit-learn."""
    statistics, y = fourier_statistics(labelled[0]), labelled[1]
    pca, scores = dense_pca(statistics[:200])
    steps = StandardScaler(), PolynomialFeatures(4), StandardScaler(), LinearRegression()
    regression = make_pipeline(*steps).fit(scores, y[:200])
    return pca.singular_values_, regression.predict(pca.transform(statistics[200:]))


def test_equals_dense_pca_and_least_squares(labelled, exact):
    x, y = labelled
    predictions = PropertyModel().fit(x[:200], y[:200]).predict(x[200:])
    np.testing.assert_allclose(predictions, exact[1], atol=1e-4 * np.ptp(y))


@pytest.mark.parametrize("chunks", [1, 7, 48])
def test_the_answer_depends_on_neither_chunks_nor_workers_nor_seed(client, chunks, labelled, exact):
    x, y = labelled
    training = da.from_array(x[:200], chunks=(tuple(even_rows(200, chunks)), -1, -1))
    model = PropertyModel(random_state=chunks).fit(training, da.from_array(y[:200]))
    predictions = model.predict(da.from_array(x[200:], chunks=(25, -1, -1)))
    np.testing.assert_allclose(model.pca_.singular_values_, exact[0], 1e-6)
    np.testing.assert_allclose(predictions.compute(), exact[1], atol=1e-4 * np.ptp(y))


@pytest.mark.parametrize("chunks", [2, 4])
def test_few_chunks_are_predicted_on_all_workers(client, labelled, chunks):
    """Samples that a task reads, unlike ones sent from here, tie it to no worker."""
    model = PropertyModel().fit(*labelled)
    x = da.zeros((chunks, 16, 15), chunks=(1, -1, -1), dtype=np.uint8)
    with get_task_stream(client) as stream:
        model.predict(x).compute()
    busy = {task["worker"] for task in stream.data if "prediction" in str(task["key"])}
    assert busy == set(client.nthreads())


def test_a_workers_error_reaches_the_caller(client):
    with pytest.raises(ValueError, match="threshold"):
        PropertyModel(degree=1).fit(da.full((20, 5, 5), 0.5, chunks=5), np.arange(20))


@pytest.mark.parametrize("unit", [1e-3, 1e9])
def test_the_targets_unit_does_not_matter(labelled, unit):
    x, y = labelled
    r2 = [
        PropertyModel().fit(x[:200], factor * y[:200]).score(x[200:], factor * y[200:])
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
        PropertyModel().fit(labelled[0][:40], y)


def test_reproduces_exact_results_on_real_data(plates_file):
    with np.load(plates_file) as data:
        x, y = data["x_data"], data["y_data"]
    model = PropertyModel().fit(x[:400], y[:400])
    np.testing.assert_allclose(model.pca_.singular_values_, [170.3420, 6.136829, 3.590548], 1e-6)
    assert model.score(x[400:], y[400:]) == pytest.approx(0.97839, abs=1e-5)
