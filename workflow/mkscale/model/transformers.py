"""The scikit-learn transformers of structures: `TwoPointPCA` and `ResponseFeatures`."""

import math
import warnings
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, check_random_state

from mkscale.compute.arrays import (
    Array,
    MixedGrids,
    as_samples,
    as_structures,
    is_dask,
    map_samples,
    placed_like,
    warn_of_lone_cube,
)
from mkscale.compute.backend import device_for
from mkscale.compute.dask_internals import empty_block
from mkscale.errors import InputError, require_whole
from mkscale.model.features import Projection
from mkscale.model.pca_solver import Decomposition, FeatureMatrix, decompose, signed_components
from mkscale.model.response import Response
from mkscale.model.spec import ModelSpec
from mkscale.model.two_point import Correlations, Statistics, check_indices, count_phases
from mkscale.options import OptionError
from mkscale.spacing import Sizes

# How far above the features' rounding a singular value must stand to be good to 1e-4.
_CLEARANCE = 30


class StructureEstimator(BaseEstimator):
    """A scikit-learn estimator whose `x` is structures, and not a table."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.input_tags.positive_only = True
        return tags


class StructureTransformer(TransformerMixin, StructureEstimator):
    """A transformer whose `_fit` makes an encoder, which turns each sample into a row."""

    _encoder: Projection | Response

    def fit(self, x: Array, y: object = None) -> Self:
        """Fit the transformer to some structures.

        Parameters
        ----------
        x : array of phase indices, shaped (samples, *grid)
        y : ignored

        Returns
        -------
        self
        """
        warn_of_lone_cube(x := as_structures(x))
        self._fit(x)
        return self

    def transform(self, x: Array) -> Array:
        """Compute each sample's scores or features.

        Parameters
        ----------
        x : array of phase indices, shaped (samples, *grid)

        Returns
        -------
        array with a row for each sample
        """
        check_is_fitted(self)
        x = as_structures(x)
        encoder = self._encoder.for_samples(x, self.device)
        return map_samples(encoder, x, (len(self.get_feature_names_out()),))


@dataclass(eq=False, repr=False)  # An estimator is hashable, and prints itself.
class TwoPointPCA(ClassNamePrefixFeaturesOutMixin, StructureTransformer):
    """A transformer that equals exact PCA of the flattened `two_point` statistics.

    Structures may be a NumPy, Dask or CuPy array. A Dask array is read by `fit`, on the current
    cluster if there is one, and gives lazy scores.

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

    n_components: int = 3
    _: KW_ONLY
    correlations: Correlations = ((0, 0),)
    periodic: bool = True
    cutoff: int | None = None
    tol: float = 1e-4
    max_iter: int = 200
    random_state: int | np.random.RandomState | None = 0
    memory_limit: int | str | None = None
    device: str | None = None

    def fit_transform(self, x: Array, y: object = None) -> Array:
        """Do `fit` and then `transform`, without reading the structures again for the scores.

        Parameters
        ----------
        x : array of phase indices, shaped (samples, *grid)
        y : ignored

        Returns
        -------
        array of scores, shaped (samples, n_components)
        """
        warn_of_lone_cube(x := as_structures(x))
        scores = self._fit(x)
        if not is_dask(x):
            return placed_like(scores, x)
        import dask.array as da

        scores = placed_like(scores, empty_block(x))
        return da.from_array(scores, chunks=(x.chunks[0], -1), asarray=False)

    @property
    def _n_features_out(self) -> int:  # for scikit-learn's `get_feature_names_out`
        return self.n_components_

    def _fit(self, x: Array) -> np.ndarray:
        return self._fit_matrix(self._feature_matrix(x))

    def _feature_matrix(self, x: Array) -> FeatureMatrix:
        """Do the first half of `fit`: check everything, then compute the features."""
        if isinstance(x := as_samples(x), MixedGrids) and self.cutoff is None:
            raise InputError(
                "The structures differ in size, so their two-point statistics need a `cutoff`. "
                "Give one, or use `features` response."
            )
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
        limit = checked_memory_limit(self.memory_limit)
        matrix = FeatureMatrix(x, statistics, device_for(x, self.device), limit)
        occur, highest = matrix.overview.mean.levels > 0, matrix.overview.phases - 1
        check_indices(statistics.correlations, occur, highest, whole=True)
        return matrix

    def _fit_matrix(self, matrix: FeatureMatrix) -> np.ndarray:
        """Do the second half of `fit`, and return the training scores."""
        rng = check_random_state(self.random_state)
        result = decompose(matrix, self.n_components, self.tol, self.max_iter, rng)
        self.converged_ = self._judge(result, matrix.overview.rounding_noise)
        self.n_iter_ = result.passes
        self.components_, self.mean_, scores, projection = signed_components(matrix, result)
        self._encoder: Projection = projection
        self.n_components_, self.n_samples_ = self.n_components, matrix.shape[0]
        self.singular_values_ = result.singular_values
        self.explained_variance_ = result.singular_values**2 / (matrix.shape[0] - 1)
        self.explained_variance_ratio_ = result.singular_values**2 / matrix.overview.total_squares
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
        warnings.warn(problem, ConvergenceWarning, stacklevel=5)
        return False


@dataclass(eq=False, repr=False)
class ResponseFeatures(StructureTransformer):
    """A transformer that describes how each phase is shaped and connected, along every axis.

    The features are a phase's volume fraction, moments of its power spectrum, the first Lanczos
    coefficients of its response to a uniform field, and the bounds on conductivity that those
    give. They need no material constants, and do not depend on the size of the grid.

    Structures may be a NumPy, Dask or CuPy array. A Dask array gives lazy features.

    Parameters
    ----------
    steps : int
        How many Lanczos steps to take along each axis, from 1 to 12. Each costs two FFTs.
    boundary : {"auto", "periodic", "faces"}
        As for the solvers, so that the features describe what they solve. `fit` decides "auto".
    spacing : sequence of float or str, optional
        The voxel's size along each grid axis, if it is no cube.
    device : {"cpu", "gpu"}, optional
        "gpu" computes a NumPy or Dask array on the GPU too. By default, `x` decides.

    Attributes
    ----------
    n_phases_ : how many phases it was fitted on
    boundary_ : "periodic" or "faces"

    Examples
    --------
    >>> import numpy as np
    >>> from mkscale import ResponseFeatures
    >>> x = np.random.default_rng(0).integers(0, 2, (4, 8, 8))
    >>> features = ResponseFeatures().fit(x)
    >>> features.transform(x).shape, features.get_feature_names_out()[0]
    ((4, 39), 'phase1_fraction')
    """

    steps: int = 3
    _: KW_ONLY
    boundary: str = "auto"
    spacing: Sizes | None = None
    device: str | None = None

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """Name the features.

        Parameters
        ----------
        input_features : ignored

        Returns
        -------
        array with the name of each column, such as phase1_axis0_alpha1
        """
        check_is_fitted(self)
        return np.array(self._encoder.names, object)

    def _fit(self, x: Array) -> None:
        spec = ModelSpec.checked(steps=self.steps, boundary=self.boundary)
        self._encoder: Response = Response.fitted(x, count_phases(x), spec, self.spacing)
        self.n_phases_, self.boundary_ = self._encoder.phases, self._encoder.boundary


def checked_memory_limit(size: int | str | None) -> int | None:
    """Return a `memory_limit` in bytes, and refuse one that is no size."""
    if size is None:
        return None
    from mkscale.units import size_in_bytes  # Its parser is a package that a fit needs only now.

    try:
        return size_in_bytes(size)
    except ValueError as error:
        raise OptionError("memory_limit", str(error)) from None
