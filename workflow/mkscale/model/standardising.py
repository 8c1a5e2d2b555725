"""Putting a regression's inputs on one scale."""

import numpy as np

# An input that varies by less than this share of the largest value holds only rounding.
_LEAST_SPREAD = 1e-6


def centre_and_scale(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An input that does not vary gets that largest value for its scale, so that it has no say."""
    deviations, largest = inputs.std(axis=0), abs(inputs).max() or 1
    return inputs.mean(axis=0), np.where(deviations > _LEAST_SPREAD * largest, deviations, largest)
