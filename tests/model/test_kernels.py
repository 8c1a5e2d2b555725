import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from llvmlite import binding

from mkscale import TwoPointPCA, synthesize, two_point
from mkscale.compute.kernels import compiler, fourier, products
from mkscale.compute.kernels.compiler import compiled, converts_float16
from oracles import dense_pca
from studies import needs_linux

GRIDS = [(51, 51, 51), (13, 26, 17), (8, 25, 36), (1, 2, 14), (3, 17, 459), (67, 2, 67), (5, 1, 15)]
GRIDS += [(364, 26), (3, 364), (1, 17), (67, 14)]

needs_float16 = pytest.mark.skipif(not converts_float16(), reason="The processor cannot.")


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("count", [3, 17])
def test_the_transform_equals_a_float64_fft(grid, count):
    masks = np.random.default_rng(0).random((count, *grid)) < 0.7
    expected, voxels = np.fft.rfftn(masks, axes=range(1, masks.ndim)), masks[0].size
    power = fourier.transform(masks, squared=True)
    np.testing.assert_allclose(power, abs(expected) ** 2, rtol=1e-5, atol=1e-5 * voxels)
    spectra = fourier.transform(masks[::-1], squared=False)
    np.testing.assert_allclose(spectra[::-1], expected, atol=1e-6 * voxels)


@pytest.mark.parametrize(("width", "vectors"), [(24, 1), (8193, 3), (20_011, 10)])
@pytest.mark.parametrize("count", [1, 2, 6, 7, 20])
@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float16, marks=needs_float16)])
def test_thin_products_equal_numpys(width, vectors, count, dtype):
    rng = np.random.default_rng(0)
    shapes = (count, width), (count, vectors), (vectors, width)
    rows, weights, directions = (rng.standard_normal(shape, np.float32) for shape in shapes)
    rows, total = rows.astype(dtype), np.ones((vectors, width))
    products.add_combinations(total, weights, rows)
    np.testing.assert_allclose(total, 1 + weights.T @ rows.astype(float), atol=1e-5)
    expected = rows.astype(float) @ directions.T
    np.testing.assert_allclose(products.projections(rows, directions), expected, atol=1e-3)


def test_a_grid_that_uses_every_kernel_gives_the_exact_answer():
    x, pairs = synthesize(27, shape=(30, 34, 33)), [(0, 0), (0, 1)]
    spectra = [np.fft.fftn(x == phase, axes=(1, 2, 3)) for phase in (0, 1)]
    counts = [np.fft.ifftn(spectra[a].conj() * spectra[b], axes=(1, 2, 3)).real for a, b in pairs]
    expected = np.fft.fftshift(np.stack(counts, -1), (1, 2, 3)) / x[0].size
    np.testing.assert_allclose(two_point(x, correlations=pairs), expected, atol=1e-12)
    exact, scores = dense_pca(expected)
    pca = TwoPointPCA(correlations=pairs).fit(x)
    np.testing.assert_allclose(pca.singular_values_, exact.singular_values_, 1e-6)
    np.testing.assert_allclose(pca.explained_variance_ratio_, exact.explained_variance_ratio_, 1e-5)
    np.testing.assert_allclose(abs(pca.transform(x)), abs(scores), atol=2e-3)


def test_a_kernel_keeps_alive_those_that_it_calls():
    inner = compiled(lambda _, values: values.add(values.load()), np.float32)
    callee = weakref.ref(inner)
    outer = compiled(lambda code, values: code.call(callee(), values), np.float32)
    del inner
    gc.collect()
    assert callee()
    outer(values := np.ones(8, np.float32))
    np.testing.assert_array_equal(values, 2)


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """The modules that LLVM compiles, with an empty cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    seen, emit = [], binding.TargetMachine.emit_object
    monkeypatch.setattr(
        binding.TargetMachine, "emit_object", lambda *given: seen.append(given) or emit(*given)
    )
    return seen


def scaled(factor):
    """Ones, after a kernel has called another that multiplies them."""
    inner = compiled(lambda _, values: values.store(values.load() * factor), np.float32)
    compiled(lambda code, values: code.call(inner, values), np.float32)(ones := np.ones(8, "f4"))
    return set(ones)


@needs_linux
def test_a_kernel_is_compiled_once_and_calls_the_right_callee(compilations):
    assert [scaled(factor) for factor in (2, 3, 2)] == [{2}, {3}, {2}]
    assert len(compilations) == 3


@needs_linux
def test_threads_that_need_a_kernel_at_once_compile_it_once(compilations):
    masks = np.ones((8, 7, 11, 19), bool)
    with ThreadPoolExecutor(4) as threads:
        powers = list(threads.map(lambda _: fourier.transform(masks, squared=True), range(4)))
    assert [power.max() for power in powers] == pytest.approx([masks[0].size ** 2] * 4)
    texts = [str(module) for _, module in compilations]
    assert 0 < len(texts) == len(set(texts))


@needs_linux
def test_a_damaged_or_unwritable_cache_costs_only_time(compilations, tmp_path, monkeypatch):
    scaled(2)
    for path in tmp_path.glob("mkscale/kernels/*"):
        path.write_bytes(path.read_bytes()[:-40])
    assert (scaled(2), len(compilations)) == ({2}, 4)
    monkeypatch.setenv("XDG_CACHE_HOME", str(path))
    assert scaled(2) == {2}


@needs_linux
def test_the_cache_keeps_only_the_newest(compilations, tmp_path, monkeypatch):
    monkeypatch.setattr(compiler, "_MOST_FILES", 3)
    for factor in range(2, 7):
        scaled(factor)
    assert len(list(tmp_path.glob("mkscale/kernels/*"))) == 3
