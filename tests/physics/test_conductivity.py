import dask.array as da
import numpy as np
import pytest

from mkscale import effective_conductivity, synthesize
from oracles import finite_element_conductivity, random_structures


@pytest.mark.parametrize("grid", [(6, 5), (6, 7, 4), (12, 12, 12)])
@pytest.mark.parametrize("values", [[1, 50, 7], [3e-9, 1e-3, 2], [0, 1, 50]])
def test_laminates(grid, values):
    x = np.zeros((1, *grid), np.uint8) + (np.arange(grid[0]) % 3).reshape(
        -1, *[1] * (len(grid) - 1)
    )
    across = 0 if 0 in values else 3 / sum(1 / value for value in values)
    for axis in range(len(grid)):
        result = effective_conductivity(x, conductivity=values, axis=axis)
        assert result == pytest.approx([np.mean(values) if axis else across], rel=1e-4, abs=0)


@pytest.mark.parametrize(("inside", "expected"), [(50, 1.68791), (0, 3**-0.5)])
@pytest.mark.parametrize("depth", [(), (3,)])
def test_obnosovs_square_inclusion(inside, expected, depth):
    x = np.zeros((1, 64, 64, *depth), bool)
    x[:, :32, :32] = True
    assert effective_conductivity(x, conductivity=[1, inside]) == pytest.approx([expected], 1e-4)


@pytest.mark.parametrize("grid", [(15, 13), (12, 14), (5, 7, 5), (4, 6, 6), (1, 6)])
@pytest.mark.parametrize("values", [[1, 50, 7], [1, 450, 1], [1e-6, 1, 3], [0, 1, 9], [0, 0, 2]])
def test_is_an_upper_bound_within_tol_of_finite_elements(grid, values):
    x, axis = random_structures(3, grid, phases=3), len(grid) - 1
    exact = np.array([finite_element_conductivity(sample, values)[axis, axis] for sample in x])
    excess = effective_conductivity(x, conductivity=values, axis=axis) - exact
    assert (excess >= -1e-6 * exact - 1e-20).all()
    assert (excess <= 1e-4 * exact).all()


@pytest.mark.parametrize("values", [[0, 1], [1, 400]])
def test_tol_holds_near_the_percolation_threshold(values):
    x = synthesize(6, shape=(25, 25, 25), volume_fraction=(0.1, 0.25))
    tight = effective_conductivity(x, conductivity=values, tol=1e-7)
    lazy = effective_conductivity(da.from_array(x, chunks=(4, -1, -1, -1)), conductivity=values)
    np.testing.assert_allclose(lazy.compute(), tight, 1e-4)
    assert tight.any()


@pytest.mark.parametrize(("grid", "spacing"), [((9, 8), (0.1, 0.7)), ((5, 4, 6), (50, 10, 20))])
@pytest.mark.parametrize("values", [[1, 50], [0, 1]])
def test_voxels_that_are_not_cubes(grid, spacing, values):
    x = random_structures(3, grid)
    exact = np.array([finite_element_conductivity(one, values, np.array(spacing)) for one in x])
    for axis in range(len(grid)):
        found = effective_conductivity(x, conductivity=values, axis=axis, spacing=spacing)
        np.testing.assert_allclose(found, exact[:, axis, axis], 1e-4, 1e-12)


def test_a_sample_of_only_pores():
    assert effective_conductivity(np.zeros((1, 4, 4), int), conductivity=[0, 1]) == [0]


@pytest.mark.parametrize(
    ("values", "message"),
    [([1], "phase 1"), ([-1, 1], "positive"), ([0, 0], "above 0"), (5, "one value per phase")],
)
def test_refuses(values, message):
    with pytest.raises(ValueError, match=message):
        effective_conductivity(random_structures(1, (5, 5)), conductivity=values)
