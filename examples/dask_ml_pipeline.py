"""Two-point statistics, and then only dask-ml. study.yaml in this folder times it."""

import dask
import dask.array as da
import numpy as np
from dask_ml.decomposition import PCA
from dask_ml.linear_model import LinearRegression
from dask_ml.preprocessing import StandardScaler
from sklearn.pipeline import make_pipeline

import mkscale


class LinearInScores:
    """A class is a factory too: it is called with the params, and has `fit` and `predict`."""

    def __init__(self, n_components: int = 3, cutoff: int = 5) -> None:
        self.cutoff = cutoff
        self.pca = PCA(n_components, svd_solver="full")
        self.pca.power_iteration_normalizer = "auto"  # scikit-learn looks for it; dask-ml has none.
        self.regression = make_pipeline(StandardScaler(), LinearRegression(solver="lbfgs", C=1e6))

    def fit(self, x: da.Array, y: np.ndarray) -> None:
        # Dask can stall on two graphs that share tasks but fuse them differently.
        with dask.config.set({"optimization.fuse.active": False}):
            # Left lazy, each step would compute all before it again.
            statistics = self._statistics(x).persist()
            scores = self.pca.fit_transform(statistics).persist()
            self.pca.mean_ = np.asarray(self.pca.mean_)
            self.regression.fit(scores, da.from_array(y, chunks=scores.chunks[:1]))

    def predict(self, x: da.Array) -> da.Array:
        return self.regression.predict(self.pca.transform(self._statistics(x)))

    def _statistics(self, x: da.Array) -> da.Array:
        return mkscale.two_point(x, cutoff=self.cutoff).reshape(len(x), -1)
