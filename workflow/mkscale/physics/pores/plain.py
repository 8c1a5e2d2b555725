"""Finite volumes on the whole grid, for any library of the array API standard.

It is the reference for `tuned.py`. The end faces are those of axis 0, and `sides` are a voxel's.
"""

from collections.abc import Callable, Sequence

from mkscale.compute.arrays import Array
from mkscale.compute.base import namespace_of
from mkscale.physics.minimize import PlainSearch, dot, minimize_energy


def solve(
    pores: Array,
    sides: Sequence[float],
    *,
    tol: float,
    max_iter: int,
    progress: Callable[[float], object],
) -> tuple[float, Callable[[], Array]]:
    """The least dissipation, to `tol`, and a function that gives its potential.

    Every pore must reach an end face.
    """
    xp = namespace_of(pores)
    ones = xp.astype(pores, xp.float64)
    # A face's weight is the slope across it for a unit difference in potential.
    weights = [_face_weights(ones, axis) / side for axis, side in enumerate(sides)]

    def slopes(potential: Array, far_end: float) -> list[Array]:
        return [_slope(potential, far_end, axis, weight) for axis, weight in enumerate(weights)]

    def outflow(potential: Array, far_end: float = 0) -> Array:
        faces = enumerate(slopes(potential, far_end))
        return -sum(_difference(slope, axis) / sides[axis] for axis, slope in faces) * ones

    def dissipation(potential: Array) -> float:
        along, *across = slopes(potential, 1)
        ends = xp.stack([along[0, ...], along[-1, ...]])  # Each stands for only half a voxel.
        return sum(dot(slope, slope) for slope in (along, *across)) - dot(ends, ends) / 2

    diagonal: Array = sum(2 * _mean(w, axis) / sides[axis] for axis, w in enumerate(weights))
    compliance = ones / xp.where(pores, diagonal, 1.0)
    layers = xp.arange(pores.shape[0], dtype=xp.float64, device=pores.device)
    ramp = ones * xp.reshape((layers + 0.5) / pores.shape[0], (-1, *[1] * (pores.ndim - 1)))
    search = PlainSearch(outflow, lambda residual: residual * compliance, -outflow(ramp, 1))
    # No pore is further from an end than a chain of all pores, joined by the weakest faces.
    resistance = float(xp.sum(ones)) * max(sides) ** 2
    minimize_energy(
        search,
        energy=dissipation(ramp),
        lowest_eigenvalue=1 / (resistance * float(xp.sum(diagonal))),
        tol=tol,
        max_iter=max_iter,
        progress=progress,
    )
    potential = ramp + search.solution
    return dissipation(potential), lambda: potential


def centre_slope(pores: Array, potential: Array, axis: int, side: float) -> Array:
    """The slope along `axis` at the voxels' centres, in the type of `potential`."""
    ones = namespace_of(pores).astype(pores, potential.dtype)
    return _mean(_slope(potential, 1, axis, _face_weights(ones, axis) / side), axis)


def _face_weights(ones: Array, axis: int) -> Array:
    """1 between two pores, 2 at an end face, which is half as far away, and otherwise 0."""
    beyond = 2 if axis == 0 else 0
    lower, upper = _neighbours(_padded(ones, axis, beyond, beyond), axis)
    return lower * upper


def _slope(potential: Array, far_end: float, axis: int, weights: Array) -> Array:
    return weights * _difference(_padded(potential, axis, 0, far_end), axis)


def _padded(values: Array, axis: int, before: float, after: float) -> Array:
    xp = namespace_of(values)
    layer = xp.zeros_like(values[(*[slice(None)] * axis, slice(1), ...)])
    return xp.concat([layer + before, values, layer + after], axis=axis)


def _neighbours(values: Array, axis: int) -> tuple[Array, Array]:
    others = [slice(None)] * axis
    return values[(*others, slice(-1), ...)], values[(*others, slice(1, None), ...)]


def _difference(values: Array, axis: int) -> Array:
    lower, upper = _neighbours(values, axis)
    return upper - lower


def _mean(values: Array, axis: int) -> Array:
    lower, upper = _neighbours(values, axis)
    return (lower + upper) / 2
