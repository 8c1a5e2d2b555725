"""Which features and which regressor a model has."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mkscale.errors import InputError, require_whole
from mkscale.model.gaussian_process import GaussianProcess
from mkscale.model.polynomial import Polynomial
from mkscale.model.regression import Regressor
from mkscale.model.spec import MOST_SURPLUS_TERMS, unused_settings

FEATURES, REGRESSORS = ("two_point", "response"), ("polynomial", "gp")


@dataclass(frozen=True)
class Design:
    """Its fields are arguments of `PropertyModel`, with the same defaults."""

    n_components: int = 3
    degree: int = 4
    features: str = "two_point"
    regressor: str = "polynomial"
    logarithm: bool = False
    cutoff: int | None = None

    def __post_init__(self) -> None:
        require_whole("n_components", self.n_components, 1)
        require_whole("degree", self.degree, 0)
        for name, choices in ("features", FEATURES), ("regressor", REGRESSORS):
            if not isinstance(value := getattr(self, name), str) or value not in choices:
                raise InputError(
                    f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}."
                )
        if not isinstance(self.logarithm, bool | np.bool_):
            raise InputError(f"logarithm must be True or False, not {self.logarithm!r}.")

    @property
    def is_polynomial(self) -> bool:
        return self.regressor == "polynomial"

    @property
    def terms(self) -> int:
        """How many coefficients the polynomial has."""
        return math.comb(self.n_components + self.degree, self.degree)

    def fit(self, inputs: np.ndarray, y: np.ndarray) -> Regressor:
        """One target's regressor, from PCA scores or from response features."""
        if not self.is_polynomial:
            return GaussianProcess.fit(inputs, y)
        reduce_to = self.n_components if self.features == "response" else None
        return Polynomial.fit(inputs, y, self.degree, logarithm=self.logarithm, reduce_to=reduce_to)


# What `PropertyModel.fit` asks of its arguments, before any work.


def check_terms(design: Design, samples: int) -> None:
    if not design.is_polynomial or design.terms <= samples:
        return
    problem = (
        f"{design.n_components} components at degree {design.degree} make {design.terms} terms, "
        f"but there are only {samples} samples, so the fit is not determined. "
        "Lower n_components or degree, or add samples."
    )
    if design.terms > MOST_SURPLUS_TERMS:
        raise InputError(problem)
    warnings.warn(problem, stacklevel=3)


def warn_of_unused(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    """It is no error, so that a grid search can cross any settings."""
    features, regressor = settings["features"], settings["regressor"]
    unused = unused_settings(features, regressor)
    if changed := [name for name in unused if not np.array_equal(settings[name], defaults[name])]:
        warnings.warn(
            f"With features={features!r} and regressor={regressor!r}, there is no use for "
            f"{' or '.join(changed)}.",
            stacklevel=3,
        )
