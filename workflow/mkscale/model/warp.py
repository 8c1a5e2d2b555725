"""The scale on which a target is fitted: itself, or a logarithm that keeps it positive."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Warp:
    """log(y + shift), which is nearly y itself if the shift is large. Without a shift, it is y."""

    shift: float | None = None
    floor: float = 0  # No prediction is below it.
    knee: float = 0  # Above it the scale is straight, so that extrapolating does not explode.

    @classmethod
    def logarithm(cls, y: np.ndarray) -> Self:
        """With the least shift that is safe. Targets with negative values stay as they are."""
        if y.min() < 0 or not y.any():
            return cls()
        # Targets at or near zero would otherwise become outliers that rule the fit.
        shift = y.mean() if not y.all() or piles_up_at_zero(y) else 0.1 * np.quantile(y, 0.1)
        return cls(float(shift), 0.01 * float(y.min()), 2 * float(y.max()))

    def __call__(self, y: np.ndarray) -> np.ndarray:
        if self.shift is None:
            return y
        beyond = np.maximum(y - self.knee, 0) / (self.knee + self.shift)
        return np.log(np.minimum(y, self.knee) + self.shift) + beyond

    def inverse(self, warped: np.ndarray) -> np.ndarray:
        if self.shift is None:
            return warped
        curved = np.minimum(warped, np.log(self.knee + self.shift))
        return np.maximum(np.exp(curved) * (1 + warped - curved) - self.shift, self.floor)


def piles_up_at_zero(y: np.ndarray) -> bool:
    """As for samples that do not percolate, and unlike targets that fill many decades evenly."""
    shares = abs(y) / (abs(y).mean() or 1)
    tiny, next_decade = np.mean(shares < 1e-3), np.mean((shares >= 1e-3) & (shares < 1e-2))
    return bool(tiny > max(0.1, 4 * next_decade))
