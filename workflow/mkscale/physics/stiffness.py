"""The effective stiffness of structures, and the moduli that follow from it."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations_with_replacement, permutations
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mkscale.compute.arrays import Array, as_structures, is_on_device, warn_of_lone_cube
from mkscale.compute.backend import namespace_of
from mkscale.compute.machine import Team
from mkscale.errors import InputError
from mkscale.physics.element import Load, Material, Rows
from mkscale.physics.properties import STIFFNESS, VOIGT, Constants, modulus_name
from mkscale.physics.solver import Attempt, Columns, Watcher
from mkscale.physics.tensor import TensorSolver, bounds, extremes
from mkscale.spacing import Sizes

_HOURGLASS = 0.05  # Tiles of an electrode are then closest to their values on a finer grid.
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
    boundary: str = "auto",
    spacing: Sizes | None = None,
    tol: float = 1e-4,
    max_iter: int = 10_000,
) -> Array:
    """Return the stiffness of each structure along one axis, such as C11.

    Parameters
    ----------
    x : NumPy, Dask or CuPy array
        The phase indices, shaped (samples, *grid).
    young, poisson : sequence of float
        Young's modulus and Poisson's ratio of each phase. A void has the modulus 0.
    axis : int
        The grid axis that is stretched. In 2-D, the strain is plane.
    boundary : {"auto", "periodic", "faces"}
        "faces" solves a sample as if it were mirrored along every axis, which suits a scan.
        "auto" takes that unless the structures continue across their faces.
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
    solver = StiffnessSolver(x.ndim - 1, constants, [axis], spacing, tol, max_iter, boundary)
    return solver.map(x, (1, 1))[:, 0, 0]


def stiffness_tensor(
    x: Array,
    *,
    young: Sequence[float],
    poisson: Sequence[float],
    boundary: str = "auto",
    spacing: Sizes | None = None,
    tol: float = 1e-4,
    max_iter: int = 10_000,
) -> Array:
    """Return the stiffness tensor of each structure.

    Parameters
    ----------
    x, young, poisson, boundary, spacing, max_iter
        As for `effective_stiffness`.
    tol : float
        Cij is within tol × √(Cii Cjj) of the exact solution on this grid.

    Returns
    -------
    array of the same kind as `x`, shaped (samples, 6, 6)
        The tensors in the units of `young`, in Voigt's order 11, 22, 33, 23, 13, 12, where 1 is
        grid axis 0. Shear strains are the engineering ones, so C44 is a shear modulus. In 2-D
        they are for plane strain, and shaped (samples, 3, 3) in the order 11, 22, 12. Under
        "faces", they are orthotropic: a shear is coupled to no other strain.

    Examples
    --------
    >>> import mkscale
    >>> layers = [[[0, 0], [1, 1]]]
    >>> mkscale.stiffness_tensor(layers, young=[1, 3], poisson=[0, 0])[0].diagonal().round(3)
    array([1.5 , 2.  , 0.75])
    """
    warn_of_lone_cube(x := as_structures(x))
    constants = {"young": young, "poisson": poisson}
    solver = StiffnessSolver(x.ndim - 1, constants, None, spacing, tol, max_iter, boundary)
    return solver.map(x, solver.result_shape)


class ElasticFields(NamedTuple):
    strain: Array
    stress: Array


def elastic_fields(
    x: Array,
    *,
    young: Sequence[float],
    poisson: Sequence[float],
    strain: Sequence[float],
    boundary: str = "auto",
    spacing: Sizes | None = None,
    tol: float = 1e-6,
    max_iter: int = 10_000,
) -> ElasticFields:
    """Return the local strain and stress in each structure, under a mean strain.

    Parameters
    ----------
    x, young, poisson
        As for `effective_stiffness`.
    strain : sequence of float
        The mean strain in Voigt's order 11, 22, 33, 23, 13, 12, or in 2-D 11, 22, 12. Shear
        strains are the engineering ones, here and in the result.
    boundary, spacing, max_iter
        As for `effective_stiffness`.
    tol : float
        The energy's relative error. That of the fields is about its square root.

    Returns
    -------
    strain, stress : float32 arrays of the same kind as `x`, shaped (samples, *grid, 6), or 3 in 2-D
        The values at the voxels' centres. Both are 0 in a void.

    Examples
    --------
    >>> import mkscale
    >>> layers = [[[0, 0], [1, 1]]]
    >>> fields = mkscale.elastic_fields(layers, young=[1, 3], poisson=[0, 0], strain=[1, 0, 0])
    >>> fields.strain[0, :, 0, 0].round(3)
    array([1.5, 0.5], dtype=float32)
    """
    warn_of_lone_cube(x := as_structures(x))
    cases, mean = STIFFNESS.load_cases(x.ndim - 1), np.array(strain, object)
    is_listed = mean.shape == (len(cases),) and all(isinstance(one, Real) for one in mean)
    if not (is_listed and all(map(math.isfinite, mean))):
        order = ", ".join(f"{VOIGT[case][0] + 1}{VOIGT[case][1] + 1}" for case in cases)
        raise InputError(f"`strain` must list the {len(cases)} numbers {order}, not {strain!r}.")
    weights = {case: float(one) for case, one in zip(cases, mean, strict=True) if one} or {1: 0.0}
    constants, settings = {"young": young, "poisson": poisson}, (spacing, tol, max_iter, boundary)
    solver = StiffnessSolver(x.ndim - 1, constants, None, *settings, cases=list(weights))
    return ElasticFields(*solver.map_fields(x, list(weights.values())))


class StiffnessSolver(TensorSolver):
    """The solver of the stiffness tensor. Its load cases stretch each axis, and shear each pair."""

    record = STIFFNESS
    trial_constants: ClassVar[list[Constants]] = [
        {"young": [e, 2], "poisson": [0.3, 0.3]} for e in (1, 0)
    ]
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
            strengths=young,
            unit=float(unit),
            coupling=float(1 - 1 / (bulk / unit + 2 - 2 / self.dims)),
            softest=float(min(least / reference)),
            contrast=float(most.max() / least.min()),
            hourglass=_HOURGLASS,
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

    def strain_of(self, stress: np.ndarray, structure: np.ndarray) -> np.ndarray:
        poisson = self._young_and_poisson[1].astype(np.float32)[structure.astype(np.intp)]
        normal = stress[: self.dims]
        lateral = poisson / (1 + (self.dims - 2) * poisson) * normal.sum(axis=0)
        strain = super().strain_of(stress, structure)  # This is right for the shears.
        strain[: self.dims] = super().strain_of((normal - lateral) / 2, structure)
        return strain

    def field_names(self, case: int) -> list[str]:
        i, j = VOIGT[case]
        return [f"{name}_{i + 1}{j + 1}" for name in ("stress", "strain")]

    def fields_for_vtk(self, field: np.ndarray, structure: np.ndarray) -> list[list[np.ndarray]]:
        strain = self.strain_of(field, structure)
        strain[self.dims :] /= 2  # ParaView takes a tensor's own entries.
        if self.dims == 3:  # Its order for a symmetric tensor is xx, yy, zz, xy, yz, xz.
            return [[one[n] for n in (2, 1, 0, 3, 5, 4)] for one in (field, strain)]
        zero = np.zeros_like(field[0])
        across = np.take(self.constants["poisson"], structure) * (field[0] + field[1])
        pairs = (field, across), (strain, zero)  # for plane strain
        return [[one[1], one[0], zz, one[2], zero, zero] for one, zz in pairs]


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
            settings = self.steps, tol, self.max_iter, self.boundary
            finer = StiffnessSolver(self.dims, self.constants, None, *settings)
            if not is_on_device(structures):
                finer.require_memory(structures.shape[1:])
            again = namespace_of(structures).stack([structures[row, ...] for row in rows])
            # The fields are written already.
            found = finer._solve(again, [Watcher(watchers[row].progress) for row in rows], team)
            for row, attempt in zip(rows, found, strict=True):
                attempts[row] = attempt


def hookes_law(constants: Sequence[Any], gradient: Rows) -> Rows:
    (lame, shear), axes = constants[:2], range(len(gradient))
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
