"""Labels of stiffness."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any

import numpy as np

from mkscale.compute.arrays import Array, is_on_device
from mkscale.compute.backend import namespace_of
from mkscale.compute.machine import Team
from mkscale.labelling.problem import Columns, Problem
from mkscale.physics.bounds import elastic_bounds
from mkscale.physics.periodic import PeriodicSolver
from mkscale.physics.properties import VOIGT, modulus
from mkscale.physics.solver import Outcome, Solver, Watcher
from mkscale.physics.stiffness import (
    bulk_and_shear,
    engineering_constants,
    error_growth,
    isotropic_part,
    stiffness_solver,
)

_USUAL_GROWTH = 8  # It is 4.5 for a Poisson ratio of 0.3, so most samples are solved only once.
_FINEST_TOL = 1e-12  # Rounding allows little more.
# `tol` shrinks by at most this factor at a time, since a very small modulus may prove to be 0.
_LARGEST_STEP = 1000
_NEGLIGIBLE = 1e-6  # With voids, a strain that is so much softer than the phases' shear is free.


@dataclass(frozen=True, kw_only=True)
class _ConstantsSolver(PeriodicSolver):
    """A solver that tightens its `tol` for a sample until the constants meet `constants_tol`."""

    constants_tol: float
    noise: float

    def tol_needed(self, tensors: np.ndarray) -> np.ndarray:
        growth = error_growth(tensors, 2 if len(self.loads) == 3 else 3, self.noise)
        return np.maximum(self.constants_tol / np.maximum(growth, 1), _FINEST_TOL)

    def _solve(self, structures: Array, watchers: Sequence[Watcher], team: Team) -> list[Outcome]:
        outcomes = super()._solve(structures, watchers, team)
        needs = {
            row: need
            for row, outcome in enumerate(outcomes)
            if isinstance(outcome, np.ndarray)
            and (need := self.tol_needed(outcome[None])[0]) < self.tol
        }
        if needs:
            finer = replace(self, tol=max(min(needs.values()) / 2, self.tol / _LARGEST_STEP))
            if not is_on_device(structures):
                finer.require_memory(structures.shape[1:])
            again = namespace_of(structures).stack([structures[row, ...] for row in needs])
            # The fields are written already.
            found = finer._solve(again, [Watcher(watchers[row].progress) for row in needs], team)
            for row, outcome in zip(needs, found, strict=True):
                outcomes[row] = outcome
        return outcomes


class Stiffness(Problem):
    name = "stiffness"

    def _solver(self, settings: Mapping[str, Any]) -> Solver:
        whole = stiffness_solver(self.dims, **self.material, **settings)
        loads = tuple(VOIGT[case] for case in self.cases)
        if not self.is_whole:
            return replace(whole, loads=loads)
        first = min(whole.tol, max(whole.tol / _USUAL_GROWTH, _FINEST_TOL))
        own: dict[str, Any] = {**vars(whole), "loads": loads, "tol": first}
        return _ConstantsSolver(**own, constants_tol=whole.tol, noise=self._noise)

    @property
    def tol(self) -> float:
        return getattr(self.solver, "constants_tol", self.solver.tol)

    @property
    def _noise(self) -> float:
        young, poisson = np.array(self.material["young"]), np.array(self.material["poisson"])
        return 0 if young.all() else _NEGLIGIBLE * min(1, 1 - 2 * poisson.max())

    def need_finer_tol(self, results: np.ndarray) -> np.ndarray:
        if not isinstance(self.solver, _ConstantsSolver):
            return super().need_finer_tol(results)
        return self.solver.tol_needed(results) < self.solver.tol

    def columns(self, results: np.ndarray, fractions: np.ndarray) -> Columns:
        young, poisson = np.array(self.material["young"]), np.array(self.material["poisson"])
        columns, means = self._entries("C", results), {}
        # The inverse of a part of the tensor would give the moduli of a clamped sample.
        if self.is_whole:
            columns |= self._constants(results)
            means["bulk"], means["shear"] = isotropic_part(results, self.dims)
        bounds = elastic_bounds(fractions, *bulk_and_shear(young, poisson, self.dims), self.dims)
        for name, own in zip(("bulk", "shear"), bounds, strict=True):
            if name in means:
                columns[name] = means[name]
            columns |= {f"{name}_{kind}": values for kind, values in own._asdict().items()}
        return columns

    def _constants(self, tensors: np.ndarray) -> Columns:
        moduli, ratios = engineering_constants(tensors, self._noise)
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
