"""The choice of a model by cross-validation, and its score on held-out samples.

`search` tries the candidates of a `SearchSpace` on some `LabelledSamples`. An `Assessment` then
scores the winner, and fits it on all samples. All of it works on arrays.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, field, replace
from itertools import product
from typing import Any, Self

import numpy as np

from mkscale.compute.arrays import Array
from mkscale.compute.backend import Grid
from mkscale.errors import InputError
from mkscale.model.estimator import Labels, PropertyModel, TrainingSet
from mkscale.model.pca_solver import FeatureMatrix, RowSubset, decompose
from mkscale.model.polynomial import DEGREES
from mkscale.model.regression import USUAL_LEVEL, Regression
from mkscale.model.response import Response
from mkscale.model.spec import FEATURES, REGRESSORS, ModelSpec
from mkscale.model.validation import (
    LEAST_GAIN,
    MISPAIRED,
    Evaluation,
    Fold,
    baseline,
    calibration_folds,
    cross_validated_baseline,
    folds_of,
    is_duplicate,
    may_be_mispaired,
)
from mkscale.progress import with_progress
from mkscale.spacing import Spacing

# A context for each pass over the samples, such as a progress bar. It gets the pass's description.
Announce = Callable[[str], AbstractContextManager[object]]

_CUTOFFS, _CV_COMPONENTS = (2, 5, 10), range(1, 11)
_TOLERANCE, _ROUGH_TOLERANCE, _MOST_PASSES = 1e-4, 3e-2, 200  # of each fold's PCA
_MOST_IN_A_RACE = 1500
# In a race, a model drops out once so many samples show its squared error to be this much worse.
_ENOUGH_TO_TELL, _HOPELESS = 50, 3
# After this many samples, only so many models go on.
_ENOUGH_TO_RANK, _FINALISTS = 150, 5
# Among many models, some do well by luck. This one is seldom bad, and so it gets a head start.
_FAVOURITE, _HEAD_START = ModelSpec(features="response", regressor="gp"), 1.15
_LEAST_TO_TELL = 8  # The R² of fewer samples says nothing of how their labels are paired.
_CURVE_POINTS, _CURVE_REPEATS, _CURVE_LEAST_SAMPLES = 5, 3, 4


def search(samples: LabelledSamples, space: SearchSpace, rows: np.ndarray) -> list[Trial]:
    """Return the trials of the candidates on these rows, the winner first.

    A lone candidate wins untested. A wide search is a race, on not too many samples.
    """
    pairs = space.correlations(samples.phases)
    specs = [
        replace(spec, correlations=pairs) if spec.has_pca else spec
        for spec in space.candidates(samples.x.shape[1:], len(rows))
    ]
    if len(specs) == 1:
        return [Trial(specs[0])]
    if race := not space.is_classic:
        samples, rows = samples.at_most(_MOST_IN_A_RACE, rows)
    return cross_validate(samples, specs, folds_of(samples.groups, rows), race=race)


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

    def candidates(self, grid: Grid, samples: int) -> list[ModelSpec]:
        """Return the models to try on that many training samples, or refuse if there is none."""
        self._refuse_unused()
        components = sorted(set(self.components or (_CV_COMPONENTS if self.cv else ())))
        degrees = sorted(set(self.degrees))
        if self.is_classic:
            specs = self._classic(samples, components, degrees or (DEGREES if self.cv else ()))
        else:
            specs = []
            for kind in self._kinds():
                sizes = kind.regressor_class.candidates(kind, samples, components, degrees)
                cutoffs = self._cutoffs(grid) if kind.has_pca else [None]
                specs += [replace(spec, cutoff=cutoff) for spec, cutoff in product(sizes, cutoffs)]
        least = min(specs, key=lambda spec: spec.terms)
        if least.terms and (least.terms > samples or least.n_components >= samples):
            raise InputError(
                f"{least.n_components} components at degree {least.degree} make {least.terms} "
                f"terms, but there are only {samples} training samples. "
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
        self, samples: int, components: Sequence[int], degrees: Sequence[int]
    ) -> list[ModelSpec]:
        components = components or [max(1, min(3, samples // 2 - 1))]
        # Few samples get a lower degree, since a fit needs well more of them than it has terms.
        affordable = [n for n in DEGREES if 2 * ModelSpec(components[0], n).terms <= samples]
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

    def _cutoffs(self, grid: Grid) -> list[int | None]:
        if "cutoff" in self.fixed:
            return [self.base.cutoff]
        return [*(cutoff for cutoff in _CUTOFFS if 2 * cutoff + 1 < min(grid)), None]


@dataclass
class LabelledSamples:
    """Structures and their targets. Each kind of features is computed once, when it is needed."""

    x: Array
    y: np.ndarray  # with a column for each target
    groups: np.ndarray  # Samples with one number stay in one fold.
    phases: int
    spacing: Spacing | None = None
    memory_limit: int | str | None = None
    device: str | None = None
    announce: Announce = nullcontext
    # A quicker way to `x[mask]`, which does not read the other samples.
    select: Callable[[np.ndarray], Array] | None = None
    boundary: str = "auto"  # that of the labels, which response features take if theirs is open
    _computed: dict[ModelSpec, Any] = field(default_factory=dict, init=False)

    def at_most(self, count: int, rows: np.ndarray) -> tuple[Self, np.ndarray]:
        """Return samples that hold at most `count` of these rows, at random, and their new rows."""
        if len(rows) <= count:
            return self, rows
        kept = np.zeros(len(self.y), bool)
        kept[np.random.default_rng(0).choice(rows, count, replace=False)] = True
        x = self.select(kept) if self.select else self.x[kept]
        few = replace(self, x=x, y=self.y[kept], groups=self.groups[kept], select=None)
        return few, np.arange(count)

    def new_model(self, spec: ModelSpec) -> PropertyModel:
        return PropertyModel(**asdict(spec), memory_limit=self.memory_limit, device=self.device)

    def training_set(self, spec: ModelSpec) -> TrainingSet:
        """Return a model's features, with any PCA fitted on all samples."""
        if not spec.has_pca:
            return self._response(spec)
        return TrainingSet.of_statistics(self.new_model(spec)._new_pca(), self._matrix(spec))

    def inputs(self, spec: ModelSpec, training: np.ndarray, *, rough: bool = False) -> np.ndarray:
        """Return a regressor's inputs for all samples, with any PCA fitted on the `training` rows.

        There are fewer PCA scores than the model asks for if those rows have a lower rank.
        `rough` ones take fewer passes, and are good enough to compare models.
        """
        if not spec.has_pca:
            return self._response(spec).inputs
        matrix, none = self._matrix(spec), np.empty((len(self.y), 0))
        size = math.prod(matrix.features.statistics.shape)
        if not (count := min(spec.n_components, len(training) - 1, size)):
            return none
        subset, tolerance = RowSubset(matrix, training), _ROUGH_TOLERANCE if rough else _TOLERANCE
        result = decompose(subset, count, tolerance, _MOST_PASSES, np.random.RandomState(0))
        if not result.rank:
            return none
        weights = result.scores / result.singular_values[: result.rank] ** 2
        return subset.product_with_all(weights, np.float64)

    def _response(self, spec: ModelSpec) -> TrainingSet:
        if (key := _features_of(spec)) not in self._computed:
            if spec.boundary == "auto":
                spec = replace(spec, boundary=self.boundary)
            response = Response.fitted(self.x, self.phases, spec, self.spacing)
            with self.announce("Computing response features"):
                self._computed[key] = TrainingSet.of_response(response, self.x, self.device)
        return self._computed[key]

    def _matrix(self, spec: ModelSpec) -> FeatureMatrix:
        if (key := _features_of(spec)) not in self._computed:
            cutoff = "" if spec.cutoff is None else f" with cutoff {spec.cutoff}"
            with self.announce(f"Computing statistics{cutoff}"):
                self._computed[key] = self.new_model(key)._new_pca()._feature_matrix(self.x)
        return self._computed[key]


def _features_of(spec: ModelSpec) -> ModelSpec:
    """Return a key that is equal for all models with the same features."""
    settings = {name: getattr(spec, name, None) for name in ("features", *FEATURES[spec.features])}
    return ModelSpec.of(settings | {"n_components": 1})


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
    running, dropped = list(map(Trial, specs)), []
    for fold in with_progress(folds, "Cross-validating"):
        tried = list(_with_inputs(samples, running, fold, rough=race))
        for trial, inputs in tried:
            fit = trial.spec.regressor_class.fit
            for y, variance in zip(samples.y.T, variances, strict=True):
                regressor = fit(inputs[fold.training], y[fold.training], trial.spec)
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
    alike = defaultdict(list)  # Models with the same statistics share one PCA.
    for trial in trials:
        if trial.spec.terms <= len(fold.training):
            alike[_features_of(trial.spec)].append(trial)
    for sharing in alike.values():
        widest = max((trial.spec for trial in sharing), key=lambda spec: spec.n_components)
        inputs = samples.inputs(widest, fold.training, rough=rough)
        for trial in sharing:
            if not trial.spec.has_pca:
                yield trial, inputs
            elif trial.spec.n_components <= inputs.shape[1]:
                yield trial, inputs[:, : trial.spec.n_components]


def _leaders(trials: list[Trial]) -> list[Trial]:
    """Return the trials that may still win."""
    ranked = sorted(trials, key=lambda trial: trial.error)
    best = ranked[0]
    # Noisy targets leave many close, and then any of those will do.
    if best.tested >= _ENOUGH_TO_RANK:
        favourite = [trial for trial in ranked[_FINALISTS:] if trial.spec == _FAVOURITE]
        ranked = ranked[:_FINALISTS] + favourite
    if best.tested >= _ENOUGH_TO_TELL:
        ranked = [trial for trial in ranked if trial.error <= _HOPELESS * best.error]
    return ranked


def winner(trials: Sequence[Trial]) -> Trial:
    """Return the simplest of the trials that are nearly the best."""
    least = min(trial.error for trial in trials)
    for trial in trials:
        if trial.spec == _FAVOURITE and trial.error <= _HEAD_START * least:
            return trial

    def complexity(trial: Trial) -> tuple[int, int, float]:
        spec = trial.spec
        return list(REGRESSORS).index(spec.regressor), spec.terms or spec.n_components, trial.error

    return min((one for one in trials if one.error <= (1 + LEAST_GAIN) * least), key=complexity)


class Assessment:
    """A model's predictions for the test samples of a split, which have no say in its fit.

    `names` are the targets'. `fractions` are those of all phases but one, for the baseline.
    """

    def __init__(
        self,
        samples: LabelledSamples,
        spec: ModelSpec,
        split: Fold,
        names: Sequence[str],
        fractions: np.ndarray,
    ) -> None:
        self.samples, self.spec, self.split, self._fractions = samples, spec, split, fractions
        self._inputs = inputs = samples.inputs(spec, split.training)
        if not inputs.size:
            raise InputError(
                "The training samples have identical statistics. Use more varied ones."
            )
        if spec.has_pca and inputs.shape[1] < spec.n_components:
            raise InputError(
                f"The training samples' statistics have rank {inputs.shape[1]}. Set `components` "
                "to at most that, or use more varied samples."
            )
        targets = zip(with_progress(names, "Scoring"), samples.y.T, strict=True)
        self.evaluations = [self._evaluate(name, y) for name, y in targets]

    def _evaluate(self, name: str, y: np.ndarray) -> Evaluation:
        training, test = self.split
        inputs, fractions = self._inputs[training], self._fractions[training]
        groups = self.samples.groups[training]
        folds = calibration_folds(groups, np.column_stack([inputs, fractions]))
        regression, _ = Regression.fit(self.spec, inputs, y[training], folds)
        predicted, low, high, _ = regression.estimates(self._inputs[test], USUAL_LEVEL)
        degree, _ = cross_validated_baseline(fractions, y[training], folds)
        alone = baseline(self._fractions, y, self.split, degree)
        return Evaluation(name, y[test], predicted, (low, high), alone)

    def fit_on_all(self, phases: Sequence[float]) -> PropertyModel:
        """Return the model fitted on all samples, with the held-out scores in its `training_`."""
        samples, names = self.samples, [one.name for one in self.evaluations]
        training = samples.training_set(self.spec)._replace(fractions=self._fractions)
        labels = Labels(samples.y, names, (len(names),) if len(names) > 1 else ())
        model = samples.new_model(self.spec)
        model._fit_set(training, labels, phases, samples.spacing, samples.groups)
        held_out = [
            {"held_out": one.accuracy, "volume_fraction_alone": one.baseline_accuracy}
            for one in self.evaluations
        ]
        for scores, more in zip(model.training_["scores"], held_out, strict=True):
            scores |= more
        model.training_ |= held_out[0]
        return model

    def doubts(self, scores: Sequence[Mapping[str, Any]]) -> Iterator[str]:
        """Yield warnings about the data, given the final model's `training_["scores"]`."""
        if all(map(_shows_no_relation, scores)):
            problem = MISPAIRED.format(f"'{scores[0]['name']}'")
            yield f"{problem} Check the pairs above against your records."
        (training, test), rows = self.split, np.concatenate(self.split)
        copies = is_duplicate(self._inputs[rows], self.samples.y[rows, 0])[len(training) :].sum()
        if copies > max(1, len(test) / 10):  # A few may be chance, such as tiles within one grain.
            yield (
                f"{copies:,} of the {len(test):,} held-out samples have the features and the "
                "target of another, as copies and tiles of only one phase do. So that score "
                "flatters the model: go by the folds' score, or remove the copies."
            )

    @property
    def curve_sizes(self) -> list[int]:
        """The learning curve's sample counts, which double up to all the training samples."""
        *halves, whole = (len(self.split.training) >> n for n in reversed(range(_CURVE_POINTS)))
        least = max(_CURVE_LEAST_SAMPLES, self.spec.terms + 1)
        return [*(size for size in halves if size >= least), whole]

    def learning_curve(self, target: int) -> np.ndarray:
        """Return the held-out mean absolute error, shaped (`curve_sizes`, random draws)."""
        rng, (training, test), y = np.random.default_rng(0), self.split, self.samples.y[:, target]

        def error(size: int) -> float:
            rows = rng.choice(training, size, replace=False)
            regressor = self.spec.regressor_class.fit(self._inputs[rows], y[rows], self.spec)
            return float(abs(regressor.predict(self._inputs[test]) - y[test]).mean())

        smaller = [[error(size) for _ in range(_CURVE_REPEATS)] for size in self.curve_sizes[:-1]]
        return np.array([*smaller, [self.evaluations[target].accuracy["mae"]] * _CURVE_REPEATS])


def _shows_no_relation(scores: Mapping[str, Any]) -> bool:
    ways = scores["held_out"], scores["cross_validated"]
    r2 = next((way["r2"] for way in ways if way["samples"] >= _LEAST_TO_TELL), None)
    return may_be_mispaired(scores["cross_validated_baseline"]["r2"], r2)
