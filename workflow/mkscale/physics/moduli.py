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
    compliance, yields = _compliance(tensors, noise)
    moduli = 1 / np.where(yields, np.inf, compliance.diagonal(axis1=1, axis2=2))
    undefined = yields[:, :, None] | yields[:, None, :]
    return moduli, np.where(undefined, np.nan, -compliance * moduli[:, :, None])


def error_growth(tensors: np.ndarray, dims: int, noise: float = 0) -> np.ndarray:
    """Return the most by which any of these constants magnifies the entries' relative error.

    If each Cij is within t √(Cii Cjj), the energy of a strain e is within t (Σ |ei| √Cii)². That
    is far more than t of the energy where the entries nearly cancel, as they do in rubber. The
    moduli's errors count as relative, and the Poisson ratios' as absolute.
    """
    diagonal = tensors.diagonal(axis1=1, axis2=2)
    roots, compliance = np.sqrt(diagonal), _compliance(tensors, noise)[0]
    moduli, ratios = engineering_constants(tensors, noise)
    sizes = (np.abs(compliance) * roots[:, None, :]).sum(axis=2)  # of each stress's strain
    of_moduli = sizes**2 * moduli
    of_ratios = (sizes * moduli)[:, :, None] * sizes[:, None, :] + abs(ratios) * of_moduli[
        ..., None
    ]
    pairs = ~np.eye(dims, dtype=bool)
    bulk, shear = isotropic_part(tensors, dims)
    trace = diagonal[:, :dims].sum(axis=1) + 2 * diagonal[:, dims:].sum(axis=1)
    errors = np.stack([roots[:, :dims].mean(axis=1) ** 2, trace / (dims * (dims + 1) - 2)], axis=1)
    means = np.stack([bulk, shear], axis=1)
    of_means = errors / np.where(means > noise * errors, means, np.inf)
    return np.nanmax(np.hstack([of_moduli, of_ratios[:, :dims, :dims][:, pairs], of_means]), axis=1)


def _compliance(tensors: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """The inverse without the free strains, and for each stress whether it would drive one."""
    noise = max(noise, 1e-14)
    scale = np.sqrt(tensors.diagonal(axis1=1, axis2=2))
    scale = np.where(scale > 0, scale, 1)
    scales = scale[:, :, None] * scale[:, None, :]
    energies, strains = np.linalg.eigh(tensors / scales)
    is_free = energies <= noise * np.abs(strains).sum(axis=1) ** 2
    yields = (strains**2 * is_free[:, None, :]).sum(axis=2) > noise
    inverses = 1 / np.where(is_free, np.inf, energies)
    return (strains * inverses[:, None, :]) @ strains.mT / scales, yields
