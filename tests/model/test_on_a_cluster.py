"""Fits and predictions on Dask clusters, which these tests share since they are slow to start."""

import sys
from unittest import mock

import array_api_strict as xp
import dask.array as da
import numpy as np
import pytest
from distributed import get_task_stream
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from mkscale import PropertyModel, ResponseFeatures, TwoPointPCA, effective_stiffness, synthesize
from mkscale.compute.arrays import to_host
from mkscale.io.store import even_rows
from mkscale.model import pca_solver
from mkscale.model.features import sketched_columns
from oracles import dense_pca, fourier_statistics, random_structures
from traffic import rounds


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
    predictions = PropertyModel(3, 4).fit(x[:200], y[:200]).predict(x[200:])
    np.testing.assert_allclose(predictions, exact[1], atol=1e-4 * np.ptp(y))


@pytest.mark.parametrize("chunks", [1, 7, 48])
def test_the_answer_depends_on_neither_chunks_nor_workers_nor_seed(client, chunks, labelled, exact):
    x, y = labelled
    training = da.from_array(x[:200], chunks=(tuple(even_rows(200, chunks)), -1, -1))
    model = PropertyModel(3, 4, random_state=chunks).fit(training, da.from_array(y[:200]))
    predictions = model.predict(da.from_array(x[200:], chunks=(25, -1, -1)))
    np.testing.assert_allclose(model.pca_.singular_values_, exact[0], 1e-6)
    np.testing.assert_allclose(predictions.compute(), exact[1], atol=1e-4 * np.ptp(y))


@pytest.mark.parametrize("chunks", [2, 4])
def test_few_chunks_are_predicted_on_all_workers(client, labelled, chunks):
    """Samples that a task reads, unlike ones sent from here, tie it to no worker."""
    model = PropertyModel(3, 4).fit(*labelled)
    x = da.zeros((chunks, 16, 15), chunks=(1, -1, -1), dtype=np.uint8)
    with get_task_stream(client) as stream:
        model.predict(x).compute()
    busy = {task["worker"] for task in stream.data if "prediction" in str(task["key"])}
    assert busy == set(client.nthreads())


def test_a_workers_error_reaches_the_caller(client):
    with pytest.raises(ValueError, match="threshold"):
        PropertyModel(degree=1).fit(da.full((20, 5, 5), 0.5, chunks=5), np.arange(20))


def test_features_that_spill_on_the_workers_give_the_same_answer(client):
    x = synthesize(90, shape=(12, 13))
    pca = TwoPointPCA(memory_limit="1MB").fit(da.from_array(x, chunks=(20, -1, -1)))
    exact, _ = dense_pca(fourier_statistics(x))
    np.testing.assert_allclose(pca.singular_values_, exact.singular_values_, 1e-6)
    np.testing.assert_allclose(pca.explained_variance_ratio_, exact.explained_variance_ratio_, 1e-5)


@pytest.mark.filterwarnings("error")
def test_every_kind_of_array_gives_the_same_response_features(client):
    x = random_structures(9, (17, 16), phases=3)
    x[:4] %= 2  # The first chunk lacks a phase.
    expected = ResponseFeatures().fit_transform(x)
    lazy = ResponseFeatures().fit_transform(da.from_array(x, chunks=(4, 9, -1)))
    np.testing.assert_allclose(lazy.compute(), expected, atol=1e-4)
    np.testing.assert_allclose(lazy.compute(scheduler="threads"), expected, atol=1e-4)
    there = ResponseFeatures().fit_transform(xp.asarray(x, device=xp.Device("device1")))
    assert there.device == xp.Device("device1")
    np.testing.assert_allclose(to_host(there), expected, atol=1e-3)
    np.testing.assert_array_equal(ResponseFeatures().fit_transform(x.astype(float)), expected)


def test_the_array_bytes_through_the_client_do_not_grow_with_the_chunks(client):
    x, found = synthesize(96, shape=(12, 12)), []
    for chunks in (4, 96):
        with rounds(client) as rows:
            TwoPointPCA().fit(da.from_array(x, chunks=(len(x) // chunks, -1, -1)))
        found.append([(row["sent"], row["returned"]) for row in rows])
    assert found[0] == found[1]
    # Only row and column numbers go out. A few numbers for each of them come back.
    assert [sent for sent, _ in found[0]] == [8 * (96 + 12 * 7), 0]
    assert sum(returned for _, returned in found[0]) < 8 * (20 * 96 + 5 * 12 * 7)


def test_three_components_take_three_rounds_and_the_same_answer_for_any_chunks(client):
    x = synthesize(200, shape=(25, 25, 25))
    alone = TwoPointPCA().fit(x)
    for rows in (7, 100):
        with mock.patch.object(client, "compute", wraps=client.compute) as compute:
            pca = TwoPointPCA().fit(da.from_array(x, chunks=(rows, -1, -1, -1)))
        assert (compute.call_count, pca.n_iter_, pca.converged_) == (3, 2, True)
        np.testing.assert_allclose(pca.singular_values_, alone.singular_values_, 1e-6)
        assert np.linalg.norm(pca.components_ - alone.components_, axis=1).max() < 1e-5


@pytest.mark.filterwarnings("ignore:The model is no better")
def test_workers_compute_features_and_predict_without_the_libraries_that_fit(client, labelled):
    x, y = da.from_array(labelled[0][:40], chunks=(10, -1, -1)), labelled[1][:40]
    for features in "two_point", "response":
        model = PropertyModel(features=features, regressor="gp").fit(x, y)
        da.compute(*model.predict_interval(x))
    for loaded in client.run(lambda: list(sys.modules)).values():
        assert not {"sklearn", "scipy.optimize"} & set(loaded)


def test_workers_share_the_room_for_the_sketch(client):
    """1 % of the limit holds 100 columns of all the samples."""
    x = da.from_array(synthesize(400, shape=(64, 64)), chunks=(100, -1, -1))
    with mock.patch.object(pca_solver, "sketched_columns", wraps=sketched_columns) as chosen:
        TwoPointPCA(memory_limit="16MB").fit(x)
        TwoPointPCA(memory_limit="16MB").fit(x.rechunk(-1))
    assert [call.args[1] for call in chosen.call_args_list] == [100 * len(client.nthreads()), 100]
