"""The centred feature matrix of a training set, seen only through thin products."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mkscale.arrays import Array
from mkscale.model import blocks
from mkscale.model.blocks import Vectors
from mkscale.model.features import features_for
from mkscale.model.placement import place
from mkscale.model.statistics import Statistics

_FAN_IN = 4


class FeatureMatrix:
    """A: a row for each sample, with centred columns. Only the levels are held here."""

    def __init__(self, x: Array, statistics: Statistics) -> None:
        self.features = features_for(statistics)
        self.shape: tuple[int, ...] = x.shape
        self._placement = placement = place(x, self.features)

        described = placement.gather(self._on_groups(blocks.describe))
        by_block = {
            index: description
            for group, descriptions in zip(placement.groups, described, strict=True)
            for index, description in zip(group, descriptions, strict=True)
        }
        levels, squares = zip(*(by_block[index] for index in sorted(by_block)), strict=True)
        starts = np.cumsum([0, *map(len, levels)])
        self._rows = [
            np.concatenate([np.arange(starts[index], starts[index + 1]) for index in group])
            for group in placement.groups
        ]
        self._levels = np.concatenate(levels)
        self.centred_levels: np.ndarray = self._levels - self._levels.mean(axis=0)
        self._detail_squares: float = sum(squares)

    @property
    def rounding_noise(self) -> float:
        """A singular value below this cannot be told from the rounding of the features."""
        return 1e-6 * self._detail_squares**0.5 + 1e-12 * float(np.linalg.norm(self._levels))

    def start_moments(self) -> Callable[[], tuple[Vectors, float]]:
        """Start on the mean row and the sum of squares around it. The result waits for them."""
        started = self._add_up(self._on_groups(blocks.sum_detail), np.float64)

        def moments() -> tuple[Vectors, float]:
            total = self._placement.gather(started)
            mean = Vectors(self._levels.mean(axis=0), total / self.shape[0])
            squares = self._detail_squares - total @ mean.detail + np.sum(self.centred_levels**2)
            return mean, float(squares)

        return moments

    def gram_product(self, vectors: np.ndarray, dtype: type) -> np.ndarray:
        """A Aᵀ `vectors`, for columns of zero mean. Nothing as wide as A leaves the workers."""
        return self._multiply(vectors, dtype)[1]

    def both_products(self, vectors: np.ndarray, dtype: type) -> tuple[Vectors, np.ndarray]:
        """`vectors`ᵀ A, and A Aᵀ `vectors`."""
        detail, product = self._multiply(vectors, dtype)
        rounded = self._placement.gather(detail).astype(dtype)  # as the product saw it
        return Vectors(vectors.T @ self.centred_levels, rounded), product

    def _multiply(self, vectors: np.ndarray, dtype: type) -> tuple[Any, np.ndarray]:
        placement = self._placement
        detail = self._add_up(
            [
                placement.on_group(group, blocks.combine, vectors[rows], dtype)
                for group, rows in zip(placement.groups, self._rows, strict=True)
            ],
            dtype,
        )
        parts = placement.gather(self._on_groups(blocks.project, detail, dtype))
        product = np.empty_like(vectors)
        product[np.concatenate(self._rows)] = np.concatenate(parts)
        product -= product.mean(axis=0)
        return detail, product + self.centred_levels @ (self.centred_levels.T @ vectors)

    def _on_groups(self, function: Any, *args: Any) -> list[Any]:
        return [
            self._placement.on_group(group, function, *args) for group in self._placement.groups
        ]

    def _add_up(self, parts: list[Any], dtype: type) -> Any:
        """Sum in a tree, in float64. Only the total, which every worker fetches, is rounded."""
        while len(parts) > 1:
            rounding = dtype if len(parts) <= _FAN_IN else np.float64
            parts = [
                self._placement.anywhere(blocks.add, parts[start : start + _FAN_IN], rounding)
                for start in range(0, len(parts), _FAN_IN)
            ]
        return parts[0]
