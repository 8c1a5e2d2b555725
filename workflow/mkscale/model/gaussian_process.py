"""Gaussian process regression: exact for a few thousand samples, and sparse beyond."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack, solve_triangular

from mkscale.compute.backend import spans
from mkscale.model.groups import is_duplicate
from mkscale.model.regression import (
    Parts,
    Regressor,
    Warp,
    centre_and_scale,
    piles_up_at_zero,
)
from mkscale.model.spec import MOST_ANCHORS, ModelSpec

_LEAST_NOISE = 1e-9
_FARTHEST = 3  # Beyond so many deviations of an input, the noise changes no more.

# The likelihood is summed over blocks of samples, since its cost grows as the cube of a block.
_BLOCK, _MOST_BLOCKS = 512, 4
_MOST_ITERATIONS, _TOLERANCE = 60, 1e-5
# The prior's deviations: of the lengths' logarithms about their usual values, and of the noise's.
_LENGTH_SPREAD, _NOISE_SPREAD = 1.2, 0.7
# An input that is fully correlated with the target starts with a logarithm this much shorter.
_RELEVANCE = 2.5
_FEATURES_PER_INPUT = 6

_ROWS_AT_ONCE = 2048
_JITTER = 1e-8

# The search tries these counts of PCA scores. With many samples, a process finds by itself which
# scores matter, so only the last is tried.
_COMPONENTS, _MANY_SAMPLES = (1, 3, 10), 150


@dataclass(frozen=True)
class GaussianProcess(Regressor):
    """A Gaussian process, which predicts a weighted sum of kernels, one at each anchor."""

    centre: np.ndarray  # of the inputs
    scale: np.ndarray
    covariance: Covariance
    anchors: np.ndarray  # standardised training inputs: all, or a random few
    weights: np.ndarray
    mean: float
    amplitude: float  # the prior's standard deviation

    flags_unfamiliar = True

    @classmethod
    def fit(cls, inputs: np.ndarray, y: np.ndarray, spec: ModelSpec, further: int = 0) -> Self:
        centre, scale = centre_and_scale(inputs)
        # A copy of a sample says nothing new, but would make the targets look free of noise.
        order = np.random.default_rng(0).permutation(np.flatnonzero(~is_duplicate(inputs, y)))
        inputs, y = (inputs[order] - centre) / scale, y[order]
        # On matrices this small, BLAS's threads only get in the way.
        with _thread_pools().limit(limits=1):
            covariance, warp = _likeliest(inputs, y, further)
        mean = float(np.mean(warped := warp(y)))
        anchors, centred = inputs[:MOST_ANCHORS], warped - mean
        weights = cho_solve((covariance.factor(anchors), True), centred[:MOST_ANCHORS])
        amplitude = float(np.sqrt(weights @ centred[:MOST_ANCHORS] / len(anchors))) or 1.0
        if len(y) > MOST_ANCHORS:
            weights = _sparse_weights(covariance, anchors, inputs, centred)
        return cls(warp, centre, scale, covariance, anchors, weights, mean, amplitude)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return self.mean + self._in_parts(inputs, lambda _, kernel: kernel @ self.weights)

    def deviation(self, inputs: np.ndarray) -> np.ndarray:
        # It knows the anchors alone, so a sparse fit overstates the deviation.
        def variance(part: np.ndarray, kernel: np.ndarray) -> np.ndarray:
            known = solve_triangular(self._factor, kernel.T, lower=True, check_finite=False)
            return np.maximum(1 - np.sum(known**2, axis=0), 0) + self.covariance.noise_at(part)

        return self.amplitude * np.sqrt(self._in_parts(inputs, variance))

    @staticmethod
    def in_words(spec: ModelSpec) -> str:
        return "Gaussian process"

    @staticmethod
    def candidates(
        spec: ModelSpec, samples: int, components: Sequence[int], degrees: Sequence[int]
    ) -> list[ModelSpec]:
        spec = replace(spec, logarithm=False)  # It always keeps positive targets positive.
        if not spec.has_pca:
            return [spec]
        usual = _COMPONENTS if samples < _MANY_SAMPLES else _COMPONENTS[-1:]
        return [replace(spec, n_components=count) for count in components or usual]

    def parts(self) -> dict[str, Any]:
        parts = super().parts()
        return parts.pop("covariance") | parts

    @classmethod
    def from_parts(cls, parts: Parts, inputs: int) -> Self:
        anchors = parts.array("anchors", None, inputs)
        lengths = parts.array("lengths", inputs, positive=True)
        return cls(
            warp=Warp(**parts["warp"]),
            centre=parts.array("centre", inputs),
            scale=parts.array("scale", inputs, positive=True),
            covariance=Covariance(lengths, parts.array("noise", inputs + 1)),
            anchors=anchors,
            weights=parts.array("weights", len(anchors)),
            mean=float(parts["mean"]),
            amplitude=float(parts["amplitude"]),
        )

    @cached_property
    def _factor(self) -> np.ndarray:
        return self.covariance.factor(self.anchors)

    def _in_parts(
        self, inputs: np.ndarray, function: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Apply `function` to a few standardised inputs at a time, and their anchors' kernel."""
        standard = (inputs - self.centre) / self.scale
        parts = (standard[rows] for rows in spans(len(standard), _ROWS_AT_ONCE))
        return np.concatenate(
            [function(x, self.covariance.between(x, self.anchors)) for x in parts]
        )


@cache
def _thread_pools() -> Any:
    # Finding the loaded libraries takes as long as a small fit.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _sparse_weights(
    covariance: Covariance, anchors: np.ndarray, inputs: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Return Snelson and Ghahramani's weights: what the anchors cannot explain counts as noise."""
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


@dataclass(frozen=True)
class Covariance:
    """A Matérn 5/2 kernel of variance 1 on standardised inputs, and noise that varies with them.

    Features leave more unsaid about some structures than about others. A fit that knows this
    follows the others more closely, and its intervals widen where they should.
    """

    lengths: np.ndarray  # for each input
    noise: np.ndarray  # its logarithm's intercept, and then a slope for each input

    def between(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return _matern(one / self.lengths, other / self.lengths)[0]

    def noise_at(self, inputs: np.ndarray) -> np.ndarray:
        return np.exp(_noise_terms(inputs) @ self.noise) + _LEAST_NOISE

    def factor(self, inputs: np.ndarray) -> np.ndarray:
        """Return the lower Cholesky factor of the covariance of noisy samples."""
        return cholesky(self.between(inputs, inputs) + np.diag(self.noise_at(inputs)), lower=True)


def _matern(one: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the kernel, and -2 times its derivative by the squared distance.

    It works in place, since fresh arrays of this size cost more than the arithmetic.
    """
    squares = one @ (-10 * other.T)
    squares += 5 * np.vecdot(one, one)[:, None]
    squares += 5 * np.vecdot(other, other)
    near = np.sqrt(np.maximum(squares, 0, out=squares))
    decay = np.negative(near)
    np.exp(decay, out=decay)
    near += 1
    near *= decay
    squares *= decay
    squares /= 3
    squares += near
    near *= 5 / 3
    return squares, near


def _noise_terms(inputs: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(inputs)), np.clip(inputs, -_FARTHEST, _FARTHEST)])


def _likeliest(inputs: np.ndarray, y: np.ndarray, further: int) -> tuple[Covariance, Warp]:
    """Find the kernel, the noise and the warp that make the targets likeliest.

    It runs L-BFGS on the marginal likelihood, with priors that matter only for few samples. The
    inputs must be standardised, and the samples in no order.
    """
    from scipy.optimize import minimize  # Workers only predict, and need no optimiser.

    warp, width = Warp.logarithm(y), inputs.shape[1]
    used = np.arange(min(len(y), _BLOCK * _MOST_BLOCKS))
    blocks = np.array_split(used, math.ceil(len(used) / _BLOCK))
    # With the usual lengths, samples are about half a length apart, however many inputs they have.
    warped = warp(y)
    correlations = abs((warped - warped.mean()) @ inputs) / len(y) / (warped.std() or 1)
    usual = math.log(3 * math.sqrt(width)) - _RELEVANCE * (correlations - correlations.mean())
    # Features repeat each other, but an input stands alone, so it starts as several would.
    usual[width - further :] -= math.log(max(1, width / _FEATURES_PER_INPUT)) / 2
    # Many equal targets, such as zeros, would pass for exact ones, and all others for noise.
    has_ties = piles_up_at_zero(y) or np.unique_counts(y).counts.max() > max(2, len(y) / 10)
    slope_unit = 0 if has_ties else _NOISE_SPREAD / math.sqrt(width)
    # The optimiser stops at a relative change, which must not depend on the targets' unit.
    offset = len(used) * math.log(y.std() or 1)

    # The parameters are the lengths' logarithms less their usual values, the noise's intercept and
    # slopes, and the logarithm of the shift over the least one.
    units = np.r_[np.ones(width + 1), np.full(width, slope_unit), 1]

    def unpacked(parameters: np.ndarray) -> tuple[Covariance, Warp]:
        stretches, noise, (growth,) = np.split(parameters * units, [width, -1])
        shift = warp.shift and warp.shift * math.exp(growth)
        return Covariance(np.exp(usual + stretches), noise), replace(warp, shift=shift)

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        trial = unpacked(parameters)
        misfits = [misfit(*trial, inputs[rows], y[rows]) for rows in blocks]
        value, gradient = map(sum, zip(*misfits, strict=True))
        uneven = (parameters[:width] - parameters[:width].mean()) / _LENGTH_SPREAD
        slopes = parameters[width + 1 : -1]
        pull = np.r_[uneven / _LENGTH_SPREAD, 0, slopes, 0]
        return value - offset + (uneven @ uneven + slopes @ slopes) / 2, gradient * units + pull

    # A shift of the mean target is halfway between a logarithm and none.
    halfway = math.log(y.mean() / warp.shift) if warp.shift else 0
    start = np.r_[np.zeros(width), -7, np.zeros(width), max(halfway - 1, 0)]
    bounds = [(-6, 6)] * width + [(-18, 3)] + [(-4, 4)] * width + [(0, halfway + 5)]
    options = {"maxiter": _MOST_ITERATIONS, "ftol": _TOLERANCE}
    found = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return unpacked(found.x)


def misfit(
    covariance: Covariance, warp: Warp, inputs: np.ndarray, y: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return a block's negative log likelihood at its likeliest amplitude, and the gradient.

    The gradient is by the lengths' logarithms, the noise's terms and the shift's logarithm.
    """
    scaled, noise = inputs / covariance.lengths, covariance.noise_at(inputs)
    kernel, slope = _matern(scaled, scaled)
    kernel[np.diag_indices_from(kernel)] += noise
    factor = cholesky(kernel.T, lower=True, overwrite_a=True, check_finite=False)
    warped = warp(y)
    centred = warped - warped.mean()
    weights = cho_solve((factor, True), centred, check_finite=False)
    # A block may hold equal targets only.
    amplitude = max(centred @ weights / len(y), np.finfo(float).tiny)
    value = len(y) / 2 * math.log(amplitude) + np.log(factor.diagonal()).sum()

    # Twice the derivative by each entry of the kernel.
    lower = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    by_entry = lower + lower.T
    by_entry[np.diag_indices_from(by_entry)] /= 2
    by_entry -= np.outer(weights, weights / amplitude)
    by_noise = (by_entry.diagonal() * (noise - _LEAST_NOISE)) @ _noise_terms(inputs) / 2
    # Expanding the squared differences turns a sum over pairs into one matrix product.
    by_entry *= slope
    by_lengths = by_entry.sum(axis=1) @ scaled**2 - np.sum(by_entry @ scaled * scaled, axis=0)
    by_shift = 0.0
    if warp.shift:
        value += warped.sum()  # The warp stretches the targets' density.
        moved = warp.shift / (y + warp.shift)
        by_shift = weights @ (moved - moved.mean()) / amplitude + moved.sum()
    return float(value), np.r_[by_lengths, by_noise, by_shift]
