"""What the element and the stopping rule must get right beside voids."""

import numpy as np
import pytest
import tifffile

from mkscale import (
    conductivity_tensor,
    effective_conductivity,
    effective_stiffness,
    stiffness_tensor,
    synthesize,
)

SOLID = {"young": [0, 1], "poisson": [0.3, 0.3]}


@pytest.mark.parametrize("size", [32, 33])
@pytest.mark.parametrize("depth", [(), (2,)])
@pytest.mark.parametrize("pore", [0, 1e-8])
def test_a_diagonal_wall_of_one_voxel_lets_nothing_across(size, depth, pore):
    x = (np.indices((size, size, *depth))[:2].sum(axis=0) % size > 0)[None]
    given = {"boundary": "periodic", "tol": 1e-6}
    across = np.r_[1, 1, [0] * len(depth)] / 2**0.5
    (k,) = conductivity_tensor(x, conductivity=[pore, 1], **given)
    assert k[0, 0] > 0.4
    assert abs(across @ k @ across) < 1e-5
    strain = [0.5, 0.5, 0, 0, 0, 1] if depth else [0.5, 0.5, 1]
    (c,) = stiffness_tensor(x, **SOLID | {"young": [pore, 1]}, **given)
    assert abs(strain @ c @ strain) < 1e-5


@pytest.mark.parametrize("boundary", ["periodic", "faces"])
@pytest.mark.parametrize("shift", [(4, 4, 0), (4, 4, 4)], ids=["edge", "corner"])
def test_blocks_that_meet_at_an_edge_or_a_corner_carry_nothing(boundary, shift):
    x = np.zeros((8, 9, 9), bool)
    x[:4, :4, :4] = True
    x = (x | np.roll(x, shift, (0, 1, 2)))[None]
    assert effective_conductivity(x, conductivity=[0, 1], boundary=boundary) == [0]
    assert effective_stiffness(x, boundary=boundary, **SOLID) == [0]


@pytest.mark.parametrize("shell", [0, 1e-6])
def test_a_sphere_in_an_insulating_shell_is_a_hole(shell):
    x = np.digitize(np.linalg.norm(np.indices((48, 48, 48)) - 23.5, axis=0), [15, 16])[None]
    share = 4 / 3 * np.pi * (16 / 48) ** 3
    found = effective_conductivity(x, conductivity=[10, shell, 1])
    assert found == pytest.approx([2 * (1 - share) / (2 + share)], 0.01)  # Maxwell's


@pytest.mark.parametrize("seed", range(3))
def test_parity_changes_nothing(seed):
    """Two periods of an odd grid are an even one, and a layer of void beside it changes parity."""
    x = synthesize(1, shape=(9, 11), volume_fraction=(0.75, 0.75), seed=seed)
    x[..., -1] = 0
    for solve, material in (
        (effective_stiffness, SOLID),
        (effective_conductivity, {"conductivity": [0, 1]}),
    ):
        odd, doubled, wider = (
            solve(one, boundary="periodic", tol=1e-7, **material)
            for one in (x, np.tile(x, (2, 2)), np.pad(x, [(0, 0), (0, 0), (0, 1)]))
        )
        assert [*doubled, *(wider * 12 / 11)] == pytest.approx([*odd, *odd], 1e-6)


def test_a_strut_of_one_voxel_bends_as_a_beam():
    """Two bars are pulled apart. The beam that joins them lies across the load."""
    x, length = np.zeros((1, 9, 56), bool), 40
    x[:, :8, :8] = x[:, 1:, -8:] = x[:, 4] = True
    x[:, 5:, :8] = x[:, :4, -8:] = False
    found = effective_stiffness(x, young=[0, 1], poisson=[0, 0], boundary="faces", tol=1e-3)
    assert found * 56 / 9 == pytest.approx([1 / length**3], 0.15)


@pytest.mark.parametrize(
    ("solve", "material"),
    [
        (effective_conductivity, {"conductivity": [1, 0, 0]}),
        (effective_stiffness, {"young": [0, 1, 1], "poisson": [0.3] * 3}),
        (effective_stiffness, {"young": [0, 140, 2], "poisson": [0.3] * 3}),
    ],
)
def test_an_electrode_tile_is_within_tol_and_near_its_finer_grid(solve, material, data_folder):
    x = tifffile.imread(data_folder / "electrode.tiff")[None, 100:116, 50:66, 60:76] // 85
    found = solve(x, max_iter=1500, **material)
    assert found > 0
    assert found == pytest.approx(solve(x, tol=1e-8, **material), 1e-4)
    finer = np.kron(x, np.ones((1, 4, 4, 4), np.uint8))
    assert found == pytest.approx(solve(finer, tol=1e-2, **material), 0.03)


def test_a_corner_of_the_electrode_with_two_solids_converges(data_folder):
    x = tifffile.imread(data_folder / "electrode.tiff")[None, :64, :64, :64] // 85
    found = effective_stiffness(x, young=[0, 140, 2], poisson=[0.3] * 3, max_iter=1000)
    assert 0 < found < 140 * (x == 1).mean()


@pytest.mark.parametrize("seed", range(12))
def test_tol_holds_on_random_porous_samples(seed):
    rng = np.random.default_rng(seed)
    values = [[0, 1, 1], [0, 140, 2], [1e-3, 1, 1]][seed % 3]
    x = synthesize(1, shape=(24, 24), volume_fraction=(0.7, 0.9), family="mixed", seed=seed)
    x = x * rng.integers(1, 3, x.shape)
    given = {"boundary": ["periodic", "faces"][seed % 2], "spacing": rng.choice([1, 3], 2)}
    for solve, material in [
        (effective_stiffness, {"young": values, "poisson": [0.3] * 3}),
        (effective_conductivity, {"conductivity": values}),
    ]:
        exact = solve(x, tol=1e-8, **given, **material)
        for tol in (1e-2, 1e-4):
            assert solve(x, tol=tol, **given, **material) == pytest.approx(exact, tol)


@pytest.mark.parametrize("plain", ["", "1"])
@pytest.mark.parametrize("tol", [1e-4, 1e-8])
def test_a_cut_sample_with_many_joints_gives_exactly_0(tol, plain, monkeypatch):
    monkeypatch.setenv("MKSCALE_PLAIN", plain)
    x = np.random.default_rng(0).random((1, 200, 24)) < 0.85
    x[:, 20:23] = False
    given = {"tol": tol, "boundary": "faces"}
    assert effective_conductivity(x, conductivity=[0, 1], spacing=[5, 1], **given) == [0]
    assert effective_stiffness(x, **SOLID, **given) == [0]
