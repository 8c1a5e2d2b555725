"""An effective tensor of a periodic structure, from one solve for each load case."""

import math
from dataclasses import dataclass

import numpy as np

from mkscale.compute import kernels
from mkscale.compute.threads import Team
from mkscale.errors import InputError
from mkscale.physics.material import Load, Material
from mkscale.physics.minimize import dot, minimize_energy
from mkscale.physics.plain import PlainProblem
from mkscale.physics.solver import Grid, Solver, Watcher

# Beyond this ratio, float32 rounding in the strong phase would swamp the weak one.
_FLOAT32_CONTRAST = 500
# This is a share of the phases' mean. A sample that no path crosses has no relative error.
_NEGLIGIBLE = 1e-6
# Voids leave the eigenvalues no true lower bound. This one suffices for voxel noise, whose
# clusters hang on single corners.
_SLOWEST_MODE = 1e-7


@dataclass(frozen=True, kw_only=True)
class PeriodicSolver(Solver):
    """A sample's result has a row and a column for each of the `loads`."""

    material: Material
    loads: tuple[Load, ...]
    field_entries: tuple[Load, ...]  # of the stress, as a watcher gets them

    @property
    def dtype(self) -> type:
        is_mild = self.material.contrast <= _FLOAT32_CONTRAST and not self.material.has_voids
        return np.float32 if is_mild and self.tol >= 1e-5 else np.float64

    def bytes_needed(self, grid: Grid, *, fields: bool = False) -> int:
        return 200 * math.prod(grid)

    def require_phases(self, count: int) -> None:
        if count > (listed := self.material.constants.shape[1]):
            raise InputError(
                f"The structures hold phase {count - 1}, but {self.material.listed_in} only "
                f"{listed} values. Give one for each phase from 0. For stored values such as 0 "
                "and 255, read_structures gives the indices."
            )

    def _problem(self, structure, team):
        if structure.size < 2048 or not kernels.are_usable():
            return PlainProblem(structure, self.material, self.steps, self.dtype)
        from mkscale.physics.tuned import TunedProblem

        return TunedProblem(structure, self.material, self.steps, self.dtype, team)

    def _solve(self, structure: np.ndarray, watcher: Watcher, team: Team) -> np.ndarray:
        self.require_phases(int(structure.max()) + 1)
        material = self.material
        problem = self._problem(structure, team)
        lowest = material.softest
        if material.has_voids:
            lowest *= min(_SLOWEST_MODE, 1 / structure.size)
        tensor, earlier = np.zeros((len(self.loads),) * 2), []
        for case, load in enumerate(self.loads):
            search, at_rest = problem.start(load)
            negligible = _NEGLIGIBLE * at_rest if material.has_voids else 0
            minimize_energy(
                search,
                energy=at_rest,
                lowest_eigenvalue=lowest,
                tol=self.tol,
                max_iter=self.max_iter,
                negligible=negligible,
                progress=watcher.progress_of(case, len(self.loads)),
            )
            balance = problem.balance(load)
            tensor[case, case] = balance.energy if balance.energy > self.tol * negligible else 0
            for other, solution in enumerate(earlier):
                mutual = balance.stress[self.loads[other]] + dot(solution, balance.forces)
                tensor[case, other] = tensor[other, case] = mutual
            earlier.append(problem.solution.copy())
            if watcher.field:
                stress = PlainProblem(structure, material, self.steps, self.dtype).stress(
                    problem.solution, load
                )
                entries = [stress[row][axis] for row, axis in self.field_entries]
                watcher.field(case, np.stack(entries, dtype=np.float32) * material.unit)
        carries = tensor.diagonal() > 0
        return np.where(np.outer(carries, carries), tensor * material.unit / structure.size, 0)
