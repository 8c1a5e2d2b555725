"""A fitted PCA as a function of structures. Dask workers import this, so it stays light."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from mkscale.compute.arrays import Array
from mkscale.compute.base import Device, Grid
from mkscale.compute.devices import Host
from mkscale.errors import InputError
from mkscale.model.encoding import Encoded, require_dimensions, unknown_phase
from mkscale.model.features import Features, Vectors, WindowFeatures
from mkscale.model.indices import check_indices


class Located(NamedTuple):
    scores: np.ndarray
    sizes: np.ndarray  # the length of each sample's detail, before centring
    highest_phase: int
    occur: list[bool]  # whether any pair of voxels has each correlation's phases


@dataclass(frozen=True)
class Projection:
    """Structures to PCA scores, a batch at a time, so that no features are kept."""

    features: Features
    mean: Vectors
    components: Vectors
    device: Device = Host()  # noqa: RUF009 (it is frozen)

    @property
    def least_side(self) -> int | None:
        statistics = self.features.statistics
        return None if statistics.cutoff is None else statistics.window[0]

    def on(self, device: Device) -> Self:
        return replace(self, device=device)

    def for_grid(self, grid: Grid) -> Self:
        """With a cutoff, the statistics mean the same on any grid that holds their window."""
        fitted = self.features.statistics
        if grid == fitted.grid:
            return self
        require_dimensions(grid, len(fitted.grid))
        if not self.least_side:
            raise InputError(
                f"x has the grid {grid}, but the model was fitted on {fitted.grid}. "
                "One with response features, or with a cutoff, takes any grid."
            )
        if min(grid) < self.least_side:
            raise InputError(
                f"x has the grid {grid}, but the model's cutoff of {fitted.cutoff} needs "
                f"at least {self.least_side} voxels along each axis."
            )
        features = WindowFeatures(replace(fitted, grid=grid))
        levels, detail = map(np.vstack, zip(self.mean, self.components, strict=True))
        rows = self.features.to_statistics(levels, detail, Host())
        levels, detail = features.from_statistics(rows, Host())
        mean, components = Vectors(levels[0], detail[0]), Vectors(levels[1:], detail[1:])
        return replace(self, features=features, mean=mean, components=components)

    def encode(self, samples: Array, phases: int) -> Encoded:
        """The size catches a pattern that no training sample has, and that so moves no score."""
        scores, sizes, highest, _ = self.locate(samples)
        if highest >= phases:
            raise InputError(unknown_phase(highest, phases))
        return Encoded(scores, np.column_stack([scores, sizes]))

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
            for _, batch in self.features.batches(samples, device):
                with device.timed("fft"):
                    masks = device.masks(batch, self.features.statistics.phases)
                    levels, detail = self.features.of_masks(masks, device)
                with device.timed("matmul"):
                    squares, highest = device.squares(detail), masks.highest
                    detail -= mean
                    found.append((levels, device.projections(detail, components), squares, highest))
            levels, scores, squares, highest = (
                device.download(xp.concat(parts)) for parts in zip(*found, strict=True)
            )
        scores = scores + (levels - self.mean.levels) @ self.components.levels.T
        return Located(
            scores, np.sqrt(squares), int(highest.max()), list(map(bool, abs(levels).sum(0)))
        )
