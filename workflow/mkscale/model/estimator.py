"""The whole pipeline as a scikit-learn regressor.

A fit computes the features as a `TrainingSet`, fits a `Regression` to each target, and keeps them
as a `Prediction`. Unless the model is named, an `Assessment` first chooses and scores it.
"""

from __future__ import annotations

import html
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, asdict, dataclass
from datetime import date
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import estimator_html_repr
from sklearn.utils.validation import check_is_fitted

from mkscale import __version__
from mkscale.compute.arrays import Array, as_samples, computed
from mkscale.errors import InputError, is_whole
from mkscale.files import printable
from mkscale.model.assessment import Assessment, assess, fit_targets, splits_of
from mkscale.model.doubts import doubts
from mkscale.model.groups import Survey, originals_by, with_copies
from mkscale.model.importances import importances
from mkscale.model.persistence import read_model, write_model
from mkscale.model.regression import USUAL_LEVEL, Crossing, Prediction, checked_level
from mkscale.model.response import Response
from mkscale.model.samples import LabelledSamples, Labels, TrainingSet, new_pca
from mkscale.model.scores import Evidence
from mkscale.model.search import SearchSpace
from mkscale.model.spec import MOST_SURPLUS_TERMS, SOLVING, ModelSpec
from mkscale.model.transformers import StructureEstimator, TwoPointPCA
from mkscale.model.two_point import Correlations, count_phases
from mkscale.model.validation import Fold
from mkscale.model.verdict import Line, score_lines, weakness
from mkscale.options import as_list
from mkscale.shuffling import shuffled
from mkscale.spacing import Sizes, Spacing, check_voxels


@dataclass(eq=False, repr=False)
class PropertyModel(MultiOutputMixin, RegressorMixin, StructureEstimator):
    """A regressor that predicts properties from structures, with calibrated intervals.

    `PropertyModel()` chooses its model by cross-validation and scores it, as `mkscale fit` does.
    Any of the arguments from `n_components` to `cutoff` names a model instead, and the others then
    take the values of the classic pipeline, `PropertyModel(3, 4)`: two-point statistics, exact PCA
    and polynomial least squares.

    Structures may be a NumPy, Dask or CuPy array, or a list of arrays of different sizes. Dask
    arrays give lazy predictions.

    Parameters
    ----------
    n_components : int, optional
        How many PCA scores the regressor gets. A polynomial in response features gets as many
        directions of partial least squares, and a Gaussian process gets all features.
    degree : int, optional
        The total degree of the polynomial.
    features : {"two_point", "response"}, optional
        The features of `TwoPointPCA`, or those of `ResponseFeatures`.
    regressor : {"polynomial", "gp"}, optional
        "gp" is a Gaussian process, which keeps positive targets positive.
    logarithm : bool, optional
        Whether the polynomial keeps them positive too, by fitting their logarithm.
    steps, correlations, periodic, cutoff : optional
        As in `ResponseFeatures` and `TwoPointPCA`.
    boundary, tol, max_iter, random_state, memory_limit, device
        Likewise, but these name no model.

    Attributes
    ----------
    best_params_ : the arguments that name the fitted model
    held_out_ : a data frame of the predictions for samples that had no say in them
    pca_ : the fitted `TwoPointPCA`, or None with response features
    boundary_ : "periodic" or "faces" with response features, or else None
    phases_ : the value that stands for each phase in a file
    spacing_ : the size of the voxels that it was fitted on, or None
    training_ : a dict that says what the model was trained on, and how well it scored

    Examples
    --------
    >>> import numpy as np
    >>> from mkscale import PropertyModel
    >>> x = np.random.default_rng(0).integers(0, 2, (40, 3, 3))
    >>> y = (x == np.roll(x, 1, axis=1)).mean(axis=(1, 2))  # how often neighbours are alike
    >>> model = PropertyModel(5, 1).fit(x[:30], y[:30])
    >>> round(model.score(x[30:], y[30:]), 3)
    1.0
    >>> low, high = model.predict_interval(x[30:])
    >>> model.predict(x[30:]).shape, low.shape
    ((10,), (10,))
    """

    n_components: int | None = None
    degree: int | None = None
    _: KW_ONLY
    features: str | None = None
    regressor: str | None = None
    logarithm: bool | None = None
    steps: int | None = None
    correlations: Correlations | None = None
    periodic: bool | None = None
    cutoff: int | None = None
    boundary: str = "auto"
    tol: float = 1e-4
    max_iter: int = 200
    random_state: int | np.random.RandomState | None = 0
    memory_limit: int | str | None = None
    device: str | None = None

    def fit(
        self,
        x: Array,
        y: Array,
        *,
        inputs: Any = None,
        groups: Any = None,
        phases: Sequence[float] | None = None,
        spacing: Sizes | None = None,
        tortuosity: tuple[int | Sequence[int], int] | None = None,
    ) -> Self:
        """Compute the features of `x`, and fit a regressor with intervals to each target.

        Parameters
        ----------
        x : array of phase indices, shaped (samples, *grid)
        y : array or data frame with a number, a row or a tensor for each sample
            An index of text names the samples in warnings, in `held_out_` and on the page.
        inputs : data frame, dict of columns or array, optional
            Further numbers for each sample, such as a temperature. Predictions need them too.
        groups : array with a label for each sample, optional
            Samples of one group, such as the tiles of one scan, are never tested on each other.
            Of whole numbers, the highest are held out.
        phases, spacing : optional
            Those that `read_structures` gave with `x`. New files are held to them.
        tortuosity : (int, int), optional
            The phase, or a list of them, and the axis, if `y` is a tortuosity. It is then inf
            where no path crosses.

        Returns
        -------
        self
        """
        x = as_samples(x)
        voxel, labels = _spacing(spacing, x), Labels.checked(y, x.shape[0], inputs)
        labels = labels._replace(crossings=_crossings(tortuosity, labels, x.ndim - 1))
        numbers, names = _numbered(groups, x.shape[0]), _sample_names(y)
        if self._is_named:
            _check_terms(spec := self._spec(), labels)
            self._warn_of_unused(spec)
            if spec.has_pca:
                pca = self._new_pca()
                training = TrainingSet.of_statistics(pca, pca._feature_matrix(x))
            else:
                count = count_phases(x) if phases is None else np.size(phases)
                response = Response.fitted(x, count, spec, voxel)
                training = TrainingSet.of_response(response, x, self.device)
            # Periodic statistics tell copies without a further pass, but take blank tiles for some.
            features_tell_copies = spec.has_pca and spec.periodic and numbers is None
            originals = None if features_tell_copies else Survey.of(x, training.phases).originals
            self._fit_named(training, labels, phases, voxel, numbers, originals)
        else:
            values = _phase_values(phases, count_phases(x))
            survey = Survey.of(x, len(values))
            numbers = shuffled(np.arange(x.shape[0])) if numbers is None else numbers
            numbers = with_copies(numbers, survey.originals)
            samples = LabelledSamples(x, labels, numbers, survey, voxel, self._solving)
            space = SearchSpace({} if self.boundary == "auto" else {"boundary": self.boundary})
            splits = splits_of(numbers, survey.distinct)
            name_of = names.__getitem__ if names else "sample {}".format
            self._choose(samples, space, splits, values, name_of)
        if names:
            self.training_["names"] = names
        return self

    def predict(self, x: Array, *, inputs: Any = None, spacing: Sizes | None = None) -> Array:
        """Predict the targets of each sample of `x`.

        Parameters
        ----------
        x : array of phase indices, shaped (samples, *grid)
        inputs : data frame, dict of columns or array, optional
            Those that `fit` had. In a dict, one number stands for all samples.
        spacing : sequence of float or str, optional
            The voxel's size. Another aspect ratio than the model's is refused.

        Returns
        -------
        array with a number, a row or a tensor for each sample, as `y` had
        """
        x = self._prepared(x, spacing)
        return self._prediction.values(x, inputs, self.device)

    def predict_interval(
        self, x: Array, level: float = 0.9, *, inputs: Any = None, spacing: Sizes | None = None
    ) -> tuple[Array, Array]:
        """Predict an interval for each target, calibrated on the errors of cross-validation.

        Parameters
        ----------
        x, inputs, spacing
            As in `predict`.
        level : float
            The share of samples like the training ones that the intervals should hold.

        Returns
        -------
        low, high : arrays shaped as the predictions
        """
        x = self._prepared(x, spacing)
        if not self._prediction.has_intervals:
            raise InputError("This model was saved without intervals. Fit it again to get them.")
        table = self._prediction.estimates(x, inputs, self.device, checked_level(level))
        return table[:, 1, ...], table[:, 2, ...]

    def extrapolates(self, x: Array, *, inputs: Any = None, spacing: Sizes | None = None) -> Array:
        """Tell which samples are unlike the training ones, so that their predictions are doubtful.

        Parameters
        ----------
        x, inputs, spacing
            As in `predict`.

        Returns
        -------
        array with a boolean for each sample
        """
        x = self._prepared(x, spacing)
        table = self._prediction.estimates(x, inputs, self.device, USUAL_LEVEL)
        return table[:, 3, *(0 for _ in self._prediction.shape)] > 0

    def score(
        self, x: Array, y: Array, sample_weight: Array = None, *, inputs: Any = None
    ) -> float:
        """Score the predictions against measured targets.

        Parameters
        ----------
        x, y, inputs
            As in `fit`.
        sample_weight : array of shape (samples,), optional

        Returns
        -------
        float
            R², averaged over the targets.
        """
        given = {} if inputs is None else {"inputs": inputs}  # A subclass may take none.
        measured, predicted = (
            np.reshape(v, (len(v), -1)) for v in map(computed, (y, self.predict(x, **given)))
        )
        if np.isinf(measured).any() or np.isinf(predicted).any():
            raise InputError("An infinite tortuosity has no error. Score only what a path crosses.")
        weights = None if sample_weight is None else computed(sample_weight)
        return float(r2_score(measured, predicted, sample_weight=weights))

    def importances(self) -> Any:
        """Tell what the predictions depend on.

        The factors are each input, and each phase's fraction, size, orientation and connectivity.

        Returns
        -------
        data frame with the columns target, factor and share
            A share is of the variance of the predictions, beyond what other factors explain.
        """
        import pandas as pd

        found = zip(self._evidence.evaluations, self._importances(), strict=True)
        rows = [(target.name, *item) for target, shares in found for item in shares.items()]
        return pd.DataFrame(rows, columns=["target", "factor", "share"])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a versioned file, free of pickles, for `load_model` and `mkscale predict`.

        Parameters
        ----------
        path : str or path
            The file to write or replace.
        """
        check_is_fitted(self)
        write_model(self, Path(path).expanduser())

    @property
    def best_params_(self) -> dict[str, Any]:
        spec = self._fitted_spec
        return {name: value for name, value in asdict(spec).items() if name not in spec.unused}

    @property
    def boundary_(self) -> str | None:
        return getattr(self._prediction.encoder, "boundary", None)

    @property
    def held_out_(self) -> Any:
        import pandas as pd

        if not getattr(self, "_kept", None):
            raise AttributeError("held_out_ needs a model that this version of mkscale has fitted.")
        rows, tables = self._evidence.rows, []
        known = self.training_.get("names")
        names: Any = [printable(known[row]) for row in rows] if known else rows
        for one in self._evidence.evaluations:
            low, high = one.interval or (np.nan, np.nan)
            columns = {"sample": names, "target": one.name, "measured": one.measured}
            columns |= {"prediction": one.predicted, "low": low, "high": high}
            tables.append(pd.DataFrame(columns | {"baseline": one.baseline}).iloc[np.argsort(rows)])
        return pd.concat(tables, ignore_index=True)

    @property
    def _evidence(self) -> Evidence:
        check_is_fitted(self)
        if not self._kept:
            raise InputError("This model was saved without its samples' scores. Fit it again.")
        return self._kept

    def _importances(self) -> list[dict[str, float]]:
        return importances(self._prediction, self.pca_, self._evidence.inputs, self.phases_)

    def _summary(self) -> list[Line]:
        """Return the lines that tell how the fitted model scored, and what matters to it."""
        return list(score_lines(self.training_, self._importances() if self._kept else ()))

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def _repr_html_(self) -> str:
        """Show a fitted model's scores in a notebook, in place of scikit-learn's diagram."""
        if not hasattr(self, "training_"):
            return str(estimator_html_repr(self))
        lines = [("Model", self._fitted_spec.in_words()), *self._summary()]
        lines += [("Warning", text) for text in self.training_.get("warnings", ())]
        row = '<tr><th style="text-align:left">{}</th><td style="text-align:left">{}</td></tr>'
        return f"<table>{''.join(row.format(*map(html.escape, line)) for line in lines)}</table>"

    @property
    def _is_named(self) -> bool:
        return any(
            getattr(self, name) is not None for name in ModelSpec.kinds().keys() - {"boundary"}
        )

    @property
    def _solving(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SOLVING}

    def _spec(self) -> ModelSpec:
        return ModelSpec.of_used(self.get_params(deep=False))

    def _warn_of_unused(self, spec: ModelSpec) -> None:
        # It is no error, so that a grid search can cross any settings.
        given, usual = self.get_params(deep=False), vars(TwoPointPCA()) | asdict(ModelSpec())
        changed = [name for name in spec.unused if not np.array_equal(given[name], usual[name])]
        if unused := [name for name in changed if given[name] is not None]:
            warnings.warn(
                f"With features={spec.features!r} and regressor={spec.regressor!r}, there is no "
                f"use for {' or '.join(unused)}.",
                stacklevel=3,
            )

    def _new_pca(self) -> TwoPointPCA:
        return new_pca(self._spec(), self._solving)

    def _fit_named(
        self,
        training: TrainingSet,
        labels: Labels,
        phases: Sequence[float] | None,
        spacing: Spacing | None = None,
        groups: np.ndarray | None = None,
        originals: np.ndarray | None = None,
    ) -> None:
        """Fit the named model to computed features."""
        if groups is None:
            groups = np.random.default_rng(0).permutation(len(labels.values))
        if originals is None:  # A copy has the same fractions and norm of periodic statistics.
            norms = training.descriptors[:, -1]
            originals = originals_by(np.column_stack([training.fractions, norms]))
        values = _phase_values(phases, training.phases)
        self._fit(self._spec(), training, labels, values, spacing, with_copies(groups, originals))

    def _choose(
        self,
        samples: LabelledSamples,
        space: SearchSpace,
        splits: Sequence[Fold],
        phases: list[float],
        name_of: Callable[[int], str],
    ) -> None:
        """Choose a model and score it, fit it on all samples, and warn of doubtful labels."""
        assessment = assess(samples, space, splits)
        training = samples.training_set(spec := assessment.trials[0].spec)
        in_folds = self._fit(
            spec, training, samples.labels, phases, samples.spacing, samples.groups, assessment
        )
        first, rows, further = self.training_["scores"][0], in_folds.rows, samples.labels.further
        problems = doubts(
            in_folds.evaluations,
            np.hstack([training.features, further])[rows],
            spec,
            further.shape[1],
            samples.survey.distinct,
            lambda index: name_of(rows[index]),
            [samples.labels.names[one.target] for one in samples.labels.crossings],
        )
        self.training_ |= {
            "held_out": first["held_out"],
            "volume_fraction_alone": first["volume_fraction_alone"],
            "candidates": [
                [trial.spec.in_words(with_pairs=False), 1 - trial.error, trial.tested]
                for trial in assessment.trials
                if trial.tested
            ],
            "warnings": list(problems),
        }
        for problem in self.training_["warnings"]:
            warnings.warn(problem, stacklevel=3)

    def _fit(
        self,
        spec: ModelSpec,
        training: TrainingSet,
        labels: Labels,
        phases: list[float],
        spacing: Spacing | None,
        groups: np.ndarray,
        assessment: Assessment | None = None,
    ) -> Assessment:
        """Fit the regressors on all samples, and return the predictions of their own folds."""
        if any(max(one.phases) >= len(phases) for one in labels.crossings):
            raise InputError(f"tortuosity names a phase beyond the last, {len(phases) - 1}.")
        fitted = fit_targets(spec, training, labels, groups, assessment)
        described = np.hstack([labels.further, training.descriptors])
        limits = np.stack([described.min(axis=0), described.max(axis=0)])
        self._prediction = Prediction(
            training.encoder,
            fitted.regressions,
            labels.shape,
            len(phases),
            limits,
            labels.inputs,
            labels.crossings,
        )
        self._fitted_spec = spec
        self._kept: Evidence | None = fitted.evidence
        self.pca_, self.phases_, self.spacing_ = training.pca, phases, spacing
        self.training_: dict[str, Any] = {
            "samples": len(labels.values),
            "grid": list(training.grid),
            "inputs": list(labels.inputs.names),
            "target_range": fitted.scores[0]["range"],
            "scores": fitted.scores,
            "mkscale": __version__,
            "date": date.today().isoformat(),
        }
        return fitted.in_folds

    def _prepared(self, x: Array, spacing: Sizes | None) -> Array:
        """Return the checked structures, and warn if the model is weak."""
        check_is_fitted(self)
        x = as_samples(x)
        if spacing is not None:
            check_voxels(self.spacing_, _spacing(spacing, x), "x")
        if problem := weakness(self.training_):
            warnings.warn(problem, stacklevel=3)
        return x


def load_model(path: str | os.PathLike[str]) -> PropertyModel:
    """Read a model that `PropertyModel.save` or `mkscale fit` wrote. This runs no code from it.

    Parameters
    ----------
    path : str or path
        The model file.

    Returns
    -------
    PropertyModel
        The fitted model.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> import numpy as np
    >>> from mkscale import PropertyModel, load_model
    >>> x = np.random.default_rng(0).integers(0, 2, (20, 8, 8))
    >>> with TemporaryDirectory() as folder:
    ...     PropertyModel(2, 1).fit(x, x.mean(axis=(1, 2))).save(f"{folder}/k.model")
    ...     load_model(f"{folder}/k.model")
    PropertyModel(degree=1, n_components=2)
    """
    saved = read_model(Path(path).expanduser())
    model = PropertyModel(**saved.settings)
    model._fitted_spec, model._prediction = saved.spec, saved.prediction
    model.phases_, model.spacing_, model.training_ = saved.phases, saved.spacing, saved.training
    model._kept, model.pca_ = saved.evidence, None
    if saved.pca:
        model.pca_ = model._new_pca()
        for name, value in {**saved.pca, "_encoder": saved.prediction.encoder}.items():
            setattr(model.pca_, name, value)
    return model


def _phase_values(phases: Sequence[float] | None, count: int) -> list[float]:
    values = np.asarray(range(count) if phases is None else phases).ravel().tolist()
    if len(values) < count:
        raise InputError(f"phases lists {values}, but x holds the index {count - 1}.")
    return list(values)


def _sample_names(y: Array) -> list[str]:
    """Return the index of a pandas `y`, if that is text."""
    index = list(y.index) if hasattr(y, "iloc") else []
    return index if all(isinstance(name, str) for name in index) else []


def _numbered(groups: Any, samples: int) -> np.ndarray | None:
    if groups is None:
        return None
    if (labels := computed(groups)).shape != (samples,):
        raise InputError(
            f"groups must hold a label for each of the {samples} samples, but its shape is "
            f"{labels.shape}."
        )
    if labels.dtype.kind in "iu":  # Their order may be that of a scan's layers.
        numbers = np.unique(labels, return_inverse=True)[1]
    else:
        numbers = shuffled(labels.astype(str))
    if not numbers.any():
        raise InputError("All samples are in one of the groups, so none could be tested. Split it.")
    return numbers


def _crossings(tortuosity: Any, labels: Labels, dims: int) -> list[Crossing]:
    if tortuosity is None:
        return []
    phase, axis = tortuosity if len(as_list(tortuosity)) == 2 else (-1, -1)
    phases = as_list(phase) or [-1]
    if labels.shape or not all(is_whole(n, 0) for n in [*phases, axis]) or axis >= dims:
        raise InputError(
            f"tortuosity must be the phase and the axis of a lone target, such as (0, {dims - 1}), "
            f"not {tortuosity!r}."
        )
    return [Crossing(0, list(map(int, phases)), int(axis))]


def _check_terms(spec: ModelSpec, labels: Labels) -> None:
    samples, further = labels.further.shape
    if (terms := spec.terms_with(further)) <= samples:
        return
    problem = (
        f"{spec.terms_in_words(further)}, but there are only {samples} samples, so the fit is not "
        "determined. Lower n_components or degree, or add samples."
    )
    if terms > MOST_SURPLUS_TERMS:
        raise InputError(problem)
    warnings.warn(problem, stacklevel=3)


def _spacing(given: Sizes | None, x: Array) -> Spacing | None:
    return None if given is None else Spacing.given(given).for_grid(x.ndim - 1)
