"""The problem of `plain.py` on the pores alone, by conjugate gradients with multigrid.

`voxels.py` makes a `network.py` of the pores, `multigrid.py` solves it with the coarser graphs of
`graph.py`, and `drains.py` says when the result is close enough.
"""

import math
from collections.abc import Callable, Sequence
from itertools import islice

import numpy as np

from mkscale.compute.threads import Team
from mkscale.errors import ConvergenceError, InputError
from mkscale.physics.pores import strips
from mkscale.physics.pores.drains import Drains
from mkscale.physics.pores.multigrid import Multigrid
from mkscale.physics.pores.plain import Solution
from mkscale.physics.pores.voxels import Voxels

_RED, _BLACK = 0, 1
_MOST_PORES = 340_000_000  # SciPy's graph search counts their links in 32 bits.
_ROUNDING = 1e-30  # A smaller share of the dissipation is no change in a float64 potential.


def solve(
    pores: np.ndarray,
    sides: Sequence[float],
    *,
    tol: float,
    max_iter: int,
    progress: Sequence[Callable[[float], object]],
    team: Team,
) -> Solution:
    """As `plain.solve`, for one sample. It raises its failure."""
    if (count := np.count_nonzero(pores)) > _MOST_PORES:
        raise InputError(
            f"A sample has {count:,} connected voxels of the phase, but the solver can count only "
            f"{_MOST_PORES:,}. Cut it into smaller samples with `tile`."
        )
    voxels = Voxels(pores[0], sides, team)
    diffusion = _Diffusion(voxels, sides)
    dissipation = diffusion.minimize(tol, max_iter, progress[0])
    potentials = diffusion.potentials()
    return Solution([dissipation], lambda: voxels.on_grid(*potentials)[None])


class _Diffusion:
    def __init__(self, voxels: Voxels, sides: Sequence[float]) -> None:
        self._voxels = voxels
        self._network = voxels.network()
        self._drains = Drains(voxels, self._network, max(sides) ** 2)
        self._multigrid = Multigrid(self._network, *voxels.coarser())
        self._end_weight = 2 / sides[0] ** 2
        self._is_cubic = max(sides) == min(sides)
        self._black = voxels.ramp(_BLACK)

    def minimize(self, tol: float, max_iter: int, progress: Callable[[float], object]) -> float:
        """The least dissipation, to `tol`."""
        dissipation, residual = self._balance()
        falls = islice(self._network.descend(self._black, residual, self._multigrid), max_iter)
        # The bound costs half an iteration, so it is first foreseen from the latest fall.
        share, ratio, iterations = tol / (1 + tol), 10.0, 0
        for fall in falls:
            dissipation, iterations = dissipation - fall, iterations + 1
            if (foreseen := ratio * fall) <= share * dissipation or dissipation <= 0:
                dissipation, bound = self._dissipation_and_bound()
                if bound <= share * dissipation:
                    return dissipation
                if not fall > _ROUNDING * dissipation:
                    break
                ratio = bound / fall / 2
            elif foreseen < dissipation:
                progress(math.log(foreseen / dissipation) / math.log(share))
        dissipation, bound = self._dissipation_and_bound()
        if bound <= share * dissipation:
            return dissipation
        remedy = "Raise `max_iter` or `tol`."
        if iterations < max_iter:
            remedy = "Rounding allows no better with voxels of this shape, so raise `tol`."
        raise ConvergenceError(
            f"The solver did not converge to {tol:g} in {iterations} iterations: the error may "
            f"still be {bound / abs(dissipation):.1e}. {remedy}"
        )

    def potentials(self) -> tuple[np.ndarray, np.ndarray]:
        return self._network.red.balanced(self._black, self._voxels.load(_RED)), self._black

    def _dissipation_and_bound(self) -> tuple[float, float]:
        dissipation, residual = self._balance()
        bound, black, team = self._drains.dissipation(residual), self._black, self._network.team
        if not self._is_cubic:
            # The nodes' totals are then rounded, which acts as a leak beside the weakest links.
            leaks = strips.product(team, self._network.black_total, black)
            bound += math.ulp(1) * strips.dot(team, leaks, black)
        return dissipation, bound

    def _balance(self) -> tuple[float, np.ndarray]:
        """The dissipation and the black nodes' residual, free of the iterations' rounding."""
        voxels, network, (red, black) = self._voxels, self._network, self.potentials()
        residual = network.black.links.times(red, plus=voxels.load(_BLACK))
        residual -= network.black_total * black
        drops = 1 - np.concatenate([red[voxels.on_end(_RED, 1)], black[voxels.on_end(_BLACK, 1)]])
        inflow = self._end_weight * float(drops.sum())
        return inflow - strips.dot(network.team, black, residual), residual
