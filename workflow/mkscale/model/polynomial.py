"""Polynomial least squares that does not depend on the units of its inputs."""

import warnings
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Self

import numpy as np

# Putting a regression's inputs on one scale.


# An input that varies by less than this share of the largest value holds only rounding.
_LEAST_SPREAD = 1e-6


def centre_and_scale(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An input that does not vary gets that largest value for its scale, so that it has no say."""
    deviations, largest = inputs.std(axis=0), abs(inputs).max() or 1
    return inputs.mean(axis=0), np.where(deviations > _LEAST_SPREAD * largest, deviations, largest)


# The scale on which a target is fitted: itself, or a logarithm that keeps it positive.


@dataclass(frozen=True)
class Warp:
    """log(y + shift), which is nearly y itself if the shift is large. Without a shift, it is y."""

    shift: float | None = None
    floor: float = 0  # No prediction is below it.
    knee: float = 0  # Above it the scale is straight, so that extrapolating does not explode.

    @classmethod
    def logarithm(cls, y: np.ndarray) -> Self:
        """With the least shift that is safe. Targets with negative values stay as they are."""
        if y.min() < 0 or not y.any():
            return cls()
        # Targets at or near zero would otherwise become outliers that rule the fit.
        shift = y.mean() if not y.all() or piles_up_at_zero(y) else 0.1 * np.quantile(y, 0.1)
        return cls(float(shift), 0.01 * float(y.min()), 2 * float(y.max()))

    def __call__(self, y: np.ndarray) -> np.ndarray:
        if self.shift is None:
            return y
        beyond = np.maximum(y - self.knee, 0) / (self.knee + self.shift)
        return np.log(np.minimum(y, self.knee) + self.shift) + beyond

    def inverse(self, warped: np.ndarray) -> np.ndarray:
        if self.shift is None:
            return warped
        curved = np.minimum(warped, np.log(self.knee + self.shift))
        return np.maximum(np.exp(curved) * (1 + warped - curved) - self.shift, self.floor)


def piles_up_at_zero(y: np.ndarray) -> bool:
    """As for samples that do not percolate, and unlike targets that fill many decades evenly."""
    shares = abs(y) / (abs(y).mean() or 1)
    tiny, next_decade = np.mean(shares < 1e-3), np.mean((shares >= 1e-3) & (shares < 1e-2))
    return bool(tiny > max(0.1, 4 * next_decade))


# Inputs are good to about seven digits, so weaker directions hold only rounding.
_ROUNDING = 1e-7
_MOST_WHITENED = 500
_WELL_POSED = 1e-9  # the least ratio of eigenvalues for the normal equations


@dataclass(frozen=True)
class Polynomial:
    """Every product of up to `degree` standardised inputs, with a coefficient each."""

    warp: Warp
    degree: int
    directions: np.ndarray | None  # They reduce many inputs to a few, before all else.
    centre: np.ndarray
    scale: np.ndarray
    coefficients: np.ndarray
    whitening: np.ndarray  # It makes the training samples' terms orthonormal.

    @classmethod
    def fit(
        cls,
        inputs: np.ndarray,
        y: np.ndarray,
        degree: int,
        *,
        logarithm: bool = False,
        reduce_to: int | None = None,
    ) -> Self:
        warp = Warp.logarithm(y) if logarithm else Warp()
        targets = warp(y)
        directions = _telling_directions(inputs, targets, reduce_to) if reduce_to else None
        inputs = inputs if directions is None else inputs @ directions
        inputs = np.asfortranarray(inputs)  # All that follows works down its columns.
        centre, scale = inputs.mean(axis=0), inputs.std(axis=0)
        scale[scale == 0] = 1
        design = _terms((inputs - centre) / scale, degree)
        lengths = np.sqrt(np.vecdot(design.T, design.T))
        lengths[lengths == 0] = 1
        solution, whitening = _least_squares(design / lengths, targets - targets.mean())
        coefficients, whitening = solution / lengths, whitening / lengths[:, None]
        coefficients[0] += targets.mean()
        return cls(warp, degree, directions, centre, scale, coefficients, whitening)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return self._design(inputs) @ self.coefficients

    def deviation(self, inputs: np.ndarray) -> np.ndarray:
        """Of a new sample's target, over that of the noise. It grows away from the data."""
        return np.sqrt(1 + np.sum((self._design(inputs) @ self.whitening) ** 2, axis=1))

    def _design(self, inputs: np.ndarray) -> np.ndarray:
        inputs = inputs if self.directions is None else inputs @ self.directions
        return _terms((inputs - self.centre) / self.scale, self.degree)


def _least_squares(design: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The solution, and the whitening. That grows as the terms squared, so many get none."""
    if (terms := design.shape[1]) > _MOST_WHITENED:
        return np.linalg.lstsq(design, targets, rcond=_ROUNDING)[0], np.empty((terms, 0))
    squares, directions = np.linalg.eigh(design.T @ design)
    if squares[0] > _WELL_POSED * squares[-1]:  # This takes a tenth of the SVD's time.
        whitening = directions / np.sqrt(squares)
        solution = whitening @ (targets @ design @ whitening)
        # A second step wins back the digits that squaring has cost.
        return solution + whitening @ (
            (targets - design @ solution) @ design @ whitening
        ), whitening
    left, strengths, right = np.linalg.svd(design, full_matrices=False)
    kept = strengths > _ROUNDING * strengths[0]
    whitening = right[kept].T / strengths[kept]
    return whitening @ (targets @ left)[kept], whitening


def _terms(inputs: np.ndarray, degree: int) -> np.ndarray:
    columns: dict[tuple[int, ...], np.ndarray] = {(): np.ones(len(inputs))}
    for order in range(1, degree + 1):
        for factors in combinations_with_replacement(range(inputs.shape[1]), order):
            columns[factors] = columns[factors[:-1]] * inputs[:, factors[-1]]
    return np.array(list(columns.values())).T


def _telling_directions(inputs: np.ndarray, targets: np.ndarray, count: int) -> np.ndarray:
    """By partial least squares. Those that the samples are too few or too alike for are zero."""
    from sklearn.cross_decomposition import PLSRegression

    centre, scale = centre_and_scale(inputs)
    standard, directions = (inputs - centre) / scale, np.zeros((inputs.shape[1], count))
    if np.ptp(targets) and (found := min(count, int(np.linalg.matrix_rank(standard, 1e-3)))):
        with warnings.catch_warnings(action="ignore"):  # Fewer directions may explain all.
            fitted = PLSRegression(found, scale=False).fit(standard, targets / targets.std())
        directions[:, :found] = fitted.x_rotations_ / scale[:, None]
    return directions
