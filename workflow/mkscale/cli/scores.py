"""A model and its accuracy in words, alike wherever they are printed."""

from collections.abc import Mapping

from mkscale.model.property_model import PropertyModel


def settings_of(model: PropertyModel) -> str:
    pairs = " ".join(f"{a},{b}" for a, b in model.correlations)
    return f"{model.n_components} components, degree {model.degree}, correlations {pairs}"


def in_words(accuracy: Mapping[str, float | None]) -> str:
    r2 = "undefined" if accuracy["r2"] is None else format(accuracy["r2"], ".4f")
    return f"R² {r2}, MAE {accuracy['mae']:.4g}"
