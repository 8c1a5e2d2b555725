"""A model's scores: its error with a range, and whether the data can tell it from the baseline."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy

from mkscale.model.spec import ModelSpec
from mkscale.model.validation import Fold, calibration_folds, errors_of, spans_decades

MOST_KEPT = 5000  # training samples, in a model's evidence
_CURVE_POINTS, _CURVE_LEAST_POINTS, _CURVE_LEAST_SAMPLES, _CURVE_TESTED = 5, 3, 4, 300
_FLAT = 0.15  # An error that falls by less than this share as samples double has levelled off.
Accuracy = dict[str, Any]

_SURE = 0.975
# The errors of n cross-validated samples are correlated. A range holds the error on new samples
# nine times in ten if it is wider than Student's by 8 ÷ n, and at most by 40 %.
_STRETCH, _MOST_STRETCH = 8, 0.4
_LEAST_FREEDOM = 4  # Two or three groups alone would give a range without end.
_WORTH_HAVING = 0.1  # A gain of less than this share of the baseline's error is none.
_POWER = 0.84  # so many standard errors more, and four studies in five would show a true gain


def accuracy(
    measured: np.ndarray, predicted: np.ndarray, groups: np.ndarray | None = None
) -> Accuracy:
    """Return R², and the MAE with its likely range on new samples. Equal targets have no R²."""
    errors = abs(predicted - measured)
    mae, mean = float(errors.mean()), abs(float(measured.mean()))
    has_one_sign = mean > 0 and (measured.min() >= 0 or measured.max() <= 0)
    scores: Accuracy = {
        "samples": len(errors),
        "r2": float(1 - np.mean(errors**2) / measured.var()) if np.ptp(measured) else None,
        "mae": mae,
        "relative_mae": mae / mean if has_one_sign else None,
    }
    if len(errors) > 1 and mae:
        # A few samples seldom hold the largest errors, so the range reaches further up than down.
        reach, widening = margin(errors, groups) / mae, min(_MOST_STRETCH, _STRETCH / len(errors))
        scores["mae_range"] = [mae * math.exp(reach * k) for k in (-1 - widening, 1 + 2 * widening)]
    if spans_decades(measured):
        logs = errors_of(measured, predicted)
        scores["log_r2"] = float(1 - np.mean(logs**2) / np.log(measured).var())
        scores["factor"] = math.exp(logs.mean())
    return scores


def margin(values: np.ndarray, groups: np.ndarray | None = None) -> float:
    """Return how far the mean of the values may be off, allowing for groups that err alike."""
    centred, count = values - values.mean(), len(values)
    variance, freedom = centred @ centred / (count - 1) / count, count - 1
    if groups is not None and len(np.unique(groups)) > 1:
        sums = np.bincount(np.unique(groups, return_inverse=True)[1], centred)
        variance = max(variance, sums.var(ddof=1) * len(sums) / count**2)
        freedom = min(freedom, max(len(sums) - 1, _LEAST_FREEDOM))
    return float(scipy.special.stdtrit(freedom, _SURE) * math.sqrt(variance))


@dataclass(frozen=True)
class Evaluation:
    """One target's measured values, beside a model's predictions for the same samples."""

    name: str
    measured: np.ndarray
    predicted: np.ndarray
    interval: tuple[np.ndarray, np.ndarray] | None = None  # low and high
    baseline: np.ndarray | None = None  # predicted from the volume fractions and inputs alone
    groups: np.ndarray | None = None

    @property
    def accuracy(self) -> Accuracy:
        """The model's scores, with the share of samples that any intervals hold."""
        scores = accuracy(self.measured, self.predicted, self.groups)
        return scores | {"coverage": float(self.inside.mean())} if self.interval else scores

    @property
    def baseline_accuracy(self) -> Accuracy:
        assert self.baseline is not None
        return accuracy(self.measured, self.baseline, self.groups)

    @property
    def inside(self) -> np.ndarray:
        """Whether each measured value is in its interval. Without intervals, all count as in."""
        low, high = self.interval or (-np.inf, np.inf)
        return (low <= self.measured) & (self.measured <= high)

    def comparison(self, samples: int) -> dict[str, Any]:
        """Set the model's errors against the baseline's, sample by sample.

        Its `standing` is "better", "no better" or "unclear". For the last, `needed` says about
        how many labels would tell, where now there are that many `samples`.
        """
        assert self.baseline is not None
        theirs = errors_of(self.measured, self.baseline)
        gains = theirs - errors_of(self.measured, self.predicted)
        gain, doubt, least = gains.mean(), margin(gains, self.groups), _WORTH_HAVING * theirs.mean()
        if gain > doubt:
            return {"standing": "better"}
        # A model that is far behind has such wild errors that no margin would settle it.
        if gain + doubt <= least or gain < -theirs.mean() / 2:
            return {"standing": "no better"}
        growth = ((1 + _POWER / 2) * doubt / max(abs(gain), least)) ** 2
        return {"standing": "unclear", "needed": int(float(f"{max(growth, 1.5) * samples:.2g}"))}


class LearningCurve(NamedTuple):
    """The cross-validated error of a model that is fitted on ever more samples."""

    sizes: list[int]
    errors: np.ndarray  # absolute, shaped (sizes, tested samples)
    is_falling: bool


@dataclass(frozen=True)
class Evidence:
    """What a model keeps of its samples, for its plots, its page and its importances."""

    rows: np.ndarray  # of the tested samples
    evaluations: list[Evaluation]
    # These are of all training samples, or of a few thousand at random.
    inputs: np.ndarray
    targets: np.ndarray
    groups: np.ndarray

    def learning_curve(self, spec: ModelSpec, further: int, target: int) -> LearningCurve | None:
        """Return a curve, unless it would have too few points, or be too noisy to show a trend."""
        folds = calibration_folds(self.groups, _CURVE_TESTED)
        y, rng = self.targets[:, target], np.random.default_rng(0)
        most = min(len(fold.training) for fold in folds)
        least = max(_CURVE_LEAST_SAMPLES, spec.terms_with(further) + 1)
        sizes = [most >> n for n in reversed(range(_CURVE_POINTS)) if most >> n >= least]
        if len(sizes) < _CURVE_LEAST_POINTS or len(y) == MOST_KEPT:
            return None

        def errors_with(size: int, fold: Fold) -> np.ndarray:
            rows = rng.choice(fold.training, size, replace=False)
            regressor = spec.regressor_class.fit(self.inputs[rows], y[rows], spec, further)
            return abs(regressor.predict(self.inputs[fold.test]) - y[fold.test])

        errors = np.array([np.hstack([errors_with(size, one) for one in folds]) for size in sizes])
        falls = errors[-2] - errors[-1]
        doubt = margin(falls, self.groups[np.concatenate([fold.test for fold in folds])])
        if falls.mean() > doubt or abs(falls.mean()) + doubt <= _FLAT * errors[-2].mean():
            return LearningCurve(sizes, errors, bool(falls.mean() > doubt))
        return None
