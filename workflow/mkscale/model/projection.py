"""A fitted model as a function of structures. Dask workers import this, so it stays light."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from mkscale.compute.arrays import Array
from mkscale.compute.devices import Device, Host
from mkscale.errors import InputError
from mkscale.model.features import Features, Vectors
from mkscale.model.indices import check_indices


class Located(NamedTuple):
    scores: np.ndarray
    sizes: np.ndarray  # as in a block's `Description`
    highest_phase: int
    occur: list[bool]  # whether any pair of voxels has each correlation's phases


@dataclass(frozen=True)
class Projection:
    """Structures to PCA scores, a batch at a time, so that no features are kept."""

    features: Features
    mean: Vectors
    components: Vectors
    device: Device = Host()  # noqa: RUF009 (it is frozen)

    def on(self, device: Device) -> Self:
        return replace(self, device=device)

    def __call__(self, samples: Array) -> np.ndarray:
        located = self.locate(samples)
        correlations = self.features.statistics.correlations
        check_indices(correlations, located.occur, located.highest_phase, whole=False)
        return located.scores

    def locate(self, samples: Array) -> Located:
        device = self.device
        with device.working():
            xp, found = device.xp, []
            mean, components = (
                device.upload(self.mean.detail),
                device.upload(self.components.detail),
            )
            for _, batch in self.features.statistics.batches(samples, device):
                with device.timed("fft"):
                    levels, detail = self.features.of_batch(batch, device)
                with device.timed("matmul"):
                    squares, highest = device.squares(detail), xp.reshape(xp.max(batch), (1,))
                    detail -= mean
                    found.append((levels, device.projections(detail, components), squares, highest))
            levels, scores, squares, highest = (
                device.download(xp.concat(parts)) for parts in zip(*found, strict=True)
            )
        scores = scores + (levels - self.mean.levels) @ self.components.levels.T
        return Located(
            scores, np.sqrt(squares), int(highest.max()), list(map(bool, abs(levels).sum(0)))
        )


@dataclass(frozen=True)
class Prediction:
    """Structures to the predicted property, in one task."""

    projection: Projection
    regression: Callable[[np.ndarray], np.ndarray]
    phases: int
    limits: np.ndarray  # the least and the greatest of each score, and of the size, in training

    def on(self, device: Device) -> Self:
        return replace(self, projection=self.projection.on(device))

    def __call__(self, samples: Array) -> np.ndarray:
        return self.with_flags(samples)[:, 0]

    def with_flags(self, samples: Array) -> np.ndarray:
        """A second column is 1 for a sample outside the limits.

        The size catches a pattern that no training sample has, and that so moves no score.
        """
        scores, sizes, highest, _ = self.projection.locate(samples)
        if highest >= self.phases:
            raise InputError(
                f"x holds the phase index {highest}, but the model knows only 0 to "
                f"{self.phases - 1}. Read the structures with phases=model.phases_."
            )
        places, (least, greatest) = np.column_stack([scores, sizes]), self.limits
        rounding = 1e-3 * (greatest - least) + 1e-5 * greatest[-1]
        outside = (places < least - rounding) | (places > greatest + rounding)
        return np.column_stack([self.regression(scores), outside.any(axis=1)])
