"""Effective conductivity of periodic structures with isotropic phases."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.fft

from mkscale.compute.arrays import Array, as_structures, map_samples, warn_of_lone_cube
from mkscale.errors import InputError
from mkscale.physics import checks, willot
from mkscale.physics.minimize import minimize_energy
from mkscale.spacing import Sizes

# Of the mean conductivity. A sample that no path crosses has none, and so no relative error.
_NEGLIGIBLE = 1e-6
# Pores leave the eigenvalues no true lower bound. This one suffices for voxel noise, whose
# clusters hang on single corners.
_SLOWEST_MODE = 1e-7


def effective_conductivity(
    x: Array,
    *,
    conductivity: Sequence[float],
    axis: int = 0,
    spacing: Sizes | None = None,
    tol: float = 1e-4,
    max_iter: int = 10_000,
) -> Array:
    """The conductivity of each periodic structure along `axis`, in the units of `conductivity`.

    It serves for heat, charge and diffusion alike.

    Parameters
    ----------
    x : NumPy, Dask or CuPy array of phase indices, shaped (samples, *grid)
    conductivity : one value for each phase; 0 for a pore
    axis : the grid axis of the mean gradient
    spacing : the voxel's size along each grid axis, if it is no cube
    tol : the relative error against the exact solution on this grid
    max_iter : a sample that needs more iterations raises a `RuntimeError`
    """
    warn_of_lone_cube(x := as_structures(x))
    values = checks.per_phase("conductivity", conductivity)
    if (values < 0).any() or not values.any():
        raise InputError(f"conductivity must be positive, or 0 for pores, not {conductivity!r}.")
    checks.solver_settings(x, axis, tol, max_iter)
    steps = checks.voxel_steps(x, spacing)
    return map_samples(Conductivity(values, axis, tol, max_iter, steps), x, ())


@dataclass(frozen=True)
class Conductivity:
    """Solves for the potential that a unit mean gradient along `axis` causes."""

    values: np.ndarray
    axis: int
    tol: float
    max_iter: int
    steps: willot.Steps = None

    def __call__(self, structures: np.ndarray) -> np.ndarray:
        structures = checks.with_listed_phases(structures, len(self.values), "conductivity lists")
        grid, unit = structures.shape[1:], float(self.values.max())
        lowest = float(self.values[self.values > 0].min()) / unit
        pores = not self.values.all()
        dtype = checks.precision(np.inf if pores else 1 / lowest, self.tol)
        if pores:
            lowest *= min(_SLOWEST_MODE, 1 / structures[0].size)
        squares = (willot.wave_vectors(grid, self.steps) ** 2).sum(axis=0)
        squares[squares == 0] = np.inf  # modes that cause no gradient stay at rest
        green, relative = (1 / squares).astype(dtype), (self.values / unit).astype(dtype)
        fields = (relative[structure.astype(np.intp)] for structure in structures)
        return unit * np.array([self._solve(field, green, lowest, pores) for field in fields])

    def _solve(self, field: np.ndarray, green: np.ndarray, lowest: float, pores: bool) -> float:
        def sources(potential: np.ndarray) -> np.ndarray:
            slopes = willot.gradient(potential, self.steps)
            return willot.gradient_transposed(
                [np.multiply(s, field, out=s) for s in slopes], self.steps
            )

        def precondition(residual: np.ndarray) -> np.ndarray:
            return scipy.fft.irfftn(
                scipy.fft.rfftn(residual) * green, field.shape, overwrite_x=True
            )

        flux = [field * (axis == self.axis) for axis in range(field.ndim)]
        at_rest = float(field.sum(dtype=np.float64))
        negligible = _NEGLIGIBLE * at_rest * pores
        potential = minimize_energy(
            sources,
            precondition,
            -willot.gradient_transposed(flux, self.steps),
            energy=at_rest,
            lowest_eigenvalue=lowest,
            tol=self.tol,
            max_iter=self.max_iter,
            negligible=negligible,
        )
        slopes = willot.gradient(potential, self.steps)
        slopes[self.axis] += 1
        energy = sum(float(np.sum(field * slope**2, dtype=np.float64)) for slope in slopes)
        return energy / field.size if energy > self.tol * negligible else 0.0
