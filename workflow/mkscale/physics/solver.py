"""What all solvers share: their settings, and how a sample gets its memory and cores."""

import math
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from mkscale.compute.arrays import Array, check_phase_indices, is_on_device
from mkscale.compute.backend import Device, Grid
from mkscale.compute.devices import device_for
from mkscale.compute.machine import Team, default_threads, free_memory
from mkscale.errors import ConvergenceError, InputError, require_whole
from mkscale.spacing import Sizes, Spacing

Steps = tuple[float, ...] | None  # a voxel's sides, of which the shortest is 1; None for a cube
Outcome = np.ndarray | ConvergenceError  # of one sample

# From here on a sample keeps all cores busy, so such samples take turns.
LARGE_VOXELS = 2**20
_all_cores = threading.Lock()
_UNCHECKED_BYTES = 2**27  # Asking for the free memory would take longer than a small sample.
_FEATURE_BYTES = 40  # A device sizes its batches for this much work on each voxel.


def _renew_lock() -> None:
    """A forked process lacks the thread that would release it."""
    global _all_cores
    _all_cores = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


@dataclass(frozen=True)
class Watcher:
    """What a caller is told while a sample is solved. Load cases are counted from 0."""

    # It gets the share of the sample's work that is done, after each iteration.
    progress: Callable[[float], object] | None = None
    # It gets a load case's count, and its stress or flux as float32, shaped (components, *grid).
    field: Callable[[int, np.ndarray], object] | None = None

    def progress_of(self, case: int, cases: int) -> Callable[[float], object]:
        """For one load case to report its own share."""
        return lambda share: self.progress and self.progress((case + share) / cases)


@dataclass(frozen=True, kw_only=True)
class Solver(ABC):
    """A property with its materials and load cases. It holds no state, so Dask can send it."""

    steps: Steps
    tol: float
    max_iter: int

    def __call__(self, structures: Array) -> np.ndarray:
        """The results, in NumPy, of solving where the structures are."""
        if not is_on_device(structures):
            return np.stack([self.solve(structure) for structure in structures])
        return np.stack(list(map(result_of, self.solve_on(device_for(structures), structures))))

    def solve_on(
        self, device: Device, structures: Array, watchers: Sequence[Watcher] | None = None
    ) -> list[Outcome]:
        """In batches, on a device other than the host."""
        watchers, outcomes = watchers or [Watcher()] * structures.shape[0], []
        voxels = math.prod(structures.shape[1:])
        with device.working():
            self._try_first(device, structures.ndim - 1)
            size = device.batch_size(voxels * self.batch_bytes // _FEATURE_BYTES)
            for rows, batch in device.batches(structures, size):
                outcomes += self._solve(batch, watchers[rows], Team(1))
        return outcomes

    def _try_first(self, device: Device, dims: int) -> None:
        solver, phases = self._for_trial()
        tiny = np.where(np.random.default_rng(0).random((2, 6, 5, 7)[: 1 + dims]) < 0.7, *phases)

        def work(device: Device) -> list[np.ndarray]:
            return [solver(device.upload(tiny.astype(np.uint8)))]

        device.try_first(f"{self.subject} in {dims}-D", work)

    def solve(
        self, structure: np.ndarray, watcher: Watcher | None = None, threads: int | None = None
    ) -> np.ndarray:
        """The result for one sample. Only a large one uses several threads."""
        size = (threads or default_threads()) if structure.size >= LARGE_VOXELS else 1
        watcher = watcher or Watcher()
        with _all_cores if size > 1 else nullcontext(), Team(size) as team:
            share = 1 if self.only_phase is None else np.mean(structure == self.only_phase)
            self.require_memory(structure.shape, fields=bool(watcher.field), share=float(share))
            check_phase_indices(structure)
            return result_of(*self._solve(structure[None], [watcher], team))

    @property
    def only_phase(self) -> int | None:
        """The phase that has unknowns, if the others have none."""
        return None

    def require_memory(self, grid: Grid, *, fields: bool = False, share: float = 1) -> None:
        needed = self.bytes_needed(grid, fields=fields, share=share)
        if needed > _UNCHECKED_BYTES and needed > (free := free_memory()):
            raise InputError(
                f"A sample of {'×'.join(map(str, grid))} ({math.prod(grid):,} voxels) needs about "
                f"{needed / 1e9:.2f} GB to solve, but only {free / 1e9:.2f} GB are free. Cut it "
                "into smaller samples with `tile`, or use a machine with more memory."
            )

    @abstractmethod
    def bytes_needed(self, grid: Grid, *, fields: bool = False, share: float = 1) -> int:
        """An estimate of the most that solving one sample holds at once.

        `share` is the volume fraction of the `only_phase`.
        """

    @property
    @abstractmethod
    def batch_bytes(self) -> int:
        """The same for each voxel of a batch on a device."""

    @property
    @abstractmethod
    def subject(self) -> str:
        """The property, for messages."""

    @abstractmethod
    def _for_trial(self) -> tuple["Solver", tuple[int, int]]:
        """A solver of this kind that is sure to converge, and two phases for it."""

    @abstractmethod
    def _solve(self, structures: Array, watchers: Sequence[Watcher], team: Team) -> list[Outcome]:
        """On the host, the batch has one sample."""


def result_of(outcome: Outcome) -> np.ndarray:
    if isinstance(outcome, ConvergenceError):
        raise outcome
    return outcome


# What the solvers ask of their arguments.


def per_phase(name: str, values: Sequence[float]) -> np.ndarray:
    try:
        listed = np.asarray(values, float)
    except (TypeError, ValueError):
        listed = np.empty(0)
    if listed.ndim != 1 or not listed.size or not np.isfinite(listed).all():
        raise InputError(f"`{name}` must list one value per phase, not {values!r}.")
    return listed


def grid_axes(dims: int, axes: Sequence[int] | None) -> list[int]:
    """The chosen axes, sorted and each only once. None stands for all."""
    for axis in axes or ():
        if require_whole("`axis`", axis, 0) >= dims:
            raise InputError(f"`axis` is {axis}, but the grid has only the axes 0 to {dims - 1}.")
    return sorted(set(map(int, axes or range(dims))))


def settings(dims: int, spacing: Sizes | None, tol: float, max_iter: int) -> dict[str, Any]:
    """The arguments that every `Solver` takes."""
    if not (isinstance(tol, Real) and 0 < tol < 1):
        raise InputError(f"`tol` must lie between 0 and 1, not {tol!r}.")
    steps = voxel_steps(dims, spacing)
    return {"steps": steps, "tol": tol, "max_iter": require_whole("`max_iter`", max_iter, 1)}


def voxel_steps(dims: int, spacing: Sizes | None) -> tuple[float, ...] | None:
    """Only the proportions matter, since an effective property has no length in it."""
    sides = Spacing.given(1 if spacing is None else spacing).for_grid(dims).proportions
    return None if max(sides) == 1 else tuple(sides)
