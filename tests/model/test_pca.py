import pickle

import dask
import dask.array as da
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from mkscale import TwoPointPCA, synthesize
from mkscale.compute.host import Host
from mkscale.model import pca_solver
from mkscale.model.storage import Rows, SpilledRows
from oracles import counted_statistics, dense_pca, fourier_statistics, random_structures


def assert_same_pca(pca, scores, statistics):
    assert_leading_part(pca, scores, *dense_pca(statistics, pca.n_components))


def assert_leading_part(pca, scores, exact, exact_scores):
    """The `exact` PCA may have more components."""
    assert pca.converged_
    count = pca.n_components
    for name in "singular_values_", "explained_variance_", "explained_variance_ratio_":
        np.testing.assert_allclose(getattr(pca, name), getattr(exact, name)[:count], 1e-5)
    np.testing.assert_allclose(pca.mean_, exact.mean_, atol=1e-6)
    assert np.linalg.norm(pca.components_ - exact.components_[:count], axis=1).max() < 1e-3
    expected = exact_scores[:, :count]
    assert (abs(scores - expected).max(axis=0) < 1e-3 * expected.std(axis=0)).all()


@pytest.mark.parametrize("grid", [(9, 9), (8, 8), (6, 11), (7, 7, 7), (8, 8, 8), (5, 9, 12)])
@pytest.mark.parametrize("make", [random_structures, lambda n, grid: synthesize(n, shape=grid)])
def test_equals_dense_pca(grid, make):
    x, pca = make(90, grid), TwoPointPCA()
    statistics = counted_statistics(x)
    assert_same_pca(pca, pca.fit_transform(x), statistics)
    assert_same_pca(pca, pca.transform(x), statistics)


@pytest.mark.parametrize(
    "options",
    [
        {"correlations": [(0, 1), (2, 2), (1, 2)]},
        {"cutoff": 2},
        {"periodic": False},
        {"correlations": [(1, 1), (0, 2)], "periodic": False, "cutoff": 3},
    ],
)
def test_equals_dense_pca_of_other_statistics(options):
    x, pca = random_structures(50, (8, 9), phases=3), TwoPointPCA(4, **options)
    assert_same_pca(pca, pca.fit(x).transform(x), counted_statistics(x, **options))


def test_white_noise_without_a_gap_converges():
    x, pca = np.random.default_rng(1).integers(0, 2, (600, 24, 24)), TwoPointPCA(10)
    assert_same_pca(pca, pca.fit_transform(x), fourier_statistics(x))


@pytest.mark.parametrize(("family", "grid"), [("blobs", (96, 96)), ("mixed", (24, 24, 24))])
def test_a_start_from_the_longest_waves_ends_at_the_dense_pca(family, grid):
    x = synthesize(150, shape=grid, family=family)
    exact = dense_pca(fourier_statistics(x), 25)
    for pca in map(TwoPointPCA, (1, 3, 25)):
        assert_leading_part(pca, pca.fit_transform(x), *exact)


def test_a_component_that_the_longest_waves_cannot_see_is_found():
    """Each structure comes with and without a fine pattern, so no pass would stumble on it."""
    stripes = np.indices((64, 64))[0] // np.array([4, 8, 16, 32]).repeat(2)[:, None, None] % 2
    stripes[1::2] = stripes[1::2].swapaxes(1, 2)
    fine = np.indices((64, 64))
    x = np.concatenate([np.where(stripes, 0, 1 + fine[axis] % 2) for axis in (0, 1)])
    options = {"correlations": [(0, 0), (1, 1)]}
    exact, _ = dense_pca(np.hstack([fourier_statistics(x != phase) for phase in (0, 1)]), 9)
    for count in range(1, 10):
        found = TwoPointPCA(count, **options).fit(x).singular_values_
        np.testing.assert_allclose(found, exact.singular_values_[:count], 1e-5)


def test_a_loose_tolerance_misses_no_component_outside_the_sketch():
    x = np.zeros((1500, 4, 38, 32), np.uint8)
    x[:, :, :32] = synthesize(1500, shape=(32, 32), seed=1)[:, None]
    rows, columns = np.indices((6, 32))
    x[:, ::2, 32:], x[:, 1::2, 32:] = columns % 2, (rows + columns) % 2
    x = x.reshape(-1, 38, 32)
    statistics = fourier_statistics(x).reshape(len(x), -1)
    exact = np.sqrt(np.linalg.eigvalsh(np.cov(statistics.T) * (len(x) - 1))[::-1][:7])
    for seed in range(3):
        found = TwoPointPCA(7, tol=0.05, random_state=seed).fit(x).singular_values_
        np.testing.assert_allclose(found, exact, 0.01)


def flawed_stripes(share):
    """Two kinds of stripes, which dominate the statistics, with a share of the voxels flipped."""
    stripes = np.indices((128, 128)) // 2 % 2
    return stripes[np.arange(80) % 2] ^ (np.random.default_rng(2).random((80, 128, 128)) < share)


def test_weak_components_survive_a_dominant_one():
    x, pca = flawed_stripes(0.02), TwoPointPCA(5)
    assert_same_pca(pca, pca.fit_transform(x), fourier_statistics(x))
    assert pca.singular_values_[0] > 5000 * pca.singular_values_[-1]


def test_reports_components_that_rounding_blurs():
    with pytest.warns(ConvergenceWarning, match="Component 4 is too weak"):
        assert not TwoPointPCA(5).fit(flawed_stripes(2e-4)).converged_


@pytest.fixture
def kept_as(monkeypatch):
    """The type of each block's features, in the order of their making."""
    if not Host().has_float16(2**20):
        pytest.skip("The processor does not convert float16.")
    types = []
    for kind in Rows, SpilledRows:

        def noting(self, *args, init=kind.__init__):
            types.append(args[-1])
            init(self, *args)

        monkeypatch.setattr(kind, "__init__", noting)
    return types


@pytest.mark.parametrize(("components", "memory_limit"), [(3, None), (3, "50MB"), (12, None)])
def test_smooth_structures_are_kept_in_16_bits_and_lose_nothing(kept_as, components, memory_limit):
    x, pca = synthesize(40, shape=(32, 32, 32)), TwoPointPCA(components, memory_limit=memory_limit)
    assert_same_pca(pca, pca.fit_transform(x), fourier_statistics(x))
    assert kept_as == [np.float16]


def test_white_noise_is_not_rounded(kept_as):
    TwoPointPCA(1).fit(np.random.default_rng(0).integers(0, 2, (10, 32, 32, 32)))
    assert kept_as == [np.float32]


def test_features_beside_a_narrow_sketch_are_computed_only_once(kept_as):
    x, pca = synthesize(40, shape=(32, 32, 32)), TwoPointPCA(memory_limit="1MB")
    assert_same_pca(pca, pca.fit_transform(x), fourier_statistics(x))
    assert kept_as == [np.float32]


def fine_stripes():
    """Their waves are too short for the sketch, and dwarf their flaws."""
    stripes = np.indices((192, 192)) // 3 % 2
    return stripes[np.arange(24) % 2] ^ (np.random.default_rng(2).random((24, 192, 192)) < 0.08)


def test_features_are_computed_again_if_16_bits_blur_a_component(kept_as):
    x, pca = fine_stripes(), TwoPointPCA(4)
    assert_same_pca(pca, pca.fit_transform(x), fourier_statistics(x))
    assert kept_as == [np.float16, np.float32]


@pytest.mark.usefixtures("kept_as")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("max_iter", "converges"), [(2, False), (4, False), (200, True)])
def test_max_iter_counts_the_passes_in_both_precisions(monkeypatch, max_iter, converges):
    passes, one_pass = [], pca_solver.FeatureMatrix._pass

    def counting(*args, **options):
        passes.append(None)
        return one_pass(*args, **options)

    monkeypatch.setattr(pca_solver.FeatureMatrix, "_pass", counting)
    pca = TwoPointPCA(4, max_iter=max_iter).fit(fine_stripes())
    assert len(passes) == pca.n_iter_ <= max_iter
    assert pca.converged_ is converges


@pytest.mark.parametrize("samples", [200, 400])  # The sketch travels as rows, or as a Gram matrix.
@pytest.mark.parametrize("components", [1, 3])
def test_the_bound_on_the_residuals_holds(samples, components):
    x, pca = synthesize(samples, shape=(14, 14, 14)), TwoPointPCA(components)
    matrix = pca._feature_matrix(da.from_array(x, chunks=(70, -1, -1, -1)))
    wanted = pca_solver.Wanted(components, pca.tol, matrix.overview.rounding_noise)
    found = matrix.from_sketch(wanted, np.random.RandomState(0))
    statistics = fourier_statistics(x).reshape(samples, -1)
    centred, vectors = statistics - statistics.mean(axis=0), found.ritz.wanted
    product = centred @ (centred.T @ vectors)
    residuals = np.linalg.norm(product - vectors @ (vectors.T @ product), axis=0)
    assert (residuals <= found.residuals).all()
    assert (found.residuals <= wanted.allowed_residuals(found.ritz.values)).all()


def test_fewer_rows_in_a_chunk_than_components():
    x, pca = synthesize(30), TwoPointPCA()
    scores = pca.fit_transform(da.from_array(x, chunks=(2, -1, -1, -1)))
    assert_same_pca(pca, scores.compute(), fourier_statistics(x))


@pytest.mark.parametrize("samples", [4, 5, 9, 10, 17])
def test_hardly_more_samples_than_components(samples):
    x, pca = random_structures(samples, (9, 8)), TwoPointPCA()
    assert_same_pca(pca, pca.fit_transform(x), counted_statistics(x))


def test_fit_reads_each_chunk_once_and_transform_is_lazy():
    reads = []
    x = da.from_array(random_structures(40, (6, 6)), chunks=(10, -1, -1))
    x = x.map_blocks(lambda block: reads.append(1) or block, meta=x._meta)
    with dask.config.set(scheduler="synchronous"):
        scores = TwoPointPCA().fit(x).transform(x)
    assert isinstance(scores, da.Array)
    assert len(reads) == 4


def test_the_same_call_gives_the_same_bits():
    x = random_structures(50, (8, 8))
    np.testing.assert_array_equal(TwoPointPCA().fit_transform(x), TwoPointPCA().fit_transform(x))


def test_reports_when_it_has_not_converged():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        pca = TwoPointPCA(max_iter=3).fit(random_structures(300, (32, 32)))
    assert not pca.converged_
    assert pca.n_iter_ == 3


def shifted_copies(structure, count):
    return np.stack([np.roll(structure, shift, 0) for shift in range(count)])


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.zeros((20, 9, 9), int), "identical"),
        (np.ones((20, 9, 9), int), "identical"),
        (random_structures(1, (9, 9)).repeat(20, 0), "identical"),
        (shifted_copies(random_structures(1, (31, 31))[0], 20), "identical"),
        (random_structures(3, (9, 9)).repeat(20, 0), "rank 2"),
        (random_structures(3, (9, 9)), "rank of at most 2"),
    ],
)
def test_more_components_than_the_rank_are_refused(x, message):
    with pytest.raises(ValueError, match=message):
        TwoPointPCA().fit(da.from_array(x, chunks=7))


def test_behaves_as_an_estimator():
    x = random_structures(20, (6, 6))
    pca = clone(TwoPointPCA(2, cutoff=1))
    with pytest.raises(NotFittedError):
        pca.transform(x)
    copy = pickle.loads(pickle.dumps(pca.fit(x)))
    np.testing.assert_array_equal(copy.transform(x), pca.transform(x))
    with pytest.raises(ValueError, match=r"grid \(6, 7\).*\(6, 6\)"):
        TwoPointPCA(2).fit(x).transform(random_structures(2, (6, 7)))
