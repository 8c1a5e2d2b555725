"""Choosing a design by cross-validation, on features that are computed once."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import clone

from mkscale.compute.arrays import Array
from mkscale.errors import InputError
from mkscale.model.design import Design
from mkscale.model.estimator import PropertyModel, TrainingSet
from mkscale.model.pca_solver import FeatureMatrix, RowSubset, decompose
from mkscale.model.regression import USUAL_LEVEL, Regression, predictions
from mkscale.model.response import Response
from mkscale.model.validation import (
    LEAST_GAIN,
    Fold,
    accuracy,
    baseline,
    calibration_folds,
    coverage,
    cross_validated_baseline,
    repeats,
)
from mkscale.progress import with_progress
from mkscale.spacing import Spacing

# Every kind of features of one set of samples, each computed once, when it is first needed.


_TOLERANCE, _ROUGH_TOLERANCE, _MOST_PASSES = 1e-4, 3e-2, 200


@dataclass
class Workbench:
    x: Array
    template: PropertyModel  # It has the settings that are no part of a design.
    phases: int
    spacing: Spacing | None
    reading: Callable[[str], AbstractContextManager[object]]  # It surrounds each named pass.
    _matrices: dict[int | None, FeatureMatrix] = field(default_factory=dict, init=False)

    def new_model(self, design: Design) -> PropertyModel:
        model: PropertyModel = clone(self.template).set_params(**asdict(design))
        if design.features == "response":
            model.set_params(correlations=PropertyModel().correlations)
        return model

    def training_set(self, design: Design) -> TrainingSet:
        """Of all the samples."""
        if design.features == "response":
            return self._response
        pca = self.new_model(design)._new_pca()
        return TrainingSet.of_statistics(pca, self._matrix(design.cutoff))

    def inputs(self, design: Design, training: np.ndarray, *, rough: bool = False) -> np.ndarray:
        """A regression's inputs for every sample, in which only the `training` rows have a say.

        There are fewer PCA scores than the design asks for if those rows have a lower rank.
        `rough` ones take fewer passes, and are good enough to compare designs.
        """
        if design.features == "response":
            return self._response.encoded.inputs
        matrix, none = self._matrix(design.cutoff), np.empty((self.x.shape[0], 0))
        size = math.prod(matrix.features.statistics.shape)
        if not (count := min(design.n_components, len(training) - 1, size)):
            return none
        subset, tolerance = RowSubset(matrix, training), _ROUGH_TOLERANCE if rough else _TOLERANCE
        result = decompose(subset, count, tolerance, _MOST_PASSES, np.random.RandomState(0))
        if not result.rank:
            return none
        weights = result.scores / result.singular_values[: result.rank] ** 2
        return subset.product_with_all(weights, np.float64)

    @cached_property
    def _response(self) -> TrainingSet:
        response = Response.checked(self.x.ndim - 1, self.phases, self.template.steps, self.spacing)
        with self.reading("response features"):
            return TrainingSet.of_response(response, self.x, self.template.device)

    def _matrix(self, cutoff: int | None) -> FeatureMatrix:
        if cutoff not in self._matrices:
            pca = self.new_model(Design(1, cutoff=cutoff))._new_pca()
            with self.reading("statistics" + ("" if cutoff is None else f" with cutoff {cutoff}")):
                self._matrices[cutoff] = pca._feature_matrix(self.x)
        return self._matrices[cutoff]


# In a race, a design drops out once so many samples show its squared error to be this much worse.
_ENOUGH_TO_TELL, _HOPELESS = 50, 3
# After this many samples, only so many designs go on.
_ENOUGH_TO_RANK, _FINALISTS = 150, 5
# Among many designs, some do well by luck. This one is seldom bad, and so it gets a head start.
_FAVOURITE, _HEAD_START = Design(features="response", regressor="gp"), 1.15


@dataclass
class Trial:
    design: Design
    squares: float = 0  # of its errors, over each target's variance, and averaged over the targets
    tested: int = 0

    @property
    def error(self) -> float:
        """This is 1 - R²."""
        return self.squares / self.tested


def cross_validate(
    bench: Workbench, designs: Sequence[Design], y: np.ndarray, folds: Sequence[Fold], *, race: bool
) -> list[Trial]:
    """The trial of each design that every fold has the rank and the samples for, the winner first.

    Each fold has a PCA of its own. `y` has a column for each target.
    """
    variances = y[np.concatenate(folds[0])].var(axis=0)
    variances[variances == 0] = 1
    running, dropped = list(map(Trial, designs)), []
    for fold in with_progress(folds, "Cross-validating"):
        tried = list(_with_inputs(bench, running, fold, rough=race))
        for trial, inputs in tried:
            for column, variance in zip(y.T, variances, strict=True):
                regressor = trial.design.fit(inputs[fold.training], column[fold.training])
                missed = predictions(regressor, inputs[fold.test]) - column[fold.test]
                trial.squares += float(missed @ missed / variance / len(variances))
            trial.tested += len(fold.test)
        running = [trial for trial, _ in tried]
        if not running:
            raise InputError(
                f"{len(np.concatenate(fold))} training samples are too few, or too alike, to "
                "cross-validate any of these models. Lower `components` or `degree`."
            )
        if race:
            leaders = _leaders(running)
            dropped += [trial for trial in running if trial not in leaders]
            if len(running := leaders) == 1:
                break
    chosen = winner(running)
    return sorted(running + dropped, key=lambda trial: (trial is not chosen, trial.error))


def winner(trials: Sequence[Trial]) -> Trial:
    """The simplest of those that are nearly the best."""
    least = min(trial.error for trial in trials)
    for trial in trials:
        if trial.design == _FAVOURITE and trial.error <= _HEAD_START * least:
            return trial
    good = [trial for trial in trials if trial.error <= (1 + LEAST_GAIN) * least]
    return min(good, key=lambda one: (not one.design.is_polynomial, one.design.terms, one.error))


def _leaders(trials: list[Trial]) -> list[Trial]:
    """Those that may still win. Noisy targets leave many close, and then any of those will do."""
    ranked = sorted(trials, key=lambda trial: trial.error)
    best = ranked[0]
    if best.tested >= _ENOUGH_TO_RANK:
        ranked = ranked[:_FINALISTS] + [
            one for one in ranked[_FINALISTS:] if one.design == _FAVOURITE
        ]
    if best.tested >= _ENOUGH_TO_TELL:
        ranked = [trial for trial in ranked if trial.error <= _HOPELESS * best.error]
    return ranked


def _with_inputs(
    bench: Workbench, trials: Sequence[Trial], fold: Fold, *, rough: bool
) -> Iterator[tuple[Trial, np.ndarray]]:
    """Those that the fold suffices for. Designs with the same statistics share one PCA."""
    alike = defaultdict(list)
    for trial in trials:
        if not trial.design.is_polynomial or trial.design.terms <= len(fold.training):
            alike[trial.design.features, trial.design.cutoff].append(trial)
    for (features, _), group in alike.items():
        widest = max((trial.design for trial in group), key=lambda design: design.n_components)
        inputs = bench.inputs(widest, fold.training, rough=rough)
        for trial in group:
            if features == "response":
                yield trial, inputs
            elif trial.design.n_components <= inputs.shape[1]:
                yield trial, inputs[:, : trial.design.n_components]


# How well a design predicts samples that it has not seen, beside the volume fractions alone.


# With shuffled labels, R² stays under these. The model's is of fewer samples, and so noisier.
_CHANCE_R2, _CHANCE_HELD_OUT_R2, _LEAST_TO_TELL = 0.25, 0.5, 8
_CURVE_POINTS, _CURVE_REPEATS, _CURVE_LEAST = 5, 3, 4


class Outcome(NamedTuple):
    """One target's values for the held-out samples."""

    measured: np.ndarray
    predicted: np.ndarray
    low: np.ndarray
    high: np.ndarray
    baseline: np.ndarray

    @property
    def scores(self) -> dict[str, Any]:
        held = {"coverage": coverage(self.measured, self.low, self.high)}
        return {
            "held_out": accuracy(self.measured, self.predicted) | held,
            "volume_fraction_alone": accuracy(self.measured, self.baseline),
        }


@dataclass(frozen=True)
class Assessment:
    """The held-out samples, which are the test of the `split`, have no say in any fit."""

    design: Design
    inputs: np.ndarray
    split: Fold

    @classmethod
    def of(cls, design: Design, bench: Workbench, split: Fold) -> Self:
        inputs = bench.inputs(design, split.training)
        if not inputs.size:
            raise InputError(
                "The training samples have identical statistics. Use more varied ones."
            )
        if design.features == "two_point" and inputs.shape[1] < design.n_components:
            raise InputError(
                f"The training samples' statistics have rank {inputs.shape[1]}. Set `components` "
                "to at most that, or use more varied samples."
            )
        return cls(design, inputs, split)

    def outcome(self, y: np.ndarray, fractions: np.ndarray, ranks: np.ndarray) -> Outcome:
        training, test = self.split
        inputs = self.inputs[training]
        folds = calibration_folds(ranks[training], np.column_stack([inputs, fractions[training]]))
        regression, _ = Regression.fit(self.design.fit, inputs, y[training], folds)
        predicted, low, high, _ = regression.estimates(self.inputs[test], USUAL_LEVEL)
        degree, _ = cross_validated_baseline(fractions[training], y[training], folds)
        return Outcome(y[test], predicted, low, high, baseline(fractions, y, self.split, degree))

    def repeated(self, y: np.ndarray) -> int:
        """How many held-out samples are copies of others, target and all."""
        rows = np.concatenate(self.split)
        return int(repeats(self.inputs[rows], y[rows])[len(self.split.training) :].sum())

    @property
    def curve_sizes(self) -> list[int]:
        """They halve, from all the training samples down to the fewest that the design takes."""
        least = max(_CURVE_LEAST, self.design.terms + 1 if self.design.is_polynomial else 0)
        *halves, whole = (len(self.split.training) >> n for n in reversed(range(_CURVE_POINTS)))
        return [*(size for size in halves if size >= least), whole]

    def learning_curve(self, y: np.ndarray, outcome: Outcome) -> np.ndarray:
        """The held-out mean absolute error, shaped (`curve_sizes`, random draws)."""
        rng, (training, test) = np.random.default_rng(0), self.split

        def error(size: int) -> float:
            rows = rng.choice(training, size, replace=False)
            regressor = self.design.fit(self.inputs[rows], y[rows])
            return float(abs(predictions(regressor, self.inputs[test]) - y[test]).mean())

        smaller = [[error(size) for _ in range(_CURVE_REPEATS)] for size in self.curve_sizes[:-1]]
        return np.array([*smaller, [outcome.scores["held_out"]["mae"]] * _CURVE_REPEATS])


def shows_no_relation(scores: dict[str, Any]) -> bool:
    """Structures of one volume fraction may differ only in ways that the model sees."""
    held_out, folds = scores["held_out"], scores["cross_validated"]
    telling = [one["r2"] for one in (held_out, folds) if one["samples"] >= _LEAST_TO_TELL]
    r2 = telling[0] if telling else None
    baseline_r2 = scores["cross_validated_baseline"]["r2"]
    return (baseline_r2 or 0) < _CHANCE_R2 and (r2 or 0) < _CHANCE_HELD_OUT_R2
