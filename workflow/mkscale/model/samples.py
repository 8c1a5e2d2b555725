"""Labelled samples as a fit sees them: their targets, their groups and their features."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from mkscale.compute.arrays import Array, as_samples, computed, map_samples, placed_like
from mkscale.compute.backend import Grid
from mkscale.errors import InputError
from mkscale.model.features import Projection
from mkscale.model.groups import Survey, first_duplicates
from mkscale.model.inputs import Inputs
from mkscale.model.pca_solver import FeatureMatrix, RowSubset, decompose
from mkscale.model.regression import Crossing
from mkscale.model.response import Response
from mkscale.model.spec import FEATURES, ModelSpec
from mkscale.model.transformers import TwoPointPCA
from mkscale.progress import Announce
from mkscale.spacing import Spacing

_TOLERANCE, _ROUGH_TOLERANCE, _MOST_PASSES = 1e-4, 3e-2, 200  # of each fold's PCA


class Labels(NamedTuple):
    """What is known of each sample beside its structure: its targets, and any further inputs."""

    values: np.ndarray  # shaped (samples, targets)
    names: list[str]
    shape: tuple[int, ...]  # of one sample's targets, as they were given
    inputs: Inputs
    further: np.ndarray  # the inputs' values on their scale, shaped (samples, inputs)
    crossings: Sequence[Crossing] = ()  # of the targets that are tortuosities

    @property
    def for_baseline(self) -> list[np.ndarray]:
        return self.inputs.on_each_scale(self.further)

    @classmethod
    def checked(cls, y: Array, samples: int, inputs: Any = None) -> Self:
        """Check `y`. A data frame's columns keep their names, and one column counts as numbers."""
        if y is None:
            raise InputError("PropertyModel requires y to be passed, but the target y is None.")
        try:
            values = computed(y).astype(np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"y must hold numbers: {error}.") from None
        if values.shape[:1] != (samples,) or not values.size:
            raise InputError(
                f"y must hold a number or a row for each of the {samples} samples, "
                f"but its shape is {values.shape}."
            )
        if samples < 2:
            raise InputError("There is only 1 sample, but a fit needs at least 2.")
        if not np.isfinite(values).all():
            index = np.argwhere(~np.isfinite(values))[0].tolist()
            remedy = "Label that sample or leave it out."
            if values[*index] == np.inf:
                remedy = "Leave such samples out. If no path crosses them, give `tortuosity` too."
            raise InputError(f"y{index} is {values[*index]}. {remedy}")
        shape = () if values.shape[1:] == (1,) else values.shape[1:]
        indexed = ["_".join(map(str, ["y", *entry])) for entry in np.ndindex(shape)]
        if isinstance(name := getattr(y, "name", None), str) and hasattr(y, "to_frame"):
            indexed = [name]
        names = list(map(str, getattr(y, "columns", indexed)))
        scale = Inputs.fitted(inputs, samples)
        return cls(values.reshape(samples, -1), names, shape, scale, scale.scaled(inputs, samples))


class TrainingSet(NamedTuple):
    """The features of the training samples, with the encoder that gives those of new ones."""

    encoder: Projection | Response
    features: np.ndarray
    descriptors: np.ndarray  # A new sample outside their range counts as extrapolated.
    fractions: np.ndarray  # for the baseline
    phases: int
    grid: Grid
    pca: TwoPointPCA | None = None

    @classmethod
    def of_statistics(cls, pca: TwoPointPCA, matrix: FeatureMatrix) -> Self:
        """Fit the `pca` to the matrix, and take its scores."""
        scores, seen = pca._fit_matrix(matrix), matrix.overview
        descriptors, grid = np.column_stack([scores, seen.sizes]), matrix.shape[1:]
        return cls(pca._encoder, scores, descriptors, seen.fractions, seen.phases, grid, pca)

    @classmethod
    def of_response(cls, response: Response, x: Array, device: str | None) -> Self:
        """Compute the response features of `x`."""
        table = computed(map_samples(response.for_samples(x, device), x, (len(response.names),)))
        if not first_duplicates(table).any():
            raise InputError("All samples have identical response features. Use more varied ones.")
        descriptors, fractions = response.descriptors(table), response.fractions(table)
        return cls(response, table, descriptors, fractions, response.phases, x.shape[1:])


@dataclass
class LabelledSamples:
    """Structures and their labels. Each kind of features is computed once, when it is needed."""

    x: Array
    labels: Labels
    groups: np.ndarray  # Samples with one number stay in one fold. The highest are held out.
    survey: Survey
    spacing: Spacing | None = None
    solving: Mapping[str, Any] = field(default_factory=dict)  # such as the `device` and `tol`
    announce: Announce = nullcontext
    # A quicker way to `x[mask]`, which does not read the other samples.
    select: Callable[[np.ndarray], Array] | None = None
    boundary: str = "auto"  # that of the labels, which response features take if theirs is open
    _computed: dict[ModelSpec, Any] = field(default_factory=dict, init=False)

    @property
    def y(self) -> np.ndarray:
        return self.labels.values

    @property
    def phases(self) -> int:
        return self.survey.fractions.shape[1]

    def at_most(self, count: int, rows: np.ndarray) -> tuple[Self, np.ndarray]:
        """Return samples that hold at most `count` of these rows, at random, and their new rows."""
        if len(rows) <= count:
            return self, rows
        kept = np.zeros(len(self.y), bool)
        kept[np.random.default_rng(0).choice(rows, count, replace=False)] = True
        x = as_samples(self.select(kept) if self.select else self.x[placed_like(kept, self.x)])
        labels = self.labels._replace(values=self.y[kept], further=self.labels.further[kept])
        few = replace(self, x=x, labels=labels, groups=self.groups[kept], select=None)
        return few, np.arange(count)

    def training_set(self, spec: ModelSpec) -> TrainingSet:
        """Return a model's features, with any PCA fitted on all samples."""
        if spec.has_pca:
            found = TrainingSet.of_statistics(new_pca(spec, self.solving), self._matrix(spec))
        else:
            found = self._response(spec)
        return found._replace(fractions=self.survey.fractions[:, 1:])  # They add up to 1.

    def features(self, spec: ModelSpec, training: np.ndarray, *, rough: bool = False) -> np.ndarray:
        """Return a model's features of all samples, with any PCA fitted on the `training` rows.

        There are fewer PCA scores than the model asks for if those rows have a lower rank.
        `rough` ones take fewer passes, and are good enough to compare models.
        """
        if not spec.has_pca:
            return self._response(spec).features
        matrix, none = self._matrix(spec), np.empty((len(self.y), 0))
        size = math.prod(matrix.features.statistics.shape)
        if not (count := min(spec.n_components, len(training) - 1, size)):
            return none
        subset, tolerance = RowSubset(matrix, training), _ROUGH_TOLERANCE if rough else _TOLERANCE
        result = decompose(subset, count, tolerance, _MOST_PASSES, np.random.RandomState(0))
        if not result.rank:
            return none
        weights = result.scores / result.singular_values[: result.rank] ** 2
        return subset.product_with_all(weights, np.float64)

    def _response(self, spec: ModelSpec) -> TrainingSet:
        if (key := features_of(spec)) not in self._computed:
            if spec.boundary == "auto":
                spec = replace(spec, boundary=self.boundary)
            response = Response.fitted(self.x, self.phases, spec, self.spacing)
            with self.announce("Computing response features"):
                device = self.solving.get("device")
                self._computed[key] = TrainingSet.of_response(response, self.x, device)
        return self._computed[key]

    def _matrix(self, spec: ModelSpec) -> FeatureMatrix:
        if (key := features_of(spec)) not in self._computed:
            cutoff = "" if spec.cutoff is None else f" with cutoff {spec.cutoff}"
            with self.announce(f"Computing statistics{cutoff}"):
                self._computed[key] = new_pca(key, self.solving)._feature_matrix(self.x)
        return self._computed[key]


def new_pca(spec: ModelSpec, solving: Mapping[str, Any]) -> TwoPointPCA:
    """Return the PCA of a model. `solving` has its other arguments, such as `tol`."""
    statistics = {name: getattr(spec, name) for name in ("correlations", "periodic", "cutoff")}
    # Scores stay arrays even where scikit-learn is set to make data frames.
    return TwoPointPCA(spec.n_components, **statistics, **solving).set_output(transform="default")


def features_of(spec: ModelSpec) -> ModelSpec:
    """Return a key that is equal for all models with the same features."""
    settings = {name: getattr(spec, name, None) for name in ("features", *FEATURES[spec.features])}
    return ModelSpec.of(settings | {"n_components": 1})
