"""The constants that engineers quote, from stiffness tensors in Voigt's order.

`tensors` is shaped (samples, 6, 6), or (samples, 3, 3) for plane strain.
"""

import numpy as np


def bulk_and_shear(
    young: np.ndarray, poisson: np.ndarray, dims: int
) -> tuple[np.ndarray, np.ndarray]:
    """The moduli of isotropic phases. In 2-D the bulk modulus is that of plane strain."""
    shear = young / (2 * (1 + poisson))
    return 2 * shear * (poisson / (1 - 2 * poisson) + 1 / dims), shear


def isotropic_part(tensors: np.ndarray, dims: int) -> tuple[np.ndarray, np.ndarray]:
    """The bulk and shear moduli of each tensor's mean over all orientations."""
    bulk = tensors[:, :dims, :dims].sum(axis=(1, 2)) / dims**2
    diagonal = tensors.diagonal(axis1=1, axis2=2)
    trace = diagonal[:, :dims].sum(axis=1) + 2 * diagonal[:, dims:].sum(axis=1)
    return bulk, (trace - dims * bulk) / (dims * (dims + 1) - 2)


def engineering_constants(tensors: np.ndarray, noise: float = 0) -> tuple[np.ndarray, np.ndarray]:
    """The modulus under each single stress, and [i, j]: -strain j / strain i under stress i.

    Voids can leave a strain that costs no energy, or no more than the relative `noise` of the
    entries. A stress that would drive it has the modulus 0, and its ratios are NaN.
    """
    noise = max(noise, 1e-14)
    scale = np.sqrt(tensors.diagonal(axis1=1, axis2=2))
    scale = np.where(scale > 0, scale, 1)
    scales = scale[:, :, None] * scale[:, None, :]
    energies, strains = np.linalg.eigh(tensors / scales)
    is_free = energies <= noise * np.abs(strains).sum(axis=1) ** 2
    yields = (strains**2 * is_free[:, None, :]).sum(axis=2) > noise
    inverses = 1 / np.where(is_free, np.inf, energies)
    compliance = (strains * inverses[:, None, :]) @ strains.mT / scales
    moduli = 1 / np.where(yields, np.inf, compliance.diagonal(axis1=1, axis2=2))
    undefined = yields[:, :, None] | yields[:, None, :]
    return moduli, np.where(undefined, np.nan, -compliance * moduli[:, :, None])
