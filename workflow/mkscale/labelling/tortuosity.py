"""Labels of tortuosity."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mkscale.labelling.problem import Columns, Problem
from mkscale.physics.solver import Solver
from mkscale.physics.tortuosity import tortuosity_solver


class Tortuosity(Problem):
    name = "tortuosity"

    @property
    def result_shape(self) -> tuple[int, ...]:
        return (len(self.cases),)

    def _solver(self, settings: Mapping[str, Any]) -> Solver:
        axes = [case - 1 for case in self.cases]
        return tortuosity_solver(self.dims, axes=axes, **self.material, **settings)

    def columns(self, results: np.ndarray, fractions: np.ndarray) -> Columns:
        porosity = fractions[:, self.material["phase"], None]
        return {
            f"{name}{case}": values[:, index]
            for name, values in {"tau": results, "diffusivity": porosity / results}.items()
            for index, case in enumerate(self.cases)
        }
