"""What `PropertyModel.fit` asks of its arguments, before any work."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from mkscale.errors import InputError
from mkscale.model.design import Design
from mkscale.model_rules import MOST_SURPLUS_TERMS, unused_settings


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
