"""mkscale's own engine: `PropertyModel`, with any of its features and regressors."""

import numpy as np

from mkscale.compute.arrays import Array
from mkscale.model.estimator import PropertyModel
from mkscale.model.pca_solver import FeatureMatrix
from mkscale.model.samples import Labels, TrainingSet
from mkscale.study.engines.base import EngineWithPca, gathered


class SpectralEngine(EngineWithPca):
    takes_packed = True

    def __post_init__(self) -> None:
        self._model = PropertyModel(
            **{"features": "two_point", **self.settings}, device=self.device
        )
        self._pca = self._model._new_pca() if self._model._spec().has_pca else None

    def features(self, x: Array) -> FeatureMatrix:
        assert self._pca  # Planning skips stage pca otherwise.
        matrix = self._pca._feature_matrix(x)
        if matrix.overview.blur:  # A first PCA may replace float16, which no repeat must do.
            TrainingSet.of_statistics(self._pca, matrix)
        return matrix

    def fit_pca(self, features: FeatureMatrix) -> None:
        assert self._pca
        self._training = TrainingSet.of_statistics(self._pca, features)

    def fit_regression(self, y: np.ndarray) -> None:
        self._model._fit_named(self._training, Labels.checked(y, len(y)), range(self.phases))

    def fit(self, x: Array, y: np.ndarray) -> None:
        self._pca = self._model.fit(x, y, phases=range(self.phases), spacing=self.spacing).pca_

    def predict(self, x: Array) -> np.ndarray:
        return gathered(self._model.predict(x))

    def evaluate(self, x: Array) -> tuple[np.ndarray | None, np.ndarray | None]:
        if self._pca is None:
            return None, self.predict(x)
        scores, fitted = gathered(self._pca.transform(x)), hasattr(self._model, "pca_")
        return scores, self._model._prediction.regressions[0](scores) if fitted else None

    @property
    def singular_values(self) -> np.ndarray | None:
        return self._pca.singular_values_ if self._pca else None

    @property
    def converged(self) -> bool | None:
        return self._pca.converged_ if self._pca else None


ENGINE = SpectralEngine
