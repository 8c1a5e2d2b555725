"""The features of the training samples, with the encoder that gives those of new ones."""

from typing import NamedTuple, Self

import numpy as np

from mkscale.compute.arrays import Array, computed, map_samples
from mkscale.compute.base import Grid
from mkscale.compute.devices import device_for
from mkscale.errors import InputError
from mkscale.model.encoding import Encoded, Encoder
from mkscale.model.matrix import FeatureMatrix
from mkscale.model.pca import TwoPointPCA
from mkscale.model.response import Response
from mkscale.model.twins import first_twins


class TrainingSet(NamedTuple):
    encoder: Encoder
    encoded: Encoded
    fractions: np.ndarray  # for the baseline
    phases: int
    grid: Grid
    pca: TwoPointPCA | None = None

    @classmethod
    def of_statistics(cls, pca: TwoPointPCA, matrix: FeatureMatrix) -> Self:
        """It fits the `pca`."""
        scores, overview = pca._fit_matrix(matrix), matrix.overview
        encoded = Encoded(scores, np.column_stack([scores, overview.sizes]))
        return cls(
            pca._projection, encoded, overview.fractions, overview.phases, matrix.shape[1:], pca
        )

    @classmethod
    def of_response(cls, response: Response, x: Array, device: str | None) -> Self:
        table = computed(map_samples(response.on(device_for(x, device)), x, (len(response.names),)))
        if not first_twins(table).any():
            raise InputError("All samples have identical response features. Use more varied ones.")
        encoded, fractions = Encoded(table, response.places(table)), response.fractions(table)
        return cls(response, encoded, fractions, response.phases, x.shape[1:])
