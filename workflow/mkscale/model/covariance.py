"""A Gaussian process's kernel and noise."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky

LEAST_NOISE = 1e-9
_FARTHEST = 3  # Beyond so many deviations of an input, the noise changes no more.


@dataclass(frozen=True)
class Covariance:
    """A Matérn 5/2 kernel of variance 1 on standardised inputs, and noise that varies with them.

    Features leave more unsaid about some structures than about others. A fit that knows this
    follows the others more closely, and its intervals widen where they should.
    """

    lengths: np.ndarray  # for each input
    noise: np.ndarray  # its logarithm's intercept, and then a slope for each input

    def between(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return matern(one / self.lengths, other / self.lengths)[0]

    def noise_at(self, inputs: np.ndarray) -> np.ndarray:
        return np.exp(noise_terms(inputs) @ self.noise) + LEAST_NOISE

    def factor(self, inputs: np.ndarray) -> np.ndarray:
        """The lower Cholesky factor of the covariance of noisy samples."""
        return cholesky(self.between(inputs, inputs) + np.diag(self.noise_at(inputs)), lower=True)


def matern(one: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The kernel, and -2 times its derivative by the squared distance.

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


def noise_terms(inputs: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(inputs)), np.clip(inputs, -_FARTHEST, _FARTHEST)])
