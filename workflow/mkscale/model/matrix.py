"""The centred feature matrix of a training set, seen only through thin products."""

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

        described, total = placement.compute(
            self._on_groups(blocks.describe),
            self._add_up(self._on_groups(blocks.sum_detail), np.float64),
        )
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
        all_levels, detail_squares = np.concatenate(levels), sum(squares)
        self.mean = Vectors(all_levels.mean(axis=0), total / len(all_levels))
        self.centred_levels: np.ndarray = all_levels - self.mean.levels
        self.total_squares = float(
            detail_squares - total @ self.mean.detail + np.sum(self.centred_levels**2)
        )
        # A singular value below this cannot be told from the rounding of the features.
        self.rounding_noise = float(1e-6 * detail_squares**0.5 + 1e-12 * np.linalg.norm(all_levels))

    def gram_product(self, vectors: np.ndarray, dtype: type) -> np.ndarray:
        """A Aᵀ `vectors`, for columns of zero mean. Nothing as wide as A leaves the workers."""
        detail = self._combine(vectors, dtype)
        (parts,) = self._placement.compute(self._on_groups(blocks.project, detail, dtype))
        return self._assemble(parts, vectors)

    def both_products(self, vectors: np.ndarray, dtype: type) -> tuple[Vectors, np.ndarray]:
        """`vectors`ᵀ A, rounded as the second product saw it, and A Aᵀ `vectors`."""
        detail = self._combine(vectors, dtype)
        parts, detail = self._placement.compute(
            self._on_groups(blocks.project, detail, dtype), detail
        )
        combined = Vectors(vectors.T @ self.centred_levels, detail.astype(dtype))
        return combined, self._assemble(parts, vectors)

    def _combine(self, vectors: np.ndarray, dtype: type) -> Any:
        parts = [
            self._placement.on_group(group, blocks.combine, vectors[rows], dtype)
            for group, rows in zip(self._placement.groups, self._rows, strict=True)
        ]
        return self._add_up(parts, dtype)

    def _assemble(self, parts: list[np.ndarray], vectors: np.ndarray) -> np.ndarray:
        product = np.empty_like(vectors)
        product[np.concatenate(self._rows)] = np.concatenate(parts)
        product -= product.mean(axis=0)
        return product + self.centred_levels @ (self.centred_levels.T @ vectors)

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
