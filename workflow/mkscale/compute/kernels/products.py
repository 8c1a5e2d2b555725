"""Products and centring of long rows of float32 or float16, at about the speed of reading them."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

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

_VECTORS, _ACROSS = 4, 3  # a block of sums that fits the registers
_STREAMS = 6  # rows that are read side by side
_STRIP = 8192  # columns, so that the vectors' part of them stays in the cache
_SUMS_ACROSS = 2  # vectors with sums of their own, so that no addition waits for another
_STEP = _SUMS_ACROSS * LANES


def add_combinations(total: np.ndarray, weights: np.ndarray, rows: np.ndarray) -> None:
    """Add `weights.T @ rows` to `total`, which is float64."""
    (count, width), vectors = rows.shape, weights.shape[1]
    assert rows.shape == (max(1, len(weights)), total.shape[1])
    assert len(total) == vectors
    strips, strip = _strips_of(width, _ACROSS * LANES)
    sums = np.zeros((vectors, strip), np.float32)
    kernel = _combining(width, vectors, rows.dtype.type)
    kernel(total, sums, np.ascontiguousarray(weights), rows, count)
    total[:, strips * strip :] += weights.T @ rows[:, strips * strip :]


def projections(rows: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return `rows @ directions.T`, as float64."""
    (count, width), vectors = rows.shape, len(directions)
    assert rows.shape == (max(1, count), directions.shape[1])
    strips, strip = _strips_of(width, LANES)
    lanes = np.zeros((count + _ACROSS, vectors, LANES))  # with room for a last, repeated row
    kernel = _projecting(width, vectors, rows.dtype.type)
    kernel(lanes, np.ascontiguousarray(directions), rows, count)
    rest = rows[:, strips * strip :] @ directions[:, strips * strip :].T
    return lanes[:count].sum(axis=-1) + rest


def centre(rows: np.ndarray, offset: np.ndarray, out: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Store the rows less an offset, and take their sums on the way, as `Device.centre` does."""
    count, width = rows.shape
    assert out.shape == (max(1, count), *offset.shape) == (count, *total.shape) == rows.shape
    strips, strip = _strips_of(width, _STEP)
    lanes, sums = np.zeros((count, 2, LANES)), np.zeros(strip, np.float32)
    kernel = _centring(width, out.dtype.type)
    kernel(np.ascontiguousarray(rows), offset, out, total, lanes, sums, count)
    rest = np.s_[..., strips * strip :]
    out[rest] = centred = rows[rest] - offset[rest]
    total[rest] += centred.sum(axis=0)
    ends = np.stack([rows[rest], centred], axis=1)
    return lanes.sum(axis=-1) + np.vecdot(ends, ends)


def _strips_of(width: int, multiple: int) -> tuple[int, int]:
    """Return the count and the width of the strips, which leave a few columns over."""
    assert width >= multiple
    count = math.ceil(width / _STRIP)
    return count, width // count // multiple * multiple


def _groups(vectors: int) -> list[range]:
    return [range(start, min(start + _VECTORS, vectors)) for start in range(0, vectors, _VECTORS)]


@remembered
def _combining(width: int, vectors: int, stored: type) -> Callable[..., None]:
    strips, strip = _strips_of(width, _ACROSS * LANES)
    offsets = range(0, _ACROSS * LANES, LANES)

    def terms(weights: Memory, rows: Memory, group: range, row: Value) -> Iterator[Value]:
        values = [(rows + row * width + offset).load() for offset in offsets]
        for vector in group:
            weight = (weights + row * vectors + vector).repeated()
            yield from (weight * value for value in values)

    def add_strip(code: Code, sums: Memory, weights: Memory, rows: Memory, count: Value) -> None:
        for first in code.range(count, _STREAMS):
            height = (count - first).at_most(_STREAMS)
            for column in code.range(strip, _ACROSS * LANES):
                corner = weights + first * vectors, rows + first * width + column
                for group in _groups(vectors):
                    found = code.sums(height, partial(terms, *corner, group))
                    for (vector, offset), value in zip(product(group, offsets), found, strict=True):
                        (sums + column + vector * strip + offset).add(value)

    def write(
        code: Code, total: Memory, sums: Memory, weights: Memory, rows: Memory, count: Value
    ) -> None:
        for start in code.range(strips * strip, strip):
            add_strip(code, sums, weights, rows + start, count)
            for vector in code.range(vectors):
                for column in code.range(strip, LANES):
                    value = (place := sums + vector * strip + column).load()
                    (total + vector * width + start + column).add(value)
                    place.clear()

    return compiled(write, np.float64, np.float32, np.float32, stored, int)


@remembered
def _projecting(width: int, vectors: int, stored: type) -> Callable[..., None]:
    strips, strip = _strips_of(width, LANES)

    def terms(directions: list[Memory], rows: list[Memory], column: Value) -> Iterator[Value]:
        values = [(row + column).load() for row in rows]
        for direction in directions:
            weight = (direction + column).load()
            yield from (weight * value for value in values)

    def write(code: Code, lanes: Memory, directions: Memory, rows: Memory, count: Value) -> None:
        for start in code.range(strips * strip, strip):
            for first in code.range(count, _ACROSS):
                own = [
                    rows + (first + n).at_most(count - 1) * width + start for n in range(_ACROSS)
                ]
                for group in _groups(vectors):
                    others = [directions + start + vector * width for vector in group]
                    sums = code.sums(strip, partial(terms, others, own), LANES)
                    places = product(group, range(_ACROSS))
                    for (vector, n), found in zip(places, sums, strict=True):
                        (lanes + ((first + n) * vectors + vector) * LANES).add(found)

    return compiled(write, np.float64, np.float32, stored, int)


@remembered
def _centring(width: int, stored: type) -> Kernel:
    strips, strip = _strips_of(width, _STEP)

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

    return compiled(write, np.float32, np.float32, stored, np.float64, np.float64, np.float32, int)
