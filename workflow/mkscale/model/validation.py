"""Cross-validation: folds, scores with their spread, and the baseline that a model must beat.

Each sample has the number of a *group*. A fold tests a run of whole groups, so groups keep the
tiles of one file, or of one part of a scan, from being tested on each other.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mkscale.model.polynomial import Polynomial
from mkscale.model.regression import centre_and_scale
from mkscale.model.spec import ModelSpec

Accuracy = dict[str, Any]
# For each way of scoring a target, the keys of the model's accuracy and of the baseline's.
_COMPARISONS = {
    "on held-out samples": ("held_out", "volume_fraction_alone"),
    "in cross-validation": ("cross_validated", "cross_validated_baseline"),
}

_DUPLICATE_TOLERANCE = 1e-3  # in standard deviations of each column
_FOLDS, _ENOUGH_TESTED = 5, 2000  # So many tested samples calibrate an interval.
_HIGHEST_DEGREE, _MOST_TERMS = 4, 250  # of the baseline
LEAST_GAIN = 0.02  # A model with more terms must lower the squared error by more than this share.

# With shuffled labels, R² stays under these. The model's is of fewer samples, and so noisier.
_CHANCE_BASELINE_R2, _CHANCE_MODEL_R2 = 0.25, 0.5
MISPAIRED = (
    "Not even the volume fraction predicts {}, so the labels may be mispaired with the samples."
)


class Fold(NamedTuple):
    """The rows to fit on, and the rows to test on."""

    training: np.ndarray
    test: np.ndarray


def folds_of(groups: np.ndarray, rows: np.ndarray | None = None) -> list[Fold]:
    """Divide these `rows`, or all samples, into folds."""
    rows = np.arange(len(groups)) if rows is None else rows
    distinct = np.unique(groups[rows])
    runs = np.array_split(distinct, min(_FOLDS, len(distinct)))
    tested = [np.isin(groups[rows], run) for run in runs]
    return [Fold(rows[~mask], rows[mask]) for mask in tested]


def calibration_folds(groups: np.ndarray, features: np.ndarray) -> list[Fold]:
    """Return only as many folds as an interval needs.

    Samples with duplicate features stay together, or their errors would be nil.
    """
    together = groups[first_duplicates(features)]
    folds = folds_of(together if np.ptp(together) else groups)
    tested = np.cumsum([len(fold.test) for fold in folds])
    return folds[: np.searchsorted(tested, _ENOUGH_TESTED) + 1]


def random_groups(samples: int) -> np.ndarray:
    """Put each sample in a group of its own, in a fixed random order."""
    return np.random.default_rng(0).permutation(samples)


def first_duplicates(table: np.ndarray) -> np.ndarray:
    """Return for each row the first that equals it but for rounding. Mostly that is itself."""
    centre, scale = centre_and_scale(table)
    standard = (table - centre) / scale
    # Along any one direction, duplicates lie side by side.
    order = np.argsort(standard @ np.random.default_rng(0).normal(size=table.shape[1]))
    is_new = np.r_[True, abs(np.diff(standard[order], axis=0)).max(axis=1) > _DUPLICATE_TOLERANCE]
    firsts = np.empty(len(table), int)
    firsts[order] = np.minimum.reduceat(order, np.flatnonzero(is_new))[np.cumsum(is_new) - 1]
    return firsts


def is_duplicate(inputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Tell for each sample whether it has the inputs and the target of an earlier one."""
    # The target has a unit of its own, so it must not set the scale of the inputs' rounding.
    unit = inputs.std(axis=0).max() / y.std() if np.ptp(y) else 0
    return first_duplicates(np.column_stack([inputs, (y - y.mean()) * unit])) < np.arange(len(y))


def accuracy(measured: np.ndarray, predicted: np.ndarray) -> Accuracy:
    """Return R² and the MAE, each with its standard error. Equal targets have no R²."""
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


@dataclass(frozen=True)
class Evaluation:
    """One target's measured values, beside a model's predictions for the same samples."""

    name: str
    measured: np.ndarray
    predicted: np.ndarray
    interval: tuple[np.ndarray, np.ndarray] | None = None  # low and high
    baseline: np.ndarray | None = None  # predicted from the volume fractions alone

    @property
    def accuracy(self) -> Accuracy:
        """The model's scores, with the share of samples that any intervals hold."""
        scores = accuracy(self.measured, self.predicted)
        return scores | {"coverage": float(self.inside.mean())} if self.interval else scores

    @property
    def baseline_accuracy(self) -> Accuracy:
        assert self.baseline is not None
        return accuracy(self.measured, self.baseline)

    @property
    def inside(self) -> np.ndarray:
        """Whether each measured value is in its interval. Without intervals, all count as in."""
        low, high = self.interval or (-np.inf, np.inf)
        return (low <= self.measured) & (self.measured <= high)


def cross_validated_baseline(
    fractions: np.ndarray, y: np.ndarray, folds: Sequence[Fold]
) -> tuple[int, np.ndarray]:
    """Predict `y` by a polynomial in the volume fractions, of the degree that suits best.

    Return its degree, and the predictions for each fold's test samples in turn.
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
    """Predict a fold's test samples from their volume fractions alone."""
    fitted = Polynomial.fit(fractions[fold.training], y[fold.training], ModelSpec(degree=degree))
    return fitted(fractions[fold.test])


def weakness(targets: Sequence[Mapping[str, Any]]) -> str | None:
    """Return a warning if, for any target, the model is no better than its baseline."""
    found = {target["name"]: text for target in targets if (text := _shortfall(target))}
    if not found:
        return None
    figures = [f"'{name}': {text}" if len(targets) > 1 else text for name, text in found.items()]
    return f"The model is no better than the volume fraction alone ({'; '.join(figures)})."


def may_be_mispaired(baseline_r2: float | None, model_r2: float | None) -> bool:
    """Tell whether neither the baseline nor the model predicts better than chance would."""
    # Structures of one volume fraction may differ only in ways that the model sees.
    return (baseline_r2 or 0) < _CHANCE_BASELINE_R2 and (model_r2 or 0) < _CHANCE_MODEL_R2


def _shortfall(target: Mapping[str, Any]) -> str | None:
    for way, keys in _COMPARISONS.items():
        ours, theirs = (target.get(key, {}).get("r2") for key in keys)
        if ours is not None and ours <= theirs:
            return f"R² {ours:.4g} against {theirs:.4g} {way}"
    return None
