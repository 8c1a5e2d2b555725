import numpy as np
import pytest

from mkscale import stiffness_tensor
from mkscale.physics.stiffness import bulk_and_shear, engineering_constants, isotropic_part

pytestmark = pytest.mark.filterwarnings("error")


def test_an_orthotropic_tensor_gives_back_its_constants():
    compliance = np.diag(1 / np.array([140.0, 10, 8, 3, 5, 6]))
    for (i, j), ratio in {(0, 1): 0.3, (0, 2): 0.25, (1, 2): 0.45}.items():
        compliance[i, j] = compliance[j, i] = -ratio * compliance[i, i]
    (moduli,), (ratios,) = engineering_constants(np.linalg.inv(compliance)[None])
    np.testing.assert_allclose(moduli, [140, 10, 8, 3, 5, 6])
    np.testing.assert_allclose(ratios[[0, 0, 1, 1], [1, 2, 2, 0]], [0.3, 0.25, 0.45, 0.3 / 14])


@pytest.mark.parametrize(("dims", "bulk"), [(2, 7 / (2 * 1.2 * 0.6)), (3, 7 / (3 * 0.6))])
def test_a_uniform_solid(dims, bulk):
    tensors = stiffness_tensor(np.zeros((1, *[3] * dims), int), young=[7], poisson=[0.2])
    expected = [[bulk], [7 / 2.4]]
    np.testing.assert_allclose(isotropic_part(tensors, dims), expected, 1e-5)
    np.testing.assert_allclose(bulk_and_shear(np.array([7]), np.array([0.2]), dims), expected)
    (moduli,), (ratios,) = engineering_constants(tensors)
    in_plane_strain = 7 / (1 - 0.2**2), 0.2 / (1 - 0.2)
    assert (moduli[0], ratios[0, 1]) == pytest.approx((7, 0.2) if dims == 3 else in_plane_strain)


def constants_with_voids(solid):
    tensors = stiffness_tensor(solid[None], young=[0, 10], poisson=[0.3, 0.3])
    return [values[0] for values in engineering_constants(tensors, 1e-4)]


def test_loose_plates_are_stiff_only_in_their_plane():
    moduli, ratios = constants_with_voids(np.indices((5, 3, 3))[0] < 2)
    np.testing.assert_allclose(moduli, [0, 4, 4, 4 / 2.6, 0, 0], 1e-3)
    assert ratios[1, 2] == pytest.approx(0.3, 1e-3)
    assert np.isnan([ratios[0, 1], ratios[1, 0]]).all()


def test_loose_slanted_strips_and_nothing_at_all_bear_no_stress_along_an_axis():
    for solid in (np.indices((9, 9)).sum(axis=0) % 9 < 4, np.zeros((4, 4), bool)):
        moduli, ratios = constants_with_voids(solid)
        assert not moduli.any()
        assert np.isnan(ratios).all()
