"""The choice of a model: `search` cross-validates the candidates of a `SearchSpace`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np

from mkscale.compute.arrays import parts_of
from mkscale.compute.backend import Grid
from mkscale.errors import InputError
from mkscale.model.polynomial import DEGREES
from mkscale.model.samples import LabelledSamples, features_of
from mkscale.model.spec import FEATURES, REGRESSORS, ModelSpec
from mkscale.model.validation import LEAST_GAIN, USUAL_FOLDS, Fold, folds_of
from mkscale.progress import with_progress

_CUTOFFS, _CV_COMPONENTS = (2, 5, 10), range(1, 11)
# Few samples choose only among these components and degrees, and one cutoff beside none.
_FEW_SIZES, _FEW_COMPONENTS, _FEW_CUTOFF = {(1, 1), (3, 1), (3, 2)}, 3, 5
_MOST_IN_A_RACE = 1500
# In a race, a model drops out once so many samples show its squared error to be this much worse.
_ENOUGH_TO_TELL, _HOPELESS = 50, 3
# After this many samples, only so many models go on.
_ENOUGH_TO_RANK, _FINALISTS = 150, 5
# Among many models, some do well by luck. The favourite is seldom bad, and so it gets a head start,
# which is longer the fewer samples were tested.
_HEAD_START, _LUCK = 1.15, 6


def search(
    samples: LabelledSamples, space: SearchSpace, rows: np.ndarray, *, is_few: bool = False
) -> list[Trial]:
    """Return the trials of the candidates on these rows, the winner first.

    A lone candidate wins untested. A wide search is a race, on not too many samples.
    """
    pairs, further = space.correlations(samples.phases), samples.labels.further.shape[1]
    grids = {part.shape[1:] for part in parts_of(samples.x)}
    specs = [
        replace(spec, correlations=pairs) if spec.has_pca else spec
        for spec in space.candidates(list(grids), len(rows), further, is_few=is_few)
    ]
    if len(specs) == 1:
        return [Trial(specs[0])]
    if race := not space.is_classic:
        samples, rows = samples.at_most(_MOST_IN_A_RACE, rows)
    return cross_validate(samples, specs, folds_of(samples.groups, rows, USUAL_FOLDS), race=race)


@dataclass(frozen=True)
class SearchSpace:
    """The models among which a search may choose. By default, all is left open."""

    fixed: Mapping[str, Any] = field(default_factory=dict)  # settings of `ModelSpec`, by name
    components: Sequence[int] = ()  # the values of `n_components` to try
    degrees: Sequence[int] = ()  # and of `degree`
    cv: bool = False  # whether to try 1 to 10 components at every usual degree

    @property
    def base(self) -> ModelSpec:
        return ModelSpec.of(self.fixed)

    @property
    def is_sized(self) -> bool:
        """Whether sizes are given. Unless other kinds are fixed, they ask for the classic model."""
        return bool(self.components or self.degrees or self.cv)

    @property
    def is_classic(self) -> bool:
        """Whether it holds only polynomials in PCA scores, and needs no wider search."""
        return self.is_sized and not {"features", "regressor"} & set(self.base.changed)

    def candidates(
        self, grids: Sequence[Grid], samples: int, further: int = 0, *, is_few: bool = False
    ) -> list[ModelSpec]:
        """Return the models to try on that many training samples, or refuse if there is none."""
        self._refuse_unused()
        components = sorted(set(self.components or (_CV_COMPONENTS if self.cv else ())))
        degrees = sorted(set(self.degrees))
        if self.is_classic:
            degrees = degrees or list(DEGREES if self.cv else ())
            specs = self._classic(samples, further, components, degrees)
        else:
            specs = []
            for kind in self._kinds():
                sizes = kind.regressor_class.candidates(kind, samples, components, degrees)
                cutoffs = self._cutoffs(grids, is_few) if kind.has_pca else [None]
                specs += [replace(spec, cutoff=cutoff) for spec, cutoff in product(sizes, cutoffs)]
            if is_few and not self.is_sized:
                has_favourite = any(map(_is_favourite, specs))
                specs = [spec for spec in specs if _suits_few(spec, has_favourite)]
        least = min(specs, key=lambda spec: spec.terms)
        terms = least.terms_with(further)
        if terms and (terms > samples or least.n_components >= samples):
            raise InputError(
                f"{least.terms_in_words(further)}, but there are only {samples} training samples. "
                "Lower `components` or `degree`."
            )
        return specs

    def correlations(self, phases: int) -> tuple[tuple[int, int], ...]:
        """Return the correlations of any two-point statistics, for that many phases."""
        if "correlations" not in self.fixed:
            # Of two phases, either one's autocorrelation says all.
            return tuple((a, a) for a in range(phases if phases > 2 else 1))
        if (highest := max(map(max, self.base.correlations))) >= phases:
            raise InputError(
                f"`correlations` names phase {highest}, but the phases are numbered 0 to "
                f"{phases - 1}."
            )
        return self.base.correlations

    def _refuse_unused(self) -> None:
        base = self.base
        for name in base.unused:
            if name in self.fixed and name in FEATURES["two_point"]:
                option = "no_periodic" if name == "periodic" else name
                raise InputError(
                    f"`{option}` is for `features` two_point, not {base.features}. Remove it."
                )
        if "boundary" in self.fixed and all(kind.has_pca for kind in self._kinds()):
            raise InputError("`boundary` is for `features` response, not two_point. Remove it.")
        if self.degrees and "degree" in base.unused:
            raise InputError(
                f"`degree` is for `regressor` polynomial, not {base.regressor}. Remove it."
            )
        if (self.components or self.cv) and "n_components" in base.unused:
            raise InputError(
                f"A {base.regressor_class.in_words(base)} takes all {base.features} features. "
                f"Remove `{'components' if self.components else 'cv'}`."
            )

    def _classic(
        self, samples: int, further: int, components: Sequence[int], degrees: Sequence[int]
    ) -> list[ModelSpec]:
        components = components or [max(1, min(3, samples // 2 - 1))]
        # Few samples get a lower degree, since a fit needs well more of them than it has terms.
        affordable = [
            n for n in DEGREES if 2 * ModelSpec(components[0] + further, n).terms <= samples
        ]
        pairs = product(components, degrees or [max(affordable, default=1)])
        return [replace(self.base, n_components=count, degree=degree) for count, degree in pairs]

    def _kinds(self) -> Iterator[ModelSpec]:
        """Yield a model for each combination of features and regressor that is left open."""
        base = self.base
        features, regressors = [base.features], [base.regressor]
        if not (self.is_sized or self.fixed.keys() & {"features", *FEATURES["two_point"]}):
            features = ["response"] if "boundary" in self.fixed else list(FEATURES)
        if not (self.is_sized or "regressor" in self.fixed):
            # Where the regressor is our own choice, positive targets must stay positive.
            base, regressors = replace(base, logarithm=True), list(REGRESSORS)
        for kind, regressor in product(features, regressors):
            yield replace(base, features=kind, regressor=regressor)

    def _cutoffs(self, grids: Sequence[Grid], is_few: bool) -> list[int | None]:
        if "cutoff" in self.fixed:
            return [self.base.cutoff]
        side = min(map(min, grids))
        cutoffs = [cutoff for cutoff in _CUTOFFS if 2 * cutoff + 1 < side]
        if is_few:
            cutoffs = [cutoff for cutoff in cutoffs if cutoff <= _FEW_CUTOFF][-1:]
        # Statistics without a cutoff need a common grid.
        return [*cutoffs, None] if len(grids) == 1 else [*cutoffs] or [(side - 1) // 2]


def _is_favourite(spec: ModelSpec) -> bool:
    return (spec.features, spec.regressor) == ("response", "gp")


def _suits_few(spec: ModelSpec, has_favourite: bool) -> bool:
    if has_favourite and not spec.has_pca:
        return _is_favourite(spec)
    if spec.terms:
        return (spec.n_components, spec.degree) in _FEW_SIZES
    return not spec.has_pca or spec.n_components == _FEW_COMPONENTS


@dataclass
class Trial:
    """A candidate's score in cross-validation so far."""

    spec: ModelSpec
    squares: float = 0  # of its errors, over each target's variance, and averaged over the targets
    tested: int = 0

    @property
    def error(self) -> float:
        """The share of the variance that is unexplained: 1 - R²."""
        return self.squares / self.tested


def cross_validate(
    samples: LabelledSamples, specs: Sequence[ModelSpec], folds: Sequence[Fold], *, race: bool
) -> list[Trial]:
    """Return the trial of each model that every fold can fit, the winner first.

    Each fold has a PCA of its own. In a `race`, models drop out once they are clearly behind.
    """
    variances = samples.y[np.concatenate(folds[0])].var(axis=0)
    variances[variances == 0] = 1
    running, dropped, further = list(map(Trial, specs)), [], samples.labels.further.shape[1]
    for fold in with_progress(folds, "Cross-validating"):
        tried = list(_with_inputs(samples, running, fold, rough=race))
        for trial, inputs in tried:
            fit = trial.spec.regressor_class.fit
            for y, variance in zip(samples.y.T, variances, strict=True):
                regressor = fit(inputs[fold.training], y[fold.training], trial.spec, further)
                residuals = regressor.predict(inputs[fold.test]) - y[fold.test]
                trial.squares += float(residuals @ residuals / variance / len(variances))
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


def _with_inputs(
    samples: LabelledSamples, trials: Sequence[Trial], fold: Fold, *, rough: bool
) -> Iterator[tuple[Trial, np.ndarray]]:
    """Yield the trials that this fold has the samples and the rank for, each with its inputs."""
    alike, further = defaultdict(list), samples.labels.further
    for trial in trials:  # Models with the same statistics share one PCA.
        if trial.spec.terms_with(further.shape[1]) <= len(fold.training):
            alike[features_of(trial.spec)].append(trial)
    for sharing in alike.values():
        widest = max((trial.spec for trial in sharing), key=lambda spec: spec.n_components)
        features = samples.features(widest, fold.training, rough=rough)
        for trial in sharing:
            count = trial.spec.n_components if trial.spec.has_pca else features.shape[1]
            if count <= features.shape[1]:
                yield trial, np.hstack([features[:, :count], further])


def _leaders(trials: list[Trial]) -> list[Trial]:
    """Return the trials that may still win."""
    ranked = sorted(trials, key=lambda trial: trial.error)
    best = ranked[0]
    # Noisy targets leave many close, and then any of those will do.
    if best.tested >= _ENOUGH_TO_RANK:
        favourite = [trial for trial in ranked[_FINALISTS:] if _is_favourite(trial.spec)]
        ranked = ranked[:_FINALISTS] + favourite
    if best.tested >= _ENOUGH_TO_TELL:
        ranked = [trial for trial in ranked if trial.error <= _HOPELESS * best.error]
    return ranked


def winner(trials: Sequence[Trial]) -> Trial:
    """Return the simplest of the trials that are nearly the best."""
    least = min(trial.error for trial in trials)
    for trial in trials:
        if (
            _is_favourite(trial.spec)
            and trial.error <= max(_HEAD_START, 1 + _LUCK / trial.tested) * least
        ):
            return trial

    def complexity(trial: Trial) -> tuple[int, int, float]:
        spec = trial.spec
        return list(REGRESSORS).index(spec.regressor), spec.terms or spec.n_components, trial.error

    return min((one for one in trials if one.error <= (1 + LEAST_GAIN) * least), key=complexity)
