"""What the solvers ask of their arguments."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from mkscale.errors import InputError, require_whole
from mkscale.spacing import Sizes, Spacing


def per_phase(name: str, values: Sequence[float]) -> np.ndarray:
    try:
        listed = np.asarray(values, float)
    except (TypeError, ValueError):
        listed = np.empty(0)
    if listed.ndim != 1 or not listed.size or not np.isfinite(listed).all():
        raise InputError(f"`{name}` must list one value per phase, not {values!r}.")
    return listed


def grid_axes(dims: int, axes: Sequence[int] | None) -> list[int]:
    """The chosen axes, sorted and each only once. None stands for all."""
    for axis in axes or ():
        if require_whole("`axis`", axis, 0) >= dims:
            raise InputError(f"`axis` is {axis}, but the grid has only the axes 0 to {dims - 1}.")
    return sorted(set(map(int, axes or range(dims))))


def settings(dims: int, spacing: Sizes | None, tol: float, max_iter: int) -> dict[str, Any]:
    """The arguments that every `Solver` takes."""
    if not (isinstance(tol, Real) and 0 < tol < 1):
        raise InputError(f"`tol` must lie between 0 and 1, not {tol!r}.")
    steps = voxel_steps(dims, spacing)
    return {"steps": steps, "tol": tol, "max_iter": require_whole("`max_iter`", max_iter, 1)}


def voxel_steps(dims: int, spacing: Sizes | None) -> tuple[float, ...] | None:
    """Only the proportions matter, since an effective property has no length in it."""
    sides = Spacing.given(1 if spacing is None else spacing).for_grid(dims).proportions
    return None if max(sides) == 1 else tuple(sides)
