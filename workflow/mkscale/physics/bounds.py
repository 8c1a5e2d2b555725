"""Bounds on the effective properties of isotropic phases, from their volume fractions alone.

`fractions` is shaped (samples, phases). A phase that a sample lacks does not widen its bounds.
"""

from typing import NamedTuple

import numpy as np


class Bounds(NamedTuple):
    """Each has a value for every sample. The inner two are Hashin and Shtrikman's."""

    reuss: np.ndarray
    hs_lower: np.ndarray
    hs_upper: np.ndarray
    voigt: np.ndarray


def conductivity_bounds(fractions: np.ndarray, conductivity: np.ndarray, dims: int) -> Bounds:
    return _bounds(fractions, conductivity, (dims - 1) * _extremes(fractions, conductivity))


def elastic_bounds(
    fractions: np.ndarray, bulk: np.ndarray, shear: np.ndarray, dims: int
) -> tuple[Bounds, Bounds]:
    """The bounds on the bulk modulus, and those on the shear modulus.

    In Walpole's form, they hold even if one phase has the highest bulk modulus and another the
    highest shear modulus.
    """
    k, g = _extremes(fractions, bulk), _extremes(fractions, shear)
    for_bulk = 2 * (dims - 1) / dims * g
    above, below = dims**2 * k + 2 * (dims + 1) * (dims - 2) * g, 2 * dims * (k + 2 * g)
    for_shear = np.divide(g * above, below, out=np.zeros_like(g), where=below > 0)
    return _bounds(fractions, bulk, for_bulk), _bounds(fractions, shear, for_shear)


def _extremes(fractions: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The least and the greatest value in each sample, shaped (2, samples)."""
    present = np.where(fractions > 0, values, np.nan)
    return np.stack([np.nanmin(present, axis=1), np.nanmax(present, axis=1)])


def _bounds(fractions: np.ndarray, values: np.ndarray, shifts: np.ndarray) -> Bounds:
    """All but Voigt's are the harmonic mean of the shifted values, less the shift."""
    means = []
    for shift in (np.zeros(len(fractions)), *shifts):
        with np.errstate(divide="ignore", invalid="ignore"):  # A void makes the mean 0.
            terms = np.where(fractions > 0, fractions / (values + shift[:, None]), 0)
        means.append(1 / terms.sum(axis=1) - shift)
    reuss, lower, upper = means
    return Bounds(reuss, lower, upper, fractions @ values)
