"""The fixed shuffle that a study's store and a fit share, so that both hold out the same."""

import numpy as np


def shuffled_order(samples: int) -> np.ndarray:
    """Return the order in which a dataset is stored, so that every prefix is a fair subset."""
    return np.random.RandomState(0).permutation(samples)  # this generator never changes


def shuffled(groups: np.ndarray) -> np.ndarray:
    """Number each sample's group by its place in that order."""
    distinct, numbers = np.unique(groups, return_inverse=True)
    return np.argsort(shuffled_order(len(distinct)))[numbers]
