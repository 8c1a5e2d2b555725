"""Turning array code into one CUDA kernel.

The function runs once on `Field`s in place of arrays. They note each operation, and then write
the arithmetic that one voxel of each result needs. So the GPU runs the very code that the CPU's
plain solvers do, but keeps every intermediate value in registers.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partialmethod

from mkscale.compute.arrays import Array
from mkscale.compute.cuda.launch import Kernel

Offset = tuple[int, ...]
Shape = tuple[int, ...]
Function = Callable[..., Sequence[Array]]

_TYPES = {
    "float32": "float",
    "float64": "double",
    "complex64": "complex<float>",
    "complex128": "complex<double>",
}


class Field:
    """`write(offset)` gives C++ for its value at that offset from the kernel's own voxel."""

    def __init__(self, names: dict[str, str], write: Callable[[Offset], str]) -> None:
        self._names, self._write = names, cache(write)

    def at(self, offset: Offset) -> str:
        """The name of a variable. Equal expressions share one."""
        expression = self._write(offset)
        return self._names.setdefault(expression, f"v{len(self._names)}")

    def rolled(self, shift: int, axis: int) -> "Field":
        def write(offset: Offset) -> str:
            moved = list(offset)
            moved[axis] -= shift
            return self.at(tuple(moved))

        return Field(self._names, write)

    def _with(self, form: str, other: "Field | float") -> "Field":
        def write(offset: Offset) -> str:
            right = other.at(offset) if isinstance(other, Field) else f"number({float(other)!r})"
            return form.format(self.at(offset), right)

        return Field(self._names, write)

    __add__ = __radd__ = partialmethod(_with, "{} + {}")
    __sub__ = partialmethod(_with, "{} - {}")
    __mul__ = __rmul__ = partialmethod(_with, "{} * {}")

    def __truediv__(self, number: float) -> "Field":
        return self._with("{} * {}", 1 / number)


def traced(function: Function, arguments: Sequence[tuple[Shape, str]]) -> tuple[Kernel, int]:
    """Its kernel for arrays of these shapes and types, and the number of fields that it gives.

    The arrays are as `fields.Pointwise` takes them. A row is a sample, and a column a voxel.
    """
    (_, _, *grid), kind = arguments[0]
    names: dict[str, str] = {}
    given = [_fields(f"a{n}", shape, names) for n, (shape, _) in enumerate(arguments)]
    results = [field.at((0,) * len(grid)) for field in function(*given)]
    lines = [
        f"const int i{axis} = int(column) / {math.prod(grid[axis + 1 :])} % {size};"
        for axis, size in enumerate(grid)
    ]
    lines += [f"const auto {name} = {expression};" for expression, name in names.items()]
    lines += [
        f"out[(row * {len(results)} + {n}) * columns + column] = {name};"
        for n, name in enumerate(results)
    ]
    inputs = [f"const {_TYPES[one]}* __restrict__ a{n}" for n, (_, one) in enumerate(arguments)]
    parameters = ", ".join([*inputs, f"{_TYPES[kind]}* __restrict__ out"])
    real = "float" if "float" in _TYPES[kind] else "double"
    return Kernel("fused", parameters, "\n".join(lines), real), len(results)


def _fields(array: str, shape: Shape, names: dict[str, str]) -> list[Field]:
    samples, count, *grid = shape
    voxels, row = math.prod(grid), "row" if samples > 1 else "0LL"

    def reading(number: int) -> Field:
        def write(offset: Offset) -> str:
            places = [
                f"{_wrapped(axis, shift, size)} * {math.prod(grid[axis + 1 :])}"
                for axis, (shift, size) in enumerate(zip(offset, grid, strict=True))
            ]
            return f"({array} + ({row} * {count} + {number}) * {voxels})[{' + '.join(places)}]"

        return Field(names, write)

    return [reading(number) for number in range(count)]


def _wrapped(axis: int, shift: int, size: int) -> str:
    if size == 1:
        return "0"
    return f"((i{axis} + {shift % size}) % {size})" if shift else f"i{axis}"
