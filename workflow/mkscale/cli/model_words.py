"""A model and its accuracy in words, alike wherever they are printed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mkscale.model.regression import USUAL_LEVEL

if TYPE_CHECKING:
    from mkscale.model.estimator import PropertyModel

Line = tuple[str, str]  # a label, and its text


def settings_of(model: "PropertyModel") -> str:
    spec = model._spec()
    pairs = " ".join(f"{a},{b}" for a, b in spec.correlations)
    return f"{spec.in_words()}, correlations {pairs}" if spec.has_pca else spec.in_words()


def in_words(accuracy: Mapping[str, Any], about: str) -> str:
    """Spell out R² and the MAE, with any spreads. `about` says what was scored."""
    r2 = "undefined" if accuracy["r2"] is None else format(accuracy["r2"], ".4f")
    spreads = {name: accuracy.get(f"{key}_spread") for name, key in (("R²", "r2"), ("MAE", "mae"))}
    spread = ", ".join(
        f"{name} ± {_two_digits(value)}" for name, value in spreads.items() if value is not None
    )
    return f"R² {r2}, MAE {accuracy['mae']:.4g} {about}" + (f" ({spread})" if spread else "")


def error_lines(accuracy: Mapping[str, Any], level: float) -> Iterator[Line]:
    """Yield a line on the relative error and the intervals, where those are known."""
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
    """Yield the lines that report a model's `training_["scores"]`."""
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
    if 1e-6 < value < 1e6:
        return np.format_float_positional(value, 2, fractional=False, trim="-")
    return f"{value:.2g}"
