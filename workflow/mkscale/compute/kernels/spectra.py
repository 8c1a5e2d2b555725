"""The Fourier transform of one real line, unrolled, with another line in each lane."""

import cmath
import math
from collections.abc import Sequence

from mkscale.compute.kernels.compiler import Value

Complex = tuple[Value, Value]


def half_spectrum(values: Sequence[Value]) -> list[Complex]:
    """By Cooley and Tukey's splitting, down to prime lengths."""
    size, zero = len(values), values[0] * 0
    factor = next((n for n in range(2, size) if size % n == 0), None)
    if factor is None:
        return _folded_sums(values)
    shorter, parts = size // factor, [half_spectrum(values[n::factor]) for n in range(factor)]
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
    """Cosines see only a signal's even part, and sines only its odd part."""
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
    """Rounded, so that what is 0 or 1 costs no product."""
    exact = cmath.exp(-2j * math.pi * (steps % size) / size)
    return complex(round(exact.real, 12), round(exact.imag, 12))
