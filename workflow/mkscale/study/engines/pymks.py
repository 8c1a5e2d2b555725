"""The pipeline of Wheeler and Yucel's 2021 study, from the real PyMKS and dask-ml.

docs/engines.md lists each departure from it.
"""

import gc
import time

import dask.array as da
import numpy as np
from dask_ml.decomposition import PCA, IncrementalPCA
from dask_ml.linear_model import LinearRegression
from dask_ml.preprocessing import PolynomialFeatures
from distributed import get_client, wait
from pymks import GenericTransformer, PrimitiveTransformer, TwoPointCorrelation
from pymks.fmks.func import flatten
from sklearn import linear_model, preprocessing

from mkscale.compute.arrays import Array
from mkscale.compute.dask_internals import unreleased_keys
from mkscale.study.engines.base import EngineWithPca

_BATCH_SAMPLES = 1000  # of the incremental PCA, as in Yucel's runs of 2022


class PymksEngine(EngineWithPca):
    def __post_init__(self) -> None:
        model, phases = self.settings, self.phases
        self._steps = [
            PrimitiveTransformer(n_state=phases, min_=0, max_=phases - 1),
            TwoPointCorrelation(
                periodic_boundary=model["periodic"],
                correlations=[tuple(pair) for pair in model["correlations"]],
                cutoff=model["cutoff"],
            ),
            # What FlattenTransformer does; that class fails under today's scikit-learn.
            GenericTransformer(flatten),
        ]
        self._pca = PCA(model["n_components"], svd_solver="randomized")
        if model.get("pca") == "incremental":
            self._pca = IncrementalPCA(model["n_components"], batch_size=_BATCH_SAMPLES)
        # scikit-learn now looks for this attribute, which dask-ml neither sets nor uses.
        self._pca.power_iteration_normalizer = "auto"
        self._polynomial = PolynomialFeatures(degree=model["degree"])
        self._regression = LinearRegression(solver_kwargs={"normalize": False})

    def features(self, x: Array) -> Array:
        return _persisted(self.statistics(x))

    def fit_pca(self, features: Array) -> None:
        self.scores = self._pca.fit_transform(features)

    def fit_regression(self, y: np.ndarray) -> None:
        # Left lazy, the scores would be computed anew in each of the solver's 100 iterations.
        scores = _persisted(self.scores)
        targets = da.from_array(y, chunks=(scores.chunks[0],))
        self._regression.fit(self._polynomial.fit_transform(scores), targets)

    def fit(self, x: Array, y: np.ndarray) -> None:
        self.fit_pca(self.statistics(x))
        self.fit_regression(y)

    def settle(self) -> None:
        # dask-ml leaves the mean lazy, so each prediction would pay for the training set too.
        self.scores = None
        gc.collect()
        if isinstance(self._pca.mean_, da.Array):
            self._pca.mean_ = _persisted(self._pca.mean_).compute()

    def predict(self, x: Array) -> np.ndarray:
        return self._predict_from(self._pca.transform(self.statistics(x)))

    def evaluate(self, x: Array) -> tuple[np.ndarray, np.ndarray | None]:
        scores = _persisted(self._pca.transform(self.statistics(x)))
        fitted = hasattr(self._regression, "coef_")
        return scores.compute(), self._predict_from(scores) if fitted else None

    @property
    def singular_values(self) -> np.ndarray:
        return np.asarray(self._pca.singular_values_)

    def statistics(self, x: Array) -> Array:
        for step in self._steps:
            x = step.transform(x)
        return x

    def _predict_from(self, scores: Array) -> np.ndarray:
        return np.asarray(self._regression.predict(self._polynomial.transform(scores)).compute())


class LeastSquaresEngine(PymksEngine):
    """The same pipeline, with scikit-learn's least squares in place of dask-ml's regression."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._polynomial = preprocessing.PolynomialFeatures(self.settings["degree"])
        self._regression = linear_model.LinearRegression()

    def fit_regression(self, y: np.ndarray) -> None:
        scores = _persisted(self.scores).compute()
        # Terms of unscaled scores differ so much in size that the solver would drop the small ones.
        self._scale = scores.std(axis=0)
        self._regression.fit(self._polynomial.fit_transform(scores / self._scale), y)

    def _predict_from(self, scores: Array) -> np.ndarray:
        terms = self._polynomial.transform(scores.compute() / self._scale)
        return np.asarray(self._regression.predict(terms))


def _persisted(array: Array) -> Array:
    # Dask releases a finished graph a few milliseconds late. A new graph that shares keys with
    # it, fused differently, can then leave tasks on the scheduler for ever (dask/dask#9888).
    while unreleased_keys(get_client()):
        time.sleep(0.001)
    array = array.persist()
    wait(array)
    return array


ENGINE, LSTSQ_ENGINE = PymksEngine, LeastSquaresEngine
