"""What a thread, a process or a Dask worker does with a few samples."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from mkscale.compute.base import Device
from mkscale.errors import ConvergenceError
from mkscale.labelling.fields import FieldFile
from mkscale.labelling.problem import Problem
from mkscale.physics.solver import Watcher, result_of

Outcomes = dict[int, np.ndarray | None]  # by row; None for a sample that did not converge
Progress = Callable[[int, float], object]


class Sample(NamedTuple):
    row: int
    structure: np.ndarray
    field_file: FieldFile | None


class Batch:
    """It is no container, so that Dask sends it as it is."""

    def __init__(self, problem: Problem, samples: list[Sample], gpu: Device | None = None) -> None:
        self.problem, self.samples, self.gpu = problem, samples, gpu

    def solve(self, threads: int, progress: Progress | None = None) -> Outcomes:
        """`progress` gets a sample's row, and the share of it that is done."""
        if self.gpu:
            return self._solve_together(self.gpu, progress)
        outcomes: Outcomes = {}
        for sample in self.samples:
            try:
                with self._watching(sample, progress) as watcher:
                    result = self.problem.solver.solve(sample.structure, watcher, threads)
                outcomes[sample.row] = result
            except ConvergenceError:
                outcomes[sample.row] = None
        return outcomes

    def _solve_together(self, gpu: Device, progress: Progress | None) -> Outcomes:
        outcomes: Outcomes = {}
        with ExitStack() as everything:
            files = [everything.enter_context(ExitStack()) for _ in self.samples]
            watchers = [
                own.enter_context(self._watching(sample, progress))
                for own, sample in zip(files, self.samples, strict=True)
            ]
            structures = np.stack([sample.structure for sample in self.samples])
            found = self.problem.solver.solve_on(gpu, structures, watchers)
            for own, sample, outcome in zip(files, self.samples, found, strict=True):
                outcomes[sample.row] = None
                # An error within a sample's block discards its file.
                with suppress(ConvergenceError), own:
                    outcomes[sample.row] = result_of(outcome)
        return outcomes

    @contextmanager
    def _watching(self, sample: Sample, progress: Progress | None) -> Iterator[Watcher]:
        row, structure, file = sample
        with file.writing(self.problem, structure) if file else nullcontext() as field:
            yield Watcher(partial(progress, row) if progress else None, field)
