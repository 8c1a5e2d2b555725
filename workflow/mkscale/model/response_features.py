"""Response features, as a scikit-learn transformer."""

from typing import Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from mkscale.compute.arrays import Array, as_structures, map_samples, warn_of_lone_cube
from mkscale.compute.backend import device_for
from mkscale.model.transformers import StructureEstimator
from mkscale.model.response import Response
from mkscale.model.two_point import count_phases
from mkscale.spacing import Sizes


class ResponseFeatures(TransformerMixin, StructureEstimator):
    """A transformer that describes how each phase is shaped and connected, along every axis.

    The features are a phase's volume fraction, moments of its power spectrum, the first Lanczos
    coefficients of its response to a uniform field, and the bounds on conductivity that those
    give. They need no material constants, and do not depend on the size of the grid.

    Structures may be a NumPy, Dask or CuPy array, and are taken as periodic. A Dask array gives
    lazy features.

    Parameters
    ----------
    steps : int
        How many Lanczos steps to take along each axis, from 1 to 12. Each costs two FFTs.
    spacing : sequence of float or str, optional
        The voxel's size along each grid axis, if it is no cube.
    device : {"cpu", "gpu"}, optional
        "gpu" computes a NumPy or Dask array on the GPU too. By default, `x` decides.

    Attributes
    ----------
    n_phases_ : int
        How many phases it was fitted on.

    Examples
    --------
    >>> import numpy as np
    >>> from mkscale import ResponseFeatures
    >>> x = np.random.default_rng(0).integers(0, 2, (4, 8, 8))
    >>> features = ResponseFeatures().fit(x)
    >>> features.transform(x).shape, features.get_feature_names_out()[0]
    ((4, 39), 'phase1_fraction')
    """

    def __init__(
        self, steps: int = 3, *, spacing: Sizes | None = None, device: str | None = None
    ) -> None:
        self.steps = steps
        self.spacing = spacing
        self.device = device

    def fit(self, x: Array, y: object = None) -> Self:
        """Count the phases, which is all there is to fit.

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
        self._response = Response.checked(x.ndim - 1, count_phases(x), self.steps, self.spacing)
        self.n_phases_ = self._response.phases
        return self

    def transform(self, x: Array) -> Array:
        """Compute each sample's features.

        Parameters
        ----------
        x : array of shape (samples, *grid)
            The phase indices.

        Returns
        -------
        array of shape (samples, features)
        """
        check_is_fitted(self)
        x = as_structures(x)
        response = self._response.for_grid(x.shape[1:]).on(device_for(x, self.device))
        return map_samples(response, x, (len(response.names),))

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """Return the name of each column, such as phase1_axis0_alpha1."""
        check_is_fitted(self)
        return np.array(self._response.names, object)
