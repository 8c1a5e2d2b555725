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
    power = abs(np.fft.fftn(x == 0, axes=axes)) ** 2
    shifted = np.fft.fftshift(np.fft.ifftn(power, axes=axes).real, axes)
    return shifted.reshape(len(x), -1) / x[0].size


def dense_pca(statistics, components=3):
    flat = statistics.reshape(len(statistics), -1)
    pca = PCA(components, svd_solver="full").fit(flat)
    return pca, pca.transform(flat)


def finite_element_stiffness(structure, young, poisson, axis, spacing=1):
    """C11 from a dense matrix of periodic multilinear elements with one integration point."""
    grid, dims = structure.shape, structure.ndim
    corners = np.array(list(itertools.product([0, 1], repeat=dims)))
    slopes = (2 * corners - 1) / 2 ** (dims - 1) / spacing
    eye = np.eye(dims)
    matrix = np.zeros((structure.size * dims,) * 2)
    load = np.zeros(len(matrix))
    energy = 0
    for voxel in np.ndindex(*grid):
        e, nu = young[structure[voxel]], poisson[structure[voxel]]
        lame, shear = e * nu / (1 + nu) / (1 - 2 * nu), e / 2 / (1 + nu)
        tensor = lame * np.einsum("ij,kl", eye, eye)
        tensor += shear * (np.einsum("ik,jl", eye, eye) + np.einsum("il,jk", eye, eye))
        nodes = np.ravel_multi_index((corners + voxel).T, grid, mode="wrap")
        unknowns = (nodes[:, None] * dims + np.arange(dims)).ravel()
        element = np.einsum("aj,ijkl,bl->aibk", slopes, tensor, slopes)
        np.add.at(matrix, np.ix_(unknowns, unknowns), element.reshape(len(unknowns), -1))
        np.add.at(load, unknowns, np.einsum("aj,ij->ai", slopes, tensor[..., axis, axis]).ravel())
        energy += tensor[axis, axis, axis, axis]
    return (energy - load @ np.linalg.lstsq(matrix, load, rcond=1e-12)[0]) / structure.size
