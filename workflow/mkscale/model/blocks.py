"""The work done on blocks of samples. Dask workers import this, so it stays light."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mkscale.model.features import Features

# Float32 sums run over one tile and then add up in float64. It also bounds a float64 copy.
_TILE_VALUES = 2**23


@dataclass(frozen=True)
class Block:
    """The features of consecutive samples. The detail is centred on the block's own mean.

    That needs no other block, and leaves nothing to change later, so Dask may copy or
    recompute a block freely.
    """

    levels: np.ndarray
    detail: np.ndarray
    mean: np.ndarray
    squares: float  # of the detail before centring

    def __sizeof__(self) -> int:
        return self.levels.nbytes + self.detail.nbytes + self.mean.nbytes

    def tiles(self, dtype: type) -> Iterator[np.ndarray]:
        step = max(1, _TILE_VALUES // self.detail.shape[1])
        for start in range(0, len(self.detail), step):
            yield self.detail[start : start + step].astype(dtype, copy=False)


def featurize(samples: np.ndarray, features: Features) -> Block:
    levels = np.empty((len(samples), len(features.statistics.correlations)))
    detail = np.empty((len(samples), features.width), np.float32)
    for rows, batch in features.statistics.batches(samples):
        features.fill(batch, levels[rows], detail[rows])
    mean = detail.mean(axis=0, dtype=np.float64)
    rounded_mean = mean.astype(np.float32)
    squares = len(detail) * float(mean @ mean)
    for row in detail:
        row -= rounded_mean
        squares += float(row @ row)
    return Block(levels, detail, mean, squares)


def describe(blocks: Sequence[Block]) -> list[tuple[np.ndarray, float]]:
    return [(block.levels, block.squares) for block in blocks]


def sum_detail(blocks: Sequence[Block]) -> np.ndarray:
    return np.array([len(block.detail) for block in blocks]) @ _means(blocks)


def combine(blocks: Sequence[Block], weights: np.ndarray, dtype: type) -> np.ndarray:
    """`weights.T @ detail`, where `weights` has a row for each sample of these blocks."""
    starts = np.cumsum([0] + [len(block.detail) for block in blocks[:-1]])
    total: np.ndarray = np.add.reduceat(weights, starts).T @ _means(blocks)
    start = 0
    for block in blocks:
        for tile in block.tiles(dtype):
            total += weights[start : start + len(tile)].T.astype(dtype) @ tile
            start += len(tile)
    return total


def project(blocks: Sequence[Block], directions: np.ndarray, dtype: type) -> np.ndarray:
    """`detail @ directions.T`, with a row for each sample of these blocks."""
    columns: np.ndarray = directions.astype(dtype, copy=False).T
    centred = np.concatenate([tile @ columns for block in blocks for tile in block.tiles(dtype)])
    rows = [len(block.detail) for block in blocks]
    return centred + np.repeat(_means(blocks) @ columns, rows, axis=0)


def add(parts: Sequence[np.ndarray], dtype: type) -> np.ndarray:
    return sum(parts[1:], start=parts[0]).astype(dtype, copy=False)


def _means(blocks: Sequence[Block]) -> np.ndarray:
    return np.stack([block.mean for block in blocks])


class Vectors(NamedTuple):
    """One or more rows of features."""

    levels: np.ndarray
    detail: np.ndarray


@dataclass(frozen=True)
class Projection:
    """Structures to PCA scores, a batch at a time, so that no features are kept."""

    features: Features
    mean: Vectors
    components: Vectors

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        statistics = self.features.statistics
        levels = np.empty((len(samples), len(statistics.correlations)))
        scores = np.empty((len(samples), len(self.components.detail)))
        buffer = np.empty((statistics.batch_size, self.features.width), np.float32)
        for rows, batch in statistics.batches(samples):
            detail = buffer[: len(batch)]
            self.features.fill(batch, levels[rows], detail)
            detail -= self.mean.detail
            scores[rows] = detail @ self.components.detail.T
        return scores + (levels - self.mean.levels) @ self.components.levels.T


@dataclass(frozen=True)
class Prediction:
    """Structures to the predicted property, in one task."""

    projection: Projection
    regression: Callable[[np.ndarray], np.ndarray]

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        return self.regression(self.projection(samples))
