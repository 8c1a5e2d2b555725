"""Leading eigenvectors of a Gram matrix A Aᵀ, by block Krylov iteration.

The basis has one row for each sample, so it stays small however large the grid is. It lives on the
device of the starting vectors. Only matrices with no row for each sample go to the host.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mkscale.compute.arrays import Array, placed_like, to_host
from mkscale.compute.base import namespace_of

# A smaller relative gap counts as this one, or equal eigenvalues would never converge.
_SMALLEST_GAP = 0.02
# What float64 resolves of the largest eigenvalue.
RESOLUTION = 1e-13


class Wanted(NamedTuple):
    components: int
    tol: float  # the angle by which each may be off
    noise: float  # the singular value of the features' rounding

    def allowed_residuals(self, values: np.ndarray) -> np.ndarray:
        """A vector's error is at most its residual over the gap to the first unwanted eigenvalue.

        Mixing among the wanted vectors is of second order in the residuals.
        """
        gaps = np.maximum(self.gaps(values), _SMALLEST_GAP * abs(values[: self.components]))
        return self.tol * (gaps + self.noise**2) + RESOLUTION * abs(values[0])

    def gaps(self, values: np.ndarray) -> np.ndarray:
        unwanted = values[self.components] if len(values) > self.components else 0
        return values[: self.components] - unwanted


@dataclass(frozen=True)
class Ritz:
    """Estimates of the wanted eigenvectors and of a few more, and of their eigenvalues."""

    vectors: Array
    values: np.ndarray
    components: int
    steps: int

    @property
    def wanted(self) -> Array:
        return self.vectors[:, : self.components]


def random_start(levels: np.ndarray, wanted: Wanted, rng: np.random.RandomState) -> np.ndarray:
    start = rng.standard_normal((len(levels), 4 * ((wanted.components + 8) // 4)))
    start[:, 0] = levels[:, 0]  # usually close to the first component
    return start


def leading_vectors(
    multiply: Callable[[Array], Array], start: Array, wanted: Wanted, most_steps: int
) -> Ritz:
    """Each step calls `multiply` once, with orthonormal columns of zero mean."""
    xp, (samples, width) = namespace_of(start), start.shape
    # The first column is the constant vector, which centring has removed from the problem.
    basis = xp.full((samples, 1), samples**-0.5, dtype=start.dtype, device=start.device)
    block, projected, steps = _Split(start, basis).new_directions(), np.empty((0, 0)), 0
    while block.shape[1]:
        basis, new, steps = xp.concat([basis, block], axis=1), block.shape[1], steps + 1
        product = _Split(multiply(block), basis)
        projected = np.pad(projected, (0, new))
        projected[:, -new:] = product.within[1:]
        values, mixing = (part[..., ::-1] for part in np.linalg.eigh(projected, "U"))
        # Only the newest products reach outside the basis.
        residuals = np.linalg.norm(product.outside @ mixing[-new:, : wanted.components], axis=0)
        if (residuals <= wanted.allowed_residuals(values)).all() or steps >= most_steps:
            break
        block = product.new_directions()
    vectors = basis[:, 1:] @ placed_like(np.ascontiguousarray(mixing[:, :width]), basis)
    return Ritz(vectors, values[:width], wanted.components, steps)


class _Split:
    """Vectors as `basis @ within`, plus other orthonormal columns times `outside`."""

    def __init__(self, vectors: Array, basis: Array) -> None:
        within = basis.T @ vectors
        self._others, outside = namespace_of(basis).linalg.qr(vectors - basis @ within)
        self.within, self.outside, self._basis = to_host(within), to_host(outside), basis

    def new_directions(self) -> Array:
        """Orthonormal columns for what the vectors add to the basis."""
        basis, (samples, known) = self._basis, self._basis.shape
        lengths = np.linalg.norm(np.vstack([self.within, self.outside]), axis=0)
        directions, sizes, _ = np.linalg.svd(self.outside / np.where(lengths, lengths, 1))
        kept = directions[:, sizes > RESOLUTION][:, : samples - known]
        block = self._others @ placed_like(kept, basis)
        # Once is not enough where almost everything has cancelled.
        block = block - basis @ (basis.T @ block)
        factor = np.linalg.cholesky(to_host(block.T @ block))
        return block @ placed_like(np.linalg.inv(factor.T), basis)
