"""Polynomial least squares that does not depend on the units of its inputs."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement, product
from typing import Self

import numpy as np
import scipy

from mkscale.model.regression import Parts, Regressor, Warp, centre_and_scale
from mkscale.model.spec import ModelSpec

# Inputs are good to about seven digits, so weaker directions hold only rounding.
_ROUNDING = 1e-7
_MOST_WHITENED = 500
_WELL_POSED = 1e-9  # the least ratio of eigenvalues for the normal equations

# What the search tries, unless it is told otherwise.
_COMPONENTS, DEGREES, _MOST_TERMS = (1, 2, 3, 5, 8), (1, 2, 3, 4), 130


@dataclass(frozen=True)
class Polynomial(Regressor):
    """Every product of up to `degree` standardised inputs, with a coefficient each."""

    degree: int
    directions: np.ndarray | None  # They reduce many inputs to a few, before all else.
    centre: np.ndarray
    scale: np.ndarray
    coefficients: np.ndarray
    whitening: np.ndarray  # It makes the training samples' terms orthonormal.

    @classmethod
    def fit(cls, inputs: np.ndarray, y: np.ndarray, spec: ModelSpec, further: int = 0) -> Self:
        warp, degree = Warp.logarithm(y) if spec.logarithm else Warp(), spec.degree
        targets = warp(y)
        directions = (
            None if spec.has_pca else _directions(inputs, targets, spec.n_components, further)
        )
        inputs = inputs if directions is None else inputs @ directions
        inputs = np.asfortranarray(inputs)  # All that follows works down its columns.
        centre, scale = inputs.mean(axis=0), inputs.std(axis=0)
        scale[scale == 0] = 1
        design = _terms((inputs - centre) / scale, degree)
        lengths = np.sqrt(np.vecdot(design.T, design.T))
        lengths[lengths == 0] = 1
        design /= lengths
        solution, whitening = _least_squares(design, targets - targets.mean())
        coefficients, whitening = solution / lengths, whitening / lengths[:, None]
        coefficients[0] += targets.mean()
        return cls(warp, degree, directions, centre, scale, coefficients, whitening)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return self._design(inputs) @ self.coefficients

    def deviation(self, inputs: np.ndarray) -> np.ndarray:
        # It is relative to the noise, and grows away from the data.
        return np.sqrt(1 + np.sum((self._design(inputs) @ self.whitening) ** 2, axis=1))

    @staticmethod
    def in_words(spec: ModelSpec) -> str:
        return f"degree {spec.degree}" + (" in the logarithm" if spec.logarithm else "")

    @staticmethod
    def candidates(
        spec: ModelSpec, samples: int, components: Sequence[int], degrees: Sequence[int]
    ) -> list[ModelSpec]:
        pairs = product(components or _COMPONENTS, degrees or DEGREES)
        smallest, *others = (replace(spec, n_components=n, degree=degree) for n, degree in pairs)
        # Of what is left open, only those are tried that the samples can well afford.
        most = samples if components and degrees else min(samples // 3, _MOST_TERMS)
        return [smallest, *(other for other in others if other.terms <= most)]

    @classmethod
    def from_parts(cls, parts: Parts, inputs: int) -> Self:
        directions = parts.array("directions", inputs, None) if "directions" in parts else None
        count = inputs if directions is None else directions.shape[1]
        terms = math.comb(count + parts["degree"], parts["degree"])
        return cls(
            warp=Warp(**parts["warp"]),
            degree=parts["degree"],
            directions=directions,
            centre=parts.array("centre", count),
            scale=parts.array("scale", count, positive=True),
            coefficients=parts.array("coefficients", terms),
            whitening=parts.array("whitening", terms, None),
        )

    def _design(self, inputs: np.ndarray) -> np.ndarray:
        inputs = inputs if self.directions is None else inputs @ self.directions
        return _terms((inputs - self.centre) / self.scale, self.degree)


def _least_squares(design: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the solution and the whitening. That grows as the terms squared, so many get none."""
    if (terms := design.shape[1]) > _MOST_WHITENED:
        return np.linalg.lstsq(design, targets, rcond=_ROUNDING)[0], np.empty((terms, 0))
    squares, directions = np.linalg.eigh(design.T @ design)
    if squares[0] > _WELL_POSED * squares[-1]:  # This takes a tenth of the SVD's time.
        whitening = directions / np.sqrt(squares)
        solution = whitening @ (targets @ design @ whitening)
        # A second step wins back the digits that squaring has cost.
        residuals = targets - design @ solution
        return solution + whitening @ (residuals @ design @ whitening), whitening
    left, strengths, right = np.linalg.svd(design, full_matrices=False)
    kept = strengths > _ROUNDING * strengths[0]
    whitening = right[kept].T / strengths[kept]
    return whitening @ (targets @ left)[kept], whitening


def _terms(inputs: np.ndarray, degree: int) -> np.ndarray:
    table = np.ones((math.comb(inputs.shape[1] + degree, degree), len(inputs)))
    rows: dict[tuple[int, ...], np.ndarray] = {(): table[0]}  # by their factors
    for order in range(1, degree + 1):
        for factors in combinations_with_replacement(range(inputs.shape[1]), order):
            rows[factors] = np.multiply(
                rows[factors[:-1]], inputs[:, factors[-1]], table[len(rows)]
            )
    return table.T


def _directions(inputs: np.ndarray, targets: np.ndarray, count: int, further: int) -> np.ndarray:
    """Reduce the features to `count` directions, and pass the `further` inputs on as they are."""
    if not further:
        return _pls_directions(inputs, targets, count)
    features, known = inputs[:, :-further], _terms(inputs[:, -further:], 1)
    unexplained = targets - known @ np.linalg.lstsq(known, targets)[0]
    return scipy.linalg.block_diag(_pls_directions(features, unexplained, count), np.eye(further))


def _pls_directions(inputs: np.ndarray, targets: np.ndarray, count: int) -> np.ndarray:
    """Return directions of partial least squares. Those that the samples cannot give are zero."""
    from sklearn.cross_decomposition import PLSRegression

    centre, scale = centre_and_scale(inputs)
    standard, directions = (inputs - centre) / scale, np.zeros((inputs.shape[1], count))
    if np.ptp(targets) and (found := min(count, int(np.linalg.matrix_rank(standard, 1e-3)))):
        with warnings.catch_warnings(action="ignore"):  # Fewer directions may explain all.
            fitted = PLSRegression(found, scale=False).fit(standard, targets / targets.std())
        directions[:, :found] = fitted.x_rotations_ / scale[:, None]
    return directions
