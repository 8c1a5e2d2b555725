"""A model and its accuracy in words, alike wherever they are printed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mkscale.model.design import Design
from mkscale.model.estimator import PropertyModel
from mkscale.model.regression import USUAL_LEVEL

Line = tuple[str, str]  # a label, and its text


def design_in_words(design: Design) -> str:
    regressor = "Gaussian process"
    if design.is_polynomial:
        regressor = f"degree {design.degree}" + (" in the logarithm" if design.logarithm else "")
    if design.features == "response":
        directions = f"{design.n_components} components, " if design.is_polynomial else ""
        return f"response features, {directions}{regressor}"
    cutoff = "" if design.cutoff is None else f", cutoff {design.cutoff}"
    return f"{design.n_components} components, {regressor}{cutoff}"


def settings_of(model: PropertyModel) -> str:
    words = design_in_words(model._design())
    if model.features == "response":
        return words
    return f"{words}, correlations {' '.join(f'{a},{b}' for a, b in model.correlations)}"


def in_words(accuracy: Mapping[str, Any], about: str) -> str:
    """`about` says what was scored. A file of format 1 has no spreads."""
    r2 = "undefined" if accuracy["r2"] is None else format(accuracy["r2"], ".4f")
    spreads = {name: accuracy.get(f"{key}_spread") for name, key in (("R²", "r2"), ("MAE", "mae"))}
    spread = ", ".join(
        f"{name} ± {_two_digits(value)}" for name, value in spreads.items() if value is not None
    )
    return f"R² {r2}, MAE {accuracy['mae']:.4g} {about}" + (f" ({spread})" if spread else "")


def error_lines(accuracy: Mapping[str, Any], level: float) -> Iterator[Line]:
    """What the error and the intervals come to, where that is known."""
    parts = []
    if (share := accuracy.get("relative_mae")) is not None:
        percent = f"{100 * share:.1f}" if share >= 0.001 else _two_digits(100 * share)
        parts.append(f"The MAE is {percent} % of the mean.")
    if (held := accuracy.get("coverage")) is not None:
        count = f"{round(held * accuracy['samples']):,} of {accuracy['samples']:,}"
        parts.append(f"The {100 * level:g} % intervals hold {count} samples.")
    if parts:
        yield "", " ".join(parts)


def score_lines(targets: Sequence[Mapping[str, Any]]) -> Iterator[Line]:
    """From a model's `training_["scores"]`."""
    for scores in targets:
        if len(targets) > 1:
            yield "Target", f"'{scores['name']}'"
        if held_out := scores.get("held_out"):
            yield "Held out", in_words(held_out, f"on {held_out['samples']:,} samples")
            yield from error_lines(held_out, USUAL_LEVEL)
        if folds := scores.get("cross_validated"):
            yield "Folds", in_words(folds, f"in cross-validation of {folds['samples']:,}")
        if alone := scores.get("volume_fraction_alone", scores.get("cross_validated_baseline")):
            yield "Baseline", in_words(alone, "from the volume fraction alone")


def _two_digits(value: float) -> str:
    is_plain = 1e-6 < value < 1e6
    return (
        np.format_float_positional(value, 2, fractional=False, trim="-")
        if is_plain
        else f"{value:.2g}"
    )
