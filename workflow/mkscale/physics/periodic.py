"""The solver that stiffness and conductivity share: a periodic tensor, by one solve a load case.

`PeriodicSolver` sets up a problem (`plain.py` or `tuned.py`), and `minimize.py` iterates on it.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import closing
from itertools import combinations_with_replacement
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
from mkscale.physics.solver import Attempt, Columns, Solver, Steps, Watcher

if TYPE_CHECKING:
    from mkscale.physics.tuned import TunedProblem

    Problem = PlainProblem | TunedProblem

IN_MEMORY_BYTES = 2**26  # of the solutions of earlier load cases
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


class PeriodicSolver(Solver):
    """A solver whose result for a sample has a row and a column for each load case."""

    @property
    @abstractmethod
    def material(self) -> Material: ...

    @abstractmethod
    def load(self, case: int) -> Load:
        """Return the entry of the mean gradient that a load case sets to 1."""

    @property
    def loads(self) -> list[Load]:
        return list(map(self.load, self.cases))

    @property
    def entry_tol(self) -> float:
        """The relative error to which the tensor's entries are solved."""
        return self.tol

    @property
    def result_shape(self) -> tuple[int, ...]:
        return len(self.cases), len(self.cases)

    @property
    def phase_count(self) -> int:
        return self.material.constants.shape[1]

    def _solve(self, structures: Array, watchers: Sequence[Watcher], team: Team) -> list[Attempt]:
        if (highest := int(namespace_of(structures).max(structures))) >= self.phase_count:
            raise InputError(
                f"The structures hold phase {highest}, but `{self.record.constants[0].name}` lists "
                f"only {self.phase_count} values. Give one for each phase from 0. For stored "
                "values such as 0 and 255, read_structures gives the indices."
            )
        failures: dict[int, ConvergenceError] = {}
        tensors = self._energies(structures, watchers, team, failures)
        # A load that a sample cannot carry has 0 in its whole row and column.
        carries = tensors.diagonal(axis1=1, axis2=2) > 0
        tensors *= self.material.unit / math.prod(structures.shape[1:])
        tensors = np.where(carries[:, None] & carries[..., None], tensors, 0)
        return [failures.get(sample, tensor) for sample, tensor in enumerate(tensors)]

    def _energies(
        self,
        structures: Array,
        watchers: Sequence[Watcher],
        team: Team,
        failures: dict[int, ConvergenceError],
    ) -> np.ndarray:
        """Return the mutual energy of each pair of load cases, summed over a sample's voxels.

        A sample that does not converge is added to `failures`.
        """
        dtype = np.float32 if self._starts_in_float32 else np.float64
        problem = new_problem(structures, self.material, self.steps, dtype, team)
        tensors = np.zeros((len(watchers), *self.result_shape))
        with closing(_EarlierSolutions()) as earlier:
            for index in range(len(self.cases)):
                while not (balance := self._minimize(problem, index, watchers, failures)):
                    del problem  # There may be no room for both.
                    problem = new_problem(structures, self.material, self.steps, np.float64, team)
                if len(failures) == len(watchers):
                    break
                tensors[:, index, index] = balance.energy
                for other, work in enumerate(earlier.work_of(balance.forces)):
                    # The mean stress has an error of first order, which the forces' work cancels.
                    entry = balance.stress[:, *self.loads[other]] + work
                    tensors[:, index, other] = tensors[:, other, index] = entry
                if any(watcher.field for watcher in watchers):
                    self._report_fields(structures, problem.solution, index, watchers)
                if index < len(self.cases) - 1:
                    earlier.add(problem.solution)
                del balance  # It holds on to the problem's vectors.
        return tensors

    def _minimize(
        self,
        problem: "Problem",
        index: int,
        watchers: Sequence[Watcher],
        failures: dict[int, ConvergenceError],
    ) -> Balance | None:
        """Solve one load case, or return None if a structure proves too soft for float32."""
        search, at_rest = problem.start(self.loads[index])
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
                tol=self.entry_tol,
                max_iter=0 if sample in failures else self.max_iter,
                negligible=negligible * energy,
                progress=watcher.progress_of(index, len(self.cases)),
            )
            for sample, (energy, watcher) in enumerate(zip(at_rest, watchers, strict=True))
        ]
        if not minimize_energies(search, descents, too_soft):
            return None
        for sample, descent in enumerate(descents):
            if descent.failure:
                failures.setdefault(sample, descent.failure)
        balance = problem.balance(self.loads[index])
        balance.energy[balance.energy <= self.entry_tol * negligible * np.array(at_rest)] = 0
        return balance

    def _report_fields(
        self, structures: Array, solution: Array, index: int, watchers: Sequence[Watcher]
    ) -> None:
        dtype = np.float32 if _is_float32(solution) else np.float64
        problem = PlainProblem(structures, self.material, self.steps, dtype)
        stresses = to_host(problem.stress(solution, self.loads[index]))
        loads = map(self.load, self.record.load_cases(self.dims))
        entries = [row * self.dims + axis for row, axis in loads]
        for watcher, stress in zip(watchers, stresses, strict=True):
            field = np.stack([stress[entry] for entry in entries], dtype=np.float32)
            field *= self.material.unit
            if watcher.field:
                watcher.field(index, field)

    def entries(self, symbol: str, tensors: np.ndarray) -> Columns:
        """Return the tensors' upper triangle as columns, such as C11 and C12."""
        pairs = combinations_with_replacement(enumerate(self.cases), 2)
        return {f"{symbol}{i}{j}": tensors[:, row, column] for (row, i), (column, j) in pairs}

    @property
    def _softest_in_float32(self) -> float:
        """The least share of the energy at rest that float32 resolves, if there are voids."""
        return _FLOAT32_RESOLUTION * self.material.contrast / self.entry_tol

    @property
    def _starts_in_float32(self) -> bool:
        if self.material.has_voids:
            return self._softest_in_float32 < 0.25  # Few would finish beyond that.
        return self.material.contrast <= _FLOAT32_CONTRAST and self.entry_tol >= 1e-5

    def bytes_needed(self, grid: Grid, *, fields: bool = False, share: float = 1) -> int:
        # The counts of arrays are rounded up from traced peaks.
        size, components, voxels = self._value_size, self.material.components, math.prod(grid)
        earlier = (len(self.cases) - 1) * components * size * voxels
        # One component at a time is copied to their file or from it.
        kept = min(earlier, IN_MEMORY_BYTES) + size * voxels if earlier else 0
        if not _is_tuned(grid, self.material):
            return kept + self._plain_bytes * voxels
        from mkscale.physics.tuned import bytes_held

        for_fields = (6 * components + 2) * size * voxels if fields else 0
        return kept + bytes_held(grid, components, size) + for_fields

    @property
    def batch_bytes(self) -> int:
        return self._plain_bytes + len(self.cases) * self.material.components * self._value_size

    @property
    def _plain_bytes(self) -> int:
        return (14 * self.material.components + 10) * self._value_size

    @property
    def _value_size(self) -> int:
        return 4 if self._starts_in_float32 and not self.material.has_voids else 8


class _EarlierSolutions:
    """The solutions of earlier load cases, which the off-diagonal entries need.

    A device's batch is sized so that they stay there. On the CPU, large ones go to a file, so that
    a tensor takes no more memory than one entry.
    """

    def __init__(self) -> None:
        self._on_device: list[Array] = []
        self._file = SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        self._types: list[np.dtype] = []

    def add(self, solution: Array) -> None:
        if is_on_device(solution):
            self._on_device.append(solution)
            return
        for component in solution[0]:
            self._file.write(np.ascontiguousarray(component).data)
        self._types.append(solution.dtype)

    def work_of(self, forces: Array) -> list[list[float]]:
        """Return the product of these forces with each solution, and leave the file at its end."""
        if is_on_device(forces):
            return [dots(solution, forces) for solution in self._on_device]
        self._file.seek(0)
        components = np.unstack(forces, axis=1)
        return [
            [sum(dots(self._next(one, dtype), one)[0] for one in components)]
            for dtype in self._types
        ]

    def _next(self, like: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return np.frombuffer(self._file.read(like.size * dtype.itemsize), dtype).reshape(like.shape)

    def close(self) -> None:
        self._on_device.clear()
        self._file.close()


def new_problem(
    structures: Array, material: Material, steps: Steps, dtype: type, team: Team
) -> "Problem":
    """Set up the problem in compiled kernels where they pay, or else in the structures' library.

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


def bounds(name: str, fractions: np.ndarray, values: np.ndarray, shifts: np.ndarray) -> Columns:
    """Return the Reuss, Hashin-Shtrikman and Voigt bounds on `name`, from the phases' `values`.

    All but Voigt's are the harmonic mean of the shifted values, less the shift. `shifts` has each
    sample's for the lower and for the upper bound, and `fractions` are shaped (samples, phases).
    """
    columns = {}
    every_shift = {"reuss": np.zeros(len(fractions)), "hs_lower": shifts[0], "hs_upper": shifts[1]}
    for kind, shift in every_shift.items():
        with np.errstate(divide="ignore", invalid="ignore"):  # A void makes the mean 0.
            terms = np.where(fractions > 0, fractions / (values + shift[:, None]), 0)
        columns[f"{name}_{kind}"] = 1 / terms.sum(axis=1) - shift
    return columns | {f"{name}_voigt": fractions @ values}


def extremes(fractions: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the least and the greatest value of the phases in each sample, shaped (2, samples)."""
    present = np.where(fractions > 0, values, np.nan)
    return np.stack([np.nanmin(present, axis=1), np.nanmax(present, axis=1)])
