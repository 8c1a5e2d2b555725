"""A model's encoder and regressions as plain values and arrays, and back again."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from mkscale.model.covariance import Covariance
from mkscale.model.features import Vectors, features_for
from mkscale.model.gaussian_process import GaussianProcess
from mkscale.model.pca import TwoPointPCA
from mkscale.model.polynomial import Polynomial
from mkscale.model.projection import Projection
from mkscale.model.regression import Regression, Regressor
from mkscale.model.response import Response
from mkscale.model.statistics import Statistics
from mkscale.model.warp import Warp

Parts = tuple[dict[str, Any], dict[str, np.ndarray]]  # values for the header, and arrays

_PCA_ARRAYS = ["components_", "mean_", "singular_values_", "explained_variance_"]
_PCA_ARRAYS += ["explained_variance_ratio_"]
_DIVISORS = ("scale", "lengths")
_PCA_VALUES = ["n_components_", "n_samples_", "n_iter_", "converged_"]


@dataclass(frozen=True)
class Arrays:
    """Those of a file whose names end in `suffix`."""

    stored: Mapping[str, np.ndarray]
    suffix: str = ""

    def __contains__(self, name: str) -> bool:
        return name + self.suffix in self.stored

    def checked(self, name: str, *shape: int | None) -> np.ndarray:
        """An axis of the size None may have any."""
        values = self.stored[name + self.suffix]
        fits = values.ndim == len(shape) and all(
            wanted in (None, size) for wanted, size in zip(shape, values.shape, strict=True)
        )
        is_usable = np.isfinite(values) & ((values > 0) | (name not in _DIVISORS))
        if not (fits and is_usable.all()):
            raise ValueError(f"its array {name}{self.suffix} does not fit its header")
        return values


def pca_parts(pca: TwoPointPCA) -> Parts:
    projection = pca._projection
    values = {
        "statistics": vars(projection.features.statistics),
        "pca": {name: getattr(pca, name) for name in _PCA_VALUES},
    }
    return values, {
        **{name.removesuffix("_"): getattr(pca, name) for name in _PCA_ARRAYS},
        "mean_levels": projection.mean.levels,
        "mean_detail": projection.mean.detail,
        "component_levels": projection.components.levels,
        "component_detail": projection.components.detail,
    }


def restore_pca(pca: TwoPointPCA, header: Mapping[str, Any], arrays: Arrays) -> None:
    features = features_for(Statistics.checked(**header["statistics"]))
    count, levels = header["pca"]["n_components_"], len(features.statistics.correlations)
    for name in _PCA_VALUES:
        setattr(pca, name, header["pca"][name])
    for name in _PCA_ARRAYS:
        setattr(pca, name, arrays.stored[name.removesuffix("_")])
    array = arrays.checked
    pca._projection = Projection(
        features,
        Vectors(array("mean_levels", levels), array("mean_detail", features.width)),
        Vectors(
            array("component_levels", count, levels),
            array("component_detail", count, features.width),
        ),
    )


def response_parts(response: Response) -> Parts:
    values = {name: getattr(response, name) for name in ("dims", "phases", "steps")}
    return {"response": values | {"spacing": response.sides}}, {}


def regression_parts(regression: Regression) -> Parts:
    regressor = regression.regressor
    values: dict[str, Any] = {"warp": asdict(regressor.warp), "is_positive": regression.is_positive}
    values["widest"] = regression.widest
    arrays = {"centre": regressor.centre, "scale": regressor.scale, "misses": regression.misses}
    if isinstance(regressor, GaussianProcess):
        values |= {"regressor": "gp", "mean": regressor.mean, "amplitude": regressor.amplitude}
        arrays |= {"anchors": regressor.anchors, "weights": regressor.weights}
        return values, arrays | vars(regressor.covariance)
    values |= {"regressor": "polynomial", "degree": regressor.degree}
    arrays |= {"coefficients": regressor.coefficients, "whitening": regressor.whitening}
    if regressor.directions is not None:
        arrays["directions"] = regressor.directions
    return values, arrays


def restored_regression(values: Mapping[str, Any], arrays: Arrays, inputs: int) -> Regression:
    restore = {"polynomial": _polynomial, "gp": _gaussian_process}[values["regressor"]]
    regressor: Regressor = restore(values, arrays, inputs)
    misses = arrays.checked("misses", None)
    return Regression(regressor, misses, bool(values["is_positive"]), values.get("widest"))


def _polynomial(values: Mapping[str, Any], arrays: Arrays, inputs: int) -> Regressor:
    array, degree = arrays.checked, values["degree"]
    directions = array("directions", inputs, None) if "directions" in arrays else None
    count = inputs if directions is None else directions.shape[1]
    terms = math.comb(count + degree, degree)
    return Polynomial(
        warp=Warp(**values["warp"]),
        degree=degree,
        directions=directions,
        centre=array("centre", count),
        scale=array("scale", count),
        coefficients=array("coefficients", terms),
        whitening=array("whitening", terms, None),
    )


def _gaussian_process(values: Mapping[str, Any], arrays: Arrays, inputs: int) -> Regressor:
    array = arrays.checked
    anchors = array("anchors", None, inputs)
    return GaussianProcess(
        warp=Warp(**values["warp"]),
        centre=array("centre", inputs),
        scale=array("scale", inputs),
        covariance=Covariance(array("lengths", inputs), array("noise", inputs + 1)),
        anchors=anchors,
        weights=array("weights", len(anchors)),
        mean=float(values["mean"]),
        amplitude=float(values["amplitude"]),
    )
