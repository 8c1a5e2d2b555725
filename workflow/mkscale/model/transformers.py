"""Exact PCA of two-point statistics, as a scikit-learn transformer."""

import math
import warnings
from contextlib import suppress
from numbers import Real
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, check_random_state

from mkscale.compute.arrays import (
    Array,
    as_structures,
    is_dask,
    map_samples,
    placed_like,
    warn_of_lone_cube,
)
from mkscale.compute.backend import device_for
from mkscale.compute.dask_internals import empty_block
from mkscale.errors import InputError, require_whole
from mkscale.model.pca_solver import Decomposition, FeatureMatrix, decompose, signed_components
from mkscale.model.spec import ModelSpec
from mkscale.model.two_point import Correlations, Statistics, check_indices

# How far above the features' rounding a singular value must stand to be good to 1e-4.
_CLEARANCE = 30


class StructureEstimator(BaseEstimator):
    """A scikit-learn estimator whose `x` is structures, and not a table."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.input_tags.positive_only = True
        return tags


class TwoPointPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, StructureEstimator):
    """A transformer that equals exact PCA of the flattened `two_point` statistics.

    Structures may be a NumPy, Dask or CuPy array. A Dask array is read once by `fit`, on the
    current cluster if there is one, and gives lazy scores.

    Parameters
    ----------
    n_components : int
        How many components to keep.
    correlations, periodic, cutoff
        As in `two_point`. With a `cutoff`, `transform` takes any grid that the window fits into.
    tol : float
        The angle, in radians, by which a component may be off. Singular values are far closer.
    max_iter : int
        The most passes over the features.
    random_state : int, RandomState or None
        The seed of the starting vectors, which moves the answer by no more than `tol`.
    memory_limit : int or str, optional
        The limit for each process, such as "2GB". Features beyond it go to scratch files. By
        default it is each Dask worker's limit, or else the machine's memory.
    device : {"cpu", "gpu"}, optional
        "gpu" computes a NumPy or Dask array on the GPU too. By default, `x` decides.

    Attributes
    ----------
    singular_values_, explained_variance_, explained_variance_ratio_ : (n_components,) arrays
    components_ : (n_components, statistics) array, in real space, signed as scikit-learn signs it
    mean_ : (statistics,) array
    converged_ : whether `tol` was reached; if not, `fit` gives a `ConvergenceWarning`
    n_iter_, n_samples_ : the passes made, and the samples that it was fitted on

    Examples
    --------
    >>> import numpy as np
    >>> from mkscale import TwoPointPCA
    >>> x = np.random.default_rng(0).integers(0, 2, (20, 8, 8))
    >>> pca = TwoPointPCA(2, cutoff=2)
    >>> pca.fit_transform(x).shape, pca.components_.shape
    ((20, 2), (2, 25))
    """

    def __init__(
        self,
        n_components: int = 3,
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
        self.correlations = correlations
        self.periodic = periodic
        self.cutoff = cutoff
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.memory_limit = memory_limit
        self.device = device

    def fit(self, x: Array, y: object = None) -> Self:
        """Find the principal components.

        Parameters
        ----------
        x : array of shape (samples, *grid)
            The phase indices.
        y : ignored

        Returns
        -------
        self
        """
        warn_of_lone_cube(x := as_structures(x))
        self._fit_matrix(self._feature_matrix(x))
        return self

    def fit_transform(self, x: Array, y: object = None) -> Array:
        """Fit and transform, but read the structures only once.

        Parameters
        ----------
        x : array of shape (samples, *grid)
            The phase indices.
        y : ignored

        Returns
        -------
        array of shape (samples, n_components)
        """
        warn_of_lone_cube(x := as_structures(x))
        scores = self._fit_matrix(self._feature_matrix(x))
        if not is_dask(x):
            return placed_like(scores, x)
        import dask.array as da

        scores = placed_like(scores, empty_block(x))
        return da.from_array(scores, chunks=(x.chunks[0], -1), asarray=False)

    def transform(self, x: Array) -> Array:
        """Compute each sample's scores.

        Parameters
        ----------
        x : array of shape (samples, *grid)
            The phase indices.

        Returns
        -------
        array of shape (samples, n_components)
        """
        check_is_fitted(self)
        x = as_structures(x)
        projection = self._projection.for_grid(x.shape[1:]).on(device_for(x, self.device))
        return map_samples(projection, x, (self.n_components_,))

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _feature_matrix(self, x: Array) -> FeatureMatrix:
        """Do the first half of `fit`: check everything, then compute the features."""
        x = as_structures(x)
        statistics = Statistics.checked(x.shape[1:], self.correlations, self.periodic, self.cutoff)
        require_whole("max_iter", self.max_iter, 1)
        if not (isinstance(self.tol, Real) and 0 < self.tol < 1):
            raise InputError(f"tol must lie between 0 and 1, not {self.tol!r}.")
        size = math.prod(statistics.shape)
        largest = min(x.shape[0] - 1, size)
        if ModelSpec.checked(n_components=self.n_components).n_components > largest:
            raise InputError(
                f"n_components is {self.n_components}, but {x.shape[0]} samples with {size} "
                f"statistics each have a rank of at most {largest}. "
                "Use fewer components or more samples."
            )
        matrix = FeatureMatrix(
            x, statistics, device_for(x, self.device), in_bytes(self.memory_limit)
        )
        occur, highest = matrix.overview.mean.levels > 0, matrix.overview.phases - 1
        check_indices(statistics.correlations, occur.tolist(), highest, whole=True)
        return matrix

    def _fit_matrix(self, matrix: FeatureMatrix) -> np.ndarray:
        """Do the second half of `fit`, and return the training scores."""
        matrix.count_passes_anew()
        rng = check_random_state(self.random_state)
        result = decompose(matrix, self.n_components, self.tol, self.max_iter, rng)
        converged = self._judge(result, matrix.rounding_noise)
        self.components_, self.mean_, scores, self._projection = signed_components(matrix, result)
        self.n_components_, self.n_samples_ = self.n_components, matrix.shape[0]
        self.singular_values_ = result.singular_values
        self.explained_variance_ = result.singular_values**2 / (matrix.shape[0] - 1)
        self.explained_variance_ratio_ = result.singular_values**2 / matrix.overview.total_squares
        self.converged_ = converged
        self.n_iter_ = result.passes
        return scores

    def _judge(self, result: Decomposition, rounding_noise: float) -> bool:
        """Refuse too low a rank, and tell whether the result is as exact as was asked."""
        if result.rank == 0:
            raise InputError(
                "All samples have identical two-point statistics (rank 0), so there are no "
                "components. Check the samples, and that correlations names phases that they hold."
            )
        if result.rank < self.n_components:
            raise InputError(
                f"n_components is {self.n_components}, but the samples' statistics have rank "
                f"{result.rank}. Use at most {result.rank} components, or more varied samples."
            )
        clear = int(np.sum(result.singular_values > _CLEARANCE * rounding_noise))
        if not result.converged:
            problem = f"PCA has not converged to tol={self.tol} after {result.passes} passes."
            problem += " Raise max_iter or tol."
        elif clear < self.n_components:
            problem = f"Component {clear + 1} is too weak for float32 features to give it to 1e-4."
            problem += " Use fewer components."
        else:
            return True
        warnings.warn(problem, ConvergenceWarning, stacklevel=4)
        return False


def in_bytes(size: int | str | None) -> int | None:
    """Return a `memory_limit` in bytes, and refuse one that is no size."""
    if size is None:
        return None
    from dask.utils import parse_bytes

    with suppress(ValueError, TypeError, AttributeError, OverflowError):
        if (count := parse_bytes(size)) >= 10**6:
            return count
    raise InputError(f"`memory_limit` must be a size of at least 1MB, such as 2GB, not {size!r}.")
