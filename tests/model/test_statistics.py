import dask
import dask.array as da
import numpy as np
import pytest

from mkscale import two_point
from oracles import counted_statistics, random_structures
from studies import needs_pymks


@pytest.mark.parametrize("seed", range(24))
def test_equals_counting_every_pair(seed):
    rng = np.random.default_rng(seed)
    grid = tuple(rng.integers(1, 10, 2 + seed % 2))
    x = random_structures(3, grid, phases=3, seed=seed)
    options = {
        "correlations": [(0, 0), (2, 1), tuple(rng.integers(0, 3, 2))],
        "periodic": seed % 4 < 2,
        "cutoff": None if seed % 3 else (min(grid) - 1) // 2,
    }
    np.testing.assert_allclose(two_point(x, **options), counted_statistics(x, **options), 1e-14)


@pytest.mark.parametrize("grid", [(5, 9, 13), (8, 8, 8), (64, 64, 64), (67, 71, 73)])
def test_every_axis_keeps_its_range_and_zero_shift_is_the_volume_fraction(grid):
    x = random_structures(2, grid)
    result = two_point(x)
    assert result.shape == (2, *grid, 1)
    centre = result[:, grid[0] // 2, grid[1] // 2, grid[2] // 2, 0]
    np.testing.assert_allclose(centre, (x == 0).mean(axis=(1, 2, 3)), 1e-14)


@pytest.mark.parametrize("grid", [(9, 6), (64, 64, 64)])
def test_one_phase_without_periodicity_is_all_ones(grid):
    assert (two_point(np.zeros((1, *grid), int), periodic=False) == 1).all()


@pytest.mark.parametrize(
    ("grid", "cutoff"),
    [
        ((51, 51, 51), 15),
        ((64, 64, 64), 20),
        ((512, 512), 15),
        ((13, 17, 26), None),
        ((67, 71, 73), 2),
    ],
)
@pytest.mark.parametrize("periodic", [True, False])
def test_counts_stay_exact_on_large_grids(grid, cutoff, periodic):
    """Nearly one phase gives the largest counts, and so the largest rounding."""
    x = random_structures(2, grid, phases=3)
    x[1, 1:] = 1
    pairs = [(1, 1), (0, 0), (0, 2)]
    result = two_point(x, correlations=pairs, periodic=periodic, cutoff=cutoff)
    window, axes = np.array(result.shape[1:-1]), tuple(range(1, x.ndim))
    for index in np.random.default_rng(0).integers(0, window, (12, len(grid))):
        shift = index - window // 2
        inside = [slice(max(0, -r), n - max(0, r)) for r, n in zip(shift, grid, strict=True)]
        for which, (a, b) in enumerate(pairs):
            both = (x == a) & (np.roll(x, -shift, axes) == b)
            expected = (both if periodic else both[:, *inside]).mean(axis=axes)
            np.testing.assert_allclose(result[:, *index, which], expected, 1e-14)


@needs_pymks
@pytest.mark.parametrize("periodic", [True, False])
def test_equals_pymks(periodic):
    from pymks import TwoPointCorrelation

    x, pairs = random_structures(4, (9, 11, 9)), [(0, 0), (0, 1)]
    states = np.stack([x == 0, x == 1], axis=-1).astype(float)
    expected = TwoPointCorrelation(pairs, periodic, cutoff=3).transform(da.from_array(states))
    result = two_point(x, correlations=pairs, periodic=periodic, cutoff=3)
    np.testing.assert_allclose(result, expected, atol=1e-12)


def test_dask_input_stays_lazy_even_when_chunks_cut_the_grid():
    x = random_structures(7, (6, 5))
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        lazy = two_point(da.from_array(x, chunks=(3, 2, 4)), cutoff=1)
    assert lazy.shape == (7, 3, 3, 1)
    np.testing.assert_array_equal(lazy.compute(), two_point(x, cutoff=1))


@pytest.mark.parametrize("dtype", [bool, np.float32, np.int64])
def test_any_number_type_gives_the_same(dtype):
    x = random_structures(2, (5, 4))
    np.testing.assert_array_equal(two_point(x.astype(dtype)), two_point(x))


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.zeros((1, 9, 9)), {"cutoff": 7}, "largest cutoff is 4"),
        (np.zeros((1, 9, 9)), {"cutoff": -1}, "cutoff` must be"),
        (np.zeros((1, 9, 9)), {"correlations": (0, 0)}, "pairs of phase indices"),
        (np.zeros((1, 9, 9)), {"periodic": "no"}, "periodic` must be"),
        (np.zeros((1, 9, 9)), {"periodic": None}, "periodic` cannot be None"),
        (np.zeros((9, 81)), {}, r"\(samples, \*grid\)"),
        (np.full((1, 3, 3), 0.4), {}, "0.4.*threshold"),
        (np.full((1, 3, 3), np.nan), {}, "nan"),
        (np.full((1, 3, 3), -1), {}, "-1"),
    ],
)
def test_refuses(x, options, message):
    with pytest.raises(ValueError, match=message):
        two_point(x, **options)
