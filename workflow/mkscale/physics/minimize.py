"""Preconditioned conjugate gradients that stop on a bound for the energy's error."""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from mkscale.compute.arrays import Array
from mkscale.compute.base import namespace_of
from mkscale.errors import ConvergenceError

Operator = Callable[[Array], Array]


class Search(Protocol):
    """The vectors of one solve, and the three things that an iteration does to them."""

    def precondition(self) -> float:
        """Precondition the residual, and give its product with the residual."""

    def turn(self, keep: float) -> float:
        """Make that, plus `keep` times the old direction, the direction. Give its energy."""

    def advance(self, step: float) -> None:
        """Move the solution along the direction, and update the residual."""


def minimize_energy(
    search: Search,
    *,
    energy: float,
    lowest_eigenvalue: float,
    tol: float,
    max_iter: int,
    negligible: float = 0,
    give_up_below: float = -math.inf,
    progress: Callable[[float], object] = lambda _: None,
) -> float:
    """The least `energy - 2 u·load + u·operator(u)`, to `tol`. The search is left at that u.

    `lowest_eigenvalue` is a lower bound for the preconditioned operator. With it, Gauss-Radau
    quadrature bounds the remaining error from above, so `tol` is a guarantee and no estimate.
    A minimum below `negligible` is found only to `tol` of that. The search ends early, with
    no bound, if the energy falls under `give_up_below`.
    """
    floor = 0.99 * lowest_eigenvalue  # The recurrence is unstable at the eigenvalue itself.
    size, radau, keep = search.precondition(), 1 / floor, 0.0
    first_bound = radau * size
    for iteration in range(max_iter + 1):
        bound, allowed = radau * size, tol / (1 + tol) * max(energy, negligible)
        if bound <= allowed:
            progress(1)
            return energy
        if energy < give_up_below:
            return energy
        if iteration == max_iter or not (allowed > 0 and (curvature := search.turn(keep)) > 0):
            break
        # The bound falls by about the same factor in each iteration.
        if bound < first_bound:
            progress(math.log(first_bound / bound) / math.log(first_bound / allowed))
        search.advance(step := size / curvature)
        energy -= step * size
        previous, size = size, search.precondition()
        keep, slack = size / previous, radau - step
        radau = slack / (floor * slack + keep) if slack > 0 else 1 / floor
    raise ConvergenceError(
        f"The solver did not converge to {tol:g} in {iteration} iterations: the error may still "
        f"be {bound / max(energy, negligible, 1e-300):.1e}. "
        "Lower the contrast between the phases, or raise `max_iter` or `tol`."
    )


class PlainSearch:
    """A search in any library of the array API standard."""

    def __init__(self, operator: Operator, preconditioner: Operator, load: Array) -> None:
        self._operator, self._preconditioner = operator, preconditioner
        self._residual = load
        self._direction = self.solution = namespace_of(load).zeros_like(load)

    def precondition(self) -> float:
        self._improved = self._preconditioner(self._residual)
        return dot(self._residual, self._improved)

    def turn(self, keep: float) -> float:
        self._direction = self._improved + keep * self._direction
        self._response = self._operator(self._direction)
        return dot(self._direction, self._response)

    def advance(self, step: float) -> None:
        self.solution = self.solution + step * self._direction
        self._residual = self._residual - step * self._response


def dot(one: Array, other: Array) -> float:
    """It avoids BLAS, whose threads would fight with Dask's."""
    if (xp := namespace_of(one)) is np:  # This makes no array of the products.
        return float(np.einsum("...i,...i", one, other).sum(dtype=np.float64))
    return float(xp.sum(one * other, dtype=xp.float64))
