"""Effective stiffness of periodic structures with isotropic phases."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from mkscale.compute.arrays import Array, as_structures, map_samples, warn_of_lone_cube
from mkscale.errors import InputError
from mkscale.physics import solver as checks
from mkscale.physics.periodic import PeriodicSolver
from mkscale.physics.plain import Material, Rows
from mkscale.physics.properties import VOIGT, load_cases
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


# The constants that engineers quote, from stiffness tensors in Voigt's order.
#
# `tensors` is shaped (samples, 6, 6), or (samples, 3, 3) for plane strain.


def bulk_and_shear(
    young: np.ndarray, poisson: np.ndarray, dims: int
) -> tuple[np.ndarray, np.ndarray]:
    """The moduli of isotropic phases. In 2-D the bulk modulus is that of plane strain."""
    shear = young / (2 * (1 + poisson))
    return 2 * shear * (poisson / (1 - 2 * poisson) + 1 / dims), shear


def isotropic_part(tensors: np.ndarray, dims: int) -> tuple[np.ndarray, np.ndarray]:
    """The bulk and shear moduli of each tensor's mean over all orientations."""
    bulk = tensors[:, :dims, :dims].sum(axis=(1, 2)) / dims**2
    diagonal = tensors.diagonal(axis1=1, axis2=2)
    trace = diagonal[:, :dims].sum(axis=1) + 2 * diagonal[:, dims:].sum(axis=1)
    return bulk, (trace - dims * bulk) / (dims * (dims + 1) - 2)


def engineering_constants(tensors: np.ndarray, noise: float = 0) -> tuple[np.ndarray, np.ndarray]:
    """The modulus under each single stress, and [i, j]: -strain j / strain i under stress i.

    Voids can leave a strain that costs no energy, or no more than the relative `noise` of the
    entries. A stress that would drive it has the modulus 0, and its ratios are NaN.
    """
    compliance, yields = _compliance(tensors, noise)
    moduli = 1 / np.where(yields, np.inf, compliance.diagonal(axis1=1, axis2=2))
    undefined = yields[:, :, None] | yields[:, None, :]
    return moduli, np.where(undefined, np.nan, -compliance * moduli[:, :, None])


def error_growth(tensors: np.ndarray, dims: int, noise: float = 0) -> np.ndarray:
    """Return the most by which any of these constants magnifies the entries' relative error.

    If each Cij is within t √(Cii Cjj), the energy of a strain e is within t (Σ |ei| √Cii)². That
    is far more than t of the energy where the entries nearly cancel, as they do in rubber. The
    moduli's errors count as relative, and the Poisson ratios' as absolute.
    """
    diagonal = tensors.diagonal(axis1=1, axis2=2)
    roots, compliance = np.sqrt(diagonal), _compliance(tensors, noise)[0]
    moduli, ratios = engineering_constants(tensors, noise)
    sizes = (np.abs(compliance) * roots[:, None, :]).sum(axis=2)  # of each stress's strain
    of_moduli = sizes**2 * moduli
    of_ratios = (sizes * moduli)[:, :, None] * sizes[:, None, :] + abs(ratios) * of_moduli[
        ..., None
    ]
    pairs = ~np.eye(dims, dtype=bool)
    bulk, shear = isotropic_part(tensors, dims)
    trace = diagonal[:, :dims].sum(axis=1) + 2 * diagonal[:, dims:].sum(axis=1)
    errors = np.stack([roots[:, :dims].mean(axis=1) ** 2, trace / (dims * (dims + 1) - 2)], axis=1)
    means = np.stack([bulk, shear], axis=1)
    of_means = errors / np.where(means > noise * errors, means, np.inf)
    return np.nanmax(np.hstack([of_moduli, of_ratios[:, :dims, :dims][:, pairs], of_means]), axis=1)


def _compliance(tensors: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """The inverse without the free strains, and for each stress whether it would drive one."""
    noise = max(noise, 1e-14)
    scale = np.sqrt(tensors.diagonal(axis1=1, axis2=2))
    scale = np.where(scale > 0, scale, 1)
    scales = scale[:, :, None] * scale[:, None, :]
    energies, strains = np.linalg.eigh(tensors / scales)
    is_free = energies <= noise * np.abs(strains).sum(axis=1) ** 2
    yields = (strains**2 * is_free[:, None, :]).sum(axis=2) > noise
    inverses = 1 / np.where(is_free, np.inf, energies)
    return (strains * inverses[:, None, :]) @ strains.mT / scales, yields
