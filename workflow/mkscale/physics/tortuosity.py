"""The tortuosity factor of one phase, as TauFactor defines it.

The phase conducts between two end faces that are held at the potentials 0 and 1. On the CPU,
`multigrid.py` solves that. `solve_plainly` is its reference, and solves batches on a GPU.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar

import numpy as np
from scipy import ndimage

from mkscale.compute import kernels
from mkscale.compute.arrays import (
    Array,
    as_structures,
    is_on_device,
    map_samples,
    placed_like,
    to_host,
    warn_of_lone_cube,
)
from mkscale.compute.backend import Fields, Grid, Pointwise, namespace_of, rolled, sums
from mkscale.compute.machine import Team
from mkscale.errors import ConvergenceError, InputError
from mkscale.physics import multigrid
from mkscale.physics.minimize import Descent, PlainSearch, minimize_energies
from mkscale.physics.properties import TORTUOSITY, Constants
from mkscale.physics.solver import Attempt, Columns, Solver, Watcher
from mkscale.spacing import Sizes

_STORED_VALUE = 32  # From here on, a number looks like a grey level and not like a phase index.


def tortuosity(
    x: Array,
    *,
    phase: int,
    axis: int = 0,
    spacing: Sizes | None = None,
    tol: float = 1e-4,
    max_iter: int = 10_000,
) -> Array:
    """Return the tortuosity factor of one phase in each structure, along one axis.

    It is the phase's volume fraction over its relative diffusivity, so straight channels have 1.
    As in TauFactor, the two end faces are held at fixed values, nothing flows through the sides,
    and voxels are joined only by their faces. Closed pores count in the volume fraction.

    Parameters
    ----------
    x : NumPy, Dask or CuPy array
        The phase indices, shaped (samples, *grid).
    phase : int
        The index of the phase that conducts.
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
    return map_samples(partial(_tortuosities, solver), x, (1,))[:, 0]


def _tortuosities(solver: "TortuositySolver", block: Array) -> np.ndarray:
    """Solve a block. A tile may lack the phase, but not for a mix-up with stored values."""
    structures, phase = to_host(block), solver.only_phase
    for structure in (one for one in structures if not (one == phase).any()):
        highest = structure.max()
        is_mixed_up = highest > 0 and (phase < _STORED_VALUE) != (highest < _STORED_VALUE)
        if is_mixed_up or (structure.dtype == bool and phase > 1):
            raise InputError(
                f"`phase` is {phase}, but a structure lacks it and holds values up to "
                f"{highest:g}. Phases are counted 0, 1, … in the order of their stored values, "
                "such as 0 and 255, and read_structures gives these indices."
            )
    return solver(block)


class TortuositySolver(Solver):
    """The solver of the tortuosity. Its load cases are diffusion along each axis."""

    record = TORTUOSITY
    trial_constants: ClassVar[Constants] = {"phase": 0}
    batch_bytes = 160

    @property
    def only_phase(self) -> int:
        return self.constants["phase"]

    @property
    def phase_count(self) -> int:
        return self.only_phase + 1

    @property
    def result_shape(self) -> tuple[int, ...]:
        return (len(self.cases),)

    def _solve(self, structures: Array, watchers: Sequence[Watcher], team: Team) -> list[Attempt]:
        pores, axes = to_host(structures) == self.only_phase, [case - 1 for case in self.cases]
        crossing = [_crossing_pores(one, axes) for one in pores]
        results = np.full((len(pores), len(axes)), math.inf)
        failures: dict[int, ConvergenceError] = {}
        for index in range(len(axes)):
            wanted = [n for n, own in enumerate(crossing) if own[index].any() and n not in failures]
            paths = {sample: crossing[sample][index] for sample in wanted}
            totals = self._conduct(paths, index, structures, watchers, team) if paths else {}
            for sample, watcher in enumerate(watchers):
                if isinstance(total := totals.get(sample), ConvergenceError):
                    failures[sample] = total
                elif total:
                    results[sample, index] = np.count_nonzero(pores[sample]) / total
                elif watcher.field and sample not in failures:  # No path crosses it.
                    watcher.field(index, np.zeros((self.dims, *pores.shape[1:]), np.float32))
                watcher.progress_of(index, len(axes))(1)
        return [failures.get(sample, result) for sample, result in enumerate(results)]

    def _conduct(
        self,
        paths: dict[int, np.ndarray],
        index: int,
        like: Array,
        watchers: Sequence[Watcher],
        team: Team,
    ) -> dict[int, float | ConvergenceError]:
        """Solve one load case on each sample's `paths`, and return the flux summed over them."""
        # Both solvers conduct along the first axis.
        axis = self.cases[index] - 1
        order = [axis, *(other for other in range(self.dims) if other != axis)]
        sides = [self.steps[other] if self.steps else 1.0 for other in order]
        pores = np.array([path.transpose(order) for path in paths.values()])
        progress = [watchers[sample].progress_of(index, len(self.cases)) for sample in paths]
        is_tuned = not is_on_device(like) and kernels.are_usable()
        solve = partial(multigrid.solve, team=team) if is_tuned else solve_plainly
        dissipations, potentials = solve(
            placed_like(pores, like), sides, tol=self.tol, max_iter=self.max_iter, progress=progress
        )
        totals = dict(zip(paths, dissipations, strict=True))
        for row, (sample, dissipation) in enumerate(totals.items()):
            if not isinstance(dissipation, ConvergenceError):
                totals[sample] = dissipation * (pores.shape[1] * sides[0]) ** 2
                if report := watchers[sample].field:
                    report(index, _flux(pores[row], to_host(potentials()[row, ...]), sides, order))
        return totals

    def columns(self, results: np.ndarray, fractions: np.ndarray) -> Columns:
        porosity = fractions[:, self.only_phase, None]
        return {
            f"{name}{case}": values[:, index]
            for name, values in {"tau": results, "diffusivity": porosity / results}.items()
            for index, case in enumerate(self.cases)
        }

    def bytes_needed(self, grid: Grid, *, fields: bool = False, share: float = 1) -> int:
        # The sizes are rounded up from traced peaks, and take every pore for connected.
        # Voxels that are no cubes coarsen along fewer axes, so their coarse graphs are larger.
        per_pore = 210 if self.steps else 145
        per_voxel = share * per_pore if kernels.are_usable() else 210
        if fields:  # They are made once most of the graphs are freed.
            per_voxel = max(per_voxel, 45 + 50 * share)
        padded = math.prod(count + 2 for count in grid)
        return int(per_voxel * math.prod(grid)) + 20 * padded + 2**20


def _crossing_pores(pores: np.ndarray, axes: list[int]) -> list[np.ndarray]:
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


def solve_plainly(
    pores: Array,
    sides: Sequence[float],
    *,
    tol: float,
    max_iter: int,
    progress: Sequence[Callable[[float], object]],
) -> multigrid.Solution:
    """Find each sample's least dissipation to `tol`, by finite volumes in any array library.

    `pores` are shaped (sample, *grid), and each must reach an end face. The end faces are those of
    the grid's first axis, and `sides` are a voxel's.
    """
    xp, length = namespace_of(pores), pores.shape[1]
    ones = xp.astype(pores, xp.float64)[:, None, ...]
    layers = np.arange(length).reshape(-1, *[1] * (pores.ndim - 2))
    # Each voxel conducts to the next along each axis, and an end face is half as far away.
    links = xp.concat([_links(ones, axis) / side**2 for axis, side in enumerate(sides)], axis=1)
    near, far = (
        ones * placed_like((layers == n) * 2 / sides[0] ** 2, ones) for n in (0, length - 1)
    )
    ends = near + far
    diagonal = _diagonal(ends, links)
    compliance = ones / xp.where(ones > 0, diagonal, 1.0)
    ramp = ones * placed_like((layers + 0.5) / length, ones)
    search = PlainSearch(
        lambda potential: _outflow(potential, links, ends),
        lambda residual: residual * compliance,
        far - _outflow(ramp, links, ends),
    )
    # No pore is further from an end than a chain of all pores, joined by the weakest faces.
    lowest = 1 / (sums(ones) * max(sides) ** 2 * sums(diagonal))
    starts = zip(sums(_dissipation(ramp, links, near, far)), lowest, progress, strict=True)
    descents = [
        Descent(energy=energy, lowest_eigenvalue=own, tol=tol, max_iter=max_iter, progress=report)
        for energy, own, report in starts
    ]
    minimize_energies(search, descents)
    potential = ramp + search.solution
    found = zip(descents, sums(_dissipation(potential, links, near, far)), strict=True)
    return [one.failure or value for one, value in found], lambda: potential[:, 0, ...]


def _links(ones: Array, axis: int) -> Array:
    """Return 1 where a pore is followed by another along that axis of the grid."""
    size = ones.shape[2 + axis]
    inner = (np.arange(size) < size - 1).astype(float).reshape(-1, *[1] * (ones.ndim - 3 - axis))
    return ones * rolled(ones, -1, axis + 2 - ones.ndim) * placed_like(inner, ones)


@Pointwise
def _diagonal(ends: Fields, links: Fields) -> Fields:
    along = enumerate(links, -len(links))
    return [sum((link + rolled(link, 1, axis) for axis, link in along), ends[0])]


@Pointwise
def _outflow(potential: Fields, links: Fields, ends: Fields) -> Fields:
    total = ends[0] * potential[0]
    for axis, link in enumerate(links, -len(links)):
        flow = link * (potential[0] - rolled(potential[0], -1, axis))
        total = total + flow - rolled(flow, 1, axis)
    return [total]


@Pointwise
def _dissipation(potential: Fields, links: Fields, near: Fields, far: Fields) -> Fields:
    own = potential[0]
    total = near[0] * own * own + far[0] * (own - 1) * (own - 1)
    for axis, link in enumerate(links, -len(links)):
        drop = own - rolled(own, -1, axis)
        total = total + link * drop * drop
    return [total]


def _flux(
    pores: np.ndarray, potential: np.ndarray, sides: Sequence[float], order: list[int]
) -> np.ndarray:
    """Return one sample's flux under a unit mean gradient, with the `order` of its axes undone."""
    field = np.empty((pores.ndim, *pores.transpose(np.argsort(order)).shape), np.float32)
    for turned, axis in enumerate(order):
        slope = _centre_slope(pores, potential, turned, sides[turned])
        field[axis].transpose(order)[...] = slope * (len(pores) * sides[0])
    return field


def _centre_slope(pores: np.ndarray, potential: np.ndarray, axis: int, side: float) -> np.ndarray:
    """Return one sample's slope along `axis` at the voxels' centres."""
    pores, potential = (np.moveaxis(values, axis, 0) for values in (pores, potential))
    faces = np.zeros((len(pores) + 1, *pores.shape[1:]), potential.dtype)
    faces[1:-1] = np.diff(potential, axis=0) * (pores[1:] & pores[:-1])
    if axis == 0:
        faces[0], faces[-1] = 2 * potential[0] * pores[0], 2 * (1 - potential[-1]) * pores[-1]
    return np.moveaxis((faces[1:] + faces[:-1]) / (2 * side), 0, axis)
