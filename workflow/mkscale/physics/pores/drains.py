"""A bound for the error that holds however the pores wind.

A potential's dissipation exceeds the least one by what its residual would dissipate in flowing to
the end faces. Any other route dissipates more (Thomson's principle), so that of the shortest paths
gives an upper bound.
"""

import itertools

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from mkscale.physics.pores import strips
from mkscale.physics.pores.network import Network
from mkscale.physics.pores.voxels import Voxels


class Drains:
    """A tree of the shortest paths from all pores to the end faces."""

    def __init__(self, voxels: Voxels, network: Network, resistance: float) -> None:
        """No link may have more than that `resistance`."""
        self._resistance, self._team = resistance, network.team
        order, parents = csgraph.breadth_first_order(_all_links(voxels, network), 0)
        # The black node 0 may not be reached, but it has no residual either.
        ranks = np.zeros(len(parents), np.int32)
        ranks[order] = np.arange(len(order), dtype=np.int32)
        parents[0] = 0
        # Nodes are ranked by their distance, and in the order of their parents.
        self._parents = ranks[parents[order]]
        self._black_ranks = ranks[network.red.links.rows :].copy()
        self._layers = [1]
        while self._layers[-1] < len(order):
            self._layers.append(int(self._parents.searchsorted(np.int32(self._layers[-1]))))

    def dissipation(self, black_residual: np.ndarray) -> float:
        flow = np.zeros(len(self._parents))
        flow[self._black_ranks] = black_residual
        for stop, start in itertools.pairwise(reversed(self._layers)):
            np.add.at(flow, self._parents[start:stop], flow[start:stop].copy())
        return self._resistance * strips.dot(self._team, flow[1:], flow[1:])


def _all_links(voxels: Voxels, network: Network) -> strips.Sparse:
    """The red nodes and then the black ones. Here the first node stands for the end faces."""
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
