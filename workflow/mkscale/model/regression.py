"""One target's regressor, with intervals that are calibrated on errors that it has not seen."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, update_wrapper
from numbers import Real
from typing import Self

import numpy as np
from scipy.special import stdtrit

from mkscale.compute.arrays import Array, map_samples
from mkscale.compute.backend import Device, Grid
from mkscale.errors import InputError
from mkscale.model.features import Encoder
from mkscale.model.gaussian_process import GaussianProcess
from mkscale.model.polynomial import Polynomial
from mkscale.model.validation import Fold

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


# A fitted model as a function of structures. Dask workers import this, so it stays light.


@dataclass(frozen=True)
class Prediction:
    """Structures to the predicted properties, in one task."""

    encoder: Encoder
    regressions: tuple[Regression, ...]  # one for each target
    shape: tuple[int, ...]  # of one sample's targets
    phases: int
    limits: np.ndarray  # the least and the greatest of each of the encoder's places, in training

    def on(self, device: Device) -> Self:
        return replace(self, encoder=self.encoder.on(device))

    def for_grid(self, grid: Grid) -> Self:
        return replace(self, encoder=self.encoder.for_grid(grid))

    @property
    def has_intervals(self) -> bool:
        return all(len(regression.misses) for regression in self.regressions)

    def __call__(self, samples: Array) -> np.ndarray:
        inputs = self.encoder.encode(samples, self.phases).inputs
        values = np.column_stack([regression(inputs) for regression in self.regressions])
        self.warn_of_negative(values)
        return values.reshape(-1, *self.shape)

    def estimates(self, x: Array, level: float) -> Array:
        """Shaped (samples, 4, *shape): the value, low, high, and 1 if it is extrapolated."""
        named = update_wrapper(partial(self._estimates, level=level), self.estimates)  # for traces
        return map_samples(named, x, (4, *self.shape))

    def _estimates(self, samples: Array, level: float) -> np.ndarray:
        inputs, places = self.encoder.encode(samples, self.phases)
        least, greatest = self.limits
        rounding = 1e-3 * (greatest - least) + 1e-5 * abs(greatest[-1])
        outside = ((places < least - rounding) | (places > greatest + rounding)).any(axis=1)
        table = np.stack([one.estimates(inputs, level) for one in self.regressions]).T
        table[:, 3] = (outside | table[:, 3].any(axis=1))[:, None]
        return table.reshape(-1, 4, *self.shape)

    def warn_of_negative(self, values: np.ndarray) -> None:
        wrong = (values < 0) & [regression.is_positive for regression in self.regressions]
        if count := np.count_nonzero(wrong):
            warnings.warn(
                f"{count:,} of {values.size:,} predictions are negative, down to "
                f"{values[wrong].min():.4g}, though all training targets were positive. "
                "A model with the `regressor` gp gives positive ones.",
                stacklevel=2,
            )
