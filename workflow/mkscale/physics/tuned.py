"""The periodic problem in compiled kernels. It gives the answers of `plain.py`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np
import scipy  # It loads `fft` on first use, which most jobs never make.

from mkscale.compute.backend import Grid, dots
from mkscale.compute.kernels import fourier, solvers
from mkscale.compute.kernels.compiler import aligned, widest_lanes
from mkscale.compute.kernels.solvers import Filter, Layout, Stencil
from mkscale.compute.machine import Team
from mkscale.physics import plain
from mkscale.physics.minimize import Numbers
from mkscale.physics.plain import Balance, Green, Load, Material, yielding
from mkscale.physics.solver import Steps


class TunedProblem:
    """A batch of one structure, and the vectors of its search, which all load cases use in turn.

    The preconditioner always works in float32, since its rounding cannot reach the residual.
    """

    def __init__(
        self, structures: np.ndarray, material: Material, steps: Steps, dtype: type, team: Team
    ) -> None:
        (structure,) = structures
        layout = Layout(structure.shape, material.components, widest_lanes())
        self._vectors = aligned((4, *layout.shape), dtype)
        solution, direction, residual, response = self._vectors
        # The response is used up by the time that the residual is preconditioned.
        improved = response if dtype is np.float32 else aligned(layout.shape, np.float32)
        self.solution, self._forces = layout.voxels(solution)[None], layout.voxels(response)[None]
        self._voxels = structure.size
        self._filter = _preconditioner(improved, layout, material, steps, team)

        lanes, self._weights = layout.lanes_of(dtype), aligned((2,), dtype)
        turn = solvers.turning(dtype, lanes).on(direction, improved, self._weights)
        advance = solvers.advancing(dtype, lanes).on(*self._vectors, improved, self._weights)
        self._turn = team.job(residual.size // lanes, lambda _: turn)
        self._advance = team.job(residual.size // lanes, lambda _: advance)

        phases = np.zeros((1, *layout.shape[1:]), np.uint8)
        self._phases = layout.voxels(phases)
        self.take(structures)
        table: np.ndarray = material.constants.astype(dtype)
        self._load = aligned((material.components, structure.ndim), dtype)
        stencil = partial(Stencil, layout, material.law, table.shape, steps, dtype)
        given = phases, table, self._load
        self._respond = stencil(is_loaded=False).job(team, response, direction, *given)
        self._balance = stencil(is_loaded=True).job(team, response, solution, *given)

    def take(self, structures: np.ndarray) -> None:
        """Go on to another structure of the same grid, which saves the set-up."""
        self._phases[:] = structures

    def start(self, load: Load) -> tuple[Self, Numbers]:
        self._vectors[:3] = 0
        self._apply(load)
        (energy,) = self._balance(1)
        self.advance([1])  # The residual becomes the opposite of the forces at rest.
        return self, [energy]

    def balance(self, load: Load) -> Balance:
        self._apply(load)
        energy, *stress = self._balance()
        return Balance(np.array([energy]), np.reshape(stress, (1, *self._load.shape)), self._forces)

    def _apply(self, load: Load) -> None:
        self._load[:] = 0
        self._load[load] = 1

    def precondition(self) -> Numbers:
        return [self._filter() / self._voxels]

    def turn(self, keep: Numbers) -> Numbers:
        self._weights[:] = 1 / self._voxels, keep[0]
        self._turn()
        return self._respond()[:1]

    def advance(self, step: Numbers) -> None:
        self._weights[0] = step[0]
        self._advance()


def bytes_held(grid: Grid, components: int, size: int) -> int:
    """Return the memory of a problem whose values have that size."""
    layout = Layout(grid, components, widest_lanes())
    per_voxel = 4 * components * size + 1  # for the four vectors, and the phase
    if size == 8:
        per_voxel += 4 * components  # for the preconditioner's float32 copy
    if not all(map(fourier.suits_line, grid)):
        per_voxel += 16 * components + 8  # for SciPy's spectra, and the waves
    per_row = 11 * 4 * layout.lanes + 100  # for up to 11 vectors of sums, and the filter's tables
    return math.prod(layout.shape[1:3]) * (layout.shape[3] * per_voxel + per_row) + 2**20


def _preconditioner(
    field: np.ndarray, layout: Layout, material: Material, steps: Steps, team: Team
) -> Callable[[], float]:
    """Return a `Filter`, or where an axis is too long for one, the same by SciPy's FFT."""
    if all(map(fourier.suits_line, layout.grid)):
        factors = plain.wave_factors(layout.grid, steps)
        return Filter(field, layout, factors, yielding, material.coupling, team)
    green, forces = Green(layout.grid, steps, material.coupling, field), layout.voxels(field)[None]

    def by_fft() -> float:
        with scipy.fft.set_workers(team.size):
            improved = green(forces)
        improved *= math.prod(layout.grid)
        (product,) = dots(forces, improved)
        forces[:] = improved
        return product

    return by_fft
