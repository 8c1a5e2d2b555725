"""An estimate of the error that the voxels' size causes, from solving again on a finer grid.

The finer grid repeats each voxel, so it has the same geometry. What the scan or its segmentation
has lost is not in the estimate.
"""

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mkscale.errors import ConvergenceError
from mkscale.labelling.table import LabelTable
from mkscale.physics.solver import Solver, fractions_of
from mkscale.progress import with_progress

_TOL = 1e-3
_SHARE = 0.05  # of the voxels that were solved, which the finer grid may have
_LEAST_VOXELS, _MOST_VOXELS, _MOST_PIECES = 24**3, 40**3, 4  # of a piece, before it is refined
_CANDIDATES = 30  # for a crop
# A change may hide a slow approach to the limit, which only a third grid shows. That is solved if
# the change is clear of `_TOL` and the grid is small, or if the change is large.
_CLEAR_CHANGE, _SMALL_GRID = 0.003, 2**18
_LARGE_CHANGE, _LARGE_GRID = 0.02, 2**20
_SLOWEST = 0.95  # ratio of one change to the one before, from which to extrapolate
_SAFETY = 1.25  # Roache's factor for an extrapolation from three grids


class GridError(NamedTuple):
    """How the column that depends most on the grid changes when each voxel is split in two."""

    column: str
    change: float  # as a share of its mean
    error: float  # likewise, against an infinitely fine grid; inf if the changes do not shrink
    pieces: int
    grid: tuple[int, ...]  # of a piece


def grid_error(table: LabelTable, solved: int) -> GridError | None:
    """Estimate it in a small share of the time that `solved` samples took, if any piece serves."""
    grid, own = table.source.grid, table.solver
    affordable = max(_LEAST_VOXELS, _SHARE * solved * math.prod(grid) / 2 ** len(grid))
    shape = _piece_shape(grid, min(affordable, _MOST_VOXELS))
    rows = np.flatnonzero(table.converged)
    count = min(len(rows), _MOST_PIECES, max(1, int(affordable / math.prod(shape))))
    chosen = rows[((np.arange(count) + 0.5) * len(rows) / max(count, 1)).astype(int)]
    samples = table.read(np.isin(np.arange(len(table.names)), chosen))
    pieces = [_typical_crop(structure, shape) for _, structure in samples]
    solver = own.record.solver(
        own.dims,
        own.constants,
        spacing=own.steps,
        tol=_TOL,
        boundary=own.boundary if shape == grid else "faces",
        cases=[case for case in own.cases if case <= own.dims],
    )
    steps = with_progress(pieces, "Solving on a finer grid")
    found = np.array([[_diagonal(solver, piece, factor) for factor in (1, 2)] for piece in steps])
    # A piece that carries nothing, or did not converge, tells nothing.
    if not (is_valid := (np.isfinite(found) & (found > 0)).all(axis=1, keepdims=True)).any():
        return None
    coarse, fine = np.where(is_valid, found, 0).transpose(1, 2, 0)  # by load case and piece
    changes = (fine - coarse) / coarse.sum(axis=1, keepdims=True).clip(1e-300)
    case = int(abs(changes).sum(axis=1).argmax())
    error = 2 * float(abs(changes[case]).sum())  # if each further split halves the change
    room = max(_LARGE_GRID, 4 * _SHARE * solved * math.prod(grid))
    room = room if error > 2 * _LARGE_CHANGE else _SMALL_GRID
    if error > 2 * _CLEAR_CHANGE and 4 ** len(grid) * math.prod(shape) <= room:
        worst, alone = int(abs(changes[case]).argmax()), copy.copy(solver)
        alone.cases = [solver.cases[case]]
        (finest,) = _diagonal(alone, pieces[worst], 4)
        error *= _growth(coarse[case, worst], fine[case, worst], finest) / 2
    column = solver.record.diagonal(solver.cases[case])
    return GridError(column, float(changes[case].sum()), error, len(pieces), shape)


def _piece_shape(grid: Sequence[int], voxels: float) -> tuple[int, ...]:
    """Return the whole grid, or its largest crop with no more voxels and sides in steps of 8."""
    side = 8
    while side < max(grid) and math.prod(min(side + 8, size) for size in grid) <= voxels:
        side += 8
    return tuple(min(side, size) for size in grid)


def _typical_crop(structure: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Return the one of some crops whose volume fractions are closest to the structure's."""
    ends = np.subtract(structure.shape, shape) + 1
    starts = np.random.default_rng(0).integers(ends, size=(_CANDIDATES, len(shape)))
    crops = np.stack([structure[*map(slice, start, start + shape)] for start in starts])
    phases = int(structure.max()) + 1
    distances = abs(fractions_of(crops, phases) - fractions_of(structure[None], phases))
    return crops[distances.sum(axis=1).argmin()]


def _diagonal(solver: Solver, structure: np.ndarray, factor: int) -> list[float]:
    """Return the diagonal entries with each voxel repeated so often along each axis."""
    try:
        columns = solver.label(np.kron(structure, np.ones((factor,) * solver.dims, bool))[None])
    except ConvergenceError:
        return [math.nan] * len(solver.cases)
    return [columns[solver.record.diagonal(case)].item() for case in solver.cases]


def _growth(coarse: float, fine: float, finest: float) -> float:
    """Return the error over the first change, if the changes shrink by a constant ratio.

    That ratio may be of the values or of their inverses, and the larger error counts.
    """
    errors = []
    for power in (1, -1):
        first, second = fine**power - coarse**power, finest**power - fine**power
        ratio = max(0.5, second / first)
        if ratio > _SLOWEST or (limit := coarse**power + first / (1 - ratio)) <= 0:
            return math.inf
        errors += [coarse / limit**power - 1, limit**power / coarse - 1]
    return _SAFETY * max(errors) / abs(fine / coarse - 1)
