"""Diffusion through the pores, by conjugate gradients with multigrid.

`Voxels` makes a `Network` of the pores, `Multigrid` preconditions it with ever coarser graphs, and
`ErrorBound` says when the result is close enough. A network's nodes are red or black, as on a
chessboard, and only the black ones are unknowns.

Long vectors and sparse matrices are worked on in strips that fit the cache and that threads share.
The strips do not depend on the number of threads, so neither does the rounding.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from mkscale.compute.backend import spans
from mkscale.compute.machine import Team
from mkscale.errors import ConvergenceError, InputError

# Each sample's least dissipation, and a function that returns the potentials on the grid.
Solution = tuple[list[float | ConvergenceError], Callable[[], Any]]
Sparse = Any  # one of SciPy's sparse arrays
Result = TypeVar("Result")

STRIP = 2**16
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
    """The search for one sample's potentials, from those of straight channels."""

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
            leaks = product(team, self._network.black_total, black)
            bound += math.ulp(1) * dot(team, leaks, black)
        return dissipation, bound

    def _balance(self) -> tuple[float, np.ndarray]:
        """Return the dissipation and the black nodes' residual, free of accumulated rounding."""
        voxels, network, (red, black) = self._voxels, self._network, self.potentials()
        residual = network.black.links.times(red, plus=voxels.load(_BLACK))
        residual -= network.black_total * black
        drops = 1 - np.concatenate([red[voxels.on_end(_RED, 1)], black[voxels.on_end(_BLACK, 1)]])
        inflow = self._end_weight * float(drops.sum())
        return inflow - dot(network.team, black, residual), residual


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
        guess = product(network.team, residual, network.black.compliance)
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
        return self._resistance * dot(self._team, flow[1:], flow[1:])


def _all_links(voxels: Voxels, network: Network) -> Sparse:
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


class Voxels:
    """The pore voxels as a network, which their regular grid makes far leaner than a graph.

    The nodes of each colour are counted from 1. Node 0 stands for any solid voxel, and stays 0.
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
        """Return a colour's indices in the flattened array. Node 0 is the last voxel, a solid."""
        found = np.flatnonzero(self._pores.ravel()[colour::2].copy())
        found *= 2
        found += colour
        return np.concatenate([[-1], found], dtype=np.int32 if self._pores.size < 2**31 else int)

    def on_end(self, colour: int, end: int) -> slice:
        """Return the nodes that touch the first end face, or the second."""
        layer, index = self._pores[0].size, end * (self._grid[0] - 1)
        places = self._places[colour]
        return slice(*places.searchsorted(np.array([index, index + 1], places.dtype) * layer))

    def load(self, colour: int) -> np.ndarray:
        """Return what flows from the second end face into nodes at the potential 0."""
        load = np.zeros(len(self._places[colour]))
        load[self.on_end(colour, 1)] = 2 * self._weights[0]
        return load

    def ramp(self, colour: int) -> np.ndarray:
        """Return the potentials that straight channels would have."""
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

        links = Matrix(for_strips(self._team, len(places), strip), len(places), self._team)
        is_pore = np.ones(others)
        is_pore[0] = 0
        total = links.times(is_pore)
        for end in (0, 1):
            total[self.on_end(colour, end)] += 2 * self._weights[0]
        total[0] = math.inf
        compliance, total[0] = 1 / total, 0
        return Colour(links, compliance), total

    def coarser(self) -> tuple[Graph, np.ndarray]:
        """Return the graph of the blocks' pieces, and the node there of each red node from 1."""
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
    """Return each voxel's piece, which is negative in the solid, and each piece's block."""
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
    """Return each corner's piece for each pattern of pores. In the solid it is far below 0."""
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


@dataclass(frozen=True)
class Colour:
    """The nodes of one colour."""

    links: Matrix  # the conductances to the nodes of the other colour
    compliance: np.ndarray  # 1 over all that a node conducts, to the end faces too

    def balanced(
        self, others: np.ndarray, load: np.ndarray | None = None, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the potentials at which as much leaves each node as enters it, with `load`."""
        return self.links.times(others, plus=load, scale=self.compliance, out=out)


@dataclass(frozen=True)
class Network:
    """Conductances between nodes that are red or black, like the squares of a chessboard.

    Links join only nodes of different colours. So the red potentials follow from the black ones,
    and a solver has only half of the nodes to find.
    """

    red: Colour
    black: Colour
    black_total: np.ndarray  # all that each black node conducts
    team: Team

    @cached_property
    def spare_red(self) -> np.ndarray:
        """Room for passing values, since fresh memory costs as much as a product does."""
        return np.empty(self.red.links.rows)

    def inflow(self, black: np.ndarray) -> np.ndarray:
        """Return the net flow into the black nodes, once the red ones are balanced."""
        flow = self.black.links.times(self.red.balanced(black, out=self.spare_red))

        def subtract_outflow(at: slice) -> None:
            flow[at] -= self.black_total[at] * black[at]

        for_strips(self.team, len(flow), subtract_outflow)
        return flow

    def descend(
        self, black: np.ndarray, residual: np.ndarray, guess: Callable[[np.ndarray], np.ndarray]
    ) -> Iterator[float]:
        """Improve `black` and its `residual` in place, and yield each fall in the dissipation.

        These are flexible conjugate gradients, since the preconditioner `guess` is not linear.
        """
        team, last = self.team, None
        while True:
            direction = guess(residual)
            if last:
                earlier, inflow, curvature = last
                add(team, direction, dot(team, direction, inflow) / curvature, earlier)
            inflow = self.inflow(direction)
            if not (curvature := -dot(team, direction, inflow)) > 0:
                return  # Nothing but rounding is left.
            step = dot(team, direction, residual) / curvature
            add(team, black, step, direction)
            add(team, residual, step, inflow)
            last = direction, inflow, curvature
            yield step**2 * curvature


def block_shape(sides: Sequence[float], grid: Sequence[int]) -> list[int]:
    """Return how many cells to merge along each axis. Long sides, with weak links, wait."""
    cells = list(zip(sides, grid, strict=True))
    shortest = min((side for side, count in cells if count > 1), default=0)
    return [2 if count > 1 and side < 1.5 * shortest else 1 for side, count in cells]


def summed_links(one: np.ndarray, other: np.ndarray, weights: np.ndarray, count: int) -> Sparse:
    """Return a matrix of `count` nodes, in which parallel links are one."""
    return sparse.csr_array((weights, (one, other)), shape=(count, count)).tocoo(copy=False)


@dataclass(frozen=True)
class Graph:
    """A coarse graph of the pores, in which a node is a connected piece of a block of voxels.

    Pores that are close but not joined stay apart, so the graph winds as the channels do. Links
    join only blocks that share a face, so a chessboard's colours still fit.
    """

    links: Sparse  # each once, from the lower block to the higher
    to_ends: np.ndarray  # each node's conductance to the end faces
    places: list[np.ndarray]  # for each axis, the index of each node's block
    sides: np.ndarray  # of a voxel
    block: np.ndarray  # its size in voxels

    def __len__(self) -> int:
        return len(self.to_ends)

    def size_to_factorize(self) -> float:
        # Loops make a factorization dear, and winding channels have few.
        return max(self.links.nnz - len(self), len(self) / 20)

    def _growth(self) -> list[int]:
        grid = [int(place.max()) + 1 for place in self.places]
        return block_shape(list(self.sides * self.block), grid)

    def is_before_weak_links(self) -> bool:
        """Return whether the next graph is the first to merge across much weaker links."""
        return bool(self.block.max() >= 4 and (self.block < self._growth()).any())

    def coarser(self) -> tuple[Graph, np.ndarray]:
        """Return the graph of larger blocks, and which of its nodes each of ours becomes."""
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
        """Return all that each node conducts."""
        ones = np.ones(len(self))
        return self.to_ends + self.links @ ones + self.links.T @ ones

    def network(self, team: Team) -> tuple[Network, np.ndarray]:
        """Return the same links by colour, and each node's position there, red ones first."""
        is_red = _are_red(self.places)
        order, reds = np.argsort(~is_red, kind="stable"), np.count_nonzero(is_red)
        positions = np.empty(len(self), np.int32)
        positions[order] = np.arange(len(self))
        ends = positions[self.links.row], positions[self.links.col]
        pairs = np.minimum(*ends), np.maximum(*ends) - np.int32(reds)
        links = sparse.csr_array((self.links.data, pairs), shape=(reds, len(self) - reds))
        red_total, black_total = np.split(self.totals()[order], [reds])
        red = Colour(Matrix.of(links, team), 1 / red_total)
        black = Colour(Matrix.of(links.T, team), 1 / black_total)
        return Network(red, black, black_total, team), positions


def _are_red(places: list[np.ndarray]) -> np.ndarray:
    return sum(places[1:], places[0]) & 1 == 0


def for_strips(team: Team, count: int, work: Callable[[slice], Result]) -> list[Result]:
    """Return what `work` gives for each strip of `range(count)`."""
    if count <= STRIP:
        return [work(slice(0, count))]
    strips = spans(count, STRIP)
    parts = team.share(len(strips), lambda _, start, stop: list(map(work, strips[start:stop])))
    return list(itertools.chain(*parts))


def dot(team: Team, one: np.ndarray, other: np.ndarray) -> float:
    # BLAS's threads would fight with ours.
    return float(sum(for_strips(team, len(one), lambda at: np.einsum("i,i", one[at], other[at]))))


def add(team: Team, total: np.ndarray, factor: float, values: np.ndarray) -> None:
    """Add `factor * values` to `total`."""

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
    def of(cls, whole: Sparse, team: Team) -> Matrix:
        whole, (rows, columns) = whole.tocsr(), whole.shape

        def strip(at: slice) -> Sparse:
            # SciPy's own slicing would look at every entry.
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
        """Return `(matrix @ vector + plus) * scale`, in `out` if it is long and that is given."""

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
