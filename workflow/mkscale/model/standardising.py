"""Putting a regression's inputs on one scale."""

import numpy as np

# An input that varies less than this share of the one that varies most holds only rounding.
_ROUNDING = 1e-5


def centre_and_scale(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An input that does not vary gets the largest scale, so that it has no say."""
    deviations = inputs.std(axis=0)
    largest = deviations.max() or 1
    return inputs.mean(axis=0), np.where(deviations > _ROUNDING * largest, deviations, largest)
