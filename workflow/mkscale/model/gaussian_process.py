"""Gaussian process regression: exact for a few thousand samples, and sparse beyond."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from threadpoolctl import threadpool_limits

from mkscale.compute.base import spans
from mkscale.model.covariance import Covariance
from mkscale.model.standardising import centre_and_scale
from mkscale.model.twins import repeats
from mkscale.model.warp import Warp
from mkscale.model_rules import MOST_ANCHORS

_ROWS_AT_ONCE = 2048
_JITTER = 1e-8


@dataclass(frozen=True)
class GaussianProcess:
    """It predicts a weighted sum of kernels, one at each anchor, on the scale of its `warp`."""

    warp: Warp
    centre: np.ndarray  # of the inputs
    scale: np.ndarray
    covariance: Covariance
    anchors: np.ndarray  # standardised training inputs: all, or a random few
    weights: np.ndarray
    mean: float
    amplitude: float  # the prior's standard deviation

    @classmethod
    def fit(cls, inputs: np.ndarray, y: np.ndarray, most_anchors: int = MOST_ANCHORS) -> Self:
        from mkscale.model.likelihood import likeliest  # Workers need no optimiser.

        centre, scale = centre_and_scale(inputs)
        # A copy of a sample says nothing new, but would make the targets look free of noise.
        order = np.random.default_rng(0).permutation(np.flatnonzero(~repeats(inputs, y)))
        inputs, y = (inputs[order] - centre) / scale, y[order]
        with threadpool_limits(1):  # On matrices this small, BLAS's threads only get in the way.
            covariance, warp = likeliest(inputs, y)
        mean = float(np.mean(warped := warp(y)))
        anchors, centred = inputs[:most_anchors], warped - mean
        weights = cho_solve((covariance.factor(anchors), True), centred[:most_anchors])
        amplitude = float(np.sqrt(weights @ centred[:most_anchors] / len(anchors))) or 1.0
        if len(y) > most_anchors:
            weights = _sparse_weights(covariance, anchors, inputs, centred)
        return cls(warp, centre, scale, covariance, anchors, weights, mean, amplitude)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return self.mean + self._in_parts(inputs, lambda _, kernel: kernel @ self.weights)

    def deviation(self, inputs: np.ndarray) -> np.ndarray:
        """Of a new sample's target. It knows the anchors alone, so a sparse fit overstates it."""

        def variance(part: np.ndarray, kernel: np.ndarray) -> np.ndarray:
            known = solve_triangular(self._factor, kernel.T, lower=True, check_finite=False)
            return np.maximum(1 - np.sum(known**2, axis=0), 0) + self.covariance.noise_at(part)

        return self.amplitude * np.sqrt(self._in_parts(inputs, variance))

    @cached_property
    def _factor(self) -> np.ndarray:
        return self.covariance.factor(self.anchors)

    def _in_parts(
        self, inputs: np.ndarray, function: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """`function` gets some standardised inputs, and their kernel with the anchors."""
        standard = (inputs - self.centre) / self.scale
        parts = (standard[rows] for rows in spans(len(standard), _ROWS_AT_ONCE))
        return np.concatenate(
            [function(x, self.covariance.between(x, self.anchors)) for x in parts]
        )


def _sparse_weights(
    covariance: Covariance, anchors: np.ndarray, inputs: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Snelson and Ghahramani's approximation: what the anchors cannot explain counts as noise."""
    identity = np.eye(len(anchors))
    factor = cholesky(covariance.between(anchors, anchors) + _JITTER * identity, lower=True)
    normal, right = identity, np.zeros(len(anchors))
    for rows in spans(len(inputs), _ROWS_AT_ONCE):
        basis = solve_triangular(factor, covariance.between(inputs[rows], anchors).T, lower=True)
        unexplained = np.maximum(1 - np.sum(basis**2, axis=0), _JITTER)
        deviations = np.sqrt(covariance.noise_at(inputs[rows]) + unexplained)
        basis /= deviations
        normal += basis @ basis.T
        right += basis @ (targets[rows] / deviations)
    whitened = cho_solve((cholesky(normal, lower=True), True), right)
    return solve_triangular(factor, whitened, lower=True, trans="T")
