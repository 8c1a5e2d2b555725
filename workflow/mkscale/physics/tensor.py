"""The solver that all properties share: a tensor, by one solve for each load case.

`TensorSolver` puts an element (`element.py`) on each voxel (`mesh.py`), sets up the problem
(`plain.py` or `tuned.py`), and has `minimize.py` iterate on it.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import closing
from functools import cached_property, partial
from itertools import combinations_with_replacement
from tempfile import SpooledTemporaryFile
from typing import TYPE_CHECKING, Any

import numpy as np

from mkscale.compute import kernels
from mkscale.compute.arrays import Array, is_on_device, map_samples, to_host
from mkscale.compute.backend import Grid, dots, namespace_of
from mkscale.compute.machine import LARGE_VOXELS, Team
from mkscale.errors import ConvergenceError, InputError
from mkscale.physics.boundary import boundary_of
from mkscale.physics.element import Element, Load, Material
from mkscale.physics.mesh import Mesh
from mkscale.physics.minimize import Descent, Each, PorousDescent, each, minimize_energies
from mkscale.physics.plain import Balance, Parts, PlainProblem, stress_of
from mkscale.physics.solver import Attempt, Columns, Solver, Watcher

if TYPE_CHECKING:
    from mkscale.physics.tuned import TunedProblem

    Problem = PlainProblem | TunedProblem

IN_MEMORY_BYTES = 2**26  # of the solutions of earlier load cases
_TUNED_VOXELS = 256  # Smaller samples are not worth compiling for.
_TUNED_PHASES = 256  # The kernels keep a phase in a byte.
# Beyond this ratio, float32 rounding in the strong phase would swamp the weak one.
_FLOAT32_CONTRAST = 500
_FLOAT32_TOL = 1e-5
_FINEST_ZERO = 1e-8  # the tightest `tol` at which an energy of 0 can be told from rounding
# Pores typically lower the slowest mode by this factor. One that is under the second share of the
# fastest holds too little energy to matter.
_SLOWING, _SLOWEST_MODE = 1e-2, 1e-7
_STEADY_CONTRAST = 1000  # Beyond it, the energy can pause for long before it falls again.

# The following are shares of the energy at rest.
_FLOAT32_RESOLUTION = 2e-7  # the least error that float32 can reach in a porous sample
_ROUNDING_32, _ROUNDING_64 = 1e-12, 1e-26  # A smaller residual is only rounding.
_NEGLIGIBLE = 1e-6  # A sample that no path crosses has no relative error.
_DRIFT = 1e-6  # A float32 preconditioner lets the running energy drift by less.


class TensorSolver(Solver):
    """A solver whose result for a sample has a row and a column for each load case."""

    @property
    @abstractmethod
    def material(self) -> Material: ...

    @abstractmethod
    def load(self, case: int) -> Load:
        """Return the entry of the mean gradient that a load case sets to 1."""

    @cached_property
    def element(self) -> Element:
        return Element(self.material, self.dims, self.steps, self.boundary == "periodic")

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
        mesh = Mesh(structures, self.element)
        dtype = np.float32 if self._starts_in_float32 else np.float64
        problem = new_problem(mesh, dtype, team)
        tensors = np.zeros((len(watchers), *self.result_shape))
        signs = list(map(mesh.element.signs, self.loads))
        with closing(_EarlierSolutions()) as earlier:
            for index, load in enumerate(self.loads):
                while not (balance := self._minimize(problem, dtype, index, watchers, failures)):
                    del problem  # There may be no room for both.
                    problem = new_problem(mesh, dtype := np.float64, team)
                if len(failures) == len(watchers):
                    break
                tensors[:, index, index] = balance.energy
                # Loads of different symmetry do no work on each other in a mirrored sample.
                others = [other for other in range(index) if signs[other] == signs[index]]
                works = earlier.work_of(balance.forces) if others else []
                for other, work in zip(others, works, strict=True):
                    # The mean stress has an error of first order, which the forces' work cancels.
                    entry = balance.stress[:, *self.loads[other]] + work
                    tensors[:, index, other] = tensors[:, other, index] = entry
                for sample, watcher in enumerate(watchers):
                    if watcher.field:
                        stress = stress_of(mesh, problem.solution, sample, load)
                        watcher.field(index, self._field(stress, structures.shape[1:]))
                        del stress
                if signs[index] in signs[index + 1 :]:
                    earlier.add(problem.solution)
                del balance  # It holds on to the problem's vectors.
        return tensors

    def _minimize(
        self,
        problem: "Problem",
        dtype: type,
        index: int,
        watchers: Sequence[Watcher],
        failures: dict[int, ConvergenceError],
    ) -> Balance | None:
        """Solve one load case, or return None if a structure proves too soft for float32."""
        search, at_rest = problem.start(self.loads[index])
        progress = [watcher.progress_of(index, len(self.cases)) for watcher in watchers]
        descent, too_soft = self._descent(each(at_rest), dtype, progress), -math.inf
        if failures:  # Then the batch has several samples.
            descent.goes_on = ~np.isin(range(len(watchers)), list(failures))
        if self.material.is_porous and dtype is np.float32:
            too_soft = _FLOAT32_RESOLUTION / self.entry_tol * each(at_rest)
        if not minimize_energies(search, descent, too_soft):
            return None
        failures |= descent.failures
        balance = problem.balance(self.loads[index])
        balance.energy[balance.energy <= max(self.entry_tol, _FINEST_ZERO) * descent.negligible] = 0
        for sample, report in enumerate(progress):
            if sample not in failures:
                report(1)
        return balance

    def _descent(self, at_rest: Each, dtype: type, progress: list) -> Descent:
        material = self.material
        shared: dict[str, Any] = {"tol": self.entry_tol, "max_iter": self.max_iter}
        shared |= {"energy": at_rest * (1 - _DRIFT), "progress": progress}
        # Without voids, no arrangement of the phases is softer than this.
        least = at_rest / (2 * material.contrast)
        if 0 in material.strengths and 2 * material.contrast * _NEGLIGIBLE < 1:
            least = _NEGLIGIBLE * at_rest
        if not material.is_porous:
            return Descent(**shared, negligible=least, lowest_eigenvalue=material.softest)
        contrast, highest = self._contrast, material.softest * material.contrast
        return PorousDescent(
            **shared,
            negligible=least,
            lowest_eigenvalue=highest * max(_SLOWING / contrast, _SLOWEST_MODE),
            share=1 / 4 if contrast <= _STEADY_CONTRAST else 1 / 2,
            rounding=(_ROUNDING_32 if dtype is np.float32 else _ROUNDING_64) * at_rest,
        )

    def map(self, x: Array, shape: tuple[int, ...]) -> Array:
        """Solve the samples of any array, under one boundary for all."""
        if isinstance(x, np.ndarray) and x[0].size >= LARGE_VOXELS:
            # A sample that is far too large would take long even to look at.
            self.require_memory(x.shape[1:])
        return map_samples(self, x, shape, boundary_of(x, self.boundary))

    def map_fields(self, x: Array, weights: Sequence[float]) -> tuple[Array, Array]:
        """Return the strain and the stress under the sum of the load cases, with these weights."""
        shape = *x.shape[1:], 2, len(self.record.load_cases(self.dims))
        solve, boundary = partial(self._fields, weights, shape), boundary_of(x, self.boundary)
        both = map_samples(solve, x, shape, boundary, dtype=np.float32)
        return both[..., 0, :], both[..., 1, :]

    def _fields(
        self, weights: Sequence[float], shape: tuple[int, ...], structures: Array, boundary: str
    ) -> np.ndarray:
        fields = np.zeros((structures.shape[0], *shape), np.float32)
        strains, stresses = np.moveaxis(fields, [-2, -1], [0, 2])

        def add(sample: int, index: int, field: np.ndarray) -> None:
            stresses[sample] += weights[index] * field

        self(structures, boundary, [Watcher(field=partial(add, n)) for n in range(len(fields))])
        for strain, stress, structure in zip(strains, stresses, to_host(structures), strict=True):
            strain[:] = self.strain_of(stress, structure)
        return fields

    def strain_of(self, stress: np.ndarray, structure: np.ndarray) -> np.ndarray:
        """Return the gradient that gives a field's flux. It is 0 in a void."""
        moduli = self.material.constants[-1] * self.material.unit
        compliances = 1 / np.where(moduli > 0, moduli, np.inf)
        return stress * compliances.astype(np.float32)[structure.astype(np.intp)]

    def _field(self, stress: list[list[np.ndarray]], grid: Grid) -> np.ndarray:
        """Return a `Watcher`'s field, which has an entry for each possible load case."""
        loads, voxels = map(self.load, self.record.load_cases(self.dims)), tuple(map(slice, grid))
        field = np.stack([stress[row][axis][voxels] for row, axis in loads], dtype=np.float32)
        field *= self.material.unit
        return field

    def entries(self, symbol: str, tensors: np.ndarray) -> Columns:
        """Return the tensors' upper triangle as columns, such as C11 and C12."""
        pairs = combinations_with_replacement(enumerate(self.cases), 2)
        return {f"{symbol}{i}{j}": tensors[:, row, column] for (row, i), (column, j) in pairs}

    @property
    def _contrast(self) -> float:
        """The contrast that a descent feels. Beside pores, long voxels add to the moduli's."""
        aspect = max(self.steps or [1]) if self.material.is_porous else 1
        return self.material.contrast * aspect**2

    @property
    def _starts_in_float32(self) -> bool:
        return self._contrast <= _FLOAT32_CONTRAST and self.entry_tol >= _FLOAT32_TOL

    def bytes_needed(self, grid: Grid, *, fields: bool = False) -> int:
        # The counts of arrays are rounded up from traced peaks.
        size, components, voxels = self._value_size, self.material.components, math.prod(grid)
        earlier = (len(self.cases) - 1) * components * size * voxels
        # One component at a time is copied to their file or from it.
        kept = min(earlier, IN_MEMORY_BYTES) + size * voxels if earlier else 0
        if not _is_tuned(self.element.nodes(grid), self.element):
            return kept + self._plain_bytes * voxels
        from mkscale.physics.tuned import bytes_held

        modes = len(self.element.stressing_modes)
        arrays = 2 * components * modes + 3 * (modes - self.dims) + 2
        for_fields = arrays * size * voxels if fields else 0
        return kept + bytes_held(self.element, grid, size) + for_fields

    @property
    def batch_bytes(self) -> int:
        return self._plain_bytes + len(self.cases) * self.material.components * self._value_size

    @property
    def _plain_bytes(self) -> int:
        arrays = 24 if self.material.is_porous else 14
        return (arrays * self.material.components + 10) * self._value_size

    @property
    def _value_size(self) -> int:
        return 4 if self._starts_in_float32 and not self.material.is_porous else 8


class _EarlierSolutions:
    """The solutions of earlier load cases, which the off-diagonal entries need.

    A device's batch is sized so that they stay there. On the CPU, large ones go to a file, so that
    a tensor takes no more memory than one entry.
    """

    def __init__(self) -> None:
        self._on_device: list[Parts] = []
        self._file = SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        self._types: list[np.dtype] = []

    def add(self, solution: Parts) -> None:
        if is_on_device(solution[0]):
            self._on_device.append(solution)
            return
        for component in (one for part in solution for one in part[0]):
            self._file.write(np.ascontiguousarray(component).data)
        self._types.append(solution[0].dtype)

    def work_of(self, forces: Parts) -> list[Array]:
        """Return the product of these forces with each solution, and leave the file at its end."""
        if is_on_device(forces[0]):
            return [np.sum(list(map(dots, one, forces)), axis=0) for one in self._on_device]
        self._file.seek(0)
        components = [one for part in forces for one in np.unstack(part, axis=1)]
        return [
            sum(dots(self._next(one, dtype), one)[0] for one in components) for dtype in self._types
        ]

    def _next(self, like: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return np.frombuffer(self._file.read(like.size * dtype.itemsize), dtype).reshape(like.shape)

    def close(self) -> None:
        self._on_device.clear()
        self._file.close()


def new_problem(mesh: Mesh, dtype: type, team: Team) -> "Problem":
    """Set up the problem in compiled kernels where they pay, or else in the structures' library.

    On the CPU, there must be only one structure.
    """
    if is_on_device(mesh.phases) or not _is_tuned(mesh.nodes, mesh.element):
        return PlainProblem(mesh, dtype)
    from mkscale.physics.tuned import TunedProblem

    return TunedProblem(mesh, dtype, team)


def _is_tuned(nodes: Grid, element: Element) -> bool:
    fits = element.table.shape[1] <= _TUNED_PHASES
    return fits and math.prod(nodes) >= _TUNED_VOXELS and kernels.are_usable()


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
