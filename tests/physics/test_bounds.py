import numpy as np
import pytest

from mkscale.physics.conductivity import ConductivitySolver
from mkscale.physics.stiffness import elastic_bounds

SHARE = np.array([0.1, 0.5, 0.8])  # of the stronger phase
TWO = np.column_stack([1 - SHARE, SHARE])


def conductivity_bounds(fractions, values, dims):
    solver = ConductivitySolver(dims, {"conductivity": values}, axes=[0])
    return solver.columns(np.ones((len(fractions), 1, 1)), fractions)


@pytest.mark.parametrize("dims", [2, 3])
def test_two_conductors_give_maxwells_formulas(dims):
    bounds = conductivity_bounds(TWO, np.array([2.0, 30]), dims)
    np.testing.assert_allclose(
        bounds["k_hs_lower"], 2 + SHARE / (1 / 28 + (1 - SHARE) / (dims * 2))
    )
    np.testing.assert_allclose(
        bounds["k_hs_upper"], 30 + (1 - SHARE) / (-1 / 28 + SHARE / (dims * 30))
    )
    np.testing.assert_allclose(bounds["k_voigt"], 2 + 28 * SHARE)
    np.testing.assert_allclose(bounds["k_reuss"], 60 / (30 - 28 * SHARE))


def test_two_solids_give_hashin_and_shtrikmans_formulas():
    k, g = np.array([3.0, 40]), np.array([1.0, 25])
    bulk, shear = elastic_bounds(TWO, k, g, 3)
    for side, (a, b) in {"hs_lower": (0, 1), "hs_upper": (1, 0)}.items():
        own, other, stiff = TWO[:, a], TWO[:, b], 3 * k[a] + 4 * g[a]
        expected = k[a] + other / (1 / (k[b] - k[a]) + 3 * own / stiff)
        np.testing.assert_allclose(bulk[f"bulk_{side}"], expected)
        term = 6 * (k[a] + 2 * g[a]) * own / (5 * g[a] * stiff)
        expected = g[a] + other / (1 / (g[b] - g[a]) + term)
        np.testing.assert_allclose(shear[f"shear_{side}"], expected)


def test_in_two_dimensions_they_are_hashins_for_fibres():
    k, g = np.array([3.0, 40]), np.array([1.0, 25])
    bulk, shear = elastic_bounds(TWO, k, g, 2)
    np.testing.assert_allclose(bulk["bulk_hs_lower"], 3 + SHARE / (1 / 37 + (1 - SHARE) / (3 + 1)))
    term = SHARE * (40 + 2 * 25) / (2 * 25 * (40 + 25))
    np.testing.assert_allclose(shear["shear_hs_upper"], 25 + (1 - SHARE) / (-1 / 24 + term))


@pytest.mark.filterwarnings("error")
def test_voids_leave_no_lower_bound_unless_a_sample_has_none():
    fractions = np.array([[0.3, 0.7], [0, 1], [1, 0]])
    bulk, shear = elastic_bounds(fractions, np.array([0, 5.0]), np.array([0, 2.0]), 3)
    np.testing.assert_allclose(
        bulk["bulk_hs_upper"], [4 * 5 * 2 * 0.7 / (4 * 2 + 3 * 5 * 0.3), 5, 0]
    )
    np.testing.assert_allclose([shear["shear_reuss"], shear["shear_hs_lower"]], [[0, 2, 0]] * 2)


def test_a_phase_that_is_absent_or_split_in_two_changes_nothing():
    fractions = np.column_stack([SHARE / 3, 0 * SHARE, 1 - SHARE, 2 * SHARE / 3])
    many = conductivity_bounds(fractions, np.array([30.0, 900, 2, 30]), 3)
    for name, values in conductivity_bounds(TWO, np.array([2.0, 30]), 3).items():
        np.testing.assert_allclose(many[name], values)
