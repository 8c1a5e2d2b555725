"""Labels of stiffness."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import permutations
from typing import Any

import numpy as np

from mkscale.labelling.problem import Columns, Problem
from mkscale.physics.bounds import elastic_bounds
from mkscale.physics.moduli import bulk_and_shear, engineering_constants, isotropic_part
from mkscale.physics.solver import Solver
from mkscale.physics.stiffness import stiffness_solver
from mkscale.quantities import VOIGT, modulus


class Stiffness(Problem):
    name = "stiffness"

    def _solver(self, settings: Mapping[str, Any]) -> Solver:
        whole = stiffness_solver(self.dims, **self.material, **settings)
        return replace(whole, loads=tuple(VOIGT[case] for case in self.cases))

    def columns(self, results: np.ndarray, fractions: np.ndarray) -> Columns:
        young, poisson = np.array(self.material["young"]), np.array(self.material["poisson"])
        columns, means = self._entries("C", results), {}
        # The inverse of a part of the tensor would give the moduli of a clamped sample.
        if self.is_whole:
            columns |= self._constants(results, noise=0 if young.all() else self.solver.tol)
            means["bulk"], means["shear"] = isotropic_part(results, self.dims)
        bounds = elastic_bounds(fractions, *bulk_and_shear(young, poisson, self.dims), self.dims)
        for name, own in zip(("bulk", "shear"), bounds, strict=True):
            if name in means:
                columns[name] = means[name]
            columns |= {f"{name}_{kind}": values for kind, values in own._asdict().items()}
        return columns

    def _constants(self, tensors: np.ndarray, noise: float) -> Columns:
        moduli, ratios = engineering_constants(tensors, noise)
        columns = dict(zip(map(modulus, self.cases), moduli.T, strict=True))
        pairs = permutations(range(self.dims), 2)
        return columns | {f"nu{i + 1}{j + 1}": ratios[:, i, j] for i, j in pairs}

    def field_name(self, case: int) -> str:
        i, j = VOIGT[case]
        return f"stress_{i + 1}{j + 1}"

    @property
    def field_components(self) -> int:
        return 6

    def field_for_vtk(self, field: np.ndarray, structure: np.ndarray) -> list[np.ndarray]:
        """ParaView takes a symmetric tensor as xx, yy, zz, xy, yz, xz."""
        if self.dims == 3:
            zz, yy, xx, xy, xz, yz = field
        else:
            yy, xx, xy = field
            zz = np.take(self.material["poisson"], structure) * (xx + yy)  # for plane strain
            yz = xz = np.zeros_like(xy)
        return [xx, yy, zz, xy, yz, xz]
