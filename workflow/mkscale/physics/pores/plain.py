"""Finite volumes on the whole grid, for any library of the array API standard.

It solves a batch on a GPU, and is the reference for `tuned.py`. `pores` are shaped (sample, *grid).
The end faces are those of the grid's first axis, and `sides` are a voxel's.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mkscale.compute.arrays import Array, placed_like
from mkscale.compute.backend import Pointwise, namespace_of, rolled, sums
from mkscale.errors import ConvergenceError
from mkscale.physics.minimize import Descent, PlainSearch, minimize_energies

Fields = Sequence[Array]


class Solution(NamedTuple):
    dissipations: list[float | ConvergenceError]
    potentials: Callable[[], Array]


def solve(
    pores: Array,
    sides: Sequence[float],
    *,
    tol: float,
    max_iter: int,
    progress: Sequence[Callable[[float], object]],
) -> Solution:
    """Each sample's least dissipation, to `tol`. Every pore must reach an end face."""
    xp, length = namespace_of(pores), pores.shape[1]
    ones = xp.astype(pores, xp.float64)[:, None, ...]
    layers = np.arange(length).reshape(-1, *[1] * (pores.ndim - 2))
    # Each voxel conducts to the next along each axis, and an end face is half as far away.
    links = xp.concat([_links(ones, axis) / side**2 for axis, side in enumerate(sides)], axis=1)
    near, far = (
        ones * placed_like((layers == n) * 2 / sides[0] ** 2, ones) for n in (0, length - 1)
    )
    ends = near + far
    diagonal = _diagonal(ends, links)
    compliance = ones / xp.where(ones > 0, diagonal, 1.0)
    ramp = ones * placed_like((layers + 0.5) / length, ones)
    search = PlainSearch(
        lambda potential: _outflow(potential, links, ends),
        lambda residual: residual * compliance,
        far - _outflow(ramp, links, ends),
    )
    # No pore is further from an end than a chain of all pores, joined by the weakest faces.
    lowest = 1 / (sums(ones) * max(sides) ** 2 * sums(diagonal))
    starts = zip(sums(_dissipation(ramp, links, near, far)), lowest, progress, strict=True)
    descents = [
        Descent(energy=energy, lowest_eigenvalue=own, tol=tol, max_iter=max_iter, progress=report)
        for energy, own, report in starts
    ]
    minimize_energies(search, descents)
    potential = ramp + search.solution
    found = zip(descents, sums(_dissipation(potential, links, near, far)), strict=True)
    return Solution([one.failure or value for one, value in found], lambda: potential[:, 0, ...])


def _links(ones: Array, axis: int) -> Array:
    """1 where a pore is followed by another along that axis of the grid."""
    size = ones.shape[2 + axis]
    inner = (np.arange(size) < size - 1).astype(float).reshape(-1, *[1] * (ones.ndim - 3 - axis))
    return ones * rolled(ones, -1, axis + 2 - ones.ndim) * placed_like(inner, ones)


@Pointwise
def _diagonal(ends: Fields, links: Fields) -> Fields:
    along = enumerate(links, -len(links))
    return [sum((link + rolled(link, 1, axis) for axis, link in along), ends[0])]


@Pointwise
def _outflow(potential: Fields, links: Fields, ends: Fields) -> Fields:
    total = ends[0] * potential[0]
    for axis, link in enumerate(links, -len(links)):
        flow = link * (potential[0] - rolled(potential[0], -1, axis))
        total = total + flow - rolled(flow, 1, axis)
    return [total]


@Pointwise
def _dissipation(potential: Fields, links: Fields, near: Fields, far: Fields) -> Fields:
    own = potential[0]
    total = near[0] * own * own + far[0] * (own - 1) * (own - 1)
    for axis, link in enumerate(links, -len(links)):
        drop = own - rolled(own, -1, axis)
        total = total + link * drop * drop
    return [total]


def centre_slope(pores: np.ndarray, potential: np.ndarray, axis: int, side: float) -> np.ndarray:
    """One sample's slope along `axis` at the voxels' centres, in the type of `potential`."""
    pores, potential = (np.moveaxis(values, axis, 0) for values in (pores, potential))
    faces = np.zeros((len(pores) + 1, *pores.shape[1:]), potential.dtype)
    faces[1:-1] = np.diff(potential, axis=0) * (pores[1:] & pores[:-1])
    if axis == 0:
        faces[0], faces[-1] = 2 * potential[0] * pores[0], 2 * (1 - potential[-1]) * pores[-1]
    return np.moveaxis((faces[1:] + faces[:-1]) / (2 * side), 0, axis)
