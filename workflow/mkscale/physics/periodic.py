"""An effective tensor of a periodic structure, from one solve for each load case."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from tempfile import SpooledTemporaryFile
from typing import TYPE_CHECKING

import numpy as np

from mkscale.compute import kernels
from mkscale.compute.arrays import Array, is_on_device, to_host
from mkscale.compute.backend import Grid, dots, namespace_of
from mkscale.compute.machine import Team
from mkscale.errors import ConvergenceError, InputError
from mkscale.physics.minimize import Descent, minimize_energies
from mkscale.physics.plain import Balance, Load, Material, PlainProblem
from mkscale.physics.solver import Outcome, Solver, Steps, Watcher

if TYPE_CHECKING:
    from mkscale.physics.tuned import TunedProblem

    Problem = PlainProblem | TunedProblem


# The solutions of earlier load cases, which the off-diagonal entries need.


IN_MEMORY_BYTES = 2**26


class Shelf:
    """One sample's. Large ones go to a file, so a tensor takes no more memory than one entry."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        self._types: list[np.dtype] = []

    def add(self, solution: np.ndarray) -> None:
        for component in solution[0]:
            self._file.write(np.ascontiguousarray(component).data)
        self._types.append(solution.dtype)

    def work_of(self, forces: np.ndarray) -> list[list[float]]:
        """The product of these forces with each solution. It leaves the file at its end."""
        self._file.seek(0)
        components = np.unstack(forces, axis=1)
        return [
            [sum(dots(self._next(one, dtype), one)[0] for one in components)]
            for dtype in self._types
        ]

    def _next(self, like: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return np.frombuffer(self._file.read(like.size * dtype.itemsize), dtype).reshape(like.shape)

    def close(self) -> None:
        self._file.close()


class DeviceShelf:
    """For a batch, which is sized so that its device has room for them."""

    def __init__(self) -> None:
        self._solutions: list[Array] = []

    def add(self, solution: Array) -> None:
        self._solutions.append(solution)

    def work_of(self, forces: Array) -> list[list[float]]:
        return [dots(solution, forces) for solution in self._solutions]

    def close(self) -> None:
        self._solutions.clear()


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
        size, components, voxels = self._value_size, self.material.components, math.prod(grid)
        shelved = (len(self.loads) - 1) * components * size * voxels
        # One component at a time is copied to the shelf or from it.
        kept = min(shelved, IN_MEMORY_BYTES) + size * voxels if shelved else 0
        if not _is_tuned(grid, self.material):
            return kept + self._plain_bytes * voxels
        from mkscale.physics.tuned import bytes_held

        for_fields = (6 * components + 2) * size * voxels if fields else 0
        return kept + bytes_held(grid, components, size) + for_fields

    @property
    def batch_bytes(self) -> int:
        return self._plain_bytes + len(self.loads) * self.material.components * self._value_size

    @property
    def subject(self) -> str:
        return "conductivity" if self.material.components == 1 else "stiffness"

    def _for_trial(self) -> tuple[Solver, tuple[int, int]]:
        constants = np.tile([1.0, 2.0], (len(self.material.constants), 1))
        mild = replace(self.material, constants=constants, coupling=0.5, softest=0.1, contrast=10)
        return replace(self, material=mild, steps=None, tol=1e-4, max_iter=1000), (0, 1)

    @property
    def _plain_bytes(self) -> int:
        return (14 * self.material.components + 10) * self._value_size

    @property
    def _value_size(self) -> int:
        return 4 if self._starts_in_float32 and not self.material.has_voids else 8

    def _solve(self, structures: Array, watchers: Sequence[Watcher], team: Team) -> list[Outcome]:
        self.require_phases(int(namespace_of(structures).max(structures)) + 1)
        failures: dict[int, ConvergenceError] = {}
        with closing(DeviceShelf() if is_on_device(structures) else Shelf()) as earlier:
            tensors = self._energies(structures, watchers, team, earlier, failures)
        carries = tensors.diagonal(axis1=1, axis2=2) > 0
        tensors *= self.material.unit / math.prod(structures.shape[1:])
        tensors = np.where(carries[:, None] & carries[..., None], tensors, 0)
        return [failures.get(sample, tensor) for sample, tensor in enumerate(tensors)]

    def _energies(
        self,
        structures: Array,
        watchers: Sequence[Watcher],
        team: Team,
        earlier: Shelf | DeviceShelf,
        failures: dict[int, ConvergenceError],
    ) -> np.ndarray:
        """The mutual energy of each pair of load cases, summed over each sample's voxels."""
        dtype = np.float32 if self._starts_in_float32 else np.float64
        problem = new_problem(structures, self.material, self.steps, dtype, team)
        tensors = np.zeros((len(watchers), len(self.loads), len(self.loads)))
        for case in range(len(self.loads)):
            while not (balance := self._settle(problem, case, watchers, failures)):
                del problem  # There may be no room for both.
                problem = new_problem(structures, self.material, self.steps, np.float64, team)
            if len(failures) == len(watchers):
                break
            tensors[:, case, case] = balance.energy
            for other, work in enumerate(earlier.work_of(balance.forces)):
                # The mean stress has an error of first order, which the forces' work cancels.
                entry = balance.stress[:, *self.loads[other]] + work
                tensors[:, case, other] = tensors[:, other, case] = entry
            if any(watcher.field for watcher in watchers):
                self._tell_fields(structures, problem.solution, case, watchers)
            if case < len(self.loads) - 1:
                earlier.add(problem.solution)
            del balance  # It holds on to the problem's vectors.
        return tensors

    def _settle(
        self,
        problem: "Problem",
        case: int,
        watchers: Sequence[Watcher],
        failures: dict[int, ConvergenceError],
    ) -> Balance | None:
        """The solutions' balance, or None if a structure proves too soft for float32."""
        search, at_rest = problem.start(self.loads[case])
        lowest, too_soft = self.material.softest, None
        # No arrangement of the phases is softer than this share of the energy at rest.
        negligible = 1 / (2 * self.material.contrast)
        if self.material.has_voids:
            lowest *= min(_SLOWEST_MODE, 1 / math.prod(problem.solution.shape[2:]))
            negligible = _NEGLIGIBLE
            if _is_float32(problem.solution):
                too_soft = [self._softest_in_float32 * energy for energy in at_rest]
        descents = [
            Descent(
                energy=energy * (1 - _DRIFT),
                lowest_eigenvalue=lowest,
                tol=self.tol,
                max_iter=0 if sample in failures else self.max_iter,
                negligible=negligible * energy,
                progress=watcher.progress_of(case, len(self.loads)),
            )
            for sample, (energy, watcher) in enumerate(zip(at_rest, watchers, strict=True))
        ]
        if not minimize_energies(search, descents, too_soft):
            return None
        for sample, descent in enumerate(descents):
            if descent.failure:
                failures.setdefault(sample, descent.failure)
        balance = problem.balance(self.loads[case])
        balance.energy[balance.energy <= self.tol * negligible * np.array(at_rest)] = 0
        return balance

    @property
    def _softest_in_float32(self) -> float:
        """As a share of the energy at rest, for a structure with voids."""
        return _FLOAT32_RESOLUTION * self.material.contrast / self.tol

    @property
    def _starts_in_float32(self) -> bool:
        if self.material.has_voids:
            return self._softest_in_float32 < 0.25  # Few would finish beyond that.
        return self.material.contrast <= _FLOAT32_CONTRAST and self.tol >= 1e-5

    def _tell_fields(
        self, structures: Array, solution: Array, case: int, watchers: Sequence[Watcher]
    ) -> None:
        dtype, dims = np.float32 if _is_float32(solution) else np.float64, structures.ndim - 1
        problem = PlainProblem(structures, self.material, self.steps, dtype)
        stresses = to_host(problem.stress(solution, self.loads[case]))
        for watcher, stress in zip(watchers, stresses, strict=True):
            entries = [stress[row * dims + axis] for row, axis in self.field_entries]
            field = np.stack(entries, dtype=np.float32)
            field *= self.material.unit
            if watcher.field:
                watcher.field(case, field)


def new_problem(
    structures: Array, material: Material, steps: Steps, dtype: type, team: Team
) -> "Problem":
    """In compiled kernels where they pay, and otherwise in the structures' own library.

    On the CPU, there must be only one structure.
    """
    if is_on_device(structures) or not _is_tuned(structures.shape[1:], material):
        return PlainProblem(structures, material, steps, dtype)
    from mkscale.physics.tuned import TunedProblem

    return TunedProblem(structures, material, steps, dtype, team)


def _is_float32(values: Array) -> bool:
    return values.dtype == namespace_of(values).float32


def _is_tuned(grid: Grid, material: Material) -> bool:
    fits = material.constants.shape[1] <= _TUNED_PHASES
    return fits and math.prod(grid) >= _TUNED_VOXELS and kernels.are_usable()
