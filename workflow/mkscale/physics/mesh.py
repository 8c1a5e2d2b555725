"""The nodes of a batch of structures: the grid's corners, and further ones at joints.

A *joint* is a corner whose voxels are not all connected through the faces around it. Its largest
cluster keeps the grid's node. Each other gets an *opening*: unknowns that are added to that node's.
The solvers' stencils skip the few voxels that have one, and take them from a list.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import scipy  # It loads `ndimage` on first use, which most jobs never make.

from mkscale.compute.arrays import Array, placed_like, to_host
from mkscale.physics.element import Element, Signs, are_strong

_DAMPING = 0.25  # of Jacobi's term. More would widen the spectrum at its upper end.
# A node's term follows its voxels' mean share of the greatest strength, between these limits.
_FAINT, _FIRM = 1e-15, 0.25


class Mesh:
    """The `phases` on the grid of nodes, each being that of the voxel which begins there.

    With held faces, a void fills the last layer, so that a periodic stencil joins no two faces.
    """

    def __init__(self, structures: Array, element: Element) -> None:
        self.element, self.phases, self.joints = element, structures, list[Joints]()
        self.nodes = element.nodes(structures.shape[1:])
        self.tail = 0  # how many unknowns of openings follow the grid's in a vector
        if element.is_periodic and not element.has_joints:
            return
        shape, kind = (structures.shape[0], *self.nodes), np.min_scalar_type(element.table.shape[1])
        phases = np.full(shape, element.void, kind)
        voxels = phases[tuple(map(slice, structures.shape))]
        voxels[:] = to_host(structures)
        if element.has_thin_phases:
            voxels[_are_thin(voxels, element)] += len(element.strengths) // 2
        if element.has_joints:
            self._firmness = (element.strengths / element.strengths.max()).astype("f4")[phases]
            for axis in range(1, phases.ndim):
                self._firmness = (self._firmness + np.roll(self._firmness, 1, axis)) / 2
            self.joints = [Joints(one, element) for one in phases]
            for one, joints in zip(phases, self.joints, strict=True):
                one.flat[joints.voxels] = element.void
        if any(len(joints.voxels) for joints in self.joints):
            # A GPU compiles for each length, so there are few.
            most = 2 ** max(len(joints.places) for joints in self.joints).bit_length()
            self.tail = most * element.material.components
        self.phases = placed_like(phases, structures)

    def fill_jacobi(self, signs: Signs, on_grid: np.ndarray, *openings: np.ndarray) -> None:
        """Write the parts of a diagonal term for the preconditioner, if the element has joints.

        A uniform material knows nothing of the openings, and yields too little at soft nodes.
        """
        element, firmness = self.element, self._firmness
        diagonal = 2**element.dims * sum(scale**2 for _, scale in element.modes)
        scale = _DAMPING * (1 - element.material.coupling) / diagonal
        is_held = np.reshape(signs or [0] * on_grid.shape[1] * element.dims, (-1, element.dims)) < 0
        on_grid[:, 0] = scale * (firmness > 0) * (1 / firmness.clip(_FAINT, _FIRM) - 1 / _FIRM)
        on_grid[:, 1:] = on_grid[:, :1]
        for component, axis in np.argwhere(is_held):
            np.moveaxis(on_grid[:, component], 1 + axis, 0)[[0, -1]] = 0
        if not openings:
            return
        for own, joints in zip(*openings, self.joints, strict=True):
            is_free = ~((joints.places % np.subtract(self.nodes, 1).clip(1) == 0) @ is_held.T)
            terms = scale * is_free / joints.firmness.clip(_FAINT)[:, None]
            own.reshape(-1, len(is_held))[1 : 1 + len(terms)] = terms


class Joints:
    """One structure's openings, and the `voxels` that have any. Opening 0 stands for none."""

    def __init__(self, phases: np.ndarray, element: Element) -> None:
        self._element, self._nodes = element, phases.shape
        corners = np.array(list(np.ndindex((2,) * phases.ndim)))
        joints, clusters = _clusters(phases, element)
        # The voxel that lies at -c from a node has that node as its corner c.
        rows, own_corners = np.nonzero(clusters > 0)
        keys = rows * len(corners) + clusters[rows, own_corners]
        _, first, numbers, _ = np.unique_all(keys)
        places = np.stack(np.unravel_index(joints, phases.shape), axis=1)[rows]
        owners = np.ravel_multi_index((places - corners[own_corners]).T, phases.shape, "wrap")
        self.voxels, listed = np.unique_inverse(owners)
        self.phases, self.places, self._corners = phases.flat[self.voxels], places[first], corners
        self.openings = np.zeros((len(self.voxels), len(corners)), np.intp)  # by voxel and corner
        self.openings[listed, own_corners] = numbers + 1
        shares = element.strengths / element.strengths.max() / len(corners)
        self.firmness = np.bincount(numbers, shares[phases.flat[owners]])

    def unknowns(self, strides: Sequence[int]) -> np.ndarray:
        """Return where a vector holds each voxel's unknowns, shaped (voxel, unknown, 2).

        The two are the node's and the opening's. `strides` are between components, and then along
        each axis. The openings follow the last component.
        """
        count = self._element.material.components
        starts = np.unravel_index(self.voxels, self._nodes)
        along = zip(starts, self._corners.T, self._nodes, strides[1:], strict=True)
        nodes = sum((start[:, None] + up) % size * stride for start, up, size, stride in along)
        both = np.stack([nodes, count * (strides[0] + self.openings)], axis=-1)
        offsets = np.arange(count)[:, None, None] * [strides[0], 1]
        return (both[:, None] + offsets).reshape(len(both), count * len(self._corners), 2)


def _are_thin(voxels: np.ndarray, element: Element) -> np.ndarray:
    """Return which voxels of a batch lie between two pores."""
    is_pore, are_thin = ~are_strong(element.strengths)[voxels], np.zeros(voxels.shape, bool)
    for axis, size in enumerate(voxels.shape[1:], 1):
        mode: Any = "wrap" if element.is_periodic else "clip"
        before, after = (is_pore.take(np.arange(size) + n, axis, mode=mode) for n in (-1, 1))
        are_thin |= before & after
    return are_thin & ~is_pore


def _clusters(phases: np.ndarray, element: Element) -> tuple[np.ndarray, np.ndarray]:
    """Return the joints' flat indices, and the cluster of each voxel around them.

    The largest cluster is 0, and a void is -1. Where strong voxels meet only across weak ones,
    the weak ones are a cluster of their own.
    """
    strengths, table = element.strengths, _clusters_of_patterns(phases.ndim)
    is_split = table.max(axis=1) > 0
    solid = _patterns((strengths > 0)[phases])
    if are_strong(strengths[strengths > 0]).all():
        joints = np.flatnonzero(is_split.take(solid))
        return joints, table[solid[joints]]
    strong = _patterns(are_strong(strengths)[phases])
    joints = np.flatnonzero(is_split.take(solid) | is_split.take(strong))
    solid, strong = solid[joints], strong[joints]
    are_apart = is_split[strong, None] & (table[strong] >= 0)
    # At most half as many clusters as voxels meet at a corner, so the numbers do not collide.
    offsets = np.where(is_split[strong, None], table.shape[1] // 2, 0)
    shifted = np.where(table[solid] < 0, -1, table[solid] + offsets)
    return joints, np.where(are_apart, table[strong], shifted)


def _patterns(mask: np.ndarray) -> np.ndarray:
    """Return a byte for each node, whose bit c is the mask at the voxel of which it is corner c."""
    patterns = mask.view(np.uint8)
    for count, axis in enumerate(reversed(range(mask.ndim))):
        patterns = patterns + np.roll(patterns, 1, axis) * np.uint8(2**2**count)
    return patterns.ravel()


@cache
def _clusters_of_patterns(dims: int) -> np.ndarray:
    """Return for each pattern and bit the cluster, by size from 0, or -1 if that bit is unset."""
    shape, table = (2,) * dims, []
    for pattern in range(2 ** math.prod(shape)):
        bits = pattern >> np.arange(2**dims) & 1
        labels = scipy.ndimage.label(bits.reshape(shape))[0].ravel()
        ranks = np.argsort(np.argsort(-np.bincount(labels)[1:], kind="stable"))
        table.append(np.append(-1, ranks)[labels])
    return np.array(table, np.int8)
