"""The first Lanczos coefficients of ΓχΓ, whose spectrum gives the conductivity at any contrast.

χ is a phase's indicator, and Γ projects onto gradient fields of zero mean. Conjugate gradients
are Lanczos's method in other words, so a few of the conductivity solver's steps give them.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from mkscale.compute.arrays import Array, is_on_device
from mkscale.compute.threads import Team
from mkscale.physics.conductivity import conductor
from mkscale.physics.minimize import Numbers, Search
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
_VANISHING = 1e-25  # Below this, float32's products underflow.
# What stands for an alpha after that. It is the same for a phase and for its complement.
_NEUTRAL_ALPHA = 0.5


class Lanczos:
    """It takes masks of one grid in turn, and reuses its vectors."""

    def __init__(self, count: int, steps: Steps) -> None:
        self._count, self._steps = count, steps
        self._problem: Problem | None = None

    def __call__(self, masks: Array) -> np.ndarray:
        """Shaped (sample, axis, step, 2), with the pairs β₀, α₁ and β₁, α₂ and so on.

        Along axis a it starts from Γ(χ eₐ), whose root mean square is β₀.
        """
        batches = [masks] if is_on_device(masks) else masks[:, None]
        numbers = np.concatenate([self._iterations(batch) for batch in batches], axis=-1)
        sizes, curvatures = numbers.transpose(2, 3, 0, 1)
        # Whatever follows a β that is only rounding is left out below.
        with np.errstate(all="ignore"):
            steps, keeps = sizes / curvatures, sizes[..., 1:] / sizes[..., :-1]
            first = np.sqrt(sizes[..., :1] / math.prod(masks.shape[1:]))
            betas = np.concatenate([first, np.sqrt(keeps) / steps[..., :-1]], axis=-1) / _SPAN
            carried = np.concatenate([0 * first, keeps / steps[..., :-1]], axis=-1)
            alphas = (1 / steps + carried - _REST) / _SPAN
        least = np.r_[_LEAST_START, np.full(self._count - 1, _LEAST_BETA)]
        is_real = np.logical_and.accumulate(betas >= least, axis=-1)
        return np.where(is_real[..., None], np.stack([betas, alphas], -1), [0, _NEUTRAL_ALPHA])

    def _iterations(self, masks: Array) -> list[list[tuple[Numbers, Numbers]]]:
        """For each axis and step, the residuals' sizes and the directions' energies."""
        if self._problem:
            self._problem.take(masks)
        else:
            self._problem = new_problem(masks, _MATERIAL, self._steps, np.float32, Team(1))
        return [self._follow(self._problem.start((0, axis))[0]) for axis in range(masks.ndim - 1)]

    def _follow(self, search: Search) -> list[tuple[Numbers, Numbers]]:
        sizes = search.precondition()
        found = [(sizes, search.turn([0] * len(sizes)))]
        for _ in range(self._count - 1):
            search.advance(_ratios(*found[-1]))
            previous, sizes = sizes, search.precondition()
            found.append((sizes, search.turn(_ratios(sizes, previous))))
        return found


def _ratios(above: Numbers, below: Numbers) -> Numbers:
    return [a / b if min(a, b) > _VANISHING else 0 for a, b in zip(above, below, strict=True)]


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
