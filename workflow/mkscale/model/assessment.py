"""How well a model predicts samples that it has not seen, beside the volume fractions alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mkscale.errors import InputError
from mkscale.model import selection
from mkscale.model.matrix import FeatureMatrix
from mkscale.model.selection import Candidate

_BASELINE_DEGREES = range(5)
# With shuffled labels, R² stays under these. The model's is of fewer samples, and so noisier.
_CHANCE_R2, _CHANCE_HELD_OUT_R2, _LEAST_TO_TELL = 0.25, 0.5, 8


@dataclass(frozen=True)
class Assessment:
    chosen: Candidate
    compared: int  # how many candidates cross-validation chose among
    measured: np.ndarray
    predicted: np.ndarray
    baseline: np.ndarray
    baseline_r2: float  # by cross-validation, which has more samples than are held out

    @property
    def finds_no_relation(self) -> bool:
        """Structures of one volume fraction may differ only in ways that the model sees."""
        r2 = self.accuracy(self.predicted)["r2"] if len(self.measured) >= _LEAST_TO_TELL else None
        return self.baseline_r2 < _CHANCE_R2 and (r2 or 0) < _CHANCE_HELD_OUT_R2

    def accuracy(self, predicted: np.ndarray) -> dict[str, float | None]:
        """R² has no value if the held-out targets are all equal."""
        errors, variance = predicted - self.measured, self.measured.var()
        r2 = float(1 - np.mean(errors**2) / variance) if np.ptp(self.measured) else None
        return {"r2": r2, "mae": float(abs(errors).mean())}


def assess(
    matrix: FeatureMatrix,
    fractions: np.ndarray,
    y: np.ndarray,
    rows: tuple[np.ndarray, np.ndarray],
    components: Sequence[int],
    degrees: Sequence[int],
) -> Assessment:
    """`rows` are the training and the held-out ones. The latter have no say in any choice."""
    training, test = rows
    errors = {Candidate(components[0], degrees[0]): 0.0}
    if len(components) * len(degrees) > 1:
        errors = selection.cross_validated_errors(matrix, y, training, components, degrees)
    if not errors:
        raise InputError(
            f"{len(training)} training samples are too few, or too alike, to cross-validate any "
            "of these models. Lower `components` or `degree`."
        )
    chosen = selection.simplest_good(errors)
    scores = selection.scores_of_all(matrix, training, chosen.components)
    if scores.shape[1] < chosen.components:
        raise InputError(
            f"The training samples' statistics have rank {scores.shape[1]}. Set `components` to "
            "at most that, or use more varied samples."
        )
    predicted = selection.predictions(scores, y, training, test, chosen)
    return Assessment(chosen, len(errors), y[test], predicted, *_baseline(fractions, y, rows))


def _baseline(
    fractions: np.ndarray, y: np.ndarray, rows: tuple[np.ndarray, np.ndarray]
) -> tuple[np.ndarray, float]:
    """A polynomial of the degree that suits it best, so that it is no straw man."""
    free = fractions[:, 1:]  # they add up to one
    errors = selection.cross_validated_errors(free, y, rows[0], [free.shape[1]], _BASELINE_DEGREES)
    chosen, variance = selection.simplest_good(errors), float(y[rows[0]].var())
    r2 = 1 - errors[chosen] / variance if variance else 0
    return selection.predictions(free, y, *rows, chosen), r2
