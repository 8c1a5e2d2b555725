"""Labels of periodic conductivity."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mkscale.labelling.problem import Columns, Problem
from mkscale.physics.bounds import conductivity_bounds
from mkscale.physics.conductivity import conductivity_solver
from mkscale.physics.solver import Solver


class Conductivity(Problem):
    name = "conductivity"

    def _solver(self, settings: Mapping[str, Any]) -> Solver:
        axes = [case - 1 for case in self.cases]
        return conductivity_solver(self.dims, axes=axes, **self.material, **settings)

    def columns(self, results: np.ndarray, fractions: np.ndarray) -> Columns:
        columns = self._entries("k", results)
        if self.is_whole:
            columns["k_mean"] = results.trace(axis1=1, axis2=2) / self.dims
        bounds = conductivity_bounds(fractions, np.array(self.material["conductivity"]), self.dims)
        return columns | {f"k_{kind}": values for kind, values in bounds._asdict().items()}
