"""The interface of a regressor, its calibrated intervals, and a fitted model as a function.

Dask workers import this module to predict, so it stays light.
"""

from __future__ import annotations

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial, update_wrapper
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from mkscale.compute.arrays import Array, beside, joined, map_samples, parts_of, to_host
from mkscale.errors import InputError
from mkscale.model.spec import ModelSpec

if TYPE_CHECKING:
    from mkscale.model.features import Projection
    from mkscale.model.inputs import Inputs
    from mkscale.model.response import Response
    from mkscale.model.validation import Fold

USUAL_LEVEL = 0.9
FEW_SAMPLES = 100  # Below this, no sample can be spared, and a choice among many is mostly luck.
_STEADY = 50  # From so many tested samples on, an interval needs no steadying.
_PLAIN_SHARE = 0.8  # of a steadied interval's variance, which comes from the plain errors
_WIDENING = 2.5  # From n samples, it is wider by this ÷ n, since their errors are correlated.
# An input that varies by less than this share of the largest value holds only rounding.
_LEAST_SPREAD = 1e-6


@dataclass(frozen=True)
class Regressor(ABC):
    """A fitted map from each sample's inputs to one target, on the scale of its `warp`.

    A new kind is a dataclass in a file of its own, and a line of `spec.REGRESSORS`.
    """

    warp: Warp
    # Whether its deviation is larger than in cross-validation only for an unfamiliar sample.
    flags_unfamiliar: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def fit(cls, inputs: np.ndarray, y: np.ndarray, spec: ModelSpec, further: int = 0) -> Self:
        """Fit `y` to `inputs`: PCA scores or response features, and then `further` inputs."""

    @abstractmethod
    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Return the expected targets, on the scale of the warp."""

    @abstractmethod
    def deviation(self, inputs: np.ndarray) -> np.ndarray:
        """Return the predictive deviation on that scale, up to a factor that calibration finds."""

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Return the predictions in the target's own units."""
        return self.warp.inverse(self(inputs))

    @staticmethod
    @abstractmethod
    def in_words(spec: ModelSpec) -> str:
        """Name the regressor with its settings, as the commands print it."""

    @staticmethod
    @abstractmethod
    def candidates(
        spec: ModelSpec, samples: int, components: Sequence[int], degrees: Sequence[int]
    ) -> list[ModelSpec]:
        """Return the variations of `spec` that a search should try on that many samples.

        `components` and `degrees` are those that the user asks for, in order, and may be empty.
        """

    def parts(self) -> dict[str, Any]:
        """Return the arrays and JSON values that a model file holds of it."""
        return {name: part for name, part in asdict(self).items() if part is not None}

    @classmethod
    @abstractmethod
    def from_parts(cls, parts: Parts, inputs: int) -> Self:
        """Restore one for that many inputs, and check the shapes of its arrays."""


@dataclass(frozen=True)
class Regression:
    """One target's regressor, with intervals that are calibrated by cross-validation."""

    kind: str  # the regressor's name in the registry
    regressor: Regressor
    # The sorted errors of cross-validation, each over its expected deviation. Format 1 has none.
    residuals: np.ndarray
    is_positive: bool  # whether all training targets were
    widest: float | None  # the largest deviation in cross-validation, if it `flags_unfamiliar`
    usual: float | None = None  # With few samples: the deviation that their plain errors imply

    @classmethod
    def fit(
        cls,
        spec: ModelSpec,
        inputs: np.ndarray,
        y: np.ndarray,
        folds: Sequence[Fold],
        further: int = 0,
    ) -> tuple[Self, np.ndarray]:
        """Return the regression, and the predictions for each fold's test samples in turn."""
        unseen, errors, deviations = [], [], []
        for training, test in folds:
            trial = spec.regressor_class.fit(inputs[training], y[training], spec, further)
            expected = trial(inputs[test])
            unseen.append(trial.warp.inverse(expected))
            deviations.append(trial.deviation(inputs[test]))
            # A training fold may lack the one target that rules a logarithm out.
            with np.errstate(invalid="ignore", divide="ignore"):
                errors.append(abs(trial.warp(y[test]) - expected))
        regressor = spec.regressor_class.fit(inputs, y, spec, further)
        deviation = np.concatenate(deviations)
        residuals = np.sort(np.concatenate(errors) / deviation)
        residuals = residuals[np.isfinite(residuals)]
        widest = float(deviation.max()) if regressor.flags_unfamiliar else None
        regression = cls(spec.regressor, regressor, residuals, bool(y.min() > 0), widest)
        measured, predicted = np.concatenate([y[test] for _, test in folds]), np.concatenate(unseen)
        return regression.steadied(measured, predicted), predicted

    def steadied(self, measured: np.ndarray, predicted: np.ndarray) -> Self:
        """Let the plain errors of a few tested samples have the most say in each interval.

        A regressor's own deviations are erratic with so few, and some models' would be far too
        narrow.
        """
        if len(measured) >= _STEADY or not self.residuals.any():
            return self
        warp = self.regressor.warp
        errors = warp(measured) - warp(predicted.clip(warp.least))
        return replace(self, usual=math.sqrt(np.mean(errors**2) / np.mean(self.residuals**2)))

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return self.regressor.predict(inputs)

    def estimates(self, inputs: np.ndarray, level: float) -> np.ndarray:
        """Return four rows: the predictions, the interval's ends, and 1 if unfamiliar."""
        expected, deviation = self.regressor(inputs), self.regressor.deviation(inputs)
        spread = deviation
        if self.usual is not None:
            spread = np.sqrt(_PLAIN_SHARE * self.usual**2 + (1 - _PLAIN_SHARE) * deviation**2)
        reach = self._factor(level) * spread
        warped = np.stack([expected, expected - reach, expected + reach])
        return np.vstack([self.regressor.warp.inverse(warped), deviation > (self.widest or np.inf)])

    def _factor(self, level: float) -> float:
        from scipy.special import stdtrit

        if not (count := len(self.residuals)):
            return np.nan
        if self.usual is not None:  # Of so few residuals, a quantile is too much a matter of luck.
            size = math.sqrt(np.mean(self.residuals**2)) * (1 + _WIDENING / count)
            return float(size * stdtrit(count, (1 + level) / 2))
        # A new residual is under the kth of n with the probability k / (n + 1).
        if level <= (surest := count / (count + 1)):
            return float(np.quantile(self.residuals, level, method="weibull"))
        # There are too few residuals to tell, so the tail is taken to be Student's.
        wanted, seen = stdtrit(count, (1 + np.array([level, surest])) / 2)
        return float(self.residuals[-1] * wanted / seen)


class Crossing(NamedTuple):
    """A target that is a tortuosity, and so infinite unless its phases join an axis's faces."""

    target: int
    phases: list[int]
    axis: int


@dataclass(frozen=True)
class Prediction:
    """A fitted model as the task that turns structures into predicted properties."""

    encoder: Projection | Response  # gives each sample's features and descriptors
    regressions: Sequence[Regression]  # one for each target
    shape: tuple[int, ...]  # of one sample's targets
    phases: int
    # The least and the greatest of each further input and descriptor in training. Beyond, a sample
    # is extrapolated.
    limits: np.ndarray
    inputs: Inputs
    crossings: Sequence[Crossing]

    @property
    def has_intervals(self) -> bool:
        return all(len(regression.residuals) for regression in self.regressions)

    def values(self, x: Array, inputs: Any, device: str | None) -> Array:
        """Return the predictions, shaped (samples, *shape)."""
        return self._map(lambda own: own, x, inputs, device, self.shape)

    def estimates(self, x: Array, inputs: Any, device: str | None, level: float) -> Array:
        """Return the value, low, high, and 1 if extrapolated, shaped (samples, 4, *shape)."""

        def task(own: Prediction) -> Callable[..., np.ndarray]:
            return update_wrapper(partial(own._estimates, level=level), own.estimates)  # for traces

        return self._map(task, x, inputs, device, (4, *self.shape))

    def _map(
        self,
        task: Callable[..., Any],
        x: Array,
        inputs: Any,
        device: str | None,
        shape: tuple[int, ...],
    ) -> Array:
        """Run the `task` of this model, as adapted to each grid in `x` and to the device."""
        parts, results = parts_of(x), []
        tables = np.split(self.inputs.scaled(inputs, x.shape[0]), len(parts))
        for part, table in zip(parts, tables, strict=True):
            own = replace(self, encoder=self.encoder.for_samples(part, device))
            further = [beside(part, table)] if table.size else []
            results.append(map_samples(task(own), part, shape, *further))
        return joined(results)

    def __call__(self, samples: Array, further: np.ndarray | None = None) -> np.ndarray:
        inputs, _ = self._encode(samples, further)
        values = np.column_stack([regression(inputs) for regression in self.regressions])
        self.warn_of_negative(values)
        return np.maximum(values, self._least(samples)).reshape(-1, *self.shape)

    def _estimates(
        self, samples: Array, further: np.ndarray | None = None, *, level: float
    ) -> np.ndarray:
        inputs, descriptors = self._encode(samples, further)
        least, greatest = self.limits
        rounding = 1e-3 * (greatest - least) + 1e-5 * abs(greatest[-1])
        outside = (descriptors < least - rounding) | (descriptors > greatest + rounding)
        table = np.stack([one.estimates(inputs, level) for one in self.regressions]).T
        table[:, 3] = (outside.any(axis=1) | table[:, 3].any(axis=1))[:, None]
        table[:, :3] = np.maximum(table[:, :3], self._least(samples)[:, None])
        return table.reshape(-1, 4, *self.shape)

    def _encode(self, samples: Array, further: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        features, descriptors = self.encoder.encode(samples, self.phases)
        if further is None:
            return features, descriptors
        further = further.reshape(len(features), -1)
        return np.hstack([features, further]), np.hstack([further, descriptors])

    def _least(self, samples: Array) -> np.ndarray:
        """Return each sample's least targets: for a tortuosity 1, or inf without a path."""
        least = np.full((samples.shape[0], len(self.regressions)), -np.inf)
        for target, phases, axis in self.crossings:
            from mkscale.physics.tortuosity import crossing_pores, voxels_of

            paths = (crossing_pores(voxels_of(one, phases), [axis])[0] for one in to_host(samples))
            least[:, target] = [1 if path.any() else np.inf for path in paths]
        return least

    def warn_of_negative(self, values: np.ndarray) -> None:
        wrong = (values < 0) & [regression.is_positive for regression in self.regressions]
        if count := np.count_nonzero(wrong):
            warnings.warn(
                f"{count:,} of {values.size:,} predictions are negative, down to "
                f"{values[wrong].min():.4g}, though all training targets were positive. "
                "A model with the `regressor` gp gives positive ones.",
                stacklevel=2,
            )


@dataclass(frozen=True)
class Warp:
    """The scale on which a target is fitted: y itself, or with a shift, log(y + shift).

    The logarithm keeps a target positive, and is nearly straight if the shift is large.
    """

    shift: float | None = None
    floor: float = 0  # No prediction is below it.
    knee: float = 0  # Above it the scale is straight, so that extrapolating does not explode.

    @classmethod
    def logarithm(cls, y: np.ndarray) -> Self:
        """Return the warp with the least safe shift. Targets with negative values get none."""
        if y.min() < 0 or not y.any():
            return cls()
        # Targets at or near zero would otherwise become outliers that rule the fit.
        shift = y.mean() if not y.all() or piles_up_at_zero(y) else 0.1 * np.quantile(y, 0.1)
        return cls(float(shift), 0.01 * float(y.min()), 2 * float(y.max()))

    @property
    def least(self) -> float:
        """The lowest value that a prediction can have."""
        return -np.inf if self.shift is None else self.floor

    def __call__(self, y: np.ndarray) -> np.ndarray:
        if self.shift is None:
            return y
        beyond = np.maximum(y - self.knee, 0) / (self.knee + self.shift)
        return np.log(np.minimum(y, self.knee) + self.shift) + beyond

    def inverse(self, warped: np.ndarray) -> np.ndarray:
        if self.shift is None:
            return warped
        curved = np.minimum(warped, np.log(self.knee + self.shift))
        return np.maximum(np.exp(curved) * (1 + warped - curved) - self.shift, self.floor)


def piles_up_at_zero(y: np.ndarray) -> bool:
    """Tell targets that are often nearly zero from those that fill many decades evenly."""
    shares = abs(y) / (abs(y).mean() or 1)
    tiny, next_decade = np.mean(shares < 1e-3), np.mean((shares >= 1e-3) & (shares < 1e-2))
    return bool(tiny > max(0.1, 4 * next_decade))


def centre_and_scale(inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each input's mean and deviation.

    An input that does not vary gets the largest value for its scale, so that it has no say.
    """
    deviations, largest = inputs.std(axis=0), abs(inputs).max() or 1
    return inputs.mean(axis=0), np.where(deviations > _LEAST_SPREAD * largest, deviations, largest)


def checked_level(level: float) -> float:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise InputError(f"`level` must lie between 0 and 1, such as 0.9, not {level!r}.")
    return float(level)


class Parts(dict[str, Any]):
    """Arrays and JSON values from a model file, by name."""

    def array(self, name: str, *shape: int | None, positive: bool = False) -> np.ndarray:
        """Return an array if it is finite and has that shape, in which None is any size."""
        values = self[name]
        fits = values.ndim == len(shape) and all(
            wanted in (None, size) for wanted, size in zip(shape, values.shape, strict=True)
        )
        if not (fits and np.isfinite(values).all()) or (positive and (values <= 0).any()):
            raise ValueError(f"its array {name} does not fit its header")
        return values
