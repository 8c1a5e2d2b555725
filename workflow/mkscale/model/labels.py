"""A model's targets, and a scored regression for each."""

from typing import Any, NamedTuple, Self

import numpy as np

from mkscale.compute.arrays import Array, computed
from mkscale.errors import InputError
from mkscale.model.accuracy import accuracy
from mkscale.model.baseline import cross_validated_baseline
from mkscale.model.design import Design
from mkscale.model.folds import calibration_folds
from mkscale.model.regression import Regression
from mkscale.progress import with_progress


class Labels(NamedTuple):
    values: np.ndarray  # shaped (samples, targets)
    names: list[str]
    shape: tuple[int, ...]  # of one sample's targets, as they were given

    @classmethod
    def checked(cls, y: Array, samples: int) -> Self:
        """A data frame's columns keep their names. One column counts as plain numbers."""
        if y is None:
            raise InputError("PropertyModel requires y to be passed, but the target y is None.")
        try:
            values = computed(y).astype(np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"y must hold numbers: {error}.") from None
        if values.shape[:1] != (samples,) or not values.size:
            raise InputError(
                f"y must hold a number or a row for each of the {samples} samples, "
                f"but its shape is {values.shape}."
            )
        if samples < 2:
            raise InputError("There is only 1 sample, but a fit needs at least 2.")
        for index in np.argwhere(~np.isfinite(values)).tolist():
            raise InputError(f"y{index} is {values[*index]}. Label that sample or leave it out.")
        shape = () if values.shape[1:] == (1,) else values.shape[1:]
        places = ["_".join(map(str, ["y", *index])) for index in np.ndindex(shape)]
        names = list(map(str, getattr(y, "columns", places)))
        return cls(values.reshape(samples, -1), names, shape)


def fit_targets(
    design: Design, inputs: np.ndarray, fractions: np.ndarray, targets: Labels, ranks: np.ndarray
) -> tuple[tuple[Regression, ...], list[dict[str, Any]]]:
    """Each target's regression, and its scores in cross-validation beside the baseline's."""
    folds = calibration_folds(ranks, np.column_stack([inputs, fractions]))
    tested = np.concatenate([fold.test for fold in folds])
    regressions, scores = [], []
    done: dict[bytes, tuple[Regression, np.ndarray]] = {}  # A symmetric tensor repeats itself.
    columns = list(zip(targets.names, targets.values.T, strict=True))
    for name, y in with_progress(columns, "Fitting") if len(columns) > 1 else columns:
        if (key := y.tobytes()) not in done:
            done[key] = Regression.fit(design.fit, inputs, y, folds)
        regression, unseen = done[key]
        _, alone = cross_validated_baseline(fractions, y, folds)
        regressions.append(regression)
        scores.append(
            {
                "name": name,
                "range": [float(y.min()), float(y.max())],
                "cross_validated": accuracy(y[tested], unseen),
                "cross_validated_baseline": accuracy(y[tested], alone),
            }
        )
    return tuple(regressions), scores
