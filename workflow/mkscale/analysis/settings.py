"""The columns that say what was timed, and their defaults."""

from typing import Any

from mkscale.study.axes import AXES, Cell

# A record or a table that does not name these keys of `model` is of their defaults.
USUAL_MODEL = {"features": "two_point", "regressor": "polynomial"}
# Cells are comparable when they agree on all of these but the one under study.
SETTINGS = [*AXES, "site", "cpu_model", "gpu_model", *USUAL_MODEL]
_WORDS = {
    "two_point": "two-point statistics",
    "response": "response features",
    "polynomial": "a polynomial",
    "gp": "a Gaussian process",
}


def default_of(setting: str, otherwise: Any = None) -> Any:
    return USUAL_MODEL.get(setting, getattr(Cell, setting, otherwise))


def model_in_words(features: object, regressor: object) -> str:
    return f"{_WORDS[str(features)]} with {_WORDS[str(regressor)]}"
