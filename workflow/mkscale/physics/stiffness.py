"""Effective stiffness of periodic structures with isotropic phases."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from mkscale.compute.arrays import Array, as_structures, map_samples, warn_of_lone_cube
from mkscale.errors import InputError
from mkscale.physics import checks
from mkscale.physics.material import Material, Rows
from mkscale.physics.periodic import PeriodicSolver
from mkscale.quantities import VOIGT, load_cases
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
    young, poisson : Young's modulus and Poisson's ratio of each phase. A void has the modulus 0.
    axis : the grid axis that is stretched
    spacing : the voxel's size along each grid axis, if it is no cube
    tol : a bound on the relative error against the exact solution on this grid
    max_iter : a sample that needs more iterations raises a `RuntimeError`
    """
    warn_of_lone_cube(x := as_structures(x))
    solver = stiffness_solver(x.ndim - 1, young, poisson, [axis], spacing, tol, max_iter)
    return map_samples(solver, x, (1, 1))[:, 0, 0]


def stiffness_tensor(
    x: Array,
    *,
    young: Sequence[float],
    poisson: Sequence[float],
    spacing: Sizes | None = None,
    tol: float = 1e-4,
    max_iter: int = 10_000,
) -> Array:
    """The stiffness tensor of each periodic structure, in the units of `young`.

    It is shaped (samples, 6, 6), in Voigt's order 11, 22, 33, 23, 13, 12, where 1 is grid axis 0.
    Shear strains are the engineering ones, so C44 is a shear modulus. In 2-D it is for plane
    strain, and shaped (samples, 3, 3) in the order 11, 22, 12.

    Parameters
    ----------
    x : NumPy, Dask or CuPy array of phase indices, shaped (samples, *grid)
    young, poisson : Young's modulus and Poisson's ratio of each phase. A void has the modulus 0.
    spacing : the voxel's size along each grid axis, if it is no cube
    tol : Cij is within tol × √(Cii Cjj) of the exact solution on this grid
    max_iter : a load case that needs more iterations raises a `RuntimeError`
    """
    warn_of_lone_cube(x := as_structures(x))
    solver = stiffness_solver(x.ndim - 1, young, poisson, None, spacing, tol, max_iter)
    return map_samples(solver, x, (len(solver.loads),) * 2)


def stiffness_solver(
    dims: int,
    young: Sequence[float],
    poisson: Sequence[float],
    axes: Sequence[int] | None = None,
    spacing: Sizes | None = None,
    tol: float = 1e-4,
    max_iter: int = 10_000,
) -> PeriodicSolver:
    """Its load cases stretch each of the `axes`, and shear each pair of them, in Voigt's order."""
    return PeriodicSolver(
        material=_material(dims, young, poisson),
        loads=tuple(VOIGT[case] for case in load_cases("stiffness", checks.grid_axes(dims, axes))),
        field_entries=tuple(VOIGT[case] for case in load_cases("stiffness", range(dims))),
        **checks.settings(dims, spacing, tol, max_iter),
    )


def hookes_law(constants: Sequence[Any], gradient: Rows) -> Rows:
    (lame, shear), axes = constants, range(len(gradient))
    pressure = lame * sum((gradient[i][i] for i in axes[1:]), start=gradient[0][0])
    stress = [list(row) for row in gradient]
    for i, j in itertools.combinations_with_replacement(axes, 2):
        entry = shear * (gradient[i][j] + gradient[j][i])
        stress[i][j] = stress[j][i] = entry + pressure if i == j else entry
    return stress


def _material(dims: int, young: Sequence[float], poisson: Sequence[float]) -> Material:
    moduli, ratios = checks.per_phase("young", young), checks.per_phase("poisson", poisson)
    if moduli.shape != ratios.shape:
        raise InputError(
            f"`young` and `poisson` must each list one value per phase, not {young!r} and "
            f"{poisson!r}."
        )
    if (moduli < 0).any() or not moduli.any():
        raise InputError(f"`young` must be positive, or 0 for voids, not {young!r}.")
    if not ((ratios > -1) & (ratios < 0.5)).all():
        raise InputError(f"`poisson` must lie between -1 and 0.5, not {poisson!r}.")
    shear = moduli / (2 * (1 + ratios))
    lame = 2 * shear * ratios / (1 - 2 * ratios)
    # The reference lies halfway between the solid phases, and its shear modulus is the unit.
    solids = np.stack([lame + 2 * shear / dims, shear])[:, moduli > 0]
    least, most = solids.min(axis=1), solids.max(axis=1)
    bulk, unit = reference = np.sqrt(least * most)
    return Material(
        law=hookes_law,
        components=dims,
        constants=np.stack([lame, shear]) / unit,
        unit=float(unit),
        coupling=float(1 - 1 / (bulk / unit + 2 - 2 / dims)),
        softest=float(min(least / reference)),
        contrast=float(most.max() / least.min()),
        listed_in="`young` and `poisson` list",
    )
