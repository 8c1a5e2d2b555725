"""A fitted model as a function of structures. Dask workers import this, so it stays light."""

import warnings
from dataclasses import dataclass, replace
from functools import partial, update_wrapper
from typing import Self

import numpy as np

from mkscale.compute.arrays import Array, map_samples
from mkscale.compute.base import Device, Grid
from mkscale.model.encoding import Encoder
from mkscale.model.regression import Regression


@dataclass(frozen=True)
class Prediction:
    """Structures to the predicted properties, in one task."""

    encoder: Encoder
    regressions: tuple[Regression, ...]  # one for each target
    shape: tuple[int, ...]  # of one sample's targets
    phases: int
    limits: np.ndarray  # the least and the greatest of each of the encoder's places, in training

    def on(self, device: Device) -> Self:
        return replace(self, encoder=self.encoder.on(device))

    def for_grid(self, grid: Grid) -> Self:
        return replace(self, encoder=self.encoder.for_grid(grid))

    @property
    def has_intervals(self) -> bool:
        return all(len(regression.misses) for regression in self.regressions)

    def __call__(self, samples: Array) -> np.ndarray:
        inputs = self.encoder.encode(samples, self.phases).inputs
        values = np.column_stack([regression(inputs) for regression in self.regressions])
        self.warn_of_negative(values)
        return values.reshape(-1, *self.shape)

    def estimates(self, x: Array, level: float) -> Array:
        """Shaped (samples, 4, *shape): the value, low, high, and 1 if it is extrapolated."""
        named = update_wrapper(partial(self._estimates, level=level), self.estimates)  # for traces
        return map_samples(named, x, (4, *self.shape))

    def _estimates(self, samples: Array, level: float) -> np.ndarray:
        inputs, places = self.encoder.encode(samples, self.phases)
        least, greatest = self.limits
        rounding = 1e-3 * (greatest - least) + 1e-5 * abs(greatest[-1])
        outside = ((places < least - rounding) | (places > greatest + rounding)).any(axis=1)
        table = np.stack([one.estimates(inputs, level) for one in self.regressions]).T
        table[:, 3] = (outside | table[:, 3].any(axis=1))[:, None]
        return table.reshape(-1, 4, *self.shape)

    def warn_of_negative(self, values: np.ndarray) -> None:
        wrong = (values < 0) & [regression.is_positive for regression in self.regressions]
        if count := np.count_nonzero(wrong):
            warnings.warn(
                f"{count:,} of {values.size:,} predictions are negative, down to "
                f"{values[wrong].min():.4g}, though all training targets were positive. "
                "A model with the `regressor` gp gives positive ones.",
                stacklevel=2,
            )
