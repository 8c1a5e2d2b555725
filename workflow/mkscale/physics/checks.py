"""What both solvers ask of their arguments."""

from collections.abc import Sequence

import numpy as np

from mkscale.compute.arrays import Array, check_phase_indices, to_host
from mkscale.errors import InputError, require_whole
from mkscale.physics.willot import Steps
from mkscale.spacing import Sizes, Spacing

# Beyond this ratio, float32 rounding in the strong phase would swamp the weak one.
_FLOAT32_CONTRAST = 500


def per_phase(name: str, values: Sequence[float]) -> np.ndarray:
    try:
        listed = np.asarray(values, float)
    except (TypeError, ValueError):
        listed = np.empty(0)
    if listed.ndim != 1 or not listed.size or not np.isfinite(listed).all():
        raise InputError(f"{name} must list one value per phase, not {values!r}.")
    return listed


def solver_settings(x: Array, axis: int, tol: float, max_iter: int) -> None:
    if require_whole("axis", axis, 0) >= x.ndim - 1:
        raise InputError(f"axis is {axis}, but the grid has only the axes 0 to {x.ndim - 2}.")
    if not 0 < tol < 1:
        raise InputError(f"tol must lie between 0 and 1, not {tol!r}.")
    require_whole("max_iter", max_iter, 1)


def voxel_steps(x: Array, spacing: Sizes | None) -> Steps:
    """Only the proportions matter, since an effective property has no length in it."""
    if spacing is None:
        return None
    proportions = Spacing.given(spacing).for_grid(x.ndim - 1).proportions
    return None if max(proportions) == 1 else tuple(proportions)


def with_listed_phases(block: Array, count: int, subject: str) -> np.ndarray:
    """The solvers run on the CPU, wherever the block is."""
    structures = to_host(block)
    check_phase_indices(structures)
    if structures.max() >= count:
        raise InputError(
            f"The structures hold phase {int(structures.max())}, but {subject} only {count} "
            "values. Give one for each phase from 0. For stored values such as 0 and 255, "
            "read_structures gives the indices."
        )
    return structures


def precision(contrast: float, tol: float) -> type:
    return np.float32 if contrast <= _FLOAT32_CONTRAST and tol >= 1e-5 else np.float64
