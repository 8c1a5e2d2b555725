"""The effective stiffness of periodic structures, and the moduli that follow from it."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations_with_replacement, permutations
from typing import Any, ClassVar

import numpy as np

from mkscale.compute.arrays import (
    Array,
    as_structures,
    is_on_device,
    map_samples,
    warn_of_lone_cube,
)
from mkscale.compute.backend import namespace_of
from mkscale.compute.machine import Team
from mkscale.physics.periodic import PeriodicSolver, bounds, extremes
from mkscale.physics.plain import Load, Material, Rows
from mkscale.physics.properties import STIFFNESS, VOIGT, Constants, modulus_name
from mkscale.physics.solver import Attempt, Columns, Watcher
from mkscale.spacing import Sizes

_USUAL_GROWTH = 8  # It is 4.5 for a Poisson ratio of 0.3, so most samples are solved only once.
_FINEST_TOL = 1e-12  # Rounding allows little more.
# `tol` shrinks by at most this factor at a time, since a very small modulus may prove to be 0.
_LARGEST_STEP = 1000
_NEGLIGIBLE = 1e-6  # With voids, a strain that is so much softer than the phases' shear is free.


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
    """Return the stiffness of each periodic structure along one axis, such as C11.

    Parameters
    ----------
    x : NumPy, Dask or CuPy array
        The phase indices, shaped (samples, *grid).
    young, poisson : sequence of float
        Young's modulus and Poisson's ratio of each phase. A void has the modulus 0.
    axis : int
        The grid axis that is stretched. In 2-D, the strain is plane.
    spacing : sequence of float, optional
        The voxel's size along each grid axis, if it is no cube.
    tol : float
        The relative error against the exact solution on this grid.
    max_iter : int
        A load case that needs more iterations raises a `RuntimeError`.

    Returns
    -------
    array of the same kind as `x`, shaped (samples,)
        The stiffness, in the units of `young`.

    Examples
    --------
    >>> import mkscale
    >>> layers = [[[0, 0], [1, 1]]]
    >>> mkscale.effective_stiffness(layers, young=[1, 3], poisson=[0, 0]).round(3)
    array([1.5])
    """
    warn_of_lone_cube(x := as_structures(x))
    constants = {"young": young, "poisson": poisson}
    solver = StiffnessSolver(x.ndim - 1, constants, [axis], spacing, tol, max_iter)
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
    """Return the stiffness tensor of each periodic structure.

    Parameters
    ----------
    x : NumPy, Dask or CuPy array
        The phase indices, shaped (samples, *grid).
    young, poisson : sequence of float
        Young's modulus and Poisson's ratio of each phase. A void has the modulus 0.
    spacing : sequence of float, optional
        The voxel's size along each grid axis, if it is no cube.
    tol : float
        Cij is within tol × √(Cii Cjj) of the exact solution on this grid.
    max_iter : int
        A load case that needs more iterations raises a `RuntimeError`.

    Returns
    -------
    array of the same kind as `x`, shaped (samples, 6, 6)
        The tensors in the units of `young`, in Voigt's order 11, 22, 33, 23, 13, 12, where 1 is
        grid axis 0. Shear strains are the engineering ones, so C44 is a shear modulus. In 2-D
        they are for plane strain, and shaped (samples, 3, 3) in the order 11, 22, 12.

    Examples
    --------
    >>> import mkscale
    >>> layers = [[[0, 0], [1, 1]]]
    >>> mkscale.stiffness_tensor(layers, young=[1, 3], poisson=[0, 0])[0].diagonal().round(3)
    array([1.5 , 2.  , 0.75])
    """
    warn_of_lone_cube(x := as_structures(x))
    constants = {"young": young, "poisson": poisson}
    solver = StiffnessSolver(x.ndim - 1, constants, None, spacing, tol, max_iter)
    return map_samples(solver, x, solver.result_shape)


class StiffnessSolver(PeriodicSolver):
    """The solver of the stiffness tensor. Its load cases stretch each axis, and shear each pair."""

    record = STIFFNESS
    trial_constants: ClassVar[Constants] = {"young": [1, 2], "poisson": [0.3, 0.3]}
    field_components = 6

    def load(self, case: int) -> Load:
        return VOIGT[case]

    @property
    def _young_and_poisson(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.constants["young"]), np.array(self.constants["poisson"])

    @cached_property
    def material(self) -> Material:
        young, poisson = self._young_and_poisson
        shear = young / (2 * (1 + poisson))
        lame = 2 * shear * poisson / (1 - 2 * poisson)
        # The reference lies halfway between the solid phases, and its shear modulus is the unit.
        solids = np.stack([lame + 2 * shear / self.dims, shear])[:, young > 0]
        least, most = solids.min(axis=1), solids.max(axis=1)
        bulk, unit = reference = np.sqrt(least * most)
        return Material(
            law=hookes_law,
            components=self.dims,
            constants=np.stack([lame, shear]) / unit,
            unit=float(unit),
            coupling=float(1 - 1 / (bulk / unit + 2 - 2 / self.dims)),
            softest=float(min(least / reference)),
            contrast=float(most.max() / least.min()),
        )

    @property
    def _noise(self) -> float:
        """The share of the entries below which a strain's energy counts as none."""
        young, poisson = self._young_and_poisson
        return 0 if young.all() else _NEGLIGIBLE * min(1, 1 - 2 * poisson.max())

    def columns(self, results: np.ndarray, fractions: np.ndarray) -> Columns:
        columns = self.entries("C", results)
        phases = bulk_and_shear(*self._young_and_poisson, self.dims)
        on_bulk, on_shear = elastic_bounds(fractions, *phases, self.dims)
        # The inverse of a part of the tensor would give the moduli of a clamped sample.
        if not self.has_all_cases:
            return columns | on_bulk | on_shear
        moduli, ratios = engineering_constants(results, self._noise)
        columns |= dict(zip(map(modulus_name, self.cases), moduli.T, strict=True))
        for i, j in permutations(range(self.dims), 2):
            columns[f"nu{i + 1}{j + 1}"] = ratios[:, i, j]
        bulk, shear = isotropic_part(results, self.dims)
        return {**columns, "bulk": bulk, **on_bulk, "shear": shear, **on_shear}

    def field_name(self, case: int) -> str:
        i, j = VOIGT[case]
        return f"stress_{i + 1}{j + 1}"

    def field_for_vtk(self, field: np.ndarray, structure: np.ndarray) -> list[np.ndarray]:
        if self.dims == 3:
            zz, yy, xx, xy, xz, yz = field
        else:
            yy, xx, xy = field
            zz = np.take(self.constants["poisson"], structure) * (xx + yy)  # for plane strain
            yz = xz = np.zeros_like(xy)
        return [xx, yy, zz, xy, yz, xz]  # ParaView's order for a symmetric tensor


class ModuliSolver(StiffnessSolver):
    """The solver of labels, whose moduli and Poisson ratios must meet `tol` as the entries do.

    Inverting the tensor magnifies its error, so a sample is solved again where that shows.
    """

    @cached_property
    def entry_tol(self) -> float:
        if not self.has_all_cases:
            return self.tol
        return min(self.tol, max(self.tol / _USUAL_GROWTH, _FINEST_TOL))

    def need_finer_tol(self, results: np.ndarray) -> np.ndarray:
        return self._tol_needed(results) < self.entry_tol

    def _tol_needed(self, tensors: np.ndarray) -> np.ndarray:
        if not self.has_all_cases:
            return np.full(len(tensors), self.tol)
        growth = error_growth(tensors, self.dims, self._noise)
        return np.maximum(self.tol / np.maximum(growth, 1), _FINEST_TOL)

    def _solve(self, structures: Array, watchers: Sequence[Watcher], team: Team) -> list[Attempt]:
        attempts = super()._solve(structures, watchers, team)
        rows, tol = list(range(len(attempts))), self.entry_tol
        while True:
            solved = [row for row in rows if isinstance(attempts[row], np.ndarray)]
            needs = {row: self._tol_needed(np.array([attempts[row]]))[0] for row in solved}
            if not (rows := [row for row in solved if needs[row] < tol]):
                return attempts
            tol = max(min(needs.values()) / 2, tol / _LARGEST_STEP)
            finer = StiffnessSolver(self.dims, self.constants, None, self.steps, tol, self.max_iter)
            if not is_on_device(structures):
                finer.require_memory(structures.shape[1:])
            again = namespace_of(structures).stack([structures[row, ...] for row in rows])
            # The fields are written already.
            found = finer._solve(again, [Watcher(watchers[row].progress) for row in rows], team)
            for row, attempt in zip(rows, found, strict=True):
                attempts[row] = attempt


def hookes_law(constants: Sequence[Any], gradient: Rows) -> Rows:
    (lame, shear), axes = constants, range(len(gradient))
    pressure = lame * sum((gradient[i][i] for i in axes[1:]), start=gradient[0][0])
    stress = [list(row) for row in gradient]
    for i, j in combinations_with_replacement(axes, 2):
        entry = shear * (gradient[i][j] + gradient[j][i])
        stress[i][j] = stress[j][i] = entry + pressure if i == j else entry
    return stress


def bulk_and_shear(
    young: np.ndarray, poisson: np.ndarray, dims: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the moduli of isotropic phases. In 2-D the bulk modulus is that of plane strain."""
    shear = young / (2 * (1 + poisson))
    return 2 * shear * (poisson / (1 - 2 * poisson) + 1 / dims), shear


def elastic_bounds(
    fractions: np.ndarray, bulk: np.ndarray, shear: np.ndarray, dims: int
) -> tuple[Columns, Columns]:
    """Return the bounds on the bulk modulus, and those on the shear modulus.

    In Walpole's form, they hold even if one phase has the highest bulk modulus and another the
    highest shear modulus.
    """
    k, g = extremes(fractions, bulk), extremes(fractions, shear)
    for_bulk = 2 * (dims - 1) / dims * g
    above, below = dims**2 * k + 2 * (dims + 1) * (dims - 2) * g, 2 * dims * (k + 2 * g)
    for_shear = np.divide(g * above, below, out=np.zeros_like(g), where=below > 0)
    return bounds("bulk", fractions, bulk, for_bulk), bounds("shear", fractions, shear, for_shear)


def isotropic_part(tensors: np.ndarray, dims: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the bulk and shear moduli of each tensor's mean over all orientations."""
    bulk = tensors[:, :dims, :dims].sum(axis=(1, 2)) / dims**2
    diagonal = tensors.diagonal(axis1=1, axis2=2)
    trace = diagonal[:, :dims].sum(axis=1) + 2 * diagonal[:, dims:].sum(axis=1)
    return bulk, (trace - dims * bulk) / (dims * (dims + 1) - 2)


def engineering_constants(tensors: np.ndarray, noise: float = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return the modulus under each stress, and [i, j]: -strain j / strain i under stress i.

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
    of_ratios = (sizes * moduli)[:, :, None] * sizes[:, None, :]
    of_ratios += abs(ratios) * of_moduli[..., None]
    pairs = ~np.eye(dims, dtype=bool)
    bulk, shear = isotropic_part(tensors, dims)
    trace = diagonal[:, :dims].sum(axis=1) + 2 * diagonal[:, dims:].sum(axis=1)
    errors = np.stack([roots[:, :dims].mean(axis=1) ** 2, trace / (dims * (dims + 1) - 2)], axis=1)
    means = np.stack([bulk, shear], axis=1)
    of_means = errors / np.where(means > noise * errors, means, np.inf)
    return np.nanmax(np.hstack([of_moduli, of_ratios[:, :dims, :dims][:, pairs], of_means]), axis=1)


def _compliance(tensors: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the inverse without the free strains, and for each stress whether it drives one."""
    noise = max(noise, 1e-14)
    scale = np.sqrt(tensors.diagonal(axis1=1, axis2=2))
    scale = np.where(scale > 0, scale, 1)
    scales = scale[:, :, None] * scale[:, None, :]
    energies, strains = np.linalg.eigh(tensors / scales)
    is_free = energies <= noise * np.abs(strains).sum(axis=1) ** 2
    yields = (strains**2 * is_free[:, None, :]).sum(axis=2) > noise
    inverses = 1 / np.where(is_free, np.inf, energies)
    return (strains * inverses[:, None, :]) @ strains.mT / scales, yields
