"""Long vectors and sparse matrices, worked on in strips that fit the cache and that threads share.

The strips do not depend on the number of threads, so neither does the rounding.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from mkscale.compute.base import spans
from mkscale.compute.threads import Team

STRIP = 2**16
Sparse = Any  # one of SciPy's sparse arrays
Result = TypeVar("Result")


def for_strips(team: Team, count: int, work: Callable[[slice], Result]) -> list[Result]:
    """What `work` gives for each strip of `range(count)`."""
    if count <= STRIP:
        return [work(slice(0, count))]
    strips, results = spans(count, STRIP), {}

    def run(_: int, start: int, stop: int) -> None:
        for index in range(start, stop):
            results[index] = work(strips[index])

    team.share(len(strips), run)
    return [results[index] for index in range(len(strips))]


def dot(team: Team, one: np.ndarray, other: np.ndarray) -> float:
    """It avoids BLAS, whose threads would fight with ours."""
    return float(sum(for_strips(team, len(one), lambda at: np.einsum("i,i", one[at], other[at]))))


def add(team: Team, total: np.ndarray, factor: float, values: np.ndarray) -> None:
    """`total += factor * values`"""

    def work(at: slice) -> None:
        total[at] += factor * values[at]

    for_strips(team, len(total), work)


def product(team: Team, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    result = np.empty(len(one))
    for_strips(team, len(one), lambda at: np.multiply(one[at], other[at], out=result[at]))
    return result


@dataclass(frozen=True)
class Matrix:
    """A sparse matrix, as strips of rows."""

    strips: list[Sparse]
    rows: int
    team: Team

    @classmethod
    def of(cls, whole: Sparse, team: Team) -> "Matrix":
        whole, (rows, columns) = whole.tocsr(), whole.shape

        def strip(at: slice) -> Sparse:
            """SciPy's own slicing would look at every entry."""
            starts = whole.indptr[at.start : at.stop + 1]
            own = slice(starts[0], starts[-1])
            entries = whole.data[own], whole.indices[own], starts - starts[0]
            return sparse.csr_array(entries, shape=(len(starts) - 1, columns))

        return cls([whole] if rows <= STRIP else for_strips(team, rows, strip), rows, team)

    def times(
        self,
        vector: np.ndarray,
        plus: np.ndarray | None = None,
        scale: np.ndarray | None = None,
        out: np.ndarray | None = None,
    ) -> np.ndarray:
        """`(matrix @ vector + plus) * scale`. A long result goes into `out`, if that is given."""

        def part(at: slice) -> np.ndarray:
            values = self.strips[at.start // STRIP] @ vector
            if plus is not None:
                values += plus[at]
            if scale is not None:
                values *= scale[at]
            return values

        if self.rows <= STRIP:
            return part(slice(0, self.rows))
        result = np.empty(self.rows) if out is None else out
        for_strips(self.team, self.rows, lambda at: np.copyto(result[at], part(at)))
        return result
