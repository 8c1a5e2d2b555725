import dask
import dask.array as da
import numpy as np
import pytest
import tifffile

from mkscale import (
    conductivity_tensor,
    effective_conductivity,
    effective_stiffness,
    read_structures,
    stiffness_tensor,
    synthesize,
)
from mkscale.physics.boundary import boundary_of
from oracles import mirrored, random_structures


def tiles(count, side=12, dims=2):
    """Corners of larger periodic structures, which so do not continue."""
    return synthesize(count, shape=(3 * side,) * dims)[:, *[slice(side)] * dims]


@pytest.mark.parametrize("plain", ["", "1"])
@pytest.mark.parametrize(("grid", "spacing"), [((17, 16), (1, 2)), ((6, 5, 8), (1.5, 1, 2))])
@pytest.mark.parametrize("values", [[2, 5, 90], [0, 5, 30]])
def test_faces_give_the_tensor_of_the_mirrored_sample(grid, spacing, values, plain, monkeypatch):
    monkeypatch.setenv("MKSCALE_PLAIN", plain)
    x = 2 - random_structures(1, grid, phases=3)
    for solve, material in [
        (stiffness_tensor, {"young": values, "poisson": [0.3, 0.2, 0.4]}),
        (conductivity_tensor, {"conductivity": values}),
    ]:
        (found,) = solve(x, boundary="faces", spacing=spacing, **material)
        (expected,) = solve(mirrored(x), boundary="periodic", spacing=spacing, **material)
        assert found.diagonal().min() > 0
        np.testing.assert_allclose(found, expected, atol=2e-4 * found.max())


def test_a_tilted_fibre_conducts_by_default():
    z, y, x = np.indices((32, 32, 32)) - 15.5
    tilt = np.radians(20)
    fibre = ((y * np.cos(tilt) - z * np.sin(tilt)) ** 2 + x**2 <= 9)[None]
    expected = np.pi * 9 * np.cos(tilt) / 32**2
    assert effective_conductivity(fibre, conductivity=[0, 1]) == pytest.approx([expected], 0.03)
    assert effective_conductivity(fibre, conductivity=[0, 1], boundary="periodic") == [0]


def test_electrode_tiles_do_not_wrap_around(data_folder):
    x = tifffile.imread(data_folder / "electrode.tiff")[None, 32:48, :16, :16] > 0
    material = {"young": [0, 1], "poisson": [0.3, 0.3]}
    expected = effective_stiffness(mirrored(x), boundary="periodic", **material)
    assert expected > 0
    assert effective_stiffness(x, **material) == pytest.approx(expected, 2e-4)


@pytest.mark.parametrize("family", ["blobs", "mixed"])
@pytest.mark.parametrize("shape", [(24, 24), (51, 51), (16, 16, 16)])
@pytest.mark.parametrize("seed", range(3))
def test_synthetic_sets_are_periodic_and_their_parts_are_not(family, shape, seed):
    x = synthesize(40, shape=shape, family=family, seed=seed)
    assert boundary_of(x, "auto") == "periodic"
    assert boundary_of(x[..., : shape[-1] * 2 // 3], "auto") == "faces"


def test_laminates_and_inclusions_are_periodic():
    index = np.indices((20, 20))
    layers = np.array([index[0] < width for width in range(1, 20)])
    corners = np.array([index.max(axis=0) < width for width in range(1, 20)])
    discs = np.array([np.hypot(*(index - 9.5)) < radius for radius in range(2, 12)])
    for x in layers, layers[4:5], corners, discs, discs[-1:], (index.sum(axis=0) % 20 < 7)[None]:
        assert boundary_of(x, "auto") == "periodic"


def test_the_plates_are_periodic_and_the_scans_are_not(data_folder):
    assert boundary_of(np.load(data_folder / "plates-500.npz")["x_data"], "auto") == "periodic"
    for name, tile in [
        ("electrode.tiff", (32, 32, 32)),
        ("micrograph.tiff", (51, 51)),
        ("sandstone.npy", (32, 32)),
    ]:
        x = read_structures(data_folder / name, tile=tile).x
        assert boundary_of(x, "auto").compute() == "faces"


@pytest.mark.parametrize("chunks", [1, 7, 50])
def test_a_lazy_array_gets_one_boundary_whatever_its_chunks(chunks):
    x = np.concatenate([synthesize(10, shape=(12, 12)), tiles(40)])
    expected = effective_conductivity(x, conductivity=[1, 50], boundary="faces")
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("It is not lazy.")):
        lazy = effective_conductivity(da.from_array(x, (chunks, 12, 12)), conductivity=[1, 50])
    np.testing.assert_array_equal(lazy.compute(), expected)
    np.testing.assert_array_equal(effective_conductivity(x, conductivity=[1, 50]), expected)


@pytest.mark.parametrize("boundary", ["mirror", None, True, ["faces"]])
def test_an_unknown_boundary_is_refused(boundary):
    with pytest.raises(ValueError, match=r"`boundary` must be .*'faces'"):
        effective_conductivity(tiles(1), conductivity=[1, 2], boundary=boundary)
