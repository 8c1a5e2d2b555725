"""The base of every property's solver: its settings, and how a sample gets memory and cores.

Calling a solver leads to `solve` for each sample on the CPU, or to `solve_on` for batches on a GPU.
Both end in the subclass's `_solve`.
"""

import copy
import math
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar, Self

import numpy as np

from mkscale.compute.arrays import Array, check_phase_indices, is_on_device, volume_fractions
from mkscale.compute.backend import Device, Grid, device_for
from mkscale.compute.machine import LARGE_VOXELS, Team, default_threads, free_memory
from mkscale.errors import ConvergenceError, InputError, require_whole
from mkscale.physics.boundary import boundary_of
from mkscale.physics.properties import Constants, Property
from mkscale.spacing import Sizes, Spacing

Steps = tuple[float, ...] | None  # a voxel's sides, of which the shortest is 1; None for a cube
Attempt = np.ndarray | ConvergenceError  # one sample's result, or why it has none
Columns = dict[str, np.ndarray]  # Each has a value for every sample.

_UNCHECKED_BYTES = 2**27  # Asking for the free memory would take longer than a small sample.
_FEATURE_BYTES = 40  # A device sizes its batches for this much work on each voxel.
_all_cores = threading.Lock()  # Large samples take turns.


@dataclass(frozen=True)
class Watcher:
    """The callbacks that follow one sample's solve. They count its load cases from 0."""

    # It gets the share of the sample's work that is done, after each iteration.
    progress: Callable[[float], object] | None = None
    # It gets a load case's count, and its stress or flux as float32, shaped (components, *grid).
    field: Callable[[int, np.ndarray], object] | None = None

    def progress_of(self, index: int, count: int) -> Callable[[float], object]:
        """Return the callback to which one of `count` load cases reports its own share."""
        most = 0.0

        def report(share: float) -> None:
            nonlocal most
            most = max(most, share)  # The error rises in some iterations.
            if self.progress:
                self.progress((index + most) / count)

        return report


class Solver(ABC):
    """A property with its constants and load cases. Solving changes nothing, so Dask can send it.

    The load cases are those along the grid `axes` (all by default), unless `cases` lists them.
    The `boundary` "auto" is decided by the structures of each call, unless `under` has settled it.
    """

    record: ClassVar[Property]
    trial_constants: ClassVar[list[Constants]]  # for `_solve_trial`, each of two phases
    field_components: ClassVar[int] = 3  # as `fields_for_vtk` gives them

    def __init__(
        self,
        dims: int,
        constants: Constants,
        axes: Sequence[int] | None = None,
        spacing: Sizes | None = None,
        tol: float = 1e-4,
        max_iter: int = 10_000,
        boundary: str = "auto",
        cases: Sequence[int] | None = None,
    ) -> None:
        self.dims, self.constants = dims, self.record.checked(constants)
        self.cases = list(cases or self.record.load_cases(dims, axes))
        if not (isinstance(tol, Real) and 0 < tol < 1):
            raise InputError(f"`tol` must lie between 0 and 1, not {tol!r}.")
        self.tol: float = tol
        self.steps: Steps = voxel_steps(dims, spacing)
        self.max_iter: int = require_whole("`max_iter`", max_iter, 1)
        self.boundary: str = self.record.checked_boundary(boundary)

    @property
    def has_all_cases(self) -> bool:
        return self.cases == self.record.load_cases(self.dims)

    def under(self, boundary: str) -> Self:
        """Return the same solver with that boundary."""
        if boundary == self.boundary:
            return self
        solver = copy.copy(self)
        solver.boundary = boundary
        vars(solver).pop("element", None)  # A subclass caches it for one boundary.
        return solver

    def _for(self, structures: Array) -> Self:
        return self.under(boundary_of(structures, self.boundary))

    def __call__(
        self, structures: Array, boundary: str | None = None, watchers: Sequence[Watcher] = ()
    ) -> np.ndarray:
        """Solve the structures on the device where they are, and return the results in NumPy."""
        solver = self.under(boundary) if boundary else self._for(structures)
        watchers = watchers or [Watcher()] * structures.shape[0]
        if not is_on_device(structures):
            return np.stack(list(map(solver.solve, structures, watchers)))
        attempts = solver.solve_on(device_for(structures), structures, watchers)
        return np.stack(list(map(result_of, attempts)))

    def label(self, structures: np.ndarray) -> Columns:
        """Solve the structures, and return the columns of their labels."""
        return self.columns(self(structures), volume_fractions(structures, self.phase_count))

    def solve(
        self, structure: np.ndarray, watcher: Watcher | None = None, threads: int | None = None
    ) -> np.ndarray:
        """Solve one sample on the CPU. Only a large one uses several threads."""
        size = (threads or default_threads()) if structure.size >= LARGE_VOXELS else 1
        watcher = watcher or Watcher()
        with _all_cores if size > 1 else nullcontext(), Team(size) as team:
            self.require_memory(structure.shape, fields=bool(watcher.field))
            check_phase_indices(structure)
            return result_of(*self._for(one := structure[None])._solve(one, [watcher], team))

    def solve_on(
        self, device: Device, structures: Array, watchers: Sequence[Watcher] | None = None
    ) -> list[Attempt]:
        """Solve the structures in batches, on a device other than the CPU."""
        watchers, attempts = watchers or [Watcher()] * structures.shape[0], []
        voxels, solver = math.prod(structures.shape[1:]), self._for(structures)
        with device.working():
            device.try_first(
                f"{self.record.name} in {self.dims}-D ({solver.boundary})", solver._solve_trial
            )
            size = device.batch_size(voxels * self.batch_bytes // _FEATURE_BYTES)
            for rows, batch in device.batches(structures, size):
                attempts += solver._solve(batch, watchers[rows], Team(1))
        return attempts

    def _solve_trial(self, device: Device) -> list[np.ndarray]:
        """Solve two tiny samples, by which a GPU is checked against the CPU."""
        tiny = np.random.default_rng(0).random((2, 6, 5, 7)[: 1 + self.dims]) >= 0.3
        solvers = [type(self)(self.dims, one, cases=self.cases) for one in self.trial_constants]
        return [one(device.upload(tiny.astype(np.uint8)), self.boundary) for one in solvers]

    def require_memory(self, grid: Grid, *, fields: bool = False) -> None:
        needed = self.bytes_needed(grid, fields=fields)
        if needed > _UNCHECKED_BYTES and needed > (free := free_memory()):
            raise InputError(
                f"A sample of {'×'.join(map(str, grid))} ({math.prod(grid):,} voxels) needs about "
                f"{needed / 1e9:.2f} GB to solve, but only {free / 1e9:.2f} GB are free. Cut it "
                "into smaller samples with `tile`, or use a machine with more memory."
            )

    @abstractmethod
    def _solve(self, structures: Array, watchers: Sequence[Watcher], team: Team) -> list[Attempt]:
        """Solve a batch, which on the CPU has one sample."""

    @abstractmethod
    def columns(self, results: np.ndarray, fractions: np.ndarray) -> Columns:
        """Return all that follows from the samples' results and their volume fractions."""

    @abstractmethod
    def bytes_needed(self, grid: Grid, *, fields: bool = False) -> int:
        """Estimate one sample's peak memory."""

    @property
    @abstractmethod
    def batch_bytes(self) -> int:
        """The peak memory for each voxel of a batch on a device."""

    @property
    @abstractmethod
    def result_shape(self) -> tuple[int, ...]:
        """The shape of one sample's result."""

    @property
    @abstractmethod
    def phase_count(self) -> int:
        """The number of phases whose volume fractions `columns` needs."""

    def need_finer_tol(self, results: np.ndarray) -> np.ndarray:
        """Return which results have a derived column that needs a tighter solve to meet `tol`."""
        return np.zeros(len(results), bool)

    def field_names(self, case: int) -> list[str]:
        return [f"flux_{case}"]

    def fields_for_vtk(self, field: np.ndarray, structure: np.ndarray) -> list[list[np.ndarray]]:
        """Return each named field's components in ParaView's order, where x is the last axis."""
        return [[*field[::-1], np.zeros_like(field[0])][:3]]


def result_of(attempt: Attempt) -> np.ndarray:
    if isinstance(attempt, ConvergenceError):
        raise attempt
    return attempt


def voxel_steps(dims: int, spacing: Sizes | None) -> Steps:
    """Return a voxel's proportions, since an effective property has no length in it."""
    sides = Spacing.given(1 if spacing is None else spacing).for_grid(dims).proportions
    return None if max(sides) == 1 else tuple(sides)


def _renew_lock() -> None:
    global _all_cores
    _all_cores = threading.Lock()


# A forked process lacks the thread that would release the lock.
os.register_at_fork(after_in_child=_renew_lock)
