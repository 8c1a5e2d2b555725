"""The Hartley transform of many lines in place, with a line in each lane.

It projects on cos + sin. So it is real, keeps the layout of its input, and is its own inverse
but for a factor of the line's length.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from mkscale.compute.kernels.compiler import Code, Memory, Value, compiled, remembered
from mkscale.compute.kernels.spectra import half_spectrum

LONGEST = 512  # Beyond this, the matrix product is far slower than a library's FFT.
_LONGEST_UNROLLED = 256  # It takes about a second to compile.
_SMALL_PRIMES = 2 * 3 * 5 * 7 * 11 * 13 * 17
_FREQUENCIES, _VECTORS = 3, 2  # With cosines and sines, that many sums fit the registers.


@dataclass(frozen=True, eq=False)
class Hartley:
    """Its kernel takes (values, matrix, scratch, stride, slab, across, start, stop).

    A line's points lie `stride` apart. `across` vectors of lines lie side by side, and then come
    as many again, `slab` further on. Those vectors from `start` to `stop` are transformed.
    """

    kernel: Callable[..., None]
    matrix: np.ndarray
    scratch_size: int


@remembered
def hartley(size: int, lanes: int) -> Hartley:
    is_unrolled = size <= _LONGEST_UNROLLED and pow(_SMALL_PRIMES, size, size) == 0

    def write(
        code: Code,
        values: Memory,
        matrix: Memory,
        scratch: Memory,
        stride: Value,
        slab: Value,
        across: Value,
        start: Value,
        stop: Value,
    ) -> None:
        def line(index: Value) -> Memory:
            return values + index // across * slab + index % across * lanes

        if is_unrolled:
            for index in code.between(start, stop):
                _by_fft(size, line(index), stride)
        else:
            for index in code.between(start, stop, _VECTORS):
                lines = [line((index + n).at_most(stop - 1)) for n in range(_VECTORS)]
                _by_matrix(code, size, lines, stride, matrix, scratch)

    kernel = compiled(write, *[np.float32] * 3, *[int] * 5, lanes=lanes)
    return Hartley(kernel, _matrix(size), (size + 2) * _VECTORS * lanes)


def _by_fft(size: int, line: Memory, stride: Value) -> None:
    spectrum = half_spectrum([(line + stride * n).load() for n in range(size)])
    for frequency, (real, imaginary) in enumerate(spectrum):
        (line + stride * frequency).store(real - imaginary)
        if 0 < frequency < size - frequency:
            (line + stride * (size - frequency)).store(real + imaginary)


def _by_matrix(
    code: Code, size: int, lines: list[Memory], stride: Value, matrix: Memory, folded: Memory
) -> None:
    """Cosines see only a line's even part and sines only its odd part, which halves the work."""
    half, lanes = size // 2 + 1, folded.width

    def mirrored(line: Memory, point: Value) -> tuple[Memory, Memory]:
        return line + point * stride, line + (point * -1 + size) % size * stride

    def part(point: Value, odd: int, vector: int) -> Memory:
        return folded + (point * 2 + odd) * (_VECTORS * lanes) + vector * lanes

    def terms(weights: Memory, point: Value) -> Iterator[Value]:
        for odd in (0, 1):
            values = [part(point, odd, vector).load() for vector in range(_VECTORS)]
            for n in range(_FREQUENCIES):
                weight = (weights + (point * 2 + odd) * _FREQUENCIES + n).repeated()
                yield from (weight * value for value in values)

    for point in code.range(half):
        for vector, line in enumerate(lines):
            ahead, behind = (place.load() for place in mirrored(line, point))
            part(point, 0, vector).store(ahead + behind)
            part(point, 1, vector).store(ahead - behind)
    for first in code.range(half, _FREQUENCIES):
        sums = code.sums(half, partial(terms, matrix + first * (2 * half)))
        cosines, sines = sums[: len(sums) // 2], sums[len(sums) // 2 :]
        for (n, line), a, b in zip(
            product(range(_FREQUENCIES), lines), cosines, sines, strict=True
        ):
            positive, negative = mirrored(line, (first + n).at_most(half - 1))
            positive.store(a + b)
            negative.store(a - b)


def _matrix(size: int) -> np.ndarray:
    """In the order of its use: (group of frequencies, point, cosine or sine, frequency)."""
    points = np.arange(size // 2 + 1)
    frequencies = np.minimum(points[::_FREQUENCIES, None] + range(_FREQUENCIES), points[-1])
    angles = 2 * np.pi / size * frequencies[:, None] * points[:, None]
    # Folding doubles a point that is its own mirror image.
    shares = np.where(2 * points % size, 1, 0.5)[:, None]
    return np.stack([np.cos(angles) * shares, np.sin(angles)], axis=2).astype(np.float32)
