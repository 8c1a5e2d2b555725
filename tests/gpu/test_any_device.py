"""The engine on array-api-strict's second device, where a hidden trip to the host is an error."""

from functools import partial

import array_api_strict as xp
import dask
import dask.array as da
import numpy as np
import pytest

import mkscale
from mkscale import PropertyModel, TwoPointPCA
from mkscale.compute import stopwatch
from mkscale.compute.arrays import to_host
from mkscale.compute.backend import Device
from mkscale.errors import ConvergenceError
from mkscale.physics.conductivity import ConductivitySolver
from mkscale.physics.solver import Watcher
from mkscale.physics.stiffness import ModuliSolver
from mkscale.physics.tortuosity import TortuositySolver
from mkscale.study.engines.spectral import SpectralEngine
from oracles import counted_statistics, dense_pca, finite_element_stiffness, random_structures

THERE = xp.Device("device1")
DEVICE = Device("array_api_strict", THERE)
X = mkscale.synthesize(120, shape=(8, 7, 9))
Y = mkscale.effective_conductivity(X, conductivity=[1, 9])
SETTINGS = [{}, {"correlations": [(0, 1), (1, 1)]}, {"cutoff": 2}, {"periodic": False}]


def there(values):
    return xp.asarray(values, device=THERE)


def back(values):
    assert values.device == THERE
    return to_host(values)


@pytest.fixture
def crossed(monkeypatch):
    """The arrays that go up and come down."""
    crossed, upload = {"up": [], "down": []}, Device.upload

    def counting_upload(self, values):
        crossed["up"] += [values] * isinstance(values, np.ndarray)
        return upload(self, values)

    def counting_download(values):
        crossed["down"].append(to_host(values))
        return crossed["down"][-1]

    monkeypatch.setattr(Device, "upload", counting_upload)
    monkeypatch.setattr("mkscale.compute.backend.to_host", counting_download)
    return crossed


def test_numpy_cannot_read_that_device():
    with pytest.raises((RuntimeError, BufferError)):
        np.asarray(there(X))


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32])
def test_two_point(settings, dtype):
    x = random_structures(3, (6, 5, 7))
    result = mkscale.two_point(there(x.astype(dtype)), **settings)
    np.testing.assert_allclose(back(result), counted_statistics(x, **settings), 1e-14)


@pytest.mark.parametrize("settings", SETTINGS)
def test_the_estimators_answer_on_the_same_device(settings):
    exact, scores = dense_pca(counted_statistics(X, **settings))
    pca = TwoPointPCA(**settings)
    for found in (pca.fit_transform(there(X)), pca.transform(there(X)), there(pca.transform(X))):
        np.testing.assert_allclose(abs(back(found)), abs(scores), atol=2e-4)
    np.testing.assert_allclose(pca.singular_values_, exact.singular_values_, 1e-5)
    model, expected = (
        PropertyModel(**settings).fit(there(X), there(Y)),
        PropertyModel(**settings).fit(X, Y),
    )
    np.testing.assert_allclose(back(model.predict(there(X))), expected.predict(X), 1e-4)
    assert model.score(there(X), there(Y)) == pytest.approx(expected.score(X, Y))


SOLVERS = [
    partial(mkscale.stiffness_tensor, young=[2.4, 120], poisson=[0.35, 0.2]),
    partial(mkscale.conductivity_tensor, conductivity=[0, 1], spacing=(1, 2, 1.5)),
    partial(mkscale.tortuosity, phase=1, axis=2),
    mkscale.ResponseFeatures().fit(X).transform,
]


@pytest.mark.parametrize("solve", SOLVERS)
def test_a_batch_is_solved_there_as_each_sample_is_on_the_host(solve, monkeypatch):
    monkeypatch.setattr(Device, "batch_size", lambda self, voxels: 4)
    x = np.concatenate([X[:4], np.ones_like(X[:1]), np.zeros_like(X[:1])])
    expected = solve(x)
    scale = abs(expected[np.isfinite(expected)]).max()
    np.testing.assert_allclose(back(solve(there(x))), expected, rtol=2e-4, atol=2e-5 * scale)


def test_a_sample_that_does_not_converge_spoils_no_other_of_its_batch():
    x = np.stack([X[0], np.ones_like(X[0]), X[1]])
    for solver in (
        ConductivitySolver(3, {"conductivity": [1, 99]}, max_iter=2),
        TortuositySolver(3, {"phase": 1}, tol=1e-6, max_iter=8),
    ):
        first, uniform, last = solver.solve_on(DEVICE, x)
        assert type(first) is type(last) is ConvergenceError
        np.testing.assert_allclose(uniform, solver.solve(x[1]), 1e-6)


def test_a_sample_of_a_batch_that_is_solved_again_keeps_its_row():
    solver = ModuliSolver(2, {"young": [2, 20], "poisson": [0.3, 0.4999]})
    x = np.stack([np.zeros((5, 7)), 1 - np.eye(5, 7)]).astype(np.uint8)
    found = np.array(solver.solve_on(DEVICE, x))
    assert solver.need_finer_tol(found).tolist() == [False, True]
    for tensor, structure in zip(found, x, strict=True):
        exact = finite_element_stiffness(structure, **solver.constants)
        np.testing.assert_allclose(*(np.linalg.inv(c).diagonal() for c in (tensor, exact)), 1e-4)


def test_each_sample_of_a_batch_gets_its_own_fields_and_progress():
    for solver in (
        ConductivitySolver(3, {"conductivity": [1, 9]}, tol=1e-8),
        TortuositySolver(3, {"phase": 1}, tol=1e-10),
    ):
        fields, shares, alone = [{}, {}, {}], [[], [], []], {}
        watchers = [Watcher(s.append, f.__setitem__) for s, f in zip(shares, fields, strict=True)]
        solver.solve_on(DEVICE, X[:3], watchers)
        solver.solve(X[1], Watcher(field=alone.__setitem__))
        np.testing.assert_allclose(list(fields[1].values()), list(alone.values()), atol=1e-2)
        assert [own[-1] for own in shares] == [1, 1, 1]


@pytest.mark.parametrize("value", [0.5, -1, 300, np.nan])
def test_what_is_no_phase_index_is_refused(value):
    with pytest.raises(ValueError, match="phase indices"):
        mkscale.two_point(there(np.full((1, 3, 3), value)))


def test_samples_go_up_once_as_bytes_and_only_thin_matrices_come_down(crossed):
    x = mkscale.synthesize(1500, shape=(12, 12, 12)).astype(np.int64)
    engine, width = SpectralEngine({}, 2, DEVICE), 12 * 12 * 7
    with dask.config.set(scheduler="sync"):
        engine.fit(da.from_array(x, chunks=(400, -1, -1, -1)), x.mean(axis=(1, 2, 3)))
    samples = [array for array in crossed["up"] if array.ndim == 4]
    assert sum(array.nbytes for array in samples) == x.size
    assert engine._pca.n_iter_ == 2
    # Beside those, there are a few numbers for each sample and for each voxel, but no basis.
    assert sum(array.nbytes for array in crossed["up"]) - x.size < 8 * (10 * 1500 + 5 * width)
    gram = 4 * 257**2  # of the sketch, however many samples there are
    assert sum(array.nbytes for array in crossed["down"]) < gram + 8 * (10 * 1500 + 10 * width)


@pytest.mark.parametrize("chunks", [1, 10])
def test_a_fit_waits_for_the_device_four_times(monkeypatch, chunks):
    x, waits = mkscale.synthesize(300, shape=(12, 12, 12)), []

    def counted(owner, name):
        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: (waits.append(name), method(*given))[1])

    counted(Device, "download_all")
    for name in ("__bool__", "__int__", "__float__", "__index__"):
        counted(type(there(x)), name)
    with dask.config.set(scheduler="sync"):
        lazy = da.from_array(x, chunks=(300 // chunks, -1, -1, -1))
        SpectralEngine({}, 2, DEVICE).fit(lazy, x.mean(axis=(1, 2, 3)))
    assert waits == ["download_all"] * 4


@pytest.mark.parametrize("memory_limit", [None, "1MB"])
def test_features_larger_than_the_device_go_up_in_every_pass(crossed, monkeypatch, memory_limit):
    room = iter([True, True, False])  # for two tiles of 17 samples
    monkeypatch.setattr(Device, "has_room", lambda self, size: next(room))
    monkeypatch.setattr(Device, "tile_values", lambda self: 5000)
    pca = TwoPointPCA(device=DEVICE, memory_limit=memory_limit).fit(X)
    np.testing.assert_allclose(pca.singular_values_, TwoPointPCA().fit(X).singular_values_, 1e-6)
    tiles = [array for array in crossed["up"] if array.shape[1:] == (8 * 7 * 5,)]
    # Those of 3 or 8 rows are the vectors that the features are projected on.
    products = 3 if pca.n_iter_ == 2 else 2 * pca.n_iter_  # The sketch's last pass is only half.
    assert sum(len(tile) for tile in tiles if len(tile) not in (3, 8)) == (len(X) - 34) * products
    assert max(tile.size for tile in tiles) <= 5000


@pytest.mark.parametrize("client", [2], indirect=True)
def test_the_whole_engine_on_a_cluster(client):
    lazy, results = da.from_array(X, chunks=(25, -1, -1, -1)), []
    for device in (DEVICE, "cpu"):
        engine = SpectralEngine({}, 2, device)
        client.run(stopwatch.start)
        engine.fit_pca(engine.features(lazy))
        engine.fit_regression(Y)
        results.append([engine.singular_values, engine.predict(lazy), *engine.evaluate(lazy)])
        noted = client.run(stopwatch.stop).values()
        assert any(calls["host_to_device"] for calls in noted) == (device is DEVICE)
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * abs(expected).max())
