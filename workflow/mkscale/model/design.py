"""The earlier names of what `spec` and `estimator` hold."""

from collections.abc import Mapping
from typing import Any

from mkscale.model.estimator import PropertyModel
from mkscale.model.estimator import _check_terms as check_terms
from mkscale.model.spec import FEATURES, REGRESSORS
from mkscale.model.spec import ModelSpec as Design

__all__ = ["FEATURES", "REGRESSORS", "Design", "check_terms", "warn_of_unused"]


def warn_of_unused(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
    model = PropertyModel(**settings)
    model._warn_of_unused(model._spec())
