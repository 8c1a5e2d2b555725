"""The pore voxels as a network. Their regular grid makes it far leaner than a general graph."""

import itertools
import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy import ndimage, sparse

from mkscale.compute.threads import Team
from mkscale.physics.pores import strips
from mkscale.physics.pores.graph import Graph, block_shape, summed_links
from mkscale.physics.pores.network import Colour, Network
from mkscale.physics.pores.strips import STRIP, Matrix, Sparse


class Voxels:
    """The nodes of each colour are counted from 1. Node 0 stands for any solid voxel, and stays 0.

    So every node has two links along each axis, and all nodes share one list of conductances.
    """

    def __init__(self, pores: np.ndarray, sides: Sequence[float], team: Team) -> None:
        self._grid, self._sides, self._team = pores.shape, sides, team
        self._weights = np.array(sides, float) ** -2
        # A solid layer after each axis closes the sides. Odd lengths make the colours alternate
        # along the flattened array too.
        self._pores = np.zeros([(count + 1) | 1 for count in pores.shape], bool)
        self._pores[tuple(map(slice, pores.shape))] = pores
        self._places = [self._places_of(colour) for colour in (0, 1)]

    def _places_of(self, colour: int) -> np.ndarray:
        """Its nodes' indices in the flattened array. Node 0 is the last voxel, which is solid."""
        found = np.flatnonzero(self._pores.ravel()[colour::2].copy())
        found *= 2
        found += colour
        return np.concatenate([[-1], found], dtype=np.int32 if self._pores.size < 2**31 else int)

    def on_end(self, colour: int, end: int) -> slice:
        """The nodes that touch the first end face, or the second."""
        layer, index = self._pores[0].size, end * (self._grid[0] - 1)
        places = self._places[colour]
        return slice(*places.searchsorted(np.array([index, index + 1], places.dtype) * layer))

    def load(self, colour: int) -> np.ndarray:
        """What flows from the second end face into nodes at the potential 0."""
        load = np.zeros(len(self._places[colour]))
        load[self.on_end(colour, 1)] = 2 * self._weights[0]
        return load

    def ramp(self, colour: int) -> np.ndarray:
        """The potentials that straight channels would have."""
        ramp = (self._places[colour] // self._pores[0].size + 0.5) / self._grid[0]
        ramp[0] = 0
        return ramp

    def on_grid(self, red: np.ndarray, black: np.ndarray) -> np.ndarray:
        values = np.zeros(self._pores.shape, red.dtype)
        values.ravel()[self._places[0]], values.ravel()[self._places[1]] = red, black
        return values[tuple(map(slice, self._grid))]

    def network(self) -> Network:
        numbers = np.zeros(self._pores.size, np.int32)
        for places in self._places:
            numbers[places] = np.arange(len(places), dtype=np.int32)
        (red, _), (black, black_total) = (self._colour(colour, numbers) for colour in (0, 1))
        return Network(red, black, black_total, self._team)

    def _colour(self, colour: int, numbers: np.ndarray) -> tuple[Colour, np.ndarray]:
        places, others = self._places[colour], len(self._places[1 - colour])
        offsets = [sign * stride for stride in self._pores.strides for sign in (-1, 1)]
        most, width = min(STRIP, len(places)), len(offsets)
        weights = np.tile(self._weights.repeat(2), most)
        starts = np.arange(0, most * width + 1, width, dtype=np.int32)

        def strip(at: slice) -> Sparse:
            own = places[at].astype(np.intp)
            neighbours = np.empty((len(own), width), np.int32)
            for column, offset in enumerate(offsets):
                neighbours[:, column] = numbers.take(own + offset)
            if at.start == 0:
                neighbours[0] = 0
            entries = weights[: neighbours.size], neighbours.ravel(), starts[: len(own) + 1]
            return sparse.csr_array(entries, shape=(len(own), others))

        links = Matrix(strips.for_strips(self._team, len(places), strip), len(places), self._team)
        is_pore = np.ones(others)
        is_pore[0] = 0
        total = links.times(is_pore)
        for end in (0, 1):
            total[self.on_end(colour, end)] += 2 * self._weights[0]
        total[0] = math.inf
        compliance, total[0] = 1 / total, 0
        return Colour(links, compliance), total

    def coarser(self) -> tuple[Graph, np.ndarray]:
        """The graph of the blocks' pieces, and which of its nodes each red node from 1 becomes."""
        block = block_shape(self._sides, self._grid)
        pieces, places = _pieces(self._pores, block)
        count = len(places[0])
        ones, others, weights = zip(*(
            _links_between_blocks(pieces, count, axis, size, self._weights[axis])
            for axis, size in enumerate(block)
        ), strict=True)  # fmt: skip
        links = sparse.coo_array(
            (np.concatenate(weights), (np.concatenate(ones), np.concatenate(others))), (count,) * 2
        )
        ends = pieces[[0, self._grid[0] - 1]]
        to_ends = np.bincount(ends[ends >= 0], minlength=count) * 2 * self._weights[0]
        graph = Graph(links, to_ends, places, np.array(self._sides), np.array(block))
        return graph, pieces.ravel()[self._places[0][1:]]


def _pieces(pores: np.ndarray, block: list[int]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Each voxel's piece, which is negative in the solid, and each piece's block."""
    corners = [
        tuple(slice(start, -1, size) for start, size in zip(corner, block, strict=True))
        for corner in itertools.product(*map(range, block))
    ]
    patterns = np.zeros(pores[corners[0]].shape, np.uint8)
    for bit, corner in enumerate(corners):
        patterns |= pores[corner].view(np.uint8) * np.uint8(1 << bit)
    table, indices = _pieces_of_patterns(tuple(block)), patterns.astype(np.intp)
    counts = (table.max(axis=0) + 1).clip(0).take(indices)
    firsts = counts.cumsum(dtype=np.int32).reshape(counts.shape) - counts
    pieces = np.full(pores.shape, -1, np.int32)
    for own, corner in zip(table, corners, strict=True):
        np.add(firsts, own.take(indices), out=pieces[corner])
    filled = np.flatnonzero(counts != 0)
    blocks = filled.repeat(counts.ravel()[filled])
    return pieces, [place.astype(np.int32) for place in np.unravel_index(blocks, counts.shape)]


@cache
def _pieces_of_patterns(block: tuple[int, ...]) -> np.ndarray:
    """The piece of each corner, for each pattern of pores. In the solid it is far below 0."""
    corners = math.prod(block)
    patterns = np.arange(2**corners)[:, None] >> np.arange(corners) & 1
    labels = np.stack([ndimage.label(one.reshape(block))[0].ravel() for one in patterns], axis=1)
    return np.where(labels > 0, labels - 1, np.iinfo(np.int32).min).astype(np.int32)


def _links_between_blocks(
    pieces: np.ndarray, count: int, axis: int, size: int, weight: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    before = [slice(None)] * axis
    lower = pieces[(*before, slice(size - 1, -1, size))]
    upper = pieces[(*before, slice(size, None, size))]
    is_open = (lower | upper) >= 0
    faces = np.ones(np.count_nonzero(is_open), np.int8)
    links = summed_links(lower[is_open], upper[is_open], faces, count)
    return links.row, links.col, links.data * weight
