"""A property with its materials and load cases, and what is made of its solver's results."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from importlib import import_module
from itertools import combinations_with_replacement
from typing import Any, ClassVar

import numpy as np

from mkscale.physics.properties import load_cases
from mkscale.physics.solver import Solver

Columns = dict[str, np.ndarray]  # Each has a value for every sample.


class Problem(ABC):
    """`cases` are numbered as in `quantities`, and `settings` go to the solver."""

    name: ClassVar[str]

    def __init__(
        self, dims: int, cases: Sequence[int], material: Mapping[str, Any], **settings: Any
    ) -> None:
        self.dims, self.cases, self.material = dims, list(cases), dict(material)
        self.solver = self._solver(settings)

    @property
    def is_whole(self) -> bool:
        return self.cases == load_cases(self.name, range(self.dims))

    @property
    def result_shape(self) -> tuple[int, ...]:
        return len(self.cases), len(self.cases)

    @property
    def tol(self) -> float:
        """The relative error that is allowed in every column."""
        return self.solver.tol

    def need_finer_tol(self, results: np.ndarray) -> np.ndarray:
        """Return which results have a derived column that needs a tighter solve to meet `tol`."""
        return np.zeros(len(results), bool)

    @abstractmethod
    def _solver(self, settings: Mapping[str, Any]) -> Solver: ...

    @abstractmethod
    def columns(self, results: np.ndarray, fractions: np.ndarray) -> Columns:
        """All that follows from the samples' results and their phases' volume fractions."""

    def field_name(self, case: int) -> str:
        return f"flux_{case}"

    @property
    def field_components(self) -> int:
        return 3

    def field_for_vtk(self, field: np.ndarray, structure: np.ndarray) -> list[np.ndarray]:
        """The components in ParaView's order, in which x is the last grid axis."""
        return [*field[::-1], np.zeros_like(field[0])][:3]

    def _entries(self, symbol: str, tensors: np.ndarray) -> Columns:
        pairs = combinations_with_replacement(enumerate(self.cases), 2)
        return {f"{symbol}{i}{j}": tensors[:, row, column] for (row, i), (column, j) in pairs}


def problem_type(property: str) -> type[Problem]:
    """It is imported by name, so that one solver's code is no part of another's hash."""
    return getattr(import_module(f"mkscale.labelling.{property}"), property.capitalize())


def fractions_of(structures: np.ndarray, phases: int) -> np.ndarray:
    """Shaped (samples, phases)."""
    flat = structures.reshape(len(structures), -1)
    return np.stack([(flat == phase).mean(axis=1) for phase in range(phases)], axis=1)
