"""Conjugate gradients on diagonal operators, whose minima are known."""

import cProfile
import pstats
from functools import partial

import numpy as np
import pytest

from mkscale.physics.minimize import Descent, PlainSearch, PorousDescent, each, minimize_energies

KINDS = [Descent, partial(PorousDescent, share=1 / 4, rounding=1e-26)]
DIAGONALS = np.array([np.geomspace(least, 1, 50) for least in (1, 0.3, 0.01, 0.5, 0.01)])[:, None]
LOADS = np.ones_like(DIAGONALS)
DIAGONALS[3], LOADS[4] = -DIAGONALS[3], 0  # One has no minimum, and one starts at its own.
MINIMA = 1000 - (LOADS**2 / DIAGONALS).sum(axis=(1, 2)) / 10


def minimized(kind, rows, max_iter=99):
    diagonals, energy = DIAGONALS[rows], each([1000.0] * len(rows))
    search = PlainSearch(lambda u: diagonals * u, np.copy, LOADS[rows] / 10**0.5)
    settings = {"lowest_eigenvalue": 0.01, "tol": 1e-6, "max_iter": max_iter}
    descent = kind(energy=energy, negligible=0, progress=[abs] * len(rows), **settings)
    assert minimize_energies(search, descent)
    return np.atleast_1d(descent.energy), search.solution, descent.failures


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("max_iter", "failing"), [(99, [3]), (16, [2, 3])])
def test_each_sample_of_a_batch_stops_or_fails_as_it_would_alone(kind, max_iter, failing):
    energies, solutions, failures = minimized(kind, range(5), max_iter)
    assert sorted(failures) == failing
    np.testing.assert_allclose(np.delete(energies, failing), np.delete(MINIMA, failing), 1e-6)
    for row in range(5):
        (energy,), (solution,), own = minimized(kind, [row], max_iter)
        assert (energy, str(own.get(0))) == (energies[row], str(failures.get(row)))
        np.testing.assert_array_equal(solution, solutions[row])


@pytest.mark.parametrize("share", [1 / 4, 1 / 2])
def test_a_porous_descent_stops_once_its_last_share_of_falls_is_small(share):
    falls = 0.7 ** np.arange(1.0, 400)
    late = [falls[int(count * (1 - share)) : count].sum() for count in range(1, 400)]
    for tol in np.geomspace(1e-3, 1e-24, 30):
        settings = {"lowest_eigenvalue": 1e9, "max_iter": 999, "progress": [abs], "rounding": 0}
        descent = PorousDescent(energy=9.0, negligible=9.0, tol=tol, share=share, **settings)
        descent.begin(1e-30)
        for fall in falls[: np.argmax(np.multiply(late, 1 / share - 1) <= 9 * tol / (1 + tol)) + 1]:
            assert descent.goes_on
            descent.step(1e-60 / fall)
            descent.go_on(1e-30)
        assert not descent.goes_on
        assert not descent.failures


@pytest.mark.parametrize("kind", KINDS)
def test_a_larger_batch_takes_no_more_calls(kind):
    def calls(samples):
        (profile := cProfile.Profile()).runcall(minimized, kind, [2] * samples)
        return pstats.Stats(profile).total_calls

    assert calls(2) >= calls(200)
