"""The centred feature matrix A of a training set, seen only through thin products.

This file lists the steps of a fit in their order. `blocks` has what a thread does with its own
samples, and `sketch` what one thread does for all. The placement only says where each step runs.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from mkscale.compute.arrays import Array, to_host
from mkscale.compute.base import Device
from mkscale.compute.devices import Host
from mkscale.compute.placement import Placement, least_worker_memory, place
from mkscale.model import blocks, sketch
from mkscale.model.features import Vectors, features_for
from mkscale.model.krylov import Ritz, Wanted
from mkscale.model.statistics import Statistics

_FEW = 3


class FeatureMatrix:
    """A row for each sample. The vectors that it takes and gives are on the device `home`."""

    def __init__(
        self,
        x: Array,
        statistics: Statistics,
        device: Device,
        memory_limit: int | None = None,
        placing: Callable[..., Placement] = place,
    ) -> None:
        self.features, self.shape, self._device = features_for(statistics), x.shape, device
        columns = sketch.width_for(
            self.features, x.shape[0], memory_limit or least_worker_memory(x)
        )
        self._on = on = placing(x, blocks.featurize, self.features, columns, device, memory_limit)
        self.home = Host() if on.is_remote else device  # A cluster's client may have no GPU.

        whole = on.call(sketch.join, on.each(blocks.summarize, device), on.rows, device)
        self._sketch, overview = on.submit(whole, on.call(sketch.describe, whole))
        self.overview: sketch.Overview = on.gather(overview)
        self.centred_levels = self.overview.centred_levels
        self.rounding_noise = self.overview.rounding_noise

    def count_passes_anew(self) -> None:
        self._on.passes = 0

    def from_sketch(self, wanted: Wanted, seed: int) -> tuple[Ritz, Vectors, Array] | None:
        """The leading vectors in two passes and one round, with `both_products` of them.

        It is None where the sketch is plainly not enough.
        """
        if not self.overview.is_sketched_well:
            return None
        on = self._on
        guess = on.call(sketch.guess, self._sketch, wanted, seed)
        if wanted.components > _FEW:  # Many often fail, so it pays to ask in a round of its own.
            guess, verdict = on.submit(guess, on.call(sketch.judge, self._sketch, wanted, guess))
            if not on.gather(verdict):
                return None
        _, parts = self._pass(on.call(sketch.trim, guess), np.float32)
        better = on.call(sketch.correct, self._sketch, wanted, guess, parts)
        detail, parts = self._pass(vectors := on.call(sketch.trim, better), np.float32)
        return self._finish(vectors, parts, detail, better)

    def gram_product(self, vectors: Array, dtype: type) -> Array:
        """A Aᵀ `vectors`, for columns of zero mean. Nothing as wide as A leaves the workers."""
        vectors = self._on.call(blocks.upload, vectors, self._device)
        _, parts = self._pass(vectors, dtype)
        return self._finish(vectors, parts)[-1]

    def both_products(self, vectors: Array, dtype: type) -> tuple[Vectors, Array]:
        """`vectors`ᵀ A, and A Aᵀ `vectors`."""
        vectors = self._on.call(blocks.upload, vectors, self._device)
        detail, parts = self._pass(vectors, dtype)
        return self._finish(vectors, parts, detail)[1:]

    def _pass(self, vectors: Any, dtype: type) -> tuple[Any, list[Any]]:
        """The detail's share of `vectors`ᵀ A, and each group's rows of its product with A."""
        on, device = self._on, self._device
        on.passes += 1
        parts = on.each(blocks.combine, vectors, dtype, device, own=on.rows)
        detail = on.fold(blocks.add, parts, dtype, device)
        return detail, on.each(blocks.project, detail, dtype, device)

    def _finish(self, vectors: Any, parts: list[Any], detail: Any = None, ritz: Any = None) -> Any:
        on = self._on
        found = on.call(sketch.finish, self._sketch, vectors, parts, detail, ritz, on.is_remote)
        return on.compute(found)


class RowSubset:
    """Some rows of a `FeatureMatrix`, centred on their own mean. It copies no features."""

    home = Host()

    def __init__(self, matrix: FeatureMatrix, rows: np.ndarray) -> None:
        self._matrix, self._rows = matrix, rows
        self.shape = (len(rows), *matrix.shape[1:])
        self.centred_levels = self._centred(matrix.centred_levels)[rows]
        self.rounding_noise = matrix.rounding_noise

    def gram_product(self, vectors: np.ndarray, dtype: type) -> np.ndarray:
        return self.product_with_all(vectors, dtype)[self._rows]

    def both_products(self, vectors: np.ndarray, dtype: type) -> tuple[Vectors, np.ndarray]:
        combined, product = self._matrix.both_products(self._padded(vectors), dtype)
        return Vectors(*map(to_host, combined)), self._centred(product)[self._rows]

    def product_with_all(self, vectors: np.ndarray, dtype: type) -> np.ndarray:
        """As `gram_product`, but with a row for every sample of the whole matrix."""
        return self._centred(self._matrix.gram_product(self._padded(vectors), dtype))

    def _padded(self, vectors: np.ndarray) -> np.ndarray:
        # Weights that sum to zero cancel the mean, whichever rows it is of.
        padded = np.zeros((self._matrix.shape[0], vectors.shape[1]))
        padded[self._rows] = vectors
        return padded

    def _centred(self, values: Array) -> np.ndarray:
        values = to_host(values)
        return values - values[self._rows].mean(axis=0)
