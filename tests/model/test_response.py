"""Response features, against dense matrices and closed forms."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import eigh_tridiagonal, orth

from mkscale import ResponseFeatures, effective_conductivity, synthesize
from oracles import element_gradient, mirrored, random_structures

pytestmark = pytest.mark.filterwarnings("error")

# The larger ones run in compiled kernels. Even sizes have waves that the gradient cannot see.
GRIDS = [
    ((5, 7), 1),
    ((6, 4), (1, 3)),
    ((4, 3, 5), 1),
    ((17, 16), (2, 1)),
    ((6, 7, 8), (2, 1, 1.5)),
]


def features(x, **options):
    transformer = ResponseFeatures(**options).fit(x)
    return pd.DataFrame(transformer.transform(x), columns=transformer.get_feature_names_out())


@cache
def gradient_fields(grid, spacing):
    return orth(element_gradient(grid, spacing).reshape(-1, np.prod(grid)), 1e-9)


def spectral_measure(mask, spacing):
    """The eigenvalues of ΓχΓ among gradient fields, and for each axis the weights of Γ(χ eₐ)."""
    basis = gradient_fields(mask.shape, spacing)
    indicator = np.repeat(mask.ravel(), mask.ndim)
    values, vectors = np.linalg.eigh(basis.T @ (indicator[:, None] * basis))
    starts = (indicator * np.tile(np.eye(mask.ndim), mask.size)) @ basis
    return values, (starts @ vectors) ** 2 / mask.size


def stieltjes(values, weights, steps):
    """The recurrence of the polynomials that are orthogonal under a measure."""
    before, now, alphas, betas = 0, np.full_like(values, weights.sum() ** -0.5), [], [0]
    for _ in range(steps):
        alphas.append(weights @ (values * now**2))
        following = (values - alphas[-1]) * now - betas[-1] * before
        betas.append(np.sqrt(weights @ following**2))
        before, now = now, following / betas[-1]
    return alphas, betas[1:-1]


def coefficients(row, prefix, steps):
    alphas = [row[f"{prefix}_alpha{n + 1}"] for n in range(steps)]
    return alphas, [row[f"{prefix}_beta{n}"] for n in range(1, steps)]


@pytest.mark.parametrize(("grid", "spacing"), GRIDS)
def test_the_coefficients_are_those_of_a_dense_eigendecomposition(grid, spacing):
    x = random_structures(1, grid, phases=3, seed=3)
    row = features(x, steps=4, spacing=spacing).iloc[0]
    for phase in range(3):
        mask = x[0] == phase
        assert row[f"phase{phase}_fraction"] == mask.mean()
        values, by_axis = spectral_measure(mask, spacing)
        for axis, weights in enumerate(by_axis):
            found = coefficients(row, f"phase{phase}_axis{axis}", 4)
            for ours, exact in zip(found, stieltjes(values, weights, 4), strict=True):
                np.testing.assert_allclose(ours, exact, atol=2e-4)
            # The bound is Gauss's quadrature of the integral that gives the conductivity.
            nodes, vectors = eigh_tridiagonal(*stieltjes(values, weights, 4))
            integral = weights.sum() * vectors[0] ** 2 @ (1 / (1 + 49 * nodes))
            bound = np.exp(row[f"phase{phase}_axis{axis}_bound_strong"])
            assert bound == pytest.approx(1 + 49 * mask.mean() - 49**2 * integral, 1e-3)


@pytest.mark.parametrize(("grid", "spacing"), GRIDS)
def test_the_moments_are_means_over_the_whole_spectrum(grid, spacing):
    x = random_structures(3, grid, seed=1)
    frequencies = np.stack(np.meshgrid(*map(np.fft.fftfreq, grid), indexing="ij"), axis=-1)
    sides = np.broadcast_to(spacing, len(grid)) / np.min(spacing)
    cosines = np.cos(np.pi * frequencies).round(12)
    others = np.stack([np.delete(cosines, n, -1).prod(-1) for n in range(len(grid))], axis=-1)
    waves = np.sin(np.pi * frequencies) * others / sides
    seen = (lengths := np.linalg.norm(waves, axis=-1)) > 0
    units, numbers = waves[seen] / lengths[seen, None], 2 * np.pi * frequencies[seen] / sides
    for sample, (_, row) in zip(x, features(x, spacing=spacing).iterrows(), strict=True):
        power = abs(np.fft.fftn(sample))[seen] ** 2
        moments = row.filter(like="moment")
        assert len(moments) == {2: 8, 3: 21}[len(grid)]
        for name, value in moments.items():
            products = units[:, list(map(int, name.partition("moment")[2]))].prod(axis=1)
            assert value == pytest.approx(np.average(products, weights=power), abs=1e-5)
        for name, exponent in ("number", 1), ("number_squared", 2), ("length", -1):
            mean = np.average(np.linalg.norm(numbers, axis=1) ** exponent, weights=power)
            assert row[f"phase1_log_wave_{name}"] == pytest.approx(np.log(mean), abs=1e-5)


def test_the_bounds_close_in_on_the_solver():
    x = synthesize(8, shape=(20, 21), family="mixed")
    for name, ratio in ("weak", 1 / 50), ("strong", 50):
        exact = effective_conductivity(x, conductivity=[1, ratio], axis=1, tol=1e-6)
        few, many = (np.exp(features(x, steps=n)[f"phase1_axis1_bound_{name}"]) for n in (2, 12))
        assert (few >= many).all()
        assert (many >= exact * (1 - 1e-4)).all()
        np.testing.assert_allclose(many, exact, 0.01)


@pytest.mark.parametrize("grid", [(8, 9), (20, 21), (9, 8, 10)])
def test_a_laminate_and_single_phases_have_their_closed_forms(grid):
    x = np.zeros((3, *grid), np.uint8)
    x[0, :3], x[1] = 1, 1
    table, share = features(x), 3 / grid[0]
    assert np.isfinite(table).all(axis=None)
    across = [1 / (1 - share + share / 50), 50, 1]
    np.testing.assert_allclose(np.exp(table["phase1_axis0_bound_strong"]), across, 1e-4)
    along = [1 + 49 * share, 50, 1]
    np.testing.assert_allclose(np.exp(table["phase1_axis1_bound_strong"]), along, 1e-4)
    np.testing.assert_allclose(table["phase1_moment00"], [1, 1 / len(grid), 1 / len(grid)], 1e-5)
    assert (table.filter(like="beta") == 0).all(axis=None)


@pytest.mark.parametrize("grid", [(9, 11), (17, 16, 18)])
def test_neither_shifting_nor_repeating_a_sample_changes_them(grid):
    x = synthesize(4, shape=grid, family="mixed")
    transformer = ResponseFeatures().fit(x)
    for other in np.roll(x, (2, 5), (1, 2)), np.tile(x, (1, 3, *[1] * (len(grid) - 1))):
        np.testing.assert_allclose(
            transformer.transform(other), transformer.transform(x), atol=2e-3
        )


def test_turning_a_sample_moves_them_to_another_axis():
    x = synthesize(4, shape=(8, 9, 10), family="mixed")
    one, turned = features(x, spacing=(1, 2, 3)), features(x.swapaxes(1, 3), spacing=(3, 2, 1))
    for before, after in ("axis0", "axis2"), ("mean_", "mean_"), ("moment0001", "moment1222"):
        np.testing.assert_allclose(one.filter(like=before), turned.filter(like=after), atol=1e-3)


X = random_structures(2, (5, 6))


@pytest.mark.parametrize(
    ("options", "fitted", "used", "message"),
    [
        ({"steps": 0}, X, X, "steps` must be a whole number"),
        ({"steps": 99}, X, X, "at most 12"),
        ({"spacing": (1, 2, 3)}, X, X, "gives 3 sizes"),
        ({}, 255 * X, X, "255.*read_structures"),
        ({}, X / 2, X, "threshold"),
        ({}, X, 2 * X, "index 2, but the model knows only 0 to 1"),
        ({}, X[None], X, r"3-D samples.*x\[None\]"),
    ],
)
def test_refuses(options, fitted, used, message):
    with pytest.raises(ValueError, match=message):
        ResponseFeatures(**options).fit(fitted).transform(used)


@pytest.mark.parametrize("grid", [(9, 8), (20, 17), (6, 7, 9)])
def test_under_faces_they_are_those_of_the_mirrored_sample(grid):
    x, spacing = random_structures(3, grid, phases=3), (1, 2, 1.5)[: len(grid)]
    x[0] = 1
    expected = features(mirrored(x), boundary="periodic", spacing=spacing)
    np.testing.assert_allclose(features(x, boundary="faces", spacing=spacing), expected, atol=2e-4)
