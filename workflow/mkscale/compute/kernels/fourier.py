"""Fourier and Hartley transforms, with a line or a sample in each lane of a vector.

Every step is then the same for all lanes, so no size is awkward. Hartley's transform projects on
cos + sin. So it is real, works in place, and is its own inverse but for a factor of the length.
For a line that is mirrored at its ends, it is a cosine transform or a sine transform.
"""

import cmath
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from mkscale.compute.kernels.compiler import (
    LANES,
    Code,
    Kernel,
    Memory,
    Value,
    aligned,
    compiled,
    dot,
    remembered,
    transposed,
)

Complex = tuple[Value, Value]
Grid = tuple[int, ...]
Signs = tuple[int, ...]

_LONGEST_BY_MATRIX = 256  # SciPy is as quick on a longer axis that has no small factors.
_ROWS = 4
_LONGEST_UNROLLED, _LONGEST_MIRRORED = 48, 80  # A period is split in two factors of at most this.
_LARGEST_PRIME = 23  # With few parts, a longer factor is quicker as a matrix product.
_LONGEST_LINE, _LONGEST_MIRRORED_LINE = 512, 2048  # Beyond these, SciPy beats a matrix.
_FREQUENCIES, _VECTORS = 3, 2  # With cosines and sines, that many sums fit the registers.


@dataclass(frozen=True, eq=False)
class Hartley:
    """The Hartley transform of many lines of one length.

    Its kernel takes (values, table, scratch, stride, slab, across, start, stop). A line's points
    lie `stride` apart. `across` vectors of lines lie side by side, and then come as many again,
    `slab` further on. Those vectors from `start` to `stop` are transformed.
    """

    kernel: Kernel
    tables: dict[int, np.ndarray]  # twiddle factors or a matrix, by the sign of the mirror image
    scratch_size: int


def suits_line(size: int, is_mirrored: bool) -> bool:
    longest = _LONGEST_MIRRORED_LINE if is_mirrored else _LONGEST_LINE
    return size <= longest or _parts(_period(size, is_mirrored), is_mirrored) is not None


def _period(size: int, is_mirrored: bool) -> int:
    return 2 * (size - 1) if is_mirrored else size


@remembered
def hartley(size: int, lanes: int, is_mirrored: bool = False) -> Hartley:
    """Compile the transform of periodic lines, or of lines that are mirrored about their ends.

    The latter is 2 Σ x[j] cos(π j k / (size - 1)) with the table for the sign 1, and has the sine
    for -1. Periodic lines have one table, for the sign 0.
    """
    period = _period(size, is_mirrored)
    parts = _parts(period, is_mirrored)
    by_fft = _mirrored_by_fft if is_mirrored else _by_fft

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
                by_fft(code, period, parts, line(index), stride, table, scratch)
        else:
            for index in code.between(start, stop, _VECTORS):
                lines = [line((index + n).at_most(stop - 1)) for n in range(_VECTORS)]
                _by_matrix(code, size, is_mirrored, lines, stride, table, scratch)

    def table(sign: int) -> np.ndarray:
        if not parts:
            return _matrix(size, sign)
        return _mirrored_twiddles(period, parts, sign) if sign else _twiddles(size, parts)

    kernel = compiled(write, *[np.float32] * 3, *[int] * 5, lanes=lanes)
    tables = {sign: table(sign).astype(np.float32) for sign in ((1, -1) if is_mirrored else (0,))}
    return Hartley(kernel, tables, (size + 2) * _VECTORS * lanes)


def _parts(size: int, is_mirrored: bool = False) -> int | None:
    """Return into how many lines an FFT splits one, or None if a matrix product is quicker."""
    parts = max(n for n in range(1, math.isqrt(size) + 1) if size % n == 0)
    longest = _LONGEST_MIRRORED if is_mirrored else _LONGEST_UNROLLED
    return parts if size // parts <= (longest if parts > 3 else _LARGEST_PRIME) else None


def _by_fft(
    code: Code, size: int, parts: int, line: Memory, stride: Value, table: Memory, spectra: Memory
) -> None:
    """Transform a line by one step of Cooley and Tukey's, so that each half fits the registers."""
    length, lanes = size // parts, spectra.width
    for first in code.range(parts):
        values = [(line + first * stride + stride * (n * parts)).load() for n in range(length)]
        for k, pair in enumerate(_half_spectrum(values)):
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
        halves = _half_spectrum(differences), _half_spectrum(sums)
        for n in range(parts):
            (u, u_odd), (v, v_odd) = (half[min(n, parts - n)] for half in halves)
            sign, own = 1 if 2 * n <= parts else -1, frequency + n * length
            opposite = own * -1 + size
            (line + own * stride).store(u - v_odd * sign)
            (line + (opposite if n else opposite % size) * stride).store(v + u_odd * sign)


def _mirrored_by_fft(
    code: Code, period: int, parts: int, line: Memory, stride: Value, table: Memory, spectra: Memory
) -> None:
    """Transform a line with its mirror image. By symmetry, half of `_by_fft`'s work will do."""
    length, lanes, own_parts = period // parts, spectra.width, parts // 2 + 1

    def point(index: Value, is_image: bool) -> Memory:
        return line + (index * -1 + period if is_image else index) * stride

    for first in code.range(own_parts):
        values = [
            point(first + n * parts, 2 * n >= length).load()
            * (table + first + n * parts).repeated()
            for n in range(length)
        ]
        for k, pair in enumerate(_half_spectrum(values)):
            for n, value in enumerate(pair):
                (spectra + (first * 2 + (k * 2 * own_parts + n)) * lanes).store(value)
    for frequency in code.range(length // 2 + 1):
        turned = []
        for part in range(parts):
            place = frequency * (2 * own_parts) + 2 * min(part, parts - part)
            twiddle = table + 2 * period + frequency * (2 * parts) + 2 * part
            both = [(spectra + (place + n) * lanes).load() for n in (0, 1)]
            turned.append(dot(both, [twiddle.repeated(), (twiddle + 1).repeated()]))
        half = _half_spectrum(turned)
        for n in range(parts):
            (real, imaginary), own = half[min(n, parts - n)], frequency + n * length
            value = real - imaginary if 2 * n <= parts else real + imaginary
            point(own, 2 * n >= parts).store(value * (table + period + own).repeated())


def _mirrored_twiddles(period: int, parts: int, sign: int) -> np.ndarray:
    """Return the points' weights in reading and in writing, and then the twiddles."""
    points = np.arange(period)
    signs, is_end = np.where(2 * points > period, sign, 1), 2 * points % period == 0
    weights = np.where(is_end, 1 + sign, signs), np.where(is_end, sign > 0, signs)
    signed = np.fft.fftfreq(parts, 1 / parts)
    angles = 2 * np.pi / period * np.outer(range(period // parts // 2 + 1), abs(signed))
    turns = np.exp(-1j * angles) * (1 if sign > 0 else 1j) * (1 - 1j * np.sign(signed))
    return np.concatenate([*weights, np.stack([turns.real, -turns.imag], axis=-1).ravel()])


def _half_spectrum(values: Sequence[Value]) -> list[Complex]:
    """Unroll a real line's Fourier transform, by Cooley and Tukey's splitting down to primes."""
    size, zero = len(values), values[0] * 0
    factor = next((n for n in range(2, size) if size % n == 0), None)
    if factor is None:
        return _folded_sums(values)
    shorter, parts = size // factor, [_half_spectrum(values[n::factor]) for n in range(factor)]
    spectrum = []
    for frequency in range(size // 2 + 1):
        own, real, imaginary = frequency % shorter, zero, zero
        for shift, part in enumerate(parts):
            a, b = part[min(own, shorter - own)]
            b, turn = b * (1 if 2 * own <= shorter else -1), _turn(shift * frequency, size)
            real = real + a * turn.real - b * turn.imag
            imaginary = imaginary + a * turn.imag + b * turn.real
        spectrum.append((real, imaginary))
    return spectrum


def _folded_sums(values: Sequence[Value]) -> list[Complex]:
    """Transform by direct sums. Cosines see only the even part, and sines only the odd part."""
    size = len(values)
    places = range(1, size // 2 + 1)
    even = {n: values[n] + values[-n] if 2 * n < size else values[n] for n in places}
    odd = {n: values[n] - values[-n] for n in places}
    return [
        (
            sum((even[n] * _turn(n * frequency, size).real for n in places), values[0]),
            sum((odd[n] * _turn(n * frequency, size).imag for n in places), values[0] * 0),
        )
        for frequency in range(size // 2 + 1)
    ]


def _turn(steps: int, size: int) -> complex:
    """Return a root of unity, rounded so that what is 0 or 1 costs no product."""
    exact = cmath.exp(-2j * math.pi * (steps % size) / size)
    return complex(round(exact.real, 12), round(exact.imag, 12))


def _twiddles(size: int, parts: int) -> np.ndarray:
    """Return twiddles, as (frequency, part, 2), that also turn complex values into Hartley's."""
    angles = 2 * np.pi / size * np.outer(range(size // parts // 2 + 1), range(parts))
    return np.stack([np.cos(angles) + np.sin(angles), np.cos(angles) - np.sin(angles)], axis=-1)


def _by_matrix(
    code: Code,
    size: int,
    is_mirrored: bool,
    lines: list[Memory],
    stride: Value,
    table: Memory,
    folded: Memory,
) -> None:
    """Transform lines by a matrix. Folding them into even and odd parts halves the work."""
    half, lanes = (size - is_mirrored) // 2 + 1, folded.width
    sign, matrix = table.repeated() if is_mirrored else 1, table + 1

    def opposite(point: Value) -> Value:
        return point * -1 + (size - 1) if is_mirrored else (point * -1 + size) % size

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
            ahead, behind = ((line + at * stride).load() for at in (point, opposite(point)))
            part(point, 0, vector).store(ahead + behind * sign)
            part(point, 1, vector).store(ahead - behind * sign)
    for first in code.range(half, _FREQUENCIES):
        sums = code.sums(half, partial(terms, matrix + first * (2 * half)))
        evens, odds = sums[: len(sums) // 2], sums[len(sums) // 2 :]
        for (n, line), a, b in zip(product(range(_FREQUENCIES), lines), evens, odds, strict=True):
            k = (first + n).at_most(half - 1)
            if is_mirrored:  # An odd frequency beyond the line is overwritten.
                found = ((k * 2 + 1).at_most(size - 1), b), (k * 2, a)
            else:
                found = (k, a + b), (opposite(k), a - b)
            for frequency, value in found:
                (line + frequency * stride).store(value)


def _matrix(size: int, sign: int) -> np.ndarray:
    """Return the sign, and a matrix of (group of frequencies, point, even or odd, frequency)."""
    span = size - abs(sign)
    points = np.arange(span // 2 + 1)
    frequencies = np.minimum(points[::_FREQUENCIES, None] + range(_FREQUENCIES), points[-1])
    angles = 2 * np.pi / span * frequencies[:, None] * points[:, None]
    if sign:
        wave = np.cos if sign > 0 else np.sin
        halves = 2 * wave(angles), 2 * wave(angles + np.pi / span * points[:, None])
    else:
        halves = np.cos(angles), np.sin(angles)
    # Folding doubles a point that is its own opposite.
    is_own = 2 * points == span if sign else 2 * points % span == 0
    return np.append(sign, np.stack(halves, axis=2).round(12) / (1 + is_own)[:, None, None])


def suits(grid: Grid) -> bool:
    fills_vector = grid[-1] // 2 + 1 >= LANES
    return fills_vector and all(n <= _LONGEST_BY_MATRIX or _parts(n) for n in grid)


def transform(masks: np.ndarray, *, squared: bool) -> np.ndarray:
    """Return `rfftn` of each mask, or its power, on a 2-D or 3-D grid that `suits`.

    Each axis gets a Hartley transform. A frequency is put together at the end, from the values at
    its eight mirror images.
    """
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
    kernel, tables = _kernel(sizes, squared), [line.tables[0] for line in lines]
    for start in range(0, count, LANES):
        ours, out = np.ascontiguousarray(masks[start : start + LANES]), result[start:]
        kernel(ours, volume, out.view(np.float32), scratch, *tables)
    return result[:count]


def _row(size: int) -> int:
    # An odd count of vectors keeps the rows from competing for the same places in the cache.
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
    # `volume` has axis 1 first. It is written once and read once, a plane at a time.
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
    """Store one row of every mask, as a vector for each voxel."""
    for first in code.blocks(grid[2], LANES):
        rows = [(start + first + sample * math.prod(grid)).load() for sample in range(LANES)]
        for step, voxel in enumerate(transposed(rows)):
            (row + (first + step) * LANES).store(voxel)


def _put_together(
    code: Code, grid: Grid, squared: bool, volume: Memory, k1: Value, out: Memory
) -> None:
    """Store the spectrum at both signs of the frequencies along axes 0 and 1."""
    n0, n1, n2 = grid
    h2, floats, row = n2 // 2 + 1, 1 if squared else 2, _row(n2)
    quadrants = list(product((1, -1), (1, -1) if n1 > 1 else (1,)))
    for k0 in code.range(n0 // 2 + 1):
        places = {(a, b): (_signed(k0, a, n0), _signed(k1, b, n1)) for a, b in quadrants}
        rows = {signs: volume + (i1 * n0 + i0) * row for signs, (i0, i1) in places.items()}
        for (_, sign), start in rows.items() if n1 > 1 else ():
            (start + sign * n0 * row).prefetch(row)  # It is of the next frequency along axis 1.
        for k2 in code.blocks(h2, LANES // floats):
            found: dict[Signs, list[Value]] = {signs: [] for signs in quadrants}
            for step in range(LANES // floats):
                ends = {1: k2 + step, -1: k2 * -1 + (n2 - step) if step else _signed(k2, -1, n2)}
                mirrored: dict[Signs, Value] = {
                    (*signs, sign): (start + i2 * LANES).load()
                    for (signs, start), (sign, i2) in product(rows.items(), ends.items())
                }
                waves = _whole_waves(mirrored)
                for a, b in quadrants:
                    own, other = waves[a, b, 1], waves[-a, -b if n1 > 1 else b, -1]
                    parts = [own * own + other * other] if squared else [own + other, other - own]
                    found[a, b] += [part * 0.5 for part in parts]
            for signs, (i0, i1) in places.items():
                start = out + ((i0 * n1 + i1) * h2 + k2) * floats
                for sample, value in enumerate(transposed(found[signs])):
                    (start + sample * n0 * n1 * h2 * floats).store(value)


def _whole_waves(mirrored: dict[Signs, Value]) -> dict[Signs, Value]:
    """Turn products of cas(k x) along each axis into cas of their sum, where cas is cos + sin."""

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
