"""Groups of samples that must not be tested on each other, and the copies that make some.

Each sample has the number of its group. Dask workers import this module, so it stays light.
"""

import hashlib
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import scipy

from mkscale.compute.arrays import Array, computed, map_samples, to_host, volume_fractions
from mkscale.model.regression import centre_and_scale

LEAST_GROUPS = 3  # One is held out, and cross-validation needs two.
_DUPLICATE_TOLERANCE, _COPY_TOLERANCE = 1e-3, 1e-4  # in standard deviations of each column


class Survey(NamedTuple):
    """What one quick pass over the samples tells."""

    fractions: np.ndarray  # shaped (samples, phases)
    originals: np.ndarray  # for each sample, the first of its mirrored, turned or shifted copies

    @classmethod
    def of(cls, x: Array, phases: int) -> Self:
        table = computed(map_samples(partial(_survey, phases=phases), x, (phases + 1,)))
        _, firsts, numbers = np.unique(table, axis=0, return_index=True, return_inverse=True)
        # Tiles within one grain are alike by chance, and would tie all their regions together.
        is_blank = table[:, :-1].max(axis=1) == 1
        return cls(table[:, :-1], np.where(is_blank, np.arange(len(table)), firsts[numbers]))

    @property
    def distinct(self) -> int:
        """The number of samples that are no copy of another."""
        return len(np.unique(self.originals))


def _survey(samples: Array, phases: int) -> np.ndarray:
    samples = to_host(samples)
    fingerprints = [_fingerprint(one.astype(np.uint8, copy=False)) for one in samples]
    return np.column_stack([volume_fractions(samples, phases), fingerprints])


def _fingerprint(structure: np.ndarray) -> int:
    """Digest each axis's interfaces, and the autocorrelation of its slices' sums, in any order."""
    traits = []
    for axis in range(structure.ndim):
        slices = np.ascontiguousarray(structure.swapaxes(0, axis)).reshape(
            structure.shape[axis], -1
        )
        sums = slices.sum(axis=1, dtype=np.uint32).astype(np.int64)
        interfaces = np.count_nonzero(slices != np.roll(slices, 1, axis=0))
        traits.append(np.r_[interfaces, np.correlate(np.tile(sums, 2), sums)].tobytes())
    return int.from_bytes(hashlib.sha256(b"".join(sorted(traits))).digest()[:6])  # fits a float


def with_copies(groups: np.ndarray, originals: np.ndarray) -> np.ndarray:
    """Merge two groups if half of either has its copies in the other, unless too few are left."""
    sizes, ends = np.bincount(groups), np.array([groups, groups[originals]])
    pairs, links = np.unique(np.sort(ends[:, ends[0] != ends[1]], 0), axis=1, return_counts=True)
    # Tiles with little in them are often alike by chance, and would chain all regions together.
    pairs = pairs[:, 2 * links >= sizes[pairs].min(axis=0)]
    graph = scipy.sparse.coo_array((np.ones(pairs.shape[1]), pairs), shape=(len(sizes), len(sizes)))
    merged = scipy.sparse.csgraph.connected_components(graph, directed=False)[1][groups]
    # It gets the number of its first sample, so it is as likely to be held out as any other.
    np.minimum.at(firsts := np.full(len(sizes), len(groups)), merged, np.arange(len(groups)))
    numbers = groups[firsts[merged]]
    ranks = np.cumsum(np.bincount(numbers) > 0)
    return groups if ranks[-1] < min(len(sizes), LEAST_GROUPS) else ranks[numbers] - 1


def originals_by(invariants: np.ndarray) -> np.ndarray:
    """Return each sample's first copy, by numbers that mirroring, turning and shifting keep."""
    return first_duplicates(invariants, _COPY_TOLERANCE)


def first_duplicates(table: np.ndarray, tolerance: float = _DUPLICATE_TOLERANCE) -> np.ndarray:
    """Return for each row the first that equals it but for rounding. Mostly that is itself."""
    centre, scale = centre_and_scale(table := np.asfortranarray(table))
    standard = (table - centre) / scale
    # Along any one direction, duplicates lie side by side.
    order = np.argsort(standard @ np.random.default_rng(0).normal(size=table.shape[1]))
    is_new = np.r_[True, abs(np.diff(standard.T.take(order, axis=1))).max(axis=0) > tolerance]
    firsts = np.empty(len(table), int)
    firsts[order] = np.minimum.reduceat(order, np.flatnonzero(is_new))[np.cumsum(is_new) - 1]
    return firsts


def is_duplicate(inputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Tell for each sample whether it has the inputs and the target of an earlier one."""
    # The target has a unit of its own, so it must not set the scale of the inputs' rounding.
    unit = inputs.std(axis=0).max() / y.std() if np.ptp(y) else 0
    return first_duplicates(np.column_stack([inputs, (y - y.mean()) * unit])) < np.arange(len(y))
