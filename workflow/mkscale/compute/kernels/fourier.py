"""The 3-D Fourier transform of masks, with a sample in each lane of the processor's vectors.

Every step is then the same for all lanes, so no size is awkward. Along each axis, a real line
becomes the real parts of its spectrum, followed by the imaginary parts. That leaves eight real
parts of each frequency, which are put together only at the end.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from mkscale.compute.kernels.compiler import LANES, Code, Memory, Value, compiled, remembered
from mkscale.compute.kernels.spectra import Complex, half_spectrum
from mkscale.compute.kernels.vectors import aligned, transposed

Grid = tuple[int, ...]

_PARTS = list(itertools.product((0, 1), repeat=3))  # whether it is the imaginary one, on each axis


def transform(masks: np.ndarray, *, squared: bool) -> np.ndarray:
    """`rfftn` of each mask, or its power. The last axis needs 14 voxels or more."""
    count, grid = len(masks), masks.shape[1:]
    h0, h1, h2 = (size // 2 + 1 for size in grid)
    assert h2 >= LANES
    if count % LANES:
        masks = np.concatenate([masks, np.zeros((-count % LANES, *grid), bool)])
    result = np.empty((len(masks), *grid[:2], h2), np.float32 if squared else np.complex64)
    volume = aligned((2 * h1, grid[0], 2 * h2, LANES), np.float32)
    planes = aligned((8, max(h0, h1), h2, LANES), np.float32)
    for start in range(0, count, LANES):
        ours, out = np.ascontiguousarray(masks[start : start + LANES]), result[start:]
        _kernel(grid, squared)(ours, volume, planes, out.view(np.float32))
    return result[:count]


@remembered
def _kernel(grid: Grid, squared: bool) -> Callable[..., None]:
    return compiled(partial(_write, grid, squared), np.bool_, np.float32, np.float32, np.float32)


def _write(
    grid: Grid,
    squared: bool,
    code: Code,
    masks: Memory,
    volume: Memory,
    planes: Memory,
    out: Memory,
) -> None:
    """`volume` is written once and read once. All else happens a plane at a time."""
    n0, n1, n2 = grid
    h1, h2 = n1 // 2 + 1, n2 // 2 + 1
    row = 2 * h2 * LANES

    def line(start: Memory, count: int) -> list[Value]:
        return [(start + index * row).load() for index in range(count)]

    for i0 in code.range(n0):
        for i1 in code.range(n1):
            (volume + (i1 * n0 + i0) * row).prefetch(row)  # for the loop below
            voxels = _voxels(masks + (i0 * n1 + i1) * n2, grid)
            _store_spectrum(voxels, planes + i1 * row, LANES)
        for j2 in code.range(row, LANES):
            _store_spectrum(line(planes + j2, n1), volume + i0 * row + j2, n0 * row)
    for k1 in code.range(h1):
        for part1 in code.range(2):
            for j2 in code.range(row, LANES):
                slab = part1 * h1 + k1
                following = slab + h1 - part1 * (2 * h1 - 1)
                (volume + (following * row + j2) * n0).prefetch(n0 * LANES)
                values = line(volume + slab * (n0 * row) + j2, n0)
                _store_spectrum(values, planes + part1 * row + j2, 2 * row)
        _put_together(code, grid, squared, planes, k1, out)


def _voxels(start: Memory, grid: Grid) -> list[Value]:
    """One row of every mask, as a vector for each voxel."""
    voxels: list[Value] = []
    for first in range(0, grid[2], LANES):
        first = min(first, grid[2] - LANES)
        rows = [(start + sample * math.prod(grid) + first).load() for sample in range(LANES)]
        voxels[first:] = transposed(rows)
    return voxels


def _store_spectrum(values: Sequence[Value], start: Memory, stride: int) -> None:
    for frequency, parts in enumerate(spectrum := half_spectrum(values)):
        for imaginary, part in enumerate(parts):
            (start + (imaginary * len(spectrum) + frequency) * stride).store(part)


def _put_together(
    code: Code, grid: Grid, squared: bool, planes: Memory, k1: Value, out: Memory
) -> None:
    """The eight parts give the spectrum at both signs of the frequencies along axes 0 and 1."""
    n0, n1, h0, h2 = grid[0], grid[1], grid[0] // 2 + 1, grid[2] // 2 + 1
    offsets = [((a * h0 * 2 + b) * 2 + c) * h2 for a, b, c in _PARTS]
    floats = 1 if squared else 2
    for k0 in code.range(h0):
        for k2 in code.blocks(h2, LANES // floats):
            start = planes + (k0 * (4 * h2) + k2) * LANES
            found: dict[tuple[int, ...], list[Value]] = {}
            for step in range(LANES // floats):
                parts = [(start + (offset + step) * LANES).load() for offset in offsets]
                for signs in itertools.product((-1, 1), repeat=2):
                    a, b = _complex(parts, *signs)
                    found.setdefault(signs, []).extend([a * a + b * b] if squared else [a, b])
            for (sign0, sign1), values in found.items():
                place = ((k0 * sign0 + n0) % n0 * n1 + (k1 * sign1 + n1) % n1) * h2 + k2
                for sample, value in enumerate(transposed(values)):
                    (out + (place + sample * n0 * n1 * h2) * floats).store(value)


def _complex(parts: list[Value], sign0: int, sign1: int) -> Complex:
    real = imaginary = parts[0] * 0
    for part, (odd0, odd1, odd2) in zip(parts, _PARTS, strict=True):
        factor = (1j * sign0) ** odd0 * (1j * sign1) ** odd1 * 1j**odd2
        real, imaginary = real + part * factor.real, imaginary + part * factor.imag
    return real, imaginary
