"""What planning says of the config's `model`."""

from collections.abc import Iterator

from mkscale.config.schema import ConfigError
from mkscale.config.study import Model
from mkscale.model_rules import MOST_SURPLUS_TERMS, unused_settings


def check_terms(model: Model, fewest_samples: int | None) -> None:
    if _is_undetermined(model, fewest_samples) and model.terms > MOST_SURPLUS_TERMS:
        raise ConfigError(
            f"model.n_components of {model.n_components} and model.degree of {model.degree} make "
            f"over {MOST_SURPLUS_TERMS:,} terms, but some cells have only {fewest_samples} "
            "samples. Lower either, or add samples."
        )


def notes_on(model: Model, fewest_samples: int | None) -> Iterator[str]:
    """`fewest_samples` are those of the smallest cell that fits a regressor, if any does."""
    if _is_undetermined(model, fewest_samples):
        yield (
            f"{model.n_components} components at degree {model.degree} make {model.terms} terms, "
            f"but some cells have only {fewest_samples} samples, so their fit is not determined."
        )
    without_effect = unused_settings(model.features, model.regressor)
    if unused := [key for key in model.changed if key in without_effect]:
        baseline = (
            " The volume fraction's R² still follows the degree." if "degree" in unused else ""
        )
        yield (
            f"With features {model.features} and regressor {model.regressor}, the model has no "
            f"use for {' or '.join(f'model.{key}' for key in unused)}.{baseline}"
        )


def _is_undetermined(model: Model, samples: int | None) -> bool:
    return model.is_polynomial and samples is not None and model.terms > samples
