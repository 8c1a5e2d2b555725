"""Finding samples that repeat one another, as copies and shifted copies do."""

import numpy as np

from mkscale.model.standardising import centre_and_scale

_TOLERANCE = 1e-3  # in standard deviations of each column


def first_twins(table: np.ndarray) -> np.ndarray:
    """For each row, the first row that equals it but for rounding. Mostly that is itself."""
    centre, scale = centre_and_scale(table)
    standard = (table - centre) / scale
    # Along any one direction, twins lie side by side.
    order = np.argsort(standard @ np.random.default_rng(0).normal(size=table.shape[1]))
    is_new = np.r_[True, abs(np.diff(standard[order], axis=0)).max(axis=1) > _TOLERANCE]
    firsts = np.empty(len(table), int)
    firsts[order] = np.minimum.reduceat(order, np.flatnonzero(is_new))[np.cumsum(is_new) - 1]
    return firsts


def repeats(inputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Whether each sample has the inputs and the target of an earlier one."""
    # The target has a unit of its own, so it must not set the scale of the inputs' rounding.
    unit = inputs.std(axis=0).max() / y.std() if np.ptp(y) else 0
    return first_twins(np.column_stack([inputs, (y - y.mean()) * unit])) < np.arange(len(y))
