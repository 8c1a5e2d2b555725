"""Laying out data for the processor's vectors."""

import math
from collections.abc import Callable

import numpy as np

from mkscale.compute.kernels.compiler import Value

_CACHE_LINE = 64


def aligned(
    shape: tuple[int, ...], dtype: type, make: Callable[..., np.ndarray] = np.zeros
) -> np.ndarray:
    """An array, none of whose vectors straddles two lines of the cache."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = make(size + _CACHE_LINE, np.uint8)
    return room[-room.ctypes.data % _CACHE_LINE :][:size].view(dtype).reshape(shape)


def padded(size: int, lanes: int) -> int:
    """Rounded up to whole vectors."""
    return size + -size % lanes


def transposed(rows: list[Value]) -> list[Value]:
    """As many vectors as they have lanes, by swapping the corners of ever smaller squares."""
    count = len(rows)
    bit = count // 2
    while bit:
        upper = [count + (lane ^ bit) if lane & bit else lane for lane in range(count)]
        lower = [count + lane if lane & bit else lane ^ bit for lane in range(count)]
        rows = [
            rows[n & ~bit].lanes(lower if n & bit else upper, rows[n | bit]) for n in range(count)
        ]
        bit //= 2
    return rows


def dot(one: list[Value], other: list[Value]) -> Value:
    first, *rest = (a * b for a, b in zip(one, other, strict=True))
    return sum(rest, first)
