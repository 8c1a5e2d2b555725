"""Choosing a design by cross-validation, on features that are computed once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mkscale.errors import InputError
from mkscale.model.baseline import LEAST_GAIN
from mkscale.model.design import Design
from mkscale.model.folds import Fold
from mkscale.model.regression import predictions
from mkscale.model.workbench import Workbench
from mkscale.progress import with_progress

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
