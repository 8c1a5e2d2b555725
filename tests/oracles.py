"""Slow, plain answers that share no code with mkscale."""

import itertools

import numpy as np
from scipy import ndimage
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


def mirrored(x):
    """Each sample with its mirror images along every axis."""
    for axis in range(1, x.ndim):
        x = np.concatenate([x, np.flip(x, axis)], axis)
    return x


def finite_element_stiffness(structure, young, poisson, spacing=1, boundary="periodic"):
    """The tensor in Voigt's order, where a shear strain is the sum of two gradients."""
    eye, phases = np.eye(structure.ndim), []
    for e, nu in zip(young, poisson, strict=True):
        lame, shear = e * nu / (1 + nu) / (1 - 2 * nu), e / 2 / (1 + nu)
        tensor = lame * np.einsum("ij,kl", eye, eye)
        phases.append(
            tensor + shear * (np.einsum("ik,jl", eye, eye) + np.einsum("il,jk", eye, eye))
        )
    is_pore = (100 * np.array(young) < max(young))[structure]
    around = np.pad(is_pore, 1, "wrap" if boundary == "periodic" else "edge")
    between = [np.roll(around, 1, axis) & np.roll(around, -1, axis) for axis in range(len(eye))]
    is_thin = np.any(between, axis=0)[(slice(1, -1),) * len(eye)] & ~is_pore
    hourglass = np.where(is_thin, 1, 0.05) * np.divide(young, 2 + 2 * np.array(poisson))[structure]
    loads = list(zip(*voigt_pairs(structure.ndim), strict=True))

    def is_held(load, component, axis):
        """Faces are held along their normals, but a shear holds its own faces in their plane."""
        return (component == axis) != (load[0] != load[1] and axis in load)

    held = is_held if boundary == "faces" else None
    return dense_elements(structure, phases, young, hourglass, spacing, loads, held)


def finite_element_conductivity(structure, conductivity, spacing=1, boundary="periodic"):
    phases = [value * np.eye(structure.ndim)[None, :, None] for value in conductivity]
    loads = [(0, axis) for axis in range(structure.ndim)]
    hourglass = 0.01 * np.array(conductivity)[structure]
    held = (lambda load, _, axis: axis == load[1]) if boundary == "faces" else None
    return dense_elements(structure, phases, conductivity, hourglass, spacing, loads, held)


def voigt_pairs(dims):
    return ([0, 1, 0], [0, 1, 1]) if dims == 2 else ([0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1])


def dense_elements(structure, phases, strengths, hourglass, spacing, loads, is_held):
    """Least squares on multilinear elements with one integration point.

    Each phase's tensor has the axes (component, axis, component, axis). If some phase is a pore,
    each component also costs a voxel's `hourglass` times its gradient's variance at Gauss's points.
    Without `is_held`, the grid is periodic.
    """
    dims, components = structure.ndim, len(phases[0])
    levels = np.sign(strengths) + (100 * np.array(strengths) >= max(strengths))
    numbers, places = element_nodes(levels[structure], levels.min() < 2, not is_held)
    centre = shape_gradients([0.5] * dims, spacing)
    points = itertools.product(0.5 + np.array([-0.5, 0.5]) / 3**0.5, repeat=dims)
    varying = np.vstack([shape_gradients(point, spacing) - centre for point in points])
    varying = np.linalg.qr(varying / 2 ** (dims / 2), "r") * (levels.min() < 2)
    matrix, means, eye = [], [], np.eye(components)
    for voxel in filter(lambda voxel: strengths[structure[voxel]], np.ndindex(structure.shape)):
        values, vectors = np.linalg.eigh(phases[structure[voxel]].reshape(components * dims, -1))
        root = (vectors * np.sqrt(values * (values > 1e-12 * values.max()))).T
        picking = np.eye(len(places))[numbers[voxel]]
        matrix.append(root @ np.kron(eye, centre @ picking))
        matrix.append(hourglass[voxel] ** 0.5 * np.kron(eye, varying @ picking))
        means += [
            root[:, [i * dims + j for i, j in loads]],
            np.zeros((len(matrix[-1]), len(loads))),
        ]
    matrix, means = np.vstack(matrix), np.vstack(means)
    on_face, rests, frees = (places == 0) | (places == structure.shape), [], []
    for load, mean in zip(loads, means.T, strict=True):
        held = [
            [bool(is_held and is_held(load, i, a)) for a in range(dims)] for i in range(len(eye))
        ]
        free = matrix[:, ~(np.array(held) @ on_face.T).ravel()]
        rests.append(mean - free @ np.linalg.lstsq(free, mean, rcond=1e-10)[0])
        frees.append(held)
    are_coupled = [[one == other for one in frees] for other in frees]
    return np.inner(rests, rests) / structure.size * are_coupled


def shape_gradients(point, spacing):
    """From the values at a voxel's corners to the gradient at a point: (axis, corner)."""
    corners = np.array(list(np.ndindex((2,) * len(point))))
    weights = np.where(corners, point, 1 - np.array(point))
    return ((2 * corners - 1) * weights.prod(axis=1, keepdims=True) / weights / spacing).T


def element_gradient(grid, spacing):
    """From the nodes of a periodic grid to the gradient in each voxel: (voxel, axis, node)."""
    numbers, places = element_nodes(np.ones(grid), False, True)
    picking = np.eye(len(places))[numbers.reshape(len(places), -1)]
    return shape_gradients([0.5] * len(grid), spacing) @ picking


def element_nodes(levels, is_porous, is_periodic):
    """Number each voxel's corners, and return the numbers and each node's place.

    `levels` are 0 for a void, 1 for a weak voxel and 2 for a strong one.
    """
    corners = np.array(list(np.ndindex((2,) * levels.ndim)))
    numbers, places = np.zeros((*levels.shape, len(corners)), int), {}
    for node in np.ndindex(*np.add(levels.shape, not is_periodic)):
        voxels = (node - corners) % levels.shape
        inside = is_periodic | (voxels == node - corners).all(axis=1)
        around = (levels[*voxels.T] * inside).reshape((2,) * levels.ndim)
        (solid, _), (strong, count) = ndimage.label(around > 0), ndimage.label(around > 1)
        clusters = (solid + 8 * strong * (count > 1)).ravel() * is_porous
        for corner in np.flatnonzero(inside):
            key = *node, clusters[corner]
            numbers[*voxels[corner], corner] = places.setdefault(key, len(places))
    return numbers, np.array(list(places))[:, :-1]
