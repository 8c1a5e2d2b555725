"""Preconditioned conjugate gradients that stop on the energy's error.

A search holds a batch of samples. Their vectors move together, and each has its own numbers.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from mkscale.compute.arrays import Array
from mkscale.compute.backend import Fields, Pointwise, as_fields, dots, namespace_of
from mkscale.errors import ConvergenceError

Operator = Callable[[Array], Array]
Numbers = Sequence[float]  # one for each sample


def minimize_energies(
    search: "Search", descents: Sequence["Descent"], least: Numbers | None = None
) -> bool:
    """Take the search to the minima, or return False at an energy under its `least`."""
    for descent, size in zip(descents, search.precondition(), strict=True):
        descent.begin(size)
    while not all(descent.is_over for descent in descents):
        curvatures = search.turn([descent.keep for descent in descents])
        search.advance(list(map(Descent.step, descents, curvatures)))
        for descent, size in zip(descents, search.precondition(), strict=True):
            descent.go_on(size)
        if least and any(one.energy < own for one, own in zip(descents, least, strict=True)):
            return False
    return True


class Search(Protocol):
    """The vectors of one solve, and the three things that an iteration does to them."""

    def precondition(self) -> Numbers:
        """Precondition the residual, and return the result's product with the residual."""

    def turn(self, keep: Numbers) -> Numbers:
        """Take that, plus `keep` times the old direction, as the direction; return its energy."""

    def advance(self, step: Numbers) -> None:
        """Move the solution along the direction, and update the residual."""


@dataclass(kw_only=True)
class Descent:
    """One sample's steps and stopping test, in minimizing `energy - 2 u·load + u·operator(u)`.

    `lowest_eigenvalue` is a lower bound for the preconditioned operator. With it, Gauss-Radau
    quadrature bounds the remaining error from above, so `tol` is a guarantee and no estimate.
    A minimum below `negligible` is found only to `tol` of that.
    """

    energy: float
    lowest_eigenvalue: float
    tol: float
    max_iter: int
    negligible: float = 0
    progress: Callable[[float], object] = lambda _: None
    is_over: bool = False
    failure: ConvergenceError | None = None

    def begin(self, size: float) -> None:
        """Start from the `size` that `Search.precondition` returns."""
        self._size, self._step, self.keep, self._falls = size, 0.0, 0.0, list[float]()
        self._radau = self._largest_error = 0.0
        self._judge()

    def step(self, curvature: float) -> float:
        """Return the length of the next step, which is 0 once the descent is over."""
        if not (self.is_over or curvature > 0):
            self._fail()
        self._step = 0 if self.is_over else self._size / curvature
        return self._step

    def go_on(self, size: float) -> None:
        """Update the energy and its error after a step, given the new residual's size."""
        if self.is_over:
            return
        self._falls.append(self._step * self._size)
        self.energy -= self._falls[-1]
        self.keep, self._size = size / self._size, size
        self._judge()

    def _next_error(self) -> float:
        """Return the most by which the energy still exceeds its minimum."""
        floor = 0.99 * self.lowest_eigenvalue  # The recurrence is unstable at the value itself.
        slack = self._radau - self._step
        self._radau = slack / (floor * slack + self.keep) if slack > 0 else 1 / floor
        return self._radau * self._size

    def _judge(self) -> None:
        """End the descent if the error meets `tol`, or fail it if no iteration is left."""
        self._error = error = self._next_error()
        allowed = self.tol / (1 + self.tol) * max(self.energy, self.negligible)
        if error <= allowed:
            self.is_over, self.keep = True, 0
            self.progress(1)
        elif len(self._falls) == self.max_iter or not allowed > 0:
            self._fail()
        elif error < self._largest_error:  # It falls by about the same factor in each iteration.
            first = self._largest_error
            self.progress(math.log(first / error) / math.log(first / allowed))
        else:
            self._largest_error = error

    def _fail(self) -> None:
        error = self._error / max(self.energy, self.negligible, 1e-300)
        self.is_over, self.keep = True, 0
        self.failure = ConvergenceError(
            f"The solver did not converge to {self.tol:g} in {len(self._falls)} iterations: the "
            f"error may still be {error:.1e}. "
            "Lower the contrast between the phases, or raise `max_iter` or `tol`."
        )


@dataclass(kw_only=True)
class PorousDescent(Descent):
    """A descent whose `lowest_eigenvalue` is only typical, so that it also heeds its history.

    It extrapolates the energy's fall in the last `share` of its iterations, as if the error fell
    only in proportion to their number.
    """

    share: float
    rounding: float  # the size of a residual that is only rounding

    def _next_error(self) -> float:
        if self._size <= self.rounding:
            self.max_iter = len(self._falls)
            return math.ulp(1) * max(self.energy, self.negligible)
        late = sum(self._falls[int(len(self._falls) * (1 - self.share)) :])
        return max(
            super()._next_error(), late * (1 / self.share - 1) if self._falls else self.energy
        )


@Pointwise
def _plus(one: Fields, other: Fields, factor: Fields) -> Fields:
    return [a + factor[0] * b for a, b in zip(one, other, strict=True)]


class PlainSearch:
    """A search in any library of the array API standard."""

    def __init__(self, operator: Operator, preconditioner: Operator, load: Array) -> None:
        self._operator, self._preconditioner = operator, preconditioner
        self._residual = load
        self._direction = self.solution = namespace_of(load).zeros_like(load)

    def precondition(self) -> Numbers:
        self._improved = self._preconditioner(self._residual)
        return dots(self._residual, self._improved)

    def turn(self, keep: Numbers) -> Numbers:
        factor = as_fields([[one] for one in keep], self.solution)
        self._direction = _plus(self._improved, self._direction, factor)
        self._response = self._operator(self._direction)
        return dots(self._direction, self._response)

    def advance(self, step: Numbers) -> None:
        factor = as_fields([[one] for one in step], self.solution)
        self.solution = _plus(self.solution, self._direction, factor)
        self._residual = _plus(self._residual, self._response, -factor)
