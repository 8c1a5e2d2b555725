"""The whole pipeline as a scikit-learn regressor."""

import math
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from mkscale import __version__
from mkscale.compute.arrays import Array, as_structures, is_dask, map_samples, to_host
from mkscale.compute.devices import device_for
from mkscale.errors import InputError, require_whole
from mkscale.model.matrix import FeatureMatrix
from mkscale.model.model_file import read_model, write_model
from mkscale.model.pca import TwoPointPCA, tagged_for_structures
from mkscale.model.projection import Prediction
from mkscale.model.regression import Polynomial
from mkscale.model.statistics import Correlations
from mkscale.model.voxels import check_voxels
from mkscale.spacing import Sizes, Spacing


class PropertyModel(RegressorMixin, BaseEstimator):
    """Predicts a property by two-point statistics, exact PCA and polynomial least squares.

    `x` is a NumPy, Dask or CuPy array of phase indices, shaped (samples, *grid), and `y` has
    one number for each sample. A Dask array gives lazy predictions.

    Parameters
    ----------
    degree : the total degree of the polynomial in the PCA scores
    n_components, correlations, periodic, cutoff, tol, max_iter, random_state : as in `TwoPointPCA`
    memory_limit, device : likewise

    Attributes
    ----------
    pca_ : the fitted `TwoPointPCA`
    phases_ : the value that stands for each phase in a file
    spacing_ : the size of the voxels that it was fitted on, or None
    training_ : a dict that says what the model was trained on
    """

    def __init__(
        self,
        n_components: int = 3,
        degree: int = 4,
        *,
        correlations: Correlations = ((0, 0),),
        periodic: bool = True,
        cutoff: int | None = None,
        tol: float = 1e-4,
        max_iter: int = 200,
        random_state: int | np.random.RandomState | None = 0,
        memory_limit: int | str | None = None,
        device: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.degree = degree
        self.correlations = correlations
        self.periodic = periodic
        self.cutoff = cutoff
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.memory_limit = memory_limit
        self.device = device

    def __sklearn_tags__(self) -> Tags:
        return tagged_for_structures(super().__sklearn_tags__())

    def fit(
        self,
        x: Array,
        y: Array,
        *,
        phases: Sequence[float] | None = None,
        spacing: Sizes | None = None,
    ) -> Self:
        """`phases` and `spacing` are those of `read_structures`. New files are held to them."""
        x = as_structures(x)
        voxel = _spacing(spacing, x)
        targets = _checked_targets(y, x.shape[0])
        self._check_terms(x.shape[0])
        pca = self._new_pca()
        matrix = pca._feature_matrix(x)
        return self._fit_scores(pca, matrix, pca._fit_matrix(matrix), targets, phases, voxel)

    def predict(self, x: Array, *, spacing: Sizes | None = None) -> Array:
        """A `spacing` of another aspect ratio than the model's is refused."""
        check_is_fitted(self)
        x = self.pca_._checked(x)
        if spacing is not None:
            check_voxels(self.spacing_, _spacing(spacing, x), "x")
        return map_samples(self._prediction.on(device_for(x, self.device)), x, ())

    def score(self, x: Array, y: Array, sample_weight: Array = None) -> float:
        """R², wherever `x` and `y` are."""
        measured, predicted = _on_host(y), _on_host(self.predict(x))
        weights = None if sample_weight is None else _on_host(sample_weight)
        return float(r2_score(measured, predicted, sample_weight=weights))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a versioned file, free of pickles, for `load_model` and `mkscale predict`."""
        check_is_fitted(self)
        write_model(self, Path(path).expanduser())

    def _new_pca(self) -> TwoPointPCA:
        settings = self.get_params(deep=False)
        del settings["degree"]
        # Scores stay arrays even where scikit-learn is set to make data frames.
        return TwoPointPCA(**settings).set_output(transform="default")

    def _fit_scores(
        self,
        pca: TwoPointPCA,
        matrix: FeatureMatrix,
        scores: np.ndarray,
        targets: np.ndarray,
        phases: Sequence[float] | None,
        spacing: Spacing | None,
    ) -> Self:
        values = np.asarray(range(matrix.phases) if phases is None else phases).ravel().tolist()
        if len(values) < matrix.phases:
            raise InputError(f"phases lists {values}, but x holds the index {matrix.phases - 1}.")
        places = np.column_stack([scores, matrix.sizes])
        limits = np.stack([places.min(axis=0), places.max(axis=0)])
        regression = Polynomial.fit(scores, targets, self.degree)
        self._prediction = Prediction(pca._projection, regression, len(values), limits)
        self.pca_, self.phases_, self.spacing_ = pca, values, spacing
        self.training_: dict[str, Any] = {
            "samples": len(targets),
            "grid": list(matrix.shape[1:]),
            "target_range": [float(targets.min()), float(targets.max())],
            "mkscale": __version__,
        }
        return self

    def _check_terms(self, samples: int) -> None:
        degree = require_whole("degree", self.degree, 0)
        terms = math.comb(require_whole("n_components", self.n_components, 1) + degree, degree)
        if terms > samples:
            warnings.warn(
                f"{self.n_components} components at degree {degree} make {terms} terms, but there "
                f"are only {samples} samples, so the fit is not determined. "
                "Lower n_components or degree, or add samples.",
                stacklevel=3,
            )


def load_model(path: str | os.PathLike[str]) -> PropertyModel:
    """The model that `PropertyModel.save` or `mkscale fit` wrote. Loading it runs no code."""
    model = PropertyModel()
    read_model(model, Path(path).expanduser())
    return model


def _spacing(given: Sizes | None, x: Array) -> Spacing | None:
    return None if given is None else Spacing.given(given).for_grid(x.ndim - 1)


def _on_host(values: Array) -> np.ndarray:
    return to_host(values.compute() if is_dask(values) else values)


def _checked_targets(y: Array, samples: int) -> np.ndarray:
    if y is None:
        raise InputError("PropertyModel requires y to be passed, but the target y is None.")
    try:
        targets = _on_host(y).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"y must hold numbers: {error}.") from None
    if targets.shape not in ((samples,), (samples, 1)):
        raise InputError(
            f"y must hold one number for each of the {samples} samples, "
            f"but its shape is {targets.shape}."
        )
    targets = targets.ravel()
    for index in np.flatnonzero(~np.isfinite(targets)):
        raise InputError(f"y[{index}] is {targets[index]}. Label that sample or leave it out.")
    return targets
