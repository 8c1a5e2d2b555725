"""The centred feature matrix of a training set, seen only through thin products."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mkscale.compute.arrays import Array
from mkscale.compute.devices import Device
from mkscale.model import blocks
from mkscale.model.features import Vectors, features_for
from mkscale.model.placement import Placement, place
from mkscale.model.statistics import Statistics

_FAN_IN = 4


class FeatureMatrix:
    """A: a row for each sample, with centred columns. Only the levels are held here."""

    def __init__(
        self,
        x: Array,
        statistics: Statistics,
        device: Device,
        memory_limit: int | None = None,
        placing: Callable[..., Placement] = place,
    ) -> None:
        self.features, self.device = features_for(statistics), device
        self.shape: tuple[int, ...] = x.shape
        self._placement = placement = placing(x, self.features, device, memory_limit)

        described, total = placement.compute(
            self._on_groups(blocks.describe),
            self._add_up(self._on_groups(blocks.sum_detail, device), np.float64),
        )
        starts = np.cumsum([0, *placement.rows])
        self._rows = [
            np.concatenate([np.arange(starts[index], starts[index + 1]) for index in group])
            for group in placement.groups
        ]
        levels, sizes, squares, phases, fractions = zip(*described, strict=True)
        self.sizes, self.phases = self._in_order(sizes), 1 + max(phases)
        self.fractions = self._in_order(fractions)
        all_levels, detail_squares = self._in_order(levels), sum(squares)
        self.mean = Vectors(all_levels.mean(axis=0), total / len(all_levels))
        self.centred_levels: np.ndarray = all_levels - self.mean.levels
        self.total_squares = float(
            detail_squares - total @ self.mean.detail + np.sum(self.centred_levels**2)
        )
        # A singular value below this cannot be told from the rounding of the features.
        self.rounding_noise = float(1e-6 * detail_squares**0.5 + 1e-12 * np.linalg.norm(all_levels))

    def count_passes_anew(self) -> None:
        self._placement.passes = 0

    def gram_product(self, vectors: np.ndarray, dtype: type) -> np.ndarray:
        """A Aᵀ `vectors`, for columns of zero mean. Nothing as wide as A leaves the workers."""
        detail = self._combine(vectors, dtype)
        (parts,) = self._placement.compute(
            self._on_groups(blocks.project, detail, dtype, self.device)
        )
        return self._assemble(parts, vectors)

    def both_products(self, vectors: np.ndarray, dtype: type) -> tuple[Vectors, np.ndarray]:
        """`vectors`ᵀ A, rounded as the second product saw it, and A Aᵀ `vectors`."""
        detail = self._combine(vectors, dtype)
        parts, detail = self._placement.compute(
            self._on_groups(blocks.project, detail, dtype, self.device),
            self._placement.call(blocks.fetch, detail, self.device),
        )
        combined = Vectors(vectors.T @ self.centred_levels, detail.astype(dtype))
        return combined, self._assemble(parts, vectors)

    def _combine(self, vectors: np.ndarray, dtype: type) -> Any:
        self._placement.passes += 1
        several = len(self._rows) > 1
        parts = [
            self._placement.on_group(
                group, blocks.combine, vectors[rows], dtype, self.device, several
            )
            for group, rows in zip(self._placement.groups, self._rows, strict=True)
        ]
        return self._add_up(parts, dtype)

    def _assemble(self, parts: list[np.ndarray], vectors: np.ndarray) -> np.ndarray:
        product = self._in_order(parts)
        product -= product.mean(axis=0)
        return product + self.centred_levels @ (self.centred_levels.T @ vectors)

    def _in_order(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        """The groups' rows, in the order of the samples."""
        ordered = np.empty_like(joined := np.concatenate(parts))
        ordered[np.concatenate(self._rows)] = joined
        return ordered

    def _on_groups(self, function: Any, *args: Any) -> list[Any]:
        return [
            self._placement.on_group(group, function, *args) for group in self._placement.groups
        ]

    def _add_up(self, parts: list[Any], dtype: type) -> Any:
        """Sum in a tree, in float64. Only the total, which every worker fetches, is rounded."""
        while len(parts) > 1:
            rounding = dtype if len(parts) <= _FAN_IN else np.float64
            parts = [
                self._placement.call(blocks.add, parts[start : start + _FAN_IN], rounding)
                for start in range(0, len(parts), _FAN_IN)
            ]
        return parts[0]


class RowSubset:
    """Some rows of a `FeatureMatrix`, centred on their own mean. It copies no features."""

    def __init__(self, matrix: FeatureMatrix, rows: np.ndarray) -> None:
        self._matrix, self._rows = matrix, rows
        self.shape = (len(rows), *matrix.shape[1:])
        self.centred_levels = self._centred(matrix.centred_levels)[rows]
        self.rounding_noise = matrix.rounding_noise

    def gram_product(self, vectors: np.ndarray, dtype: type) -> np.ndarray:
        return self.product_with_all(vectors, dtype)[self._rows]

    def both_products(self, vectors: np.ndarray, dtype: type) -> tuple[Vectors, np.ndarray]:
        combined, product = self._matrix.both_products(self._padded(vectors), dtype)
        return combined, self._centred(product)[self._rows]

    def product_with_all(self, vectors: np.ndarray, dtype: type) -> np.ndarray:
        """As `gram_product`, but with a row for every sample of the whole matrix."""
        return self._centred(self._matrix.gram_product(self._padded(vectors), dtype))

    def _padded(self, vectors: np.ndarray) -> np.ndarray:
        # Weights that sum to zero cancel the mean, whichever rows it is of.
        padded = np.zeros((self._matrix.shape[0], vectors.shape[1]))
        padded[self._rows] = vectors
        return padded

    def _centred(self, values: np.ndarray) -> np.ndarray:
        return values - values[self._rows].mean(axis=0)
