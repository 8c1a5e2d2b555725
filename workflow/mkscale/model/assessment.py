"""How well a design predicts samples that it has not seen, beside the volume fractions alone."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from mkscale.errors import InputError
from mkscale.model.accuracy import accuracy, coverage
from mkscale.model.baseline import baseline, cross_validated_baseline
from mkscale.model.design import Design
from mkscale.model.folds import Fold, calibration_folds
from mkscale.model.regression import USUAL_LEVEL, Regression, predictions
from mkscale.model.twins import repeats
from mkscale.model.workbench import Workbench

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
