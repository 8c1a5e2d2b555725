import dask.array as da
import numpy as np
import pytest

from mkscale import effective_stiffness, synthesize
from oracles import finite_element_stiffness, random_structures

MATERIAL = {"young": [2.4, 120], "poisson": [0.3, 0.3]}


@pytest.mark.parametrize("grid", [(8, 5), (6, 7, 4), (10, 10, 10)])
def test_laminates(grid):
    x = np.zeros((1, *grid), np.uint8)
    x[:, : grid[0] // 2] = 1
    for axis in range(len(grid)):
        expected = 68.416290 if axis else 6.334842
        assert effective_stiffness(x, axis=axis, **MATERIAL) == pytest.approx([expected], 1e-6)


def excess_over_hill(x, poisson):
    """With equal shear moduli, any geometry has C11 = 1/⟨1/(λ+2μ)⟩."""
    shear, poisson = 2.0, np.array(poisson)
    longitudinal = 2 * shear * (1 - poisson) / (1 - 2 * poisson)
    expected = 1 / (1 / longitudinal[x]).reshape(len(x), -1).mean(axis=1)
    result = effective_stiffness(x, young=2 * shear * (1 + poisson), poisson=poisson, axis=1)
    return result / expected - 1


@pytest.mark.parametrize("grid", [(15, 12), (9, 11, 7), (9, 8, 7)])
def test_hill(grid):
    excess = excess_over_hill(random_structures(3, grid, phases=3), [0.05, 0.3, 0.49])
    assert abs(excess).max() < 1e-4


@pytest.mark.parametrize(("size", "most"), [(8, 2e-2), (16, 2e-3), (48, 1e-4)])
def test_hill_is_approached_from_above_on_even_grids(size, most):
    excess = excess_over_hill(synthesize(4, shape=(size,) * 3), [0.1, 0.45])
    assert -1e-6 < excess.min() <= excess.max() < most


@pytest.mark.parametrize("grid", [(9, 7), (8, 10), (5, 3, 5), (4, 6, 4), (1, 6)])
@pytest.mark.parametrize("young", [[2.4, 120, 30], [1e9, 1e3, 1e6], [1, 450, 1]])
def test_is_an_upper_bound_within_tol_of_finite_elements(grid, young):
    x, poisson, axis = random_structures(1, grid, phases=3), [0.3, 0.1, 0.3], len(grid) - 1
    exact = finite_element_stiffness(x[0], young, poisson)[axis, axis]
    (result,) = effective_stiffness(x, young=young, poisson=poisson, axis=axis)
    assert -1e-6 < result / exact - 1 < 1e-4


def test_float32_reaches_tol_at_full_size():
    x = synthesize(2)
    tight = effective_stiffness(x, tol=1e-7, **MATERIAL)
    np.testing.assert_allclose(effective_stiffness(x, **MATERIAL), tight, 1e-4)


def test_one_phase_has_its_own_stiffness():
    result = effective_stiffness(np.ones((1, 4, 4, 4), bool), **MATERIAL)
    assert result == pytest.approx([120 * 0.7 / 1.3 / 0.4], 1e-6)


def test_dask_input_gives_dask_output():
    x = random_structures(5, (6, 6))
    lazy = effective_stiffness(da.from_array(x, chunks=2), **MATERIAL)
    np.testing.assert_allclose(lazy.compute(), effective_stiffness(x, **MATERIAL))


def test_failure_to_converge_is_an_error():
    with pytest.raises(RuntimeError, match=r"did not converge.* 2 iterations"):
        effective_stiffness(random_structures(1, (9, 9)), max_iter=2, **MATERIAL)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"young": [1], "poisson": [0.3]}, "phase 1"),
        ({"young": [1, 2, 3]}, "one value per phase"),
        ({"young": [-1, 1]}, "`young` must be positive"),
        ({"poisson": [0.3, 0.5]}, "`poisson` must"),
        ({"axis": 2}, "axes 0 to 1"),
    ],
)
def test_refuses(change, message):
    with pytest.raises(ValueError, match=message):
        effective_stiffness(random_structures(1, (5, 5)), **MATERIAL | change)


@pytest.mark.parametrize(("grid", "spacing"), [((9, 8), (0.1, 0.7)), ((3, 4, 5), (50, 10, 20))])
def test_voxels_that_are_not_cubes(grid, spacing):
    x = random_structures(1, grid)
    exact = finite_element_stiffness(x[0], *MATERIAL.values(), np.array(spacing))
    for axis in range(len(grid)):
        found = effective_stiffness(x, axis=axis, spacing=spacing, **MATERIAL)
        assert found == pytest.approx([exact[axis, axis]], 1e-4)
