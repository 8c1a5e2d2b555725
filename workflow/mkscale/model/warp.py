"""The scale on which a target is fitted: itself, or a logarithm that keeps it positive."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

_LARGEST_EXPONENT = 100  # A polynomial may run far beyond its data.


@dataclass(frozen=True)
class Warp:
    """log(y + shift), which is nearly y itself if the shift is large. Without a shift, it is y."""

    shift: float | None = None
    floor: float = 0  # No prediction is below it.

    @classmethod
    def logarithm(cls, y: np.ndarray) -> Self:
        """With the least shift that is safe. Targets with negative values stay as they are."""
        if y.min() < 0 or not y.any():
            return cls()
        # Targets at or near zero would otherwise become outliers that rule the fit.
        shift = 0.1 * np.quantile(y, 0.1) if y.all() else y.mean()
        return cls(float(shift), 0.01 * float(y.min()))

    def __call__(self, y: np.ndarray) -> np.ndarray:
        return y if self.shift is None else np.log(y + self.shift)

    def inverse(self, warped: np.ndarray) -> np.ndarray:
        if self.shift is None:
            return warped
        highest = math.log(self.shift) + _LARGEST_EXPONENT
        return np.maximum(np.exp(np.minimum(warped, highest)) - self.shift, self.floor)
