"""Finding the kernel, the noise and the warp that make a Gaussian process's targets likeliest."""

import math
from dataclasses import replace

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack
from scipy.optimize import minimize

from mkscale.model.covariance import LEAST_NOISE, Covariance, matern, noise_terms
from mkscale.model.warp import Warp, piles_up_at_zero

# The likelihood is summed over blocks of samples, since its cost grows as the cube of a block.
_BLOCK, _MOST_BLOCKS = 512, 4
_MOST_ITERATIONS, _TOLERANCE = 60, 1e-5
# The prior's deviations: of the lengths' logarithms about their usual values, and of the noise's.
_LENGTH_SPREAD, _NOISE_SPREAD = 1.2, 0.7
# An input that is fully correlated with the target starts with a logarithm this much shorter.
_RELEVANCE = 2.5


def likeliest(inputs: np.ndarray, y: np.ndarray) -> tuple[Covariance, Warp]:
    """By L-BFGS on the marginal likelihood, with priors that matter only for few samples.

    The inputs must be standardised, and the samples in no order.
    """
    warp, width = Warp.logarithm(y), inputs.shape[1]
    used = np.arange(min(len(y), _BLOCK * _MOST_BLOCKS))
    blocks = [
        (inputs[rows], y[rows]) for rows in np.array_split(used, math.ceil(len(used) / _BLOCK))
    ]
    usual = _usual_log_lengths(inputs, warp(y))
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
        value, gradient = misfit(*unpacked(parameters), blocks)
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


def _usual_log_lengths(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """With these, samples are typically half a length apart, however many inputs they have."""
    correlations = abs((targets - targets.mean()) @ inputs) / len(targets) / (targets.std() or 1)
    return math.log(3 * math.sqrt(inputs.shape[1])) - _RELEVANCE * (
        correlations - correlations.mean()
    )


def misfit(
    covariance: Covariance, warp: Warp, blocks: list[tuple[np.ndarray, np.ndarray]]
) -> tuple[float, np.ndarray]:
    """The negative log likelihood of independent blocks, each with its own likeliest amplitude.

    The gradient is by the lengths' logarithms, the noise's terms and the shift's logarithm.
    """
    values, gradients = zip(*(_misfit(covariance, warp, *block) for block in blocks), strict=True)
    return sum(values), np.sum(gradients, axis=0)


def _misfit(
    covariance: Covariance, warp: Warp, inputs: np.ndarray, y: np.ndarray
) -> tuple[float, np.ndarray]:
    scaled, noise = inputs / covariance.lengths, covariance.noise_at(inputs)
    kernel, slope = matern(scaled, scaled)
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
    by_noise = (by_entry.diagonal() * (noise - LEAST_NOISE)) @ noise_terms(inputs) / 2
    # Expanding the squared differences turns a sum over pairs into one matrix product.
    by_entry *= slope
    by_lengths = by_entry.sum(axis=1) @ scaled**2 - np.sum(by_entry @ scaled * scaled, axis=0)
    by_shift = 0.0
    if warp.shift:
        value += warped.sum()  # The warp stretches the targets' density.
        moved = warp.shift / (y + warp.shift)
        by_shift = weights @ (moved - moved.mean()) / amplitude + moved.sum()
    return float(value), np.r_[by_lengths, by_noise, by_shift]
