"""Preconditioned conjugate gradients that stop on the energy's error.

A search holds a batch of samples. Their vectors move together, and each has its own numbers.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Protocol

import numpy as np

from mkscale.compute.arrays import Array
from mkscale.compute.backend import Fields, Pointwise, as_fields, dots, namespace_of
from mkscale.errors import ConvergenceError

Operator = Callable[[Array], Array]
Numbers = Sequence[float] | np.ndarray  # one for each sample
# The same as an array, or for a single sample as a Python number, which is many times quicker.
Each = Any


def minimize_energies(search: "Search", descent: "Descent", least: Each = -math.inf) -> bool:
    """Take the search to the minima, or return False at an energy under its `least`."""
    descent.begin(each(search.precondition()))
    while _any(descent.goes_on):
        curvature = each(search.turn(_listed(descent.keep)))
        search.advance(_listed(descent.step(curvature)))
        descent.go_on(each(search.precondition()))
        if _any(descent.energy < least):
            return False
    return True


def each(numbers: Numbers) -> Each:
    """Return the samples' numbers as an array, or a single sample's as a float."""
    return float(numbers[0]) if len(numbers) == 1 else np.asarray(numbers)


def _listed(values: Each) -> Numbers:
    return values if type(values) is np.ndarray else [values]


def _any(are_true: Each) -> bool | np.bool_:
    return are_true.any() if type(are_true) is np.ndarray else are_true


def _where(is_true: Each, one: Each, other: Each) -> Each:
    if type(is_true) is np.ndarray:
        return np.where(is_true, one, other)
    return one if is_true else other


def _larger(one: Each, other: Each) -> Each:
    return np.maximum(one, other) if type(one) is np.ndarray else other if other > one else one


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
    """The samples' steps and stopping test, in minimizing `energy - 2 u·load + u·operator(u)`.

    `lowest_eigenvalue` is a lower bound for the preconditioned operator. With it, Gauss-Radau
    quadrature bounds the remaining error from above, so `tol` is a guarantee and no estimate.
    A minimum below `negligible` is found only to `tol` of that.
    """

    energy: Each
    negligible: Each
    lowest_eigenvalue: float
    tol: float
    max_iter: int
    progress: Sequence[Callable[[float], object]]  # one for each sample
    goes_on: Each = True
    failures: dict[int, ConvergenceError] = field(default_factory=dict)

    def begin(self, size: Each) -> None:
        """Start from the `size` that `Search.precondition` returns."""
        self._size, self._falls = size, list[Each]()
        self.keep = self._step = self._radau = self._largest_error = 0.0
        self._judge()

    def step(self, curvature: Each) -> Each:
        """Return the length of the next step, which is 0 once a sample's descent is over."""
        self._require(curvature > 0)
        self._step = self._size / _where(self.goes_on, curvature, math.inf)
        return self._step

    def go_on(self, size: Each) -> None:
        """Update the energy and its error after a step, given the new residual's size."""
        self._falls.append(self._step * self._size)
        self.energy = self.energy - self._falls[-1]
        self.keep, self._size = size / _where(self.goes_on, self._size, math.inf), size
        self._judge()

    def _next_error(self, scale: Each) -> Each:
        """Return the most by which the energy still exceeds its minimum."""
        floor = 0.99 * self.lowest_eigenvalue  # The recurrence is unstable at the value itself.
        has_slack = (slack := self._radau - self._step) > 0
        divisor = _where(has_slack, floor * slack + self.keep, floor)
        self._radau = _where(has_slack, slack, 1) / divisor
        return self._radau * self._size

    def _can_improve(self) -> Each:
        return len(self._falls) != self.max_iter

    def _judge(self) -> None:
        """End each descent whose error meets `tol`, and fail those that have no iteration left."""
        scale = _larger(self.energy, self.negligible)
        self._error = error = self._next_error(scale)
        allowed = self.tol / (1 + self.tol) * scale
        self.goes_on = _where(error <= allowed, False, self.goes_on)
        self._require((allowed > 0) & self._can_improve())
        self.keep = _where(self.goes_on, self.keep, 0.0)
        self._largest_error = first = _larger(error, self._largest_error)
        # The samples take turns to report, since a call for each would take longer than the rest.
        sample, own = len(self._falls) % len(self.progress), (self.goes_on, first, error, allowed)
        goes_on, first, error, allowed = (
            own if len(self.progress) == 1 else [a[sample] for a in own]
        )
        if goes_on and error < first:  # It falls by about the same factor in each iteration.
            self.progress[sample](math.log(first / error) / math.log(first / allowed))

    def _require(self, is_met: Each) -> None:
        """Fail each descent that would go on, but does not meet a condition."""
        if is_met is True or not _any(fails := _where(is_met, False, self.goes_on)):
            return
        errors = _listed(self._error / _larger(_larger(self.energy, self.negligible), 1e-300))
        self.goes_on = self.goes_on & is_met
        for sample in np.flatnonzero(fails).tolist():
            self.failures[sample] = ConvergenceError(
                f"The solver did not converge to {self.tol:g} in {len(self._falls)} iterations: "
                f"the error may still be {errors[sample]:.1e}. "
                "Lower the contrast between the phases, or raise `max_iter` or `tol`."
            )


@dataclass(kw_only=True)
class PorousDescent(Descent):
    """A descent whose `lowest_eigenvalue` is only typical, so that it also heeds its history.

    It extrapolates the energy's fall in the last `share` of its iterations, as if the error fell
    only in proportion to their number.
    """

    share: float
    rounding: Each  # the size of a residual that is only rounding
    _summed: int = 0  # how many falls there were when `_tails` was made

    def _late_fall(self) -> Each:
        """Sum the last falls. Taking the earlier ones from a total would leave only rounding."""
        if (first := int(len(self._falls) * (1 - self.share))) >= self._summed:
            self._tails = list(accumulate(reversed(self._falls[first:]), initial=0.0))
            self._summed, self._since = len(self._falls), 0.0
        else:
            self._since += self._falls[-1]
        return self._tails[self._summed - first] + self._since

    def _next_error(self, scale: Each) -> Each:
        expected = self._late_fall() * (1 / self.share - 1) if self._falls else self.energy
        error = _larger(super()._next_error(scale), expected)
        return _where(self._size <= self.rounding, math.ulp(1) * scale, error)

    def _can_improve(self) -> Each:
        return (self._size > self.rounding) & super()._can_improve()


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
        factor = as_fields(np.asarray(keep)[:, None], self.solution)
        self._direction = _plus(self._improved, self._direction, factor)
        self._response = self._operator(self._direction)
        return dots(self._direction, self._response)

    def advance(self, step: Numbers) -> None:
        factor = as_fields(np.asarray(step)[:, None], self.solution)
        self.solution = _plus(self.solution, self._direction, factor)
        self._residual = _plus(self._residual, self._response, -factor)
