import dask.array as da
import numpy as np
import pytest

from mkscale import (
    conduction_fields,
    conductivity_tensor,
    elastic_fields,
    stiffness_tensor,
    synthesize,
)
from oracles import mirrored, random_structures

MATERIAL = {"young": [2.4, 120], "poisson": [0.35, 0.2]}


def mean(field):
    return field.mean(axis=tuple(range(1, field.ndim - 1)), dtype=float)


@pytest.mark.parametrize("grid", [(9, 8), (8, 6, 7)])
def test_the_means_are_the_load_and_the_tensor_times_it(grid):
    x, given = (
        synthesize(2, shape=grid),
        {"boundary": "periodic", "spacing": (1, 2, 3)[: len(grid)]},
    )
    strain = np.random.default_rng(0).normal(size=3 * len(grid) - 3)
    fields = elastic_fields(x, strain=strain, tol=1e-10, **MATERIAL, **given)
    assert fields.strain.shape == fields.stress.shape == (*x.shape, len(strain))
    np.testing.assert_allclose(mean(fields.strain), [strain] * 2, atol=1e-5)
    expected = stiffness_tensor(x, **MATERIAL, **given) @ strain
    np.testing.assert_allclose(mean(fields.stress), expected, atol=0.02)
    gradient, flux = conduction_fields(x, conductivity=[1, 9], axis=1, **given)
    np.testing.assert_allclose(mean(gradient), np.eye(len(grid))[[1, 1]], atol=1e-5)
    expected = conductivity_tensor(x, conductivity=[1, 9], **given)[:, 1]
    np.testing.assert_allclose(mean(flux), expected, atol=5e-3)


def test_layers_share_their_stress_and_divide_the_strain():
    x = np.zeros((1, 4, 3, 3), bool)
    x[:, 2:] = True
    strain, stress = elastic_fields(x, young=[1, 3], poisson=[0, 0], strain=[1, 0, 0, 0, 0, 2])
    np.testing.assert_allclose(
        stress, np.broadcast_to([1.5, 0, 0, 0, 0, 1.5], stress.shape), atol=1e-5
    )
    np.testing.assert_allclose(strain[0, :, 0, 0, 5], [3, 3, 1, 1], 1e-5)


@pytest.mark.parametrize("grid", [(16, 17), (6, 7, 6)])
def test_under_faces_they_are_those_of_the_mirrored_sample_and_0_in_voids(grid):
    x = 1 - random_structures(1, grid, phases=4) // 3
    given = {"young": [0, 5], "poisson": [0.3, 0.3], "strain": np.arange(3 * len(grid) - 3) + 1}
    found = elastic_fields(x, boundary="faces", tol=1e-10, **given)
    expected = elastic_fields(mirrored(x), boundary="periodic", tol=1e-10, **given)
    for own, whole in zip(found, expected, strict=True):
        np.testing.assert_allclose(own, whole[:, *map(slice, grid)], atol=1e-3)
        assert not own[x == 0].any()


def test_the_flux_through_each_layer_is_the_same_beside_joints():
    x = 1 - random_structures(1, (12, 9, 8), phases=5) // 4
    flux = conduction_fields(x, conductivity=[0, 2], boundary="faces", tol=1e-10).flux
    expected = conductivity_tensor(x, conductivity=[0, 2], boundary="faces")[0, 0, 0]
    np.testing.assert_allclose(flux[0, ..., 0].mean(axis=(1, 2)), expected, 1e-4)


def test_a_dask_array_gives_lazy_fields():
    x = random_structures(3, (6, 5))
    lazy = elastic_fields(da.from_array(x, (2, 6, 5)), strain=[0, 1, 1], **MATERIAL)
    for found, expected in zip(lazy, elastic_fields(x, strain=[0, 1, 1], **MATERIAL), strict=True):
        assert (found.shape, found.dtype) == (expected.shape, np.float32)
        np.testing.assert_array_equal(found.compute(), expected)


@pytest.mark.parametrize("strain", [1, [1, 0], [1] * 6, np.eye(2), [1, 0, np.nan], "abc", [1, [0]]])
def test_a_wrong_strain_is_refused_with_the_order(strain):
    with pytest.raises(ValueError, match=r"`strain` .* 11, 22, 12"):
        elastic_fields(random_structures(1, (4, 5)), strain=strain, **MATERIAL)
