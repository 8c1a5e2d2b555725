"""Arithmetic on the fields of a batch of samples, in any library of the array API standard.

An array of fields is shaped (sample, field, *grid). With CuPy, each step is one fused kernel.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mkscale.compute.arrays import Array, is_cupy, to_host
from mkscale.compute.base import namespace_of


class Pointwise:
    """A function from lists of fields to a list of fields, applied to arrays of them.

    It may add, subtract and multiply, divide by a number, and call `rolled`. The first array
    gives the result its samples, grid and type. Another may have one sample, or one voxel.
    """

    def __init__(self, function: Callable[..., Sequence[Array]]) -> None:
        self._function = function
        self._kernels: dict[Any, Any] = {}

    def __call__(self, *arrays: Array) -> Array:
        xp, (samples, _, *grid) = namespace_of(first := arrays[0]), arrays[0].shape
        if not is_cupy(first):
            return xp.stack(self._function(*(xp.unstack(one, axis=1) for one in arrays)), axis=1)
        from mkscale.compute.cuda.fusion import traced

        # One kernel serves every batch of several samples.
        kinds = tuple(((min(one.shape[0], 2), *one.shape[1:]), _type_of(one)) for one in arrays)
        if kinds not in self._kernels:
            self._kernels[kinds] = traced(self._function, kinds)
        kernel, count = self._kernels[kinds]
        result = xp.empty((samples, count, *grid), dtype=first.dtype, device=first.device)
        kernel(samples, math.prod(grid), *arrays, result)
        return result


def rolled(field: Array, shift: int, axis: int) -> Array:
    """The `axis` must count from the end, since a field may have any axes before its grid."""
    if hasattr(field, "rolled"):
        return field.rolled(shift, axis)
    return namespace_of(field).roll(field, shift, axis=axis)


def dots(one: Array, other: Array) -> list[float]:
    """For each sample. It avoids BLAS, whose threads would fight with Dask's."""
    xp, samples = namespace_of(one), one.shape[0]
    if xp is np:  # This makes no array of the products.
        parts = np.einsum("...i,...i", one, other)
    elif is_cupy(one) and one.dtype == other.dtype:
        from mkscale.compute.cuda import kernels, launch

        width = math.prod(one.shape[1:])
        parts = xp.empty((samples, launch.parts_of(width)), dtype=xp.float64, device=one.device)
        dot = kernels.DOT if one.dtype == xp.float32 else kernels.DOUBLE_DOT
        dot(*parts.shape, one, other, width, parts)
    else:
        parts = one * other
    return sums(parts).tolist()


def sums(values: Array, kept_axes: int = 1) -> np.ndarray:
    """Over all but the first axes, in float64 and on the host."""
    xp, axes = namespace_of(values), tuple(range(kept_axes, values.ndim))
    return to_host(xp.sum(values, axis=axes, dtype=xp.float64))


def as_fields(numbers: Sequence[Sequence[float]], like: Array) -> Array:
    """A row of numbers for each sample, or one for all, as fields of one voxel."""
    xp = namespace_of(like)
    values = xp.asarray(np.asarray(numbers, _type_of(like)), device=like.device)
    return xp.reshape(values, (*values.shape, *[1] * (like.ndim - 2)))


def _type_of(values: Array) -> str:
    return str(values.dtype).rpartition(".")[2]
