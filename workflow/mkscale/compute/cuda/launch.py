"""A CUDA kernel as a piece of C++ that runs once for each row and column.

No thread sees another's work, so the tests can run the same text on the host. A sum is left in
parts, a few dozen values each, which keeps float32 exact enough and the order of additions fixed.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mkscale.compute.arrays import Array

_THREADS = 256
_MOST_ROWS = 65_535  # of CUDA's grid
_VALUES_IN_PART = 32

_FRAME = """\
#include <cupy/complex.cuh>
typedef {real} number;
extern "C" __global__ void {name}(long long rows, long long columns, {parameters}) {{
    const long long column = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (column >= columns) return;
    for (long long row = blockIdx.y; row < rows; row += gridDim.y) {{
        {body}
    }}
}}
"""


@dataclass(frozen=True)
class Kernel:
    """Nothing checks an index. Whole numbers are `long long`, and outputs must be contiguous."""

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
        blocks = math.ceil(columns / _THREADS), min(rows, _MOST_ROWS)
        self._compiled(blocks, (_THREADS,), tuple(given))


def parts_of(width: int) -> int:
    """Into how many parts the sum of a row is split."""
    return math.ceil(width / _VALUES_IN_PART)
