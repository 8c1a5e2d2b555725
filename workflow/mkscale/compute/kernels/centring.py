"""Storing long float32 rows less an offset, and taking their sums on the way."""

from collections.abc import Iterator

import numpy as np

from mkscale.compute.kernels.compiler import (
    LANES,
    Code,
    Kernel,
    Memory,
    Value,
    compiled,
    remembered,
)
from mkscale.compute.kernels.thin import strips_of

_SUMS_ACROSS = 2  # Each vector has sums of its own, so that no addition waits for the one before.
_STEP = _SUMS_ACROSS * LANES


def centre(rows: np.ndarray, offset: np.ndarray, out: np.ndarray, total: np.ndarray) -> np.ndarray:
    """As `Device.centre`."""
    count, width = rows.shape
    assert out.shape == (max(1, count), *offset.shape) == (count, *total.shape) == rows.shape
    strips, strip = strips_of(width, _STEP)
    lanes, sums = np.zeros((count, 2, LANES)), np.zeros(strip, np.float32)
    _kernel(width)(np.ascontiguousarray(rows), offset, out, total, lanes, sums, count)
    rest = np.s_[..., strips * strip :]
    out[rest] = rows[rest] - offset[rest]
    total[rest] += out[rest].sum(axis=0)
    ends = np.stack([rows[rest], out[rest]], axis=1)
    return lanes.sum(axis=-1) + np.vecdot(ends, ends)


@remembered
def _kernel(width: int) -> Kernel:
    strips, strip = strips_of(width, _STEP)

    def write(
        code: Code,
        rows: Memory,
        offset: Memory,
        out: Memory,
        total: Memory,
        lanes: Memory,
        sums: Memory,
        count: Value,
    ) -> None:
        def squares(column: Value) -> Iterator[Value]:
            for place in (column + step for step in range(0, _STEP, LANES)):
                value = (rows + row * width + start + place).load()
                centred = value - (offset + start + place).load()
                (out + row * width + start + place).store(centred)
                (sums + place).add(centred)
                yield from (value * value, centred * centred)

        for start in code.range(strips * strip, strip):
            for row in code.range(count):
                for index, found in enumerate(code.sums(strip, squares, _STEP)):
                    (lanes + (row * 2 + index % 2) * LANES).add(found)
            for column in code.range(strip, LANES):
                (total + start + column).add((sums + column).load())
                (sums + column).clear()

    return compiled(write, *[np.float32] * 3, np.float64, np.float64, np.float32, int)
