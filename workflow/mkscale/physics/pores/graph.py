"""Ever coarser graphs of the pores. A node is a connected piece of a block of voxels.

Pores that are close but not joined stay apart, so a coarse graph winds as the channels do. Links
join only blocks that share a face, so a chessboard's colours still fit.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from mkscale.compute.threads import Team
from mkscale.physics.pores.network import Colour, Network
from mkscale.physics.pores.strips import Matrix, Sparse


def block_shape(sides: Sequence[float], grid: Sequence[int]) -> list[int]:
    """Long sides are not doubled until the others catch up, since their links are weak."""
    cells = list(zip(sides, grid, strict=True))
    shortest = min((side for side, count in cells if count > 1), default=0)
    return [2 if count > 1 and side < 1.5 * shortest else 1 for side, count in cells]


def summed_links(one: np.ndarray, other: np.ndarray, weights: np.ndarray, count: int) -> Sparse:
    """A matrix of `count` nodes, in which parallel links are one."""
    return sparse.csr_array((weights, (one, other)), shape=(count, count)).tocoo(copy=False)


@dataclass(frozen=True)
class Graph:
    links: Sparse  # each once, from the lower block to the higher
    to_ends: np.ndarray  # each node's conductance to the end faces
    places: list[np.ndarray]  # for each axis, the index of each node's block
    sides: np.ndarray  # of a voxel
    block: np.ndarray  # its size in voxels

    def __len__(self) -> int:
        return len(self.to_ends)

    def size_to_factorize(self) -> float:
        """It is loops that make a factorization dear, and winding channels have few."""
        return max(self.links.nnz - len(self), len(self) / 20)

    def _growth(self) -> list[int]:
        grid = [int(place.max()) + 1 for place in self.places]
        return block_shape(list(self.sides * self.block), grid)

    def is_before_weak_links(self) -> bool:
        """Whether the next graph is the first to merge nodes across much weaker links."""
        return bool(self.block.max() >= 4 and (self.block < self._growth()).any())

    def coarser(self) -> tuple["Graph", np.ndarray]:
        """The graph of larger blocks, and which of its nodes each of ours becomes."""
        growth = self._growth()
        places = [place >> (size - 1) for place, size in zip(self.places, growth, strict=True)]
        one, other, weights = self.links.row, self.links.col, self.links.data
        # Neighbouring blocks differ in colour, so a link within one colour is within one block.
        is_red = _are_red(places)
        is_inner = is_red[one] == is_red[other]
        inner, outer = np.flatnonzero(is_inner), np.flatnonzero(~is_inner)
        joined = sparse.csr_array((weights[inner], (one[inner], other[inner])), self.links.shape)
        count, merged = csgraph.connected_components(joined, directed=False)
        member = np.empty(count, np.intp)
        member[merged] = np.arange(len(self))
        return Graph(
            summed_links(merged[one[outer]], merged[other[outer]], weights[outer], count),
            np.bincount(merged, self.to_ends, count),
            [place[member] for place in places],
            self.sides,
            self.block * growth,
        ), merged

    def totals(self) -> np.ndarray:
        """All that each node conducts."""
        ones = np.ones(len(self))
        return self.to_ends + self.links @ ones + self.links.T @ ones

    def network(self, team: Team) -> tuple[Network, np.ndarray]:
        """The same links by colour, and each node's rank there, where the red ones come first."""
        is_red = _are_red(self.places)
        order, reds = np.argsort(~is_red, kind="stable"), np.count_nonzero(is_red)
        ranks = np.empty(len(self), np.int32)
        ranks[order] = np.arange(len(self))
        ends = ranks[self.links.row], ranks[self.links.col]
        pairs = np.minimum(*ends), np.maximum(*ends) - np.int32(reds)
        links = sparse.csr_array((self.links.data, pairs), shape=(reds, len(self) - reds))
        red_total, black_total = np.split(self.totals()[order], [reds])
        red = Colour(Matrix.of(links, team), 1 / red_total)
        black = Colour(Matrix.of(links.T, team), 1 / black_total)
        return Network(red, black, black_total, team), ranks


def _are_red(places: list[np.ndarray]) -> np.ndarray:
    return sum(places[1:], places[0]) & 1 == 0
