"""The effective conductivity of structures, for heat, charge and diffusion alike."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mkscale.compute.arrays import Array, as_structures, warn_of_lone_cube
from mkscale.physics.element import Load, Material, Rows
from mkscale.physics.properties import CONDUCTIVITY, Constants
from mkscale.physics.solver import Columns
from mkscale.physics.tensor import TensorSolver, bounds, extremes
from mkscale.spacing import Sizes

_HOURGLASS = 0.01  # Tiles of an electrode are then closest to their values on a finer grid.


def effective_conductivity(
    x: Array,
    *,
    conductivity: Sequence[float],
    axis: int = 0,
    boundary: str = "auto",
    spacing: Sizes | None = None,
    tol: float = 1e-4,
    max_iter: int = 10_000,
) -> Array:
    """Return the conductivity of each structure along one axis, such as k11.

    Parameters
    ----------
    x : NumPy, Dask or CuPy array
        The phase indices, shaped (samples, *grid).
    conductivity : sequence of float
        One value for each phase; 0 for a pore.
    axis : int
        The grid axis of the mean gradient.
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
        The conductivity, in the units of `conductivity`.

    Examples
    --------
    >>> import mkscale
    >>> layers = [[[0, 0], [1, 1]]]
    >>> mkscale.effective_conductivity(layers, conductivity=[1, 3]).round(3)
    array([1.5])
    """
    warn_of_lone_cube(x := as_structures(x))
    constants = {"conductivity": conductivity}
    solver = ConductivitySolver(x.ndim - 1, constants, [axis], spacing, tol, max_iter, boundary)
    return solver.map(x, (1, 1))[:, 0, 0]


def conductivity_tensor(
    x: Array,
    *,
    conductivity: Sequence[float],
    boundary: str = "auto",
    spacing: Sizes | None = None,
    tol: float = 1e-4,
    max_iter: int = 10_000,
) -> Array:
    """Return the conductivity tensor of each structure.

    Parameters
    ----------
    x, conductivity, boundary, spacing, max_iter
        As for `effective_conductivity`.
    tol : float
        kij is within tol × √(kii kjj) of the exact solution on this grid.

    Returns
    -------
    array of the same kind as `x`, shaped (samples, d, d)
        The tensors in the units of `conductivity`, with a row and a column for each grid axis.
        Under "faces", they are diagonal.

    Examples
    --------
    >>> import mkscale
    >>> layers = [[[0, 0], [1, 1]]]
    >>> mkscale.conductivity_tensor(layers, conductivity=[1, 3])[0].diagonal().round(3)
    array([1.5, 2. ])
    """
    warn_of_lone_cube(x := as_structures(x))
    constants = {"conductivity": conductivity}
    solver = ConductivitySolver(x.ndim - 1, constants, None, spacing, tol, max_iter, boundary)
    return solver.map(x, solver.result_shape)


class ConductionFields(NamedTuple):
    gradient: Array
    flux: Array


def conduction_fields(
    x: Array,
    *,
    conductivity: Sequence[float],
    axis: int = 0,
    boundary: str = "auto",
    spacing: Sizes | None = None,
    tol: float = 1e-6,
    max_iter: int = 10_000,
) -> ConductionFields:
    """Return the local gradient and flux, where the potential falls by 1 per unit length.

    Parameters
    ----------
    x, conductivity, axis
        As for `effective_conductivity`.
    boundary, spacing, max_iter
        As for `effective_conductivity`.
    tol : float
        The energy's relative error. That of the fields is about its square root.

    Returns
    -------
    gradient, flux : float32 arrays of the same kind as `x`, shaped (samples, *grid, d)
        The gradient points downhill, so the flux is the conductivity times it. Both are 0 in an
        insulator.

    Examples
    --------
    >>> import mkscale
    >>> fields = mkscale.conduction_fields([[[0, 0], [1, 1]]], conductivity=[1, 3])
    >>> fields.gradient[0, :, 0, 0].round(3)
    array([1.5, 0.5], dtype=float32)
    """
    warn_of_lone_cube(x := as_structures(x))
    constants = {"conductivity": conductivity}
    solver = ConductivitySolver(x.ndim - 1, constants, [axis], spacing, tol, max_iter, boundary)
    return ConductionFields(*solver.map_fields(x, [1]))


class ConductivitySolver(TensorSolver):
    """The solver of the conductivity tensor. Its load cases are a mean gradient along each axis."""

    record = CONDUCTIVITY
    trial_constants: ClassVar[list[Constants]] = [{"conductivity": [k, 2]} for k in (1, 0)]

    def load(self, case: int) -> Load:
        return 0, case - 1

    @cached_property
    def material(self) -> Material:
        return conductor(self.constants["conductivity"])

    def columns(self, results: np.ndarray, fractions: np.ndarray) -> Columns:
        columns = self.entries("k", results)
        if self.has_all_cases:
            columns["k_mean"] = results.trace(axis1=1, axis2=2) / self.dims
        values = np.array(self.constants["conductivity"])
        shifts = (self.dims - 1) * extremes(fractions, values)
        return columns | bounds("k", fractions, values, shifts)


def ohms_law(constants: Sequence[Any], gradient: Rows) -> Rows:
    return [[constants[0] * slope for slope in gradient[0]]]


def conductor(conductivity: Sequence[float]) -> Material:
    """Return the material whose phases have these conductivities."""
    values = np.array(conductivity, float)
    unit, least = float(values.max()), float(values[values > 0].min())
    return Material(
        law=ohms_law,
        components=1,
        constants=values[None] / unit,
        strengths=values,
        unit=unit,
        coupling=0,
        softest=least / unit,
        contrast=unit / least,
        hourglass=_HOURGLASS,
    )
