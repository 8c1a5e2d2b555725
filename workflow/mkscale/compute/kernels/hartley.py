"""The Hartley transform of many lines in place, with a line in each lane.

It projects on cos + sin. So it is real, keeps the layout of its input, and is its own inverse
but for a factor of the line's length.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from mkscale.compute.kernels.compiler import Code, Kernel, Memory, Value, compiled, remembered
from mkscale.compute.kernels.spectra import half_spectrum

_LONGEST_UNROLLED = 48  # A line is split in two factors of at most this.
_LARGEST_PRIME = 23  # With few parts, a longer factor is quicker as a matrix product.
_LONGEST_LINE = 512  # Beyond this, a library's FFT is far quicker.
_FREQUENCIES, _VECTORS = 3, 2  # With cosines and sines, that many sums fit the registers.


@dataclass(frozen=True, eq=False)
class Hartley:
    """Its kernel takes (values, table, scratch, stride, slab, across, start, stop).

    A line's points lie `stride` apart. `across` vectors of lines lie side by side, and then come
    as many again, `slab` further on. Those vectors from `start` to `stop` are transformed.
    """

    kernel: Kernel
    table: np.ndarray  # of twiddle factors, or the matrix
    scratch_size: int


def suits_line(size: int) -> bool:
    return size <= _LONGEST_LINE or is_split(size)


def is_split(size: int) -> bool:
    """If not, a line costs in proportion to the square of its size."""
    return _parts(size) is not None


@remembered
def hartley(size: int, lanes: int) -> Hartley:
    parts = _parts(size)

    def write(
        code: Code,
        values: Memory,
        table: Memory,
        scratch: Memory,
        stride: Value,
        slab: Value,
        across: Value,
        start: Value,
        stop: Value,
    ) -> None:
        def line(index: Value) -> Memory:
            return values + index // across * slab + index % across * lanes

        if parts:
            for index in code.between(start, stop):
                _by_fft(code, size, parts, line(index), stride, table, scratch)
        else:
            for index in code.between(start, stop, _VECTORS):
                lines = [line((index + n).at_most(stop - 1)) for n in range(_VECTORS)]
                _by_matrix(code, size, lines, stride, table, scratch)

    kernel = compiled(write, *[np.float32] * 3, *[int] * 5, lanes=lanes)
    table = _twiddles(size, parts) if parts else _matrix(size)
    return Hartley(kernel, table.astype(np.float32), (size + 2) * _VECTORS * lanes)


def _parts(size: int) -> int | None:
    """Into how many shorter lines an FFT splits a line, if one pays."""
    parts = max(n for n in range(1, math.isqrt(size) + 1) if size % n == 0)
    return parts if size // parts <= (_LONGEST_UNROLLED if parts > 3 else _LARGEST_PRIME) else None


def _by_fft(
    code: Code, size: int, parts: int, line: Memory, stride: Value, table: Memory, spectra: Memory
) -> None:
    """By one step of Cooley and Tukey's splitting, so that each half fits the registers."""
    length, lanes = size // parts, spectra.width
    for first in code.range(parts):
        values = [(line + first * stride + stride * (n * parts)).load() for n in range(length)]
        for k, pair in enumerate(half_spectrum(values)):
            for n, value in enumerate(pair):
                (spectra + (first * 2 + (k * 2 * parts + n)) * lanes).store(value)
    for frequency in code.range(length // 2 + 1):
        differences, sums = [], []
        for part in range(parts):
            place = frequency * (2 * parts) + 2 * part
            real, imaginary = ((spectra + (place + n) * lanes).load() for n in (0, 1))
            a, b = ((table + place + n).repeated() if part else 1 for n in (0, 1))
            differences.append(real * a - imaginary * b)
            sums.append(real * b + imaginary * a)
        # Together these give a frequency and its opposite.
        halves = half_spectrum(differences), half_spectrum(sums)
        for n in range(parts):
            (u, u_odd), (v, v_odd) = (half[min(n, parts - n)] for half in halves)
            sign, own = 1 if 2 * n <= parts else -1, frequency + n * length
            opposite = own * -1 + size
            (line + own * stride).store(u - v_odd * sign)
            (line + (opposite if n else opposite % size) * stride).store(v + u_odd * sign)


def _twiddles(size: int, parts: int) -> np.ndarray:
    """Shaped (frequency, part, 2). They also turn real and imaginary parts into Hartley's."""
    angles = 2 * np.pi / size * np.outer(range(size // parts // 2 + 1), range(parts))
    return np.stack([np.cos(angles) + np.sin(angles), np.cos(angles) - np.sin(angles)], axis=-1)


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
    return np.stack([np.cos(angles) * shares, np.sin(angles)], axis=2)
