"""CUDA kernels: the steps around cuFFT, which pass over their arrays once, and fused array code.

No thread sees another's work, so the tests can run the same text on the host. A sum is left in
parts, a few dozen values each, which keeps float32 exact enough and the order of additions fixed.

CuPy has reductions ready for the last axes of an array if they keep its type. For others along
those axes, such as `any`, `argmax` or a sum in float64 of float32, it compiles for seconds.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partialmethod
from typing import Any

import numpy as np

from mkscale.compute.arrays import Array

Offset = tuple[int, ...]
Shape = tuple[int, ...]
Value = tuple[Offset, str]  # the last voxel that some C++ depends on, and that C++

_TYPES = {
    "float32": "float",
    "float64": "double",
    "complex64": "complex<float>",
    "complex128": "complex<double>",
}
_THREADS = 128  # A multiprocessor holds two such blocks or more, whatever their registers.
_MOST_ROWS = 65_535  # of CUDA's grid
_VALUES_IN_PART = 32

# In a loop over rows, the compiler would keep the address of every neighbour in registers.
_FRAME = """\
#include <cupy/complex.cuh>
typedef {real} number;
extern "C" __global__ void {name}(long long rows, long long columns, {parameters}) {{
    const long long column = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    const long long row = blockIdx.z * gridDim.y + blockIdx.y;
    if (row >= rows || column >= columns) return;
    {body}
}}
"""


@dataclass(frozen=True)
class Kernel:
    """A piece of C++ that runs once for each row and column.

    Nothing checks an index. Whole numbers are `long long`, and outputs must be contiguous.
    """

    name: str
    parameters: str
    body: str
    real: str = "float"

    @property
    def source(self) -> str:
        return _FRAME.format(
            name=self.name, parameters=self.parameters, body=self.body, real=self.real
        )

    @cached_property
    def _compiled(self) -> Any:
        import cupy

        return cupy.RawKernel(self.source, self.name)

    def __call__(self, rows: int, columns: int, *arguments: Array | int) -> None:
        import cupy

        given = [
            np.int64(one) if isinstance(one, int | np.integer) else cupy.ascontiguousarray(one)
            for one in (rows, columns, *arguments)
        ]
        blocks = math.ceil(columns / _THREADS), min(rows, _MOST_ROWS), math.ceil(rows / _MOST_ROWS)
        self._compiled(blocks, (_THREADS,), tuple(given))


def parts_of(width: int) -> int:
    """Return into how many parts the sum of a row is split."""
    return math.ceil(width / _VALUES_IN_PART)


# A column is a voxel.
UNPACK = Kernel(
    "unpack",
    "const unsigned char* bits, long long planes, long long bytes, unsigned char* phases",
    """
    int phase = 0;
    for (int plane = 0; plane < planes; plane++) {
        const int byte = bits[(row * planes + plane) * bytes + column / 8];
        phase |= (byte >> (7 - column % 8) & 1) << plane;
    }
    phases[row * columns + column] = phase;
    """,
)

# A column is a part of the sample's count and highest phase.
MASK = Kernel(
    "mask",
    "const unsigned char* phases, long long voxels, long long wanted, "
    "float* masks, double* counts, unsigned char* highest",
    """
    int count = 0, most = 0;
    for (long long voxel = column; voxel < voxels; voxel += columns) {
        const int phase = phases[row * voxels + voxel];
        masks[row * voxels + voxel] = phase == wanted;
        count += phase == wanted;
        most = phase > most ? phase : most;
    }
    counts[row * columns + column] = count;
    highest[row * columns + column] = most;
    """,
)

# A column is a frequency.
SQUARE = Kernel(
    "square",
    "const complex<float>* spectra, const float* weights, float* power",
    """
    const complex<float> value = spectra[row * columns + column];
    const float square = value.real() * value.real() + value.imag() * value.imag();
    power[row * columns + column] = square * weights[column];
    """,
)

# A column is a part of the row's two sums of squares.
CENTRE = Kernel(
    "centre",
    "const float* values, const float* offset, long long width, float* out, double* squares",
    """
    float before = 0, after = 0;
    for (long long place = column; place < width; place += columns) {
        const float value = values[row * width + place], centred = value - offset[place];
        out[row * width + place] = centred;
        before += value * value;
        after += centred * centred;
    }
    squares[2 * row * columns + column] = before;
    squares[(2 * row + 1) * columns + column] = after;
    """,
)

# It has a single row, which adds up `count` rows of the values.
ADD_ROWS = Kernel(
    "add_rows",
    "const float* values, long long count, double* total",
    """
    double sum = 0;
    for (long long index = 0; index < count; index++) sum += values[index * columns + column];
    total[column] += sum;
    """,
)

# A column is a part of the product of two rows.
DOT = Kernel(
    "dot",
    "const number* one, const number* other, long long width, double* sums",
    """
    number sum = 0;
    for (long long place = column; place < width; place += columns)
        sum += one[row * width + place] * other[row * width + place];
    sums[row * columns + column] = sum;
    """,
)
DOUBLE_DOT = replace(DOT, real="double")

# A column is a part of a row's sum.
SUM = Kernel(
    "sum",
    "const float* values, long long width, double* sums",
    """
    double sum = 0;
    for (long long place = column; place < width; place += columns)
        sum += values[row * width + place];
    sums[row * columns + column] = sum;
    """,
)


def in_parts(kernel: Kernel, kept_axes: int, *arrays: Array) -> Array:
    """Return a kernel's sums over all but the first axes, with their parts along a last one."""
    import cupy

    kept, width = arrays[0].shape[:kept_axes], math.prod(arrays[0].shape[kept_axes:])
    parts = cupy.empty((*kept, parts_of(width)), np.float64)
    kernel(math.prod(kept), parts.shape[-1], *arrays, width, parts)
    return parts


def traced(
    function: Callable[..., Sequence[Any]], arguments: Sequence[tuple[Shape, str]]
) -> tuple[Kernel, int]:
    """Return a `Pointwise` function's kernel for these shapes and types, and its count of fields.

    The function runs once on `Field`s in place of arrays. They note each operation, and then write
    the arithmetic that one voxel of each result needs. So the GPU runs the very code that the CPU's
    plain solvers do, but keeps every intermediate value in registers. A row is a sample, and a
    column a voxel.
    """
    (_, _, *grid), kind = arguments[0]
    names: dict[Value, str] = {}
    given = [_fields(f"a{n}", shape, names) for n, (shape, _) in enumerate(arguments)]
    results = [field.at((0,) * len(grid))[1] for field in function(*given)]
    lines = [
        f"const int i{axis} = int(column) / {math.prod(grid[axis + 1 :])} % {size};"
        for axis, size in enumerate(grid)
    ]
    # One sweep over the neighbours keeps far fewer values alive than one result after another.
    in_order = sorted(names.items(), key=lambda item: item[0][0])
    lines += [f"const auto {name} = {expression};" for (_, expression), name in in_order]
    lines += [
        f"out[(row * {len(results)} + {n}) * columns + column] = {name};"
        for n, name in enumerate(results)
    ]
    inputs = [f"const {_TYPES[one]}* __restrict__ a{n}" for n, (_, one) in enumerate(arguments)]
    parameters = ", ".join([*inputs, f"{_TYPES[kind]}* __restrict__ out"])
    real = "float" if "float" in _TYPES[kind] else "double"
    return Kernel("fused", parameters, "\n".join(lines), real), len(results)


class Field:
    """A traced array. `write(offset)` gives C++ for its value that far from the kernel's voxel."""

    def __init__(self, names: dict[Value, str], write: Callable[[Offset], Value]) -> None:
        self._names, self._write = names, cache(write)

    def at(self, offset: Offset) -> Value:
        """Return the variable with that value. Equal expressions share one."""
        value = self._write(offset)
        return value[0], self._names.setdefault(value, f"v{len(self._names)}")

    def rolled(self, shift: int, axis: int) -> "Field":
        def write(offset: Offset) -> Value:
            moved = list(offset)
            moved[axis] -= shift
            return self.at(tuple(moved))

        return Field(self._names, write)

    def _with(self, form: str, other: "Field | float") -> "Field":
        def write(offset: Offset) -> Value:
            left = self.at(offset)
            right = other.at(offset) if isinstance(other, Field) else ((), f"number({other:.17g})")
            return max(left[0], right[0]), form.format(left[1], right[1])

        return Field(self._names, write)

    __add__ = __radd__ = partialmethod(_with, "{} + {}")
    __sub__ = partialmethod(_with, "{} - {}")
    __mul__ = __rmul__ = partialmethod(_with, "{} * {}")


def _fields(array: str, shape: Shape, names: dict[Value, str]) -> list[Field]:
    samples, count, *grid = shape
    voxels, row = math.prod(grid), "row" if samples > 1 else "0LL"

    def reading(number: int) -> Field:
        def write(offset: Offset) -> Value:
            places = [
                f"{_wrapped(axis, shift, size)} * {math.prod(grid[axis + 1 :])}"
                for axis, (shift, size) in enumerate(zip(offset, grid, strict=True))
            ]
            start = f"{array} + ({row} * {count} + {number}) * {voxels}"
            return offset, f"({start})[{' + '.join(places)}]"

        return Field(names, write)

    return [reading(number) for number in range(count)]


def _wrapped(axis: int, shift: int, size: int) -> str:
    if size == 1:
        return "0"
    return f"((i{axis} + {shift % size}) % {size})" if shift else f"i{axis}"
