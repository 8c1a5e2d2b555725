"""The tortuosity factor of a phase, or of several as one, as TauFactor defines it.

The phase conducts between two end faces that are held at the potentials 0 and 1. Its voxels are
joined by links, which the conductivity's solver takes as elements of another kind.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, ClassVar

import numpy as np
from scipy import ndimage

from mkscale.compute.arrays import (
    Array,
    as_structures,
    lazily_for,
    map_samples,
    placed_like,
    to_host,
    warn_of_lone_cube,
)
from mkscale.compute.backend import Grid
from mkscale.compute.machine import Team
from mkscale.errors import ConvergenceError, InputError
from mkscale.options import as_list
from mkscale.physics.conductivity import ConductivitySolver, conductor
from mkscale.physics.element import Element, Law, Material, Modes, Rows
from mkscale.physics.properties import TORTUOSITY, Constants
from mkscale.physics.solver import Attempt, Columns, Solver, Watcher
from mkscale.spacing import Sizes


def tortuosity(
    x: Array,
    *,
    phase: int | Sequence[int],
    axis: int = 0,
    spacing: Sizes | None = None,
    tol: float = 1e-4,
    max_iter: int = 10_000,
) -> Array:
    """Return the tortuosity factor of a phase in each structure, along one axis.

    It is the phase's volume fraction over its relative diffusivity, so straight channels have 1.
    As in TauFactor, the two end faces are held at fixed values, nothing flows through the sides,
    and voxels are joined only by their faces. Closed pores count in the volume fraction.

    Parameters
    ----------
    x : NumPy, Dask or CuPy array
        The phase indices, shaped (samples, *grid).
    phase : int or sequence of int
        The index of the phase that conducts, or of several that conduct as one.
    axis : int
        The grid axis from one end face to the other.
    spacing : sequence of float, optional
        The voxel's size along each grid axis, if it is no cube.
    tol : float
        The relative error against the exact solution on this grid.
    max_iter : int
        A load case that needs more iterations raises a `RuntimeError`.

    Returns
    -------
    array of the same kind as `x`, shaped (samples,)
        The tortuosity factor, which is inf where no path crosses.

    Examples
    --------
    >>> import mkscale
    >>> straight, bent = [[1, 0], [1, 0], [1, 0]], [[1, 0], [1, 1], [0, 1]]
    >>> mkscale.tortuosity([straight, bent], phase=1).round(2)
    array([1.  , 1.78])
    """
    warn_of_lone_cube(x := as_structures(x))
    solver = TortuositySolver(x.ndim - 1, {"phase": phase}, [axis], spacing, tol, max_iter)
    phases = solver.phases
    survey = map_samples(partial(_survey, phases), x, (len(phases) + 1,))
    # The check returns the boundary, so that a lazy solve waits for it.
    return map_samples(solver, x, (1,), lazily_for(x, _require_phases)(survey, phases))[:, 0]


def _survey(phases: list[int], block: Array) -> np.ndarray:
    return np.array([[*(n in one for n in phases), one.max()] for one in to_host(block)], float)


def _require_phases(survey: Array, phases: list[int]) -> str:
    """Refuse a phase that no sample holds, unless it and all values are 0 or 1."""
    *are_held, highest = to_host(survey).max(axis=0)
    for phase, is_held in zip(phases, are_held, strict=True):
        if not is_held and max(phase, highest) > 1:
            raise InputError(
                f"`phase` is {phase}, but no structure holds it; their highest value is "
                f"{highest:g}. Phases are counted 0, 1, … in the order of their stored values, "
                "such as 0 and 255, and read_structures gives these indices."
            )
    return "faces"


class TortuositySolver(Solver):
    """The solver of the tortuosity. Its load cases are diffusion along each axis."""

    record = TORTUOSITY
    trial_constants: ClassVar[list[Constants]] = [{"phase": 1}]

    @property
    def phases(self) -> list[int]:
        return as_list(self.constants["phase"])

    @property
    def phase_count(self) -> int:
        return max(self.phases) + 1

    @property
    def result_shape(self) -> tuple[int, ...]:
        return (len(self.cases),)

    def _network(self, case: int) -> "_NetworkSolver":
        settings = self.steps, self.tol, self.max_iter, "faces"
        return _NetworkSolver(self.dims, {"conductivity": [0, 1]}, [case - 1], *settings)

    def _solve(self, structures: Array, watchers: Sequence[Watcher], team: Team) -> list[Attempt]:
        pores, axes = voxels_of(to_host(structures), self.phases), [case - 1 for case in self.cases]
        crossing = [crossing_pores(one, axes) for one in pores]
        results = np.full((len(pores), len(axes)), math.inf)
        failures: dict[int, ConvergenceError] = {}
        for index, axis in enumerate(axes):
            links = placed_like(
                np.stack([_links(own[index], axis) for own in crossing]), structures
            )
            # The solver's potential falls by 1 for each link, and there is one more than voxels.
            scale = 1 - 1 / links.shape[1 + axis]
            followers = [
                Watcher(
                    one.progress_of(index, len(axes)),
                    one.field and partial(_report_flux, partial(one.field, index), axis, scale),
                )
                for one in watchers
            ]
            for sample, found in enumerate(self._network(axis + 1)._solve(links, followers, team)):
                if isinstance(found, ConvergenceError):
                    failures[sample] = found
                elif found.item():
                    results[sample, index] = pores[sample].mean() / (scale * found.item())
            if len(failures) == len(pores):
                break
        return [failures.get(sample, result) for sample, result in enumerate(results)]

    def columns(self, results: np.ndarray, fractions: np.ndarray) -> Columns:
        porosity = fractions[:, self.phases].sum(axis=1, keepdims=True)
        return {
            f"{name}{case}": values[:, index]
            for name, values in {"tau": results, "diffusivity": porosity / results}.items()
            for index, case in enumerate(self.cases)
        }

    def bytes_needed(self, grid: Grid, *, fields: bool = False) -> int:
        longer = tuple(size + 1 for size in grid)
        masks = (2 + len(self.cases)) * math.prod(longer)
        return masks + self._network(1).bytes_needed(longer, fields=fields)

    @property
    def batch_bytes(self) -> int:
        return self._network(1).batch_bytes


def voxels_of(structures: np.ndarray, phases: Sequence[int]) -> np.ndarray:
    """Return a mask of the voxels that have any of these phases, sooner than `np.isin`."""
    return reduce(np.logical_or, (structures == phase for phase in phases))


def crossing_pores(pores: np.ndarray, axes: list[int]) -> list[np.ndarray]:
    """Return for each axis a mask of the clusters that join its end faces. No others conduct."""
    clusters, count = ndimage.label(pores)
    masks = []
    for axis in axes:
        touches = np.zeros((2, count + 1), bool)
        for end in (0, -1):
            touches[end, np.moveaxis(clusters, axis, 0)[end]] = True
        crosses = touches[0] & touches[-1]
        crosses[0] = False  # the other phases
        masks.append(crosses[clusters])
    return masks


def _conductances(dims: int, axis: int) -> tuple[int, ...]:
    """Return how many values a link along each axis can have: 0, 1, or 2 to an end face."""
    return tuple(3 if along == axis else 2 for along in range(dims))


def _links(pores: np.ndarray, axis: int) -> np.ndarray:
    """Return a number for each voxel's links to the next ones, after a layer for the inlet."""
    padded = np.pad(pores, [(int(along == axis), 1) for along in range(pores.ndim)]).view(np.uint8)
    layers = np.moveaxis(padded, axis, 0)
    own, numbers = tuple(slice(-1) for _ in pores.shape), np.zeros((), np.uint8)
    for along, count in enumerate(_conductances(pores.ndim, axis)):
        links = (padded & np.roll(padded, -1, along))[own]
        if along == axis:  # An end face is half as far away as a neighbour.
            np.moveaxis(links, axis, 0)[[0, -1]] = 2 * layers[[1, -2]][:, *own[1:]]
        numbers = numbers * count + links
    return numbers


def _report_flux(report: Any, axis: int, scale: float, _: int, flows: np.ndarray) -> None:
    """Report the flux at the voxels' centres, given that along the links."""
    for along, flow in enumerate(flows):
        flow += np.roll(flow, 1, along)
    flows *= scale / 2
    report(flows[:, *(slice(int(along == axis), None) for along in range(len(flows)))])


class _NetworkSolver(ConductivitySolver):
    """The solver of one load case on a grid of `_links`, whose nodes are the voxels' centres."""

    @cached_property
    def material(self) -> Material:
        counts = _conductances(self.dims, self.cases[0] - 1)
        return replace(conductor([0, 1]), constants=np.indices(counts).reshape(self.dims, -1))

    @cached_property
    def element(self) -> Element:
        return _Links(self.material, self.dims, self.steps, is_periodic=False)


class _Links(Element):
    """An element that conducts only along the edges at its first corner."""

    has_joints = False

    @cached_property
    def modes(self) -> Modes:
        return self.all_modes(lambda _: 1)  # The reference conducts along all edges.

    @property
    def stressing_modes(self) -> Modes:
        return self.modes

    @property
    def law(self) -> Law:
        return _LinkLaw(self.modes)


@dataclass(frozen=True)
class _LinkLaw:
    modes: Modes

    def __call__(self, conductances: Sequence[Any], rows: Rows) -> Rows:
        stresses: dict[int, Any] = {}
        for axis, conductance in enumerate(conductances):
            # The slope along an edge is the voxel's mean one, corrected by its hourglass modes.
            weights = {
                n: (-1) ** (len(axes) - 1) * self.modes[axis][1] / scale
                for n, (axes, scale) in enumerate(self.modes)
                if axis in axes
            }
            first, *rest = (rows[0][n] * weight for n, weight in weights.items())
            flow = conductance * sum(rest, first)
            for n, weight in weights.items():
                stresses[n] = stresses[n] + flow * weight if n in stresses else flow * weight
        return [[stresses[n] for n in range(len(self.modes))]]
