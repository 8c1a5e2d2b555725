"""The solvers under their former interface."""

from types import SimpleNamespace
from typing import Any

from mkscale.physics.properties import PROPERTIES
from mkscale.physics.solver import fractions_of

__all__ = ["fractions_of", "problem_type"]


def problem_type(property: str) -> Any:
    def make(dims: int, cases: list[int], material: Any, **settings: Any) -> Any:
        solver = PROPERTIES[property].solver(dims, material, cases=cases, **settings)
        return SimpleNamespace(solver=solver, columns=solver.columns)

    return make
