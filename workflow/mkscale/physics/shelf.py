"""The solutions of earlier load cases, which the off-diagonal entries need."""

from tempfile import SpooledTemporaryFile

import numpy as np

from mkscale.physics.minimize import dot

IN_MEMORY_BYTES = 2**26


class Shelf:
    """Large ones go to a temporary file, so that a tensor takes no more memory than one entry."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        self._types: list[np.dtype] = []

    def add(self, solution: np.ndarray) -> None:
        for component in solution:
            self._file.write(np.ascontiguousarray(component).data)
        self._types.append(solution.dtype)

    def work_of(self, forces: np.ndarray) -> list[float]:
        """The product of these forces with each solution. It leaves the file at its end."""
        self._file.seek(0)
        return [sum(dot(self._next(one, dtype), one) for one in forces) for dtype in self._types]

    def _next(self, like: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return np.frombuffer(self._file.read(like.size * dtype.itemsize), dtype).reshape(like.shape)

    def close(self) -> None:
        self._file.close()
