"""An estimate of the error that the voxels' size causes, from solving again on a finer grid.

The finer grid repeats each voxel, so it has the same geometry. What the scan or its segmentation
has lost is not in the estimate.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mkscale.compute.arrays import volume_fractions
from mkscale.errors import MkscaleError
from mkscale.labelling.table import LabelTable
from mkscale.progress import with_progress

_TOL = 1e-3
_SHARE = 0.05  # of the voxels that were solved, which the finer grid may have
_LEAST_VOXELS, _MOST_VOXELS, _MOST_PIECES = 24**3, 40**3, 4  # of a piece, before it is refined
_CANDIDATES = 30  # for a crop
# A change may hide a slow approach to the limit, which only a third grid shows.
_CLEAR_CHANGE, _SMALL_GRID = 3 * _TOL, 2**18
_SLOWEST = 0.95  # ratio of one change to the one before, from which to extrapolate
_SAFETY = 1.25  # Roache's factor for an extrapolation from three grids


class GridError(NamedTuple):
    """How the column that depends most on the grid changes when each voxel is split in two."""

    column: str
    change: float  # the mean absolute one, as a share of the column's mean
    error: float  # likewise, against an infinitely fine grid; inf if the changes do not shrink
    pieces: int
    grid: tuple[int, ...]  # of a piece


def grid_error(table: LabelTable, solved: int) -> GridError | None:
    """Estimate it in a small share of the time that `solved` samples took, if any piece serves."""
    grid, own = table.source.grid, table.solver
    budget = _SHARE * solved * math.prod(grid)
    affordable = max(_LEAST_VOXELS, budget / 2 ** len(grid))
    shape = _piece_shape(np.min(table.source.grids, axis=0).tolist(), min(affordable, _MOST_VOXELS))
    cases = [case for case in own.cases if case <= own.dims]
    names = list(map(own.record.diagonal, cases))
    carries = _carry(values := table.quantities()[names].to_numpy())
    # The samples are taken at even quantiles of their values, so a lone one is the median.
    order = np.argsort(np.where(carries, values, 0).sum(axis=1), kind="stable")
    rows = order[carries[order].any(axis=1)]
    if not (count := min(len(rows), _MOST_PIECES, max(1, int(affordable / math.prod(shape))))):
        return None
    chosen = np.sort(rows[((np.arange(count) + 0.5) * len(rows) / count).astype(int)])
    samples = table.read(np.isin(np.arange(len(table.names)), chosen))
    pieces = [_typical_crop(structure, shape) for _, structure in samples]
    settings = own.steps, _TOL, own.max_iter, own.boundary if shape == grid else "faces"

    def solve(piece: np.ndarray, factor: int, case: int) -> float:
        solver = type(own)(own.dims, own.constants, [cases[case] - 1], *settings)
        try:
            finer = np.kron(piece, np.ones((factor,) * own.dims, bool))
            return solver.label(finer[None])[names[case]].item()
        except MkscaleError:  # It does not converge, or does not fit.
            return math.nan

    found = np.zeros((2, len(cases), count))
    for case, n in with_progress(np.argwhere(carries[chosen].T).tolist(), "Refining"):
        found[:, case, n] = [solve(pieces[n], factor, case) for factor in (1, 2)]
    coarse, fine = np.where(_carry(found).all(axis=0), found, 0)
    if not coarse.any():
        return None
    changes = abs(fine - coarse) / coarse.sum(axis=1, keepdims=True).clip(1e-300)
    case = int((changes.sum(axis=1) - ~coarse.any(axis=1)).argmax())
    change, growth, worst = float(changes[case].sum()), 2.0, int(changes[case].argmax())
    if change > _CLEAR_CHANGE and 4 ** len(grid) * math.prod(shape) <= max(_SMALL_GRID, budget):
        growth = _growth(coarse[case, worst], fine[case, worst], solve(pieces[worst], 4, case))
    return GridError(names[case], change, growth * change, int((coarse[case] > 0).sum()), shape)


def _carry(values: np.ndarray) -> np.ndarray:
    """Return which diagonal entries are of a solved sample that some path crosses."""
    return np.isfinite(values) & (values > 0)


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
    # By their ratios, so that a crop cannot do without a scarce phase, such as a membrane's.
    found, wanted = (volume_fractions(one, phases) + 1e-9 for one in (crops, structure[None]))
    return crops[abs(np.log(found / wanted)).sum(axis=1).argmin()]


def _growth(coarse: float, fine: float, finest: float) -> float:
    """Return the error over the first change, if the changes shrink by a constant ratio.

    That ratio may be of the values or of their inverses, and the larger error counts.
    """
    errors = []
    for power in (1, -1):
        first, second = fine**power - coarse**power, finest**power - fine**power
        ratio = max(second / first, 0.5)
        if not ratio <= _SLOWEST or (limit := coarse**power + first / (1 - ratio)) <= 0:
            return math.inf
        errors += [coarse / limit**power - 1, limit**power / coarse - 1]
    return _SAFETY * max(errors) / abs(fine / coarse - 1)
