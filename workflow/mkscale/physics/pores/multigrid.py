"""Diffusion through the pores, by conjugate gradients with multigrid.

`Voxels` makes a `Network` of the pores, `Multigrid` preconditions it with ever coarser graphs, and
`ErrorBound` says when the result is close enough.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from mkscale.compute.machine import Team
from mkscale.errors import ConvergenceError, InputError
from mkscale.physics.pores import network as strips
from mkscale.physics.pores.network import Graph, Matrix, Network, Voxels

# Each sample's least dissipation, and a function that returns the potentials on the grid.
Solution = tuple[list[float | ConvergenceError], Callable[[], Any]]

_RED, _BLACK = 0, 1
_MOST_PORES = 340_000_000  # SciPy's graph search counts their links in 32 bits.
_ROUNDING = 1e-30  # A smaller share of the dissipation is no change in a float64 potential.
# A graph of this size is solved exactly, and so is one that is tiny beside the first.
_EXACT = 1000
_STEPS = 2  # on each coarse level, for each step on the one above
_SHRINKAGE = 3  # It must be more than the steps, or the coarse levels would take most of the time.


def solve(
    pores: np.ndarray,
    sides: Sequence[float],
    *,
    tol: float,
    max_iter: int,
    progress: Sequence[Callable[[float], object]],
    team: Team,
) -> Solution:
    """Solve one sample as `tortuosity.solve_plainly` does, but raise its failure."""
    if (count := np.count_nonzero(pores)) > _MOST_PORES:
        raise InputError(
            f"A sample has {count:,} connected voxels of the phase, but the solver can count only "
            f"{_MOST_PORES:,}. Cut it into smaller samples with `tile`."
        )
    voxels = Voxels(pores[0], sides, team)
    diffusion = _Diffusion(voxels, sides)
    dissipation = diffusion.minimize(tol, max_iter, progress[0])
    potentials = diffusion.potentials()
    return [dissipation], lambda: voxels.on_grid(*potentials)[None]


class _Diffusion:
    def __init__(self, voxels: Voxels, sides: Sequence[float]) -> None:
        self._voxels = voxels
        self._network = voxels.network()
        self._error_bound = ErrorBound(voxels, self._network, max(sides) ** 2)
        self._multigrid = Multigrid(self._network, *voxels.coarser())
        self._end_weight = 2 / sides[0] ** 2
        self._is_cubic = max(sides) == min(sides)
        self._black = voxels.ramp(_BLACK)

    def minimize(self, tol: float, max_iter: int, progress: Callable[[float], object]) -> float:
        """Return the least dissipation, to `tol`."""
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
        bound, black, team = self._error_bound(residual), self._black, self._network.team
        if not self._is_cubic:
            # The nodes' totals are then rounded, which acts as a leak beside the weakest links.
            leaks = strips.product(team, self._network.black_total, black)
            bound += math.ulp(1) * strips.dot(team, leaks, black)
        return dissipation, bound

    def _balance(self) -> tuple[float, np.ndarray]:
        """Return the dissipation and the black nodes' residual, free of accumulated rounding."""
        voxels, network, (red, black) = self._voxels, self._network, self.potentials()
        residual = network.black.links.times(red, plus=voxels.load(_BLACK))
        residual -= network.black_total * black
        drops = 1 - np.concatenate([red[voxels.on_end(_RED, 1)], black[voxels.on_end(_BLACK, 1)]])
        inflow = self._end_weight * float(drops.sum())
        return inflow - strips.dot(network.team, black, residual), residual


class Multigrid:
    """The preconditioner, which guesses the black nodes' error from their residual.

    It makes a sweep over a network, and takes a correction from the next coarser one.
    """

    def __init__(
        self, network: Network, graph: Graph, merged: np.ndarray, exact: float = _EXACT
    ) -> None:
        # `merged` says which of the graph's nodes each of the last red nodes becomes.
        self._network, team = network, network.team
        reds = network.red.links.rows
        nodes = reds + network.black.links.rows
        exact = max(exact, 4 * math.sqrt(nodes))
        # Strongly joined groups hang loosely on each other, so they need a level of their own.
        while (
            graph.size_to_factorize() > exact
            and len(graph) > nodes / _SHRINKAGE
            and not graph.is_before_weak_links()
        ):
            graph, further = graph.coarser()
            merged = further[merged]
        self._solve_coarse: Callable[[np.ndarray], np.ndarray]
        if graph.size_to_factorize() <= exact:
            self._solve_coarse = _factorized(graph)
        else:
            coarse, positions = graph.network(team)
            merged = positions[merged]
            coarser, further = graph.coarser()
            below = Multigrid(coarse, coarser, further[positions < coarse.red.links.rows], exact)
            self._solve_coarse = partial(_solve_roughly, coarse, below)
        starts = np.arange(len(merged) - reds, len(merged) + 1, dtype=np.int32).clip(0)
        members = sparse.csr_array((np.ones(len(merged)), merged, starts), (reds, len(graph)))
        self._gather, self._spread = Matrix.of(members.T, team), Matrix.of(members, team)

    def __call__(self, residual: np.ndarray) -> np.ndarray:
        network, spare = self._network, self._network.spare_red
        # Balancing the black nodes moves the residual to the red ones.
        guess = strips.product(network.team, residual, network.black.compliance)
        load = self._gather.times(network.red.links.times(guess, out=spare))
        correction = self._spread.times(self._solve_coarse(load), out=spare)
        return network.black.balanced(correction, residual, out=guess)


def _solve_roughly(network: Network, multigrid: Multigrid, load: np.ndarray) -> np.ndarray:
    """Take two steps of conjugate gradients, lest the levels' errors add up (a K-cycle)."""
    red_load, black_load = np.split(load, [network.red.links.rows])
    residual = network.black.links.times(red_load * network.red.compliance, plus=black_load)
    black = np.zeros(len(residual))
    list(islice(network.descend(black, residual, multigrid), _STEPS))
    return np.concatenate([network.red.balanced(black, red_load), black])


def _factorized(graph: Graph) -> Callable[[np.ndarray], np.ndarray]:
    links, nodes = graph.links, np.arange(len(graph))
    rows, columns = np.r_[nodes, links.row, links.col], np.r_[nodes, links.col, links.row]
    matrix = sparse.csc_array((np.r_[graph.totals(), -links.data, -links.data], (rows, columns)))
    return splu(matrix, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True}).solve


class ErrorBound:
    """A bound on the dissipation's error that holds however the pores wind.

    A potential's dissipation exceeds the least one by what its residual would dissipate in flowing
    to the end faces. Any other route dissipates more (Thomson's principle), so the tree of the
    shortest paths from all pores to the end faces gives an upper bound.
    """

    def __init__(self, voxels: Voxels, network: Network, resistance: float) -> None:
        # No link may have more than that `resistance`.
        self._resistance, self._team = resistance, network.team
        order, parents = csgraph.breadth_first_order(_all_links(voxels, network), 0)
        # The black node 0 may not be reached, but it has no residual either.
        positions = np.zeros(len(parents), np.int32)
        positions[order] = np.arange(len(order), dtype=np.int32)
        parents[0] = 0
        # Nodes are ordered by their distance, and in the order of their parents.
        self._parents = positions[parents[order]]
        self._black_positions = positions[network.red.links.rows :].copy()
        self._layers = [1]
        while self._layers[-1] < len(order):
            self._layers.append(int(self._parents.searchsorted(np.int32(self._layers[-1]))))

    def __call__(self, black_residual: np.ndarray) -> float:
        flow = np.zeros(len(self._parents))
        flow[self._black_positions] = black_residual
        for stop, start in itertools.pairwise(reversed(self._layers)):
            np.add.at(flow, self._parents[start:stop], flow[start:stop].copy())
        return self._resistance * strips.dot(self._team, flow[1:], flow[1:])


def _all_links(voxels: Voxels, network: Network) -> strips.Sparse:
    """Return the links of the red and then the black nodes. Node 0 stands for the end faces."""
    reds, count = network.red.links.rows, network.red.links.rows + network.black.links.rows
    ends = [np.r_[voxels.on_end(c, end)] + c * reds for end in (0, 1) for c in (0, 1)]
    rows = [strip.indices for c in (network.red, network.black) for strip in c.links.strips]
    extra, width = sum(map(len, ends)), sum(map(len, rows)) // count
    neighbours = np.concatenate([*ends, *rows], dtype=np.int32)
    neighbours[extra : extra + reds * width] += reds
    starts = np.arange(extra, len(neighbours) + 1, width, dtype=np.int32)
    starts[0] = 0
    ones = np.broadcast_to(1.0, len(neighbours))
    return sparse.csr_array((ones, neighbours, starts), shape=(count, count))
