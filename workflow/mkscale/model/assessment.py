"""Scoring a model on samples that had no say in it, and fitting it on all.

With many samples, some are held out. With few, each fold is held out in turn, and the model is
chosen anew without it: nested cross-validation. A fitted model keeps the outcome as `Evidence`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mkscale.errors import InputError
from mkscale.model.groups import LEAST_GROUPS
from mkscale.model.regression import FEW_SAMPLES, USUAL_LEVEL, Regression
from mkscale.model.samples import LabelledSamples, Labels, TrainingSet
from mkscale.model.scores import MOST_KEPT, Evaluation, Evidence
from mkscale.model.search import SearchSpace, Trial, search
from mkscale.model.spec import ModelSpec
from mkscale.model.validation import (
    LEAST_SAMPLES,
    Fold,
    baseline,
    calibration_folds,
    folds_of,
    held_out,
)
from mkscale.progress import with_progress

USUAL_HOLDOUT = 0.2
_MOST_NESTED = 400  # with their copies, which add time but no evidence
_TELLING_GROUPS = 5


def splits_of(groups: np.ndarray, distinct: int, share: float | None = None) -> list[Fold]:
    """Return the split that holds out a `share`; or without one, folds if few are `distinct`."""
    if len(groups) < LEAST_SAMPLES:
        raise InputError(
            f"There are {len(groups)} samples, but choosing and scoring a model takes "
            f"{LEAST_SAMPLES}. Add samples, or cut them with `tile`."
        )
    if (count := len(np.unique(groups))) < LEAST_GROUPS:
        raise InputError(
            f"There are {count} groups, but choosing and scoring a model takes {LEAST_GROUPS}. "
            "Divide them, or name a model."
        )
    if share is None and distinct < FEW_SAMPLES and len(groups) <= _MOST_NESTED:
        return folds_of(groups)
    return [held_out(groups, USUAL_HOLDOUT if share is None else share)]


class Assessment(NamedTuple):
    """The choice of a model, and the predictions for samples that had no say in it."""

    trials: list[Trial]  # the winner first
    rows: np.ndarray  # of the tested samples
    evaluations: list[Evaluation]  # one for each target


def assess(samples: LabelledSamples, space: SearchSpace, splits: Sequence[Fold]) -> Assessment:
    """Choose, fit and test a model in each split. With several, choose at last on all samples."""
    is_few, labels, estimates = len(splits) > 1 or len(samples.y) < FEW_SAMPLES, samples.labels, []
    for split in with_progress(splits, "Leaving out each fold") if len(splits) > 1 else splits:
        trials = search(samples, space, split.training, is_few=is_few)
        estimates.append(_estimates(samples, trials[0].spec, split))
    if len(splits) > 1:
        trials = search(samples, space, np.arange(len(samples.y)), is_few=is_few)
    rows, evaluations = np.concatenate([split.test for split in splits]), []
    for name, y, found in zip(labels.names, labels.values.T, np.dstack(estimates), strict=True):
        alone = baseline(samples.survey.fractions[:, 1:], labels.for_baseline, y, splits)
        interval, groups = (found[1], found[2]), samples.groups[rows]
        evaluations.append(Evaluation(name, y[rows], found[0], interval, alone, groups))
    return Assessment(trials, rows, evaluations)


def _estimates(samples: LabelledSamples, spec: ModelSpec, split: Fold) -> np.ndarray:
    """Return the predictions and their intervals' ends, shaped (targets, 3, test samples)."""
    (training, test), further = split, samples.labels.further
    if not (features := samples.features(spec, training)).size:
        raise InputError("The training samples have identical statistics. Use more varied ones.")
    if spec.has_pca and features.shape[1] < spec.n_components:
        raise InputError(
            f"The training samples' statistics have rank {features.shape[1]}. Set `components` "
            "to at most that, or use more varied samples."
        )
    inputs, folds = np.hstack([features, further]), calibration_folds(samples.groups[training])
    fits = _fit_each(spec, inputs[training], samples.y[training], folds, further.shape[1])
    return np.array([one.estimates(inputs[test], USUAL_LEVEL)[:3] for one, _ in fits])


def _fit_each(
    spec: ModelSpec, inputs: np.ndarray, targets: np.ndarray, folds: Sequence[Fold], further: int
) -> list[tuple[Regression, np.ndarray]]:
    distinct = {y.tobytes(): y for y in targets.T}  # A symmetric tensor repeats itself.
    columns = with_progress(distinct.items(), "Fitting") if len(distinct) > 1 else distinct.items()
    done = {key: Regression.fit(spec, inputs, y, folds, further) for key, y in columns}
    return [done[y.tobytes()] for y in targets.T]


class Fitted(NamedTuple):
    """The regressions of all targets, with their scores and what those rest on."""

    regressions: list[Regression]
    scores: list[dict[str, Any]]
    in_folds: Assessment  # of the regressions' own calibration
    evidence: Evidence


def fit_targets(
    spec: ModelSpec,
    training: TrainingSet,
    labels: Labels,
    groups: np.ndarray,
    assessment: Assessment | None = None,
) -> Fitted:
    """Fit each target on all samples. Without an `assessment`, its own folds have the verdict."""
    inputs, folds = np.hstack([training.features, labels.further]), calibration_folds(groups)
    fits = _fit_each(spec, inputs, labels.values, folds, labels.further.shape[1])
    rows, own = np.concatenate([fold.test for fold in folds]), []
    for name, y, (_, unseen) in zip(labels.names, labels.values.T, fits, strict=True):
        alone = baseline(training.fractions, labels.for_baseline, y, folds)
        own.append(Evaluation(name, y[rows], unseen, None, alone, groups[rows]))
    in_folds = Assessment([], rows, own)
    tested, regressions = assessment or in_folds, [regression for regression, _ in fits]
    if assessment and len(assessment.rows) == len(inputs):
        # Nested errors also know what choosing a model costs.
        pairs = zip(regressions, tested.evaluations, strict=True)
        regressions = [one.steadied(its.measured, its.predicted) for one, its in pairs]
    scores = [
        _scores(y, own[index], assessment.evaluations[index] if assessment else None)
        for index, y in enumerate(labels.values.T)
    ]
    kept = np.sort(np.random.default_rng(0).permutation(len(inputs))[:MOST_KEPT])
    evidence = Evidence(
        tested.rows, tested.evaluations, inputs[kept], labels.values[kept], groups[kept]
    )
    return Fitted(regressions, scores, in_folds, evidence)


def _scores(y: np.ndarray, in_folds: Evaluation, held_out: Evaluation | None) -> dict[str, Any]:
    """Return a target's entry of `training_["scores"]`."""
    scores: dict[str, Any] = {
        "name": in_folds.name,
        "range": [float(y.min()), float(y.max())],
        "cross_validated": in_folds.accuracy,
        "cross_validated_baseline": in_folds.baseline_accuracy,
    }
    if not held_out:
        return scores | in_folds.comparison(len(y))
    comparison = held_out.comparison(len(y))
    scores |= {"held_out": held_out.accuracy, "volume_fraction_alone": held_out.baseline_accuracy}
    if len(set(np.asarray(held_out.groups))) < _TELLING_GROUPS and len(held_out.measured) < len(y):
        # One or two groups cannot show how much groups differ, but the folds test them all.
        ours = [scores[way] for way in ("held_out", "cross_validated")]
        if ends := [end for one in ours for end in one.get("mae_range", ())]:
            scores["held_out"]["mae_range"] = [min(ends), max(ends)]
        if comparison["standing"] == "better":
            comparison = in_folds.comparison(len(y))
    return scores | comparison
