"""Cross-validation: the folds, which test whole groups, and the baseline that a model must beat."""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from mkscale.errors import InputError
from mkscale.model.polynomial import Polynomial
from mkscale.model.regression import piles_up_at_zero
from mkscale.model.spec import ModelSpec

USUAL_FOLDS, _ENOUGH_TESTED = 5, 2000  # So many tested samples calibrate an interval.
_SMALL_FOLDS, _SCARCE_GROUPS = 10, 40  # With so few groups, a fifth is too much to go without.
_LEAST_TRAINING, _LEAST_HELD_OUT = 4, 2
LEAST_SAMPLES = _LEAST_TRAINING + _LEAST_HELD_OUT
_HIGHEST_DEGREE, _MOST_TERMS, _SAMPLES_PER_TERM = 4, 250, 2.5  # of a curved baseline
LEAST_GAIN = 0.02  # A model with more terms must lower the squared error by more than this share.


class Fold(NamedTuple):
    """The rows to fit on, and the rows to test on."""

    training: np.ndarray
    test: np.ndarray


def folds_of(groups: np.ndarray, rows: np.ndarray | None = None, count: int = 0) -> list[Fold]:
    """Divide these `rows`, or all samples, into that many folds, or as many as suit them."""
    rows = np.arange(len(groups)) if rows is None else rows
    distinct = np.flatnonzero(np.bincount(own := groups[rows]))
    count = count or (_SMALL_FOLDS if len(distinct) < _SCARCE_GROUPS else USUAL_FOLDS)
    runs = np.array_split(distinct, min(count, len(distinct)))
    tested = [(run[0] <= own) & (own <= run[-1]) for run in runs]
    return [Fold(rows[~mask], rows[mask]) for mask in tested]


def calibration_folds(groups: np.ndarray, enough: int = _ENOUGH_TESTED) -> list[Fold]:
    """Return only as many folds as test `enough` samples."""
    folds = folds_of(groups)
    tested = np.cumsum([len(fold.test) for fold in folds])
    return folds[: np.searchsorted(tested, enough) + 1]


def held_out(groups: np.ndarray, share: float) -> Fold:
    """Hold out the last groups, as near to that share as leaves two or more to train on."""
    if not 0 < share < 1:
        raise InputError(f"`holdout` must lie between 0 and 1, not {share:g}.")
    if (sizes := np.bincount(groups)).max() > len(groups) / 2:  # No fit can spare such a group.
        groups = np.unique(np.where(groups == sizes.argmax(), -1, groups), return_inverse=True)[1]
    from_each_on = np.cumsum(np.bincount(groups)[::-1])[::-1]
    misfit = abs(from_each_on - share * len(groups))
    misfit[from_each_on < _LEAST_HELD_OUT] += len(groups)
    is_held = groups >= 2 + np.argmin(misfit[2:])
    training, test = np.flatnonzero(~is_held), np.flatnonzero(is_held)
    if len(training) < _LEAST_TRAINING or len(test) < _LEAST_HELD_OUT:
        raise InputError(
            f"Holding out {share:g} in whole groups leaves {len(training)} samples to fit on and "
            f"{len(test)} to score on, but {_LEAST_TRAINING} and {_LEAST_HELD_OUT} are needed. "
            "Hold out another share, or group the samples more evenly."
        )
    return Fold(training, test)


def spans_decades(y: np.ndarray) -> bool:
    """Tell whether targets are positive, and so wide that a linear scale hides the small ones."""
    return bool(y.min() > 0 and y.max() >= 100 * np.quantile(y, 0.05) and not piles_up_at_zero(y))


def errors_of(measured: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return the absolute errors by which models are compared: over decades, of the logarithms."""
    if spans_decades(measured):
        return abs(np.log(predicted.clip(measured.min() / 10) / measured))
    return abs(predicted - measured)


def baseline(
    fractions: np.ndarray, inputs: Sequence[np.ndarray], y: np.ndarray, folds: Sequence[Fold]
) -> np.ndarray:
    """Predict each fold's test samples in turn from their volume fractions and inputs alone.

    `inputs` holds them on each scale to try. The tested samples themselves choose among the mean,
    a line and some curves, so the baseline is never worse on them than the first two.
    """
    tables = [fractions, *(np.column_stack([fractions, one]) for one in inputs)]
    measured = np.concatenate([y[fold.test] for fold in folds])
    most = min(_MOST_TERMS, *(len(fold.training) / _SAMPLES_PER_TERM for fold in folds))

    def unseen(table: np.ndarray, spec: ModelSpec) -> np.ndarray:
        found = [Polynomial.fit(table[fit], y[fit], spec).predict(table[on]) for fit, on in folds]
        return np.concatenate(found)

    straight = [unseen(fractions, ModelSpec(degree=0))]
    straight += [unseen(table, ModelSpec(degree=1)) for table in tables]
    best = min(straight, key=lambda found: errors_of(measured, found).sum())
    curves = [ModelSpec(degree=degree) for degree in range(2, _HIGHEST_DEGREE + 1)]
    if y.min() > 0:
        curves += [ModelSpec(degree=degree, logarithm=True) for degree in (1, 2)]
    for table, spec in product(tables[1:] or tables, curves):
        if spec.degree == 1 or math.comb(table.shape[1] + spec.degree, spec.degree) <= most:
            found = unseen(table, spec)
            new, old = errors_of(measured, found), errors_of(measured, best)
            if new.sum() < old.sum() and (1 + LEAST_GAIN) * new @ new < old @ old:
                best = found
    return best
