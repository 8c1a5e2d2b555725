"""Effective conductivity of periodic structures with isotropic phases."""

from collections.abc import Sequence
from typing import Any

from mkscale.compute.arrays import Array, as_structures, map_samples, warn_of_lone_cube
from mkscale.errors import InputError
from mkscale.physics import solver as checks
from mkscale.physics.periodic import PeriodicSolver
from mkscale.physics.plain import Material, Rows
from mkscale.spacing import Sizes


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
    solver = conductivity_solver(x.ndim - 1, conductivity, [axis], spacing, tol, max_iter)
    return map_samples(solver, x, (1, 1))[:, 0, 0]


def conductivity_tensor(
    x: Array,
    *,
    conductivity: Sequence[float],
    spacing: Sizes | None = None,
    tol: float = 1e-4,
    max_iter: int = 10_000,
) -> Array:
    """The conductivity tensor of each periodic structure, in the units of `conductivity`.

    It is shaped (samples, d, d), with a row and a column for each of the grid's d axes.

    Parameters
    ----------
    x : NumPy, Dask or CuPy array of phase indices, shaped (samples, *grid)
    conductivity : one value for each phase; 0 for a pore
    spacing : the voxel's size along each grid axis, if it is no cube
    tol : kij is within tol × √(kii kjj) of the exact solution on this grid
    max_iter : a load case that needs more iterations raises a `RuntimeError`
    """
    warn_of_lone_cube(x := as_structures(x))
    solver = conductivity_solver(x.ndim - 1, conductivity, None, spacing, tol, max_iter)
    return map_samples(solver, x, (len(solver.loads),) * 2)


def conductivity_solver(
    dims: int,
    conductivity: Sequence[float],
    axes: Sequence[int] | None = None,
    spacing: Sizes | None = None,
    tol: float = 1e-4,
    max_iter: int = 10_000,
) -> PeriodicSolver:
    """Its load cases are a mean gradient along each of the `axes`."""
    return PeriodicSolver(
        material=conductor(conductivity),
        loads=tuple((0, axis) for axis in checks.grid_axes(dims, axes)),
        field_entries=tuple((0, axis) for axis in range(dims)),
        **checks.settings(dims, spacing, tol, max_iter),
    )


def ohms_law(constants: Sequence[Any], gradient: Rows) -> Rows:
    return [[constants[0] * slope for slope in gradient[0]]]


def conductor(conductivity: Sequence[float]) -> Material:
    values = checks.per_phase("conductivity", conductivity)
    if (values < 0).any() or not values.any():
        raise InputError(f"`conductivity` must be positive, or 0 for pores, not {conductivity!r}.")
    unit, least = float(values.max()), float(values[values > 0].min())
    return Material(
        law=ohms_law,
        components=1,
        constants=values[None] / unit,
        unit=unit,
        coupling=0,
        softest=least / unit,
        contrast=unit / least,
        listed_in="`conductivity` lists",
    )
