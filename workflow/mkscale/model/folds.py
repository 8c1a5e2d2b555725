"""Dividing samples for cross-validation.

Each sample has a *rank*. Those of one rank stay together, and a fold is a run of ranks. So ranks
can keep the tiles of one file, or of one part of a scan, from being tested on each other.
"""

from typing import NamedTuple

import numpy as np

from mkscale.model.twins import first_twins

_FOLDS, _ENOUGH_TESTED = 5, 2000


class Fold(NamedTuple):
    training: np.ndarray
    test: np.ndarray


def folds_of(ranks: np.ndarray, rows: np.ndarray | None = None) -> list[Fold]:
    """Among these `rows`, or among all."""
    rows = np.arange(len(ranks)) if rows is None else rows
    distinct = np.unique(ranks[rows])
    runs = np.array_split(distinct, min(_FOLDS, len(distinct)))
    tested = [np.isin(ranks[rows], run) for run in runs]
    return [Fold(rows[~mask], rows[mask]) for mask in tested]


def calibration_folds(ranks: np.ndarray, features: np.ndarray) -> list[Fold]:
    """Only as many as an interval needs. Twins stay together, or their errors would be nil."""
    together = ranks[first_twins(features)]
    folds = folds_of(together if np.ptp(together) else ranks)
    tested = np.cumsum([len(fold.test) for fold in folds])
    return folds[: np.searchsorted(tested, _ENOUGH_TESTED) + 1]


def random_ranks(samples: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(samples)
