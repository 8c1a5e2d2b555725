"""What a thread, a process or a Dask worker does with a few samples."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np

from mkscale.errors import ConvergenceError
from mkscale.labelling.fields import FieldFile
from mkscale.labelling.problem import Problem
from mkscale.physics.solver import Watcher

Outcomes = dict[int, np.ndarray | None]  # by row; None for a sample that did not converge


class Sample(NamedTuple):
    row: int
    structure: np.ndarray
    field_file: FieldFile | None


class Batch:
    """It is no container, so that Dask sends it as it is."""

    def __init__(self, problem: Problem, samples: list[Sample]) -> None:
        self.problem, self.samples = problem, samples

    def solve(
        self, threads: int, progress: Callable[[int, float], object] | None = None
    ) -> Outcomes:
        """`progress` gets a sample's row, and the share of it that is done."""
        outcomes: Outcomes = {}
        for row, structure, file in self.samples:
            try:
                with file.writing(self.problem, structure) if file else nullcontext() as field:
                    watcher = Watcher(partial(progress, row) if progress else None, field)
                    outcomes[row] = self.problem.solver.solve(structure, watcher, threads)
            except ConvergenceError:
                outcomes[row] = None
        return outcomes
