"""The Fourier transform of masks, with a sample in each lane of the processor's vectors.

Every step is then the same for all lanes, so no size is awkward. Each axis gets a Hartley
transform, which is real. A frequency is put together at the end, from the values at its eight
mirror images.
"""

import itertools
import math
from functools import partial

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
from mkscale.compute.kernels.hartley import hartley, is_split
from mkscale.compute.kernels.vectors import aligned, transposed

Grid = tuple[int, ...]
Signs = tuple[int, ...]

_LONGEST_BY_MATRIX = 256  # SciPy is as quick on a longer axis that has no small factors.
_ROWS = 4


def suits(grid: Grid) -> bool:
    fills_vector = grid[-1] // 2 + 1 >= LANES
    return fills_vector and all(n <= _LONGEST_BY_MATRIX or is_split(n) for n in grid)


def transform(masks: np.ndarray, *, squared: bool) -> np.ndarray:
    """`rfftn` of each mask, or its power, on a 2-D or 3-D grid that `suits`."""
    count, grid = len(masks), masks.shape[1:]
    assert suits(grid)
    if count % LANES:
        masks = np.concatenate([masks, np.zeros((-count % LANES, *grid), bool)])
    shape = (len(masks), *grid[:-1], grid[-1] // 2 + 1)
    result = np.empty(shape, np.float32 if squared else np.complex64)
    n0, n1, n2 = sizes = grid if len(grid) == 3 else (grid[0], 1, grid[1])
    lines = [hartley(size, LANES) for size in sizes]
    volume = aligned((n1 * n0 * _row(n2),), np.float32, np.empty)
    scratch = aligned((max(line.scratch_size for line in lines),), np.float32)
    kernel, tables = _kernel(sizes, squared), [line.table for line in lines]
    for start in range(0, count, LANES):
        ours, out = np.ascontiguousarray(masks[start : start + LANES]), result[start:]
        kernel(ours, volume, out.view(np.float32), scratch, *tables)
    return result[:count]


def _row(size: int) -> int:
    """An odd count of vectors keeps the rows from competing for the same places in the cache."""
    return (size | 1) * LANES


@remembered
def _kernel(grid: Grid, squared: bool) -> Kernel:
    return compiled(partial(_write, grid, squared), np.bool_, *[np.float32] * 6)


def _write(
    grid: Grid,
    squared: bool,
    code: Code,
    masks: Memory,
    volume: Memory,
    out: Memory,
    scratch: Memory,
    *tables: Memory,
) -> None:
    """`volume` has axis 1 first. It is written once and read once, a plane at a time."""
    n0, n1, n2 = grid
    row, slab = _row(n2), n0 * _row(n2)

    def along(axis: int, start: Memory, *layout: int | Value) -> None:
        if grid[axis] > 1:
            line = hartley(grid[axis], LANES)
            code.call(line.kernel, start, tables[axis], scratch, *layout)

    # In 2-D a plane is a single row, and the lines' kernel is quicker on a few.
    count, stride = (n1, slab) if n1 > 1 else (min(n0, _ROWS), row)
    for i0 in code.blocks(n0, 1 if n1 > 1 else count):
        plane = volume + i0 * row
        for line in code.range(count):
            (plane + (line + 1) * stride).prefetch(row)
            _spread(code, masks + (i0 * n1 + line) * n2, grid, plane + line * stride)
        along(2, plane, LANES, stride, 1, 0, count)
        along(1, plane, slab, 0, n2, 0, n2)
    for k1 in code.range(n1 // 2 + 1):
        opposite = _signed(k1, -1, n1)
        # Frequency 0 is its own opposite, as is an even axis's highest.
        for second in code.range((opposite - k1).at_most(1) + 1):
            along(0, volume + (k1 + (opposite - k1) * second) * slab, row, 0, n2, 0, n2)
        _put_together(code, grid, squared, volume, k1, out)


def _spread(code: Code, start: Memory, grid: Grid, row: Memory) -> None:
    """One row of every mask, as a vector for each voxel."""
    for first in code.blocks(grid[2], LANES):
        rows = [(start + first + sample * math.prod(grid)).load() for sample in range(LANES)]
        for step, voxel in enumerate(transposed(rows)):
            (row + (first + step) * LANES).store(voxel)


def _put_together(
    code: Code, grid: Grid, squared: bool, volume: Memory, k1: Value, out: Memory
) -> None:
    """The spectrum at both signs of the frequencies along axes 0 and 1."""
    n0, n1, n2 = grid
    h2, floats, row = n2 // 2 + 1, 1 if squared else 2, _row(n2)
    quadrants = list(itertools.product((1, -1), (1, -1) if n1 > 1 else (1,)))
    for k0 in code.range(n0 // 2 + 1):
        places = {(a, b): (_signed(k0, a, n0), _signed(k1, b, n1)) for a, b in quadrants}
        rows = {signs: volume + (i1 * n0 + i0) * row for signs, (i0, i1) in places.items()}
        for (_, sign), start in rows.items() if n1 > 1 else ():
            (start + sign * n0 * row).prefetch(row)  # It is of the next frequency along axis 1.
        for k2 in code.blocks(h2, LANES // floats):
            found: dict[Signs, list[Value]] = {signs: [] for signs in quadrants}
            for step in range(LANES // floats):
                ends = {1: k2 + step, -1: k2 * -1 + (n2 - step) if step else _signed(k2, -1, n2)}
                waves = _whole_waves(
                    {
                        (*signs, sign): (start + i2 * LANES).load()
                        for (signs, start), (sign, i2) in itertools.product(
                            rows.items(), ends.items()
                        )
                    }
                )
                for a, b in quadrants:
                    own, other = waves[a, b, 1], waves[-a, -b if n1 > 1 else b, -1]
                    parts = [own * own + other * other] if squared else [own + other, other - own]
                    found[a, b] += [part * 0.5 for part in parts]
            for signs, (i0, i1) in places.items():
                start = out + ((i0 * n1 + i1) * h2 + k2) * floats
                for sample, value in enumerate(transposed(found[signs])):
                    (start + sample * n0 * n1 * h2 * floats).store(value)


def _whole_waves(mirrored: dict[Signs, Value]) -> dict[Signs, Value]:
    """From products of cas(k x) along each axis to cas of their sum, where cas is cos + sin."""

    def half_sum(parity: int) -> Value:
        first, *rest = (value for signs, value in mirrored.items() if math.prod(signs) == parity)
        return sum(rest, first) * 0.5

    if len(mirrored) == 4:  # Axis 1 has a single voxel.
        half = half_sum(1) + half_sum(-1)
        return {(a, b, c): half - mirrored[-a, b, -c] for a, b, c in mirrored}
    halves = {parity: half_sum(parity) for parity in (1, -1)}
    return {(a, b, c): halves[-a * b * c] - mirrored[-a, -b, -c] for a, b, c in mirrored}


def _signed(frequency: Value, sign: int, size: int) -> Value:
    return frequency if sign > 0 else (frequency * -1 + size) % size
