"""Cross-validation: the folds, which test whole groups, and the baseline that a model must beat."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mkscale.errors import InputError
from mkscale.model.polynomial import Polynomial
from mkscale.model.spec import ModelSpec

_FOLDS, _ENOUGH_TESTED = 5, 2000  # So many tested samples calibrate an interval.
_SMALL_FOLDS, _SCARCE_GROUPS = 10, 40  # With so few groups, a fifth is too much to go without.
_LEAST_TRAINING, _LEAST_HELD_OUT = 4, 2
LEAST_SAMPLES = _LEAST_TRAINING + _LEAST_HELD_OUT
_HIGHEST_DEGREE, _MOST_TERMS, _SAMPLES_PER_TERM = 4, 250, 8  # of a curved baseline
LEAST_GAIN = 0.02  # A model with more terms must lower the squared error by more than this share.


class Fold(NamedTuple):
    """The rows to fit on, and the rows to test on."""

    training: np.ndarray
    test: np.ndarray


def folds_of(groups: np.ndarray, rows: np.ndarray | None = None, count: int = 0) -> list[Fold]:
    """Divide these `rows`, or all samples, into that many folds, or as many as suit them."""
    rows = np.arange(len(groups)) if rows is None else rows
    distinct = np.unique(groups[rows])
    count = count or (_SMALL_FOLDS if len(distinct) < _SCARCE_GROUPS else _FOLDS)
    runs = np.array_split(distinct, min(count, len(distinct)))
    tested = [np.isin(groups[rows], run) for run in runs]
    return [Fold(rows[~mask], rows[mask]) for mask in tested]


def calibration_folds(groups: np.ndarray) -> list[Fold]:
    """Return only as many folds as an interval needs."""
    folds = folds_of(groups)
    tested = np.cumsum([len(fold.test) for fold in folds])
    return folds[: np.searchsorted(tested, _ENOUGH_TESTED) + 1]


def held_out(groups: np.ndarray, share: float) -> Fold:
    """Hold out the last groups, as near to that share as leaves two or more to train on."""
    if not 0 < share < 1:
        raise InputError(f"`holdout` must lie between 0 and 1, not {share:g}.")
    from_each_on = np.cumsum(np.bincount(groups)[::-1])[::-1]
    misfit = abs(from_each_on - share * len(groups))
    misfit[from_each_on < _LEAST_HELD_OUT] += len(groups)
    is_held = groups >= 2 + np.argmin(misfit[2:])
    training, test = np.flatnonzero(~is_held), np.flatnonzero(is_held)
    if len(training) < _LEAST_TRAINING or len(test) < _LEAST_HELD_OUT:
        raise InputError(
            f"That split leaves {len(training)} samples to fit on and {len(test)} to score on, but "
            f"{_LEAST_TRAINING} and {_LEAST_HELD_OUT} are needed. Change `holdout` or `holdout_by`."
        )
    return Fold(training, test)


def spans_decades(y: np.ndarray) -> bool:
    """Tell whether targets are positive, and so wide that a linear scale hides the small ones."""
    return bool(y.min() > 0 and y.max() >= 100 * np.quantile(y, 0.05))


def baseline(
    fractions: np.ndarray, further: np.ndarray, y: np.ndarray, folds: Sequence[Fold]
) -> np.ndarray:
    """Predict each fold's test samples in turn from their volume fractions and inputs alone.

    The tested samples themselves choose among the mean, a line and some curves, so the baseline is
    never worse on them than the first two.
    """
    both, samples = np.column_stack([fractions, further]), min(len(one.training) for one in folds)
    measured = np.concatenate([y[fold.test] for fold in folds])

    def errors(table: np.ndarray, spec: ModelSpec) -> np.ndarray:
        found = [Polynomial.fit(table[fit], y[fit], spec).predict(table[on]) for fit, on in folds]
        return np.concatenate(found) - measured

    straight = [(both, 0), (fractions, 1), *([(both, 1)] if further.size else [])]
    tried = [errors(table, ModelSpec(degree=degree)) for table, degree in straight]
    best = min(tried, key=lambda found: abs(found).sum())
    for degree in range(1, _HIGHEST_DEGREE + 1):
        terms = math.comb(both.shape[1] + degree, degree)
        if degree > 1 and terms > min(_MOST_TERMS, samples / _SAMPLES_PER_TERM):
            break
        for logarithm in [False] * (degree > 1) + [True] * spans_decades(y):
            found = errors(both, ModelSpec(degree=degree, logarithm=logarithm))
            if (
                abs(found).sum() < abs(best).sum()
                and (1 + LEAST_GAIN) * found @ found < best @ best
            ):
                best = found
    return measured + best
