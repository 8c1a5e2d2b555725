"""The leading singular values and vectors of a feature matrix, checked by a pass of their own."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from mkscale.compute.arrays import Array
from mkscale.compute.base import Device
from mkscale.model.features import Vectors
from mkscale.model.krylov import RESOLUTION, Ritz, Wanted, leading_vectors, random_start
from mkscale.model.matrix import FeatureMatrix, RowSubset


@dataclass(frozen=True)
class Decomposition:
    singular_values: np.ndarray
    components: Vectors  # on the matrix's `home`
    scores: np.ndarray
    rank: int  # how many of the singular values stand above rounding
    converged: bool
    passes: int

    @property
    def is_sound(self) -> bool:
        return self.converged and self.rank == len(self.singular_values)


def decompose(
    matrix: FeatureMatrix | RowSubset,
    count: int,
    tol: float,
    max_passes: int,
    rng: np.random.RandomState,
) -> Decomposition:
    """Try the sketch, then iterate with float32 products, and then with float64 ones."""
    wanted, home, passes = Wanted(count, tol, matrix.rounding_noise), matrix.home, 0
    with home.working():
        start = None
        if isinstance(matrix, FeatureMatrix) and (
            found := matrix.from_sketch(wanted, rng.randint(2**31))
        ):
            ritz, combined, product = found
            is_complete = matrix.overview.hides_nothing(wanted, ritz)
            result = _checked(ritz, combined, product, wanted, home, passes := 2, is_complete)
            if result.is_sound or passes + 2 > max_passes:
                return result
            # From vectors this good, the iteration would stop before a hidden component had grown.
            start = ritz.vectors if is_complete else None
        if start is None:
            start = home.upload(random_start(matrix.centred_levels, wanted, rng))
        for dtype in (np.float32, np.float64):
            multiply = partial(matrix.gram_product, dtype=dtype)
            ritz = leading_vectors(multiply, start, wanted, max_passes - passes - 1)
            passes += ritz.steps + 1
            combined, product = matrix.both_products(ritz.wanted, dtype)
            result = _checked(ritz, combined, product, wanted, home, passes)
            if result.is_sound or passes + 2 > max_passes:
                break
            start = ritz.vectors
        return result


def _checked(
    ritz: Ritz,
    combined: Vectors,
    product: Array,
    wanted: Wanted,
    device: Device,
    passes: int,
    is_complete: bool = True,
) -> Decomposition:
    """Both products of the wanted vectors give the components, scores and true residuals."""
    levels, detail = combined.levels, device.cast(combined.detail, np.float64)
    squares, rotation = np.linalg.eigh(device.download(levels @ levels.T + detail @ detail.T))
    values, rotation = np.sqrt(squares[::-1].clip(0)), rotation[:, ::-1]
    rank = int(np.sum(values > wanted.noise + RESOLUTION**0.5 * values[0]))
    unit = device.upload(rotation[:, :rank] / values[:rank])
    vectors = ritz.wanted
    outside = device.download(product - vectors @ (vectors.T @ product))
    allowed = 2 * wanted.allowed_residuals(ritz.values)  # with room for fresh rounding
    return Decomposition(
        singular_values=values,
        components=Vectors(unit.T @ levels, unit.T @ detail),
        scores=device.download(product @ unit),
        rank=rank,
        converged=is_complete and bool((np.linalg.norm(outside, axis=0) <= allowed).all()),
        passes=passes,
    )
