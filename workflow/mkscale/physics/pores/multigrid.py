"""The preconditioner: a sweep over each network, and a correction from the next coarser one."""

import math
from collections.abc import Callable
from functools import partial
from itertools import islice

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from mkscale.physics.pores import strips
from mkscale.physics.pores.graph import Graph
from mkscale.physics.pores.network import Network
from mkscale.physics.pores.strips import Matrix

# A graph of this size is solved exactly, and so is one that is tiny beside the first.
_EXACT = 1000
_STEPS = 2  # on each coarse level, for each step on the one above
_SHRINKAGE = 3  # It must be more than the steps, or the coarse levels would take most of the time.


class Multigrid:
    """From the black nodes' residual to a guess at their error."""

    def __init__(
        self, network: Network, graph: Graph, merged: np.ndarray, exact: float = _EXACT
    ) -> None:
        """`merged` says which of the `graph`'s nodes each of the last red nodes becomes."""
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
            coarse, ranks = graph.network(team)
            merged = ranks[merged]
            coarser, further = graph.coarser()
            below = Multigrid(coarse, coarser, further[ranks < coarse.red.links.rows], exact)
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
    """Two steps of conjugate gradients keep the errors of the levels from adding up (a K-cycle)."""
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
