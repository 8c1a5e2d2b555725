import json
from pathlib import Path

import dask.array as da
import numpy as np
import pytest

import mkscale
from mkscale import conductivity_tensor, stiffness_tensor, synthesize
from mkscale.physics.conductivity import ConductivitySolver
from mkscale.physics.solver import Watcher
from mkscale.physics.stiffness import StiffnessSolver
from oracles import (
    finite_element_conductivity,
    finite_element_stiffness,
    random_structures,
    voigt_pairs,
)

MATERIAL = {"young": [2.4, 120], "poisson": [0.35, 0.2]}


def assert_within(found, exact, tol=1e-4):
    """Each entry is judged against the diagonal entries of its row and its column."""
    scale = np.sqrt(np.outer(*[exact.diagonal().clip(0)] * 2))
    np.testing.assert_array_less(abs(found - exact), tol * scale + 1e-12)


def full(voigt):
    dims = 2 if len(voigt) == 3 else 3
    (i, j), place = voigt_pairs(dims), np.zeros((dims, dims), int)
    place[i, j] = place[j, i] = range(len(i))
    return voigt[place][:, :, place]


def turned(tensor, rotation):
    """Either kind, in Voigt's order if it is a stiffness."""
    if len(tensor) == len(rotation):
        return rotation @ tensor @ rotation.T
    i, j = voigt_pairs(len(rotation))
    return np.einsum("ai,bj,ck,dl,ijkl", *[rotation] * 4, full(tensor))[i, j][:, i, j]


def backus(young, poisson, dims):
    """The closed form for equally thick layers that are stacked along axis 0."""
    young, poisson = np.array(young), np.array(poisson)
    shear = young / 2 / (1 + poisson)
    lame = 2 * shear * poisson / (1 - 2 * poisson)
    modulus = lame + 2 * shear
    across, ratio = 1 / np.mean(1 / modulus), np.mean(lame / modulus)
    along = np.mean(modulus - lame**2 / modulus) + ratio**2 * across
    tensor = np.diag([across, along, along, shear.mean(), *[1 / np.mean(1 / shear)] * 2])
    tensor[0, 1:3] = tensor[1:3, 0] = ratio * across
    tensor[1, 2] = tensor[2, 1] = along - 2 * shear.mean()
    return tensor if dims == 3 else tensor[np.ix_([0, 1, 5], [0, 1, 5])]


@pytest.mark.parametrize(
    ("waves", "spacing"),
    [
        ((1, 0), (1, 1)),
        ((0, 1), (1, 3)),
        ((1, 1), (1, 1)),
        ((1, -1), (1, 2.5)),
        ((1, 0, 0), (1, 1, 1)),
        ((0, 0, 1), (2, 1, 5)),
        ((0, 1, -1), (1, 1, 1)),
        ((1, 1, 1), (2, 1, 3)),
    ],
)
def test_laminates_along_and_across_the_axes(waves, spacing):
    dims, material = len(waves), {"young": [2.4, 120, 30], "poisson": [0.35, 0.2, 0.1]}
    x = np.tensordot(waves, np.indices((9,) * dims), 1)[None] % 9 // 3
    rotation = np.linalg.qr(np.divide(waves, spacing)[:, None], "complete")[0]
    found = stiffness_tensor(x, spacing=spacing, **material)
    assert_within(found[0], turned(backus(**material, dims=dims), rotation))
    values = np.array([1, 50, 7])
    layered = np.diag([1 / np.mean(1 / values), *[values.mean()] * (dims - 1)])
    found = conductivity_tensor(x, conductivity=values, spacing=spacing)
    assert_within(found[0], turned(layered, rotation))


@pytest.mark.parametrize("name", ["stiffness_tensor", "conductivity_tensor"])
def test_against_fans(name):
    """tests/benchmarks/fans.py recorded these with FANS 0.6.2."""
    recorded = json.loads(Path(__file__).with_name("fans.json").read_text())
    x = np.array(list("".join(recorded["structure"])), int).reshape(1, *recorded["grid"])
    solve, exact = getattr(mkscale, name), np.array(recorded[name]["value"])
    assert abs(exact).min() > 1e-3 * abs(exact).max()
    for tol in (1e-2, 1e-4, 1e-6):
        (found,) = solve(x, spacing=recorded["spacing"], tol=tol, **recorded[name]["material"])
        assert_within(found, exact, tol)


@pytest.mark.parametrize(("grid", "spacing"), [((9, 8), (1, 3)), ((4, 3, 5), (2, 1, 1))])
@pytest.mark.parametrize("values", [[2, 120, 30], [1, 3000, 30], [0, 1, 9], [0, 0, 1], [0, 1, 900]])
@pytest.mark.parametrize("boundary", ["periodic", "faces"])
def test_against_dense_elements(grid, spacing, values, boundary):
    x, poisson = random_structures(2, grid, phases=3), [0.3, 0.1, 0.4]
    given = {"spacing": np.array(spacing), "boundary": boundary}
    stiffness = stiffness_tensor(x, young=values, poisson=poisson, **given)
    conductivity = conductivity_tensor(x, conductivity=values, **given)
    for sample, c, k in zip(x, stiffness, conductivity, strict=True):
        assert_within(c, finite_element_stiffness(sample, values, poisson, **given))
        assert_within(k, finite_element_conductivity(sample, values, **given))


@pytest.mark.parametrize("grid", [(11, 14), (7, 10, 9)])
@pytest.mark.parametrize("seed", range(2))
def test_turning_the_structure_turns_the_tensor(grid, seed):
    rng, dims = np.random.default_rng(seed), len(grid)
    x, spacing = synthesize(1, shape=grid, seed=seed), rng.uniform(1, 2, dims)
    order, flipped = np.roll(range(dims), 1 + seed), rng.integers(dims)
    other = np.flip(x[0].transpose(order), flipped)[None]
    rotation = np.eye(dims)[order]
    rotation[flipped] *= -1
    for solve, material in [
        (stiffness_tensor, MATERIAL),
        (conductivity_tensor, {"conductivity": [1, 50]}),
    ]:
        (before,) = solve(x, spacing=spacing, **material)
        (after,) = solve(other, spacing=spacing[order], **material)
        assert_within(after, turned(before, rotation), 2e-4)
        np.testing.assert_array_equal(before, before.T)
        assert np.linalg.eigvalsh(before).min() > 0


def test_a_cubic_structure_has_three_constants():
    x = (np.sum((np.indices((9, 9, 9)) - 4) ** 2, axis=0) < 14)[None]
    (found,) = stiffness_tensor(x, **MATERIAL)
    cubic = np.diag([found[0, 0] - found[0, 1]] * 3 + [found[3, 3]] * 3)
    cubic[:3, :3] += found[0, 1]
    assert_within(found, cubic, 2e-4)


def test_free_sheets_are_in_plane_stress_and_carry_nothing_across():
    x = np.zeros((1, 8, 5, 5), bool)
    x[:, :2] = True
    expected = np.zeros((6, 6))
    expected[1:3, 1:3], expected[3, 3] = np.array([[1, 0.25], [0.25, 1]]) / 0.9375, 0.4
    assert_within(stiffness_tensor(x, young=[0, 4], poisson=[0.3, 0.25])[0], expected)
    np.testing.assert_array_equal(stiffness_tensor(x * 0, young=[0, 4], poisson=[0, 0]), 0)


def test_dask_input_gives_dask_output():
    mild = MATERIAL | {"young": [2, 3]}
    for grid in [(6, 5), (4, 5, 3)]:
        x = random_structures(3, grid)
        lazy = stiffness_tensor(da.from_array(x, chunks=2), **mild)
        assert lazy.shape == (3, *[3 * len(grid) - 3] * 2)
        np.testing.assert_array_equal(lazy.compute(), stiffness_tensor(x, **mild))


@pytest.mark.parametrize("grid", [(9, 8), (16, 12, 20)])
def test_the_fields_average_to_the_tensor(grid):
    (x,), dims = synthesize(1, shape=grid, volume_fraction=(0.8, 0.8)), len(grid)
    for solver in (
        StiffnessSolver(dims, MATERIAL, tol=1e-10, boundary="periodic"),
        ConductivitySolver(dims, {"conductivity": [0, 3]}, tol=1e-10, boundary="periodic"),
    ):
        fields, shares = {}, []
        tensor = solver.solve(x, Watcher(shares.append, fields.__setitem__))
        means = [field.reshape(len(field), -1).mean(axis=1) for field in fields.values()]
        assert_within(np.array(means), tensor)
        assert 0 < min(shares) < max(shares) == shares[-1] == 1
    assert not fields[0][:, x == 0].any()
