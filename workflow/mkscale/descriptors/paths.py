"""The shortest paths through a phase, from one face of a sample to the opposite one."""

import math
from itertools import product

import numpy as np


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
    reached = np.flatnonzero(distances == 0)
    while reached.size:
        so_far = distances[reached]
        is_settled = so_far <= so_far.min() + steps.min()
        neighbours = reached[is_settled] + offsets
        known, offered = distances.take(neighbours), so_far[is_settled] + lengths
        is_open = known >= 0
        for diagonal, via in detours:
            is_open[diagonal] &= is_open[via].any(axis=1)
        shorter = np.flatnonzero(is_open & (offered < known))
        improved = neighbours.take(shorter)
        np.minimum.at(distances, improved, offered.take(shorter))
        new = np.sort(improved[known.take(shorter) == np.inf])
        reached = np.concatenate([reached[~is_settled], new[:1], new[1:][new[1:] > new[:-1]]])
    return inner


def _detours(moves: list[tuple[int, ...]], rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the moves along `rank` axes at once, and for each those that end one face short."""
    diagonal = [move for move in moves if np.count_nonzero(move) == rank]
    via = [
        [moves.index((*move[:axis], 0, *move[axis + 1 :])) for axis in np.flatnonzero(move)]
        for move in diagonal
    ]
    return np.array([moves.index(move) for move in diagonal]), np.array(via)
