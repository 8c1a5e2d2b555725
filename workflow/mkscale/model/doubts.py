"""Doubts about the labels: one that is mistyped, or all paired with the wrong samples."""

import math
from collections.abc import Callable, Collection, Iterator
from functools import partial

import numpy as np

from mkscale.model.regression import Regressor
from mkscale.model.scores import Evaluation
from mkscale.model.spec import ModelSpec
from mkscale.model.validation import USUAL_FOLDS, folds_of

MISPAIRED = (
    "Not even the volume fraction predicts {}, so the labels may be mispaired with the samples."
)
_USEFUL_CORRELATION = 0.55
_SURELY = 2.33  # standard errors, for 99 %
_CHANCE_R2, _MANY = 9, 200  # Chance gives an R² under 9 ÷ n, where n counts up to many samples.
_WRONG_FACTOR = 4  # A mistyped target is off by at least this.
_SUSPECT, _MISTYPED, _MOST_SUSPECTS = 4, 25, 3  # The first two are levels of `_oddness`.
_LONELY = 4  # It is so many times as odd as nearly all others. Near percolation, many are odd.
_MOST_SPOILT = 200  # Among more samples than this, one wrong label spoils little.


def doubts(
    targets: list[Evaluation],
    inputs: np.ndarray,
    spec: ModelSpec,
    further: int,
    distinct: int,
    name_of: Callable[[int], str],
    unbounded: Collection[str],
) -> Iterator[str]:
    """Yield warnings, given each target's cross-validation and the `inputs` of its samples.

    No value is too large for the targets that are `unbounded`, such as a tortuosity.
    """
    fit = partial(spec.regressor_class.fit, spec=spec, further=further)
    bounded = [one for one in targets if one.name not in unbounded]
    found = [(one, row) for one in bounded if (row := _mistyped(one, inputs, fit)) is not None]
    for target, row in found:
        yield (
            f"'{target.name}' is {target.measured[row]:.4g} for {name_of(row)}, where the other "
            f"samples suggest {target.predicted[row]:.3g}. Check that value and its unit."
        )
    scores = [one["r2"] or 0 for t in targets for one in (t.accuracy, t.baseline_accuracy)]
    if not found and may_be_mispaired(max(scores), distinct):
        yield f"{MISPAIRED.format(repr(targets[0].name))} Check some pairs against your records."


def _mistyped(target: Evaluation, inputs: np.ndarray, fit: Callable[..., Regressor]) -> int | None:
    """Return the sample that is off by far more than the others are without it, if there is one.

    A wrong label spoils the predictions for the others, which hides it and makes them look wrong.
    So each suspect is left out in turn.
    """
    y, groups, found = target.measured, target.groups, {}
    assert groups is not None
    errors = _errors(y, target.predicted)
    oddness = _oddness(errors, errors)
    may_be = (y != 0) & (errors[1] > math.log(_WRONG_FACTOR)) & (oddness > _SUSPECT)
    for row in sorted(np.flatnonzero(may_be).tolist(), key=lambda n: -oddness[n])[:_MOST_SUSPECTS]:
        others = np.delete(np.arange(len(y)), row)
        usual, folds = errors[:, others], folds_of(groups, others, USUAL_FOLDS)
        if len(y) <= _MOST_SPOILT and len(folds) > 1:
            fits = ((fit(inputs[of], y[of]), on) for of, on in folds)
            usual = np.hstack([_errors(y[on], one.predict(inputs[on])) for one, on in fits])
        least = max(_MISTYPED, _LONELY * np.quantile(_oddness(usual, usual), 0.99))
        if _oddness(errors, usual)[row] > least:
            found[row] = usual[0].mean()
    return min(found, key=found.__getitem__, default=None)


def _errors(measured: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return the absolute errors, and below them those of the logarithms."""
    logs = np.log(abs(np.stack([measured, predicted])).clip(1e-100))
    return abs(np.stack([measured - predicted, logs[0] - logs[1]]))


def _oddness(errors: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Return the product of both kinds of error, in units of the 80th percentile of `usual` ones.

    Either alone would not do, since large targets have large errors, and small ones large ratios.
    """
    linear, log = errors / np.quantile(usual, 0.8, axis=1, keepdims=True).clip(1e-100)
    return np.where((linear > 1) & (log > 1), linear * log, 0)


def may_be_mispaired(r2: float, samples: int) -> bool:
    """Tell whether the best R² of that many samples is mere chance, and rules out more."""
    if samples <= 3 or r2 > _CHANCE_R2 / min(samples, _MANY):
        return False
    # Cross-validation understates the correlation by about what chance would give.
    correlation = math.sqrt(min(max(r2, 0) + 1 / samples, 0.99))
    upper = math.tanh(math.atanh(correlation) + _SURELY / math.sqrt(samples - 3))
    return upper < _USEFUL_CORRELATION
