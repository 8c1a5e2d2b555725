"""Every kind of features of one set of samples, each computed once, when it is first needed."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field
from functools import cached_property

import numpy as np
from sklearn.base import clone

from mkscale.compute.arrays import Array
from mkscale.model.decomposition import decompose
from mkscale.model.design import Design
from mkscale.model.matrix import FeatureMatrix, RowSubset
from mkscale.model.property_model import PropertyModel
from mkscale.model.response import Response
from mkscale.model.training_set import TrainingSet
from mkscale.spacing import Spacing

_TOLERANCE, _ROUGH_TOLERANCE, _MOST_PASSES = 1e-4, 3e-2, 200


@dataclass
class Workbench:
    x: Array
    template: PropertyModel  # It has the settings that are no part of a design.
    phases: int
    spacing: Spacing | None
    reading: Callable[[str], AbstractContextManager[object]]  # It surrounds each named pass.
    _matrices: dict[int | None, FeatureMatrix] = field(default_factory=dict, init=False)

    def new_model(self, design: Design) -> PropertyModel:
        model: PropertyModel = clone(self.template).set_params(**asdict(design))
        if design.features == "response":
            model.set_params(correlations=PropertyModel().correlations)
        return model

    def training_set(self, design: Design) -> TrainingSet:
        """Of all the samples."""
        if design.features == "response":
            return self._response
        pca = self.new_model(design)._new_pca()
        return TrainingSet.of_statistics(pca, self._matrix(design.cutoff))

    def inputs(self, design: Design, training: np.ndarray, *, rough: bool = False) -> np.ndarray:
        """A regression's inputs for every sample, in which only the `training` rows have a say.

        There are fewer PCA scores than the design asks for if those rows have a lower rank.
        `rough` ones take fewer passes, and are good enough to compare designs.
        """
        if design.features == "response":
            return self._response.encoded.inputs
        matrix, none = self._matrix(design.cutoff), np.empty((self.x.shape[0], 0))
        size = math.prod(matrix.features.statistics.shape)
        if not (count := min(design.n_components, len(training) - 1, size)):
            return none
        subset, tolerance = RowSubset(matrix, training), _ROUGH_TOLERANCE if rough else _TOLERANCE
        result = decompose(subset, count, tolerance, _MOST_PASSES, np.random.RandomState(0))
        if not result.rank:
            return none
        weights = result.scores / result.singular_values[: result.rank] ** 2
        return subset.product_with_all(weights, np.float64)

    @cached_property
    def _response(self) -> TrainingSet:
        response = Response.checked(self.x.ndim - 1, self.phases, self.template.steps, self.spacing)
        with self.reading("response features"):
            return TrainingSet.of_response(response, self.x, self.template.device)

    def _matrix(self, cutoff: int | None) -> FeatureMatrix:
        if cutoff not in self._matrices:
            pca = self.new_model(Design(1, cutoff=cutoff))._new_pca()
            with self.reading("statistics" + ("" if cutoff is None else f" with cutoff {cutoff}")):
                self._matrices[cutoff] = pca._feature_matrix(self.x)
        return self._matrices[cutoff]
