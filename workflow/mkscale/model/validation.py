"""Cross-validation: folds, scores with their spread, and the baseline that a model must beat."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mkscale.model.polynomial import Polynomial, centre_and_scale

Accuracy = dict[str, Any]
# For each way of scoring a target, the keys of the model's accuracy and of the baseline's.
_COMPARISONS = {
    "on held-out samples": ("held_out", "volume_fraction_alone"),
    "in cross-validation": ("cross_validated", "cross_validated_baseline"),
}

_TOLERANCE = 1e-3  # in standard deviations of each column

_FOLDS, _ENOUGH_TESTED = 5, 2000

_HIGHEST_DEGREE, _MOST_TERMS = 4, 250
LEAST_GAIN = 0.02  # A model with more terms must lower the squared error by more than this share.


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


def first_twins(table: np.ndarray) -> np.ndarray:
    """For each row, the first row that equals it but for rounding. Mostly that is itself."""
    centre, scale = centre_and_scale(table)
    standard = (table - centre) / scale
    # Along any one direction, twins lie side by side.
    order = np.argsort(standard @ np.random.default_rng(0).normal(size=table.shape[1]))
    is_new = np.r_[True, abs(np.diff(standard[order], axis=0)).max(axis=1) > _TOLERANCE]
    firsts = np.empty(len(table), int)
    firsts[order] = np.minimum.reduceat(order, np.flatnonzero(is_new))[np.cumsum(is_new) - 1]
    return firsts


def repeats(inputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Whether each sample has the inputs and the target of an earlier one."""
    # The target has a unit of its own, so it must not set the scale of the inputs' rounding.
    unit = inputs.std(axis=0).max() / y.std() if np.ptp(y) else 0
    return first_twins(np.column_stack([inputs, (y - y.mean()) * unit])) < np.arange(len(y))


def accuracy(measured: np.ndarray, predicted: np.ndarray) -> Accuracy:
    """A spread is a standard error. R² has no value if the targets are all equal."""
    errors, r2, r2_spread = abs(predicted - measured), None, None
    if np.ptp(measured):
        squares, variations = errors**2, (measured - measured.mean()) ** 2
        unexplained = squares.mean() / variations.mean()
        r2 = float(1 - unexplained)
        r2_spread = _standard_error((squares - unexplained * variations) / variations.mean())
    has_one_sign = measured.any() and (measured.min() >= 0 or measured.max() <= 0)
    return {
        "samples": len(errors),
        "r2": r2,
        "mae": float(errors.mean()),
        "relative_mae": float(errors.mean() / abs(measured.mean())) if has_one_sign else None,
        "r2_spread": r2_spread,
        "mae_spread": _standard_error(errors),
    }


def _standard_error(values: np.ndarray) -> float | None:
    return float(values.std(ddof=1) / math.sqrt(len(values))) if len(values) > 1 else None


def coverage(measured: np.ndarray, low: np.ndarray, high: np.ndarray) -> float:
    """The share of samples that their intervals hold."""
    return float(np.mean((low <= measured) & (measured <= high)))


def cross_validated_baseline(
    fractions: np.ndarray, y: np.ndarray, folds: Sequence[Fold]
) -> tuple[int, np.ndarray]:
    """The degree of the polynomial that suits best, so that it is no straw man.

    It also gives the predictions for the folds' test samples, one fold after another.
    """
    most = min(_MOST_TERMS, *(len(fold.training) for fold in folds))
    degrees = [
        n for n in range(_HIGHEST_DEGREE + 1) if math.comb(fractions.shape[1] + n, n) <= most
    ]
    unseen = [np.concatenate([baseline(fractions, y, fold, n) for fold in folds]) for n in degrees]
    measured = np.concatenate([y[fold.test] for fold in folds])
    errors = np.sum((np.array(unseen) - measured) ** 2, axis=1)
    degree = int(np.argmax(errors <= (1 + LEAST_GAIN) * errors.min()))
    return degree, unseen[degree]


def baseline(fractions: np.ndarray, y: np.ndarray, fold: Fold, degree: int) -> np.ndarray:
    return Polynomial.fit(fractions[fold.training], y[fold.training], degree)(fractions[fold.test])


def weakness(targets: Sequence[Mapping[str, Any]]) -> str | None:
    """A warning if, for any target, the model is no better than its baseline."""
    found = {target["name"]: text for target in targets if (text := _shortfall(target))}
    if not found:
        return None
    figures = [f"'{name}': {text}" if len(targets) > 1 else text for name, text in found.items()]
    return f"The model is no better than the volume fraction alone ({'; '.join(figures)})."


def _shortfall(target: Mapping[str, Any]) -> str | None:
    for way, keys in _COMPARISONS.items():
        ours, theirs = (target.get(key, {}).get("r2") for key in keys)
        if ours is not None and ours <= theirs:
            return f"R² {ours:.4g} against {theirs:.4g} {way}"
    return None
