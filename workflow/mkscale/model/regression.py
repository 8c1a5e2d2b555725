"""One target's regressor, with intervals that are calibrated on errors that it has not seen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np
from scipy.special import stdtrit

from mkscale.errors import InputError
from mkscale.model.folds import Fold
from mkscale.model.gaussian_process import GaussianProcess
from mkscale.model.polynomial import Polynomial

USUAL_LEVEL = 0.9

Regressor = Polynomial | GaussianProcess
Method = Callable[[np.ndarray, np.ndarray], Regressor]  # It fits a target to some inputs.


def predictions(regressor: Regressor, inputs: np.ndarray) -> np.ndarray:
    """In the target's own units."""
    return regressor.warp.inverse(regressor(inputs))


@dataclass(frozen=True)
class Regression:
    regressor: Regressor
    # Each is an error in cross-validation, over the deviation that was expected of it. They
    # are sorted. A file of format 1 has none.
    misses: np.ndarray
    is_positive: bool  # whether all training targets were
    # This is a Gaussian process's largest deviation in cross-validation. It is less sure only of
    # a sample that is unlike all that it knows.
    widest: float | None = None

    @classmethod
    def fit(
        cls, method: Method, inputs: np.ndarray, y: np.ndarray, folds: Sequence[Fold]
    ) -> tuple[Self, np.ndarray]:
        """It also gives the predictions for the folds' test samples, one fold after another."""
        unseen, errors, deviations = [], [], []
        for training, test in folds:
            trial = method(inputs[training], y[training])
            expected = trial(inputs[test])
            unseen.append(trial.warp.inverse(expected))
            deviations.append(trial.deviation(inputs[test]))
            # A training fold may lack the one target that rules a logarithm out.
            with np.errstate(invalid="ignore", divide="ignore"):
                errors.append(abs(trial.warp(y[test]) - expected))
        regressor, deviation = method(inputs, y), np.concatenate(deviations)
        misses = np.sort(np.concatenate(errors) / deviation)
        widest = float(deviation.max()) if isinstance(regressor, GaussianProcess) else None
        regression = cls(regressor, misses[np.isfinite(misses)], bool(y.min() > 0), widest)
        return regression, np.concatenate(unseen)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return predictions(self.regressor, inputs)

    def estimates(self, inputs: np.ndarray, level: float) -> np.ndarray:
        """The rows are the predictions, the interval's two ends, and 1 for an unfamiliar sample."""
        expected, deviation = self.regressor(inputs), self.regressor.deviation(inputs)
        reach = self._factor(level) * deviation
        values = self.regressor.warp.inverse(
            np.stack([expected, expected - reach, expected + reach])
        )
        return np.vstack([values, deviation > (self.widest or np.inf)])

    def _factor(self, level: float) -> float:
        """A new miss is under the kth of n with the probability k / (n + 1)."""
        if not (count := len(self.misses)):
            return np.nan
        if level <= (surest := count / (count + 1)):
            return float(np.quantile(self.misses, level, method="weibull"))
        # There are too few misses to tell, so the tail is taken to be Student's.
        wanted, seen = stdtrit(count, (1 + np.array([level, surest])) / 2)
        return float(self.misses[-1] * wanted / seen)


def checked_level(level: float) -> float:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise InputError(f"`level` must lie between 0 and 1, such as 0.9, not {level!r}.")
    return float(level)
