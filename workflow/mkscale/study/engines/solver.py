"""The solver of a dataset's target, which the label jobs use and stage `label` times."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mkscale.compute.arrays import volume_fractions
from mkscale.compute.backend import device_for
from mkscale.errors import InputError
from mkscale.io.store import Store
from mkscale.physics.boundary import DECIDING_SAMPLES, by_seams, slice_changes
from mkscale.physics.properties import PROPERTIES
from mkscale.physics.solver import result_of


class TargetSolver:
    """A function from a store's structures to their targets. `target` is as a recipe gives it."""

    __name__ = "solve"  # of its tasks in a trace

    def __init__(self, store: Store, target: Mapping[str, Any], device: str = "cpu") -> None:
        solved, material, dims = PROPERTIES[target["property"]], target["material"], len(store.grid)
        self.name = material["component"] or solved.diagonal(material["axis"] + 1)
        solved.require_phases(material, store.attributes["phases"], "target.")
        if (boundary := material["boundary"]) == "auto":
            # The store is shuffled, so its first rows are typical, and the same in every job.
            rows = range(min(len(store), DECIDING_SAMPLES))
            changes = [slice_changes(store.read(n, n + 1)) for n in rows]
            boundary = by_seams(changes, [store.grid] * len(changes))
        if boundary == "faces" and self.name in solved.zero_if_mirrored(dims):
            raise InputError(
                f"{self.name} is 0 under the boundary faces, which solves a sample as if it were "
                "mirrored. Choose another target.component, or set target.boundary to periodic."
            )
        cases, self._device = solved.components(dims)[self.name], device
        self._solver = solved.solver(
            dims, material, cases=cases, spacing=material["spacing"], boundary=boundary
        )

    def __call__(self, structures: np.ndarray) -> np.ndarray:
        solver = self._solver
        if self._device == "cpu":
            return solver.label(structures)[self.name]
        attempts = solver.solve_on(device_for(structures, self._device), structures)
        results = np.stack(list(map(result_of, attempts)))
        fractions = volume_fractions(structures, solver.phase_count)
        return solver.columns(results, fractions)[self.name]
