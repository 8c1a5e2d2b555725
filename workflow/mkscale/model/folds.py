"""Dividing samples for cross-validation.

Each sample has a *rank*. Those of one rank stay together, and a fold is a run of ranks. So ranks
can keep the tiles of one file, or of one part of a scan, from being tested on each other.
"""

from typing import NamedTuple

import numpy as np

_FOLDS = 5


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


def enough_of(folds: list[Fold], samples: int = 2000) -> list[Fold]:
    """The first few, which test that many samples. More would hardly change an interval."""
    tested = np.cumsum([len(fold.test) for fold in folds])
    return folds[: np.searchsorted(tested, samples) + 1]


def random_ranks(samples: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(samples)
