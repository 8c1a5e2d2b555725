"""The problem in compiled kernels. It gives the answers of `plain.py`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np
import scipy  # It loads `fft` on first use, which most jobs never make.

from mkscale.compute.backend import Grid, dots
from mkscale.compute.kernels import fourier, solvers
from mkscale.compute.kernels.compiler import Value, aligned, padded, widest_lanes
from mkscale.compute.kernels.solvers import Filter, Layout, Stencil
from mkscale.compute.machine import Team
from mkscale.physics.element import Element, Load, Signs, compliances, yielding
from mkscale.physics.mesh import Mesh
from mkscale.physics.minimize import Numbers
from mkscale.physics.plain import Balance, Green, Parts


class TunedProblem:
    """A batch of one structure, and the vectors of its search, which all load cases use in turn.

    The preconditioner always works in float32, since its rounding cannot reach the residual.
    """

    def __init__(self, mesh: Mesh, dtype: type, team: Team) -> None:
        self._mesh, self._team, element = mesh, team, mesh.element
        self._layout = layout = Layout(mesh.nodes, element.material.components, widest_lanes())
        self._size, self._period = math.prod(layout.shape), element.period(mesh.nodes)
        self._vectors = aligned((4, padded(self._size + mesh.tail, solvers.BLOCK)), dtype)
        solution, direction, residual, response = self._vectors
        # The response is used up by the time that the residual is preconditioned.
        self._improved = response if dtype is np.float32 else aligned(response.shape, np.float32)
        self.solution, self._forces = self._parts(solution), self._parts(response)
        self._filters: dict[Signs, Callable[[], float]] = {}

        lanes, self._weights = layout.lanes_of(dtype), aligned((2,), dtype)
        turn = solvers.turning(dtype, lanes).on(direction, self._improved, self._weights)
        advance = solvers.advancing(dtype, lanes).on(*self._vectors, self._improved, self._weights)
        self._turn = team.job(residual.size // lanes, lambda _: turn)
        self._advance = team.job(residual.size // lanes, lambda _: advance)

        phases = np.zeros((1, *layout.shape[1:]), np.uint8)
        self._phases = layout.voxels(phases)
        self.take(mesh)
        table: np.ndarray = element.table.astype(dtype)
        self._load = aligned((layout.components, element.dims), dtype)
        settings = element.law, table.shape, element.modes, dtype, not element.is_periodic
        stencil = partial(Stencil, layout, *settings)
        given: tuple[np.ndarray, ...] = phases, table, self._load
        self._respond = stencil(is_loaded=False).job(team, response, direction, *given)
        self._balance = stencil(is_loaded=True).job(team, response, solution, *given)
        self._listed = _ListedVoxels(mesh, layout, self._vectors) if mesh.tail else None
        if element.has_joints:
            self._jacobi = aligned(residual.shape, np.float32)
            blocks = residual.size // solvers.BLOCK
            self._products = aligned((blocks, lanes), dtype)
            given = self._improved, residual, self._jacobi, self._products
            add = solvers.smoothing(dtype, lanes).on(*given)
            self._add_jacobi = team.job(blocks, lambda _: add)

    def take(self, mesh: Mesh) -> None:
        """Go on to another structure of the same grid and without joints, to save the set-up."""
        self._phases[:] = mesh.phases

    def start(self, load: Load) -> tuple[Self, Numbers]:
        if (signs := self._mesh.element.signs(load)) not in self._filters:
            self._filters[signs] = self._preconditioner(signs)
        self._filter = self._filters[signs]
        if self._mesh.element.has_joints:
            self._mesh.fill_jacobi(signs, *self._parts(self._jacobi))
            self._jacobi *= self._period
        self._vectors[:3] = 0
        energy = self.balance(load, with_stress=False).energy
        self.advance([1])  # The residual becomes the opposite of the forces at rest.
        return self, energy.tolist()

    def balance(self, load: Load, *, with_stress: bool = True) -> Balance:
        self._load[:] = 0
        self._load[load] = 1
        totals = np.zeros(1 + self._load.size)
        totals[: None if with_stress else 1] = self._balance(None if with_stress else 1)
        if self._listed:
            totals += self._listed.balance(load)
        return Balance(totals[:1], totals[1:].reshape(1, *self._load.shape), self._forces)

    def precondition(self) -> Numbers:
        product = self._filter()
        if self._mesh.element.has_joints:
            self._improved[self._size :] = 0
            self._add_jacobi()
            product += self._products.sum(dtype=np.float64).item()
        return [product / self._period]

    def turn(self, keep: Numbers) -> Numbers:
        self._weights[0], self._weights[1] = 1 / self._period, keep[0]
        self._turn()
        return [self._respond()[0] + (self._listed.respond() if self._listed else 0)]

    def advance(self, step: Numbers) -> None:
        self._weights[0] = step[0]
        self._advance()

    def _parts(self, vector: np.ndarray) -> Parts:
        on_grid = self._layout.voxels(vector[: self._size].reshape(self._layout.shape))[None]
        openings = vector[None, None, self._size : self._size + self._mesh.tail]
        return [on_grid, openings] if openings.size else [on_grid]

    def _preconditioner(self, signs: Signs) -> Callable[[], float]:
        """Return a `Filter`, or where an axis is too long for one, the same by SciPy's FFT."""
        element, layout, team = self._mesh.element, self._layout, self._team
        field, forces = self._improved[: self._size], self._parts(self._improved)[0]
        if _suits_filter(element, layout.grid):
            factors, coupling = element.wave_factors(layout.grid, signs), element.material.coupling
            return Filter(field, layout, factors, signs, _RESPONSES[element.dims], coupling, team)
        green = Green(element, layout.grid, signs, field)

        def by_fft() -> float:
            with scipy.fft.set_workers(team.size):
                improved = green(forces) * self._period
            (product,) = dots(forces, improved)
            forces[:] = improved
            return product

        return by_fft


class _ListedVoxels:
    """The voxels that have openings. They add their forces to what the stencil has written."""

    def __init__(self, mesh: Mesh, layout: Layout, vectors: np.ndarray) -> None:
        (joints,), element, dtype = mesh.joints, mesh.element, vectors.dtype.type
        (solution, direction, _, response), self._ramps = vectors, element.ramps
        lanes, size = min(layout.lanes_of(np.float64), 2**element.dims), element.ramps.shape[-1]
        width = padded(size, lanes)
        matrices = aligned((*element.matrices.shape[:2], width), np.float64)
        matrices[..., :size] = element.matrices
        self._ramp, scratch = aligned((2, 2, width), np.float64)
        self._sums, self._openings = np.zeros(width + lanes), response[math.prod(layout.shape) :]
        places = joints.unknowns([*layout.strides[: element.dims], 1])
        given = places, joints.phases.astype(np.uint8), matrices, self._ramp, scratch, self._sums
        kernel, self._lanes = solvers.single_voxels(dtype, lanes, size, 2**element.dims), lanes
        self._of_solution = kernel.on(response, solution, *given, len(places))
        self._of_direction = kernel.on(response, direction, *given, len(places))

    def respond(self) -> float:
        """Add the direction's forces, and return its energy."""
        return self._add(self._of_direction, 0)

    def balance(self, load: Load) -> list[float]:
        """Add the solution's forces, and return its energy and each entry of its stress."""
        energy = self._add(self._of_solution, self._ramps[load])
        return [energy, *(self._ramps @ self._sums[: self._ramps.shape[-1]]).flat]

    def _add(self, kernel: Callable[[], None], ramp: np.ndarray | float) -> float:
        self._ramp[0, : self._ramps.shape[-1]], self._openings[:], self._sums[:] = ramp, 0, 0
        kernel()
        return float(self._sums[-self._lanes :].sum())


def _response(dims: int, forces: list[Value], wave: list[Value], coupling: Value) -> list[Value]:
    return yielding(forces, wave, *compliances(wave, dims, coupling, Value.inverse))


_RESPONSES = {dims: partial(_response, dims) for dims in (2, 3)}  # They are keys of compiled code.


def _suits_filter(element: Element, nodes: Grid) -> bool:
    return all(fourier.suits_line(size, not element.is_periodic) for size in nodes)


def bytes_held(element: Element, grid: Grid, size: int) -> int:
    """Return the memory of a problem whose values have that size."""
    components = element.material.components
    layout = Layout(element.nodes(grid), components, widest_lanes())
    per_voxel = 4 * components * size + 2  # for the four vectors, and two copies of the phase
    if element.has_joints:
        per_voxel += 4 * components + 12  # for Jacobi's term, and its making
    if size == 8:
        per_voxel += 4 * components  # for the preconditioner's float32 copy
    if not _suits_filter(element, layout.grid):
        # for SciPy's spectra, and the waves
        per_voxel += (16 if element.is_periodic else 24) * (components + 1)
    per_row = 11 * 4 * layout.lanes + 100  # for up to 11 vectors of sums, and the filter's tables
    return math.prod(layout.shape[1:3]) * (layout.shape[3] * per_voxel + per_row) + 2**20
