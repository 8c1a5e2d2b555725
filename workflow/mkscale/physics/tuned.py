"""The periodic problem in compiled kernels. It gives the answers of `plain.py`."""

import math

import numpy as np
import scipy.fft

from mkscale.compute.kernels import hartley, updates
from mkscale.compute.kernels.compiler import widest_lanes
from mkscale.compute.kernels.filters import Filter
from mkscale.compute.kernels.layout import Layout
from mkscale.compute.kernels.stencil import Stencil, stencil_kernel
from mkscale.compute.kernels.vectors import aligned
from mkscale.compute.threads import Team
from mkscale.physics import willot
from mkscale.physics.material import Balance, Load, Material
from mkscale.physics.minimize import dot
from mkscale.physics.plain import Green, yielding
from mkscale.physics.solver import Steps


class TunedProblem:
    """One structure, and the vectors of its search, which all load cases use in turn.

    The preconditioner always works in float32, since its rounding cannot reach the solution.
    """

    def __init__(
        self, structure: np.ndarray, material: Material, steps: Steps, dtype: type, team: Team
    ) -> None:
        self._material, self._steps, self._dtype, self._team = material, steps, dtype, team
        layout = self._layout = Layout(structure.shape, material.components, widest_lanes())
        self._phases = np.zeros((1, *layout.shape[1:]), np.uint8)
        layout.voxels(self._phases)[:] = structure
        self._table = material.constants.astype(dtype)
        self._solution, self._direction, self._residual, self._response = aligned(
            (4, *layout.shape), dtype
        )
        self._improved = self._response if dtype is np.float32 else layout.zeros(np.float32)
        self._voxels = structure.size
        if all(map(hartley.suits, layout.grid)):
            factors = willot.wave_factors(layout.grid, steps)
            self._filter = Filter(layout, factors, yielding, material.coupling, team)
        else:
            self._green = Green(layout.grid, steps, material.coupling, self._improved)
            self._filter = self._filter_by_fft

    @property
    def solution(self) -> np.ndarray:
        return self._layout.voxels(self._solution)

    def start(self, load: Load) -> tuple["TunedProblem", float]:
        for vector in (self._solution, self._direction, self._residual):
            vector.fill(0)
        energy = self.balance(load).energy
        self.advance(1)  # The residual becomes the opposite of the forces at rest.
        return self, energy

    def balance(self, load: Load) -> Balance:
        mean = np.zeros((self._material.components, len(self._layout.grid)), self._dtype)
        mean[load] = 1
        energy, *stress = self._push(self._solution, mean)
        return Balance(energy, np.reshape(stress, mean.shape), self._layout.voxels(self._response))

    def precondition(self) -> float:
        return self._filter(self._improved) / self._voxels

    def turn(self, keep: float) -> float:
        self._update(updates.turning, (self._direction, self._improved), 1 / self._voxels, keep)
        return self._push(self._direction, None)[0]

    def advance(self, step: float) -> None:
        vectors = self._solution, self._direction, self._residual, self._response, self._improved
        self._update(updates.advancing, vectors, step)

    def _update(self, make, vectors: tuple[np.ndarray, ...], *weights: float) -> None:
        lanes = self._layout.lanes_of(self._dtype)
        kernel, numbers = make(self._dtype, lanes), np.array(weights, self._dtype)
        self._team.share(
            vectors[0].size // lanes, lambda _, *span: kernel(*vectors, numbers, *span)
        )

    def _push(self, displacement: np.ndarray, mean: np.ndarray | None) -> list[float]:
        """Puts the forces in `_response`. Gives the energy, and under a load the summed stress."""
        law, is_loaded = self._material.law, mean is not None
        stencil = Stencil(self._layout, law, self._table.shape, self._steps, self._dtype, is_loaded)
        kernel, sums = stencil_kernel(stencil), np.empty(stencil.sums_shape, self._dtype)
        given = displacement, self._phases, self._table, self._table if mean is None else mean

        def work(_: int, start: int, stop: int) -> None:
            scratch = aligned(stencil.scratch_shape, self._dtype)
            kernel(self._response, sums, scratch, *given, start, stop)

        self._team.share(self._layout.grid[0], work)
        return np.einsum("ijkl->k", sums, dtype=np.float64).tolist()

    def _filter_by_fft(self, field: np.ndarray) -> float:
        forces = self._layout.voxels(field)
        with scipy.fft.set_workers(self._team.size):
            improved = self._green(forces) * self._voxels
        product = dot(forces, improved)
        forces[:] = improved
        return product
