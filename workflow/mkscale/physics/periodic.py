"""An effective tensor of a periodic structure, from one solve for each load case."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from mkscale.compute import kernels
from mkscale.compute.arrays import Array, is_on_device
from mkscale.compute.base import Grid
from mkscale.compute.threads import Team
from mkscale.errors import InputError
from mkscale.physics.material import Balance, Load, Material
from mkscale.physics.minimize import minimize_energy
from mkscale.physics.plain import PlainProblem
from mkscale.physics.shelf import IN_MEMORY_BYTES, Shelf
from mkscale.physics.solver import Solver, Steps, Watcher

if TYPE_CHECKING:
    from mkscale.physics.tuned import TunedProblem

    Problem = PlainProblem | TunedProblem

_TUNED_VOXELS = 256  # Smaller samples are not worth compiling for.
_TUNED_PHASES = 256  # The kernels keep a phase in a byte.
# Beyond this ratio, float32 rounding in the strong phase would swamp the weak one.
_FLOAT32_CONTRAST = 500
# With voids, float32 can bound an error of this share of the energy at rest, times the contrast.
_FLOAT32_RESOLUTION = 2e-6
# This is a share of the energy at rest. A sample that no path crosses has no relative error.
_NEGLIGIBLE = 1e-6
# A float32 preconditioner lets the running energy drift by under this share of that at rest.
_DRIFT = 1e-6
# Voids leave the eigenvalues no true lower bound. This one suffices for voxel noise, whose
# clusters hang on single corners.
_SLOWEST_MODE = 1e-7


@dataclass(frozen=True, kw_only=True)
class PeriodicSolver(Solver):
    """A sample's result has a row and a column for each of the `loads`."""

    material: Material
    loads: tuple[Load, ...]
    field_entries: tuple[Load, ...]  # of the stress, as a watcher gets them

    def require_phases(self, count: int) -> None:
        if count > (listed := self.material.constants.shape[1]):
            raise InputError(
                f"The structures hold phase {count - 1}, but {self.material.listed_in} only "
                f"{listed} values. Give one for each phase from 0. For stored values such as 0 "
                "and 255, read_structures gives the indices."
            )

    def bytes_needed(self, grid: Grid, *, fields: bool = False, share: float = 1) -> int:
        """The counts of plain arrays are rounded up from traced peaks."""
        size = 4 if self._starts_in_float32 and not self.material.has_voids else 8
        components, voxels = self.material.components, math.prod(grid)
        shelved = (len(self.loads) - 1) * components * size * voxels
        # One component at a time is copied to the shelf or from it.
        kept = min(shelved, IN_MEMORY_BYTES) + size * voxels if shelved else 0
        if not _is_tuned(grid, self.material):
            return kept + (12 * components + 10) * size * voxels
        from mkscale.physics.tuned import bytes_held

        for_fields = (6 * components + 2) * size * voxels if fields else 0
        return kept + bytes_held(grid, components, size) + for_fields

    def _solve(self, structure: np.ndarray, watcher: Watcher, team: Team) -> np.ndarray:
        self.require_phases(int(structure.max()) + 1)
        with closing(Shelf()) as earlier:
            tensor = self._energies(structure, watcher, team, earlier)
        carries = tensor.diagonal() > 0
        return np.where(np.outer(carries, carries), tensor * self.material.unit / structure.size, 0)

    def _energies(
        self, structure: np.ndarray, watcher: Watcher, team: Team, earlier: Shelf
    ) -> np.ndarray:
        """The mutual energy of each pair of load cases, summed over the voxels."""
        dtype = np.float32 if self._starts_in_float32 else np.float64
        problem = new_problem(structure, self.material, self.steps, dtype, team)
        tensor = np.zeros((len(self.loads),) * 2)
        for case, load in enumerate(self.loads):
            progress = watcher.progress_of(case, len(self.loads))
            while not (balance := self._settle(problem, load, progress)):
                del problem  # There may be no room for both.
                problem = new_problem(structure, self.material, self.steps, np.float64, team)
            tensor[case, case] = balance.energy
            for other, work in enumerate(earlier.work_of(balance.forces)):
                # The mean stress has an error of first order, which the forces' work cancels.
                tensor[case, other] = tensor[other, case] = balance.stress[self.loads[other]] + work
            if watcher.field:
                watcher.field(case, self._field(structure, problem.solution, load))
            if case < len(self.loads) - 1:
                earlier.add(problem.solution)
            del balance  # It holds on to the problem's vectors.
        return tensor

    def _settle(
        self,
        problem: "Problem",
        load: Load,
        progress: Callable[[float], object],
    ) -> Balance | None:
        """The solution's balance, or None if the structure proves too soft for float32."""
        search, at_rest = problem.start(load)
        lowest, too_soft = self.material.softest, -math.inf
        # No arrangement of the phases is softer than this.
        negligible = at_rest / (2 * self.material.contrast)
        if self.material.has_voids:
            lowest *= min(_SLOWEST_MODE, 1 / problem.solution[0].size)
            negligible = _NEGLIGIBLE * at_rest
            if problem.solution.dtype == np.float32:
                too_soft = self._softest_in_float32 * at_rest
        energy = minimize_energy(
            search,
            energy=at_rest * (1 - _DRIFT),
            lowest_eigenvalue=lowest,
            tol=self.tol,
            max_iter=self.max_iter,
            negligible=negligible,
            give_up_below=too_soft,
            progress=progress,
        )
        if energy < too_soft:
            return None
        balance = problem.balance(load)
        return balance if balance.energy > self.tol * negligible else balance._replace(energy=0)

    @property
    def _softest_in_float32(self) -> float:
        """As a share of the energy at rest, for a structure with voids."""
        return _FLOAT32_RESOLUTION * self.material.contrast / self.tol

    @property
    def _starts_in_float32(self) -> bool:
        if self.material.has_voids:
            return self._softest_in_float32 < 0.25  # Few would finish beyond that.
        return self.material.contrast <= _FLOAT32_CONTRAST and self.tol >= 1e-5

    def _field(self, structure: np.ndarray, solution: np.ndarray, load: Load) -> np.ndarray:
        problem = PlainProblem(structure, self.material, self.steps, solution.dtype.type)
        stress = problem.stress(solution, load)
        field = np.stack([stress[row][axis] for row, axis in self.field_entries], dtype=np.float32)
        field *= self.material.unit
        return field


def new_problem(
    structure: Array, material: Material, steps: Steps, dtype: type, team: Team
) -> "Problem":
    """In compiled kernels where they pay, and otherwise in the structure's own library."""
    if is_on_device(structure) or not _is_tuned(structure.shape, material):
        return PlainProblem(structure, material, steps, dtype)
    from mkscale.physics.tuned import TunedProblem

    return TunedProblem(structure, material, steps, dtype, team)


def _is_tuned(grid: Grid, material: Material) -> bool:
    fits = material.constants.shape[1] <= _TUNED_PHASES
    return fits and math.prod(grid) >= _TUNED_VOXELS and kernels.are_usable()
