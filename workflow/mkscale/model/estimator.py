"""The whole pipeline as a scikit-learn regressor.

A fit computes the features as a `TrainingSet`, fits a `Regression` to each target, and keeps them
as a `Prediction`. The search enters halfway, at `_fit_set`, since it has the features already.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from mkscale import __version__
from mkscale.compute.arrays import Array, as_structures, computed, map_samples
from mkscale.compute.backend import Grid
from mkscale.errors import InputError
from mkscale.model.features import Projection
from mkscale.model.pca_solver import FeatureMatrix
from mkscale.model.persistence import read_model, write_model
from mkscale.model.regression import Prediction, Regression, checked_level
from mkscale.model.response import Response
from mkscale.model.spec import MOST_SURPLUS_TERMS, ModelSpec
from mkscale.model.transformers import PcaSettings, StructureEstimator, TwoPointPCA
from mkscale.model.two_point import count_phases
from mkscale.model.validation import (
    accuracy,
    calibration_folds,
    cross_validated_baseline,
    first_duplicates,
    random_groups,
    weakness,
)
from mkscale.progress import with_progress
from mkscale.spacing import Sizes, Spacing


@dataclass(eq=False, repr=False)
class PropertyModel(PcaSettings, MultiOutputMixin, RegressorMixin, StructureEstimator):
    """A regressor that predicts properties from structures, with calibrated intervals.

    The default is the classic pipeline: two-point statistics, exact PCA and polynomial least
    squares. `PropertyModel(features="response", regressor="gp")` is far more accurate on real
    structures, and predicts on any grid.

    Structures may be a NumPy, Dask or CuPy array. A Dask array gives lazy predictions.

    Parameters
    ----------
    n_components : int
        How many PCA scores the regressor gets. A polynomial in response features gets as many
        directions of partial least squares, and a Gaussian process gets all features.
    degree : int
        The total degree of the polynomial.
    features : {"two_point", "response"}
        The features of `TwoPointPCA`, or those of `ResponseFeatures`.
    regressor : {"polynomial", "gp"}
        "gp" is a Gaussian process, which keeps positive targets positive.
    logarithm : bool
        Whether the polynomial keeps them positive too, by fitting their logarithm.
    steps, boundary
        As in `ResponseFeatures`.
    correlations, periodic, cutoff, tol, max_iter, random_state, memory_limit, device
        As in `TwoPointPCA`.

    Attributes
    ----------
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

    degree: int = 4
    _: KW_ONLY
    features: str = "two_point"
    regressor: str = "polynomial"
    logarithm: bool = False
    steps: int = 3
    boundary: str = "auto"

    def fit(
        self,
        x: Array,
        y: Array,
        *,
        phases: Sequence[float] | None = None,
        spacing: Sizes | None = None,
    ) -> Self:
        """Compute the features of `x`, and fit a regressor with intervals to each target.

        Parameters
        ----------
        x : array of phase indices, shaped (samples, *grid)
        y : array or data frame with a number, a row or a tensor for each sample
        phases, spacing : optional
            Those that `read_structures` gave with `x`. New files are held to them.

        Returns
        -------
        self
        """
        x = as_structures(x)
        voxel, targets = _spacing(spacing, x), Labels.checked(y, x.shape[0])
        _check_terms(spec := self._spec(), x.shape[0])
        self._warn_of_unused(spec)
        if spec.has_pca:
            pca = self._new_pca()
            training = TrainingSet.of_statistics(pca, pca._feature_matrix(x))
        else:
            count = count_phases(x) if phases is None else np.size(phases)
            response = Response.fitted(x, count, spec, voxel)
            training = TrainingSet.of_response(response, x, self.device)
        return self._fit_set(training, targets, phases, voxel)

    def predict(self, x: Array, *, spacing: Sizes | None = None) -> Array:
        """Predict the targets of each sample of `x`.

        Parameters
        ----------
        x : array of phase indices, shaped (samples, *grid)
        spacing : sequence of float or str, optional
            The voxel's size. Another aspect ratio than the model's is refused.

        Returns
        -------
        array with a number, a row or a tensor for each sample, as `y` had
        """
        x, prediction = self._prepared(x, spacing)
        return map_samples(prediction, x, prediction.shape)

    def predict_interval(
        self, x: Array, level: float = 0.9, *, spacing: Sizes | None = None
    ) -> tuple[Array, Array]:
        """Predict an interval for each target, calibrated on the errors of cross-validation.

        Parameters
        ----------
        x, spacing
            As in `predict`.
        level : float
            The share of samples like the training ones that the intervals should hold.

        Returns
        -------
        low, high : arrays shaped as the predictions
        """
        x, prediction = self._prepared(x, spacing)
        if not prediction.has_intervals:
            raise InputError("This model was saved without intervals. Fit it again to get them.")
        table = prediction.estimates(x, checked_level(level))
        return table[:, 1, ...], table[:, 2, ...]

    def score(self, x: Array, y: Array, sample_weight: Array = None) -> float:
        """Score the predictions against measured targets.

        Parameters
        ----------
        x, y
            As in `fit`.
        sample_weight : array of shape (samples,), optional

        Returns
        -------
        float
            R², averaged over the targets.
        """
        measured, predicted = (
            np.reshape(v, (len(v), -1)) for v in map(computed, (y, self.predict(x)))
        )
        weights = None if sample_weight is None else computed(sample_weight)
        return float(r2_score(measured, predicted, sample_weight=weights))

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
    def boundary_(self) -> str | None:
        return getattr(self._prediction.encoder, "boundary", None)

    def _spec(self) -> ModelSpec:
        """Check the arguments that this kind of model uses. The others only get a warning."""
        unused = ModelSpec.checked(features=self.features, regressor=self.regressor).unused
        given = self.get_params(deep=False)
        return ModelSpec.checked(**{name: given[name] for name in given if name not in unused})

    def _warn_of_unused(self, spec: ModelSpec) -> None:
        # It is no error, so that a grid search can cross any settings.
        given, usual = self.get_params(deep=False), PropertyModel().get_params(deep=False)
        if unused := [name for name in spec.unused if not np.array_equal(given[name], usual[name])]:
            warnings.warn(
                f"With features={spec.features!r} and regressor={spec.regressor!r}, there is no "
                f"use for {' or '.join(unused)}.",
                stacklevel=3,
            )

    def _new_pca(self) -> TwoPointPCA:
        settings = {name: getattr(self, name) for name in TwoPointPCA().get_params()}
        # Scores stay arrays even where scikit-learn is set to make data frames.
        return TwoPointPCA(**settings).set_output(transform="default")

    def _fit_set(
        self,
        training: TrainingSet,
        targets: Labels,
        phases: Sequence[float] | None,
        spacing: Spacing | None,
        groups: np.ndarray | None = None,
    ) -> Self:
        """Fit the regressors to computed features. Samples of one group stay in one fold."""
        values = np.asarray(range(training.phases) if phases is None else phases).ravel().tolist()
        if len(values) < training.phases:
            raise InputError(f"phases lists {values}, but x holds the index {training.phases - 1}.")
        regressions, scores = _fit_targets(self._spec(), training, targets, groups)
        limits = np.stack([training.descriptors.min(axis=0), training.descriptors.max(axis=0)])
        self._prediction = Prediction(
            training.encoder, regressions, targets.shape, len(values), limits
        )
        self.pca_, self.phases_, self.spacing_ = training.pca, values, spacing
        self.training_: dict[str, Any] = {
            "samples": len(training.inputs),
            "grid": list(training.grid),
            "target_range": scores[0]["range"],
            "scores": scores,
            "mkscale": __version__,
        }
        return self

    def _prepared(self, x: Array, spacing: Sizes | None) -> tuple[Array, Prediction]:
        """Return the checked structures, and the model for their grid and device."""
        check_is_fitted(self)
        x = as_structures(x)
        prediction = self._prediction.for_samples(x, self.device)
        if spacing is not None:
            check_voxels(self.spacing_, _spacing(spacing, x), "x")
        if problem := weakness(self.training_["scores"]):
            warnings.warn(problem, stacklevel=3)
        return x, prediction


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
    model = PropertyModel()
    read_model(model, Path(path).expanduser())
    return model


class Labels(NamedTuple):
    """The targets that a model is fitted to, as a table with a name for each column."""

    values: np.ndarray  # shaped (samples, targets)
    names: list[str]
    shape: tuple[int, ...]  # of one sample's targets, as they were given

    @classmethod
    def checked(cls, y: Array, samples: int) -> Self:
        """Check `y`. A data frame's columns keep their names, and one column counts as numbers."""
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
        if not np.isfinite(values).all():
            index = np.argwhere(~np.isfinite(values))[0].tolist()
            raise InputError(f"y{index} is {values[*index]}. Label that sample or leave it out.")
        shape = () if values.shape[1:] == (1,) else values.shape[1:]
        indexed = ["_".join(map(str, ["y", *entry])) for entry in np.ndindex(shape)]
        names = list(map(str, getattr(y, "columns", indexed)))
        return cls(values.reshape(samples, -1), names, shape)


class TrainingSet(NamedTuple):
    """The features of the training samples, with the encoder that gives those of new ones."""

    encoder: Projection | Response
    inputs: np.ndarray  # of the regressor
    descriptors: np.ndarray  # A new sample outside their range counts as extrapolated.
    fractions: np.ndarray  # for the baseline
    phases: int
    grid: Grid
    pca: TwoPointPCA | None = None

    @classmethod
    def of_statistics(cls, pca: TwoPointPCA, matrix: FeatureMatrix) -> Self:
        """Fit the `pca` to the matrix, and take its scores."""
        scores, overview = pca._fit_matrix(matrix), matrix.overview
        descriptors, grid = np.column_stack([scores, overview.sizes]), matrix.shape[1:]
        return cls(
            pca._encoder, scores, descriptors, overview.fractions, overview.phases, grid, pca
        )

    @classmethod
    def of_response(cls, response: Response, x: Array, device: str | None) -> Self:
        """Compute the response features of `x`."""
        table = computed(map_samples(response.for_samples(x, device), x, (len(response.names),)))
        if not first_duplicates(table).any():
            raise InputError("All samples have identical response features. Use more varied ones.")
        descriptors, fractions = response.descriptors(table), response.fractions(table)
        return cls(response, table, descriptors, fractions, response.phases, x.shape[1:])


def _check_terms(spec: ModelSpec, samples: int) -> None:
    if spec.terms <= samples:
        return
    problem = (
        f"{spec.n_components} components at degree {spec.degree} make {spec.terms} terms, "
        f"but there are only {samples} samples, so the fit is not determined. "
        "Lower n_components or degree, or add samples."
    )
    if spec.terms > MOST_SURPLUS_TERMS:
        raise InputError(problem)
    warnings.warn(problem, stacklevel=3)


def _fit_targets(
    spec: ModelSpec, training: TrainingSet, targets: Labels, groups: np.ndarray | None
) -> tuple[list[Regression], list[dict[str, Any]]]:
    """Return each target's regression, and its cross-validated scores beside the baseline's."""
    inputs, fractions = training.inputs, training.fractions
    groups = random_groups(len(inputs)) if groups is None else groups
    folds = calibration_folds(groups, np.column_stack([inputs, fractions]))
    tested = np.concatenate([fold.test for fold in folds])
    regressions, scores = [], []
    done: dict[bytes, tuple[Regression, np.ndarray]] = {}  # A symmetric tensor repeats itself.
    columns = list(zip(targets.names, targets.values.T, strict=True))
    for name, y in with_progress(columns, "Fitting") if len(columns) > 1 else columns:
        if (key := y.tobytes()) not in done:
            done[key] = Regression.fit(spec, inputs, y, folds)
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
    return regressions, scores


def check_voxels(fitted: Spacing | None, found: Spacing | None, subject: str) -> None:
    """Refuse voxels of another shape than a model was fitted on, and warn of a doubtful size.

    Statistics count in voxels, so another shape is another structure to the model.
    """
    if fitted and found:
        both = f"{subject} has voxels of {found}, but the model was fitted on {fitted}"
        if not found.has_shape_of(fitted):
            raise InputError(
                f"{both}, which is another aspect ratio. Resample it, or fit a model on such "
                "voxels. If that size is wrong, correct it with `spacing`."
            )
        if not found.has_size_of(fitted):
            problem = f"{both}. The predictions hold only if the property does not depend on scale."
            warnings.warn(problem, stacklevel=3)
    elif fitted and not fitted.is_cubic:
        warnings.warn(
            f"{subject} states no voxel size, and the model was fitted on {fitted}, which are not "
            "cubes. Give the size in `spacing`, so that it can be checked.",
            stacklevel=3,
        )
    elif found and not found.is_cubic:
        warnings.warn(
            f"{subject} has voxels of {found}, which are not cubes, and the model does not know "
            "the spacing that it was fitted on. Its predictions hold only for that aspect ratio.",
            stacklevel=3,
        )


def _spacing(given: Sizes | None, x: Array) -> Spacing | None:
    return None if given is None else Spacing.given(given).for_grid(x.ndim - 1)
