"""What `mkscale fit --html` shows beyond that which it prints."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from mkscale.cli.fit.samples import LabelledSamples
from mkscale.cli.model_words import Line, design_in_words
from mkscale.errors import InputError
from mkscale.model.assessment import Assessment, Outcome
from mkscale.model.design import Design
from mkscale.model.regression import USUAL_LEVEL
from mkscale.model.selection import Trial
from mkscale.progress import with_progress
from mkscale.report.fit_page import FitContent, TargetResult

_SHOWN_COMPONENTS, _CUTOFF, _MOST_IN_PCA = 3, 10, 2000


def page_content(
    title: str,
    samples: LabelledSamples,
    assessment: Assessment,
    outcomes: dict[str, Outcome],
    trials: Sequence[Trial],
    summary: list[Line],
    problems: list[str],
) -> FitContent:
    few, _ = samples.at_most(_MOST_IN_PCA, np.arange(len(samples.y)))
    held_out, source = assessment.split.test, samples.source
    targets = []
    for index, (name, outcome) in enumerate(with_progress(outcomes.items(), "Learning curves")):
        curve = assessment.learning_curve(samples.y[:, index], outcome)
        targets.append(
            TargetResult(name, **outcome._asdict(), everywhere=few.y[:, index], curve=curve)
        )
    return FitContent(
        title=title,
        summary=summary,
        warnings=problems,
        candidates=_best_of_each_kind(trials),
        level=USUAL_LEVEL,
        names=[source.names[row] for row in held_out],
        structure=lambda index: samples.structure(int(held_out[index])),
        phases=list(map(str, samples.phases.values)),
        spacing=source.spacing,
        targets=targets,
        curve_sizes=assessment.curve_sizes,
        correlations=[(a, b) for a, b in samples.template.correlations],
        **_pca(few, assessment.design),
    )


def _best_of_each_kind(trials: Sequence[Trial]) -> list[Line]:
    best: dict[object, Trial] = {}
    for trial in trials:
        best.setdefault((trial.design.features, trial.design.regressor, trial.design.cutoff), trial)
    return [
        (design_in_words(trial.design), f"R² {1 - trial.error:.4f} on {trial.tested:,} samples")
        for trial in best.values()
    ]


def _pca(samples: LabelledSamples, design: Design) -> dict[str, Any]:
    """The model's own statistics, or else those of short shifts, with as many components as fit."""
    cutoff = design.cutoff
    if design.features == "response":
        cutoff = _CUTOFF if min(samples.source.grid) > 2 * _CUTOFF + 1 else None
    for count in range(_SHOWN_COMPONENTS, 0, -1):
        with suppress(InputError), warnings.catch_warnings(action="ignore"):
            found = samples.bench.training_set(Design(count, cutoff=cutoff))
            assert found.pca is not None
            shape = found.pca._projection.features.statistics.shape
            return {
                "scores": found.encoded.inputs,
                "explained": found.pca.explained_variance_ratio_,
                "components": found.pca.components_.reshape(count, *shape),
            }
    return {
        "scores": np.empty((len(samples.y), 0)),
        "explained": np.empty(0),
        "components": np.empty(0),
    }
