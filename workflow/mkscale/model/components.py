"""A decomposition as principal components. It needs neither scikit-learn nor Dask."""

from typing import NamedTuple

import numpy as np

from mkscale.model.decomposition import Decomposition
from mkscale.model.features import Vectors
from mkscale.model.matrix import FeatureMatrix
from mkscale.model.projection import Projection


class Components(NamedTuple):
    vectors: np.ndarray  # in real space, signed as scikit-learn signs them
    mean: np.ndarray
    scores: np.ndarray
    projection: Projection


def signed_components(matrix: FeatureMatrix, result: Decomposition) -> Components:
    features, device, mean = matrix.features, matrix.home, matrix.overview.mean
    with device.working():
        xp, pairs = device.xp, zip(result.components, mean, strict=True)
        # The mean goes along as a last row.
        rows = Vectors(*(xp.concat([own, device.upload(more[None])]) for own, more in pairs))
        real = features.to_statistics(*rows, device)
        largest = xp.argmax(xp.abs(real[:-1, :]), axis=1, keepdims=True)
        signs = xp.sign(xp.take_along_axis(real[:-1, :], largest, axis=1))
        real[:-1, :] *= signs
        levels, detail = (signs * part for part in result.components)
        real, signs, levels, detail = map(
            device.download, (real, signs, levels, device.cast(detail, np.float32))
        )
    projection = Projection(
        features, Vectors(mean.levels, mean.detail.astype(np.float32)), Vectors(levels, detail)
    )
    return Components(real[:-1], real[-1], result.scores * signs.T, projection)
