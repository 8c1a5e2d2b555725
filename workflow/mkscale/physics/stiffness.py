"""Effective stiffness of periodic structures with isotropic phases."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.fft

from mkscale.compute.arrays import Array, as_structures, map_samples, warn_of_lone_cube
from mkscale.errors import InputError
from mkscale.physics import checks, willot
from mkscale.physics.minimize import minimize_energy
from mkscale.spacing import Sizes


def effective_stiffness(
    x: Array,
    *,
    young: Sequence[float],
    poisson: Sequence[float],
    axis: int = 0,
    spacing: Sizes | None = None,
    tol: float = 1e-4,
    max_iter: int = 10_000,
) -> Array:
    """C11 of each periodic structure along `axis`, in the units of `young`; plane strain in 2-D.

    Parameters
    ----------
    x : NumPy, Dask or CuPy array of phase indices, shaped (samples, *grid)
    young, poisson : Young's modulus and Poisson's ratio, one value for each phase
    axis : the grid axis that is stretched
    spacing : the voxel's size along each grid axis, if it is no cube
    tol : a bound on the relative error against the exact solution on this grid
    max_iter : a sample that needs more iterations raises a `RuntimeError`
    """
    warn_of_lone_cube(x := as_structures(x))
    moduli, ratios = checks.per_phase("young", young), checks.per_phase("poisson", poisson)
    if moduli.shape != ratios.shape:
        raise InputError(
            f"young and poisson must each list one value per phase, not {young!r} and {poisson!r}."
        )
    if not (moduli > 0).all():
        raise InputError(f"young must be positive, not {young!r}. Give pores a small value.")
    if not ((ratios > -1) & (ratios < 0.5)).all():
        raise InputError(f"poisson must lie between -1 and 0.5, not {poisson!r}.")
    checks.solver_settings(x, axis, tol, max_iter)
    steps = checks.voxel_steps(x, spacing)
    shear = moduli / (2 * (1 + ratios))
    lame = 2 * shear * ratios / (1 - 2 * ratios)
    solver = Stiffness(lame, shear, axis, tol, max_iter, steps)
    return map_samples(solver, x, ())


@dataclass(frozen=True)
class Stiffness:
    """Solves for the displacement that a unit mean strain along `axis` causes."""

    lame: np.ndarray
    shear: np.ndarray
    axis: int
    tol: float
    max_iter: int
    steps: willot.Steps = None

    def __call__(self, structures: np.ndarray) -> np.ndarray:
        structures = checks.with_listed_phases(
            structures, len(self.shear), "young and poisson list"
        )
        # A uniform material halfway between the phases preconditions, and sets the unit.
        bulk = self.lame + 2 * self.shear / (structures.ndim - 1)
        unit = float(np.sqrt(self.shear.min() * self.shear.max()))
        reference_bulk = float(np.sqrt(bulk.min() * bulk.max()))
        lowest = float(min(bulk.min() / reference_bulk, self.shear.min() / unit))
        contrast = max(bulk.max(), self.shear.max()) / min(bulk.min(), self.shear.min())
        dtype = checks.precision(contrast, self.tol)
        green = _Green(structures.shape[1:], self.steps, reference_bulk / unit, dtype)
        lame, shear = (self.lame / unit).astype(dtype), (self.shear / unit).astype(dtype)
        results = []
        for structure in structures:
            phases = structure.astype(np.intp)
            material = _Material(lame[phases], shear[phases], self.steps)
            results.append(unit * self._solve(material, green, lowest))
        return np.array(results)

    def _solve(self, material: "_Material", green: "_Green", lowest: float) -> float:
        at_rest = np.zeros((material.lame.ndim, *material.lame.shape), material.lame.dtype)
        displacement = minimize_energy(
            material.forces,
            green,
            -material.forces(at_rest, stretched=self.axis),
            energy=material.energy(at_rest, self.axis),
            lowest_eigenvalue=lowest,
            tol=self.tol,
            max_iter=self.max_iter,
        )
        # The energy's error is of second order in the displacement's, unlike the mean stress's.
        return material.energy(displacement, self.axis) / material.lame.size


@dataclass(frozen=True)
class _Material:
    """Lamé's constants of each voxel."""

    lame: np.ndarray
    shear: np.ndarray
    steps: willot.Steps

    def forces(self, displacement: np.ndarray, stretched: int | None = None) -> np.ndarray:
        stress = self._stress(self._deformation(displacement, stretched))
        return np.stack([willot.gradient_transposed(row, self.steps) for row in stress])

    def energy(self, displacement: np.ndarray, stretched: int) -> float:
        """Stress times strain, summed over the voxels."""
        deformation = self._deformation(displacement, stretched)
        return sum(
            float(np.sum(stress * strain, dtype=np.float64))
            for rows in zip(self._stress(deformation), deformation, strict=True)
            for stress, strain in zip(*rows, strict=True)
        )

    def _stress(self, deformation: list[list[np.ndarray]]) -> list[list[np.ndarray]]:
        axes = range(len(deformation))
        pressure = self.lame * sum((deformation[i][i] for i in axes[1:]), start=deformation[0][0])
        stress = [list(row) for row in deformation]
        for i in axes:
            for j in axes[i:]:
                entry = deformation[i][j] + deformation[j][i]
                entry *= self.shear
                stress[i][j] = stress[j][i] = entry
            stress[i][i] += pressure
        return stress

    def _deformation(
        self, displacement: np.ndarray, stretched: int | None
    ) -> list[list[np.ndarray]]:
        deformation = [willot.gradient(component, self.steps) for component in displacement]
        if stretched is not None:
            deformation[stretched][stretched] += 1
        return deformation


class _Green:
    """Forces to displacements in a uniform material with shear modulus 1."""

    def __init__(
        self, grid: tuple[int, ...], steps: willot.Steps, bulk: float, dtype: type
    ) -> None:
        self.grid = grid
        waves = willot.wave_vectors(grid, steps)
        squares = (waves**2).sum(axis=0)
        squares[squares == 0] = np.inf  # modes that cause no strain stay at rest
        lame = bulk - 2 / len(grid)
        # Each factor comes twice, for a spectrum seen as real and imaginary parts in turn.
        self.compliance: np.ndarray = (1 / squares).repeat(2, -1).astype(dtype)
        longitudinal = waves * np.sqrt((lame + 1) / (lame + 2) / squares)
        self.longitudinal: np.ndarray = longitudinal.repeat(2, -1).astype(dtype)

    def __call__(self, forces: np.ndarray) -> np.ndarray:
        spectra = [scipy.fft.rfftn(force) for force in forces]
        parts = [spectrum.view(forces.dtype) for spectrum in spectra]
        along = sum(
            part * direction for part, direction in zip(parts, self.longitudinal, strict=True)
        )
        for part, direction in zip(parts, self.longitudinal, strict=True):
            part -= along * direction
            part *= self.compliance
        return np.stack(
            [scipy.fft.irfftn(spectrum, self.grid, overwrite_x=True) for spectrum in spectra]
        )
