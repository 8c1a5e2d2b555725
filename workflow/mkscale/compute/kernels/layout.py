"""How the solvers' kernels keep a field in memory."""

import math
from dataclasses import dataclass

import numpy as np

from mkscale.compute.kernels.vectors import padded


@dataclass(frozen=True)
class Layout:
    """Components of planes of rows, each row padded to whole vectors. In 2-D a plane is one row.

    Every kernel reads and writes this, so nothing is rearranged between iterations.
    """

    grid: tuple[int, ...]
    components: int
    lanes: int  # of float32

    @property
    def rows(self) -> int:
        return math.prod(self.grid[1:-1])

    @property
    def shape(self) -> tuple[int, int, int, int]:
        # An odd count of rows keeps the planes from competing for the same places in the cache.
        return self.components, self.grid[0], self.rows | 1, padded(self.grid[-1], self.lanes)

    @property
    def strides(self) -> tuple[int, ...]:
        """Between components, planes and rows, in values."""
        return tuple(math.prod(self.shape[axis:]) for axis in (1, 2, 3))

    def lanes_of(self, dtype: type) -> int:
        return self.lanes * 4 // np.dtype(dtype).itemsize

    def voxels(self, field: np.ndarray) -> np.ndarray:
        """A view without the padding, shaped (component, *grid)."""
        inner = field[:, :, : self.rows, : self.grid[-1]]
        return inner if len(self.grid) == 3 else inner[:, :, 0]
