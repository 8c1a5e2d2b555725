"""The shortest paths through a phase, from one face of a sample to the opposite one."""

import math
from itertools import product

import numpy as np

_AT_ONCE = 2**13  # voxels, each with its 26 neighbours


def relative_path(pores: np.ndarray, axis: int, steps: np.ndarray) -> float:
    """Return the mean shortest path from the first face to the last, over the straight one.

    `pores` marks only clusters that join the two, and `steps` are the sides of a voxel.
    """
    if not pores.any():
        return math.inf
    pores = np.moveaxis(pores, axis, 0)
    steps = np.array([steps[axis], *np.delete(steps, axis)])
    lengths = _distances_from_last_face(pores, steps)[0][pores[0]]
    # Half a voxel lies between a face and the centres next to it.
    return float((lengths.mean(dtype=float) + steps[0]) / (len(pores) * steps[0]))


def _distances_from_last_face(pores: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Run Dijkstra's algorithm, settling at once all voxels that no further move could improve.

    A move goes to any of the 26 neighbours, but to a diagonal one only if faces join the two within
    their block. So no path slips between voxels that meet at an edge.
    """
    padded = np.full(np.add(pores.shape, 2), -np.inf, np.float32)  # which stands for a wall
    inner = padded[(slice(1, -1),) * pores.ndim]
    np.copyto(inner, np.inf, where=pores)
    inner[-1][pores[-1]] = 0
    moves = sorted(product((-1, 0, 1), repeat=pores.ndim), key=np.count_nonzero)[1:]
    offsets = (np.array(moves) @ padded.strides // padded.itemsize)[:, None]
    lengths = np.linalg.norm(moves * steps, axis=1, keepdims=True).astype(np.float32)
    detours = [_detours(moves, rank) for rank in range(2, pores.ndim + 1)]
    distances = padded.reshape(-1)

    def move_on(settled: np.ndarray) -> np.ndarray:
        """Shorten the distances of these voxels' neighbours, and return those that had none."""
        neighbours = settled + offsets
        known, offered = distances.take(neighbours), distances[settled] + lengths
        is_open = known >= 0
        for diagonal, via in detours:
            is_open[diagonal] &= is_open[via].any(axis=1)
        shorter = np.flatnonzero(is_open & (offered < known))
        improved = neighbours.take(shorter)
        np.minimum.at(distances, improved, offered.take(shorter))
        new = np.sort(improved[known.take(shorter) == np.inf])
        return new[np.diff(new, prepend=-1) > 0]

    reached = np.flatnonzero(distances == 0)
    while reached.size:
        is_settled = (so_far := distances[reached]) <= so_far.min() + steps.min()
        settled = reached[is_settled]
        parts = (settled[start : start + _AT_ONCE] for start in range(0, len(settled), _AT_ONCE))
        reached = np.concatenate([reached[~is_settled], *map(move_on, parts)])
    return inner


def _detours(moves: list[tuple[int, ...]], rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the moves along `rank` axes at once, and for each those that end one face short."""
    diagonal = [move for move in moves if np.count_nonzero(move) == rank]
    via = [
        [moves.index((*move[:axis], 0, *move[axis + 1 :])) for axis in np.flatnonzero(move)]
        for move in diagonal
    ]
    return np.array([moves.index(move) for move in diagonal]), np.array(via)
