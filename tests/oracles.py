"""Slow, plain answers that share no code with mkscale."""

import itertools

import numpy as np
from sklearn.decomposition import PCA


def random_structures(samples, grid, *, phases=2, seed=0):
    """White noise, with volume fractions that vary from sample to sample."""
    rng = np.random.default_rng(seed)
    skew = rng.uniform(0.5, 2, (samples, *[1] * len(grid)))
    return (phases * rng.random((samples, *grid)) ** skew).astype(np.uint8)


def counted_statistics(x, correlations=((0, 0),), periodic=True, cutoff=None):
    """Two-point statistics by comparing every pair of voxels."""
    grid = x.shape[1:]
    axes = tuple(range(1, x.ndim))
    window = grid if cutoff is None else (2 * cutoff + 1,) * len(grid)
    result = np.empty((len(x), *window, len(correlations)))
    for index in np.ndindex(*window):
        shift = np.array(index) - np.array(window) // 2
        there = np.roll(x, -shift, axes)
        ends = np.moveaxis(np.indices(grid), 0, -1) + shift
        inside = ((ends >= 0) & (ends < grid)).all(axis=-1) | periodic
        for which, (a, b) in enumerate(correlations):
            result[(slice(None), *index, which)] = ((x == a) & (there == b))[:, inside].mean(axis=1)
    return result


def fourier_statistics(x):
    """The flattened periodic autocorrelation of phase 0, in float64."""
    axes = tuple(range(1, x.ndim))
    power = abs(np.fft.rfftn(x == 0, axes=axes)) ** 2
    shifted = np.fft.fftshift(np.fft.irfftn(power, x.shape[1:], axes), axes)
    return shifted.reshape(len(x), -1) / x[0].size


def dense_pca(statistics, components=3):
    flat = statistics.reshape(len(statistics), -1)
    pca = PCA(components, svd_solver="full").fit(flat)
    return pca, pca.transform(flat)


def finite_element_stiffness(structure, young, poisson, spacing=1):
    """The tensor in Voigt's order, where a shear strain is the sum of two gradients."""
    eye, phases = np.eye(structure.ndim), []
    for e, nu in zip(young, poisson, strict=True):
        lame, shear = e * nu / (1 + nu) / (1 - 2 * nu), e / 2 / (1 + nu)
        tensor = lame * np.einsum("ij,kl", eye, eye)
        phases.append(
            tensor + shear * (np.einsum("ik,jl", eye, eye) + np.einsum("il,jk", eye, eye))
        )
    i, j = voigt_pairs(structure.ndim)
    return dense_elements(structure, phases, spacing)[i, j][:, i, j]


def finite_element_conductivity(structure, conductivity, spacing=1):
    phases = [value * np.eye(structure.ndim)[None, :, None] for value in conductivity]
    return dense_elements(structure, phases, spacing)[0, :, 0]


def voigt_pairs(dims):
    return ([0, 1, 0], [0, 1, 1]) if dims == 2 else ([0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1])


def dense_elements(structure, phases, spacing):
    """Least squares on periodic multilinear elements with one integration point.

    Each phase's tensor, and the result, has the axes (component, axis, component, axis).
    """
    grid, shape = structure.shape, phases[0].shape
    size, roots = shape[0] * shape[1], []
    for tensor in phases:
        values, vectors = np.linalg.eigh(tensor.reshape(size, size))
        roots.append((vectors * np.sqrt(values * (values > 1e-12 * values.max()))).T)
    roots = np.array(roots)[structure.ravel()]
    gradient = element_gradient(grid, spacing)
    matrix = np.einsum("vrca,van->vrcn", roots.reshape(-1, size, *shape[:2]), gradient)
    matrix, means = matrix.reshape(structure.size * size, -1), roots.reshape(-1, size)
    rest = means - matrix @ np.linalg.lstsq(matrix, means, rcond=1e-10)[0]
    return (rest.T @ rest / structure.size).reshape(shape)


def element_gradient(grid, spacing):
    """From the values at the corners to the gradient in each voxel: (voxel, axis, corner)."""
    gradient = np.zeros((np.prod(grid), len(grid), np.prod(grid)))
    for row, voxel in enumerate(np.ndindex(*grid)):
        for corner in map(np.array, itertools.product([0, 1], repeat=len(grid))):
            node = np.ravel_multi_index(corner + voxel, grid, mode="wrap")
            gradient[row, :, node] += (2 * corner - 1) / 2 ** (len(grid) - 1) / spacing
    return gradient
