"""The whole pipeline as a scikit-learn regressor."""

import math
import warnings
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from mkscale.arrays import Array, as_structures, map_samples
from mkscale.errors import InputError, require_whole
from mkscale.model.blocks import Prediction
from mkscale.model.pca import TwoPointPCA
from mkscale.model.regression import Polynomial
from mkscale.model.statistics import Correlations


class PropertyModel(RegressorMixin, BaseEstimator):
    """Predicts a property by two-point statistics, exact PCA and polynomial least squares.

    `x` is a NumPy or Dask array of phase indices, shaped (samples, *grid), and `y` has one
    number for each sample. A Dask array gives lazy predictions.

    Parameters
    ----------
    degree : the total degree of the polynomial in the PCA scores
    n_components, correlations, periodic, cutoff, tol, max_iter, random_state : as in `TwoPointPCA`

    Attributes
    ----------
    pca_ : the fitted `TwoPointPCA`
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
    ) -> None:
        self.n_components = n_components
        self.degree = degree
        self.correlations = correlations
        self.periodic = periodic
        self.cutoff = cutoff
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, x: Array, y: Array) -> Self:
        x = as_structures(x)
        targets = _checked_targets(y, len(x))
        self._check_terms(len(x))
        pca = self._new_pca()
        return self._fit_scores(pca, pca._fit_matrix(pca._feature_matrix(x)), targets)

    def predict(self, x: Array) -> Array:
        check_is_fitted(self)
        return map_samples(self._prediction, self.pca_._checked(x), ())

    def _new_pca(self) -> TwoPointPCA:
        settings = self.get_params(deep=False)
        del settings["degree"]
        # Scores stay arrays even where scikit-learn is set to make data frames.
        return TwoPointPCA(**settings).set_output(transform="default")

    def _fit_scores(self, pca: TwoPointPCA, scores: np.ndarray, targets: np.ndarray) -> Self:
        self._prediction = Prediction(pca._projection, Polynomial.fit(scores, targets, self.degree))
        self.pca_ = pca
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


def _checked_targets(y: Array, samples: int) -> np.ndarray:
    try:
        targets = np.asarray(y, dtype=np.float64)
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
