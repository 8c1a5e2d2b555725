"""The solutions of earlier load cases, which the off-diagonal entries need."""

from tempfile import SpooledTemporaryFile

import numpy as np

from mkscale.compute.arrays import Array
from mkscale.compute.fields import dots

IN_MEMORY_BYTES = 2**26


class Shelf:
    """One sample's. Large ones go to a file, so a tensor takes no more memory than one entry."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        self._types: list[np.dtype] = []

    def add(self, solution: np.ndarray) -> None:
        for component in solution[0]:
            self._file.write(np.ascontiguousarray(component).data)
        self._types.append(solution.dtype)

    def work_of(self, forces: np.ndarray) -> list[list[float]]:
        """The product of these forces with each solution. It leaves the file at its end."""
        self._file.seek(0)
        components = np.unstack(forces, axis=1)
        return [
            [sum(dots(self._next(one, dtype), one)[0] for one in components)]
            for dtype in self._types
        ]

    def _next(self, like: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return np.frombuffer(self._file.read(like.size * dtype.itemsize), dtype).reshape(like.shape)

    def close(self) -> None:
        self._file.close()


class DeviceShelf:
    """For a batch, which is sized so that its device has room for them."""

    def __init__(self) -> None:
        self._solutions: list[Array] = []

    def add(self, solution: Array) -> None:
        self._solutions.append(solution)

    def work_of(self, forces: Array) -> list[list[float]]:
        return [dots(solution, forces) for solution in self._solutions]

    def close(self) -> None:
        self._solutions.clear()
