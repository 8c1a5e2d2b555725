"""The first Lanczos coefficients of ΓχΓ, whose spectrum gives the conductivity at any contrast.

χ is a phase's indicator, and Γ projects onto gradient fields of zero mean. Conjugate gradients
are Lanczos's method in other words, so a few of the conductivity solver's steps give them.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from mkscale.compute.arrays import Array
from mkscale.compute.threads import Team
from mkscale.physics.conductivity import conductor
from mkscale.physics.minimize import Search
from mkscale.physics.periodic import new_problem
from mkscale.physics.solver import Steps

if TYPE_CHECKING:
    from mkscale.physics.periodic import Problem

# The phase conducts 1 and the rest this much, which only shifts and scales the operator.
_REST = 0.1
_SPAN = 1 - _REST
_MATERIAL = conductor([_REST, 1])
# A smaller β is float32's rounding, and means that the steps so far have found all there is.
_LEAST_START, _LEAST_BETA = 1e-5, 1e-3
# What stands for an alpha after that. It is the same for a phase and for its complement.
_NEUTRAL_ALPHA = 0.5


class Lanczos:
    """It takes masks of one grid in turn, and reuses its vectors."""

    def __init__(self, count: int, steps: Steps) -> None:
        self._count, self._steps = count, steps
        self._problem: Problem | None = None

    def __call__(self, mask: Array) -> np.ndarray:
        """Shaped (axis, step, 2), with the pairs β₀, α₁ and β₁, α₂ and so on.

        Along axis a it starts from Γ(χ eₐ), whose root mean square is β₀.
        """
        if self._problem:
            self._problem.take(mask)
        else:
            self._problem = new_problem(mask, _MATERIAL, self._steps, np.float32, Team(1))
        searches = (self._problem.start((0, axis))[0] for axis in range(mask.ndim))
        return np.stack([self._follow(search, math.prod(mask.shape)) for search in searches])

    def _follow(self, search: Search, voxels: int) -> np.ndarray:
        pairs = np.tile([0, _NEUTRAL_ALPHA], (self._count, 1))
        size, keep, step = max(search.precondition(), 0), 0.0, 1.0
        beta = math.sqrt(size / voxels) / _SPAN
        for index in range(self._count):
            if beta < (_LEAST_BETA if index else _LEAST_START):
                break
            carried, step = keep / step, size / search.turn(keep)
            pairs[index] = beta, (1 / step + carried - _REST) / _SPAN
            if index < self._count - 1:
                search.advance(step)
                previous, size = size, max(search.precondition(), 0)
                keep = size / previous
                beta = math.sqrt(keep) / step / _SPAN
        return pairs


def conductivity_bounds(pairs: np.ndarray, fractions: np.ndarray, ratio: float) -> np.ndarray:
    """Upper bounds before and after each step, where the phase conducts `ratio` and the rest 1.

    They are the convergents of a continued fraction. `pairs` are shaped (..., step, 2).
    """
    change, pivot, weight = ratio - 1, np.ones(()), np.ones(())
    bounds = [np.broadcast_to(1 + change * fractions, pairs.shape[:-2])]
    for index in range(pairs.shape[-2]):
        beta, alpha = change * pairs[..., index, 0], 1 + change * pairs[..., index, 1]
        weight = weight * (beta / pivot) ** 2
        pivot = alpha - beta**2 / pivot if index else alpha
        bounds.append(bounds[-1] - weight / pivot)
    return np.stack(bounds, axis=-1)
